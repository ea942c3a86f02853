"""Corners on many columns: solve exactly on a few, and let one pass say which are missing."""

from collections.abc import Generator
from itertools import islice

import numpy as np

from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Problem, Solve
from fastgd.solvers.state import Estimate
from fastgd.solvers.stopping import StoppingRule

_FEW_COLUMNS, _TALL = 256, 6  # the second is in rows for each column
_FIRST_SIZE = 64
_MAX_SIZE = 2560  # columns that take about a second to solve for
_INNER_STEPS, INNER_TOL = 100, 0.01  # the second is a share of the tolerance
_ROUGH = 1e-2  # of what the chosen columns seemed to have to gain
_FAR_OFF = 1e3  # tolerances
_GRADIENT_ROUNDING = 1e-28  # of the objective, as a gap


def is_squarish(problem: Problem) -> bool:
    """Or wider: so that a few passes, and copies of some columns, cost less than the moments."""
    source = problem.source
    n, d = source.n_rows, source.n_columns
    is_unknown = problem.known_moments is None or not problem.loss.is_squared
    return source.block is not None and (
        d > n or (d > _FEW_COLUMNS and _TALL * d > n and is_unknown)
    )


def working_sets(
    problem: Problem, solve: Solve, params: np.ndarray, rule: StoppingRule
) -> Generator[Estimate, None, np.ndarray]:
    """Returns the parameters that it has reached if too many columns turn out to be needed."""
    hessian = Preconditioner(problem, problem.spread, problem.curvature)
    here = problem.evaluate_start(hessian.point(params), hessian.centre)
    n, d = problem.source.n_rows, problem.source.n_columns
    most = min(_MAX_SIZE // problem.loss.n_scores, d // 2 if n > d else d - d // 4)
    size, chosen, inner = 0, np.arange(0), None
    while True:
        # How far each scaled gradient is past the penalty that holds its coefficient at zero.
        below, above = problem.penalty.slopes(here.point[:, :-1], here.gradient[:, :-1])
        excess = np.maximum(below, -above) * hessian.scale
        excess[:, ~hessian.varies], params = -np.inf, hessian.params(here.point)
        if inner is not None:
            # On the way to the optimum of the chosen columns, a gradient can move by this much.
            margin = 2 * np.sqrt(np.maximum(inner.gap, _GRADIENT_ROUNDING * here.objective))
            worst = np.delete(excess, chosen, axis=1).reshape(len(margin), -1).max(axis=1)
            gap = np.where(worst < -margin, inner.gap, np.inf)
            decrement = inner.decrement + np.maximum(worst, 0) ** 2 / 4
            yield problem.estimate(params, here.objective, gap, decrement)
        is_used = params[:, :-1].any(axis=0)
        n_used = int(is_used.sum())
        least = max(_FIRST_SIZE, n_used + n_used // 8, size + size // 16)
        if least > most:
            return params
        # More columns than rows would be collinear, which is far slower to factor.
        size = max(least, min(2 * n_used, n - n // 8, most))
        rank = np.where(is_used, -np.inf, -excess.max(axis=0))
        chosen = np.sort(np.argpartition(rank, size)[:size])
        own = np.append(chosen, d)
        # While many columns are still missing, an exact answer on these would be wasted.
        missed = (
            (np.maximum(excess[:, chosen], 0) ** 2).reshape(len(here.objective), -1).sum(axis=1)
        )
        rough = _ROUGH * missed / 4 * (missed > _FAR_OFF * rule.allowed(here.objective))
        for inner in islice(solve(problem.with_columns(chosen), params[:, own]), _INNER_STEPS):
            params[:, own] = inner.params
            is_exact = inner.gap <= INNER_TOL * rule.allowed(inner.objective)
            if (is_exact | (inner.decrement < rough)).all():
                break
        here = problem.evaluate(hessian.point(params), hessian.centre)
