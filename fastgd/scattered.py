"""A matrix whose columns lie apart in memory, as those of most dataframes do."""

from collections.abc import Sequence

import numpy as np

from fastgd.arrays import read_only

WORTH_A_KERNEL = 2**21
"""Fewer values are copied in less time than it takes to load a kernel for another layout."""


class ScatteredMatrix:
    """Contiguous float64 columns of one length."""

    def __init__(self, columns: Sequence[np.ndarray] | np.ndarray) -> None:
        self.columns = [np.require(each, np.float64, ["C", "A"]) for each in columns]
        self.shape = len(columns[0]), len(columns)

    def table(self) -> np.ndarray:
        """For kernels: `table[0, j, 0]` is how many values after the table column j starts.

        It has the matrix's shape and one more axis, by which kernels tell it from an array.
        """
        starts = np.empty((self.shape[1], 1))
        starts[:, 0] = [(each.ctypes.data - starts.ctypes.data) // 8 for each in self.columns]
        return np.broadcast_to(starts, (*self.shape, 1))

    def toarray(self) -> np.ndarray:
        """A copy, in Fortran order."""
        return read_only(np.array(self.columns).T)


def is_worth_leaving_apart(n_rows: int, n_columns: int) -> bool:
    """Each column costs some microseconds of Python."""
    return n_rows * n_columns >= WORTH_A_KERNEL and n_rows >= 4096


def lies_apart(X: np.ndarray) -> bool:
    """Whether it is some rows or columns of an array in Fortran order, such as a frame's."""
    return (
        not X.flags.forc
        and X.dtype == np.float64
        and X.strides[0] == X.itemsize
        and is_worth_leaving_apart(*X.shape)
    )
