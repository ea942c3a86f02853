"""The targets and weights that a chunk of a file has, to judge its scores by."""

import numpy as np
import polars as pl

from fastgd.errors import RowError, bad_value
from fastgd.tables import values
from fastgd.tables.columns import Column
from fastgd.tables.formats import File
from fastgd.tables.reading import Reading
from fastgd.targets import Target


def rows_to_judge(
    target: Target, reading: Reading, file: File, scores: np.ndarray, columns: list[pl.Series]
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, int]:
    """The scores, targets and weights of the rows that have all three; and how many do not.

    `columns` is the target's and then any weight's, as they are written.
    """
    if target.classes is not None and target.classes.dtype.kind in "OU":
        text = values.as_text(columns[0], ["", *reading.na] if file.is_typed else reading.markers)
        y, is_used = text.to_numpy(), text.is_not_null().to_numpy()
    else:
        is_used = ~np.isnan(y := _numbers(columns[0], reading, file))
    is_used, weights = is_used & ~np.isnan(scores).any(axis=0), None
    if len(columns) > 1:
        if (is_negative := (weights := _numbers(columns[1], reading, file)) < 0).any():
            row = int(is_negative.argmax())
            raise bad_value(columns[1].name, row, float(weights[row]), "is a negative weight")
        weights = weights[is_used := is_used & ~np.isnan(weights)]
    scores = scores[:, is_used]
    try:
        return scores, target.to_judge(y[is_used], scores), weights, len(y) - scores.shape[1]
    except RowError as error:
        raise error.among(is_used) from None


def _numbers(column: pl.Series, reading: Reading, file: File) -> np.ndarray:
    """With NaN for gaps."""
    read = values.read_column(column, Column(column.name, "number"), reading, file.decimal)
    numbers = np.where(np.isin(own := read.to_numpy(), reading.missing_numbers), np.nan, own)
    if (is_infinite := np.isinf(numbers)).any():
        row = int(is_infinite.argmax())
        raise bad_value(column.name, row, float(numbers[row]), "is infinite")
    return numbers
