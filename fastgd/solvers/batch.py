"""Batch "auto": choosing the solvers that reach a problem's optimum soonest.

Cheap steps come first, and exact ones once as much has been spent as those would cost.
"""

from collections.abc import Generator, Iterator
from functools import partial
from itertools import islice

import numpy as np

from fastgd.losses import Quantile
from fastgd.losses.hinge import Hinge
from fastgd.solvers import factoring
from fastgd.solvers.banding import banding
from fastgd.solvers.conjugate_gradients import conjugate_gradients, while_promising
from fastgd.solvers.dual_ascent import dual_ascent, suits_dual_ascent
from fastgd.solvers.hessians import Hessians, can_factor, hard_columns
from fastgd.solvers.lbfgs import quasi_newton
from fastgd.solvers.least_squares import least_squares
from fastgd.solvers.local_hessian import FEW_PARAMETERS, can_factor_hessian, hessian_cost
from fastgd.solvers.newton import newton
from fastgd.solvers.problem import Problem, Solve
from fastgd.solvers.row_space import start_in_row_space, suits_row_space
from fastgd.solvers.smoothing import STAGE_TOL, smoothing
from fastgd.solvers.state import Estimate, Tol
from fastgd.solvers.stopping import StoppingRule, default_tol
from fastgd.solvers.wide_lasso import suits_wide_lasso, wide_lasso
from fastgd.solvers.wide_ridge import passes_to_solve, suits_wide_ridge, wide_ridge, within_the_rows
from fastgd.solvers.working_sets import INNER_TOL, is_squarish, working_sets

_AFFORDABLE = 100  # passes that the moments may cost, for a lasso or for each of Newton's steps
_FEW_PASSES = 15  # on levels, that many steps of L-BFGS save more Hessians than they cost
_FEW_WIDE_PASSES = 20  # conjugate gradients would take no fewer on a wide table
_DEAR_HESSIAN = 40  # passes. With fewer, L-BFGS seldom finishes in time.
_SPARSE_PATIENCE = 200  # steps of L-BFGS, before a sparse lasso turns to working sets
_MOST_EPOCHS = 1000
_ROUNDING_AT_CORNERS = 1e-10  # of the objective: with no tolerance, a gap that is not worth closing


def batch(hessians: Hessians, rule: StoppingRule, params: np.ndarray) -> Iterator[Estimate]:
    """No estimate is worse than one before it, even where one solver hands over to another."""
    problem, loss = hessians.problem, hessians.problem.loss
    if not loss.is_squared and problem.sample and problem.sample.share == 1:
        problem.sample.rows.findings = problem.findings
        hessians = Hessians(problem := problem.sample.rows)
    is_smooth = loss.is_squared or loss.smoothed(problem.baseline.score_scale) is loss
    solve = partial(_smooth, hessians, rule if is_smooth else rule.tightened(STAGE_TOL))
    start = best = problem.estimate_at(params) if not is_smooth and params.any() else None
    for here in solve(problem, params) if is_smooth else _cornered(problem, solve, params, rule):
        best = here if best is None else here.or_better(best)
        # Wide roundings are worse than a good start. If they were epochs, a short run would stall.
        if start is None or best.objective < start.objective or rule.is_met(best):
            start = None
            yield best
    if start is not None and best is not None:
        yield best


def _cornered(
    problem: Problem, solve: Solve, params: np.ndarray, rule: StoppingRule
) -> Iterator[Estimate]:
    if suits_dual_ascent(problem):
        for here in dual_ascent(problem):
            yield here
            if here.gap <= _ROUNDING_AT_CORNERS * here.objective:
                return
        params = here.params
    by_stages = banding if isinstance(problem.loss, Quantile | Hinge) else smoothing
    yield from by_stages(problem, solve, params, rule)


def has_cheap_hessian(problem: Problem) -> bool:
    source = problem.source
    if problem.loss.is_squared:
        return can_factor(source) and source.moments_cost < _AFFORDABLE
    # A sample saves on taking a Hessian, but with levels the cost is in factoring it.
    affordable = _FEW_PASSES if source.level_groups and source.block else _AFFORDABLE
    return can_factor_hessian(problem) and (
        hessian_cost(problem) < affordable
        or problem.loss.n_scores * (source.n_columns + 1) <= FEW_PARAMETERS
        or (not source.level_groups and problem.sample is not None)
    )


