"""Preconditioned conjugate gradients, for the squared loss with no l1 term."""

from collections.abc import Generator, Iterator

import numpy as np

from fastgd.kernels.blas import dots
from fastgd.solvers.gaps import GradientBound
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Evaluation
from fastgd.solvers.state import Estimate, by_target
from fastgd.solvers.stopping import StoppingRule

# Rounding in a pass, as a share of the estimated curvature; and what whitening makes of it, for
# each unit of its condition number. A direction with no more curvature than their sum is flat.
_FLAT, _WHITENED_FLAT = 1e-26, 1e-31
_GRADIENT_ROUNDING = 1e-28  # a decrement of this share of the objective is a gradient of zero
_CHANCE = 30  # times the decrement that one column's float32 rounding shows on average
_MOST_CANCELLATION = 1e4  # from the last measured objective, for the recurrence to keep ten digits
_MOST_SCORE_ROUNDING = 1e-17  # of the MSE, likewise


def conjugate_gradients(
    hessian: Preconditioner, params: np.ndarray, rule: StoppingRule
) -> Iterator[Estimate]:
    """Each run of the recurrence starts from a measured gradient, and is checked by the next."""
    problem, point = hessian.problem, hessian.point(params)
    if hessian.moments is None:
        point[:, -1] = problem.constant_model()[:, -1]
    elif not params.any():  # start at the sample's own minimum
        point += hessian.step(problem.evaluate(point, hessian.centre, hessian.moments).gradient)
    here = problem.evaluate_start(point, hessian.centre)
    while True:
        point, last = yield from _recurrence(hessian, here, rule)
        rounding = hessian.rounding(point)
        doubt = np.maximum(here.objective / _MOST_CANCELLATION, rounding / _MOST_SCORE_ROUNDING)
        if point is here.point or (doubt < last.loss).all():
            yield last._replace(loss_is_exact=True)
            return
        before, there = here, problem.evaluate(point, hessian.centre)
        is_better = there.objective <= here.objective + np.sqrt(rounding * here.objective)
        here = here.unless(is_better, there)
        decrement = hessian.decrement(here.gradient)
        gap = np.maximum(last.gap, decrement / (hessian.share or 1) - rounding)
        gap[~is_better] = np.inf
        yield problem.estimate(hessian.params(here.point), here.objective, gap, decrement)
        if not (here.objective < before.objective).any():
            return


def _float32_gradient(hessian: Preconditioner) -> float:
    """The share of the objective that the decrement has by chance, if X was rounded to float32.

    To go below it would be to fit that rounding. Whitening has already dropped it from its columns.
    """
    problem = hessian.problem
    if hessian.share or problem.source.is_sparse:
        return 0.0
    return _CHANCE * (problem.float32_rounding * hessian.scale).max() ** 2 / problem.source.n_rows


def _recurrence(
    hessian: Preconditioner, start: Evaluation, rule: StoppingRule
) -> Generator[Estimate, None, tuple[np.ndarray, Estimate]]:
    """Yields each step but the last, which it returns with its point."""
    problem, bound = hessian.problem, None if hessian.share else GradientBound(hessian)
    flat, chance = _FLAT + _WHITENED_FLAT * hessian.gram.condition, _float32_gradient(hessian)
    point, objective, gradient = start.point, start.objective, start.gradient.copy()
    direction, noise = hessian.step(gradient), _GRADIENT_ROUNDING * start.objective
    decrement = size = dots(gradient, direction) * -0.5  # the size is by the estimated Hessian
    is_flat = np.zeros(len(point), bool)
    least: tuple[np.ndarray, ...] = decrement, point, objective
    while True:
        gap, allowed = decrement / hessian.share, rule.allowed(objective)
        if bound is not None and (decrement <= allowed).any():  # the gap is never less
            gap = bound(gradient)
        gap = np.where(is_flat | (decrement <= noise + chance * objective), least[0], gap)
        estimate = problem.estimate(hessian.params(point), objective, gap, decrement, False)
        if (is_done := is_flat | (estimate.gap <= allowed)).all():
            return point, estimate
        if point is not start.point:
            yield estimate

        response = problem.with_l2(direction, problem.hessian_product(direction, hessian.centre), 1)
        curvature = dots(direction, response)
        is_flat |= ~is_done & (curvature <= flat * size)
        length = np.where(is_done | is_flat, 0, decrement / curvature)
        point = point + length[:, None] * direction
        objective = np.maximum(objective - length * decrement, 0)
        response *= 2 * length[:, None]
        gradient += response
        step, before = hessian.step(gradient), decrement
        decrement = dots(gradient, step) * -0.5
        momentum = np.where(length > 0, decrement / before, 0)
        direction *= momentum[:, None]
        direction += step
        size = decrement + momentum**2 * size
        # A flat direction shows that the gradient was only rounding, so undo the chase after it.
        point, objective = by_target(is_flat, least[1:], (point, objective))
        least = by_target(decrement < least[0], (decrement, point, objective), least)
