"""What a gradient says about the gap, when the Hessian is not known."""

import numpy as np

from fastgd.kernels.blas import dots, product
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Evaluation

# With no l2, nothing bounds the curvature from below. The gradient is then driven so low that any
# direction with this share of its columns' variance must show: one second in a year's timestamps.
LEAST_CURVATURE = 1e-14


def least_subgradient(here: Evaluation, l1: np.ndarray | None) -> np.ndarray:
    if l1 is None:
        return here.gradient
    at_zero = here.gradient - np.clip(here.gradient, -l1, l1)
    return np.where(here.point == 0, at_zero, here.gradient + l1 * np.sign(here.point))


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
        self.l1: np.ndarray | None = None
        """For each parameter."""
        if problem.penalty.has_l1:  # its term may fall along a flat direction
            self.l1 = np.append(np.full(len(squares), problem.penalty.l1), 0)
            self._directions = np.hstack(hessian.gram.whitening[:2])

    def at(self, here: Evaluation) -> np.ndarray:
        """An l1 term gives a second bound.

        The loss lies above its tangent, and the optimum's l1 term is at most the objective.
        """
        gap = self(slope := least_subgradient(here, l1 := self.l1))
        if l1 is None:
            return gap
        coef, gradient = here.point[:, :-1], here.gradient[:, :-1]
        overshoot = np.maximum(np.abs(gradient) / l1[:-1] - 1, 0).max(axis=1)
        tangent = dots(coef, gradient) + dots(np.abs(here.point), l1) + overshoot * here.objective
        return np.fmin(gap, tangent + self(slope * (l1 == 0)))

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
        return gap + np.abs(intercept) * problem.score_scale  # it may be straight for that far
