"""Finding directions along which a quadratic has unit curvature and no cross terms.

A Gram matrix squares the condition number, so it says little about its weakest directions. Those
are measured again by multiplying the rows by them, which resolves far less curvature. What is then
still within the rounding of the data is flat: its columns are collinear.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastgd.kernels.blas import dots, product, serial_blas
from fastgd.kernels.tiled import inverse_root

PRODUCT_ROUNDING = 3e-14  # of a column's spread: what a pass cannot tell from its own rounding
_FLOAT32_MARGIN = 2  # a direction must vary this many times as much as float32's rounding makes it
_FLOAT32_ROUNDING = 2.0**-23 / 12**0.5  # of a value, at most, as a root mean square
_TRUSTED_PIVOT = 1e-9  # of a unit diagonal, which leaves the pivot six or seven digits
_ROOT_ROUNDING = 1e-14  # what a product with a square root of unit columns cannot resolve
_FACTOR_ROUNDING = (
    1e-15  # times the root of the condition: how far a factor misses a flat direction
)
_MOST_COLUMNS = 0.8  # for this share of them, holding the others still is cheaper than factoring

Multiply = Callable[[np.ndarray], np.ndarray]
"""The true matrix times some columns."""


class Whitening(NamedTuple):
    """Directions as columns: those of unit curvature, and orthonormal flat ones."""

    basis: np.ndarray
    flat: np.ndarray
    was_remeasured: bool = False
    """Whether the basis holds curvature that the Gram matrix could not see."""

    @property
    def condition(self) -> float:
        """The trace of the inverse, which is the condition number to within the order."""
        return _sum_of_squares(self.basis)


def _sum_of_squares(matrix: np.ndarray) -> float:
    return float(dots(values := matrix.ravel("K"), values))


def factor(gram: np.ndarray, n_threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """By pivoted Cholesky: a basis, and each doubtful column less its regression on the others."""
    from scipy.linalg import lapack

    size = len(gram)
    with serial_blas(size):
        basis = inverse_root(gram, n_threads)  # with no pivoting it is twice as fast
        if basis is not None and _sum_of_squares(basis) * _TRUSTED_PIVOT < 1:
            return basis, basis[:, :0]
        lower, pivots, rank, _ = lapack.dpstrf(gram.T, _TRUSTED_PIVOT, 1)
        order, basis = pivots - 1, np.zeros((size, rank))
        if rank:
            basis[order[:rank]] = np.tril(lapack.dtrtri(lower[:rank, :rank], lower=1)[0]).T
        doubtful = -basis @ lower[rank:, :rank].T
    doubtful[order[rank:], np.arange(size - rank)] = 1
    return basis, doubtful


def settle(
    basis: np.ndarray,
    doubtful: np.ndarray,
    multiply: Multiply,
    noise: np.ndarray,
    *,
    sampled: bool = False,
) -> Whitening:
    """Measure what `factor` left in doubt. `noise` is each column's rounding.

    If the Gram matrix was `sampled`, its basis is too rough to correct the doubtful directions by.
    """
    rank, flat = basis.shape[1], [doubtful[:, :0]]
    while doubtful.size:
        response = multiply(doubtful)
        with serial_blas(len(basis)):
            curvature = response.T @ doubtful
            if not sampled:
                overlap = basis.T @ response
                doubtful, curvature = doubtful - basis @ overlap, curvature - overlap.T @ overlap
            is_real = curvature.diagonal() > (noise @ np.abs(doubtful)) ** 2
            flat.append(doubtful[:, ~is_real])
            if not is_real.any():
                break
            unit = curvature.diagonal()[is_real] ** -0.5
            more, rest = factor(curvature[np.ix_(is_real, is_real)] * unit * unit[:, None])
            real = doubtful[:, is_real] * unit
            basis, doubtful = np.hstack([basis, real @ more]), real @ rest
    whitening = with_flat(basis, np.hstack(flat), was_remeasured=basis.shape[1] > rank)
    return without_noise(whitening, noise) if whitening.was_remeasured else whitening


def with_flat(basis: np.ndarray, flat: np.ndarray, was_remeasured: bool = False) -> Whitening:
    """Keep out of flat directions, so that collinear columns share their effect."""
    if flat.size:
        with serial_blas(len(basis)):
            flat = np.linalg.qr(flat)[0]
            basis = basis - flat @ (flat.T @ basis)
    return Whitening(basis, flat, was_remeasured)


def _may_be_noise(whitening: Whitening, noise: np.ndarray) -> bool:
    at_most = whitening.condition * noise.max() ** 2  # which is quicker to find
    return at_most >= 1 and _sum_of_squares(whitening.basis * noise[:, None]) >= 1


def without_noise(whitening: Whitening, noise: np.ndarray) -> Whitening:
    """Count as flat each direction that varies less than the columns' `noise` would make it."""
    if not _may_be_noise(whitening, noise):
        return whitening
    basis, flat, _ = whitening
    with serial_blas(len(basis)):
        _, sizes, turn = np.linalg.svd(basis * noise[:, None], full_matrices=False)
        if not (is_noise := sizes >= 1).any():
            return whitening
        turned = basis @ turn.T
    return with_flat(turned[:, ~is_noise], np.hstack([flat, turned[:, is_noise]]), True)


