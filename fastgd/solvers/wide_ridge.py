"""Ridge regression with more columns than rows, whose optimum is a combination of the rows.

Let Z be the centred rows, scaled so that the penalty is λ‖w‖², and r the residuals. The optimum is
`w = Zᵀα`, where `(ZZᵀ + λ)·α = y`. For any α the duality gap is `‖r − λα‖²`. That is measured
against the rows, so it holds however much the products ZZᵀ have lost to rounding.
"""

from collections.abc import Iterator

import numpy as np

from fastgd.blocks.base import Block
from fastgd.blocks.moments import in_strips
from fastgd.kernels import tiled
from fastgd.kernels.blas import dots, serial_blas
from fastgd.solvers.gaps import l2_bounds_the_gap
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import Estimate
from fastgd.solvers.stopping import BATCH_TOL

_FEW_COLUMNS = 64  # whose moments are quicker to take than anything else
_NEARLY_SQUARE = 0.8  # columns for each row, at which this costs what the moments do
_ROWS_A_PASS = 45  # the products of this many rows with all others take as long as a pass
_MAX_REFINEMENTS = 12
_ENOUGH = 1e-20  # of the objective, which leaves the coefficients ten digits
_PERFECT_FIT = 1e-22  # of y's variance
_TRUSTED_PIVOT = 1e-9  # of its diagonal entry. With no l2, a row that adds less may add only noise.
_MOST_CANCELLATION = 1e18  # of ZZᵀ's trace over λ. Past it, w strays from Zᵀα by its rounding.
_ALIKE = 1e4  # the most that columns' curvatures may differ, for one scale to serve them all


def suits_wide_ridge(problem: Problem) -> bool:
    source, penalty = problem.source, problem.penalty
    least = max(_FEW_COLUMNS, source.n_rows * (_NEARLY_SQUARE if penalty.has_l2 else 1))
    if source.n_columns <= least or source.is_sparse or not source.is_in_main_memory:
        return False
    return problem.is_quadratic and penalty.is_ridge == penalty.has_l2


def passes_to_solve(problem: Problem) -> float:
    source = problem.source
    return source.n_rows / _ROWS_A_PASS * (1 + source.n_rows / source.n_columns / 2)


def within_the_rows(problem: Problem) -> Preconditioner | None:
    """Scales under which conjugate gradients only combine the rows; if they are good ones.

    Standardising would lead out of the rows' span, where only l2 slowly pulls the steps back.
    """
    hessian = Preconditioner(problem, problem.spread, 1.0)
    if problem.penalty.has_l2 and hessian.varies.any():
        ratios = (hessian.spread**2 / problem.penalty.l2 + 1)[hessian.varies]
        if ratios.max() > _ALIKE * ratios.min():
            return None
        hessian.scale = hessian.varies / np.sqrt(problem.penalty.l2 * ratios.mean())
        return hessian if l2_bounds_the_gap(hessian) else None
    return hessian


def row_products(block: Block, centre: np.ndarray | None, scale: np.ndarray) -> np.ndarray:
    """Of the centred, scaled rows with each other, as a lower triangle."""
    products = np.zeros((block.n_rows,) * 2)
    for _, strip in block.strips(centre, scale):
        tiled.add_gram(products, strip.T, block.n_threads)
        del strip  # so that the next can have its memory
    return products


def wide_ridge(problem: Problem) -> Iterator[Estimate]:
    """The optimum, unless rounding keeps it out of reach. With no l2 it has the least norm."""
    from scipy.linalg import cho_solve

    block, columns = problem.source.block, Preconditioner(problem, problem.spread, 1.0)
    assert block is not None
    problem.require_finite(problem.constant_loss)
    ridge, n, centre = float(problem.penalty.has_l2), block.n_rows, columns.centre
    unit = columns.varies / np.sqrt(problem.penalty.l2) if ridge else columns.scale
    shares = block.shares()
    roots, unweighted = np.sqrt(shares), block.with_weights(None)
    problem.progress.begin_pass()
    lower = _factor(row_products(block, centre, unit), roots, ridge, problem)
    if lower is None:
        return
    point, duals = problem.constant_model(), np.zeros((block.n_targets, n))
    residuals, best = (block.Y - point[:, -1:]) * roots, None
    for _ in range(_MAX_REFINEMENTS):
        with serial_blas(n):
            step = cho_solve((lower.T, False), (residuals - ridge * duals).T, check_finite=False).T
        step -= problem.fit_intercept * dots(step, roots)[:, None] * roots
        duals += step
        problem.progress.begin_pass()
        point[:, :-1] += unweighted.combination(step * roots, centre)[:, :-1] * unit**2
        residuals = block.Y - block.scores_at(point, centre, with_offset=True)
        point[:, -1] += (level := problem.fit_intercept * dots(residuals, shares))
        residuals = (residuals - level[:, None]) * roots
        objective = dots(residuals, residuals) + problem.penalty_of(point)
        gap = dots(residuals - ridge * duals, residuals - ridge * duals)
        if best is not None and not (gap < best.gap / 4).any():
            break
        best = problem.estimate(columns.params(point), objective, gap, gap)
        if (gap <= np.maximum(_ENOUGH * objective, _PERFECT_FIT * problem.constant_loss)).all():
            break
    assert best is not None
    least = _PERFECT_FIT * problem.constant_loss + problem.rounding
    if (best.gap <= np.maximum(BATCH_TOL * best.objective, least)).all():
        yield best


def _factor(
    products: np.ndarray, roots: np.ndarray, ridge: float, problem: Problem
) -> np.ndarray | None:
    """Of the weighted products, in place. `roots` are those of the rows' shares of the weight."""
    products *= roots
    products *= roots[:, None]
    if not (trace := products.trace()) < _MOST_CANCELLATION:
        return None
    if problem.fit_intercept:  # centred rows add up to nothing, so that direction needs some size
        for rows in in_strips(0, len(roots), len(roots)):
            products[rows] += np.outer(roots[rows] * (trace / len(roots)), roots)
    diagonal = products.diagonal() + np.where(roots > 0, ridge, 1.0)
    np.fill_diagonal(products, diagonal)
    if not tiled.cholesky(products, problem.source.n_threads):
        return None
    is_sound = ridge or (products.diagonal() ** 2 > _TRUSTED_PIVOT * diagonal).all()
    return products if is_sound else None
