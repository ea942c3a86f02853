"""The lasso on many columns, by following its path down to the penalty.

At each of a few penalties it is solved on the columns that are likely to enter, and one pass then
says which others want to. Coordinate descent is quickest while it converges. Once it crawls, as on
correlated columns, an active set takes over; or, if X is sparse, another solver.
"""

from collections.abc import Generator
from functools import partial

import numpy as np

from fastgd.kernels import tiled
from fastgd.kernels.active_set import Columns, Terms, measure_columns
from fastgd.kernels.blas import dots, product, serial_blas
from fastgd.kernels.coordinates import SweptColumns, sweep
from fastgd.solvers.active_sets import MOST_ACTIVE, MOST_GATHERED, ActiveSet
from fastgd.solvers.gaps import GradientBound
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import Estimate
from fastgd.solvers.working_sets import is_squarish

_FALL = 0.35  # from one penalty to the next. With a steeper one, most that enter leave again.
_SPARE_COLUMNS = 150  # beside twice the active ones
_FEW_SPARSE_COLUMNS = 2048  # with fewer, the moments are quicker
_MAX_PASSES = 60
_CONSTANT = 1e-13  # of a column's variance: what rounding leaves of a constant one
_ROUGH, _EXACT = 2, 9  # digits to which each pull must match its penalty
# For each digit. An active set costs the square of its columns, so they earn more.
_LEAST_SWEEPS, _COLUMNS_A_SWEEP, _MOST_SWEEPS = 4, 30, 60
_WORTH_FACTORING = 150  # non-zero columns, whose last digits then cost less by Cholesky
_TRUSTED_PIVOT = 1e-3  # of the root of its diagonal entry


def suits_wide_lasso(problem: Problem) -> bool:
    source, penalty = problem.source, problem.penalty
    is_lasso = penalty.has_l1 and problem.loss.is_squared and source.n_targets == 1
    if not (is_lasso and source.is_in_main_memory):
        return False
    is_wide = is_squarish(problem)
    if source.is_sparse:
        is_wide = source.n_columns > _FEW_SPARSE_COLUMNS and not source.level_groups
    return is_wide and bool(np.all(penalty.l1)) and not penalty.has_bounds


def wide_lasso(problem: Problem) -> Generator[Estimate, None, np.ndarray]:
    """Returns the parameters that it has reached, if it cannot show that they are the optimum."""
    columns, l1 = Preconditioner(problem, problem.spread, 1.0), problem.penalty.l1
    here = problem.evaluate_start(problem.constant_model(), columns.centre)
    stages = (_SparseStages if problem.source.is_sparse else _DenseStages)(columns)
    value, is_exact = np.inf, True
    for _ in range(_MAX_PASSES):
        # The multiple of the penalty at which each column would enter.
        pulls, used = np.abs(here.gradient[0, :-1]) / l1 * columns.varies, stages.used
        pulls[used] = np.minimum(pulls[used], value)
        if is_exact and (pulls <= 1 + 10.0**-_EXACT).all():
            break
        is_exact, value = value == 1, max(1.0, _FALL * min(value, pulls.max()))
        pulls[used] = np.inf
        places = np.flatnonzero(pulls > value * _FALL)
        if len(places) > (size := stages.growth * len(used) + _SPARE_COLUMNS):
            places = np.sort(places[np.argpartition(-pulls[places], size)[:size]])
        point = stages.solve(places, value, _EXACT if is_exact else _ROUGH, here.point[0])
        if point is None:
            break
        here, is_exact = problem.evaluate(point, columns.centre), is_exact or stages.is_exact
    slope = problem.parameter_penalty.least_slope(here.point, here.gradient)
    gap, params = GradientBound(columns).by_tangent(here, slope), columns.params(here.point)
    yield problem.estimate(params, here.objective, gap, gap)
    return params


class _Stages:
    """Solves on some columns at a multiple of the penalty, and keeps what the next stage needs."""

    growth = 2
    is_exact = False
    """Whether it ignores the digits that it is asked for, and finds them all."""

    def __init__(self, columns: Preconditioner) -> None:
        problem, self._columns, self.used = columns.problem, columns, np.arange(0)
        assert problem.source.block is not None
        self._block = problem.source.block
        self._level = problem.constant_model()[0, -1]
        self._y = self._block.target - self._level
        self._shares = self._block.shares()

    def _point(self, places: np.ndarray, coef: np.ndarray, shift: float = 0.0) -> np.ndarray:
        point, self.used = np.zeros((1, self._block.n_columns + 1)), places[coef != 0]
        point[0, places], point[0, -1] = coef, self._level - shift
        return point


