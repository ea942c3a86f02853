"""The inverse of a Hessian, as far as standard errors need it."""

from typing import NamedTuple

import numpy as np

from fastgd.blocks.expansion import Expansion
from fastgd.kernels.blas import dots, product
from fastgd.solvers.inference.terms import held_at_zero
from fastgd.solvers.local_hessian import LocalHessian
from fastgd.solvers.problem import Problem

_PART = 1e-6  # of a term, in a flat direction: more than factoring could have put there


class Inverse(NamedTuple):
    """For one target's parameters, laid end to end."""

    terms: np.ndarray
    """The positions of those that are reported."""
    loadings: np.ndarray
    """How far each of them moves along each column of the basis."""
    is_flat: np.ndarray
    """Whether it also moves along some direction that has no curvature."""
    basis: np.ndarray
    """Directions of a point that have unit curvature, and none in common."""
    rank: int
    condition: float


def has_part_in(flat_loadings: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return dots(flat_loadings, flat_loadings) > (_PART * lengths) ** 2


def factored(problem: Problem, expansion: Expansion, matrix: np.ndarray) -> LocalHessian:
    hessian = LocalHessian(problem, 1.0, expansion, matrix, held_at_zero(problem))
    hessian.settle()
    return hessian


def inverse_of(hessian: LocalHessian) -> Inverse:
    (basis, flat, _), scale = hessian.gram.whitening, hessian.scale
    is_held, centre = held_at_zero(hessian.rows), hessian.expansion.centre
    terms, is_flat = np.flatnonzero(~is_held), (scale == 0).reshape(is_held.shape) & ~is_held

    def of_params(directions: np.ndarray) -> np.ndarray:
        """The intercept is the score at zero, where a point's is that at the centre."""
        moved = directions.reshape(*is_held.shape, directions.shape[1]).copy()
        if centre is not None:
            moved[:, -1] -= product(centre, moved[:, :-1])
        return moved.reshape(directions.shape)[terms]

    lengths = scale.reshape(is_held.shape).copy()
    if centre is not None:
        lengths[:, -1] += dots(lengths[:, :-1], np.abs(centre))
        is_flat[:, -1] |= (is_flat[:, :-1] & (centre != 0)).any(axis=1)
    basis = basis * scale[:, None]
    moves = has_part_in(of_params(flat * scale[:, None]), lengths.ravel()[terms])
    is_flat = moves | is_flat.ravel()[terms]
    return Inverse(terms, of_params(basis), is_flat, basis, basis.shape[1], hessian.gram.condition)
