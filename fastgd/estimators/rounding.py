"""Giving coefficients in float32, as scikit-learn does for such data, without losing the fit."""

import numpy as np

from fastgd.arrays import Matrix

_ROWS = 15
_MOST_VALUES = 2**16  # of sparse rows, that are worth writing out


def centre_for_rounding(X: Matrix) -> np.ndarray | None:
    """A typical row, if one will be needed."""
    if X.dtype != np.float32:
        return None
    rows = X[:: 1 + X.shape[0] // _ROWS]
    if not isinstance(rows, np.ndarray):
        if _ROWS * X.shape[1] > _MOST_VALUES:
            return None
        rows = rows.toarray()
    return np.median(rows.astype(np.float64), axis=0)


def intercept_for_float32(
    coef: np.ndarray, intercept: np.ndarray | float, centre: np.ndarray
) -> np.ndarray | float:
    """Rounding a timestamp's coefficient moves every score far, but all by about the same."""
    return intercept + (coef - coef.astype(np.float32)) @ centre
