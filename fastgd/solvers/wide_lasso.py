"""An l1 penalty on many columns, by following its path down to the penalty.

At each of a few penalties it is solved on the columns that are likely to enter, and one pass then
says which others want to.
"""

import math

import numpy as np

from fastgd.kernels.blas import serial_blas
from fastgd.solvers.gaps import GradientBound
from fastgd.solvers.lasso_stages import DenseStages, NewtonStages, SparseStages, Stages
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import Estimate
from fastgd.solvers.stopping import StoppingRule
from fastgd.solvers.sweeps import EXACT, ROUGH
from fastgd.solvers.working_sets import is_squarish

_FALL = 0.35  # from one penalty to the next. With a steeper one, most that enter leave again.
_NEAR = 0.5  # after a fall that is no steeper, few columns are missing, so all digits are worth it
# Of the penalty: the pulls from which columns are likely to enter, on the way and at the end.
_LIKELY, _LIKELY_AT_THE_END = 0.7, 0.85
_SPARE_COLUMNS = 150  # beside twice the active ones
# Moments are quicker below these: sparse columns, unless the moments cost that many passes; and
# barely correlated dense ones, for one solve by the moments and for each of Newton's steps.
_FEW_SPARSE_COLUMNS, _DEAR_MOMENTS = 2048, 100
_FEW_COLUMNS, _FEW_FOR_NEWTON = 256, 64
_TALL = 32  # rows for each column, from which on copies of columns cost too much
_PASSES_TO_SWEEP = 75  # over the non-zero columns, that all stages together cost as much as
_NEARLY_ALL = 0.8  # of the columns
_ON_THE_WAY = 1  # digits, at a penalty that only leads to the next
_MAX_PASSES = 60


def suits_wide_lasso(problem: Problem) -> bool:
    source, penalty, loss = problem.source, problem.penalty, problem.loss
    if not (penalty.has_l1 and source.is_in_main_memory) or penalty.has_bounds or loss.has_corner:
        return False
    if source.n_targets * loss.n_scores > 1 or not np.all(penalty.l1):
        return False
    n, d = source.n_rows, source.n_columns
    if source.is_sparse:
        is_wide = d > _FEW_SPARSE_COLUMNS or source.moments_cost > _DEAR_MOMENTS
        return loss.is_squared and is_wide and not (source.level_groups or problem.known_moments)
    if loss.is_squared and (is_squarish(problem) or problem.known_moments):
        return is_squarish(problem)
    is_wide = d > (_FEW_COLUMNS if loss.is_squared else _FEW_FOR_NEWTON) and n < _TALL * d
    return is_wide and problem.is_barely_correlated


def _stages(problem: Problem) -> type[Stages]:
    if problem.source.is_sparse:
        return SparseStages
    return DenseStages if problem.loss.is_squared else NewtonStages


def _worth_the_moments(problem: Problem) -> float:
    """The number of non-zero coefficients from which they are quicker than sweeps."""
    source = problem.source
    if source.is_sparse or not problem.loss.is_squared or source.n_rows < 2 * source.n_columns:
        return np.inf
    return source.n_columns * min(_NEARLY_ALL, source.moments_cost / _PASSES_TO_SWEEP)


def _strongest(pulls: np.ndarray, least: float, size: int) -> np.ndarray:
    places = np.flatnonzero(pulls > least)
    if len(places) <= size:
        return places
    return np.sort(places[np.argpartition(-pulls[places], size)[:size]])


def wide_lasso(problem: Problem, params: np.ndarray, rule: StoppingRule) -> Estimate | None:
    """The optimum, or as far as it got. None if it has taken the moments, as they are quicker."""
    columns, l1 = Preconditioner(problem, problem.spread, problem.curvature), problem.penalty.l1
    is_warm = bool(params[:, :-1].any())
    here = problem.evaluate_start(
        columns.point(params) if is_warm else problem.constant_model(), columns.centre
    )
    # The gap is about the objective times the share by which the pulls miss.
    digits = min(EXACT, max(ROUGH, -round(math.log10(rule.share * rule.share_allowed))) + 1)
    stages, most_used = _stages(problem)(columns, here.point[0]), _worth_the_moments(problem)
    value, is_exact = np.inf, problem.loss.is_squared and not is_warm
    for _ in range(_MAX_PASSES):
        # The multiple of the penalty at which each column would enter.
        pulls, used = np.abs(here.gradient[0, :-1]) / l1 * columns.varies, stages.used
        pulls[used] = np.minimum(pulls[used], value)
        if is_exact and (pulls <= 1 + 10.0**-digits).all():
            break
        value = min(value, pulls.max())
        is_exact, value = value * _NEAR <= 1, max(1.0, _FALL * value)
        pulls[used] = np.inf
        likely = value * (_LIKELY_AT_THE_END if is_exact else _LIKELY)
        places = _strongest(pulls, likely, stages.growth * len(used) + _SPARE_COLUMNS)
        if (pulls > 1).sum() > most_used and len(places) > most_used / 2:
            problem.moments()
            return None
        wanted = digits if is_exact else ROUGH if value == 1 else _ON_THE_WAY
        with serial_blas(problem.source.n_rows):  # once, for its many small products
            point = stages.solve(places, value, wanted, here.point[0])
        if point is None:
            break
        here, is_exact = problem.evaluate(point, columns.centre), is_exact or stages.is_exact
    slope = problem.parameter_penalty.least_slope(here.point, here.gradient)
    gap, params = GradientBound(columns).by_tangent(here, slope), columns.params(here.point)
    return problem.estimate(params, here.objective, gap, gap)
