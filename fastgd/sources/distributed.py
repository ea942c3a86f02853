"""Dask arrays and dataframes. Workers send back moments, never rows, in a single round."""

from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastgd.arrays import as_floats, as_targets, checked_weights, require_finite
from fastgd.errors import RowError
from fastgd.sources.memory import checked_matrix
from fastgd.sources.summary import MAX_SUMMARY_COLUMNS, Summary
from fastgd.sources.tally import Tally, chunk_moments

_FAN_IN = 8


def summarise(X: Any, y: Any, sample_weight: Any) -> Summary:
    """Runs on the current client, or else on Dask's local scheduler."""
    if y is None:
        raise ValueError("y is missing: pass the values to predict")
    if hasattr(X, "to_frame"):
        X = X.to_frame()
    vectors = {"y": y} if sample_weight is None else {"y": y, "sample_weight": sample_weight}
    if hasattr(X, "columns") and all(
        hasattr(v, "map_partitions") and v.ndim == 1 for v in vectors.values()
    ):
        # One frame, so that each partition is read once.
        joined = X.assign(**{f"fastgd {name}": vector for name, vector in vectors.items()})
        n_columns = len(X.columns)
        tasks = [dask.delayed(_tally_frame)(part, n_columns) for part in joined.to_delayed()]
    else:
        X = _row_blocks(X, "X")
        n_columns = X.shape[1]
        arrays = [X, *(_aligned(X, vector, name) for name, vector in vectors.items())]
        blocks = [array.to_delayed(optimize_graph=False).ravel() for array in arrays]
        tasks = [dask.delayed(_tally)(*rows) for rows in zip(*blocks, strict=True)]
    if n_columns > MAX_SUMMARY_COLUMNS:
        raise ValueError(
            f"X has {n_columns} columns, and the limit on Dask is {MAX_SUMMARY_COLUMNS}"
        )
    while len(tasks) > 1:  # a fixed tree, so that the answer does not depend on the workers
        tasks = [
            dask.delayed(_merge)(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)
        ]
    tally = tasks[0].compute()
    if tally.error:
        raise ValueError(str(tally.error))
    if tally.fitted is None:
        raise ValueError(
            "sample_weight is zero for every row" if tally.n_rows else "X is empty: it has no rows"
        )
    return Summary(tally.fitted, tally.n_rows)


def _row_blocks(array: Any, name: str) -> Any:
    """A 2-D Dask array whose blocks hold whole rows."""
    if hasattr(array, "to_dask_array"):
        array = array.to_dask_array()
    elif not isinstance(array, da.Array):
        array = da.from_array(as_floats(array, name), name=False)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have 1 or 2 dimensions, but has shape {array.shape}")
    return array[:, None] if array.ndim == 1 else array.rechunk({1: -1})


def _aligned(X: Any, vector: Any, name: str) -> Any:
    vector = _row_blocks(vector, name)
    if vector.shape[1] != 1:
        raise ValueError(f"{name} has {vector.shape[1]} columns, but on Dask it must have one")
    if np.isnan(X.shape[0]) and np.isnan(vector.shape[0]) and X.numblocks[0] == vector.numblocks[0]:
        return vector
    X, vector = (a.copy().compute_chunk_sizes() if np.isnan(a.shape[0]) else a for a in (X, vector))
    if X.shape[0] != vector.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows but {name} has {vector.shape[0]}")
    return vector.rechunk((X.chunks[0], -1))


def _tally_frame(frame: Any, n_columns: int) -> Tally:
    vectors = (frame.iloc[:, j] for j in range(n_columns, frame.shape[1]))
    return _tally(frame.iloc[:, :n_columns], *vectors)


def _tally(X: Any, y: Any, weights: Any = None) -> Tally:
    n = X.shape[0]
    if n == 0 == len(y):
        return Tally()
    X, y = checked_matrix(X), as_targets(y, n)[0]
    try:
        weights = None if weights is None else checked_weights(np.ravel(weights), n)
        moments = chunk_moments(X, y, weights, n_threads=1)
        if moments is None or not np.isfinite(moments.mean).all():
            require_finite(X, "X")
            require_finite(y, "y")
    except RowError as error:
        return Tally(n, error=error)
    return Tally(n, n, fitted=moments)


def _merge(*tallies: Tally) -> Tally:
    with np.errstate(all="ignore"):
        return sum(tallies, Tally())


def predict_lazily(X: Any, predict: Callable[[Any], np.ndarray], n_targets: int) -> Any:
    """A series for a dataframe, and an array for an array."""
    if n_targets > 1:
        raise ValueError("a model of several targets cannot predict on Dask")

    def predict_block(block: Any) -> Any:
        values = predict(block) if block.shape[0] else np.empty(0)
        if not hasattr(block, "index"):
            return values
        import pandas as pd

        return pd.Series(values, block.index, name="prediction")

    if hasattr(X, "map_partitions"):
        return X.map_partitions(predict_block, meta=("prediction", "f8"))
    return _row_blocks(X, "X").map_blocks(predict_block, drop_axis=1, meta=np.empty(0))
