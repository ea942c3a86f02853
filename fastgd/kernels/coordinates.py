"""Coordinate descent for the lasso on sparse columns, which are centred implicitly."""

from typing import NamedTuple

import numpy as np

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.elementwise import soft_threshold
from fastgd.kernels.rows import Csr
from fastgd.kernels.simd import item


class SparseColumns(NamedTuple):
    """`X` has a row for each column. The weights add up to 1."""

    X: Csr
    weights: np.ndarray
    means: np.ndarray
    squares: np.ndarray
    """Each one's weighted squared length about its mean. One with none stays at zero."""


@inlined
def _pull(data: SparseColumns, j: int, weighted: np.ndarray, bias: float) -> float:
    """Minus the loss's gradient. `bias` is the mean that the residuals have yet to lose."""
    (values, rows, starts), total = data.X, 0.0
    for entry in range(starts[j], starts[j + 1]):
        total += item(values, entry) * item(weighted, item(rows, entry))
    return 2 * (total - bias * data.means[j])


@Kernel
def sweep(
    data: SparseColumns,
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
    (values, rows, starts), bias = data.X, weighted.sum()
    for count in range(n_sweeps):
        worst = 0.0
        for j in columns:
            curvature = 2 * (data.squares[j] + l2[j])
            pull = _pull(data, j, weighted, bias) + 2 * data.squares[j] * coef[j]
            change = soft_threshold(pull, l1[j]) / curvature - coef[j]
            if change != 0:
                coef[j], bias = coef[j] + change, bias - change * data.means[j]
                worst = max(worst, abs(change) * curvature / l1[j])
                for entry in range(starts[j], starts[j + 1]):
                    row = np.uintp(item(rows, entry))
                    weighted[row] -= change * item(values, entry) * item(data.weights, row)
        if worst <= enough:
            return count + 1
    return n_sweeps


@Kernel
def all_pulls(data: SparseColumns, weighted: np.ndarray, out: np.ndarray) -> None:
    bias = weighted.sum()
    for j in range(len(out)):
        out[j] = _pull(data, j, weighted, bias)
