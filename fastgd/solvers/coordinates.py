"""Coordinates in which stochastic steps work well. Blocks rewrite their rows a few at a time."""

from dataclasses import replace

import numpy as np

from fastgd.blocks.base import Transform
from fastgd.kernels.blas import dots, product, serial_blas
from fastgd.kernels.elementwise import soft_threshold
from fastgd.penalty import Penalty
from fastgd.solvers.divergence import top_curvature
from fastgd.solvers.lasso import lasso_step
from fastgd.solvers.local_hessian import LocalHessian
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Problem, moved
from fastgd.sources.base import Source

_DENSIFY_COLUMNS, _DENSIFY_VALUES = 256, 2**22  # within either, dense rows cost little
_STIFF = 30  # a mean variance inflation past which steps along the columns' own axes crawl
_COSTLY_TO_WHITEN = 64  # columns, past which whitening a row takes longer than all else
_NEARLY_WHITE = 2  # likewise a mean variance inflation, below which it saves no epochs


def must_stay_sparse(source: Source) -> bool:
    n, d = source.n_rows, source.n_columns
    return source.is_sparse and d > _DENSIFY_COLUMNS and n * d > _DENSIFY_VALUES


def _is_nearly_white(hessian: Preconditioner) -> bool:
    """Whether so many columns are so little correlated that whitening each row would be waste."""
    size, gram = len(hessian.whitened), hessian.gram
    if size < _COSTLY_TO_WHITEN or len(gram.matrix) != size or gram.whitening.flat.size:
        return False
    is_round = gram.condition < _NEARLY_WHITE * size
    return is_round and top_curvature(lambda v: product(v, gram.matrix), size) < _NEARLY_WHITE**2


