"""Where a dense X keeps its values.

It is stored *by rows*, which may have gaps between them; or *by columns*, in Fortran order or as a
`ScatteredMatrix.table`. Kernels read all of them at flat offsets, which start from these.
"""

from collections.abc import Callable

import numpy as np
from numba.core.types import Array, Type

from fastgd.kernels.compiling import compiled_as, inlined
from fastgd.kernels.quads import Quad


def by_layout[**P, R](for_rows: Callable[P, R], for_columns: Callable[P, R]) -> Callable[P, R]:
    """One helper that is either of two, by the layout of its first argument, or of that one's X."""

    def either(*args: P.args, **kwargs: P.kwargs) -> R:
        raise NotImplementedError("only kernels can call this")

    def choose(first: Type, *_: Type) -> Callable[P, R]:
        X = first if isinstance(first, Array) else first[0]
        return for_columns if X.layout == "F" or X.ndim == 3 else for_rows

    return compiled_as(choose)(either)


@compiled_as(
    lambda X: (lambda X: X.shape[1]) if X.layout == "C" else lambda X: X.strides[0] // X.itemsize
)
def pitch(X: np.ndarray) -> int:
    """From one row to the next."""
    return X.strides[0] // X.itemsize


def _in_table(X: np.ndarray, j: int) -> int:
    return int(X[0, min(j, X.shape[1] - 1), 0])


@compiled_as(lambda X, _: _in_table if X.ndim == 3 else lambda X, j: j * len(X))
def column_start(X: np.ndarray, j: int) -> int:
    """A column past the last may be prefetched, but not read."""
    return j * len(X)


@inlined
def column_starts(X: np.ndarray, columns: Quad, row: int) -> Quad:
    return (
        column_start(X, columns[0]) + row,
        column_start(X, columns[1]) + row,
        column_start(X, columns[2]) + row,
        column_start(X, columns[3]) + row,
    )


def _of_rows(X: np.ndarray, row: int, j: int) -> int:
    return row * pitch(X) + j


def _of_columns(X: np.ndarray, row: int, j: int) -> int:
    return column_start(X, j) + row


place_of = by_layout(_of_rows, _of_columns)
"""The offset of one value."""
