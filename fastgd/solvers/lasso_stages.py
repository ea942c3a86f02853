"""Solving for some of the columns, at a multiple of the l1 penalty.

Coordinate descent is quickest while it converges. Once it crawls, as on correlated columns, an
active set takes over for a dense least squares. Other problems are left to other solvers.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fastgd.kernels.active_set import Columns, Terms, measure_columns
from fastgd.kernels.blas import dots, product
from fastgd.kernels.coordinates import SweptColumns
from fastgd.solvers.active_sets import CONSTANT_COLUMN, MOST_ACTIVE, MOST_GATHERED, ActiveSet
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.sweeps import ROUGH, Sweeps
from fastgd.solvers.working_sets import is_squarish

_MOST_NEWTON_STEPS, _MOST_HALVINGS = 20, 8
_NEWTON_GAIN = 2.0  # times the digits, which is all that one of its steps can deliver
_NEWTON_PATIENCE = 10  # as no active set stands ready to take over
_VALUE_ROUNDING = 1e-13  # of the objective
_DAMPING, _FADE = 0.1, 0.3  # for a loss with straight parts: at first, and from step to step


class Stages(ABC):
    """It keeps what the next stage needs."""

    growth = 2
    """How many times the non-zero columns it should be given."""

    def __init__(self, columns: Preconditioner, start: np.ndarray) -> None:
        problem, self._columns, self.used = columns.problem, columns, np.flatnonzero(start[:-1])
        assert problem.source.block is not None
        self._problem, self._block = problem, problem.source.block
        self._shares, self._level = self._block.shares(), problem.constant_model()[0, -1]

    @property
    def is_exact(self) -> bool:
        """Whether it ignores the digits that it is asked for, and finds them all."""
        return False

    @abstractmethod
    def solve(
        self, places: np.ndarray, value: float, digits: int, start: np.ndarray
    ) -> np.ndarray | None:
        """The new point; or None, if some other solver would be quicker."""

    def _point(self, places: np.ndarray, coef: np.ndarray, level: float) -> np.ndarray:
        point, self.used = np.zeros((1, self._block.n_columns + 1)), places[coef != 0]
        point[0, places], point[0, -1] = coef, level
        return point


class SparseStages(Stages):
    growth = 8  # rare columns cost little, and thousands of them may enter

    def solve(
        self, places: np.ndarray, value: float, digits: int, start: np.ndarray
    ) -> np.ndarray | None:
        columns, X = self._columns, self._block.with_columns(places).by_columns()
        own, coef = self._problem.penalty.of_columns(places), start[places]
        means = columns.mean[places] * self._problem.fit_intercept
        data = SweptColumns(
            (X.data, X.indices, X.indptr), self._shares, means, columns.spread[places] ** 2
        )
        l2, l1 = np.full(len(places), own.l2), np.full(len(places), value * own.l1)
        weighted = self._shares * (self._block.target - self._level - coef @ X)
        if Sweeps(data, l2, l1, coef, weighted, 1).descend(digits) is None:
            return None
        return self._point(places, coef, self._level)


class _Copy(NamedTuple):
    """Standardised columns as rows, with their coefficients and penalties in those units."""

    X: np.ndarray
    unit: np.ndarray
    coef: np.ndarray
    l2: np.ndarray
    l1: np.ndarray


class _OnCopies(Stages):
    def _copy(self, places: np.ndarray, value: float, start: np.ndarray) -> _Copy | None:
        if len(places) * self._block.n_rows > MOST_GATHERED:
            return None
        scale, own = self._columns.standardizing, self._problem.penalty.of_columns(places)
        X, unit = self._block.transposed(places, self._columns.centre, scale), scale[places]
        return _Copy(X, unit, start[places] / unit, own.l2 * unit**2, value * own.l1 * unit)

    def _measured(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Columns:
        data = Columns(X, y, weights, *np.zeros((2, len(X))))
        measure_columns(data, np.arange(len(X)), self._problem.fit_intercept, CONSTANT_COLUMN)
        return data

    def _sweeps(self, data: Columns, *rest: np.ndarray) -> Sweeps:
        return Sweeps._make([SweptColumns(data.X, *data[2:]), *rest, self._block.n_threads])


class DenseStages(_OnCopies):
    _active: ActiveSet | None = None

    @property
    def is_exact(self) -> bool:
        return self._active is not None

    def solve(
        self, places: np.ndarray, value: float, digits: int, start: np.ndarray
    ) -> np.ndarray | None:
        if self._active and len(self.used) > MOST_ACTIVE:
            return None
        if (copy := self._copy(places, value, start)) is None:
            return None
        X, unit, coef, l2, l1 = copy
        data = self._measured(X, self._block.target - self._level, self._shares)
        if self._active is None:
            weighted = self._shares * (data.y - product(coef, X))
            if self._sweeps(data, l2, l1, coef, weighted).descend(digits) is None:
                if not is_squarish(self._problem):
                    return None
                self._active = ActiveSet()
        if self._active:
            coefs, _ = self._active.follow(data, Terms(l2, l1, l1), places, places, np.zeros(1))
            if not len(coefs):
                return None
            (coef,) = coefs
        point = self._point(places, coef * unit, self._level - float(dots(coef, data.means)))
        self.used = self._active.columns if self._active else self.used
        return point


class NewtonStages(_OnCopies):
    """Any other smooth loss, each of whose Newton steps is a weighted lasso."""

    def solve(
        self, places: np.ndarray, value: float, digits: int, start: np.ndarray
    ) -> np.ndarray | None:
        if (copy := self._copy(places, value, start)) is None:
            return None
        (X, unit, coef, l2, l1), problem, y = copy, self._problem, self._block.target
        level, offset = start[-1], 0 if self._block.offset is None else self._block.offset[0]
        scores = product(coef, X) + level + offset

        def measure(scores: np.ndarray, coef: np.ndarray) -> tuple[float, np.ndarray]:
            values, slopes = problem.loss.value_and_derivative(scores, y)
            penalty = dots(coef, l2 * coef) + dots(np.abs(coef), l1)
            return float(dots(values, self._shares) + penalty), slopes

        objective, slopes = measure(scores, coef)
        for count in range(_MOST_NEWTON_STEPS):
            damping = _DAMPING * _FADE**count * bool(problem.loss.least_damping)
            weights = problem.expansion(start, None, damping).curvatures(scores, y) * self._shares
            total, end = weights.sum(), coef.copy()
            data, weighted = self._measured(X, y, weights / total), self._shares * slopes / -total
            sweeps = self._sweeps(data, l2 * (2 / total), l1 * (2 / total), end, weighted)
            if (began := sweeps.descend(digits, _NEWTON_GAIN, _NEWTON_PATIENCE)) is None:
                return None
            step, shift = end - coef, weighted.sum() * problem.fit_intercept
            moves = product(step, X) + shift
            for length in 0.5 ** np.arange(_MOST_HALVINGS):
                trial, slopes = measure(scores + length * moves, coef + length * step)
                if trial <= objective * (1 + _VALUE_ROUNDING):
                    break
            else:
                return None
            objective, scores = trial, scores + length * moves
            coef, level = coef + length * step, level + length * shift
            if began >= (digits if digits > ROUGH else digits - 1):
                return self._point(places, coef * unit, level)
        return None
