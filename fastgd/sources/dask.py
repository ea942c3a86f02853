"""Dask arrays and dataframes. A pass is one round, in which workers send back sums, never rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import dask
import dask.array as da
import numpy as np

from fastgd.arrays import NO_WEIGHT, Data, Matrix, as_floats, checked_weights, column_names, is_dask
from fastgd.blocks.base import Block
from fastgd.blocks.moments import MAX_MOMENT_ORDER
from fastgd.errors import RowError
from fastgd.sources.base import BATCH_ONLY, Access, Given, Source, T
from fastgd.sources.memory import block_of, checked_matrix, chunk_moments, on_rows
from fastgd.sources.partitions import as_cut, as_lazy, by_rows, is_frame, recut
from fastgd.sources.totals import Census, Total
from fastgd.targets import Target, as_labels, labels_in

_FAN_IN = 8

PartTask = Callable[[Matrix, dict[str, Data]], T | None]
"""It gets a partition of X, and the same rows of y, and of any sample_weight and offset."""


class _Misaligned(RowError):
    """X and y are cut at different rows."""


class DaskSource(Source):
    """Runs on the current client, or else on Dask's local scheduler."""

    def __init__(self, given: Given, access: Access) -> None:
        X, target = given.X, access.target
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
        vectors = {
            name: as_lazy(values, name, target.takes_labels)
            for name, values in given._asdict().items()
            if name != "X" and values is not None
        }
        self._names, survey = list(vectors), partial(_survey, target)
        access.progress.begin_pass()
        self._parts = as_cut(X, list(vectors.values()))
        total = self._run(survey) if self._parts else None
        if total is None or isinstance(total.error, _Misaligned):
            self._parts = recut(X, vectors)
            total = self._run(survey)
        if total.error:
            raise ValueError(str(total.error))
        if total.value is None or (moments := total.value.fitted) is None:
            raise ValueError(NO_WEIGHT if total.n_rows else "X is empty: it has no rows")
        super().__init__(total.n_rows, n_columns)
        self.moments, self.names = replace(moments, weight=self.n_rows), column_names(X)
        self._mean_weight, self.n_threads = moments.weight / self.n_rows, access.n_threads
        self.target = target.with_labels(total.value.labels) if target.needs_classes else target

    def reduce(self, task: Callable[[Block], T]) -> T:
        total = self._run(partial(_on_block, task, self.target, self._mean_weight))
        if total.error and not isinstance(total.error, _Misaligned):
            raise ValueError(str(total.error))
        if total.error or total.n_rows != self.n_rows or total.value is None:
            raise ValueError("X or y changed between two passes: persist them first")
        return total.value

    def _run(self, task: PartTask[T]) -> Total[T]:
        totals = list(map(dask.delayed(partial(_on_part, task, self._names)), self._parts))
        while len(totals) > 1:  # a fixed tree, so that the answer does not depend on the workers
            groups = (totals[i : i + _FAN_IN] for i in range(0, len(totals), _FAN_IN))
            totals = [dask.delayed(_merge)(*group) for group in groups]
        return totals[0].compute()


def _on_part(task: PartTask[T], names: list[str], part: tuple[Data, ...]) -> Total[T]:
    n = part[0].shape[0]
    if any(vector.shape[0] != n for vector in part):
        return Total(n, error=_Misaligned(0, "X and y changed between two passes, from"))
    if n == 0:
        return Total()
    X, vectors = checked_matrix(part[0]), dict(zip(names, part[1:], strict=True))
    try:
        if (weights := vectors.get("sample_weight")) is not None:
            vectors["sample_weight"] = checked_weights(
                as_floats(weights, "sample_weight").ravel(), n
            )
        with np.errstate(all="ignore"):
            return Total(n, task(X, vectors))
    except RowError as error:
        return Total(n, error=error)


def _on_block(
    task: Callable[[Block], T],
    target: Target,
    mean_weight: float,
    X: Matrix,
    given: dict[str, Data],
) -> T | None:
    (y,), offset = target.read(given["y"], given.get("offset"), X.shape[0])
    return on_rows(task, mean_weight, 1, X, y, given.get("sample_weight"), offset)


def _survey(target: Target, X: Matrix, given: dict[str, Data]) -> Census:
    census, n = Census(), X.shape[0]
    if target.needs_classes:
        census.labels, y = labels_in(as_labels(given["y"], n)), np.zeros(n)
    else:
        (y,), _ = target.read(given["y"], given.get("offset"), n)
    census.fitted = chunk_moments(X, y, given.get("sample_weight"), n_threads=1)
    if census.fitted is None or not np.isfinite(census.fitted.mean).all():
        block_of(X, y[None], None, 1).require_finite()
    return census


def _merge(*totals: Total[T]) -> Total[T]:
    with np.errstate(all="ignore"):
        return sum(totals, Total())


def predict_lazily(
    X: Data, offset: Data, predict: Callable[[Data, Data], np.ndarray], like: np.ndarray
) -> Data:
    """A series or a dataframe for a dataframe, and else an array. `like` is a result of no rows."""

    def predict_part(part: Data, own_offset: Data) -> Data:
        values = predict(part, own_offset) if part.shape[0] else like
        if not hasattr(part, "index"):
            return values
        import pandas as pd

        if values.ndim > 1:
            return pd.DataFrame(values, part.index)
        return pd.Series(values, part.index, name="prediction")

    if offset is not None and not np.isscalar(offset):
        offset = as_lazy(offset, "offset", False)
        if is_frame(X) != is_frame(offset) or (is_frame(X) and X.npartitions != offset.npartitions):
            raise ValueError(
                "on Dask, offset must be an array for an array, or a column of the frame"
            )
    if is_frame(X):
        meta = predict_part(X._meta, None)
        return X.map_partitions(predict_part, offset, meta=meta, align_dataframes=False)
    X, axes = by_rows(X, "X"), "ik"[: like.ndim]
    if is_dask(offset):
        offset = offset if np.isnan(X.shape[0]) else offset.rechunk({0: X.chunks[0]})
    return da.blockwise(
        predict_part,
        axes,
        *(X, "ij", offset, "io" if is_dask(offset) else None),
        new_axes=dict(zip(axes[1:], like.shape[1:], strict=True)),
        concatenate=True,
        align_arrays=False,
        meta=like,
    )
