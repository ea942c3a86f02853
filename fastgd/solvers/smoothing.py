"""A loss with corners is approached through ever less rounded ones.

The least objective is a convex function of the width of the rounding. So a line through its values
at two widths passes below its value at zero, which bounds the gap.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from fastgd.kernels.blas import dots
from fastgd.solvers.problem import Problem, Solve
from fastgd.solvers.state import Estimate
from fastgd.solvers.stopping import StoppingRule

STAGE_TOL = 0.25  # of the tolerance: the gap at one width, which counts twice
NARROWING = 4
_NARROWEST = 1e-15  # of the first width: the rounding of a score
_STEPS_AN_EPOCH = 10  # judging an epoch takes two passes
_SETTLED = 0.01  # of the rounding's bias: a decrement that is not worth more steps at this width


def smoothing(
    problem: Problem,
    solve: Solve,
    params: np.ndarray,
    rule: StoppingRule,
    width: float | None = None,
) -> Iterator[Estimate]:
    """From that `width` down. `bias` is how far rounding may put the objective above the bound."""
    width, earlier, here = width or problem.baseline.score_scale, None, problem.estimate_at(params)
    bias = here.objective
    while width > _NARROWEST * problem.baseline.score_scale:
        stage = problem.with_loss(problem.loss.smoothed(width))
        start, is_last = params, stage.loss is problem.loss
        if earlier is not None:  # while the same rows lie at corners, the optimum moves in a line
            ahead = problem.penalty.within_bounds(params + (params - earlier) / NARROWING)
            start = stage.estimate_at(params).or_better(stage.estimate_at(ahead)).params
        steps, earlier, bias = solve(stage, start), params, bias / NARROWING * (not is_last)
        while last := _epoch(steps, bias / 3, allowed := rule.allowed(here.objective)):
            params, here = last.params, last
            if not is_last:
                here = problem.estimate_at(params)
                bias = bias_of(problem, width, here, last.loss)
                here = here._replace(
                    gap=np.fmin(here.gap, bias + 2 * last.gap) - _rounding(problem, params)
                )
            yield here._replace(decrement=last.decrement + bias)
            if _is_settled(last, bias, allowed):
                break
        if is_last:
            return
        width /= NARROWING


def bias_of(problem: Problem, width: float, here: Estimate, rounded_loss: np.ndarray) -> np.ndarray:
    """How far above the bound on the optimum `here` would be, if it were the rounded optimum."""
    wider = problem.with_loss(problem.loss.smoothed(2 * width))
    return here.loss - (2 * rounded_loss - wider.mean_loss(here.params))


def _rounding(problem: Problem, params: np.ndarray) -> float:
    """At a corner, the rounding of a score costs loss in step with its size."""
    terms = abs(params[0, -1]) + (
        0 if problem.centre is None else dots(np.abs(params[0, :-1]), np.abs(problem.centre))
    )
    return float(_NARROWEST * terms * problem.curvature * problem.baseline.score_scale)


def _epoch(steps: Iterator[Estimate], bias: np.ndarray, allowed: np.ndarray) -> Estimate | None:
    last = None
    for last in islice(steps, _STEPS_AN_EPOCH):
        if last.gap <= STAGE_TOL * allowed or _is_settled(last, bias, allowed / 3):
            break
    return last


def _is_settled(last: Estimate, bias: np.ndarray, allowed: np.ndarray) -> bool:
    """Once the bias is within the tolerance, only a small gap ends the work."""
    return bool(bias > allowed / 2 and last.decrement <= _SETTLED * bias)
