"""The hinge loss on wide, square or sparse rows, by way of its dual, which has no corner to round.

The intercept has no penalty, so the classes' duals must balance. It is the multiplier of that
constraint, and moves by the imbalance after each sweep.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fastgd.blocks.host import HostBlock
from fastgd.kernels.blas import dots
from fastgd.kernels.dual import dual_sweep
from fastgd.kernels.rows import SparseRows
from fastgd.losses.hinge import Hinge
from fastgd.solvers.local_hessian import FEW_PARAMETERS
from fastgd.solvers.problem import Problem, moved
from fastgd.solvers.row_space import SQUARE, square_stand_in
from fastgd.solvers.state import Estimate

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BALANCING = 0.5  # of the imbalance. A sweep does not settle the duals, so all of it can overshoot.
_SWEEPS_AN_EPOCH = 10  # of all rows, or their worth. Judging an epoch takes two passes.
_UPKEEP = 50  # a sweep costs at least one row in this many, however few it visits
_MOST_EPOCHS = 200  # it crawls on raw columns that are alike, where rounding the corner does not
_INTERCEPT_SHARE = 0.01  # of a typical row's size: more would tie all rows together
_FAR = 0.3  # times the last sweep's worst shortfall: a row so far on its dual's side sits out


def suits_dual_ascent(problem: Problem) -> bool:
    source, penalty = problem.source, problem.penalty
    if not (problem.loss == Hinge() and source.is_in_main_memory and penalty.is_ridge):
        return False
    assert source.block is not None
    n, d = source.n_rows, source.n_columns
    if d <= FEW_PARAMETERS or source.block.offset is not None:
        return False
    return source.is_sparse or d > n or (SQUARE * d > n and problem.is_barely_correlated)


def _rows(block: HostBlock, centre: np.ndarray | None, unit: np.ndarray) -> "csr_array | None":
    """In units where the penalty is ½‖w‖². The dual needs only their products with each other."""
    from scipy.sparse import csr_array

    if isinstance(X := block.X, np.ndarray):
        if (lower := square_stand_in(block, centre, unit)) is None:
            return None
        is_stored, n = np.tri(len(lower), dtype=bool), len(lower)
        columns = np.broadcast_to(np.arange(n, dtype=np.int32), (n, n))[is_stored]
        return csr_array((lower[is_stored], columns, np.arange(n + 1).cumsum()))
    X = csr_array(X)
    return csr_array((X.data * unit[X.indices], X.indices, X.indptr), X.shape)


def dual_ascent(problem: Problem) -> Iterator[Estimate]:
    from scipy.sparse import csr_array

    block, is_sparse = problem.source.block, problem.source.is_sparse
    assert isinstance(block, HostBlock)
    n, y, unweighted = block.n_rows, block.target.astype(np.float64), block.with_weights(None)
    centre = problem.spread.mean if problem.fit_intercept and not is_sparse else None
    unit = np.full(block.n_columns, 0.5 / problem.penalty.l2) ** 0.5
    if (X := _rows(block, centre, unit)) is None:
        return
    d = X.shape[1]
    sizes = csr_array((X.data**2, X.indices, X.indptr), X.shape) @ np.ones(d)
    problem.require_finite(sizes)
    bias = _INTERCEPT_SHARE * float(np.median(sizes)) * problem.fit_intercept
    sizes = np.maximum(sizes + bias, np.finfo(float).tiny)
    rows = SparseRows((X.data, X.indices, X.indptr), y, block.shares())
    duals, params, rng = np.zeros(n), np.zeros(d + 1), np.random.default_rng(0)
    for _ in range(_MOST_EPOCHS):
        order, far, n_visits = np.arange(n), np.inf, 0
        while len(order) and n_visits < _SWEEPS_AN_EPOCH * n:
            rng.shuffle(order)
            n_kept, worst = dual_sweep(rows, order, sizes, bias, far, duals, params)
            params[-1] += _BALANCING * bias * dots(duals, y)
            n_visits += len(order) + n // _UPKEEP
            order, far = order[:n_kept], _FAR * worst
        if is_sparse:
            coef = params[:-1] * unit
        else:
            coef = unweighted.combination((duals * y)[None], centre)[0, :-1] * unit**2
        here = _best_multiple(problem, block, np.append(coef, params[-1])[None], centre)
        feasible = _balanced(duals, y) if problem.fit_intercept else duals
        bound = feasible.sum() - ((X.T @ (feasible * y)) ** 2).sum() / 2
        yield here._replace(gap=here.objective - bound, decrement=here.objective - bound)


def _best_multiple(
    problem: Problem, block: HostBlock, point: np.ndarray, centre: np.ndarray | None
) -> Estimate:
    """Under a weak penalty, rows just short of the margin cost far more than clearing them does."""
    problem.progress.begin_pass()
    margins, shares = block.target * block.scores_at(point, centre)[0], block.shares()
    short = np.flatnonzero(margins < 1)
    short = short[np.argsort(margins[short])]
    # At the multiple that clears a row, the loss still falls by it and by all those below it.
    falls = np.cumsum(shares[short] * margins[short]) * margins[short]
    cleared = margins[short][(falls > 2 * problem.penalty_of(point)) & (margins[short] > 0)]
    times = 1 / cleared.min(initial=1)
    loss = dots(np.maximum(1 - times * margins, 0), shares)
    return problem.estimate_at(moved(times * point, centre, -1), np.array([loss]))


def _balanced(duals: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The heavier class is scaled down to the other."""
    sides = (y > 0).astype(np.intp)
    totals = np.bincount(sides, duals, 2)
    return duals * (totals.min() / np.where(totals > 0, totals, 1))[sides]
