"""Descent on a quadratic that is given by its matrix, with no rows in sight."""

import numpy as np

from fastgd.kernels.compiling import Kernel
from fastgd.kernels.elementwise import clamp, soft_threshold
from fastgd.kernels.updates import proximal, rate_at, record


@Kernel
def coordinate_sweeps(
    curvature: np.ndarray, limits: np.ndarray, n_sweeps: int, coef: np.ndarray, gradient: np.ndarray
) -> None:
    """Minimise along each axis in turn. The Hessian is twice `curvature`, whose diagonal is 1.

    `limits` is each axis's l1 penalty, lower bound and upper bound.
    """
    for _ in range(n_sweeps):
        for j in range(len(coef)):
            best = soft_threshold(coef[j] - gradient[j] / 2, limits[0, j] / 2)
            best = clamp(best, limits[1, j], limits[2, j])
            change, coef[j] = 2 * (best - coef[j]), best
            if change != 0:
                for i in range(len(coef)):
                    gradient[i] += change * curvature[j, i]


@Kernel
def moment_steps(
    moments: tuple[np.ndarray, np.ndarray, np.ndarray],
    target: int,
    rates: np.ndarray,
    penalty: np.ndarray,
    fit_intercept: bool,
    params: np.ndarray,
    trail: np.ndarray,
) -> None:
    """Textbook batch epochs of the squared loss, given the means, variances and covariances.

    `penalty` is from `by_column`, and `trail` is as in `updates`.
    """
    mean, variance, covariance = moments
    d, with_y, slope = len(params) - 1, covariance[target], trail[-1]  # free until the last epoch
    for epoch in range(len(trail)):
        bias, loss = params[d] - mean[target], variance[target]
        for j in range(d):
            row, dot = covariance[j], 0.0
            for i in range(d):
                dot += row[i] * params[i]
            slope[j] = dot - with_y[j]
            bias += params[j] * mean[j]
            loss += params[j] * (slope[j] - with_y[j])
        rate = rate_at(rates, epoch)
        for j in range(d):
            gradient = 2 * (slope[j] + bias * mean[j] + penalty[0, j] * params[j])
            params[j] = proximal(params[j] - rate * gradient, j, rate, penalty)
        params[d] -= 2 * rate * bias * fit_intercept
        record(trail[epoch], params, params[d], loss + bias**2)
