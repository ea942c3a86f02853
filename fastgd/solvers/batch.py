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
from fastgd.solvers.conjugate_gradients import conjugate_gradients
from fastgd.solvers.dual_ascent import dual_ascent, suits_dual_ascent
from fastgd.solvers.gaps import l2_bounds_the_gap
from fastgd.solvers.hessians import ALWAYS_FACTORED, Hessians, can_factor, hard_columns
from fastgd.solvers.lbfgs import quasi_newton
from fastgd.solvers.least_squares import least_squares
from fastgd.solvers.local_hessian import FEW_PARAMETERS, can_factor_hessian, hessian_cost
from fastgd.solvers.newton import newton
from fastgd.solvers.patience import while_promising
from fastgd.solvers.problem import Problem, Solve
from fastgd.solvers.row_space import passes_to_start, start_in_row_space, suits_row_space
from fastgd.solvers.smoothing import STAGE_TOL, smoothing
from fastgd.solvers.state import Estimate, Tol
from fastgd.solvers.stopping import StoppingRule, default_tol
from fastgd.solvers.wide_lasso import suits_wide_lasso, wide_lasso
from fastgd.solvers.wide_ridge import passes_to_solve, suits_wide_ridge, wide_ridge, within_the_rows
from fastgd.solvers.working_sets import INNER_TOL, is_squarish, working_sets

_AFFORDABLE = 100  # passes that the moments may cost, for a lasso or for each of Newton's steps
_FEW_PASSES = 15  # on levels, that many steps of L-BFGS save more Hessians than they cost
_FEW_WIDE_PASSES = 20  # conjugate gradients would take no fewer on a wide table
_DEAR_PRODUCTS = 60  # passes. In fewer, L-BFGS finishes only on barely correlated columns.
_WITH_ITS_STEPS = 1.5  # times what a Hessian costs to take
_IF_LIKELY = 2  # times those passes: on barely correlated columns, its pace holds to the end
_SPARSE_PATIENCE = 200  # steps of L-BFGS, before a sparse lasso turns to working sets
_MOST_EPOCHS = 1000
_ROUNDING_AT_CORNERS = 1e-10  # of the objective: with no tolerance, a gap that is not worth closing

Attempt = Generator[Estimate, None, np.ndarray]
"""It returns the parameters that it has reached."""


def batch(hessians: Hessians, rule: StoppingRule, params: np.ndarray) -> Iterator[Estimate]:
    """No estimate is worse than one before it, even where one solver hands over to another."""
    problem, loss = hessians.problem, hessians.problem.loss
    if not loss.is_squared and problem.sample and problem.sample.share == 1:
        problem.sample.rows.findings = problem.findings
        hessians = Hessians(problem := problem.sample.rows)
    is_smooth = loss.is_squared or loss.smoothed(problem.baseline.score_scale) is loss
    solve = partial(_smooth, hessians, rule if is_smooth else rule.tightened(STAGE_TOL))
    best = None
    if suits_wide_lasso(problem) and (not params[:, :-1].any() or problem.is_barely_correlated):
        best = wide_lasso(problem, params, rule)
    if best is not None:
        yield best
        params = best.params
    start = None
    if not is_smooth and params.any():
        start = best = best or problem.estimate_at(params)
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
    """Each attempt goes on from the last, if that has not ended the run."""
    is_cheap = has_cheap_hessian(problem)
    if problem.penalty.has_corners:
        if is_squarish(problem) or not is_cheap:
            params = yield from _on_few_columns(hessians, rule, problem, params)
    elif suits_wide_ridge(problem):
        params = yield from _wide_ridge(rule, problem, params)
    elif problem.loss.has_link and problem.penalty.is_ridge:
        params = yield from _held_by_l2(rule, problem, params)
    if problem.is_quadratic or not (is_cheap or _whitening_costs_a_hessian(problem)):
        params = yield from _preconditioned(hessians, rule, problem, params)
    if not problem.loss.is_squared and can_factor_hessian(problem):
        yield from newton(problem, params, rule)
    elif problem.loss.is_squared and (exact := hessians.exact()):
        yield least_squares(problem, exact, params)


def _whitening_costs_a_hessian(problem: Problem) -> bool:
    source = problem.source
    is_dense = source.block is not None and not source.is_sparse
    is_one_score = problem.loss.n_scores == 1 and not problem.loss.is_squared
    return is_dense and is_one_score and source.n_columns <= min(ALWAYS_FACTORED, source.n_rows)


def _on_few_columns(
    hessians: Hessians, rule: StoppingRule, problem: Problem, params: np.ndarray
) -> Attempt:
    if problem.source.is_sparse and not has_cheap_hessian(problem):  # factoring costs many passes
        steps = quasi_newton(problem, hessians.nth(0), params)
        params = yield from _follow(islice(steps, _SPARSE_PATIENCE), params)
    return (yield from working_sets(problem, partial(_exactly, rule), params, rule))


def _wide_ridge(rule: StoppingRule, problem: Problem, params: np.ndarray) -> Attempt:
    passes = int(passes_to_solve(problem))
    if passes > _FEW_WIDE_PASSES:
        passes *= _IF_LIKELY if problem.is_barely_correlated else 1
    else:  # a given start may be the optimum, as it is after a path
        passes = int(problem.penalty.has_l2 and params[:, :-1].any())
    if passes and (hessian := within_the_rows(problem)):
        steps = conjugate_gradients(hessian, params, rule)
        params = yield from _follow(while_promising(steps, hessian, rule, passes), params)
    return (yield from _follow(wide_ridge(problem), params))


def _held_by_l2(rule: StoppingRule, problem: Problem, params: np.ndarray) -> Attempt:
    """The gradient bounds the gap, so L-BFGS may finish before any products would be paid for."""
    source, is_wide = problem.source, suits_row_space(problem) and not params[:, :-1].any()
    if source.block is None or source.is_sparse or problem.sample:
        return params
    passes = passes_to_start(problem) if is_wide else _passes_to_factor(problem)
    is_likely = passes > _FEW_WIDE_PASSES and problem.is_barely_correlated
    if is_likely or passes > _DEAR_PRODUCTS:
        hessian, patience = hard_columns(problem), int(passes * (_IF_LIKELY if is_likely else 1))
        if l2_bounds_the_gap(hessian):
            steps = quasi_newton(problem, hessian, params)
            params = yield from _follow(while_promising(steps, hessian, rule, patience), params)
    return start_in_row_space(problem, _closely) if is_wide else params


def _passes_to_factor(problem: Problem) -> float:
    """What the next attempt would spend on products and on using them. It may need none."""
    source = problem.source
    if has_cheap_hessian(problem):
        return _WITH_ITS_STEPS * hessian_cost(problem)
    return _WITH_ITS_STEPS * source.moments_cost * (source.n_columns <= ALWAYS_FACTORED)


def _preconditioned(
    hessians: Hessians, rule: StoppingRule, problem: Problem, params: np.ndarray
) -> Attempt:
    for hessian, patience in hessians.approximate():
        if not problem.is_quadratic:
            steps: Iterator[Estimate] = islice(quasi_newton(problem, hessian, params), patience)
        elif problem.source.is_sparse:
            steps = islice(conjugate_gradients(hessian, params, rule), patience)
        else:
            steps = conjugate_gradients(hessian, params, rule)
            steps = while_promising(steps, hessian, rule, patience)
        params = yield from _follow(steps, params)
    return params


def _follow(steps: Iterator[Estimate], params: np.ndarray) -> Attempt:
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
