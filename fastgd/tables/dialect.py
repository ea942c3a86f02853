"""Working out how a delimited file is laid out, from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from fastgd.tables.quotes import ALIGNED, HIDDEN_QUOTE, HIDDEN_SEPARATOR, separated
from fastgd.tables.reading import Reading

# In order of preference: commas also turn up inside numbers and text, and spaces still more.
_SEPARATORS = "\t;|," + ALIGNED
_MAX_ROWS, _MAX_TITLE_ROWS = 2000, 100
_MAX_CELLS = 50_000
_AROUND_A_NUMBER = "$€£¥₹%() \xa0"
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
_YEAR = re.compile(r"(1[789]|2[01])\d\d")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_MILLIONS_IN_POINTS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3}){2,}")
_DECIMAL_COMMA = re.compile(r"[-+]?(\d*|\d{1,3}([. ]\d{3})+),\d+([eE][-+]?\d+)?")
_DECIMAL_POINT = re.compile(r"[-+]?(\d*|\d{1,3}(,\d{3})+)\.\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3}){2,}")


class Row(NamedTuple):
    first_line: int
    next_line: int
    cells: list[str]


class Dialect(NamedTuple):
    """`names` are "" where the header has none, and None without a header."""

    separator: str
    decimal: str | None
    """None if nothing in the first lines says what 1,234 or 1.234 would mean."""
    n_lines_above_data: int
    width: int
    names: list[str] | None
    has_row_names: bool
    """Whether the header skips the first column, as R's does."""
    has_markers: bool
    plain_numbers: list[int]
    """The columns in which there is nothing else."""


def detect(head: bytes, newline: bytes, reading: Reading, expected: Collection[str]) -> Dialect:
    """`expected` are names that the caller hopes to find, which settle where the header is."""
    words = {name.casefold() for name in expected if _YEAR.fullmatch(name) or not _is_number(name)}
    separator, rows = _separator(head, newline, reading, words)
    if not rows:
        raise ValueError("it is empty")
    top = _first_table_row([row.cells for row in rows], words)
    (start, end, first), body = rows[top], [row.cells for row in rows[top + 1 :]]
    has_header = (
        _is_header(first, body, reading, expected) if reading.header is None else reading.header
    )
    if not has_header:
        body.append(first)
    width = max(len(first), _usual_length(body or [first]))
    has_row_names = has_header and _has_row_names(first, body)
    names = [""] * has_row_names + first + [""] * width
    cells, markers = {cell for row in body for cell in row}, reading.markers
    others = {cell for cell in cells if not _PLAIN_NUMBER.fullmatch(cell)}.difference(markers)
    mixed = {j for row in body for j, cell in enumerate(row) if cell in others}
    return Dialect(
        separator,
        reading.decimal or _decimal(cells, separator),
        end if has_header else start,
        width,
        names[:width] if has_header else None,
        has_row_names,
        not cells.isdisjoint(markers[1:]),
        [j for j in range(width) if j not in mixed],
    )


def rows_of(block: bytes, separator: str, newline: bytes, most: int | None = None) -> list[Row]:
    """Those that hold something. With a limit on rows there is one on cells too."""
    block, separator = separated(block, separator, newline)
    reader = csv.reader(io.StringIO(block.decode(), newline=""), delimiter=separator)
    rows, start, n_cells = [], 0, 0
    limit = csv.field_size_limit(max(len(block), csv.field_size_limit()))
    try:
        for row in islice(reader, most):
            if any(cells := [cell.strip().replace(HIDDEN_QUOTE, '"') for cell in row]):
                rows.append(Row(start, reader.line_num, cells))
            start, n_cells = reader.line_num, n_cells + len(row)
            if most and n_cells > _MAX_CELLS and len(rows) > 10:
                break
    except csv.Error:
        return []
    finally:
        csv.field_size_limit(limit)
    return rows


