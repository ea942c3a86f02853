"""Coordinates in which stochastic steps work well. Blocks rewrite their rows a few at a time."""

import numpy as np

from fastgd.blocks.base import Transform
from fastgd.kernels.blas import dots, product, serial_blas
from fastgd.penalty import Penalty
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Evaluation
from fastgd.sources.base import Source

_DENSIFY_COLUMNS, _DENSIFY_VALUES = 256, 2**22  # within either, dense rows cost little
_STIFF = 30  # a mean variance inflation past which steps along the columns' own axes crawl


def must_stay_sparse(source: Source) -> bool:
    n, d = source.n_rows, source.n_columns
    return source.is_sparse and d > _DENSIFY_COLUMNS and n * d > _DENSIFY_VALUES


class Coordinates:
    """A transform of the rows, and the penalty on each new coordinate.

    An l1 penalty needs the columns' own axes, so under one they are whitened only if they must be.
    Steps then leave their l1 term out, and `shrink` applies it afterwards, in the Hessian's metric.
    """

    def __init__(self, hessian: Preconditioner, has_stalled: bool) -> None:
        problem, penalty, d = hessian.problem, hessian.problem.penalty, len(hessian.scale)
        self._hessian, columns, root = hessian, hessian.whitened, hessian.curvature**0.5
        if penalty.has_l1 and not has_stalled and hessian.gram.condition < _STIFF * len(columns):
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
        basis = hessian.basis * root if len(columns) else np.eye(0)
        self._turn = np.eye(rank := basis.shape[1])
        if penalty.has_l2:  # turn the basis so that the penalty has no cross terms either
            with serial_blas(len(columns)):
                ridge = (basis.T * penalty.of_columns(columns).l2) @ basis
                curvatures, self._turn = np.linalg.eigh(ridge)
                basis, l2[columns[:rank]] = basis @ self._turn, np.maximum(curvatures, 0)
        basis = np.pad(basis, ((0, 0), (0, len(columns) - rank)))
        self.transform = Transform(centre, scale, columns, basis, stays_sparse)
        self.penalty, self.n_used = Penalty(l2, l1 * share), d - len(columns) + rank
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
        return np.column_stack([coef, point[:, -1] - dots(coef, centre)])

    def shrink(self, params: np.ndarray) -> np.ndarray:
        """Apply the part of the l1 term that steps left out. With none, it is the same array."""
        hessian = self._hessian
        if not len(self.transform.columns) or not hessian.problem.penalty.has_l1:
            return params
        point = hessian.point(params)
        step, _ = hessian.newton_step(Evaluation(point, np.zeros(len(point)), 0 * point))
        return hessian.params(point + step)
