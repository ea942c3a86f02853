"""Batch "auto" with an l1 penalty, on the moments.

Coordinate descent finds which coefficients are zero. It crawls on correlated columns, so Newton
steps then finish the others.
"""

import numpy as np

from fastgd.descent.problem import Problem
from fastgd.descent.state import Epochs, Method, Plan
from fastgd.descent.stopping import allowed_excess
from fastgd.kernels.blas import serial_blas
from fastgd.kernels.quadratic import coordinate_sweeps

_SWEEPS = 20
_NEWTON_WORK = 1e9  # per epoch, in flops


def lasso_descent(problem: Problem, plan: Plan, params: np.ndarray) -> Method:
    """Needs a frame that holds the moments of all rows."""
    frame = problem.frame
    assert frame.moments is not None
    moments, scale = frame.moments, frame.scale
    curvature, l1 = frame.correlation(), problem.l1 * scale
    point = frame.point(params)
    if problem.fit_intercept:
        point[:, -1] = frame.target_spread.mean
    scaled = point[:, :-1] / np.where(frame.varies, scale, 1)
    mse, gradient = moments.gradient(point, frame.centre)
    objective = mse + problem.penalty(point)
    while True:
        slopes = problem.with_l2(point, gradient)[:, :-1] * scale
        settled = True
        for coef, slope in zip(scaled, slopes, strict=True):
            coordinate_sweeps(curvature, l1, _SWEEPS, coef, slope)
            with serial_blas(len(scale)):
                settled &= _newton_on_support(curvature, l1, coef, slope)
        point[:, :-1] = scaled * scale
        mse, gradient = moments.gradient(point, frame.centre)
        before, objective = objective, mse + problem.penalty(point)
        variance = frame.target_spread.variance
        # One epoch's gain understates what remains, and the moments round at 1e-16 of the variance.
        small = (
            before - objective <= allowed_excess(plan, objective, variance) / 100 + 1e-15 * variance
        )
        exact = problem.fit_intercept and (mse > 1e-5 * variance).all()
        yield Epochs.single(frame.params(point), mse, settled and small.all(), exact)


def _newton_on_support(
    curvature: np.ndarray, l1: np.ndarray, coef: np.ndarray, slope: np.ndarray
) -> bool:
    """Minimise over the non-zero coefficients, in place, dropping any that reach zero.

    Returns whether that minimum was reached within the budget.
    """
    from scipy.linalg import cho_factor, cho_solve

    work = 0.0
    while work < _NEWTON_WORK and len(support := np.flatnonzero(coef)):
        work += len(support) ** 3 / 3 + 1e6
        block, w = curvature[np.ix_(support, support)], coef[support]
        pull = slope[support] + l1[support] * np.sign(w)
        # The ridge turns a flat direction into a long step, which ends where a coefficient is zero.
        ridged = block + 1e-14 * (10 + len(w)) * np.eye(len(w))
        step = cho_solve(cho_factor(ridged, check_finite=False), pull / -2, check_finite=False)
        crosses = (w + step) * w < 0
        if crosses.any():
            clipped = np.where(crosses, -w, step)
            fractions = np.where(crosses, -w / step, np.inf)
            step *= fractions.min()
            step[fractions.argmin()] = -w[fractions.argmin()]
            step = min(step, clipped, key=lambda s: s @ (pull + block @ s))
        coef[support] += step
        slope[support] += 2 * block @ step
        if not crosses.any():
            return True
    return not coef.any()