def _separator(
    head: bytes, newline: bytes, reading: Reading, words: set[str]
) -> tuple[str, list[Row]]:
    """The one that gives a header with those words, or else the most regular rows."""
    tables, best = {}, (False, 0.0)
    for separator in reading.separator or _SEPARATORS:
        if separator.encode() in head or separator == reading.separator:
            rows = rows_of(head, separator, newline, _MAX_ROWS)
            cells = [row.cells for row in rows]
            if (usual := _usual_length(cells)) > 1:
                lengths = {len(row) for row in cells[:_MAX_TITLE_ROWS] if _holds(row, words)}
                is_named = bool(lengths & {usual, usual - 1 if usual > 2 or len(words) > 1 else 2})
                regularity = round(sum(len(row) == usual for row in cells) / len(cells), 1)
                tables[separator] = (is_named, regularity), rows
                if (best := max(best, (is_named, regularity))) == (True, 1.0):
                    break
    if tables:
        separator = max(tables, key=lambda each: tables[each][0])
        if separator != ALIGNED or best[0] or not words or reading.separator:
            return separator, tables[separator][1]
    single = reading.separator or HIDDEN_SEPARATOR
    rows = rows_of(head, single, newline, _MAX_ROWS)
    is_single = not tables or any(_holds(row.cells, words) for row in rows[:_MAX_TITLE_ROWS])
    return (single, rows) if is_single else (separator, tables[separator][1])


def _holds(row: list[str], words: set[str]) -> bool:
    return bool(words) and words <= set(map(str.casefold, row))


def _usual_length(rows: Sequence[list[str]]) -> int:
    return Counter(map(len, reversed(rows))).most_common(1)[0][0] if rows else 0


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip(_AROUND_A_NUMBER)) is not None


def _first_table_row(rows: list[list[str]], words: set[str]) -> int:
    """Titles and notes above the table fill fewer cells than its rows do."""
    lengths = Counter(max(i for i, cell in enumerate(row) if cell) + 1 for row in reversed(rows))
    usual, top = lengths.most_common(1)[0][0], rows[:_MAX_TITLE_ROWS]
    full = [i for i, row in enumerate(top) if len(row) >= usual and 2 * sum(map(bool, row)) > usual]
    if (named := next((i for i in full if _holds(rows[i], words)), None)) is not None:
        return named
    if not full or not (first := full[0]):
        return 0
    above = rows[first - 1]
    could_name = _holds(above, words) or (not words and len(above) > 1 and all(above))
    has_values = _holds(above, words) or any(map(_is_number, rows[first][1:]))
    return first - (could_name and has_values and _has_row_names(above, rows[first:]))


def _has_row_names(header: list[str], body: list[list[str]]) -> bool:
    """Rows are one longer than the header, with no mere separator at the end, and start apart."""
    return (
        _usual_length(body) == len(header) + 1
        and any(len(row) > len(header) and row[-1] for row in body)
        and len({row[0] for row in body}) == len(body)
    )


def _is_header(
    first: list[str], body: list[list[str]], reading: Reading, expected: Collection[str]
) -> bool:
    """Names are text, unless they count from 0, or are years, or stand beside a sure name."""
    numbers = {j: cell for j, cell in enumerate(first) if _is_number(cell)}
    if not numbers or first == [str(j) for j in range(len(first))]:
        return True

    def below(j: int) -> list[str]:
        return [row[j] for row in body if j < len(row) and row[j] not in reading.markers]

    if all(map(_YEAR.fullmatch, years := list(numbers.values()))):
        steps = {int(later) - int(year) for year, later in pairwise(years)}
        is_a_run = len(steps) == 1 and 0 < abs(steps.pop()) <= 10
        alike = [bool(_YEAR.fullmatch(cell)) for j in numbers for cell in below(j)]
        if set(years) & set(expected) or (is_a_run and 2 * sum(alike) < len(alike)):
            return True
    return any(
        cell in expected or (below(j) and all(map(_is_number, below(j))))
        for j, cell in enumerate(first)
        if j not in numbers and cell not in reading.markers
    )


def _decimal(cells: set[str], separator: str) -> str | None:
    """Semicolons mark places that put points between thousands. Dollars and brackets do not."""
    is_european = separator == ";"
    if not is_european and not any("," in cell for cell in cells):
        return "."
    is_english = any(cell[:1] in "$£(" and _EITHER.fullmatch(cell.strip("$£() ")) for cell in cells)
    cells = {cell.strip(_AROUND_A_NUMBER) for cell in cells}
    unclear = set(filter(_EITHER.fullmatch, cells))
    commas, points = (
        sum(map(bool, map(form.fullmatch, cells - unclear)))
        for form in (_DECIMAL_COMMA, _DECIMAL_POINT)
    )
    if commas or points:
        return "," if commas > points else "."
    if is_european:
        return "," if any(map(_MILLIONS_IN_POINTS.fullmatch, cells)) else None
    return "." if is_english or not any("," in cell for cell in unclear) else None
