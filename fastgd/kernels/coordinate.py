"""Coordinate descent on a quadratic with an l1 penalty."""

import numpy as np

from fastgd.kernels.compiling import Kernel
from fastgd.kernels.losses import soft_threshold


@Kernel
def coordinate_sweeps(
    curvature: np.ndarray, l1: np.ndarray, n_sweeps: int, coef: np.ndarray, gradient: np.ndarray
) -> None:
    """Minimise along each axis in turn. The Hessian is twice `curvature`, whose diagonal is 1."""
    for _ in range(n_sweeps):
        for j in range(len(coef)):
            best = soft_threshold(coef[j] - gradient[j] / 2, l1[j] / 2)
            change, coef[j] = 2 * (best - coef[j]), best
            if change != 0:
                for i in range(len(coef)):
                    gradient[i] += change * curvature[j, i]
