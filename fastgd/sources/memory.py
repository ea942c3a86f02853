"""Making a source of arrays in memory."""

from typing import Any

import numpy as np

from fastgd.arrays import as_matrix, as_targets, as_weights, is_sparse, require_finite
from fastgd.kernels import threads
from fastgd.sources.dense import Dense
from fastgd.sources.sparse import Sparse
from fastgd.sources.table import Table

_SMALL = 2**15  # values that NumPy multiplies faster than a kernel can be called


def as_table(X: Any, y: Any, sample_weight: Any = None, n_threads: int | None = None) -> Table:
    """Check shapes and types. NaN is looked for later, and only if a sum is not finite."""
    X = as_matrix(X)
    return table_of(X, as_targets(y, X.shape[0]), as_weights(sample_weight, X.shape[0]), n_threads)


def table_of(X: Any, Y: np.ndarray, weights: np.ndarray | None, n_threads: int | None) -> Table:
    return (Sparse if is_sparse(X) else Dense)(X, Y, weights, n_threads or threads.available())


def held_out_rows(table: Table, fraction: float, seed: int) -> tuple[Table, Table]:
    """Split the rows at random into those to fit and those to judge by: by weights, not by copying."""
    n = table.n_rows
    held = np.zeros(n, bool)
    held[np.random.default_rng(seed).choice(n, max(1, round(fraction * n)), replace=False)] = True
    weights = np.ones(n) if table.weights is None else table.weights
    if not weights[held].any() or not weights[~held].any():
        raise ValueError(
            f"validation={fraction} of {n} rows leaves none to fit, or none to judge by"
        )
    fitted, judged = (
        table_of(table.X, table.Y, as_weights(weights * mask, n), table.n_threads)
        for mask in (~held, held)
    )
    return fitted, judged


def predict(X: Any, params: np.ndarray, n_threads: int | None = None) -> np.ndarray:
    """Predictions for the rows of X, with one row per target."""
    X = as_matrix(X)
    if X.shape[1] != params.shape[1] - 1:
        raise ValueError(f"X has {X.shape[1]} columns but the model has {params.shape[1] - 1}")
    with np.errstate(all="ignore"):
        if type(X) is np.ndarray and X.size * len(params) < _SMALL:
            predictions = np.einsum("kj,ij->ki", params[:, :-1], X) + params[:, -1:]
        else:
            table = table_of(X, np.empty((0, 0)), None, n_threads)
            X, predictions = table.X, table.predict(params)
        if not np.isfinite(predictions.sum()):
            require_finite(X, "X")
    return predictions  # type: ignore[no-any-return]
