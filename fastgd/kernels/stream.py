"""Learning from rows that are seen once, with no learning rate."""

from typing import Any

import numpy as np

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.losses import soft_threshold
from fastgd.kernels.simd import item
from fastgd.kernels.sparse import Csr, dot_row, entries, entry

_GAIN = 3.0  # above the best gain for white rows, 1, so that correlated ones converge too


@Kernel
def absorb_rows(
    X: np.ndarray,
    y: np.ndarray,
    weights: Any,
    total: float,
    mean: np.ndarray,
    covariance: np.ndarray,
) -> float:
    """Add a few rows to moments of weight `total`, in place, and return their new weight."""
    d, gap = X.shape[1], np.empty(len(mean))
    for i in range(len(y)):
        weight = 1.0 if weights is None else weights[i]
        if weight > 0:
            total += weight
            share = weight / total
            for j in range(d + 1):
                gap[j] = (X[i, j] if j < d else y[i]) - mean[j]
                mean[j] += share * gap[j]
            for j in range(d + 1):
                row, factor = covariance[j], share * gap[j]
                for k in range(d + 1):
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
            elif entry > (1e-15 * mean[j]) ** 2:
                inverse[j] = 1 / np.sqrt(max(entry - dot + l2[j], 0.0) + 1e-12 * entry)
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
    X: Csr,
    y: np.ndarray,
    weights: Any,
    order: np.ndarray,
    l2: float,
    l1: float,
    stretch: bool,
    centred: bool,
    total: float,
    columns: np.ndarray,
    params: np.ndarray,
) -> float:
    """Recursive least squares with a diagonal covariance, which no change of units can affect.

    `columns[j]` is the weight, mean, summed squared deviation, least and greatest of the values
    stored so far, and the total weight when the last was. A column is centred for as long as every
    row stores it. With `stretch`, a range under 1 lightens a penalty. Returns the new total.
    """
    for row in order:
        weight = 1.0 if weights is None else item(weights, row)
        if weight == 0:
            continue
        total += weight
        leverage = 0.0
        for position in entries(X, row):
            j, x = entry(X, position)
            column = columns[j]
            column[3], column[4] = (min(column[3], x), max(column[4], x)) if column[0] else (x, x)
            energy = column[2] + column[0] * column[1] ** 2
            if (
                0 < energy < weight * x * x
            ):  # what was learnt from far smaller values is mostly noise
                params[j] *= energy / (weight * x * x)
            column[0] += weight
            gap = x - column[1]
            column[1] += gap * (weight / column[0])
            column[2] += weight * gap * (x - column[1])
            centre, inverse, _ = _column_scale(column, total, l2, stretch, centred)
            leverage += (x - centre) ** 2 * inverse
        error = dot_row(X, row, params) + params[-1] - item(y, row)
        # The intercept goes first, or the coefficients would soak up the target's offset.
        share = centred * min(1.0, _GAIN * weight / total)
        params[-1] -= share * error
        pull = -_GAIN * weight * (1 - share) * error / (1 + _GAIN * weight * leverage)
        for position in entries(X, row):
            j, x = entry(X, position)
            centre, inverse, span = _column_scale(columns[j], total, l2, stretch, centred)
            dose = _GAIN * (total - columns[j, 5]) * inverse / (1 + _GAIN * weight * leverage)
            moved = soft_threshold(params[j] + pull * (x - centre) * inverse, dose * l1 * span / 2)
            moved /= 1 + dose * l2 * span**2
            params[-1] -= (moved - params[j]) * centre
            params[j], columns[j, 5] = moved, total
    return total


@inlined
def _column_scale(
    column: np.ndarray, total: float, l2: float, stretch: bool, centred: bool
) -> tuple[float, float, float]:
    """A column's centre, the inverse of its summed curvature, and its range for the penalty."""
    is_full = column[0] == total
    centre = column[1] if centred and is_full else 0.0
    span = column[4] - column[3] if is_full else max(column[4], 0.0) - min(column[3], 0.0)
    span = span if stretch and 0 < span < 1 else 1.0
    energy = column[2] + column[0] * (column[1] - centre) ** 2
    return centre, 1 / (energy + total * l2 * span**2) if energy > 0 else 0.0, span
