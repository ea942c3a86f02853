"""The lasso on a wide or squarish table, by following its path down to the penalty.

At each of a few penalties it is solved on the columns that are likely to enter, and one pass then
says which others want to. Coordinate descent is quickest while it converges. Once it crawls, as on
correlated columns, an active set takes over.
"""

from collections.abc import Generator
from functools import partial

import numpy as np

from fastgd.kernels.active_set import Columns, Terms, measure_columns
from fastgd.kernels.blas import dots, product
from fastgd.kernels.coordinates import SweptColumns, sweep
from fastgd.solvers.active_sets import MOST_ACTIVE, MOST_GATHERED, ActiveSet
from fastgd.solvers.gaps import GradientBound
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import Estimate

_FALL = 0.35  # from one penalty to the next. With a steeper one, most that enter leave again.
_SPARE_COLUMNS = 150  # beside twice the active ones
_FEW_COLUMNS, _TALL = 256, 6  # with fewer, or more rows for each, the moments are quicker
_MAX_PASSES = 60
_CONSTANT = 1e-13  # of a column's variance: what rounding leaves of a constant one
_ROUGH, _EXACT = 2, 9  # digits to which each pull must match its penalty
# For each digit. An active set costs the square of its columns, so they earn more.
_LEAST_SWEEPS, _COLUMNS_A_SWEEP = 4, 30


def suits_wide_lasso(problem: Problem) -> bool:
    source, penalty = problem.source, problem.penalty
    n, d = source.n_rows, source.n_columns
    is_dense = source.block is not None and not source.is_sparse
    is_lasso = problem.loss.is_squared and bool(np.all(penalty.l1)) and not penalty.has_bounds
    is_wide = d > n or (d > _FEW_COLUMNS and _TALL * d > n and problem.known_moments is None)
    return is_dense and is_lasso and is_wide and source.n_targets == 1


def wide_lasso(problem: Problem) -> Generator[Estimate, None, np.ndarray]:
    """Returns the parameters that it has reached, if it cannot show that they are the optimum."""
    block, penalty = problem.source.block, problem.penalty
    assert block is not None
    columns = Preconditioner(problem, problem.spread, 1.0)
    scale = columns.varies / np.where(columns.varies, columns.spread, 1)
    terms = Terms(penalty.l2 * scale**2, 0 * scale, penalty.l1 * scale)
    here = problem.evaluate_start(problem.constant_model(), columns.centre)
    level, n = here.point[0, -1], block.n_rows
    shares = np.full(n, 1 / n) if block.weights is None else block.weights / n
    active, used, value, is_exact = None, np.arange(0), np.inf, True
    for _ in range(_MAX_PASSES):
        # The multiple of the penalty at which each column would enter.
        pulls = np.abs(here.gradient[0, :-1]) / penalty.l1 * columns.varies
        pulls[used] = np.minimum(pulls[used], value)
        if is_exact and (pulls <= 1 + 10.0**-_EXACT).all():
            break
        is_exact = value == 1
        value, coef = max(1.0, _FALL * min(value, pulls.max())), here.point[0, :-1]
        size = min(2 * len(used) + _SPARE_COLUMNS, len(pulls))
        size = min(size, int((pulls > value * _FALL).sum()) + len(used) + 1)
        if size * n > MOST_GATHERED or (active and len(used) > MOST_ACTIVE):
            break
        pulls[used] = np.inf
        places = np.sort(np.argpartition(-pulls, size - 1)[:size])
        X = block.transposed(places, columns.centre, scale)
        data = Columns(X, block.target - level, shares, *np.zeros((2, size)))
        measure_columns(data, np.arange(size), problem.fit_intercept, _CONSTANT)
        own, w = Terms(*(each[places] for each in terms)), coef[places] * columns.spread[places]
        if active or not _descend(data, own, value, _EXACT if is_exact else _ROUGH, w):
            active, is_exact = active or ActiveSet(), True
            coefs, _ = active.follow(data, own, places, places, np.array([value]))
            if not len(coefs):
                break
            (w,) = coefs
        point = np.zeros_like(here.point)
        point[0, places], point[0, -1] = w * scale[places], level - dots(w, data.means)
        here = problem.evaluate(point, columns.centre)
        used = places[w != 0] if active is None else active.columns
    gap = GradientBound(columns).at(here)
    yield problem.estimate(columns.params(here.point), here.objective, gap, gap)
    return columns.params(here.point)


def _descend(data: Columns, terms: Terms, value: float, digits: int, coef: np.ndarray) -> bool:
    """In place, a digit at a time. Returns whether it kept up its pace."""
    weighted, usable = data.weights * (data.y - product(coef, data.X)), np.flatnonzero(data.squares)
    swept = SweptColumns(data.X, data.weights, data.means, data.squares)
    run, allowed = partial(sweep, swept, terms.l2, value * terms.direction), _LEAST_SWEEPS
    for digit in range(1, digits + 1):
        enough = 10.0**-digit
        if digit <= _ROUGH or digit == digits:  # in between, few columns come or go
            run(usable, enough, 1, coef, weighted)
        allowed += _LEAST_SWEEPS + len(used := np.flatnonzero(coef)) // _COLUMNS_A_SWEEP
        allowed -= run(used, enough, allowed, coef, weighted)
        if not allowed:
            return False
    return True
