"""A start for a smooth loss with l2 on few, long rows.

The optimum is a combination of the rows. Any table whose rows have the same products with each
other has the same scores there, and the Cholesky factor of those products is a square one.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastgd.blocks.base import Block
from fastgd.kernels import tiled
from fastgd.kernels.blas import serial_blas
from fastgd.penalty import Penalty
from fastgd.solvers.local_hessian import FEW_PARAMETERS
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Problem
from fastgd.solvers.wide_ridge import passes_to_solve, row_products
from fastgd.sources.memory import with_other_columns

# Rows for each column. With fewer, a triangle of their products is no larger than X, and weak
# penalties all but fit the rows.
SQUARE = 2
_MOST_ROWS = 4096  # whose products take up 134 MB
_SQUARE_SOLVE = 2  # times the cost of the products: about that of the whole start
_JITTER = 1e-10  # of the diagonal, so that repeated rows can be factored


def suits_row_space(problem: Problem) -> bool:
    source, loss = problem.source, problem.loss
    if not (loss.has_link and problem.penalty.is_ridge and source.is_in_main_memory):
        return False
    assert source.block is not None
    is_wide = source.n_columns > max(2 * source.n_rows, FEW_PARAMETERS)
    is_small = source.n_rows <= _MOST_ROWS
    return is_wide and is_small and not source.is_sparse and source.block.offset is None


def passes_to_start(problem: Problem) -> float:
    return _SQUARE_SOLVE * passes_to_solve(problem) / (1 + problem.loss.n_scores // 4)


def square_stand_in(
    block: Block, centre: np.ndarray | None, scale: np.ndarray
) -> np.ndarray | None:
    """A triangle whose rows have the products of the centred, scaled ones, and a little more."""
    products = row_products(block, centre, scale)
    products.flat[:: len(products) + 1] += _JITTER * products.diagonal().max()
    return np.tril(products) if tiled.cholesky(products, block.n_threads) else None


def start_in_row_space(problem: Problem, solve: Callable[[Problem], np.ndarray]) -> np.ndarray:
    """Nothing rests on it: the solver that goes on from it measures its own gap."""
    from scipy.linalg import solve_triangular

    block, columns = problem.source.block, Preconditioner(problem, problem.spread, 1.0)
    assert block is not None
    inverse = columns.varies / problem.penalty.l2
    if (lower := square_stand_in(block, columns.centre, np.sqrt(inverse))) is None:
        return 0 * problem.constant_model()
    square = with_other_columns(block, lower)
    params = solve(replace(problem, source=square, penalty=Penalty(l2=1.0)))
    with serial_blas(len(lower)):
        by_row = solve_triangular(lower.T, params[:, :-1].T, check_finite=False).T
    point = block.with_weights(None).combination(by_row, columns.centre)
    point[:, :-1] *= inverse
    point[:, -1] = params[:, -1]
    return columns.params(point)
