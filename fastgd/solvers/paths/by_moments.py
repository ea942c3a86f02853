"""Paths of the squared loss from each fold's moments, with no further pass over the rows."""

from abc import abstractmethod

import numpy as np

from fastgd.blocks.moments import Moments
from fastgd.kernels import threads
from fastgd.kernels.active_set import Columns
from fastgd.kernels.blas import serial_blas
from fastgd.kernels.tridiagonal import Tridiagonal
from fastgd.solvers.active_sets import CONSTANT_COLUMN, ActiveSet
from fastgd.solvers.paths.base import Follower, Ray, Stretch
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Problem
from fastgd.solvers.whitening import factor, with_flat
from fastgd.sources.folds import Folds

_REACH = 1e6  # of a decomposition, either side of its value, within which it keeps ten digits
_THREADED_COLUMNS = 48


class _ByMoments(Follower):
    def __init__(self, problem: Problem, ray: Ray, folds: Folds | None) -> None:
        super().__init__(problem, ray, folds)
        self._pairs = folds.moments if folds else []
        self._fitted = [*(rest for rest, _ in self._pairs), problem.moments()]
        columns = Preconditioner(problem, problem.spread, 1.0)
        self._scale = columns.varies / np.where(columns.varies, columns.spread, 1)

    def _products(self, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        """Of the scaled columns with themselves, and of each target with them."""
        d, products = moments.n_columns, moments.covariance
        if not self.problem.fit_intercept:
            products = products + np.outer(moments.mean, moments.mean[:d])
        products = products * self._scale
        return products[:d] * self._scale[:, None], products[d:]

    @abstractmethod
    def _coefs(self, fit: int, values: np.ndarray) -> np.ndarray:
        """Of the scaled columns, by value and target."""

    def follow(self, values: np.ndarray) -> Stretch:
        d = len(self._scale)
        n_threads = self.problem.source.n_threads if d >= _THREADED_COLUMNS else 1
        with serial_blas(max(d, len(values))):
            fits = threads.mapped(lambda fit: self._one(fit, values), self._fits, n_threads)
        return Stretch.of(fits)

    @property
    def _fits(self) -> range:
        return range(len(self._fitted))

    def _one(self, fit: int, values: np.ndarray) -> np.ndarray:
        """A fold's held-out losses or, for all rows, the parameters."""
        coefs, mean = self._coefs(fit, values) * self._scale, self._fitted[fit].mean
        d = coefs.shape[-1]
        intercepts = (mean[d:] - coefs @ mean[:d]) * self.problem.fit_intercept
        params = np.concatenate([coefs, intercepts[..., None]], axis=-1)
        if fit == len(self._pairs):
            return params
        return self._pairs[fit][1].mean_squared_errors(params).mean(axis=-1)


class RidgeByMoments(_ByMoments):
    """Once the objective is whitened at one value, others only add a multiple of the penalty."""

    def __init__(self, problem: Problem, ray: Ray, folds: Folds | None) -> None:
        super().__init__(problem, ray, folds)
        self._middle, self._systems = 0.0, dict[int, tuple[np.ndarray, Tridiagonal]]()

    def follow(self, values: np.ndarray) -> Stretch:
        """A path that is extended keeps its decompositions, as far as they reach."""
        if not self._is_near(values[0]):
            within = values[(values <= values[0] * _REACH**2) & (values >= values[0] / _REACH**2)]
            self._middle, self._systems = float(np.sqrt(within[0] * within[-1])), {}
            return super().follow(within)
        return super().follow(values[self._is_near(values)])

    def _is_near(self, values: np.ndarray) -> np.ndarray:
        return (values <= self._middle * _REACH) & (values >= self._middle / _REACH)

    def _system(self, fit: int) -> tuple[np.ndarray, Tridiagonal]:
        """A basis that whitens the objective at the middle value, and the penalty in it."""
        (matrix, with_y), squares = self._products(self._fitted[fit]), self._scale**2
        diagonal = matrix.diagonal() + self.ray.at(self._middle).l2 * squares
        varies = diagonal > CONSTANT_COLUMN
        unit = varies / np.sqrt(np.where(varies, diagonal, 1))
        matrix *= np.outer(unit, unit)
        np.fill_diagonal(matrix, varies)
        basis = with_flat(*factor(matrix)).basis * unit[:, None]
        pulled = basis * np.sqrt(self.ray.direction * squares)[:, None]
        return basis, Tridiagonal(pulled.T @ pulled, with_y @ basis)

    def _coefs(self, fit: int, values: np.ndarray) -> np.ndarray:
        if fit not in self._systems:
            self._systems[fit] = self._system(fit)
        basis, system = self._systems[fit]
        along = system.solve(1.0, values - self._middle)
        count, k, rank = along.shape
        return (along.reshape(count * k, rank) @ basis.T).reshape(count, k, len(basis))


class LassoByMoments(_ByMoments):
    """A square root of the moments stands in for the rows."""

    def __init__(self, problem: Problem, ray: Ray, folds: Folds | None) -> None:
        super().__init__(problem, ray, folds)
        self._sets = [[ActiveSet() for _ in range(problem.source.n_targets)] for _ in self._fits]

    def _coefs(self, fit: int, values: np.ndarray) -> np.ndarray:
        from scipy.linalg import lapack, solve_triangular

        matrix, with_y = self._products(self._fitted[fit])
        lower, pivots, rank, _ = lapack.dpstrf(matrix, CONSTANT_COLUMN, 1)
        order, lower, everything = pivots - 1, np.tril(lower[:, :rank]), np.arange(len(matrix))
        X, terms, paths = lower[np.argsort(order)], self.ray.terms(self._scale), []
        X, squares = np.ascontiguousarray(X), np.einsum("jr,jr->j", X, X)
        for own, active in zip(with_y[:, order[:rank]], self._sets[fit], strict=True):
            y = solve_triangular(lower[:rank], own, lower=True, check_finite=False) if rank else own
            data = Columns(X, y, np.ones(rank), 0 * squares, squares * (squares > CONSTANT_COLUMN))
            paths.append(active.follow(data, terms, everything, everything, values)[0])
        return np.stack([each[: min(map(len, paths))] for each in paths], axis=1)
