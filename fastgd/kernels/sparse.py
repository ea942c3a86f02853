"""Passes over CSR rows.

A `shift` is subtracted from the stored values of each column. That centres the columns that every
row stores, which would otherwise lose their small differences to rounding. Others must have none.
"""

import numpy as np
from numba import prange
from numpy import uintp

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.elementwise import CompiledLoss
from fastgd.kernels.gradient import to_derivatives
from fastgd.kernels.rows import Csr, Linear, SparseRows, of_target, peek, prefetch_target, weight_of
from fastgd.kernels.simd import item, prefetch, total

# Σs, Σs·(x − origin) and Σs·(x − origin)² over a column's stored values, with weights s. The origin
# is its first value, which keeps a timestamp's variance from cancelling.
COLUMN_SUMS = np.dtype([(name, np.float64) for name in ("origin", "weight", "first", "second")])
_SURVEY_LINES = 256  # whose indices stay in cache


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


@inlined
def fetch_ahead(rows: SparseRows, order: np.ndarray, position: int) -> None:
    """A shuffled row is two cache misses deep: first its extent, then its entries."""
    data, indices, indptr = rows.X
    far, near = peek(order, position + 16), peek(order, position + 6)
    prefetch(indptr, far)
    prefetch_target(rows, far)
    start, stop = item(indptr, near), item(indptr, near + 1)
    for place in range(start, min(stop, start + 128) + 7, 8):
        prefetch(data, place)
        prefetch(indices, place)


@inlined
def _survey_part(
    indices: np.ndarray, indptr: np.ndarray, lines: range, limit: int, found: np.ndarray
) -> None:
    """The indices are read as one run, in vectors. Falls from one line to the next are excused."""
    first, last, n_falls, is_bad = indptr[lines.start], indptr[lines.stop], 0, False
    for line in range(lines.start, lines.stop):
        is_bad |= item(indptr, line) > item(indptr, line + 1)
    if is_bad or first < 0 or last > len(indices):
        found[0] = True
        return
    for start in range(lines.start, lines.stop, _SURVEY_LINES):
        stop = min(start + _SURVEY_LINES, lines.stop)
        own = indices[indptr[start] : indptr[stop]]
        least = most = own[0] if len(own) else indices.dtype.type(0)
        later = own[1:]
        for i in range(len(later)):
            least, most = min(least, later[i]), max(most, later[i])
            n_falls += later[i] <= own[i]
        is_bad |= least < 0 or most >= limit
        for line in range(start + 1, stop):
            at = item(indptr, line)
            if indptr[start] < at < item(indptr, line + 1):
                n_falls -= item(indices, at) <= item(indices, at - 1)
    found[0], found[1] = is_bad, n_falls > 0


@Kernel
def survey_indices(
    indices: np.ndarray, indptr: np.ndarray, bounds: np.ndarray, limit: int, found: np.ndarray
) -> None:
    """`found[part]`: whether a line is malformed; and whether one's indices fail to increase."""
    for p in prange(len(bounds) - 1):
        _survey_part(indices, indptr, range(bounds[p], bounds[p + 1]), limit, found[p])


@Kernel
def score_parts(
    X: Csr, bounds: np.ndarray, coef: np.ndarray, intercept: float, out: np.ndarray
) -> None:
    for p in prange(len(bounds) - 1):
        for row in range(bounds[p], bounds[p + 1]):
            out[row] = dot_row(X, row, coef) + intercept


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


@Kernel
def combination_parts(X: Csr, bounds: np.ndarray, factors: np.ndarray, sums: np.ndarray) -> None:
    """Add the rows between `bounds`, each times its factor, to `sums[part]`."""
    for p in prange(len(bounds) - 1):
        for row in range(bounds[p], bounds[p + 1]):
            _add_entries(X, entries(X, row), None, factors[row], sums[p])


@inlined
def _sum_tile(
    rows: SparseRows,
    span: tuple[int, int],
    model: Linear,
    loss: CompiledLoss,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Scores come first, so that the loss gets whole vectors, and `coef` has the cache."""
    X, (coef, intercept, shift), (start, m) = rows.X, model, span
    for i in range(m):
        dot = 0.0
        for position in entries(X, start + i):
            j, x = shifted_entry(X, position, shift)
            dot += x * coef[j]
        scratch[i] = dot
    derivatives, values = to_derivatives(rows, start, m, intercept, loss, scratch)
    for i in range(m):
        _add_entries(X, entries(X, start + i), shift, scratch[i], sums)
    sums[-2] += total(derivatives)
    sums[-1] += total(values)


@inlined
def _sum_part(
    rows: SparseRows,
    span: tuple[int, int],
    models: Linear,
    loss: CompiledLoss,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    for start in range(span[0], span[1], len(scratch)):
        for k in range(len(sums)):
            model = Linear(models.coef[k], item(models.intercept, k), models.centre)
            tile = start, min(len(scratch), span[1] - start)
            _sum_tile(of_target(rows, k), tile, model, loss, scratch, sums[k])


@Kernel
def sum_parts(
    rows: SparseRows,
    bounds: np.ndarray,
    models: Linear,
    loss: CompiledLoss,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the gradient and the loss of the rows between `bounds` to `sums[part, target]`.

    Rows are taken as many at a time as `scratch[part]` holds.
    """
    X, Y, weights, offset = rows  # a parallel loop cannot take nested tuples
    for p in prange(len(bounds) - 1):
        own = SparseRows(X, Y, weights, offset)
        _sum_part(own, (bounds[p], bounds[p + 1]), models, loss, scratch[p], sums[p])


@Kernel
def count_kept(X: Csr, places: np.ndarray, bounds: np.ndarray, counts: np.ndarray) -> None:
    """Each row's entries in the columns whose place is not −1."""
    for p in prange(len(bounds) - 1):
        for row in range(bounds[p], bounds[p + 1]):
            count = 0
            for position in entries(X, row):
                count += places[entry(X, position)[0]] >= 0
            counts[row] = count


@Kernel
def copy_kept(X: Csr, places: np.ndarray, bounds: np.ndarray, out: Csr) -> None:
    """Those entries, with their places as their columns. `out` has its indptr already."""
    data, indices, indptr = out
    for p in prange(len(bounds) - 1):
        for row in range(bounds[p], bounds[p + 1]):
            at, end, position = indptr[row], indptr[row + 1], item(X[2], row)
            while at < end:  # each is written, and only some are stepped past: no branch to miss
                j, x = entry(X, position)
                data[uintp(at)], indices[uintp(at)] = x, places[j]
                at, position = at + (places[j] >= 0), position + 1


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
