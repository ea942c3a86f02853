"""Paths on rows in memory that are outnumbered by their columns."""

from dataclasses import dataclass, field, replace

import numpy as np

from fastgd.kernels import threads
from fastgd.kernels.active_set import Columns, Terms, measure_columns
from fastgd.kernels.blas import serial_blas
from fastgd.penalty import Penalty
from fastgd.solvers.active_sets import CONSTANT_COLUMN, MOST_ACTIVE, MOST_GATHERED, ActiveSet
from fastgd.solvers.paths.base import Follower, Ray, Stretch, weights_of_fits
from fastgd.solvers.paths.by_moments import RidgeByMoments
from fastgd.solvers.paths.by_rows import RowSpace
from fastgd.solvers.paths.stepwise import Stepwise
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import Tol
from fastgd.sources.folds import Folds
from fastgd.sources.memory import with_other_columns

VALUES_A_CHECK = 10
_SPARE_COLUMNS = 400  # beside three times the active ones: the rest seldom enter within a check
_PULL_ROUNDING = 1e-9  # of y's spread. It is more than the kernel allows, so the two cannot differ.
_KERNEL_ROUNDING = 1e-14  # of the largest eigenvalue of the rows' products


@dataclass
class _Fit:
    weights: np.ndarray
    """They add up to 1."""
    held_out: np.ndarray
    pulls: np.ndarray
    """How near each column has lately come to entering, as a share of its penalty."""
    active: ActiveSet = field(default_factory=ActiveSet)
    results: list[np.ndarray] = field(default_factory=list)
    """For the values that are done: held-out losses or, for all rows, parameters."""


