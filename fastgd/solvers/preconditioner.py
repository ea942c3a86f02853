"""An estimate of the objective's Hessian. X itself is never centred or rescaled.

Each column has a centre and a scale. Some or all of them are also *whitened*: their correlations
are undone. Curvatures are halves of second derivatives, so the squared error's are covariances.
"""

from functools import cached_property

import numpy as np

from fastgd.blocks.moments import Moments, Spread
from fastgd.kernels.blas import dots, product
from fastgd.kernels.stream import CONSTANT_SPREAD
from fastgd.solvers.lasso import lasso_step
from fastgd.solvers.problem import Evaluation, Problem, moved
from fastgd.solvers.whitening import NO_COLUMNS

_SCORE_ROUNDING = 1e-15  # of the sum of a score's terms
_SMALLEST_SQUARE = 1e-290  # below this, products lose digits to underflow
_MAX_FACTORED = 512  # columns that are worth factoring again whenever the non-zero ones change


class Preconditioner:
    """It starts as a centre and scales. `factoring` fills in the rest."""

    whitened = np.arange(0)
    gram = NO_COLUMNS
    """Of the whitened columns, once scaled."""
    moments: Moments | None = None
    """Of all columns, over all rows or a sample."""
    share = 0.0
    """The squared error's true Hessian is at least this many times the estimate."""

    def __init__(self, problem: Problem, columns: Spread, curvature: float) -> None:
        problem.require_finite(columns.variance)
        self.problem, self.mean, self.curvature = problem, columns.mean, curvature
        self.centre = columns.mean if problem.fit_intercept else None
        square, energy = columns.mean * columns.mean, columns.variance
        if energy.min() < _SMALLEST_SQUARE and self.mean[energy + square < _SMALLEST_SQUARE].any():
            raise ValueError("X holds a column too small to square (about 1e-150): rescale it")
        if problem.fit_intercept:
            energy = energy * (energy > CONSTANT_SPREAD**2 * square)
        else:
            energy = energy + square
        self.varies, self.spread = energy > 0, np.sqrt(energy)
        diagonal = np.where(self.varies, curvature * energy + problem.penalty.l2, 1)
        self.scale = self.varies / np.sqrt(diagonal)

    @cached_property
    def standardizing(self) -> np.ndarray:
        """Scales that give each column a spread of 1, or 0 if it has none. They ignore l2."""
        return self.varies / np.where(self.varies, self.spread, 1)

    def scaled(self, point: np.ndarray) -> np.ndarray:
        """The whitened columns' coefficients, in the units of `gram`."""
        scale = self.scale[self.whitened]
        return point[:, self.whitened] / np.where(scale > 0, scale, np.inf)

    def point(self, params: np.ndarray) -> np.ndarray:
        """The same scores, about the centre and with no part in any flat direction."""
        point, flat, penalty = (
            moved(params, self.centre, 1),
            self.gram.whitening.flat,
            self.problem.penalty,
        )
        point[:, :-1] *= self.varies
        if flat.size and not penalty.has_corners:  # which settle those themselves
            part = product(product(self.scaled(point), flat), flat.T)
            point[:, self.whitened] -= part * self.scale[self.whitened]
        return penalty.within_bounds(point)

    def params(self, point: np.ndarray) -> np.ndarray:
        return self.problem.penalty.within_bounds(moved(point, self.centre, -1))

    @cached_property
    def _diagonal_step(self) -> np.ndarray:
        return np.append(self.scale * self.scale, 1 / self.curvature) * -0.5

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """The step to the minimum, if the estimate were perfect and the penalty had no corners."""
        if not self._held_groups:
            return self._plain_step(gradient)
        gradient, pulls = gradient.copy(), []
        for group, l2 in self._held_groups:
            pulls.append(gradient[:, group].sum(axis=1, keepdims=True) / l2.sum())
            gradient[:, group] -= pulls[-1] * l2
        step = self._plain_step(gradient)
        for (group, l2), pull in zip(self._held_groups, pulls, strict=True):
            step[:, group] -= dots(step[:, group], l2)[:, None] / l2.sum() + pull / 2
        return step

    @cached_property
    def _held_groups(self) -> list[tuple[slice, np.ndarray]]:
        """Text columns that are not whitened, with their levels' l2.

        Moving all of a column's levels alike changes no score about the centre, so only l2 resists
        it. Scales cannot show so little curvature, and `step` takes that direction exactly.
        """
        problem, d = self.problem, len(self.scale)
        if len(self.whitened) == d or self.centre is None or problem.penalty.has_corners:
            return []
        l2 = np.broadcast_to(problem.penalty.l2, d)
        return [(g, l2[g].copy()) for g in problem.source.level_groups if l2[g].any()]

    def _plain_step(self, gradient: np.ndarray) -> np.ndarray:
        is_all = len(self.whitened) == len(self.scale)
        step = gradient * (-0.5 / self.curvature if is_all else self._diagonal_step)
        if len(self.whitened):
            columns = slice(-1) if is_all else self.whitened
            scale, basis = self.scale[slice(None) if is_all else columns], self.gram.whitening.basis
            along = product(gradient[:, columns] * scale, basis) * -0.5
            step[:, columns] = product(along, basis.T) * scale
        return step

    def decrement(self, gradient: np.ndarray) -> np.ndarray:
        """What that step would gain."""
        return dots(gradient, self.step(gradient)) * -0.5

    def step_on_face(self, gradient: np.ndarray, free: np.ndarray | None) -> np.ndarray:
        """As `step`, if only the `free` parameters may move. The others' gradient must be zero."""
        if free is None:
            return self.step(gradient)
        step = gradient * self._diagonal_step
        for row, own, is_free in zip(step, gradient, free[:, self.whitened], strict=True):
            if 0 < len(columns := self.whitened[is_free]) <= _MAX_FACTORED:
                basis, flat, _ = self.gram.whitening_of(np.flatnonzero(is_free))
                basis = np.hstack([basis, flat]) * self.scale[columns, None]
                row[columns] = product(basis, product(own[columns], basis)) * -0.5
        return step

    def newton_step(self, here: Evaluation) -> tuple[np.ndarray, np.ndarray]:
        """The step to the minimum of the whitened columns, with any corners; and its gain."""
        if not self.problem.penalty.has_corners:
            return (step := self.step(here.gradient)), dots(here.gradient, step) * -0.5
        step, columns = here.gradient * (-0.5 / self.curvature), self.whitened
        gains, scale = here.gradient[:, -1] * step[:, -1] * -0.5, self.scale[columns]
        penalty = self.problem.penalty.of_columns(columns)
        for k, start in enumerate(here.point[:, columns]):
            end, gain = lasso_step(self.gram, start, here.gradient[k, columns], penalty, scale)
            step[k, columns] = end - start
            gains[k] += gain
        return step, gains

    def rounding(self, point: np.ndarray) -> np.ndarray:
        """The loss that rounding each score could cause by itself."""
        terms = dots(np.abs(point[:, :-1]), self.spread) + np.abs(point[:, -1])
        return self.curvature * (_SCORE_ROUNDING * terms) ** 2
