"""Each dense column's weighted sums of `x − origin` and of its square."""

import numpy as np
from numba import prange

from fastgd.kernels.compiling import Kernel
from fastgd.kernels.layouts import by_layout, column_start, pitch
from fastgd.kernels.quads import load_quad, minus, prefetch_quad, scaled, spaced
from fastgd.kernels.rows import weight_of
from fastgd.kernels.simd import item, lanes, load, store, zeros_for

_AHEAD = 256  # values


def _of_rows(
    X: np.ndarray, weights: np.ndarray | None, rows: range, origin: np.ndarray, sums: np.ndarray
) -> None:
    d, zero, second = X.shape[1], zeros_for(sums), sums.shape[1]
    for i in range(rows.start, rows.stop, 4):
        quad, left = spaced(i, 1, rows.stop - 1), rows.stop - i
        starts, s, t = scaled(quad, pitch(X), 0), weight_of(weights, i), weight_of(weights, quad[1])
        u, v = weight_of(weights, quad[2]), weight_of(weights, quad[3])
        t, u, v = t * (left > 1), u * (left > 2), v * (left > 3)
        for j in range(0, d, lanes(zero)):
            prefetch_quad(X, starts, j + _AHEAD)
            own = load(origin, j, zero)
            a, b, c, e = minus(load_quad(X, starts, j, d, zero), (own, own, own, own))
            store(sums, j, load(sums, j, zero) + (a * s + b * t + c * u + e * v))
            squares = a * s * a + b * t * b + c * u * c + e * v * e
            store(sums, second + j, load(sums, second + j, zero) + squares)


def _of_columns(
    X: np.ndarray, weights: np.ndarray | None, rows: range, origin: np.ndarray, sums: np.ndarray
) -> None:
    for j in range(X.shape[1]):
        start, first, second = column_start(X, j), 0.0, 0.0
        for i in range(rows.start, rows.stop):
            gap = item(X, start + i) - origin[j]
            first += gap * weight_of(weights, i)
            second += gap * weight_of(weights, i) * gap
        sums[0, j] += first
        sums[1, j] += second


_add_part = by_layout(_of_rows, _of_columns)


@Kernel
def spread_parts(
    X: np.ndarray,
    weights: np.ndarray | None,
    bounds: np.ndarray,
    origin: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to the two rows of `sums[part]`. Like `origin`, they are padded to whole vectors."""
    for p in prange(len(bounds) - 1):
        _add_part(X, weights, range(bounds[p], bounds[p + 1]), origin, sums[p])
