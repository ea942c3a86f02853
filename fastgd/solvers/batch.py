"""Batch "auto": choosing the solvers that reach a problem's optimum soonest.

Cheap steps come first, and exact ones once as much has been spent as those would cost.
"""

from collections.abc import Generator, Iterator
from functools import partial
from itertools import islice

import numpy as np

from fastgd.solvers import factoring
from fastgd.solvers.conjugate_gradients import conjugate_gradients
from fastgd.solvers.hessians import Hessians, can_factor
from fastgd.solvers.lbfgs import quasi_newton
from fastgd.solvers.least_squares import least_squares
from fastgd.solvers.newton import newton
from fastgd.solvers.problem import Problem
from fastgd.solvers.smoothing import smoothing
from fastgd.solvers.state import Estimate
from fastgd.solvers.stopping import BATCH_TOL, StoppingRule
from fastgd.solvers.working_sets import working_sets

_AFFORDABLE = 100  # passes that the moments may cost, for a lasso or for each of Newton's steps
_FEW_COLUMNS = 512  # these are factored in milliseconds, however cheap a pass is
_SPARSE_PATIENCE = 200  # steps of L-BFGS, before a sparse lasso turns to working sets
_NEWTON_STEPS = 3  # each of which takes the moments again
_NEARLY_THERE = 1e-3  # of the tolerance: a decrement at which Newton's method is sure to confirm
_BOUND_EPOCHS = 1000
_CORNERS_TOL = 1e-6  # other losses take many steps for each digit, and small steps need only three


def batch(hessians: Hessians, rule: StoppingRule, params: np.ndarray) -> Iterator[Estimate]:
    """No estimate is worse than one before it, even where one solver hands over to another."""
    problem, best, solve = hessians.problem, None, partial(_smooth, hessians, rule)
    if not problem.loss.is_squared:
        best = problem.estimate_at(problem.constant_model())
        best = best.or_better(problem.estimate_at(params)) if params.any() else best
        params = best.params
    is_smooth = best is None or problem.loss.smoothed(problem.score_scale) is problem.loss
    for here in solve(problem, params) if is_smooth else smoothing(problem, solve, params, rule):
        best = here if best is None else here.or_better(best)
        yield best


def _smooth(
    hessians: Hessians, rule: StoppingRule, problem: Problem, params: np.ndarray
) -> Iterator[Estimate]:
    source, is_squared = problem.source, problem.loss.is_squared
    is_cheap = can_factor(source) and source.moments_cost < _AFFORDABLE
    is_wide = source.block is not None and source.n_columns > source.n_rows
    if problem.penalty.has_l1 and (is_wide or not is_cheap):
        if source.is_sparse and not is_cheap:  # a pass costs little beside factoring
            steps = quasi_newton(problem, hessians.nth(0), params)
            params = yield from _follow(islice(steps, _SPARSE_PATIENCE), params)
        params = yield from working_sets(problem, _exactly, params, rule)
    ends_exactly = is_squared or is_cheap or source.n_columns <= _FEW_COLUMNS
    is_lasso = is_squared and problem.penalty.has_l1
    for hessian, patience in () if is_lasso and is_cheap else hessians.approximate():
        if problem.is_quadratic:
            steps = conjugate_gradients(hessian, params, rule)
        else:
            steps = quasi_newton(problem, hessian, params)
        if patience and ends_exactly:
            steps = islice(steps, patience * (1 if is_squared else _NEWTON_STEPS))
        hands_over = hessian.share and ends_exactly and not is_squared
        params = yield from _follow(steps, params, rule if hands_over else None)
    if not is_squared and ends_exactly:
        yield from newton(problem, params)
    elif is_squared and (exact := hessians.exact()):
        yield least_squares(problem, exact, params)


def _follow(
    steps: Iterator[Estimate], params: np.ndarray, rule: StoppingRule | None = None
) -> Generator[Estimate, None, np.ndarray]:
    """Returns the last parameters. With a `rule`, it ends once they are nearly within it."""
    for here in steps:
        yield here
        params = here.params
        if rule and (here.decrement <= _NEARLY_THERE * rule.allowed(here.objective)).all():
            break
    return params


def _exactly(problem: Problem, params: np.ndarray) -> Iterator[Estimate]:
    if problem.loss.is_squared:
        return iter([least_squares(problem, factoring.exact(problem), params)])
    return newton(problem, params)


def lower_bound(hessians: Hessians, rule: StoppingRule) -> np.ndarray:
    """On each target's least objective, for solvers that cannot tell how far off they are."""
    problem, tol = hessians.problem, BATCH_TOL if rule.tol == "auto" else rule.tol or 0.0
    tol = min(tol, BATCH_TOL) / 10 if problem.loss.is_squared else _CORNERS_TOL
    rule, start = StoppingRule(tol, problem), 0 * problem.constant_model()
    best = next(filter(rule.is_met, islice(batch(hessians, rule, start), _BOUND_EPOCHS)), None)
    return start[:, 0] if best is None else best.objective - best.gap
