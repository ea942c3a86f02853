"""Coordinate ascent on the dual of the hinge loss with an l2 penalty (Hsieh and others, 2008)."""

import numpy as np

from fastgd.kernels.compiling import Kernel
from fastgd.kernels.rows import SparseRows, weight_of
from fastgd.kernels.sparse import dot_row, entries, entry, fetch_ahead

_STRETCH = (
    1.5  # over-relaxation, which saves a third of the sweeps. Under 2, each move still gains.
)


@Kernel
def dual_sweep(
    rows: SparseRows,
    order: np.ndarray,
    sizes: np.ndarray,
    bias: float,
    far: float,
    duals: np.ndarray,
    params: np.ndarray,
) -> tuple[int, float]:
    """Move each row's dual, between 0 and its weight, to put that row on the margin.

    Coefficients move by the row's values, the intercept by `bias`, and so the score by its `sizes`.
    A row that is held at an end from further off than `far` is dropped from `order`. Returns how
    many are left, and how far off the worst one that moved was.
    """
    X, y, n_kept, worst = rows.X, rows.y, 0, 0.0
    for position in range(len(order)):
        fetch_ahead(rows, order, position)
        row = order[position]
        shortfall = 1 - y[row] * (dot_row(X, row, params) + params[-1])
        dual = duals[row] + _STRETCH * shortfall / sizes[row]
        dual = min(max(dual, 0.0), weight_of(rows.weights, row))
        if dual != duals[row]:
            move, duals[row], worst = y[row] * (dual - duals[row]), dual, max(worst, abs(shortfall))
            for place in entries(X, row):
                j, x = entry(X, place)
                params[j] += move * x
            params[-1] += move * bias
        elif abs(shortfall) > far:
            continue
        order[n_kept], n_kept = row, n_kept + 1
    return n_kept, worst
