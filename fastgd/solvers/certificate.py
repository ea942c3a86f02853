"""A bound on the gap of any smooth loss, from one Newton step that need not be taken.

The step tells each row how its derivative should change for the gradient to vanish. If every row's
loss can have that derivative, the new ones are a feasible point of the dual problem, and the
duality gap follows. That holds for a Hessian from an earlier point, or from a sample of the rows.

Newton's own gain would not do. A row with an extreme x can hold nearly all of a column's curvature,
and lose it a short step away.
"""

from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from fastgd.blocks.expansion import DualTest
from fastgd.kernels.blas import dots
from fastgd.solvers.gaps import GradientBound
from fastgd.solvers.hessians import hard_columns
from fastgd.solvers.lbfgs import descend_on
from fastgd.solvers.local_hessian import LocalHessian, can_factor_hessian
from fastgd.solvers.problem import Evaluation, Problem

SLACK = 3.0
"""About how many times Newton's gain the bound comes to, over all rows."""
_MOST_DROPS = 6  # times that rows in doubt are dropped, each of which costs a Hessian
_TAIL = 2.0  # times Newton's gain: the gap on an exponential tail, where that gain is least true
_MODEL_PASSES = 200  # for one Newton step, where the Hessian is too large to factor


def duality_gap(
    problem: Problem,
    hessian: LocalHessian,
    here: Evaluation,
    newton_step: tuple[np.ndarray, float],
    allowed: float,
    n_drops: int = 0,
) -> float:
    """Infinite if it cannot be shown. The Hessian must cover the gradient.

    Where classes are separated, some rows' derivatives would have to vanish altogether. No loss is
    below zero, so those rows are dropped, and their present loss is added to the others' gap.
    """
    (step, gain), expansion = newton_step, hessian.expansion
    test = DualTest(expansion, here.point, step, hessian.share)
    quadratic, bound, doubtful, saturated, unforeseen = hessian.rows.mean_of(test.sums)
    is_clear = not (doubtful or unforeseen) and problem.loss.can_separate
    problem.findings.has_optimum = is_clear and not (saturated and hessian.has_weak_direction())
    if not doubtful:
        return max(gain - quadratic, 0) + bound
    is_sample = hessian.share < 1
    if n_drops == _MOST_DROPS or not (is_sample or expansion.point is here.point):
        return np.inf
    rest = rows = problem.with_blocks(test.without_doubtful)
    if is_sample:
        rows = hessian.rows.with_blocks(test.without_doubtful)
        all_rows, others = (p.evaluate(here.point, expansion.centre) for p in (hessian.rows, rows))
        if all_rows.objective - others.objective > allowed:  # which saves a pass
            return np.inf
    there = rest.evaluate(here.point, expansion.centre)
    if (dropped := float(here.objective[0] - there.objective[0])) > allowed:
        return np.inf
    hessian = LocalHessian(rows, hessian.share, replace(expansion, point=here.point))
    if not hessian.covers(there.gradient):
        return np.inf
    if (newton_step := hessian.newton_step(there))[1] > allowed:
        return np.inf
    return dropped + duality_gap(rest, hessian, there, newton_step, allowed, n_drops + 1)


def gap_at(problem: Problem, params: np.ndarray, allowed: float) -> tuple[float, float]:
    """For solvers that have no Hessian of their own: the bound, and Newton's guess at the gap."""
    if not can_factor_hessian(problem):
        return _gap_by_passes(problem, params, allowed)
    here = problem.evaluate(problem.point(params), problem.centre)
    expansion = problem.expansion_at(here)
    hessian = LocalHessian(problem, 1.0, expansion)
    hessian.covers(here.gradient)
    if (newton_step := hessian.newton_step(here))[1] > allowed:
        return np.inf, newton_step[1]
    return duality_gap(problem, hessian, here, newton_step, allowed), newton_step[1]


def _gap_by_passes(problem: Problem, params: np.ndarray, allowed: float) -> tuple[float, float]:
    """Newton's gain is found by products with the Hessian, and given up on once it is too large."""
    hessian = hard_columns(problem)
    bound, centre = GradientBound(hessian), hessian.centre
    here = problem.evaluate(hessian.point(params), centre)
    expansion = problem.expansion(here.point, centre, problem.loss.least_damping)
    (loss,), slope = here.objective - problem.penalty_of(here.point), here.gradient.copy()
    slope = problem.with_l2(here.point, slope, -2)

    def model(point: np.ndarray) -> Evaluation:
        step = point - here.point
        (bend,) = problem.mean_of(partial(expansion.hessian_times, step[None]))
        value = loss + dots(step, slope + bend).sum() + problem.penalty_of(point)
        return Evaluation(point, np.atleast_1d(value), problem.with_l2(point, slope + 2 * bend, 2))

    gain = 0.0
    for there in islice(descend_on(model, here, hessian), _MODEL_PASSES):
        if _TAIL * (gain := float(here.objective[0] - there.objective[0])) > allowed:
            break
        if (gap := _TAIL * gain + float(bound.at(there)[0])) <= allowed:
            return gap, gain
    return np.inf, gain