class WideLasso(Follower):
    """Each fit follows a few values on the columns that are likely to enter.

    Then one product with X, for all fits and values together, shows whether any other should have.
    """

    def __init__(self, problem: Problem, ray: Ray, folds: Folds | None) -> None:
        super().__init__(problem, ray, folds)
        assert problem.source.block is not None
        self._block = block = problem.source.block
        self._columns = columns = Preconditioner(problem, problem.spread, 1.0)
        self._scale = columns.standardizing
        self._terms, self._y = ray.terms(self._scale), block.target.astype(np.float64)
        self._unweighted = block.with_weights(None)
        fitted, held_out = weights_of_fits(block, self.keys)
        errors = self._y - self._middle(fitted @ self._y)[:, None]
        self._rounding = _PULL_ROUNDING * np.sqrt((fitted * errors**2).sum(axis=1).max())
        pulls = self._pulls(fitted * errors)
        with np.errstate(all="ignore"):
            pulls /= self._terms.direction
        self._fits = list(map(_Fit, fitted, held_out, np.nan_to_num(pulls), strict=True))

    def _middle(self, means: np.ndarray) -> np.ndarray:
        return means * self.problem.fit_intercept

    def _pulls(self, weighted_residuals: np.ndarray) -> np.ndarray:
        """The size of each scaled column's gradient."""
        self.problem.progress.begin_pass()
        sums = self._unweighted.combination(weighted_residuals, self._columns.centre)[:, :-1]
        sums *= 2 * self._scale
        return np.abs(sums, out=sums)

    def follow(self, values: np.ndarray) -> Stretch:
        """Fits that had to go back fall behind, and keep what they are ahead by for later."""
        while not (count := min(len(fit.results) for fit in self._fits)):
            ahead = [values[len(fit.results) :][:VALUES_A_CHECK] for fit in self._fits]
            if not self._advance(
                [pair for pair in zip(self._fits, ahead, strict=True) if len(pair[1])]
            ):
                break
        done = Stretch.of([fit.results for fit in self._fits])
        for fit in self._fits:
            del fit.results[:count]
        return done

    def _candidates(self, fit: _Fit) -> np.ndarray:
        size, pulls = _SPARE_COLUMNS + 3 * len(fit.active.columns), fit.pulls.copy()
        pulls[fit.active.columns] = np.inf
        size = max(size, int(np.count_nonzero(pulls == np.inf)))
        return np.sort(np.argpartition(-pulls, min(size, len(pulls) - 1))[:size])

    def _advance(self, work: list[tuple[_Fit, np.ndarray]]) -> bool:
        """Returns False if too many columns are needed, or the kernel fails."""
        block, centre = self._block, self._columns.centre
        chosen = [self._candidates(fit) for fit, _ in work]
        places = np.unique(np.concatenate(chosen))
        if len(places) * block.n_rows > MOST_GATHERED or any(
            len(fit.active.columns) > MOST_ACTIVE for fit, _ in work
        ):
            return False
        X = block.transposed(places, centre, self._scale)
        weights = np.array([fit.weights for fit, _ in work])
        terms = Terms(*(each[places] for each in self._terms))

        def solve(i: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            (fit, values), level = work[i], self._middle(weights[i] @ self._y)
            data = Columns(X, self._y - level, weights[i], *np.zeros((2, len(X))))
            measure_columns(
                data, places.searchsorted(chosen[i]), centre is not None, CONSTANT_COLUMN
            )
            coefs, residuals = fit.active.follow(data, terms, places, chosen[i], values)
            return coefs, level - coefs @ data.means, residuals

        with serial_blas(len(X)):
            solved = threads.mapped(solve, range(len(work)), block.n_threads)
        if any(len(own[0]) < len(values) for own, (_, values) in zip(solved, work, strict=True)):
            return False
        pulls = self._pulls(np.vstack([w * own[2] for w, own in zip(weights, solved, strict=True)]))
        pulls -= self._rounding
        for (fit, values), own, results in zip(work, chosen, solved, strict=True):
            self._keep_what_holds(fit, values, own, pulls[: len(values)], places, results)
            pulls = pulls[len(values) :]
        return True

    def _keep_what_holds(
        self,
        fit: _Fit,
        values: np.ndarray,
        candidates: np.ndarray,
        pulls: np.ndarray,
        places: np.ndarray,
        results: tuple[np.ndarray, np.ndarray, np.ndarray],
    ) -> None:
        """Up to the first value at which a column that was no candidate should have entered."""
        with np.errstate(all="ignore"):
            pulls /= self._terms.l1 + np.outer(values, self._terms.direction)
        is_wrong = pulls > 1
        is_wrong[:, candidates] = False
        count = int(np.append(is_wrong.any(axis=1), True).argmax())
        fit.pulls = np.nan_to_num(pulls[min(count, len(values) - 1) :].max(axis=0))
        fit.pulls[is_wrong[count : count + 1].any(axis=0)] = np.inf
        if not count:  # then the candidates only grow, so it cannot go round in circles
            fit.pulls[candidates] = np.inf
        coefs, intercepts, residuals = (each[:count] for each in results)
        if fit is not self._fits[-1]:
            fit.results += list(residuals**2 @ fit.held_out / fit.held_out.sum())
            return
        point = np.zeros((count, len(self._scale) + 1))
        point[:, places], point[:, -1] = coefs * self._scale[places], intercepts
        fit.results += list(self._columns.params(point)[:, None])


class WideRidge(RowSpace):
    """X's principal components stand in for it. They are few, and not correlated."""

    def __init__(self, problem: Problem, ray: Ray, folds: Folds | None, tol: Tol) -> None:
        super().__init__(problem, ray, folds)
        products, block = self._products(), self._block
        with serial_blas(block.n_columns):
            sizes, turn = np.linalg.eigh(products)
        is_real = sizes > _KERNEL_ROUNDING * sizes[-1]
        self._to_rows = turn[:, is_real] / np.sqrt(sizes[is_real])
        source = with_other_columns(block, np.ascontiguousarray(self._to_rows * sizes[is_real]))
        own, plain = folds.of(source) if folds else None, Ray(Penalty(), "l2", 1.0)
        narrow = replace(problem, source=source, penalty=Penalty())
        self._narrow: Follower
        if problem.loss.is_squared:
            narrow.known_moments = own.take_moments() if own else None
            self._narrow = RidgeByMoments(narrow, plain, own)
        else:
            self._narrow = Stepwise(narrow, plain, own, tol)

    def follow(self, values: np.ndarray) -> Stretch:
        self._narrow.report = self.report
        narrow, losses = self._narrow.follow(values)
        with serial_blas(len(self._to_rows)):
            by_row = narrow.reshape(-1, narrow.shape[-1])[:, :-1] @ self._to_rows.T
        return Stretch(self._params(by_row, narrow[..., -1]), losses)
