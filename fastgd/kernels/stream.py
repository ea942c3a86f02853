"""Learning from rows that are seen once, with no learning rate.

Each row stands for a parabola in its score, which has its loss's slope there: a row of least
squares with another weight and target. For the squared loss, that is the row itself.
"""

from typing import NamedTuple

import numpy as np

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.elementwise import CompiledLoss, is_costly, soft_threshold, value_and_derivative
from fastgd.kernels.prior import rows_for_a_rare_column
from fastgd.kernels.rows import SparseRows, weight_of
from fastgd.kernels.simd import item
from fastgd.kernels.sparse import dot_row, entries, entry

# A stream's totals: the weight of its parabolas, and of its rows; the distance over which a score's
# curvature is measured; and the variance of the parabolas' targets.
CURVED, WEIGHT, SCALE, VARIANCE = range(4)
# Of the values that a column has stored so far: their parabolas' weight, their mean and summed
# squared deviation; and the weight of all rows when the last was stored.
COLUMN_HISTORY = np.dtype(
    [(name, np.float64) for name in ("weight", "average", "squares", "last_seen")]
)
CONSTANT_SPREAD = 4e-15  # of the mean: what a constant keeps from being written with 15 digits

_GAIN = 3.0  # above the best gain for white rows, 1, so that correlated ones converge too
_COLLINEAR_RIDGE = 1e-12  # of a column's variance: well above the rounding of a Cholesky pivot
_LINK_DAMPING = 0.3  # so that no row asks its score to move more than about 3
_ERROR_DAMPING = 0.6  # so that none asks for twice its own error, from which it would not settle
_SCALE_STEP = 1.02  # by which the scale moves towards each error, and so to their median


class StepPenalty(NamedTuple):
    l2: float
    l1: float
    prior_weight: float
    """That of one row of the prior, or 0 for none."""
    intercept_weight: float
    """With which the intercept is held at the start."""


@inlined
def _parabola(
    loss: CompiledLoss | None, score: float, y: float, follows_errors: bool, totals: np.ndarray
) -> tuple[float, float]:
    """How many times more curved it is than the squared error, and how far off its minimum.

    The curvature is a difference of slopes, so that a corner has some too.
    """
    if loss is None:
        return 1.0, score - y
    error = abs(score - y)
    if follows_errors and error > 0:
        step = _SCALE_STEP if error > totals[SCALE] else 1 / _SCALE_STEP
        totals[SCALE] = totals[SCALE] * step if totals[SCALE] else error
    scale = totals[SCALE] or 1.0
    slope = value_and_derivative(loss, score, y)[1]
    below = value_and_derivative(loss, score - scale / 2, y)[1]
    above = value_and_derivative(loss, score + scale / 2, y)[1]
    damping = _LINK_DAMPING if is_costly(loss) else _ERROR_DAMPING / max(error, scale)
    curvature = max((above - below) / scale, damping * abs(slope))
    return curvature / 2, slope / curvature if curvature > 0 else 0.0


