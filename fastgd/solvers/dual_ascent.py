"""The hinge loss on wide or sparse rows, by way of its dual, which has no corner to round.

The intercept has no penalty, so the classes' duals must balance. It is the multiplier of that
constraint, and moves by the imbalance after each sweep.
"""

from collections.abc import Iterator

import numpy as np

from fastgd.blocks.host import HostBlock
from fastgd.kernels.dual import dual_sweep
from fastgd.losses.hinge import Hinge
from fastgd.solvers.local_hessian import FEW_PARAMETERS
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import Estimate

_SWEEPS_AN_EPOCH = 20  # judging an epoch takes two passes, and most sweeps visit few rows
_MOST_EPOCHS = 200  # it crawls on raw columns that are alike, where rounding the corner does not
_INTERCEPT_SHARE = 0.02  # of a typical row's size: more would tie all rows together
_FAR = 0.5  # of the margin: a row this far on its dual's side sits out an epoch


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
    limits = block.shares()
    spreads = np.append(np.broadcast_to(0.5 / problem.penalty.l2, d), 0.0)
    sizes = X.power(2) @ spreads[:-1]
    spreads[-1] = _INTERCEPT_SHARE * np.median(sizes) * problem.fit_intercept
    sizes = np.maximum(sizes + spreads[-1], np.finfo(float).tiny)
    duals, params, rows, rng = np.zeros(n), np.zeros(d + 1), np.arange(n), np.random.default_rng(0)
    csr = X.data, X.indices, X.indptr
    for _ in range(_MOST_EPOCHS):
        for _ in range(_SWEEPS_AN_EPOCH):
            dual_sweep(csr, y, rng.permutation(rows), limits, sizes, spreads, duals, params)
            params[-1] += spreads[-1] * (duals * y).sum()
        here = problem.estimate_at(np.append(params[:-1], params[-1] - params[:-1] @ centre)[None])
        feasible = _balanced(duals, y) if problem.fit_intercept else duals
        bound = feasible.sum() - ((X.T @ (feasible * y)) ** 2 * spreads[:-1]).sum() / 2
        yield here._replace(gap=here.objective - bound, decrement=here.objective - bound)
        shortfall = 1 - y * (X @ params[:-1] + params[-1])
        is_idle = ((duals == 0) & (shortfall < -_FAR)) | ((duals == limits) & (shortfall > _FAR))
        rows = np.flatnonzero(~is_idle)


def _balanced(duals: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The heavier class is scaled down to the other."""
    sides = (y > 0).astype(np.intp)
    totals = np.bincount(sides, duals, 2)
    return duals * (totals.min() / np.where(totals > 0, totals, 1))[sides]
