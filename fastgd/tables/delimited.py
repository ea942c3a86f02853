"""CSV, TSV and columns aligned with spaces. polars parses them, a block of rows at a time."""

import codecs
import re
from collections.abc import Collection
from functools import partial

import polars as pl

from fastgd.errors import RowError
from fastgd.tables.dialect import detect, rows_of
from fastgd.tables.formats import Request
from fastgd.tables.lines import LineFile, Stream, as_utf8
from fastgd.tables.polars_frames import categories_for
from fastgd.tables.quotes import ALIGNED, HIDDEN_QUOTE, separated, without_strays
from fastgd.tables.reading import Reading
from fastgd.tables.totals import is_a_total

_TAIL_BYTES = 2**18  # in which a closing total is checked against its column


class DelimitedFile(LineFile):
    is_typed, spells_dates = False, True

    def __init__(
        self, stream: Stream, head: bytes, reading: Reading, expected: Collection[str]
    ) -> None:
        super().__init__(stream, head)
        text = as_utf8(head.removeprefix(codecs.BOM_UTF8))
        self._reading, self._dialect = reading, detect(text, self._newline, reading, expected)
        self._n_closing_bytes: int | None = None
        dialect = self._dialect
        lines = head.splitlines(keepends=True)[: dialect.n_lines_above_data]
        self._start = sum(map(len, lines)) or self._start
        self.decimal, self.has_names = dialect.decimal, dialect.names is not None
        given = dialect.names or [""] * dialect.width
        self.names = [
            name or (f"unnamed {j}" if self.has_names else str(j)) for j, name in enumerate(given)
        ]
        self.hidden = self.names[: dialect.has_row_names]
        self.unnamed = [self.names[j] for j, name in enumerate(dialect.names or ()) if not name]
        self.plain_numbers = {self.names[j] for j in dialect.plain_numbers}

    def _last_row_end(self, block: bytes) -> int:
        """A line break ends a row unless an odd number of quotes come before it."""
        end = super()._last_row_end(block)
        if b'"' in block and self._dialect.separator != ALIGNED:
            block = without_strays(block, self._dialect.separator)
            n_quotes = block.count(b'"', 0, end)
            while n_quotes % 2:
                earlier = block.rfind(self._newline, 0, block.rfind(b'"', 0, end)) + 1
                end, n_quotes = earlier, n_quotes - block.count(b'"', earlier, end)
        return end

    def _last_rows(self, block: bytes, is_whole: bool) -> bytes:
        if self._n_closing_bytes is None:
            is_whole &= len(block) <= _TAIL_BYTES
            tail = block if is_whole else block[-_TAIL_BYTES:].partition(self._newline)[2]
            rows = rows_of(as_utf8(tail), self._dialect.separator, self._newline)
            cells = [row.cells for row in rows]
            self.ends_in_a_total = bool(rows) and is_a_total(
                cells[-1], cells[:-1], is_whole, self.decimal
            )
            lines = tail.splitlines(keepends=True)[rows[-1].first_line :] if rows else []
            self._n_closing_bytes = sum(map(len, lines)) * self.ends_in_a_total
        return block[: len(block) - self._n_closing_bytes]

    def _parse(self, block: bytes, request: Request) -> pl.DataFrame:
        frame = self._parse_by_position(block, request)
        frame.columns = self.stored_names
        return frame

    def _parse_by_position(self, block: bytes, request: Request) -> pl.DataFrame:
        """Numbers are parsed directly if that works. If not, everything is left as text."""
        dialect, names, original = self._dialect, self.stored_names, as_utf8(block)
        block, separator = separated(original, dialect.separator, self._newline)
        read = partial(
            pl.read_csv, has_header=False, separator=separator, eol_char=self._newline.decode()
        )
        has_strays = block is not original and HIDDEN_QUOTE.encode() in block
        is_plain = dialect.decimal == "." or (dialect.decimal is None and b"." not in block)
        if (request.numbers or request.texts) and is_plain and not has_strays:
            types = dict.fromkeys(request.numbers, pl.Float64()) | {
                name: categories_for(name) for name in request.texts
            }
            has_markers = dialect.has_markers and not request.keep_markers
            try:
                frame = read(
                    block,
                    schema={str(j): types.get(name, pl.String()) for j, name in enumerate(names)},
                    null_values=self._reading.markers if has_markers else None,
                )
                n_nulls = frame.null_count().row(0)
                # Then there is no blank line among the rows, and no aligned row is short.
                if not all(n_nulls) and not (dialect.separator == ALIGNED and n_nulls[-1]):
                    return frame
            except pl.exceptions.PolarsError:
                pass
        blank = rb"(?m)^ *\r?\n" if self._newline == b"\n" else rb"(?<![^\r]) *\r"
        block = re.sub(blank, b"", block + self._newline)
        # Padding the first row to full width tells polars how many columns there are.
        padding = (separator * len(names)).encode() + self._newline
        schema = dict.fromkeys(
            map(str, range(len(names) + 1)), pl.String
        )  # the last is for surplus
        try:
            frame = read(padding + block, schema=schema, truncate_ragged_lines=True)[1:]
        except pl.exceptions.PolarsError as error:
            raise ValueError(
                f"it has a quote that is never closed: {str(error).splitlines()[0][:150]}"
            ) from None
        if not request.keep_empty_rows:
            frame = frame.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))
        self._require_even_rows(frame)
        frame.drop_in_place(str(len(names)))
        return frame.select(pl.all().str.replace_all(HIDDEN_QUOTE, '"')) if has_strays else frame

    def _require_even_rows(self, frame: pl.DataFrame) -> None:
        """Between spaces, there is no telling which value a short row lacks."""
        width, is_aligned = frame.width - 1, self._dialect.separator == ALIGNED
        advice = ". Between spaces, text needs quotes and a gap needs NA" * is_aligned
        for is_odd, than in (
            (frame.to_series(-1).str.strip_chars() != "", "more"),
            (frame.to_series(-2).is_null() & is_aligned, "fewer"),
        ):
            if len(rows := is_odd.arg_true()):
                complaint = f" (counting from 0) has {than} than {width} values{advice}"
                raise RowError(rows[0], "", complaint)