def without_float32_noise(
    whitening: Whitening, sizes: np.ndarray, rounding: Callable[[], np.ndarray]
) -> Whitening:
    """The rows are only asked for their `rounding` if the worst case would matter."""
    if not _may_be_noise(whitening, sizes * (_FLOAT32_MARGIN * _FLOAT32_ROUNDING)):
        return whitening
    return without_noise(whitening, _FLOAT32_MARGIN * rounding())


class Gram:
    """A matrix with a unit diagonal, whose products are precise even in its weakest directions."""

    def __init__(self, matrix: np.ndarray, whitening: Whitening) -> None:
        self.matrix, self.whitening = matrix, whitening
        self.condition = whitening.condition
        self._last = np.arange(len(matrix)), whitening
        # Beside a flat direction, some of the columns may be far more collinear than all of them.
        self._needs_root = whitening.was_remeasured or whitening.flat.size > 0

    @cached_property
    def root(self) -> np.ndarray:
        """The inverse of the basis. Its product with itself is the matrix."""
        from scipy.linalg import solve_triangular

        with serial_blas(len(self.matrix)):
            q, r = np.linalg.qr(self.whitening.basis)
            return solve_triangular(r, q.T) if r.size else q.T

    def times(self, vectors: np.ndarray) -> np.ndarray:
        if self._needs_root:
            return product(self.root.T, product(self.root, vectors))
        return product(self.matrix, vectors)

    def whitening_of(self, columns: np.ndarray) -> Whitening:
        if np.array_equal(columns, self._last[0]):
            return self._last[1]
        if self._needs_root:
            root, noise = self.root[:, columns], np.full(len(columns), _ROOT_ROUNDING)
            if not self.whitening.was_remeasured:
                noise += _FACTOR_ROUNDING * self.condition**0.5
            found = settle(
                *factor(product(root.T, root)), lambda v: product(root.T, product(root, v)), noise
            )
        elif len(columns) > _MOST_COLUMNS * len(self.matrix):
            basis = self.whitening.basis
            with serial_blas(len(basis)):
                held = np.linalg.qr(np.delete(basis, columns, axis=0).T)[0]
                basis = basis[columns]
                basis -= (basis @ held) @ held.T
            found = Whitening(basis, basis[:, :0])
        else:
            found = with_flat(*factor(self.matrix[np.ix_(columns, columns)]))
        self._last = columns, found
        return found


NO_COLUMNS = Gram(np.eye(0), Whitening(np.eye(0), np.eye(0)))
