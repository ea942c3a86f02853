"""A loss with corners is approached through ever less rounded ones.

The least objective is a convex function of the width of the rounding. So a line through its values
at two widths passes below its value at zero, which bounds the gap.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from fastgd.solvers.problem import Problem, Solve
from fastgd.solvers.state import Estimate
from fastgd.solvers.stopping import StoppingRule

_NARROWING = 4
_NARROWEST = 1e-15  # of the first width: the rounding of a score
_STEPS_AN_EPOCH = 10  # judging an epoch takes two passes
_SETTLED = 0.01  # of the rounding's bias: a decrement that is not worth more steps at this width


def smoothing(
    problem: Problem, solve: Solve, params: np.ndarray, rule: StoppingRule
) -> Iterator[Estimate]:
    """For one target. `bias` is how far the rounding may put the true objective above the bound."""
    width, earlier, here = problem.score_scale, None, problem.estimate_at(params)
    bias = here.objective
    while width > _NARROWEST * problem.score_scale:
        stage, wider = (replace(problem, loss=problem.loss.smoothed(w)) for w in (width, 2 * width))
        start, is_last = params, stage.loss is problem.loss
        if earlier is not None:  # while the same rows lie at corners, the optimum moves in a line
            ahead = params + (params - earlier) / _NARROWING
            start = stage.estimate_at(params).or_better(stage.estimate_at(ahead)).params
        steps, earlier, bias = solve(stage, start), params, bias / _NARROWING * (not is_last)
        while last := _epoch(steps, bias / 3, allowed := rule.allowed(here.objective)):
            params, here = last.params, last
            if not is_last:
                here = problem.estimate_at(params)
                bias = here.loss - (2 * last.loss - wider.mean_loss(params))
                here = here._replace(gap=np.fmin(here.gap, bias + 2 * last.gap))
            yield here
            if _is_settled(last, bias, allowed):
                break
        if is_last:
            return
        width /= _NARROWING


def _epoch(steps: Iterator[Estimate], bias: np.ndarray, allowed: np.ndarray) -> Estimate | None:
    last = None
    for last in islice(steps, _STEPS_AN_EPOCH):
        if last.gap <= allowed / 4 or _is_settled(last, bias, allowed / 3):
            break
    return last


def _is_settled(last: Estimate, bias: np.ndarray, allowed: np.ndarray) -> bool:
    """Once the bias is within the tolerance, only a small gap ends the work."""
    return bool(bias > allowed / 2 and last.decrement <= _SETTLED * bias)
