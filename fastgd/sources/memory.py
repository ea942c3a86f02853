"""Making a source of arrays in memory."""

import math
from typing import Any

import numpy as np

from fastgd.arrays import as_matrix, as_targets, as_weights, is_sparse, require_finite
from fastgd.kernels import threads
from fastgd.sources.dense import Dense
from fastgd.sources.sparse import Sparse, canonical_csr
from fastgd.sources.table import Table

_SMALL = 2**15  # values that NumPy multiplies faster than a kernel can be called


_NO_TARGETS = np.empty((0, 0))


def checked_matrix(X: Any) -> Any:
    """An array of floats, or a canonical CSR matrix."""
    X = as_matrix(X)
    return canonical_csr(X) if is_sparse(X) else X


def as_table(X: Any, y: Any, sample_weight: Any = None, n_threads: int | None = None) -> Table:
    """Check shapes and types. NaN is looked for later, and only if a sum is not finite."""
    X = checked_matrix(X)
    return table_of(X, as_targets(y, X.shape[0]), as_weights(sample_weight, X.shape[0]), n_threads)


def table_of(X: Any, Y: np.ndarray, weights: np.ndarray | None, n_threads: int | None) -> Table:
    return (Sparse if is_sparse(X) else Dense)(X, Y, weights, n_threads or threads.available())


def held_out_rows(table: Table, fraction: float, seed: int) -> tuple[Table, Table]:
    """Random rows to fit, and the rest to judge by. Weights split them, so nothing is copied."""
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
    """Predictions for the rows of a checked matrix, with one row per target."""
    _require_columns(X, params.shape[1] - 1)
    if len(params) == 1:
        return predict_one(X, params[0, :-1], params[0, -1], n_threads)[None]
    return _finite_or_explained(table_of(X, _NO_TARGETS, None, n_threads).predict(params), X)


def predict_one(X: Any, coef: np.ndarray, intercept: Any, n_threads: int | None) -> np.ndarray:
    """As `predict`, for one target. It is quick on one row, however wide."""
    _require_columns(X, len(coef))
    if is_sparse(X) and X.shape[0] == 1:
        predictions = np.einsum("j,j", X.data, coef[X.indices], dtype=np.float64)[None] + intercept
    elif not is_sparse(X) and (X.size < _SMALL or len(X) == 1):
        predictions = np.einsum("ij,j", X, coef, dtype=np.float64) + intercept
    else:
        table = table_of(X, _NO_TARGETS, None, n_threads)
        predictions = table.predict(np.append(coef, intercept)[None].astype(np.float64))[0]
    return _finite_or_explained(predictions, X)


def _require_columns(X: Any, n_columns: int) -> None:
    if X.shape[1] != n_columns:
        raise ValueError(f"X has {X.shape[1]} columns but the model has {n_columns}")


def _finite_or_explained(predictions: np.ndarray, X: Any) -> np.ndarray:
    if not math.isfinite(np.einsum("i->", predictions.ravel())):
        require_finite(X, "X")
    return predictions
