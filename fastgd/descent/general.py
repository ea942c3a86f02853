"""Batch "auto" where moments do not settle the problem: other losses, or l1 on very wide data."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastgd.descent.frames import Frame
from fastgd.descent.problem import Problem
from fastgd.descent.quasi_newton import Iterate, Precondition, quasi_newton
from fastgd.descent.state import Epochs, Method, Plan
from fastgd.descent.stopping import RecentGains, allowed_excess
from fastgd.kernels.blas import serial_blas

_SMOOTHING = 2e-4  # the share of the objective that rounding off a corner may still hide
_MAX_FACTORED = 512


def general_descent(problem: Problem, plan: Plan, params: np.ndarray) -> Method:
    """A loss with a sharp corner is approached through ever less rounded ones."""
    frame, loss = problem.frame, problem.loss
    precondition, point = _preconditioner(frame), frame.point(params)
    if loss is not None and not params.any():
        point[:, -1] = frame.target_spread.mean * problem.fit_intercept
    variance = frame.target_spread.variance
    widening = problem.softness  # of the loss's quadratic zone
    while True:
        stage = problem
        if loss is not None:
            wider = loss._replace(cap=loss.cap * widening)
            stage = replace(problem, l2=problem.l2 * widening, l1=problem.l1 * widening, loss=wider)

        def evaluate(point: np.ndarray, stage: Problem = stage) -> Iterate:
            value, gradient = stage.source.gradient(point, frame.centre, stage.loss)
            return Iterate(point, value + stage.penalty(point), stage.with_l2(point, gradient))

        here, gains = evaluate(point), RecentGains(10 if problem.has_l1 or not frame.basis else 4)
        if not np.isfinite(here.value).all():
            problem.source.require_finite()
        l1 = np.append(np.broadcast_to(stage.l1, len(frame.scale)), 0) if problem.has_l1 else None
        for there in quasi_newton(evaluate, here, precondition, l1):
            excess, here, point = gains.add(here.value - there.value), there, there.point
            allowed = allowed_excess(plan, here.value, variance * widening / problem.softness)
            hidden = 0.0 if stage.loss is None or widening == 1 else stage.loss.cap**2
            is_last = np.all(hidden <= _SMOOTHING * here.value + (1e-7) ** 2 * variance)
            settled = np.all(excess <= (allowed if is_last else np.maximum(allowed, 1e-3 * hidden)))
            mean_loss = (here.value - stage.penalty(point)) / widening
            yield Epochs.single(frame.params(point), mean_loss, settled and is_last, exact=False)
            if settled and not is_last:
                widening = max(1.0, widening / 8)
                break


def _preconditioner(frame: Frame) -> Precondition:
    """The squared loss's inverse Hessian, as far as the frame knows it."""
    can_factor = frame.moments is not None and len(frame.scale) <= _MAX_FACTORED
    # Without the ridge, the l1 term would send each step far along collinear columns.
    correlation = frame.correlation() + 1e-4 * np.eye(len(frame.scale)) if can_factor else None
    factors: dict[bytes, Any] = {}

    def precondition(gradient: np.ndarray, free: Any) -> np.ndarray:
        from scipy.linalg import cho_factor, cho_solve

        if free is None:
            return -frame.newton_step(gradient)
        result = gradient / 2
        result[:, :-1] *= frame.scale
        if correlation is not None and len(columns := np.flatnonzero(free[0, :-1])):
            with serial_blas(len(columns)):
                if (key := columns.tobytes()) not in factors:
                    factors.clear()
                    factors[key] = cho_factor(correlation[np.ix_(columns, columns)])
                result[0, columns] = cho_solve(factors[key], result[0, columns])
        result[:, :-1] *= frame.scale
        return result

    return precondition
