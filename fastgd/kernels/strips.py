"""Passes over wide X in Fortran order, where threads share out *strips* of whole columns.

A tile of such rows does not stay in cache, and is made of short runs, which memory is slow to give.
Reading X twice from end to end is quicker. `bounds` fall between vectors.
"""

import numpy as np
from numba import prange

from fastgd.kernels.compiling import Kernel
from fastgd.kernels.elementwise import CompiledLoss
from fastgd.kernels.gradient import combine_columns, dot_columns, to_derivatives
from fastgd.kernels.rows import Linear, Rows
from fastgd.kernels.simd import total


@Kernel
def dot_strips(
    X: np.ndarray, bounds: np.ndarray, coef: np.ndarray, centre: np.ndarray, out: np.ndarray
) -> None:
    """Each strip's part of `coef·(x − centre)`, to its own row of `out`."""
    for p in prange(len(bounds) - 1):
        first, last = bounds[p], bounds[p + 1]
        dot_columns(X[:, first:last], 0, len(X), Linear(coef[first:], 0.0, centre[first:]), out[p])


@Kernel
def derive(
    rows: Rows, intercept: float, loss: CompiledLoss, dots: np.ndarray
) -> tuple[float, float]:
    """Turn all rows' dot products into weighted derivatives. Returns their sum, and the loss."""
    derivatives, values = to_derivatives(rows, 0, len(rows.y), intercept, loss, dots)
    return total(derivatives), total(values)


@Kernel
def combine_strips(
    X: np.ndarray, bounds: np.ndarray, factors: np.ndarray, centre: np.ndarray, out: np.ndarray
) -> None:
    """Σ factor·(x − centre), for the columns between `bounds`."""
    for p in prange(len(bounds) - 1):
        first, last = bounds[p], bounds[p + 1]
        combine_columns(X[:, first:last], 0, len(X), centre[first:], factors, out[first:])