class _SparseStages(_Stages):
    growth = 8  # rare columns cost little, and thousands of them may enter

    def solve(
        self, places: np.ndarray, value: float, digits: int, start: np.ndarray
    ) -> np.ndarray | None:
        columns, X = self._columns, self._block.with_columns(places).by_columns()
        own, coef = columns.problem.penalty.of_columns(places), start[places]
        means = columns.mean[places] * columns.problem.fit_intercept
        data = SweptColumns(
            (X.data, X.indices, X.indptr), self._shares, means, columns.spread[places] ** 2
        )
        l2, l1 = np.full(len(places), own.l2), np.full(len(places), value * own.l1)
        weighted = self._shares * (self._y - coef @ X)
        is_done = _descend(data, l2, l1, range(1, digits + 1), coef, weighted)
        return self._point(places, coef) if is_done else None


class _DenseStages(_Stages):
    """Their copies of columns are standardised."""

    _active: ActiveSet | None = None

    def solve(
        self, places: np.ndarray, value: float, digits: int, start: np.ndarray
    ) -> np.ndarray | None:
        columns, size, problem = self._columns, len(places), self._columns.problem
        if size * len(self._y) > MOST_GATHERED or (self._active and len(self.used) > MOST_ACTIVE):
            return None
        scale = columns.standardizing
        X, unit = self._block.transposed(places, columns.centre, scale), scale[places]
        data = Columns(X, self._y, self._shares, *np.zeros((2, size)))
        measure_columns(data, np.arange(size), problem.fit_intercept, _CONSTANT)
        own, w = problem.penalty.of_columns(places), start[places] / unit
        terms = Terms(own.l2 * unit**2, 0 * unit, own.l1 * unit)
        if self._active or not self._by_sweeps(data, terms.l2, value * terms.direction, digits, w):
            self._active, self.is_exact = self._active or ActiveSet(), True
            coefs, _ = self._active.follow(data, terms, places, places, np.array([value]))
            if not len(coefs):
                return None
            (w,) = coefs
        point = self._point(places, w * unit, float(dots(w, data.means)))
        self.used = self._active.columns if self._active else self.used
        return point

    def _by_sweeps(
        self, data: Columns, l2: np.ndarray, l1: np.ndarray, digits: int, w: np.ndarray
    ) -> bool:
        swept = SweptColumns(data.X, data.weights, data.means, data.squares)

        def descend(digits: range) -> bool:
            return _descend(swept, l2, l1, digits, w, data.weights * (data.y - product(w, data.X)))

        if digits == _ROUGH or np.count_nonzero(w) < _WORTH_FACTORING:
            return descend(range(1, digits + 1))
        if not descend(range(1, _ROUGH + 2)):
            return False
        _step_on_face(data, l2, l1, w, self._block.n_threads)
        return descend(range(_ROUGH + 1, digits + 1))


def _descend(
    data: SweptColumns,
    l2: np.ndarray,
    l1: np.ndarray,
    digits: range,
    coef: np.ndarray,
    weighted: np.ndarray,
) -> bool:
    """In place, a digit at a time. Returns whether it kept up its pace."""
    run, usable, allowed = partial(sweep, data, l2, l1), np.flatnonzero(data.squares), _LEAST_SWEEPS
    for digit in digits:
        enough = 10.0**-digit
        if digit - digits[0] < _ROUGH or digit == digits[-1]:  # in between, few columns come or go
            run(usable, enough, 1, coef, weighted)
        used = np.flatnonzero(coef)
        allowed += min(_LEAST_SWEEPS + len(used) // _COLUMNS_A_SWEEP, _MOST_SWEEPS)
        allowed -= run(used, enough, allowed, coef, weighted)
        if not allowed:
            return False
    return True


def _step_on_face(
    data: Columns, l2: np.ndarray, l1: np.ndarray, w: np.ndarray, n_threads: int
) -> None:
    """Newton's step on the non-zero columns, in place, if they can be factored."""
    from scipy.linalg import cho_solve

    used, roots = np.flatnonzero(w), np.sqrt(data.weights)
    rows, gram = data.X[used], np.diag(l2[used])
    rows *= roots
    tiled.add_gram(gram, rows, n_threads)
    if tiled.cholesky(gram, n_threads) and gram.diagonal().min() > _TRUSTED_PIVOT:
        with serial_blas(len(rows)):
            pull = rows @ (roots * data.y) - l1[used] * np.sign(w[used]) / 2
            w[used] = cho_solve((gram.T, False), pull, check_finite=False)
