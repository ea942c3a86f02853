"""Batch "auto" for a quadratic objective: conjugate gradients in a frame."""

from itertools import islice

import numpy as np

from fastgd.descent.frames import Frame, can_be_exact
from fastgd.descent.problem import Problem
from fastgd.descent.state import Epochs, Method, Plan
from fastgd.descent.stopping import RecentGains, allowed_excess
from fastgd.kernels.blas import dots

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


class _Objective:
    """The objective and its gradient: from the moments where they give enough digits."""

    def __init__(self, problem: Problem, start: np.ndarray) -> None:
        self._problem, frame = problem, problem.frame
        is_small = problem.source.n_rows * problem.source.n_columns <= _CHEAP_PASS
        trusted = frame.exact and frame.basis and frame.basis.condition < (1e3 if is_small else 1e5)
        self._moments = frame.moments if trusted else None
        self.at_start = self(start)
        if self._moments and _drowns(frame, start, self.at_start[0] - problem.penalty(start)):
            self._moments = None
            self.at_start = self(start)
        self.polished = frame.target_spread.variance * (
            1e-30 if is_small and not self._moments else 1e-20
        )
        """The excess below which more digits are not worth another evaluation."""

    def __call__(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        problem = self._problem
        mse, gradient = (self._moments or problem.source).gradient(point, problem.frame.centre)
        if not np.isfinite(mse.sum()):
            problem.source.require_finite()
            raise ValueError("the loss overflowed: X, y or init holds values too large to square")
        return mse + problem.penalty(point), problem.with_l2(point, gradient)


def _opening(problem: Problem, params: np.ndarray) -> np.ndarray:
    """With moments, the first epoch goes straight to their own minimum."""
    frame = problem.frame
    point = frame.point(params)
    if frame.moments is not None:
        if not frame.exact:
            point[:, :-1] = 0  # a sample could not undo a start in directions that it lacks
        slope = problem.with_l2(point, frame.moments.gradient(point, frame.centre)[1])
        point += frame.newton_step(slope)
    return point


def _descend_in_frame(problem: Problem, plan: Plan, params: np.ndarray) -> Method:
    frame, point = problem.frame, _opening(problem, params)
    evaluate = _Objective(problem, point)
    objective, gradient = measured = evaluate.at_start
    direction = newton = frame.newton_step(gradient)
    done, reach = np.zeros(len(point), bool), np.ones(len(point))
    gains, gained, last_excess = RecentGains(3, extrapolate=True), np.inf, np.inf
    has_moved = frame.moments is not None
    while True:
        excess = dots(gradient, newton) / -2
        if frame.basis is None:
            excess = np.where(excess > 0, excess + gained, 0)
        rounding = frame.rounding(point)
        close = excess <= allowed_excess(plan, objective, frame.target_spread.variance) + rounding
        if frame.exact:  # more digits cost a pass or two
            close &= (excess <= evaluate.polished) | (excess >= last_excess / 4)
        done |= close
        if has_moved or done.all():
            mse = np.maximum(objective - problem.penalty(point), 0)
            # The parabola's value stands for a measured one unless cancellation has eaten into it.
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
