"""Learning from rows that are seen once, with no learning rate."""

from typing import NamedTuple

import numpy as np

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.elementwise import soft_threshold
from fastgd.kernels.rows import Rows, SparseRows, weight_of
from fastgd.kernels.simd import item
from fastgd.kernels.sparse import dot_row, entries, entry

# Of the values that a column has stored so far: their weight, mean, summed squared deviation, least
# and greatest; and the weight of all rows when the last was stored.
COLUMN_HISTORY = np.dtype(
    [(name, np.float64) for name in ("weight", "average", "squares", "low", "high", "last_seen")]
)
CONSTANT_SPREAD = 4e-15  # of the mean: what a constant keeps from being written with 15 digits

_GAIN = 3.0  # above the best gain for white rows, 1, so that correlated ones converge too
_COLLINEAR_RIDGE = 1e-12  # of a column's variance: well above the rounding of a Cholesky pivot


class StreamPenalty(NamedTuple):
    l2: float
    l1: float
    by_range: bool
    """Whether a column whose range is under 1 is penalised as if it were rescaled to 1."""


@Kernel
def absorb_rows(rows: Rows, total: float, mean: np.ndarray, covariance: np.ndarray) -> float:
    """Add a few rows to moments of weight `total`, in place, and return their new weight."""
    d, gap = rows.X.shape[1], np.empty(len(mean))
    for i in range(len(rows.y)):
        weight = weight_of(rows.weights, i)
        if weight > 0:
            total += weight
            share = weight / total
            for j in range(d + 1):
                gap[j] = (rows.X[i, j] if j < d else rows.y[i]) - mean[j]
                mean[j] += share * gap[j]
            for j in range(d + 1):
                row, factor = covariance[j], share * gap[j]
                for k in range(d):
                    row[k] = (1 - share) * (row[k] + factor * gap[k])
    return total


@Kernel
def solve_ridge(
    mean: np.ndarray, covariance: np.ndarray, l2: np.ndarray, centred: bool, params: np.ndarray
) -> None:
    """The minimum of moments, by Cholesky. A trace of extra ridge settles collinear columns."""
    d, uncentred = len(l2), 1.0 - centred
    factor, inverse = np.empty((d + 1, d)), np.empty(d)
    for i in range(d + 1):  # the target's row comes out forward-substituted
        row = factor[i]
        for j in range(min(i + 1, d)):
            entry, other, dot = covariance[i, j] + uncentred * mean[i] * mean[j], factor[j], 0.0
            for k in range(j):
                dot += row[k] * other[k]
            if j < i:
                row[j] = (entry - dot) * inverse[j]
            elif entry > (CONSTANT_SPREAD * mean[j]) ** 2:
                inverse[j] = 1 / np.sqrt(max(entry - dot + l2[j], 0.0) + _COLLINEAR_RIDGE * entry)
            else:
                inverse[j] = 0.0
    target, params[d] = factor[d], mean[d] * centred
    for j in range(d - 1, -1, -1):
        params[j] = target[j] * inverse[j]
        params[d] -= params[j] * mean[j] * centred
        for k in range(j):
            target[k] -= params[j] * factor[j, k]


@Kernel
def scale_free_steps(
    rows: SparseRows,
    order: np.ndarray,
    penalty: StreamPenalty,
    centred: bool,
    total: float,
    columns: np.ndarray,
    params: np.ndarray,
) -> float:
    """Recursive least squares with a diagonal covariance, which no change of units can affect.

    `columns` are records of `COLUMN_HISTORY`. A column is centred for as long as every row stores
    it. `total` is the weight of the rows so far, and the new total is returned.
    """
    X = rows.X
    for row in order:
        weight = weight_of(rows.weights, row)
        if weight == 0:
            continue
        total += weight
        leverage = 0.0
        for position in entries(X, row):
            j, x = entry(X, position)
            column = columns[j]
            column.low = min(column.low, x) if column.weight else x
            column.high = max(column.high, x) if column.weight else x
            energy = column.squares + column.weight * column.average**2
            if 0 < energy < weight * x * x:  # what far smaller values taught is mostly noise
                params[j] *= energy / (weight * x * x)
            column.weight += weight
            gap = x - column.average
            column.average += gap * (weight / column.weight)
            column.squares += weight * gap * (x - column.average)
            centre, inverse, _ = _column_scale(column, total, penalty, centred)
            leverage += (x - centre) ** 2 * inverse
        error = dot_row(X, row, params) + params[-1] - item(rows.y, row)
        # The intercept goes first, or the coefficients would soak up the target's offset.
        share = centred * min(1.0, _GAIN * weight / total)
        params[-1] -= share * error
        gain = _GAIN / (1 + _GAIN * weight * leverage)
        for position in entries(X, row):
            j, x = entry(X, position)
            centre, inverse, span = _column_scale(columns[j], total, penalty, centred)
            moved = params[j] - gain * weight * (1 - share) * error * (x - centre) * inverse
            rate = gain * (total - columns[j].last_seen) * inverse
            moved = soft_threshold(moved, rate * penalty.l1 * span / 2)
            moved /= 1 + rate * penalty.l2 * span**2
            params[-1] -= (moved - params[j]) * centre
            params[j], columns[j].last_seen = moved, total
    return total


@inlined
def _column_scale(
    column: np.record, total: float, penalty: StreamPenalty, centred: bool
) -> tuple[float, float, float]:
    """A column's centre, the inverse of its summed curvature, and its range for the penalty."""
    is_full = column.weight == total
    centre = column.average if centred and is_full else 0.0
    span = column.high - column.low if is_full else max(column.high, 0.0) - min(column.low, 0.0)
    span = span if penalty.by_range and 0 < span < 1 else 1.0
    energy = column.squares + column.weight * (column.average - centre) ** 2
    return centre, 1 / (energy + total * penalty.l2 * span**2) if energy > 0 else 0.0, span