def _smooth(
    hessians: Hessians, rule: StoppingRule, problem: Problem, params: np.ndarray
) -> Iterator[Estimate]:
    source, is_squared = problem.source, problem.loss.is_squared
    is_cheap = has_cheap_hessian(problem)
    if suits_wide_ridge(problem):
        params = yield from _wide_ridge(problem, params, rule)
    if suits_wide_lasso(problem) and not params[:, :-1].any():
        params = yield from wide_lasso(problem)
    if suits_row_space(problem) and not params[:, :-1].any():
        params = start_in_row_space(problem, _closely)
    if problem.penalty.has_corners and (is_squarish(problem) or not is_cheap):
        if source.is_sparse and not is_cheap:  # a pass costs little beside factoring
            steps = quasi_newton(problem, hessians.nth(0), params)
            params = yield from _follow(islice(steps, _SPARSE_PATIENCE), params)
        params = yield from working_sets(problem, partial(_exactly, rule), params, rule)
    if is_cheap and _may_need_no_hessian(problem):
        steps = quasi_newton(problem, hard_columns(problem), params)
        params = yield from _follow(islice(steps, int(hessian_cost(problem))), params)
    if not is_cheap or problem.is_quadratic:
        for hessian, patience in hessians.approximate():
            if problem.is_quadratic:
                steps = conjugate_gradients(hessian, params, rule)
                steps = (
                    steps if source.is_sparse else while_promising(steps, hessian, rule, patience)
                )
            else:
                steps = quasi_newton(problem, hessian, params)
            params = yield from _follow(islice(steps, patience), params)
    if not is_squared and can_factor_hessian(problem):
        yield from newton(problem, params, rule)
    elif is_squared and (exact := hessians.exact()):
        yield least_squares(problem, exact, params)


def _may_need_no_hessian(problem: Problem) -> bool:
    """With l2 the gradient bounds the gap, so L-BFGS gets as long as one Hessian would take."""
    if not (problem.loss.has_link and problem.penalty.is_ridge):
        return False
    is_dense = problem.source.block is not None and not problem.source.is_sparse
    return is_dense and hessian_cost(problem) > _DEAR_HESSIAN and not problem.sample


def _wide_ridge(
    problem: Problem, params: np.ndarray, rule: StoppingRule
) -> Generator[Estimate, None, np.ndarray]:
    passes = int(passes_to_solve(problem))
    if passes > _FEW_WIDE_PASSES and (hessian := within_the_rows(problem)):
        steps = while_promising(conjugate_gradients(hessian, params, rule), hessian, rule, passes)
        params = yield from _follow(islice(steps, passes), params)
    return (yield from _follow(wide_ridge(problem), params))


def _follow(steps: Iterator[Estimate], params: np.ndarray) -> Generator[Estimate, None, np.ndarray]:
    """Returns the last parameters."""
    for here in steps:
        yield here
        params = here.params
    return params


def _exactly(rule: StoppingRule, problem: Problem, params: np.ndarray) -> Iterator[Estimate]:
    if problem.loss.is_squared:
        return iter([least_squares(problem, factoring.exact(problem), params)])
    return newton(problem, params, rule.tightened(INNER_TOL))


def _closely(problem: Problem) -> np.ndarray:
    return solved(problem, 0 * problem.constant_model(), "auto", INNER_TOL).params


def solved(problem: Problem, start: np.ndarray, tol: Tol, share: float = 1.0) -> Estimate:
    """The first estimate that is within that share of `tol`, or else the last."""
    return _first_within(Hessians(problem), StoppingRule(tol, problem, share=share), start)


def _first_within(hessians: Hessians, rule: StoppingRule, start: np.ndarray) -> Estimate:
    start = hessians.problem.penalty.within_bounds(start)
    for here in islice(batch(hessians, rule, start), _MOST_EPOCHS):
        if rule.is_met(here):
            break
    return here


def lower_bound(hessians: Hessians, rule: StoppingRule) -> np.ndarray:
    """On each target's least objective, for solvers that cannot tell how far off they are."""
    problem, default = hessians.problem, default_tol(hessians.problem)
    rule = StoppingRule(
        min(default if rule.tol == "auto" else rule.tol or 0.0, default) / 10, problem
    )
    best = _first_within(hessians, rule, 0 * problem.constant_model())
    return best.objective - best.gap
