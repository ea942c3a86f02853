"""The arguments that kernels share. A field that is None removes its branches when compiling."""

from typing import NamedTuple

import numpy as np
from numba.types import NamedTuple as NamedTupleType
from numba.types import none

from fastgd.kernels.compiling import compiled_as, inlined
from fastgd.kernels.simd import item, prefetch

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The data, indices and indptr of a CSR matrix whose indices have been checked."""


class Rows(NamedTuple):
    """`y` is one target's values or, for kernels that take several, a row for each."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None = None
    """Added to each score, and shaped like `y`."""


class SparseRows(NamedTuple):
    X: Csr
    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None = None


class Linear(NamedTuple):
    """A row's score is `intercept + coef·(x − centre)`. With several targets each has a row."""

    coef: np.ndarray
    intercept: np.ndarray | float
    centre: np.ndarray | None


@inlined
def weight_of(weights: np.ndarray | None, row: int) -> float:
    return 1.0 if weights is None else item(weights, row)


@inlined
def offset_of(offset: np.ndarray | None, row: int) -> float:
    return 0.0 if offset is None else item(offset, row)


def _choose_of_target(rows: NamedTupleType, _: object) -> object:
    kind = rows.instance_class
    if rows[3] == none:
        return lambda rows, k: kind(rows.X, rows.y[k], rows.weights, None)
    return lambda rows, k: kind(rows.X, rows.y[k], rows.weights, rows.offset[k])


@compiled_as(_choose_of_target)
def of_target[AnyRows: (Rows, SparseRows)](rows: AnyRows, k: int) -> AnyRows:
    """The same rows, with only one of their targets.

    Only helpers may call it: it takes no references to its arrays, and a kernel would release some.
    """
    raise NotImplementedError("only kernels can call this")


@inlined
def _prefetch_if_any(values: np.ndarray | None, row: int) -> None:
    if values is not None:
        prefetch(values, row)


@inlined
def prefetch_target(rows: Rows | SparseRows, row: int) -> None:
    prefetch(rows.y, row)
    _prefetch_if_any(rows.weights, row)
    _prefetch_if_any(rows.offset, row)


@inlined
def peek(values: np.ndarray, position: int) -> int:
    """The value at a flat position, or the last one if that lies past the end."""
    return item(values, min(position, values.size - 1))
