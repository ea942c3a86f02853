"""CSV and TSV, plain or gzipped. The file is cut between rows here, and parsed by polars."""

import codecs
import gzip
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from fastgd.errors import RowError
from fastgd.tables.dialect import detect
from fastgd.tables.formats import Chunk, File, Part, Request
from fastgd.tables.reading import Reading

CHUNK_BYTES = 2**24
_HEAD_BYTES = 2**20
_MAX_ROW_BYTES = 2**25


def _as_latin(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("fastgd.latin", _as_latin)


def _as_utf8(data: bytes) -> bytes:
    """Bytes that are not UTF-8 are read as Latin-1, as Windows extends it."""
    return data if data.isascii() else data.decode("utf-8", "fastgd.latin").encode()


def _next_size(file: BinaryIO) -> int:
    """Enough to end on a line break, which saves copying the block to cut it."""
    start = file.tell()
    file.seek(CHUNK_BYTES, 1)
    size = CHUNK_BYTES + len(file.readline(2**16))
    file.seek(start)
    return size


class DelimitedFile(File):
    """A part is a range of bytes, or the whole file if it can only be read from the start."""

    def __init__(self, path: Path, reading: Reading, expected: Collection[str]) -> None:
        super().__init__(path)
        self._reading = reading
        self._is_gzipped = path.suffix.lower() == ".gz"
        self._offsets: list[Part] | None = None
        with self._open() as (stream, _):
            head = stream.read(_HEAD_BYTES)
        if len(head) == _HEAD_BYTES:
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
        if b"\0" in head:
            raise ValueError(
                "it is not UTF-8 or Latin-1 text. If it is UTF-16, pass --encoding utf-16"
            )
        self._newline = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
        self._dialect = dialect = detect(_as_utf8(head).decode("utf-8-sig"), reading, expected)
        lines = head.splitlines(keepends=True)[: dialect.n_lines_above_data]
        self._start = sum(map(len, lines)) or 3 * head.startswith(codecs.BOM_UTF8)
        self.decimal, self.has_names = dialect.decimal, dialect.names is not None
        names = dialect.names or [""] * dialect.width
        self.names = [
            name or (f"unnamed {j}" if self.has_names else str(j)) for j, name in enumerate(names)
        ]
        self.unnamed = [
            name
            for name, given in zip(self.names, names, strict=True)
            if self.has_names and not given
        ]

    @contextmanager
    def _open(self) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        """The stream of bytes, in UTF-8 if an encoding was given, and the file under it."""
        with self.path.open("rb") as file:
            stream: Any = gzip.GzipFile(fileobj=file) if self._is_gzipped else file
            if encoding := self._reading.encoding:
                stream = codecs.EncodedFile(stream, "utf-8", encoding)
            yield stream, file

    def _blocks(self) -> Iterator[tuple[int, int, bytes]]:
        """Whole rows: their offset, their size on disk, and their bytes."""
        with self._open() as (stream, file):
            offset, position = self._start, 0
            rest = stream.read(self._start)[self._start :]
            while block := rest + stream.read(_next_size(file) if stream is file else CHUNK_BYTES):
                end = len(block) if len(block) == len(rest) else self._last_row_end(block)
                if end == 0 and len(block) > _MAX_ROW_BYTES:
                    raise ValueError("a row is over 32 MB long, or a quote is never closed")
                if end:
                    yield offset, file.tell() - position, block[:end]
                    position = file.tell()
                offset, rest = offset + end, block[end:]

    def _last_row_end(self, block: bytes) -> int:
        """A line break ends a row unless an odd number of quotes come before it."""
        end = block.rfind(self._newline) + 1
        if b'"' in block:
            n_quotes = block.count(b'"', 0, end)
            while n_quotes % 2:
                earlier = block.rfind(self._newline, 0, block.rfind(b'"', 0, end)) + 1
                end, n_quotes = earlier, n_quotes - block.count(b'"', earlier, end)
        return end

    def parts(self) -> list[Part]:
        if self._is_gzipped or self._reading.encoding:
            return [None]
        if self._offsets is None:
            self._offsets = [(offset, len(block)) for offset, _, block in self._blocks()]
        return self._offsets

    def read(self, request: Request) -> Iterator[Chunk]:
        for offset, size, block in self._blocks():
            yield Chunk((offset, 0), size, partial(self._parse, block, request))

    def read_part(self, part: Part, request: Request) -> Iterator[Chunk]:
        if part is None:
            yield from self.read(request)
            return
        offset, size = part
        with self.path.open("rb") as file:
            file.seek(offset)
            yield Chunk((offset, 0), size, partial(self._parse, file.read(size), request))

    def _parse(self, block: bytes, request: Request) -> pl.DataFrame:
        """Numbers are parsed directly if that works. If not, everything is left as text."""
        dialect, block = self._dialect, _as_utf8(block)
        read = partial(
            pl.read_csv,
            has_header=False,
            separator=dialect.separator,
            eol_char=self._newline.decode(),
        )
        if request.numbers and dialect.decimal == ".":
            schema = {
                name: pl.Float64 if name in request.numbers else pl.String for name in self.names
            }
            try:
                frame = read(
                    block,
                    schema=schema,
                    null_values=self._reading.markers if dialect.has_markers else None,
                )
                if not all(frame.null_count().row(0)):  # then there is no blank line among the rows
                    return frame
            except pl.exceptions.PolarsError:
                pass
        blank = rb"(?m)^ *\r?\n" if self._newline == b"\n" else rb"(?<![^\r]) *\r"
        block = re.sub(blank, b"", block + self._newline)
        # Padding the first row to full width tells polars how many columns there are.
        padding = (dialect.separator * len(self.names)).encode() + self._newline
        schema = dict.fromkeys([*self.names, "\0surplus"], pl.String)
        try:
            frame = read(padding + block, schema=schema, truncate_ragged_lines=True)[1:]
        except pl.exceptions.PolarsError as error:
            raise ValueError(
                f"it has a stray or unclosed quote: {str(error).splitlines()[0][:150]}"
            ) from None
        if not request.keep_empty_rows:
            frame = frame.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))
        if len(long_rows := (frame["\0surplus"].str.strip_chars() != "").arg_true()):
            raise RowError(
                long_rows[0], "", f" (counting from 0) has more than {len(self.names)} values"
            )
        return frame
