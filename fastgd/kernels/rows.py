"""The arguments that kernels share. A field that is None removes its branches when compiling."""

from typing import NamedTuple

import numpy as np

from fastgd.kernels.compiling import inlined
from fastgd.kernels.simd import item, prefetch

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The data, indices and indptr of a CSR matrix whose indices have been checked."""


class Rows(NamedTuple):
    """`y` is one target's values or, for kernels that take several, a row for each."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None


class SparseRows(NamedTuple):
    X: Csr
    y: np.ndarray
    weights: np.ndarray | None


class Linear(NamedTuple):
    """A row's score is `intercept + coef·(x − centre)`. With several targets each has a row."""

    coef: np.ndarray
    intercept: np.ndarray | float
    centre: np.ndarray | None


@inlined
def weight_of(weights: np.ndarray | None, row: int) -> float:
    return 1.0 if weights is None else item(weights, row)


@inlined
def prefetch_target(y: np.ndarray, weights: np.ndarray | None, row: int) -> None:
    prefetch(y, row)
    if weights is not None:
        prefetch(weights, row)


@inlined
def peek(values: np.ndarray, position: int) -> int:
    """The value at a flat position, or the last one if that lies past the end."""
    return item(values, min(position, values.size - 1))
