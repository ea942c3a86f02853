"""What a gradient says about the gap, when the Hessian is not known."""

import numpy as np

from fastgd.kernels.blas import dots, product
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Evaluation

# With no l2, nothing bounds the curvature from below. The gradient is then driven so low that any
# direction with this share of its columns' variance must show: one second in a year's timestamps.
LEAST_CURVATURE = 1e-14
# Of the constant model's curvature. Centred columns cannot stand in for the intercept, so it has at
# least the harmonic mean of the rows', which is this low once scores lie nine either side of even.
_LEAST_BEND = 1e-4


def least_curvature(hessian: Preconditioner) -> float:
    """Roughly that on which a `GradientBound` relies, as a share of the estimate's."""
    held = (hessian.problem.penalty.l2 * hessian.scale**2)[hessian.varies]
    return max(float(held.min(initial=1)), LEAST_CURVATURE)


def l2_bounds_the_gap(hessian: Preconditioner) -> bool:
    """Whether every column has so much that a `GradientBound` assumes nothing about them."""
    return least_curvature(hessian) > 2 * LEAST_CURVATURE


class GradientBound:
    """The gap is at most the squared gradient, over four times the least curvature."""

    def __init__(self, hessian: Preconditioner) -> None:
        self._hessian, problem, whitened = hessian, hessian.problem, hessian.whitened
        is_plain, squares = hessian.varies.copy(), hessian.scale**2
        is_plain[whitened] = False
        # Plain columns can cancel much of a whitened direction's curvature, but only by paying
        # their own penalty. Half of it is set aside for that.
        l2 = np.broadcast_to(problem.penalty.l2, is_plain.shape) / (2 if len(whitened) else 1)
        self._plain = is_plain * squares / np.maximum(l2 * squares, LEAST_CURVATURE)
        trace = hessian.curvature * dots(hessian.spread, hessian.spread * is_plain)
        least, self._l2 = l2[is_plain].min(initial=1), l2[whitened]
        self._share_left = max(least and least / (trace + least), LEAST_CURVATURE)
        self._directions = hessian.gram.whitening.basis
        if problem.penalty.has_corners:  # the objective may fall along a flat direction
            self._directions = np.hstack(hessian.gram.whitening[:2])

    def at(self, here: Evaluation) -> np.ndarray:
        """An l1 term gives a second bound."""
        penalty, shape = self._hessian.problem.parameter_penalty, (len(here.objective), -1)
        slope = penalty.least_slope(here.point.reshape(shape), here.gradient.reshape(shape))
        gap = self(slope.reshape(here.point.shape))
        return np.fmin(gap, self.by_tangent(here, slope)) if penalty.has_l1 else gap

    def by_tangent(self, here: Evaluation, slope: np.ndarray) -> np.ndarray:
        """The loss lies above its tangent, and the optimum's l1 term is at most the objective.

        `slope` is the least subgradient, with a row for each objective.
        """
        point, gradient = here.point.reshape(slope.shape), here.gradient.reshape(slope.shape)
        l1 = self._hessian.problem.parameter_penalty.l1
        is_pulled = (l1 > 0) & (slope != 0)
        overshoot = np.max(np.abs(gradient) / l1 - 1, axis=1, where=is_pulled, initial=0)
        tangent = dots(point * is_pulled, gradient + l1 * np.sign(point))
        rest = self((slope * (l1 == 0)).reshape(here.point.shape))
        return tangent + overshoot * here.objective + rest

    def __call__(self, gradient: np.ndarray) -> np.ndarray:
        hessian, problem = self._hessian, self._hessian.problem
        coef, intercept = gradient[:, :-1], gradient[:, -1]
        own = coef[:, hessian.whitened]
        along = product(own * hessian.scale[hessian.whitened], self._directions)
        # Another loss may be straight at the very rows that store the whitened columns.
        least = self._share_left if problem.is_quadratic else LEAST_CURVATURE
        whitened = np.fmin(dots(along, along) / least, dots(own, own / self._l2))
        gap = (np.einsum("kj,kj,j->k", coef, coef, self._plain) + whitened) / 4
        if problem.loss.is_squared:
            return gap + intercept**2 / 4
        # The loss may be straight for that far.
        distance: np.ndarray | float = problem.baseline.score_scale
        if problem.loss.has_link:
            distance = np.fmin(distance, np.abs(intercept) / (4 * _LEAST_BEND * problem.curvature))
        return (gap + np.abs(intercept) * distance).sum(keepdims=True)
