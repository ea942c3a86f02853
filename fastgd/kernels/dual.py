"""Coordinate ascent on the dual of the hinge loss with an l2 penalty (Hsieh and others, 2008)."""

import numpy as np

from fastgd.kernels.compiling import Kernel
from fastgd.kernels.rows import Csr
from fastgd.kernels.sparse import dot_row, entries, entry


@Kernel
def dual_sweep(
    X: Csr,
    y: np.ndarray,
    order: np.ndarray,
    limits: np.ndarray,
    sizes: np.ndarray,
    spreads: np.ndarray,
    duals: np.ndarray,
    params: np.ndarray,
) -> None:
    """Move each row's dual, between 0 and its limit, to put that row on the margin.

    A parameter moves by its `spreads` times the row's value, and so the score by the row's `sizes`.
    """
    for row in order:
        shortfall = 1 - y[row] * (dot_row(X, row, params) + params[-1])
        dual = min(max(duals[row] + shortfall / sizes[row], 0.0), limits[row])
        if dual != duals[row]:
            move, duals[row] = y[row] * (dual - duals[row]), dual
            for position in entries(X, row):
                j, x = entry(X, position)
                params[j] += move * spreads[j] * x
            params[-1] += move * spreads[-1]
