"""The lasso path on many sparse rows, such as documents, by coordinate descent.

Thousands of columns may be active, which is too many to factor. Words have little in common, so a
few dozen sweeps do, and a duality gap says when. On columns that are nearly collinear it gives up.
"""

import numpy as np

from fastgd.kernels import threads
from fastgd.kernels.blas import dots
from fastgd.kernels.coordinates import SweptColumns, all_pulls, sweep
from fastgd.kernels.stream import CONSTANT_SPREAD
from fastgd.solvers.active_sets import CONSTANT_COLUMN
from fastgd.solvers.paths.base import Follower, Ray, Stretch, weights_of_fits
from fastgd.solvers.problem import Problem
from fastgd.sources.folds import Folds

_GAP = 1e-5  # of the objective. It falls only as the square root of the true excess.
_MOST_SWEEPS = 3000  # at one value
_VALUES_A_CALL, _MOST_PARAMS = 10, 2**22


class SparseLasso(Follower):
    def __init__(self, problem: Problem, ray: Ray, folds: Folds | None) -> None:
        super().__init__(problem, ray, folds)
        assert problem.source.block is not None
        block, self._d = problem.source.block, problem.source.n_columns
        self._X, self._y = block.by_columns(), block.target.astype(np.float64)
        self._weights, self._held_out = weights_of_fits(block, self.keys)
        self._coefs = np.zeros((len(self._weights), self._d))
        self._l2, self._squared = np.full(self._d, ray.fixed.l2), self._X.power(2)

    def follow(self, values: np.ndarray) -> Stretch:
        values = values[: max(1, min(_VALUES_A_CALL, _MOST_PARAMS // self._d))]
        fits, n_threads = range(len(self._coefs)), self.problem.source.n_threads
        return Stretch.of(threads.mapped(lambda fit: self._one(fit, values), fits, n_threads))

    def _one(self, fit: int, values: np.ndarray) -> list[np.ndarray]:
        """A fold's held-out losses or, for all rows, the parameters."""
        X, weights, held_out, results = self._X, self._weights[fit], self._held_out[fit], []
        means, seconds = (X @ weights) * self.problem.fit_intercept, self._squared @ weights
        squares = seconds - means * means
        squares[squares <= (CONSTANT_COLUMN + CONSTANT_SPREAD) * seconds] = 0
        data, coef = (
            SweptColumns((X.data, X.indices, X.indptr), weights, means, squares),
            self._coefs[fit],
        )
        for value in values:
            if not value or not self._solve(data, np.full(self._d, self.ray.at(value).l1), coef):
                break
            errors = self._y - coef @ X
            intercept = dots(errors, weights) * self.problem.fit_intercept
            if fit == len(self.keys):
                results.append(np.append(coef, intercept)[None])
            else:
                results.append(dots((errors - intercept) ** 2, held_out) / held_out.sum())
        return results

    def _solve(self, data: SweptColumns, l1: np.ndarray, coef: np.ndarray) -> bool:
        weighted, pulls = data.weights * (self._y - coef @ self._X), np.empty(self._d)
        is_used, varies, n_sweeps, enough = data.weights > 0, data.squares > 0, 0, 100 * _GAP
        while n_sweeps < _MOST_SWEEPS:
            all_pulls(data, weighted, pulls)
            pulls = (pulls - 2 * self._l2 * coef) * varies
            errors = weighted[is_used] / data.weights[is_used]
            errors -= weighted.sum() * self.problem.fit_intercept
            smooth = dots(errors**2, data.weights[is_used]) + dots(coef, self._l2 * coef)
            # The residuals, shrunk until no column pulls past its penalty, are a dual point.
            share, size = 1 / max(1, (np.abs(pulls) / l1).max()), dots(np.abs(coef), l1)
            if (1 - share) ** 2 * smooth + size - share * dots(pulls, coef) <= _GAP * (
                smooth + size
            ):
                return True
            columns = np.flatnonzero(varies & ((coef != 0) | (np.abs(pulls) > l1)))
            left = _MOST_SWEEPS - n_sweeps
            n_sweeps += sweep(data, self._l2, l1, columns, enough, left, coef, weighted)
            enough /= 10
        return False
