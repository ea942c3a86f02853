"""Coordinates in which stochastic steps work well. Sources rewrite their rows a few at a time."""

from typing import NamedTuple

import numpy as np

from fastgd.descent.problem import Problem
from fastgd.kernels.blas import dots, product, serial_blas
from fastgd.sources.base import Transform
from fastgd.sources.sparse import Sparse

_DENSIFY_COLUMNS = 256
_DENSIFY_VALUES = 2**22


class Coordinates(NamedTuple):
    """A transform of the rows, and the penalty on each new coordinate."""

    transform: Transform
    l2: np.ndarray
    l1: np.ndarray

    def point(self, params: np.ndarray) -> np.ndarray:
        centre, scale, basis, _ = self.transform
        coef, unscale = params[:, :-1], 1 / np.where(scale > 0, scale, np.inf)
        if basis is None:
            values = coef * unscale
        elif coef.any():
            with serial_blas(len(basis)):
                values = np.linalg.lstsq(basis * unscale[:, None], (coef * unscale).T)[0].T
        else:
            values = np.zeros((len(coef), basis.shape[1]))
        return np.column_stack([values, params[:, -1] + dots(coef, centre)])

    def params(self, point: np.ndarray) -> np.ndarray:
        centre, scale, basis, _ = self.transform
        coef = point[:, :-1] * scale if basis is None else product(point[:, :-1], basis.T)
        return np.column_stack([coef, point[:, -1] - dots(coef, centre)])


def coordinates_for(problem: Problem) -> Coordinates:
    source, frame = problem.source, problem.frame
    n, d = source.n_rows, source.n_columns
    if isinstance(source, Sparse) and d > _DENSIFY_COLUMNS and n * d > _DENSIFY_VALUES:
        return _sparse_coordinates(problem, source)
    centre, scale = np.zeros(d) if frame.centre is None else frame.centre, frame.scale
    if problem.has_l1 or not frame.basis or not frame.basis.matrix.size:  # l1 needs X's own axes
        return Coordinates(Transform(centre, scale), problem.l2 * scale**2, problem.l1 * scale)
    basis = frame.basis.matrix
    l2 = l1 = np.zeros(basis.shape[1])
    if problem.has_l2:  # turn the basis so that the penalty has no cross terms either
        with serial_blas(d):
            l2, turn = np.linalg.eigh((basis.T * problem.l2) @ basis)
            basis = basis @ turn
    return Coordinates(Transform(centre, scale, basis), l2, l1)


def _sparse_coordinates(problem: Problem, table: Sparse) -> Coordinates:
    """Only full columns are centred, so rows keep their non-zeros, which carry the penalties."""
    mean, variance = table.spread()
    centre = mean * table.is_full * problem.fit_intercept
    energy = (variance + (mean - centre) ** 2) * problem.frame.varies
    scale = (energy > 0) / np.sqrt(np.where(energy > 0, energy + problem.frame.l2, 1))
    share = scale * table.n_rows / np.maximum(table.column_counts(), 1)
    transform = Transform(centre, scale, stays_sparse=True)
    return Coordinates(transform, problem.l2 * scale * share, problem.l1 * share)
