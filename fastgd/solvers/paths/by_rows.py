"""Ridge paths on wide or square tables, from the rows' products with each other.

Each fit is the system of `solvers.wide_ridge`, on its own rows. Only the diagonal changes along it.
"""

import numpy as np

from fastgd.blocks.moments import mirror
from fastgd.kernels import threads
from fastgd.kernels.blas import serial_blas
from fastgd.kernels.tridiagonal import Tridiagonal
from fastgd.solvers.paths.base import Follower, Ray, Stretch, weights_of_fits
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Problem
from fastgd.solvers.wide_ridge import row_products
from fastgd.sources.folds import Folds

_WEAKEST = 1e-8  # of the largest eigenvalue: a penalty that leaves a held-out loss seven digits


class RowSpace(Follower):
    """Where the optimum is a combination of the rows."""

    def __init__(self, problem: Problem, ray: Ray, folds: Folds | None) -> None:
        super().__init__(problem, ray, folds)
        assert problem.source.block is not None
        self._block, self._columns = (
            problem.source.block,
            Preconditioner(problem, problem.spread, 1),
        )
        self._inverse = self._columns.varies / ray.direction

    def _products(self) -> np.ndarray:
        return mirror(row_products(self._block, self._columns.centre, np.sqrt(self._inverse)))

    def _params(self, by_row: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """From each row's part in the coefficients, and the score at the centre."""
        factors = np.ascontiguousarray(by_row).reshape(-1, self._block.n_rows)
        point = self._block.with_weights(None).combination(factors, self._columns.centre)
        point[:, :-1] *= self._inverse
        point[:, -1] = levels.ravel()
        return self._columns.params(point).reshape(*levels.shape, point.shape[1])


class _Fit:
    def __init__(
        self, products: np.ndarray, Y: np.ndarray, weights: np.ndarray, centred: bool
    ) -> None:
        self._rows = rows = np.flatnonzero(weights)
        self._shares, self._roots = weights[rows] * centred, np.sqrt(weights[rows])
        self._with_mean, self._means = products[rows] @ (weights * centred), Y @ weights * centred
        matrix = products[rows].take(rows, axis=1)
        if centred:  # that leaves the constant no size, so it is given a typical one
            typical = self._shares @ matrix.diagonal() / len(rows)
            half = self._with_mean - (self._with_mean @ self._shares + typical) / 2
            matrix -= half
            matrix -= half[:, None]
        matrix *= self._roots
        matrix *= self._roots[:, None]
        self.system = Tridiagonal(matrix, (Y[:, rows] - self._means[:, None]) * self._roots)

    def solve(self, values: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """By value and target: each row's part, and the score at the centre."""
        own = self.system.solve(values, 1.0) * self._roots
        own -= own.sum(axis=-1, keepdims=True) * self._shares
        by_row = np.zeros((*own.shape[:2], n_rows))
        by_row[..., self._rows] = own
        return by_row, self._means - own @ self._with_mean


class RidgeByRows(RowSpace):
    def __init__(self, problem: Problem, ray: Ray, folds: Folds | None) -> None:
        super().__init__(problem, ray, folds)
        self._kernel, block = self._products(), self._block
        fitted, self._held_out = weights_of_fits(block, self.keys)
        with serial_blas(block.n_rows):
            self._fits = threads.mapped(
                lambda weights: _Fit(self._kernel, block.Y, weights, problem.fit_intercept),
                list(fitted),
                block.n_threads,
            )
        self._weakest = _WEAKEST * max(fit.system.diagonal.max() for fit in self._fits)

    def follow(self, values: np.ndarray) -> Stretch:
        if not len(values := values[values > self._weakest]):
            return Stretch.of([[]] * len(self._fits))
        with serial_blas(max(len(values), n := self._block.n_rows)):
            *folds, whole = (fit.solve(values, n) for fit in self._fits)
            losses = list(map(self._held_out_losses, folds, self._held_out[:-1], strict=True))
        return Stretch.of([*losses, self._params(*whole)])

    def _held_out_losses(
        self, fit: tuple[np.ndarray, np.ndarray], weights: np.ndarray
    ) -> np.ndarray:
        (by_row, levels), rows = fit, np.flatnonzero(weights)
        scores = by_row.reshape(levels.size, -1) @ self._kernel[rows].T
        errors = scores.reshape(*levels.shape, -1) + levels[..., None] - self._block.Y[:, rows]
        return (errors**2 @ weights[rows]).mean(axis=1) / weights.sum()
