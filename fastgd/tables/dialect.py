"""Working out how a delimited file is laid out, from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from fastgd.tables.reading import Reading

_SEPARATORS = "\t;|,"  # in order of preference: commas also turn up inside numbers and text
_MAX_ROWS = 2000
_MAX_CELLS = 50_000
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_DECIMAL_COMMA = re.compile(r"[-+]?(\d*|\d{1,3}([. ]\d{3})+),\d+([eE][-+]?\d+)?")
_DECIMAL_POINT = re.compile(r"[-+]?(\d*|\d{1,3}(,\d{3})+)\.\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3}){2,}")


class Dialect(NamedTuple):
    """`names` are "" where the header has none, and None without a header."""

    separator: str
    decimal: str | None
    """None if the first lines hold numbers such as 1,234 and nothing that says what they mean."""
    n_lines_above_data: int
    width: int
    names: list[str] | None
    has_markers: bool


def detect(text: str, reading: Reading, expected: Collection[str]) -> Dialect:
    """`expected` are names that the caller hopes to find, which settle where the header is."""
    tables = {separator: _rows(text, separator) for separator in reading.separator or _SEPARATORS}
    separator = max(tables, key=lambda separator: _regularity(tables[separator]))
    if _regularity(tables[separator]) == 0:
        separator = reading.separator or "\x1f"  # a single column
    rows = _rows(text, separator)
    if not rows:
        raise ValueError("it is empty")

    top = _first_table_row([cells for _, _, cells in rows], expected)
    start, end, first = rows[top]
    body = [cells for _, _, cells in rows[top + 1 :]]
    has_header = (
        _is_header(first, body, reading, expected) if reading.header is None else reading.header
    )
    if not has_header:
        body.append(first)
    width = max(len(first), Counter(map(len, body or [first])).most_common(1)[0][0])
    cells = {cell for row in body for cell in row}
    return Dialect(
        separator,
        reading.decimal or _decimal(cells),
        end if has_header else start,
        width,
        first + [""] * (width - len(first)) if has_header else None,
        not cells.isdisjoint(reading.markers[1:]),
    )


def _rows(text: str, separator: str) -> list[tuple[int, int, list[str]]]:
    """The rows that hold something: their first line, the line after them, and their cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    rows, start, n_cells = [], 0, 0
    try:
        for row in islice(reader, _MAX_ROWS):
            if any(cells := [cell.strip() for cell in row]):
                rows.append((start, reader.line_num, cells))
            start, n_cells = reader.line_num, n_cells + len(row)
            if n_cells > _MAX_CELLS and len(rows) > 10:
                break
    except csv.Error:  # with the wrong separator, a line can be one enormous field
        return []
    return rows


def _regularity(rows: list[tuple[int, int, list[str]]]) -> float:
    """The share of rows with the commonest number of cells, if that is several, to one digit."""
    counts = Counter(len(cells) for _, _, cells in reversed(rows)).most_common(1)
    return round(counts[0][1] / len(rows), 1) if counts and counts[0][0] > 1 else 0


def _first_table_row(rows: list[list[str]], expected: Collection[str]) -> int:
    """Titles and notes above the table fill fewer cells than its rows do."""
    words = {name for name in expected if not _NUMBER.fullmatch(name)}
    lengths = Counter(max(i for i, cell in enumerate(row) if cell) + 1 for row in reversed(rows))
    usual = lengths.most_common(1)[0][0]
    full = [
        i
        for i, row in enumerate(rows[:100])
        if len(row) >= usual and 2 * sum(map(bool, row)) > usual
    ]
    return next((i for i in full if words and words <= set(rows[i])), full[0] if full else 0)


def _is_header(
    first: list[str], body: list[list[str]], reading: Reading, expected: Collection[str]
) -> bool:
    """Names are text, unless they count from 0, or the row also has text that must be a name."""
    if not any(map(_NUMBER.fullmatch, first)) or first == [str(j) for j in range(len(first))]:
        return True
    for j, cell in enumerate(first):
        if cell not in reading.markers and not _NUMBER.fullmatch(cell):
            below = [row[j] for row in body if j < len(row) and row[j] not in reading.markers]
            if cell in expected or (below and all(map(_NUMBER.fullmatch, below))):
                return True
    return False


def _decimal(cells: set[str]) -> str | None:
    with_comma = [cell for cell in cells if "," in cell and _DECIMAL_COMMA.fullmatch(cell)]
    if not with_comma:
        return "."
    commas = sum(not _EITHER.fullmatch(cell) for cell in with_comma)
    points = sum(
        bool(_DECIMAL_POINT.fullmatch(c) and not _EITHER.fullmatch(c.replace(".", ",")))
        for c in cells
    )
    return None if commas == points == 0 else "," if commas > points else "."
