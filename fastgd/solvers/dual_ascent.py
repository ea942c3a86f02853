"""The hinge loss on wide or sparse rows, by way of its dual, which has no corner to round.

The intercept has no penalty, so the classes' duals must balance. It is the multiplier of that
constraint, and moves by the imbalance after each sweep.
"""

from collections.abc import Iterator

import numpy as np

from fastgd.blocks.host import HostBlock
from fastgd.kernels.blas import dots
from fastgd.kernels.dual import dual_sweep
from fastgd.kernels.rows import SparseRows
from fastgd.losses.hinge import Hinge
from fastgd.solvers.local_hessian import FEW_PARAMETERS
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import Estimate

_SWEEPS_AN_EPOCH = 10  # of all rows, or their worth. Judging an epoch takes two passes.
_UPKEEP = 50  # a sweep costs at least one row in this many, however few it visits
_MOST_EPOCHS = 200  # it crawls on raw columns that are alike, where rounding the corner does not
_INTERCEPT_SHARE = 0.02  # of a typical row's size: more would tie all rows together
_FAR = 0.3  # times the last sweep's worst shortfall: a row so far on its dual's side sits out


def suits_dual_ascent(problem: Problem) -> bool:
    source, penalty = problem.source, problem.penalty
    return (
        problem.loss == Hinge()
        and source.is_in_main_memory
        and (source.is_sparse or source.n_columns > source.n_rows)
        and source.n_columns > FEW_PARAMETERS
        and penalty.is_ridge
    )


def dual_ascent(problem: Problem) -> Iterator[Estimate]:
    from scipy.sparse import csr_array

    block = problem.source.block
    assert isinstance(block, HostBlock)
    (n, d), y = block.X.shape, block.target.astype(np.float64)
    is_centred = problem.fit_intercept and isinstance(block.X, np.ndarray)
    centre = problem.spread.mean if is_centred else np.zeros(d)
    X = csr_array(block.X - centre if is_centred else block.X)
    unit = np.full(d, 0.5 / problem.penalty.l2) ** 0.5  # in which the penalty is ½‖w‖²
    X = csr_array((X.data * unit[X.indices], X.indices, X.indptr), X.shape)
    sizes = csr_array((X.data**2, X.indices, X.indptr), X.shape) @ np.ones(d)
    bias = _INTERCEPT_SHARE * float(np.median(sizes)) * problem.fit_intercept
    sizes = np.maximum(sizes + bias, np.finfo(float).tiny)
    rows = SparseRows((X.data, X.indices, X.indptr), y, block.shares())
    duals, params, rng = np.zeros(n), np.zeros(d + 1), np.random.default_rng(0)
    for _ in range(_MOST_EPOCHS):
        order, far, n_visits = np.arange(n), np.inf, 0
        while len(order) and n_visits < _SWEEPS_AN_EPOCH * n:
            rng.shuffle(order)
            n_kept, worst = dual_sweep(rows, order, sizes, bias, far, duals, params)
            params[-1] += bias * dots(duals, y)
            n_visits += len(order) + n // _UPKEEP
            order, far = order[:n_kept], _FAR * worst
        coef = params[:-1] * unit
        here = problem.estimate_at(np.append(coef, params[-1] - dots(coef, centre))[None])
        feasible = _balanced(duals, y) if problem.fit_intercept else duals
        bound = feasible.sum() - ((X.T @ (feasible * y)) ** 2).sum() / 2
        yield here._replace(gap=here.objective - bound, decrement=here.objective - bound)


def _balanced(duals: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The heavier class is scaled down to the other."""
    sides = (y > 0).astype(np.intp)
    totals = np.bincount(sides, duals, 2)
    return duals * (totals.min() / np.where(totals > 0, totals, 1))[sides]
