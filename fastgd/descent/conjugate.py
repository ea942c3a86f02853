"""Batch "auto" for a quadratic objective: conjugate gradients in a frame."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from fastgd.descent.frames import Frame, can_be_exact
from fastgd.descent.problem import Problem
from fastgd.descent.state import Epochs, Method, Plan
from fastgd.descent.stopping import RecentGains, allowed_excess
from fastgd.kernels.blas import dots

Gradient = Callable[[np.ndarray, Any], tuple[np.ndarray, np.ndarray]]

_CHEAP_PASS = 2**13  # values; on fewer, the last digits are always worth a pass


def conjugate_descent(problem: Problem, plan: Plan, params: np.ndarray) -> Method:
    """Start in a cheap frame, and buy the exact one once as much as it costs has been spent."""
    if not problem.frame.exact and can_be_exact(problem.source):
        patience = 8 + int(problem.source.moments_cost)
        for epochs in islice(_descend_in_frame(problem, plan, params), patience):
            yield epochs
            params = epochs.params[-1]
        problem.use_exact_frame()
    yield from _descend_in_frame(problem, plan, params)


def _descend_in_frame(problem: Problem, plan: Plan, params: np.ndarray) -> Method:
    frame = problem.frame
    variance, point = frame.target_spread.variance, frame.point(params)
    gradient_of: Gradient = problem.source.gradient
    is_small = problem.source.n_rows * problem.source.n_columns <= _CHEAP_PASS
    polished = 1e-20 * variance
    if frame.moments is not None:  # the first epoch goes straight to the moments' own minimum
        if not frame.exact:
            point[:, :-1] = 0  # the sample could not undo a start in directions it lacks
        slope = problem.with_l2(point, frame.moments.gradient(point, frame.centre)[1])
        point += frame.newton_step(slope)
        if frame.exact and frame.basis and frame.basis.condition < (1e3 if is_small else 1e5):
            gradient_of = frame.moments.gradient

    def evaluate(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mse, gradient = gradient_of(point, frame.centre)
        if not np.isfinite(mse.sum()):
            problem.source.require_finite()
            raise ValueError("the loss overflowed: X, y or init holds values too large to square")
        return mse + problem.penalty(point), problem.with_l2(point, gradient)

    objective, gradient = measured = evaluate(point)
    if gradient_of != problem.source.gradient and _drowns(
        frame, point, objective - problem.penalty(point)
    ):
        gradient_of = problem.source.gradient
        objective, gradient = measured = evaluate(point)
    if is_small and gradient_of == problem.source.gradient:
        polished = 1e-30 * variance
    direction = newton = frame.newton_step(gradient)
    done, reach = np.zeros(len(point), bool), np.ones(len(point))
    gains, gained, last_excess = RecentGains(3, extrapolate=True), np.inf, np.inf
    has_moved = frame.moments is not None
    while True:
        excess = dots(gradient, newton) / -2
        if frame.basis is None:
            excess = np.where(excess > 0, excess + gained, 0)
        rounding = frame.rounding(point)
        close = excess <= allowed_excess(plan, objective, variance) + rounding
        if frame.exact:  # more digits cost a pass or two
            close &= (excess <= polished) | (excess >= last_excess / 4)
        done |= close
        if has_moved or done.all():
            mse = np.maximum(objective - problem.penalty(point), 0)
            exact = (measured[0] + 1e21 * rounding < 1e4 * mse).all()
            yield Epochs.single(frame.params(point), mse, done.all(), exact)
        if done.all():
            continue

        # One pass at a trial point fixes the parabola along the direction, and so its minimum.
        step = direction * (reach * ~done)[:, None]
        measured = evaluate(point + step)
        change = measured[1] - gradient
        slope, curvature = dots(gradient, step), dots(change, step)
        curvature = np.where(curvature > 0, curvature, np.inf)
        length = -slope / curvature
        gradient += length[:, None] * change
        objective = measured[0] + (length - 1) * dots(measured[1], step) / 2
        newton = frame.newton_step(gradient)
        direction = newton - (dots(newton, change) / curvature)[:, None] * step
        step *= length[:, None]
        point += step
        reach *= np.maximum(length, 0.7)  # falling short would magnify the gradient's rounding
        gained, last_excess, has_moved = gains.add(-slope * length / 2), excess, True


def _drowns(frame: Frame, point: np.ndarray, mse: np.ndarray) -> bool:
    """Whether the moments' rounding leaves this MSE fewer than about nine digits."""
    spread = np.sqrt(frame.spread.variance) if frame.fit_intercept else frame.size
    terms = dots(np.abs(point[:, :-1]), spread) ** 2 + frame.target_spread.variance
    return bool((mse <= 1e-6 * terms).any())