class Coordinates:
    """A transform of the rows, and the penalty on each new coordinate.

    Corners need the columns' own axes, so with any they are whitened only if they must be. Steps
    then leave their l1 term and bounds out, and `shrink` applies those, in the Hessian's metric.
    """

    def __init__(self, hessian: Preconditioner, has_stalled: bool) -> None:
        problem, penalty, d = hessian.problem, hessian.problem.penalty, len(hessian.scale)
        self._hessian, columns, root = hessian, hessian.whitened, hessian.curvature**0.5
        is_supple = penalty.has_corners and hessian.gram.condition < _STIFF * len(columns)
        if not has_stalled and (is_supple or _is_nearly_white(hessian)):
            columns = columns[:0]
        centre = np.zeros(d) if hessian.centre is None else hessian.centre
        share = scale = hessian.scale * root
        if stays_sparse := must_stay_sparse(problem.source):
            density = problem.density.copy()
            density[columns] = 1
            offset, centre = centre * (density < 1), centre * (density >= 1)
            scale = scale / np.sqrt(1 + (offset * scale) ** 2)
            share = scale / np.where(density > 0, density, 1)  # stored values carry the penalties
        l2, l1 = penalty.l2 * scale * share, np.full(d, penalty.l1)
        l2[columns] = l1[columns] = 0
        basis = hessian.gram.whitening.basis * scale[columns, None] if len(columns) else np.eye(0)
        self._turn = np.eye(rank := basis.shape[1])
        if penalty.has_l2:  # turn the basis so that the penalty has no cross terms either
            with serial_blas(len(columns)):
                ridge = (basis.T * penalty.of_columns(columns).l2) @ basis
                curvatures, self._turn = np.linalg.eigh(ridge)
                basis, l2[columns[:rank]] = basis @ self._turn, np.maximum(curvatures, 0)
        basis = np.pad(basis, ((0, 0), (0, len(columns) - rank)))
        self.transform = Transform(centre, scale, columns, basis, stays_sparse)
        unit = scale.copy()
        unit[columns] = 0
        bounded = penalty.scaled(unit)
        self.penalty = Penalty(l2, l1 * share, bounded.lower, bounded.upper)
        self.n_used, self.curvature = d - len(columns) + rank, problem.curvature
        self._whole: LocalHessian | None = None
        self.is_exact = hessian.share == 1
        self.is_white = hessian.share > 0 and not stays_sparse
        self.leaves_corners = penalty.has_corners and len(columns) > 0
        self.stepped_penalty = Penalty(penalty.l2, l1)
        """The same, in the columns' own units."""

    def point(self, params: np.ndarray) -> np.ndarray:
        (centre, scale, columns, _, _), coef = self.transform, params[:, :-1]
        values = coef / np.where(scale > 0, scale, np.inf)
        if len(columns) and coef.any():
            whitened = product(product(values[:, columns], self._hessian.gram.root.T), self._turn)
            values[:, columns] = np.pad(whitened, ((0, 0), (0, len(columns) - len(self._turn))))
        return np.column_stack([values, params[:, -1] + dots(coef, centre)])

    def params(self, point: np.ndarray) -> np.ndarray:
        centre, scale, columns, basis, _ = self.transform
        coef = point[:, :-1] * scale
        coef[:, columns] = product(point[:, columns], basis.T)
        params = np.column_stack([coef, point[:, -1] - dots(coef, centre)])
        return (
            params if self.leaves_corners else self._hessian.problem.penalty.within_bounds(params)
        )

    def stretch_by(self, problem: Problem, params: np.ndarray, damping: float) -> None:
        """All classes share one whitening, so a rare one crawls. The whole Hessian mends that."""
        hessian = self._hessian
        if len(self.transform.columns) == len(hessian.scale) and not self.leaves_corners:
            expansion = problem.expansion(moved(params, hessian.centre, 1), hessian.centre, damping)
            self._whole = LocalHessian(problem, 1.0, expansion)

    def stretched(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Where some steps would have ended, if the whole Hessian had been their preconditioner."""
        if self._whole is None:
            return end
        hessian, centre = self._hessian, self._hessian.centre
        pull = moved(self.params(end - start), centre, 1)
        unit = np.where(hessian.scale > 0, hessian.scale, np.inf)
        pull[:, :-1] = hessian.gram.times((pull[:, :-1] / unit).T).T / unit
        pull[:, -1] *= hessian.curvature
        return start + self.point(moved(self._whole.step(-2 * pull), centre, -1))

    def snapped(self, problem: Problem, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Noise keeps coefficients off the corners that hold them. Put them back, if that gains.

        Returns the parameters and their loss.
        """
        hessian, penalty = self._hessian, problem.penalty
        here = problem.evaluate(moved(params, hessian.centre, 1), hessian.centre)
        coef, rates, point = here.point[:, :-1], hessian.scale**2 / 2, here.point.copy()
        alone = soft_threshold(coef - rates * here.gradient[:, :-1], rates * penalty.l1)
        alone = alone.clip(penalty.lower, penalty.upper)  # where each would go by itself
        point[:, :-1] = np.where(penalty.is_on_a_face(alone), coef, alone)
        if not np.array_equal(point, here.point):
            there = problem.evaluate(point, hessian.centre)
            here = here.unless(there.objective < here.objective, there)
        return hessian.params(here.point), here.objective - problem.penalty_of(here.point)

    def shrink(self, params: np.ndarray, strength: float = 1.0) -> np.ndarray:
        """Apply what steps left out, with l1 at that strength. If nothing, it is the same array.

        At a strength of 1, this takes the squared error's optimum without them to that with them.
        """
        if not self.leaves_corners:
            return params
        hessian, columns = self._hessian, self.transform.columns
        penalty, point = (
            hessian.problem.penalty.of_columns(columns),
            moved(params, hessian.centre, 1),
        )
        penalty, scale = replace(penalty, l1=strength * penalty.l1), hessian.scale[columns]
        for row in point:
            row[columns], _ = lasso_step(hessian.gram, row[columns], 0 * scale, penalty, scale)
        return hessian.params(point)
