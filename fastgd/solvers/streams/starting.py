"""Starting a stream: from nothing, from a user's parameters, or from a finished fit."""

import numpy as np

from fastgd.blocks.host import HostBlock
from fastgd.kernels import stream
from fastgd.kernels.stream import CURVED, SCALE, WEIGHT
from fastgd.losses.robust import typical_size
from fastgd.solvers.prior import RowCount
from fastgd.solvers.problem import Problem
from fastgd.solvers.streams.base import Stream, StreamRule
from fastgd.solvers.streams.moments import MAX_COLUMNS, MomentStream
from fastgd.solvers.streams.steps import StepStream

_FULL = 1 - 1e-11  # the share of the weight that is all of it, but for rounding
_ERROR_ROWS = 4096  # which pin a median to a few percent


def new_stream(params: np.ndarray) -> Stream:
    """Parameters that are not all zero are a prior, which rows outweigh."""
    anchor, d = params.copy() if params.any() else None, len(params) - 1
    if d > MAX_COLUMNS:
        return StepStream(params, anchor, columns=np.zeros(d, stream.COLUMN_HISTORY))
    return MomentStream.starting_at(params, anchor)


def stream_after(
    problem: Problem,
    params: np.ndarray,
    rule: StreamRule,
    count: RowCount,
    weight: float,
    stored: np.ndarray,
) -> Stream:
    """The fitted rows had that weight in all, and that share of it stored each column."""
    block, totals = problem.source.block, np.zeros(4)
    assert isinstance(block, HostBlock)
    (n, d), y, totals[WEIGHT] = block.X.shape, block.target, weight
    weights = block.weights if weight == n or block.weights is None else block.weights * weight / n
    if rule.follows_errors:
        some = block.with_rows(np.arange(0, n, 1 + n // _ERROR_ROWS))
        errors = some.scores_at(params[None], None)[0] - some.target
        each = np.ones(len(errors)) if some.weights is None else some.weights
        totals[SCALE] = typical_size(errors, each)
    if d > MAX_COLUMNS:  # with steps as small as if the rows had been streamed
        totals[CURVED] = curved = weight * _mean_curvature(block, params, rule, totals)
        spread, columns = problem.spread, np.zeros(d, stream.COLUMN_HISTORY)
        density = np.where(problem.density >= _FULL, 1, problem.density)
        average = spread.mean / np.where(density > 0, density, 1)
        columns["weight"], columns["average"], columns["last_seen"] = (
            curved * density,
            average,
            weight,
        )
        squares = spread.variance - (1 - density) * spread.mean * average
        columns["squares"] = curved * np.maximum(squares, 0)
        return StepStream(params, None, totals, count, columns=columns)
    result = MomentStream.starting_at(params, None)
    result.totals, result.count, result.stored, result.early = totals, count, stored * weight, None
    result.n_reviewed, result.solved_weight = count.n_rows, weight
    if rule.has_classes and rule.prior is not None:
        result.plain_variance = problem.spread.variance
    if rule.loss.is_squared:
        moments = problem.moments()
        result.add_moments(moments)
        totals[CURVED] = weight
        empty = np.zeros(d + 1), np.zeros((d + 1, d))
        if n <= 2 * d or not result.turn_for(block.X, weights, empty):
            return result
        totals[CURVED], (result.mean, result.covariance) = 0, empty
    result.carry_on_from(block.X, y, weights, rule)
    if block.weights is None:
        totals[CURVED] *= weight / n
    return result


def _mean_curvature(
    block: HostBlock, params: np.ndarray, rule: StreamRule, totals: np.ndarray
) -> float:
    if rule.loss.is_squared:
        return 1.0
    scores, out = block.scores_at(params[None], None)[0], np.empty((2, block.n_rows))
    loss = rule.loss.compiled
    stream.to_parabolas(scores, block.target, block.weights, loss, rule.follows_errors, totals, out)
    return float(out[1].mean())
