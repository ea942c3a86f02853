"""Python's own values, as a dict or an untyped column of pandas holds them."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import numpy as np

from fastgd.errors import RowError, needs_extra
from fastgd.tables.columns import ISO, Column
from fastgd.tables.reading import Reading

Kind = Literal["number", "date", "text"]

FIRST_VALUES = 100

_ISO_DATE = re.compile(r"\d{4}-[01]\d-[0-3]\d([T ]\d\d:\d\d[\d:.+-]*Z?)?")
_NUMBERS = float, int, Real, Decimal, np.bool_
_EPOCH, _DAY = datetime(1970, 1, 1), timedelta(1)


def is_gap(value: Any) -> bool:
    """None, NaN, and the NaT and NA of NumPy and pandas."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def kind_of(distinct: Sequence[object], reading: Reading) -> Kind:
    """Markers such as "?" may stand among numbers or dates."""
    markers = reading.markers
    values = [each for each in distinct if not (isinstance(each, str) and each.strip() in markers)]
    if values and all(isinstance(each, (*_NUMBERS, timedelta)) for each in values):
        return "number"
    return "date" if values and all(isinstance(each, date) for each in values) else "text"


def kind_of_strings(first: Iterable[object], reading: Reading) -> Kind:
    """Text, unless the first values are all ISO dates, which `read_csv` leaves as strings."""
    values = [each for each in first if not is_gap(each) and each not in ("", *reading.na)]
    return "date" if values and all(_ISO_DATE.fullmatch(str(each)) for each in values) else "text"


def in_days(times: np.ndarray) -> np.ndarray:
    """NumPy's durations, or its dates since 1970."""
    spans = times - np.datetime64(0, "D") if times.dtype.kind == "M" else times
    return spans / np.timedelta64(1, "D")


def as_numbers(values: Sequence[object], column: Column, reading: Reading) -> np.ndarray:
    """With NaN for gaps. Text is parsed as it would be in a file."""
    plain = [as_number(value, column) for value in values]
    numbers = np.array(plain, np.float64)
    if is_text := [i for i, number in enumerate(plain) if number is None]:
        with needs_extra("files", f"reading the text in column {column.name!r}"):
            import polars as pl

            from fastgd.tables.values import read_column

        texts = pl.Series(column.name, [str(values[i]) for i in is_text])
        try:
            numbers[is_text] = read_column(texts, column, reading, reading.decimal or ".")
        except RowError as error:
            raise error.shifted(is_text[error.args[0]] - error.args[0]) from None
    return numbers


def as_number(value: Any, column: Column) -> float | None:
    """None if it is left for a file's parser, which is far slower on a single value."""
    if column.kind == "number" and isinstance(value, _NUMBERS):
        return float(value / np.timedelta64(1, "D") if isinstance(value, np.timedelta64) else value)
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value) if column.kind == "number" else _day_in(value, column)
        return None
    if not isinstance(value, Sequence | np.ndarray) and is_gap(value):
        return math.nan
    if column.kind == "number":
        return value / _DAY if isinstance(value, timedelta) else None
    value = value.to_timestamp() if hasattr(value, "to_timestamp") else value
    if isinstance(value, datetime):
        epoch = _EPOCH if value.tzinfo is None else _EPOCH.replace(tzinfo=UTC)
        return (value - epoch) / _DAY
    if isinstance(value, date):
        return float(value.toordinal() - _EPOCH.toordinal())
    return float(in_days(np.asarray(value))) if isinstance(value, np.datetime64) else None


def _day_in(text: str, column: Column) -> float | None:
    if "%y" in column.day_format:  # Python has another rule for the century
        return None
    is_iso = column.day_format == ISO and text[4:5] == text[7:8] == "-"
    moment = datetime.fromisoformat(text) if is_iso else datetime.strptime(text, column.day_format)
    return as_number(moment, column)
