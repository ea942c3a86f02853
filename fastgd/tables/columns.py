"""What each column of a file is, and how it becomes columns of X. A model remembers this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from fastgd.arrays import read_only
from fastgd.kernels.extremes import all_finite
from fastgd.tables import values
from fastgd.tables.reading import Reading

_SAMPLE = 5000


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "date", "text"]
    day_format: str = values.ISO
    levels: Sequence[str] = ()

    @property
    def feature_names(self) -> list[str]:
        return (
            [f"{self.name}={level}" for level in self.levels]
            if self.kind == "text"
            else [self.name]
        )

    def read(self, frame: pl.DataFrame, reading: Reading, decimal: str | None) -> pl.Series:
        """As numbers. For text that is the level's position, or -1 for an unseen level."""
        column = frame.get_column(self.name)
        if self.kind == "number":
            return values.as_numbers(column, reading, decimal)
        if self.kind == "date":
            return values.as_days(column, reading, self.day_format)
        text = values.as_text(column, reading)
        codes = text.cast(pl.Enum(self.levels), strict=False).to_physical().cast(pl.Float64)
        return codes.fill_null(-1).set(text.is_null(), None)


def interpretations(column: pl.Series, reading: Reading, decimal: str | None) -> list[Column]:
    """What some of a column's values could be: nothing if all are missing, several if unclear."""
    name = column.name
    if column.null_count() == len(column):
        return []
    if column.dtype in (pl.Date, pl.Datetime):
        return [Column(name, "date")]
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Duration):
        return [Column(name, "number")]
    text = values.as_text(column, reading).drop_nulls()
    if not len(text):
        return []
    sample = text.gather_every(1 + len(text) // _SAMPLE)

    def is_mostly(parsed: pl.Series) -> bool:
        """A few strays must not turn numbers into text: they are reported when they are read."""
        return 2 * parsed.null_count() <= len(parsed)

    formats = [reading.date_format] if reading.date_format else values.DAY_FORMATS
    # By distinct values too, as one unknown marker such as "-" may fill most of a column.
    parsed = values.parse_numbers(sample, decimal or ".")
    is_number = (
        is_mostly(parsed)
        or parsed.drop_nulls().n_unique() > 3 * sample.filter(parsed.is_null()).n_unique()
    )
    if reading.date_format or not is_number:
        first, distinct = sample.gather_every(1 + len(sample) // 50), text.unique()
        failures = {
            form: values.parse_days(distinct, form).null_count()
            for form in formats
            if values.parse_days(first, form).count()
        }
        best = [form for form, count in failures.items() if count == min(failures.values())]
        if best and is_mostly(values.parse_days(sample, best[0])):
            swappable = [form for form in best if "%m" in form]
            return [Column(name, "date", form) for form in swappable or best[:1]]
    other_mark = not is_number and is_mostly(values.parse_numbers(sample, ","))
    return [Column(name, "number" if is_number or other_mark else "text")]


def read_block(
    frame: pl.DataFrame, columns: Sequence[Column], reading: Reading, decimal: str | None
) -> tuple[np.ndarray, bool]:
    """A column of numbers for each of `columns`, with NaN where missing; and whether none is."""
    schema, as_is = frame.schema, not reading.missing_numbers
    changed = [
        column.read(frame, reading, decimal).alias(column.name)
        for column in columns
        if not (as_is and column.kind == "number" and schema[column.name] == pl.Float64)
    ]
    numbers = frame.with_columns(changed) if changed else frame
    if numbers.columns != (names := [column.name for column in columns]):
        numbers = numbers[names]
    block = numbers.to_numpy(order="fortran")
    if all_finite(read_only(block.ravel("K"))):
        return block, True
    if (infinite := np.isinf(block)).any():
        row, j = np.argwhere(infinite)[0].tolist()
        raise values.bad_value(numbers.to_series(j), row, "is infinite. Correct it, or use --na")
    return block, False


def expand(block: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """X, with a column of ones and zeros for each known level. The block has nothing missing."""
    if all(column.kind != "text" for column in columns):
        return block[:, : len(columns)]
    X, place = np.zeros((len(block), sum(len(c.feature_names) for c in columns))), 0
    for j, column in enumerate(columns):
        if column.kind == "text":
            seen = np.flatnonzero(block[:, j] >= 0)
            X[seen, place + block[seen, j].astype(np.intp)] = 1
        else:
            X[:, place] = block[:, j]
        place += len(column.feature_names)
    return X
