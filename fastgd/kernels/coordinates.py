"""Coordinate descent for the lasso on columns, sparse or dense, which are centred implicitly."""

from typing import NamedTuple

import numpy as np
from numba.types import Array

from fastgd.kernels.compiling import Kernel, compiled_as, inlined
from fastgd.kernels.elementwise import soft_threshold
from fastgd.kernels.rows import Csr
from fastgd.kernels.sparse import dot_row, entries, entry

# Over-relaxation, for each non-zero column a row. On independent columns it is about the best, and
# saves a half to three quarters of the sweeps. Any step that is under twice as long still descends.
_STRETCH = 0.65


class SweptColumns(NamedTuple):
    """`X` has a row for each column. The weights add up to 1."""

    X: Csr | np.ndarray
    weights: np.ndarray
    means: np.ndarray
    squares: np.ndarray
    """Each one's weighted squared length about its mean. One with none stays at zero."""


def _dense_dot(X: np.ndarray, j: int, weighted: np.ndarray) -> float:
    column, total = X[j], 0.0
    for row in range(len(column)):
        total += column[row] * weighted[row]
    return total


def _sparse_dot(X: Csr, j: int, weighted: np.ndarray) -> float:
    return dot_row(X, j, weighted)


@compiled_as(lambda X, *_: _dense_dot if isinstance(X, Array) else _sparse_dot)
def _dot(X: Csr | np.ndarray, j: int, weighted: np.ndarray) -> float:
    raise NotImplementedError("only kernels can call this")


def _dense_move(
    X: np.ndarray, j: int, weights: np.ndarray, change: float, weighted: np.ndarray
) -> None:
    column = X[j]
    for row in range(len(column)):
        weighted[row] -= change * column[row] * weights[row]


def _sparse_move(X: Csr, j: int, weights: np.ndarray, change: float, weighted: np.ndarray) -> None:
    for position in entries(X, j):
        row, value = entry(X, position)
        weighted[row] -= change * value * weights[row]


@compiled_as(lambda X, *_: _dense_move if isinstance(X, Array) else _sparse_move)
def _move(
    X: Csr | np.ndarray, j: int, weights: np.ndarray, change: float, weighted: np.ndarray
) -> None:
    raise NotImplementedError("only kernels can call this")


@inlined
def _pull(data: SweptColumns, j: int, weighted: np.ndarray, bias: float) -> float:
    """Minus the loss's gradient. `bias` is the mean that the residuals have yet to lose."""
    return 2 * (_dot(data.X, j, weighted) - bias * data.means[j])


@Kernel
def sweep(
    data: SweptColumns,
    l2: np.ndarray,
    l1: np.ndarray,
    columns: np.ndarray,
    enough: float,
    n_sweeps: int,
    coef: np.ndarray,
    weighted: np.ndarray,
) -> int:
    """Cycle over some columns until no pull is off by `enough` of its penalty. Returns how often.

    `weighted` is each row's weight times `y − x·coef`, and is kept so.
    """
    bias = weighted.sum()
    for count in range(n_sweeps):
        worst, n_used = 0.0, 0
        for j in columns:
            n_used += coef[j] != 0
        stretch = 1 + _STRETCH * min(n_used / len(weighted), 1)
        for j in columns:
            curvature = 2 * (data.squares[j] + l2[j]) / stretch
            pull = _pull(data, j, weighted, bias) + (curvature - 2 * l2[j]) * coef[j]
            change = soft_threshold(pull, l1[j]) / curvature - coef[j]
            if change != 0:
                coef[j], bias = coef[j] + change, bias - change * data.means[j]
                worst = max(worst, abs(change) * curvature / l1[j])
                _move(data.X, j, data.weights, change, weighted)
        if worst <= enough:
            return count + 1
    return n_sweeps


@Kernel
def all_pulls(data: SweptColumns, weighted: np.ndarray, out: np.ndarray) -> None:
    bias = weighted.sum()
    for j in range(len(out)):
        out[j] = _pull(data, j, weighted, bias)
