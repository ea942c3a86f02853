"""scikit-learn's input checks, bypassed for input that would plainly pass them.

They take longer than a small fit does. NaN is left for the solver to find and locate.
"""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

from fastgd.arrays import Data, Matrix, as_floats, is_sparse
from fastgd.blocks.sparse import canonical_csr


def checked_rows(model: BaseEstimator, X: Data, reset: bool, only_sums: bool = False) -> Matrix:
    """An array of floats, or a matrix from `canonical_csr`. `reset` records its columns."""
    known = model.__dict__
    names = known.get("feature_names_in_")
    if (
        not reset
        and names is not None
        and hasattr(X, "columns")
        and list(X.columns) == names.tolist()
    ):
        X, names = X.to_numpy(), None
    is_plain = type(X) is np.ndarray or is_sparse(X)
    if is_plain and names is None and X.ndim == 2 and X.dtype.char in "fd" and X.dtype.isnative:
        n, d = X.shape
        if reset:
            model.n_features_in_ = d
        if n and d and d == known.get("n_features_in_", d):
            return X if type(X) is np.ndarray else canonical_csr(X, only_sums=only_sums)
    elif is_plain and names is None and "feature_names_in_" in known:
        return as_floats(X, "X")
    X = validate_data(
        model,
        X,
        reset=reset,
        accept_sparse=True,
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,
    )
    return canonical_csr(X, only_sums=only_sums) if is_sparse(X) else np.asarray(X)


def checked_column(model: BaseEstimator, X: Matrix, y: Data) -> np.ndarray:
    """One value for each row, of any type."""
    if type(y) is list or hasattr(y, "to_numpy"):
        y = np.asarray(y)
    if type(y) is np.ndarray and y.shape == X.shape[:1]:
        return y
    if y is None:
        name = type(model).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None")
    y = column_or_1d(y, warn=True)
    check_consistent_length(X, y)
    return y


def checked_target(model: BaseEstimator, X: Matrix, y: Data) -> np.ndarray:
    y = checked_column(model, X, y)
    return np.ascontiguousarray(
        y if y.dtype.char in "fd" and y.dtype.isnative else as_floats(y, "y")
    )
