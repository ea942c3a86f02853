"""A Hessian with too many levels to factor. Those of the largest text columns are *absorbed*.

Each other column is regressed on them, by conjugate gradients. What is left of those columns has a
small Hessian, whose inverse is their part of the whole inverse (Frisch, Waugh and Lovell).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastgd.blocks.expansion import Expansion
from fastgd.blocks.moments import MAX_MOMENT_ORDER
from fastgd.kernels.blas import dots, product
from fastgd.solvers.hessians import with_small_text_columns
from fastgd.solvers.inference.inverse import Inverse, has_part_in
from fastgd.solvers.inference.terms import held_at_zero
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import SQUARED, Problem, moved
from fastgd.solvers.whitening import factor, with_flat

_KEPT_LEVELS, _MOST_VALUES = 256, 2**25  # the second is for all kept columns' directions
_MOST_PASSES = 2000
_REGRESSED = 1e-19  # of a column's variance, in the next step's gain
_ROUGH_STEP, _GRADIENT_ROUNDING = 1e-6, 1e-24  # of Newton's gain, and of the mean curvature
_NOTHING_LEFT = 1e-12  # of a column's variance, where the regressions leave about 1e-15


def absorbed_groups(problem: Problem) -> list[slice]:
    """Raises if there would still be too many columns."""
    source = problem.source
    groups = sorted(source.level_groups, key=lambda group: group.stop - group.start)
    sizes = np.array([group.stop - group.start for group in groups], np.intp)
    n_numbers, room = source.n_columns - sizes.sum(), _MOST_VALUES // source.n_columns
    if n_numbers > room or not groups or problem.loss.n_scores > 1 or not problem.fit_intercept:
        raise ValueError(
            f"standard errors are limited to {MAX_MOMENT_ORDER:,} coefficients, and this model has "
            f"{problem.loss.n_scores * source.n_columns:,}. More must be levels of text, beside "
            f"at most {room:,} numbers, with an intercept and at most two classes"
        )
    return groups[int((sizes.cumsum() <= min(_KEPT_LEVELS, int(room - n_numbers))).sum()) :]


class Absorbed:
    def __init__(self, problem: Problem, expansion: Expansion) -> None:
        self._problem, self._centre, self._rows = problem, expansion.centre, problem
        if not problem.loss.is_squared:
            (mean,) = problem.mean_of(partial(expansion.summed_steepest, slice(None)))
            change, d = partial(expansion.reweighted, slice(None), mean), problem.source.n_columns
            self._rows = replace(problem, source=problem.source.map(change, d), loss=SQUARED)
            self._rows.curvature = float(mean)
        self._columns = Preconditioner(self._rows, self._rows.spread, self._rows.curvature)

    def _times(self, directions: np.ndarray) -> np.ndarray:
        return self._rows.hessian_product(directions, self._columns.centre) * self._rows.curvature

    def _about_the_centre(self, directions: np.ndarray) -> np.ndarray:
        """From about the means, which is where the intercept has no part in the others."""
        return moved(moved(directions, self._columns.centre, -1), self._centre, 1)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """Newton's."""
        gradient, hessian = gradient.copy(), with_small_text_columns(self._rows)
        gradient[:, :-1] -= gradient[:, -1:] * (self._columns.mean - self._centre)
        enough = _ROUGH_STEP * hessian.decrement(gradient) + _GRADIENT_ROUNDING * hessian.curvature
        return self._about_the_centre(self._solve(gradient / -2, hessian.step, enough))

    def _solve(
        self, residual: np.ndarray, step: Callable[[np.ndarray], np.ndarray], enough: np.ndarray
    ) -> np.ndarray:
        """Conjugate gradients, for each row. `step` is a guess at minus half the inverse."""
        solution, direction = np.zeros_like(residual), -2 * step(residual)
        size = dots(residual, direction)
        for _ in range(_MOST_PASSES):
            if not len(rows := np.flatnonzero(size > enough)):
                return solution
            response = self._times(direction[rows])
            length = (size[rows] / dots(direction[rows], response))[:, None]
            solution[rows] += length * direction[rows]
            residual[rows] -= length * response
            guess, before = -2 * step(residual[rows]), size[rows]
            size[rows] = dots(residual[rows], guess)
            direction[rows] = guess + (size[rows] / before)[:, None] * direction[rows]
        raise ValueError(
            "the levels of the text columns are too loosely connected for standard errors: "
            "leave one of those columns out"
        )

    def inverse(self) -> Inverse:
        groups, columns = absorbed_groups(self._problem), self._columns
        is_absorbed = np.zeros(len(columns.scale) + 1, bool)
        for group in groups:
            is_absorbed[group] = True
        kept = np.flatnonzero(~(is_absorbed | held_at_zero(self._problem)[0])[:-1])
        directions, scale = np.zeros((len(kept), len(is_absorbed))), columns.scale[kept]
        directions[np.arange(len(kept)), kept] = scale
        inverse_variances = is_absorbed * np.append(columns.scale**2, 0)
        matrix = np.eye(0)
        if len(kept):
            guess = partial(np.multiply, inverse_variances / -2)
            directions -= self._solve(self._times(directions), guess, np.array(_REGRESSED))
            matrix = product(self._times(directions), directions.T)
        varies = matrix.diagonal() > _NOTHING_LEFT
        unit = varies / np.sqrt(np.where(varies, matrix.diagonal(), 1))
        whitening = with_flat(*factor(matrix * np.outer(unit, unit))) if len(kept) else None
        basis, flat = whitening[:2] if whitening else (matrix, matrix)
        basis, is_flat = basis * unit[:, None], ~varies | has_part_in(flat, np.ones(len(kept)))
        n_levels = sum(np.count_nonzero(columns.mean[group]) - 1 for group in groups)
        return Inverse(  # the intercept is last, and the absorbed levels can stand in for it
            np.append(kept, len(columns.scale)),
            np.vstack([basis * scale[:, None], np.zeros(basis.shape[1])]),
            np.append(is_flat, True),
            product(self._about_the_centre(directions).T, basis),
            int(1 + n_levels + basis.shape[1]),
            np.inf,
        )