@Kernel
def to_parabolas(
    scores: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    loss: CompiledLoss,
    follows_errors: bool,
    totals: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` with a row of their targets, and a row of their weights."""
    for i in range(len(y)):
        curvature, excess = _parabola(loss, scores[i], np.float64(y[i]), follows_errors, totals)
        out[0, i], out[1, i] = scores[i] - excess, curvature * weight_of(weights, i)


@Kernel
def absorb_rows(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    totals: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
) -> None:
    """Add a few rows to the moments, in place."""
    d, gap = X.shape[1], np.empty(len(mean))
    for i in range(len(y)):
        weight = weight_of(weights, i)
        if weight > 0:
            totals[CURVED] += weight
            share = weight / totals[CURVED]
            for j in range(d + 1):
                gap[j] = (X[i, j] if j < d else y[i]) - mean[j]
                mean[j] += share * gap[j]
            for j in range(d + 1):
                row, factor = covariance[j], share * gap[j]
                for k in range(d):
                    row[k] = (1 - share) * (row[k] + factor * gap[k])
            totals[VARIANCE] = (1 - share) * (totals[VARIANCE] + share * gap[d] ** 2)


@Kernel
def solve_ridge(
    mean: np.ndarray,
    covariance: np.ndarray,
    l2: float,
    pull: np.ndarray,
    anchor: np.ndarray,
    centred: bool,
    coef: np.ndarray,
) -> None:
    """The minimum of moments, `l2·‖w‖²` and `Σ pull·(w − anchor)²`, by Cholesky.

    A trace of extra pull settles collinear columns. A constant column stays at its anchor.
    """
    d, uncentred = len(pull), 1.0 - centred
    factor, inverse, held = np.empty((d + 1, d)), np.empty(d), np.empty(d)
    for i in range(d + 1):  # the target's row comes out forward-substituted
        row = factor[i]
        for j in range(min(i + 1, d)):
            entry, other, dot = covariance[i, j] + uncentred * mean[i] * mean[j], factor[j], 0.0
            for k in range(j):
                dot += row[k] * other[k]
            if j < i:
                row[j] = (entry - dot + (held[j] * anchor[j] if i == d else 0.0)) * inverse[j]
            else:
                held[j] = pull[j] + _COLLINEAR_RIDGE * entry
                varies = entry > (CONSTANT_SPREAD * mean[j]) ** 2
                inverse[j] = 1 / np.sqrt(max(entry - dot + l2, 0.0) + held[j]) if varies else 0.0
    target = factor[d]
    for j in range(d - 1, -1, -1):
        coef[j] = target[j] * inverse[j] if inverse[j] else anchor[j]
        for k in range(j):
            target[k] -= target[j] * inverse[j] * factor[j, k]


@Kernel
def scale_free_steps(
    rows: SparseRows,
    order: np.ndarray,
    loss: CompiledLoss | None,
    follows_errors: bool,
    penalty: StepPenalty,
    centred: bool,
    totals: np.ndarray,
    columns: np.ndarray,
    anchor: np.ndarray | None,
    params: np.ndarray,
) -> None:
    """Recursive least squares with a diagonal covariance, which no change of units can affect.

    `columns` are records of `COLUMN_HISTORY`. A column is centred for as long as every row stores
    it.
    """
    X = rows.X
    for row in order:
        if weight_of(rows.weights, row) == 0:
            continue
        totals[WEIGHT] += weight_of(rows.weights, row)
        y, before = np.float64(item(rows.y, row)), dot_row(X, row, params) + params[-1]
        curvature, error = _parabola(loss, before, y, follows_errors, totals)
        weight = curvature * weight_of(rows.weights, row)
        if weight == 0:
            continue
        totals[CURVED] += weight
        prior = penalty.prior_weight * rows_for_a_rare_column(len(entries(X, row)), 1.0)
        leverage = 0.0
        for position in entries(X, row):
            j, x = entry(X, position)
            column = columns[j]
            energy = column.squares + column.weight * column.average**2
            if 0 < energy < column.weight * x * x / 4:  # what far smaller values taught is noise
                start, kept = _start_of(anchor, j), min(1.0, energy / (weight * x * x))
                error += (1 - kept) * (start - params[j]) * x
                params[j] = start + kept * (params[j] - start)
            column.weight += weight
            gap = x - column.average
            column.average += gap * (weight / column.weight)
            column.squares += weight * gap * (x - column.average)
            centre, inverse = _column_scale(column, totals, penalty.l2, prior, centred)
            leverage += (x - centre) ** 2 * inverse
        # The intercept goes first, or the coefficients would soak up the target's offset.
        share = centred * min(1.0, _GAIN * weight / (totals[CURVED] + penalty.intercept_weight))
        params[-1] -= share * error
        gain = _GAIN / (1 + _GAIN * weight * leverage)
        for position in entries(X, row):
            j, x = entry(X, position)
            centre, inverse = _column_scale(columns[j], totals, penalty.l2, prior, centred)
            moved = params[j] - gain * weight * (1 - share) * error * (x - centre) * inverse
            rate = gain * (totals[WEIGHT] - columns[j].last_seen) * inverse
            moved = soft_threshold(moved, rate * penalty.l1 / 2) / (1 + rate * penalty.l2)
            params[-1] -= (moved - params[j]) * centre
            params[j], columns[j].last_seen = moved, totals[WEIGHT]


@inlined
def _start_of(anchor: np.ndarray | None, j: np.uintp) -> float:
    return 0.0 if anchor is None else anchor[j]


@inlined
def _column_scale(
    column: np.record, totals: np.ndarray, l2: float, prior: float, centred: bool
) -> tuple[float, float]:
    """A column's centre, and the inverse of its summed curvature."""
    centre = column.average if centred and column.weight == totals[CURVED] else 0.0
    energy = column.squares + column.weight * (column.average - centre) ** 2
    curvature = energy * (1 + prior / column.weight) + totals[WEIGHT] * l2
    return centre, 1 / curvature if energy > 0 else 0.0
