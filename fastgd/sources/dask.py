"""Dask arrays and dataframes. A pass is one round, in which workers send back sums, never rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import dask
import numpy as np
from dask.delayed import Delayed

from fastgd.arrays import NO_WEIGHT, Data, Matrix, as_targets, checked_weights, column_names
from fastgd.blocks.base import Block
from fastgd.blocks.moments import MAX_MOMENT_ORDER, Moments
from fastgd.errors import RowError
from fastgd.sources.base import BATCH_ONLY, Access, Source, T
from fastgd.sources.memory import block_of, checked_matrix, chunk_moments, on_rows
from fastgd.sources.partitions import as_column, as_cut, by_rows, is_frame, one_column, recut
from fastgd.sources.totals import Total

_FAN_IN = 8

PartTask = Callable[[Matrix, np.ndarray, np.ndarray | None], T | None]


class _Misaligned(RowError):
    """X and y are cut at different rows."""


class DaskSource(Source):
    """Runs on the current client, or else on Dask's local scheduler."""

    def __init__(self, X: Data, y: Data, sample_weight: Data, access: Access) -> None:
        if access.by_steps:
            raise ValueError(BATCH_ONLY)
        if access.held_out_share:
            raise ValueError("on Dask, validation must be (X, y), not a fraction")
        if hasattr(X, "to_frame"):
            X = X.to_frame()
        elif not hasattr(X, "columns"):
            X = by_rows(X, "X")
        n_columns = len(X.columns) if hasattr(X, "columns") else X.shape[1]
        if n_columns > MAX_MOMENT_ORDER:
            raise ValueError(
                f"X has {n_columns} columns, and the limit on Dask is {MAX_MOMENT_ORDER}"
            )
        given = {"y": y} if sample_weight is None else {"y": y, "sample_weight": sample_weight}
        vectors = {name: one_column(vector, name) for name, vector in given.items()}
        access.progress.begin_pass()
        self._parts = as_cut(X, list(vectors.values()))
        total = _run(self._parts, _moments) if self._parts else None
        if total is None or isinstance(total.error, _Misaligned):
            self._parts = recut(X, vectors)
            total = _run(self._parts, _moments)
        if total.error:
            raise ValueError(str(total.error))
        if total.value is None:
            raise ValueError(NO_WEIGHT if total.n_rows else "X is empty: it has no rows")
        super().__init__(total.n_rows, n_columns)
        self.moments, self.names = replace(total.value, weight=self.n_rows), column_names(X)
        self._mean_weight = total.value.weight / self.n_rows

    def reduce(self, task: Callable[[Block], T]) -> T:
        total = _run(self._parts, partial(on_rows, task, self._mean_weight, 1))
        if total.error or total.n_rows != self.n_rows or total.value is None:
            raise ValueError("X or y changed between two passes: persist them first")
        return total.value


def _run(parts: list[Delayed], task: PartTask[T]) -> Total[T]:
    totals = list(map(dask.delayed(partial(_on_part, task)), parts))
    while len(totals) > 1:  # a fixed tree, so that the answer does not depend on the workers
        totals = [
            dask.delayed(_merge)(*totals[i : i + _FAN_IN]) for i in range(0, len(totals), _FAN_IN)
        ]
    return totals[0].compute()


def _on_part(task: PartTask[T], part: tuple[Data, ...]) -> Total[T]:
    n = part[0].shape[0]
    if any(vector.shape[0] != n for vector in part):
        return Total(n, error=_Misaligned(0, "X and y changed between two passes, from"))
    if n == 0:
        return Total()
    X, y = checked_matrix(part[0]), as_targets(part[1], n)[0]
    try:
        weights = checked_weights(as_column(part[2], "sample_weight"), n) if len(part) > 2 else None
        with np.errstate(all="ignore"):
            return Total(n, task(X, y, weights))
    except RowError as error:
        return Total(n, error=error)


def _moments(X: Matrix, y: np.ndarray, weights: np.ndarray | None) -> Moments | None:
    moments = chunk_moments(X, y, weights, n_threads=1)
    if moments is None or not np.isfinite(moments.mean).all():
        block_of(X, y[None], None, 1).require_finite()
    return moments


def _merge(*totals: Total[T]) -> Total[T]:
    with np.errstate(all="ignore"):
        return sum(totals, Total())


def predict_lazily(X: Data, predict: Callable[[Data], np.ndarray], n_targets: int) -> Data:
    """A series for a dataframe, and an array for an array."""
    if n_targets > 1:
        raise ValueError("a model of several targets cannot predict on Dask")

    def predict_part(part: Data) -> Data:
        values = predict(part) if part.shape[0] else np.empty(0)
        if not hasattr(part, "index"):
            return values
        import pandas as pd

        return pd.Series(values, part.index, name="prediction")

    if is_frame(X):
        return X.map_partitions(predict_part, meta=("prediction", "f8"))
    return by_rows(X, "X").map_blocks(predict_part, drop_axis=1, meta=np.empty(0))
