"""Passes over CSR rows. `X` is the tuple (data, indices, indptr), with indices already checked."""

from typing import Any

import numpy as np
from numba import prange
from numpy import uintp

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.losses import Loss, value_and_slope
from fastgd.kernels.simd import item, prefetch

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]

_CACHED_COLUMNS = 2**16
_ENTRIES_AHEAD = 48


@inlined
def entries(X: Csr, row: int) -> range:
    return range(item(X[2], row), item(X[2], row + 1))


@inlined
def entry(X: Csr, position: int) -> tuple[Any, float]:
    """The column, unsigned so that indexing needs no test, and the value."""
    return uintp(item(X[1], position)), np.float64(item(X[0], position))


@inlined
def dot_row(X: Csr, row: int, coef: np.ndarray) -> float:
    dot = 0.0
    for position in entries(X, row):
        j, x = entry(X, position)
        dot += x * coef[j]
    return dot


@inlined
def add_row(X: Csr, row: int, factor: float, out: np.ndarray) -> None:
    for position in entries(X, row):
        j, x = entry(X, position)
        out[j] += factor * x


@Kernel
def inspect_indices(indices: np.ndarray, indptr: np.ndarray, limit: int) -> tuple[int, bool]:
    """The first malformed row, or -1; and whether each row's indices strictly increase."""
    increasing = True
    for row in range(len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        if not 0 <= start <= stop <= len(indices):
            return row, False
        previous, outside = -1, False
        for position in range(start, stop):
            j = item(indices, position)
            outside |= (j < 0) | (j >= limit)
            increasing &= j > previous
            previous = j
        if outside:
            return row, False
    return -1, increasing


@inlined
def _sum_rows(
    X: Csr,
    y: np.ndarray,
    weights: Any,
    start: int,
    stop: int,
    params: np.ndarray,
    loss: Loss | None,
    sums: np.ndarray,
) -> None:
    intercept, slope_sum, loss_sum = params[-1], 0.0, 0.0
    is_wide, last = len(params) > _CACHED_COLUMNS, len(X[1]) - 1
    for row in range(start, stop):
        if is_wide:
            for position in entries(X, row):
                upcoming = item(X[1], min(position + _ENTRIES_AHEAD, last))
                prefetch(params, upcoming)
                prefetch(sums, upcoming)
        error = dot_row(X, row, params) + intercept - item(y, row)
        value, slope = value_and_slope(error, 1.0 if weights is None else item(weights, row), loss)
        add_row(X, row, slope, sums)
        slope_sum += slope
        loss_sum += value
    sums[-2] += slope_sum
    sums[-1] += loss_sum


@Kernel
def sum_parts(
    X: Csr,
    Y: np.ndarray,
    weights: Any,
    bounds: np.ndarray,
    params: np.ndarray,
    loss: Loss | None,
    sums: np.ndarray,
) -> None:
    """Add (Σ slope·x, Σ slope, Σ loss) of the rows between `bounds` to `sums[part, target]`."""
    for p in prange(len(bounds) - 1):
        for start in range(bounds[p], bounds[p + 1], 4096):
            stop = min(start + 4096, bounds[p + 1])
            for k in range(len(Y)):
                _sum_rows(X, Y[k], weights, start, stop, params[k], loss, sums[p, k])


@Kernel
def column_sums(X: Csr, weights: Any, bounds: np.ndarray, sums: np.ndarray) -> None:
    """Running statistics of each column's stored values, in `sums[part, column]`.

    They are the first value, then Σs, Σs·(x − first) and Σs·(x − first)². Measuring from a value
    of the column keeps a timestamp's variance from cancelling.
    """
    for p in prange(len(bounds) - 1):
        own = sums[p]
        for row in range(bounds[p], bounds[p + 1]):
            weight = 1.0 if weights is None else item(weights, row)
            for position in entries(X, row):
                j, x = entry(X, position)
                first = x if own[j, 1] == 0 else own[j, 0]
                own[j, 0] = first
                own[j, 1] += weight
                own[j, 2] += weight * (x - first)
                own[j, 3] += weight * (x - first) ** 2


@Kernel
def gram_parts(
    X: Csr, Y: np.ndarray, weights: Any, bounds: np.ndarray, shift: np.ndarray, grams: np.ndarray
) -> None:
    """Add the lower triangle of the products of [x − shift, y − shift, 1] to `grams[part]`.

    Only columns that are stored in every row may have a shift.
    """
    k = len(Y)
    d = len(shift) - k
    for p in prange(len(bounds) - 1):
        gram = grams[p]
        for row in range(bounds[p], bounds[p + 1]):
            weight = 1.0 if weights is None else item(weights, row)
            start, stop = item(X[2], row), item(X[2], row + 1)
            for position in range(start, stop):
                j, x = entry(X, position)
                _add_products(X, start, position + 1, shift, weight * (x - shift[j]), gram[j])
            for t in range(k + 1):
                factor = weight * (Y[t, row] - shift[d + t]) if t < k else weight
                _add_products(X, start, stop, shift, factor, gram[d + t])
                for u in range(min(t + 1, k)):
                    gram[d + t, d + u] += factor * (Y[u, row] - shift[d + u])
            gram[d + k, d + k] += weight


@inlined
def _add_products(
    X: Csr, start: int, stop: int, shift: np.ndarray, factor: float, out: np.ndarray
) -> None:
    for position in range(start, stop):
        j, x = entry(X, position)
        out[j] += factor * (x - shift[j])
