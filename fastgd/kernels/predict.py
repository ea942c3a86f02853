"""Dense rows mapped to scores, or centred: in float64 whatever X holds."""

import numpy as np
from numba import prange

from fastgd.kernels.compiling import Kernel, by_layout
from fastgd.kernels.gradient import dot_columns, rows_ahead
from fastgd.kernels.quads import load_quad, plus_products, prefetch_quad, scaled, spaced
from fastgd.kernels.rows import Linear, peek
from fastgd.kernels.simd import lanes, load, prefetch, store, totals, zeros_for


def _dot_rows(X: np.ndarray, start: int, m: int, model: Linear, out: np.ndarray) -> None:
    d, zero = X.shape[1], zeros_for(model.coef)
    ahead = max(4 * d, 8192 // X.itemsize)
    for i in range(0, m, 4):
        rows, dots = scaled(spaced(i, 1, m - 1), d, start * d), (zero, zero, zero, zero)
        for j in range(0, d, lanes(zero)):
            prefetch_quad(X, rows, j + ahead)
            dots = plus_products(dots, load_quad(X, rows, j, d, zero), load(model.coef, j, zero))
        store(out, i, totals(dots))


_dot_tile = by_layout(_dot_rows, dot_columns)


@Kernel
def score_parts(
    X: np.ndarray,
    bounds: np.ndarray,
    coefs: np.ndarray,
    intercepts: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out[target, row]` for the rows between `bounds`, a row of `scratch` at a time."""
    height = scratch.shape[1]
    for p in prange(len(bounds) - 1):
        for start in range(bounds[p], bounds[p + 1], height):
            m = min(height, bounds[p + 1] - start)
            for k in range(len(coefs)):
                dots, scores, intercept = scratch[p], out[k, start:], intercepts[k]
                _dot_tile(X, start, m, Linear(coefs[k], 0.0, None), dots)
                for i in range(m):
                    scores[i] = dots[i] + intercept


@Kernel
def gather_centred(X: np.ndarray, rows: np.ndarray, centre: np.ndarray, out: np.ndarray) -> None:
    """`X[rows] − centre`, for C-ordered X."""
    d, ahead = X.shape[1], rows_ahead(X)
    for i in range(len(rows)):
        upcoming = peek(rows, i + ahead) * d
        for j in range(0, d + 7, 8):
            prefetch(X, upcoming + j)
        source, target = X[rows[i]], out[i]
        for j in range(d):
            target[j] = source[j] - centre[j]
