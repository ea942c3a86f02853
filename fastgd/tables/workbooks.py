"""Excel and OpenDocument workbooks.

A sheet is written out as CSV in memory, so that its titles, header and total are found as a CSV
file's are. It has at most about a million rows.
"""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from fastgd.errors import scan_option
from fastgd.tables.delimited import DelimitedFile
from fastgd.tables.lines import Stream
from fastgd.tables.reading import Reading

_TITLE_ROWS = 100
_CODE = re.compile(r"0\d+")
_EXACT_WHOLE = 2**53


class _Sheet(Stream):
    def __init__(self, path: Path, text: str) -> None:
        self.path, self._bytes = path, text.encode()

    @property
    def can_seek(self) -> bool:
        return False

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        yield io.BytesIO(self._bytes), io.BytesIO()


class WorkbookFile(DelimitedFile):
    """Numbers are often stored as text by accident, so only codes such as 02134 stay text."""

    def __init__(self, path: Path, reading: Reading, expected: Collection[str]) -> None:
        reading = replace(reading, separator=",", decimal=reading.decimal or ".")
        text, coded = io.StringIO(), set()
        writer = csv.writer(text, lineterminator="\n")
        try:
            with path.open("rb") as file:
                sheet = _choose_sheet(CalamineWorkbook.from_filelike(file), reading.sheet, expected)
            for row in sheet.iter_rows():
                writer.writerow([_spelt(cell, reading.decimal or ".") for cell in row])
                coded |= {j for j, c in enumerate(row) if isinstance(c, str) and _CODE.fullmatch(c)}
        except CalamineError as error:
            raise ValueError(f"it cannot be read as a workbook: {error}") from None
        stream = _Sheet(path, text.getvalue())
        super().__init__(stream, stream.first_lines(), reading, expected)
        self._codes = {self.names[j] for j in coded}
        self.plain_numbers = set(self.plain_numbers) - self._codes

    def declares(self, name: str) -> bool:
        return name in self._codes or super().declares(name)


def _spelt(cell: object, decimal: str) -> object:
    cell = cell / timedelta(1) if isinstance(cell, timedelta) else cell
    if not isinstance(cell, float):
        return cell
    is_whole = cell.is_integer() and abs(cell) < _EXACT_WHOLE
    return int(cell) if is_whole else repr(cell).replace(".", decimal)


def _choose_sheet(
    book: CalamineWorkbook, wanted: str | None, expected: Collection[str]
) -> CalamineSheet:
    """Unless one is named, it must be the only one that holds the expected columns."""
    listed = ", ".join(map(repr, book.sheet_names))
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    if wanted is not None:
        if wanted not in book.sheet_names:
            raise ValueError(f"it has no sheet {wanted!r}. Its sheets are {listed}")
        return load(wanted)
    sheets = [sheet for sheet in map(load, book.sheet_names) if sheet.height]
    words = {name.casefold() for name in expected}
    named = [
        sheet
        for sheet in sheets
        if any(
            words <= {str(_spelt(cell, ".")).strip().casefold() for cell in row}
            for row in islice(sheet.iter_rows(), _TITLE_ROWS)
        )
    ]
    if not (sheets := named or sheets):
        raise ValueError("it is empty")
    if len(sheets) > 1:
        example = scan_option("sheet", sheets[0].name)
        raise ValueError(f"it has the sheets {listed}: choose one, as in {example}")
    return sheets[0]
