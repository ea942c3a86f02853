"""Passes over CSR rows.

A `shift` is subtracted from the stored values of each column. That centres the columns that every
row stores, which would otherwise lose their small differences to rounding. Others must have none.
"""

import numpy as np
from numba import prange
from numpy import uintp

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.elementwise import CompiledLoss, value_and_derivative
from fastgd.kernels.rows import Csr, Linear, SparseRows, of_target, offset_of, weight_of
from fastgd.kernels.simd import item, prefetch

# Σs, Σs·(x − origin) and Σs·(x − origin)² over a column's stored values, with weights s. The origin
# is its first value, which keeps a timestamp's variance from cancelling.
COLUMN_SUMS = np.dtype([(name, np.float64) for name in ("origin", "weight", "first", "second")])

_CACHED_COLUMNS = 2**16
_ENTRIES_AHEAD = 48
_TILE_ROWS = 4096


@inlined
def entries(X: Csr, row: int) -> range:
    return range(item(X[2], row), item(X[2], row + 1))


@inlined
def entry(X: Csr, position: int) -> tuple[uintp, float]:
    """The column, unsigned so that indexing needs no test, and the value."""
    return uintp(item(X[1], position)), np.float64(item(X[0], position))


@inlined
def dot_row(X: Csr, row: int, coef: np.ndarray) -> float:
    dot = 0.0
    for position in entries(X, row):
        j, x = entry(X, position)
        dot += x * coef[j]
    return dot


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
def shifted_entry(X: Csr, position: int, shift: np.ndarray | None) -> tuple[uintp, float]:
    j, x = entry(X, position)
    return j, x if shift is None else x - shift[j]


@inlined
def _add_entries(
    X: Csr, positions: range, shift: np.ndarray | None, factor: float, out: np.ndarray
) -> None:
    for position in positions:
        j, x = shifted_entry(X, position, shift)
        out[j] += factor * x


@inlined
def _sum_rows(
    rows: SparseRows, span: range, model: Linear, loss: CompiledLoss, sums: np.ndarray
) -> None:
    X, (coef, intercept, shift), derivative_sum, loss_sum = rows.X, model, 0.0, 0.0
    is_wide, last = len(coef) > _CACHED_COLUMNS, len(X[1]) - 1
    for row in span:
        if is_wide:
            for position in entries(X, row):
                upcoming = item(X[1], min(position + _ENTRIES_AHEAD, last))
                prefetch(coef, upcoming)
                prefetch(sums, upcoming)
        dot, weight = offset_of(rows.offset, row), weight_of(rows.weights, row)
        for position in entries(X, row):
            j, x = shifted_entry(X, position, shift)
            dot += x * coef[j]
        value, derivative = value_and_derivative(loss, dot + intercept, item(rows.y, row))
        _add_entries(X, entries(X, row), shift, weight * derivative, sums)
        derivative_sum += weight * derivative
        loss_sum += weight * value
    sums[-2] += derivative_sum
    sums[-1] += loss_sum


@inlined
def _sum_part(
    rows: SparseRows, first: int, last: int, models: Linear, loss: CompiledLoss, sums: np.ndarray
) -> None:
    for start in range(first, last, _TILE_ROWS):
        for k in range(len(sums)):
            target = of_target(rows, k)
            model = Linear(models.coef[k], item(models.intercept, k), models.centre)
            _sum_rows(target, range(start, min(start + _TILE_ROWS, last)), model, loss, sums[k])


@Kernel
def sum_parts(
    rows: SparseRows, bounds: np.ndarray, models: Linear, loss: CompiledLoss, sums: np.ndarray
) -> None:
    """Add the gradient and the loss of the rows between `bounds` to `sums[part, target]`."""
    X, Y, weights, offset = rows  # a parallel loop cannot take nested tuples
    for p in prange(len(bounds) - 1):
        own = SparseRows(X, Y, weights, offset)
        _sum_part(own, bounds[p], bounds[p + 1], models, loss, sums[p])


@Kernel
def column_sums(X: Csr, weights: np.ndarray | None, bounds: np.ndarray, sums: np.ndarray) -> None:
    """Add to the `COLUMN_SUMS` in `sums[part, column]`."""
    for p in prange(len(bounds) - 1):
        own = sums[p]
        for row in range(bounds[p], bounds[p + 1]):
            weight = weight_of(weights, row)
            for position in entries(X, row):
                j, x = entry(X, position)
                column = own[j]
                column.origin = origin = x if column.weight == 0 else column.origin
                column.weight += weight
                column.first += weight * (x - origin)
                column.second += weight * (x - origin) ** 2


@Kernel
def gram_parts(rows: SparseRows, bounds: np.ndarray, shift: np.ndarray, grams: np.ndarray) -> None:
    """Add the lower triangle of the products of [x − shift, 1, y − shift] to `grams[part]`.

    Targets need no products with each other, so the column after that of 1 holds their squares.
    """
    X, Y, weights, _ = rows
    d = len(shift) - len(Y)
    for p in prange(len(bounds) - 1):
        gram = grams[p]
        for row in range(bounds[p], bounds[p + 1]):
            weight, start, stop = weight_of(weights, row), item(X[2], row), item(X[2], row + 1)
            for position in range(start, stop):
                j, x = shifted_entry(X, position, shift)
                _add_entries(X, range(start, position + 1), shift, weight * x, gram[j])
            for t in range(len(Y) + 1):
                value = 1.0 if t == 0 else Y[t - 1, row] - shift[d + t - 1]
                _add_entries(X, range(start, stop), shift, weight * value, gram[d + t])
                gram[d + t, d] += weight * value
                gram[d + t, d + 1] += weight * value * value
