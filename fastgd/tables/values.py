"""Turning a column of polars into numbers or text. Missing values become null."""

from typing import Literal

import polars as pl

from fastgd.errors import bad_value, scan_option
from fastgd.tables.columns import ISO, Column
from fastgd.tables.dates import has_unclear_century, parse_days
from fastgd.tables.frames import unreadable
from fastgd.tables.numerals import TRUTHS, parse_numbers, units_of
from fastgd.tables.reading import Reading

_MICROSECONDS_A_DAY = 86_400e6
_FEW_LEVELS = 50  # more different numbers are amounts, which it would be wrong to take as levels


def declared_kind(column: pl.Series) -> Literal["number", "date", "text"]:
    if (dtype := column.dtype).is_numeric() or dtype in (pl.Boolean, pl.Duration):
        return "number"
    return "date" if dtype in (pl.Date, pl.Datetime) else "text"


def as_strings(column: pl.Series) -> pl.Series:
    """Spelt as Python would, so that every library gives the same levels."""
    dtype = column.dtype
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise unreadable(column.name, dtype)
    if dtype == pl.Datetime:
        return column.dt.to_string("%Y-%m-%d %H:%M:%S%.f")
    if dtype == pl.Duration:
        return column.dt.to_string()
    text = (column.fill_nan(None) if dtype.is_float() else column).cast(pl.String)
    return text.str.to_titlecase() if dtype == pl.Boolean else text


def as_text(column: pl.Series, markers: list[str]) -> pl.Series:
    text = as_strings(column).str.strip_chars().str.replace_all("\xa0", " ", literal=True)
    return text.set(text.is_in(markers), None)  # type: ignore[arg-type]


def holds_truths(column: pl.Series) -> bool:
    """Whether its values are true and false, which become 1 and 0."""
    if column.dtype != pl.String:
        return column.dtype == pl.Boolean
    return bool(as_text(column.head(1000), []).is_in(list(TRUTHS)).any())


def read_column(
    values: pl.Series, column: Column, reading: Reading, decimal: str | None
) -> pl.Series:
    """Float64, of a column that is not text. NaN counts as missing too."""
    dtype = values.dtype
    if dtype == pl.Float64 and column.kind == "number":
        return values
    if dtype == pl.Null:
        return values.cast(pl.Float64)
    if declared_kind(values) != column.kind:
        text = as_text(values, reading.markers)
        parse = _as_days if column.kind == "date" else _as_numbers
        return parse(text, column, reading, decimal).alias(column.name)
    if column.kind == "date":
        return values.dt.epoch("us") / _MICROSECONDS_A_DAY
    if dtype == pl.Duration:
        return values.dt.total_microseconds() / _MICROSECONDS_A_DAY
    return values.cast(pl.Float64)


def _as_numbers(text: pl.Series, column: Column, _: Reading, decimal: str | None) -> pl.Series:
    numbers, name = parse_numbers(text, decimal), column.name
    if (row := _first_failure(text, numbers)) is not None:
        if any(parse_numbers(text[row : row + 1], mark)[0] is not None for mark in ",."):
            comma, point = (scan_option("decimal", mark) for mark in ",.")
            complaint = f"depends on the decimal mark. Say which it is, with {comma} or {point}"
        else:
            complaint = f"is not a number. Correct it, or {_mark_as_missing(text, row)}"
            if column.mean is None and text.n_unique() <= min(_FEW_LEVELS, len(text) // 2):
                complaint += f". If its values are levels, use {scan_option('text', name)}"
        raise bad_value(name, row, text[row], complaint)
    if (units := units_of(text)) is not None:
        usual = units.drop_nulls()[0]
        # A bare amount is in the column's currency, but a bare share could be 5% or 500%.
        is_odd = units.ne_missing(usual) & (numbers != 0) if usual == "%" else units != usual
        if len(rows := is_odd.arg_true()):
            raise bad_value(name, rows[0], text[rows[0]], f"is not in {usual}, as other values are")
    return numbers


def _as_days(text: pl.Series, column: Column, reading: Reading, _: str | None) -> pl.Series:
    form, first_year = (
        reading.date_format or column.day_format,
        reading.first_year or column.first_year,
    )
    days = parse_days(text, form, first_year)
    if first_year is None and len(rows := has_unclear_century(days, form).arg_true()):
        advice = (
            f"Give the earliest year that one can mean, as in {scan_option('first_year', 1950)}"
        )
        raise bad_value(column.name, rows[0], text[rows[0]], f"has a two-digit year. {advice}")
    if days.null_count() > text.null_count():
        days = days.fill_null(parse_days(text, ISO))
    if (row := _first_failure(text, days)) is not None:
        advice = f"Correct it, {_mark_as_missing(text, row)}, or give another date_format"
        raise bad_value(column.name, row, text[row], f"is not a date like {form}. {advice}")
    return days


def _mark_as_missing(text: pl.Series, row: int) -> str:
    return f"if it means a missing value, say so with {scan_option('na', text[row][:80])}"


def _first_failure(text: pl.Series, parsed: pl.Series) -> int | None:
    if parsed.null_count() == text.null_count():
        return None
    return int((parsed.is_null() & text.is_not_null()).arg_true()[0])
