"""The range of penalties that is worth trying, from the data."""

import numpy as np

from fastgd.solvers.batch import solved
from fastgd.solvers.paths.base import Ray
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import Tol

_TALL_RANGE, _WIDE_RANGE = 1e-4, 1e-2  # of a lasso's values. Wide rows are then fitted exactly.
_STRONG, _WEAK = 100, 0.01  # times a curvature: an l2 that decides, and one that is hardly felt
_NULL_TOL = 1e-12
_ABOVE = 1 + 1e-5  # keeps that tolerance from letting a column in at the first value


def value_range(problem: Problem, ray: Ray, condition: float) -> tuple[float, float]:
    """The greatest and the least. `condition` is that of the columns' correlations, if known."""
    source, columns = problem.source, Preconditioner(problem, problem.spread, problem.curvature)
    direction = np.broadcast_to(ray.direction, source.n_columns)
    if not (is_used := columns.varies & (direction > 0)).any():
        return 1.0, _TALL_RANGE
    width = source.n_columns / source.n_rows
    if ray.term == "l2":
        curvatures = problem.curvature * columns.spread[is_used] ** 2 / direction[is_used]
        # The rarest of a million words need not be freed of the penalty.
        least = curvatures.mean() if source.is_sparse else curvatures.min()
        weakest = min(_WEAK, width / 10, _WEAK * source.n_columns / condition)
        return _STRONG * curvatures.max() * max(1, width), least * weakest
    moments = problem.known_moments if problem.loss.is_squared else None
    gradient = problem.evaluate(
        _null_model(problem, ray, columns), columns.centre, moments
    ).gradient
    pulls = np.abs(gradient[:, :-1]).max(axis=0)[is_used] / direction[is_used]
    # No column can pull harder than this, and one that has a part in a weak direction pulls less.
    reach = np.sqrt(problem.curvature * problem.constant_loss.max())
    reaches = 2 * reach * columns.spread[is_used] / direction[is_used]
    top = _ABOVE * float(pulls.max()) or float(reaches.max()) or 1.0
    if width > 1 or source.is_sparse:
        return top, top * (_WIDE_RANGE if width > 1 else _TALL_RANGE)
    return top, min(top * _TALL_RANGE, _WEAK * reaches.min() / np.sqrt(condition) or np.inf)


def _null_model(problem: Problem, ray: Ray, columns: Preconditioner) -> np.ndarray:
    """The point that is best while every column on the path is held at zero."""
    fixed, start = ray.fixed, problem.constant_model()
    if problem.loss.is_squared and np.all(ray.direction) and not fixed.has_bounds:
        return start
    null = problem.with_penalty(ray.at_infinity(problem.source.n_columns))
    tol: Tol = "auto" if problem.loss.has_corner else _NULL_TOL
    return columns.point(solved(null, columns.params(start), tol).params)
