"""Dense rows mapped to scores, in float64 whatever X holds; or gathered."""

import numpy as np
from numba import prange

from fastgd.kernels.compiling import Kernel
from fastgd.kernels.gradient import dot_columns, dot_rows, rows_ahead
from fastgd.kernels.layouts import by_layout, pitch, place_of
from fastgd.kernels.rows import Linear, peek
from fastgd.kernels.simd import item, prefetch

_dot_tile = by_layout(dot_rows, dot_columns)


@Kernel
def score_parts(
    X: np.ndarray,
    bounds: np.ndarray,
    coefs: np.ndarray,
    intercepts: np.ndarray,
    centre: np.ndarray | None,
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
                _dot_tile(X, start, m, Linear(coefs[k], 0.0, centre), dots)
                for i in range(m):
                    scores[i] = dots[i] + intercept


@Kernel
def gather_centred(
    X: np.ndarray,
    rows: np.ndarray,
    bounds: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
) -> None:
    """`(X[rows] − centre)·scale` of C-ordered X, for the positions between `bounds`."""
    d, ahead = X.shape[1], rows_ahead(X)
    for p in prange(len(bounds) - 1):
        for i in range(bounds[p], bounds[p + 1]):
            upcoming = peek(rows, i + ahead) * d
            for j in range(0, d + 7, 8):
                prefetch(X, upcoming + j)
            source, target = X[rows[i]], out[i]
            for j in range(d):
                target[j] = (source[j] - centre[j]) * scale[j]


def _copy_from_c_order(X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    d, ahead = X.shape[1], rows_ahead(X)
    for i in range(len(rows)):
        upcoming, source, target = peek(rows, i + ahead) * pitch(X), rows[i] * pitch(X), out[i]
        for j in range(0, d + 7, 8):
            prefetch(X, upcoming + j)
        for j in range(d):
            target[j] = item(X, source + j)


def _copy_from_fortran_order(X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, len(rows), 64):  # few enough that their copies stay in cache
        for j in range(X.shape[1]):
            for i in range(start, min(start + 64, len(rows))):
                out[i, j] = item(X, place_of(X, rows[i], j))


_copy = by_layout(_copy_from_c_order, _copy_from_fortran_order)


@Kernel
def copy_rows(X: np.ndarray, rows: np.ndarray, bounds: np.ndarray, out: np.ndarray) -> None:
    """`X[rows]` in C order, for the positions between `bounds`."""
    for p in prange(len(bounds) - 1):
        _copy(X, rows[bounds[p] : bounds[p + 1]], out[bounds[p] : bounds[p + 1]])


@Kernel
def copy_columns(
    X: np.ndarray,
    columns: np.ndarray,
    bounds: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
) -> None:
    """`((X − centre)·scale)[:, columns]`, transposed, for the positions between `bounds`."""
    for p in prange(len(bounds) - 1):
        for start in range(0, len(X), 32):  # few enough rows for their lines to stay in cache
            for position in range(bounds[p], bounds[p + 1]):
                j, target = columns[position], out[position, start : start + 32]
                middle, factor = centre[j], scale[j]
                for i in range(len(target)):
                    target[i] = (item(X, place_of(X, start + i, j)) - middle) * factor
