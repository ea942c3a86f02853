"""One target's passes over a wide array in Fortran order, as `kernels.strips` makes them."""

from typing import NamedTuple

import numpy as np

from fastgd.blocks.host import Parts
from fastgd.kernels import strips
from fastgd.kernels.rows import Rows
from fastgd.kernels.simd import aligned_zeros, padded, padded_copy
from fastgd.losses import Loss
from fastgd.scattered import WORTH_A_KERNEL

_ROWS_A_COLUMN = 4  # with more, a tile of rows stays in cache, and saves the second read


def is_wide(X: np.ndarray) -> bool:
    return X.ndim == 2 and X.size >= WORTH_A_KERNEL and len(X) <= _ROWS_A_COLUMN * X.shape[1]


class WideColumns(NamedTuple):
    """Arithmetic is in float64."""

    X: np.ndarray
    parts: Parts
    """Of the columns."""

    def _origin(self, centre: np.ndarray | None) -> np.ndarray:
        return np.zeros(self.X.shape[1]) if centre is None else np.ascontiguousarray(centre)

    def dots(self, coef: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """Each row's `coef·(x − centre)`."""
        n_threads, n_parts, calls = self.parts
        shares, dots = aligned_zeros((n_parts, padded(n := len(self.X)))), np.zeros(n)
        model = padded_copy(coef), self._origin(centre)
        for bounds in calls:
            strips.dot_strips.across(n_threads, self.X, bounds, *model, shares)
            dots += shares[:, :n].sum(axis=0)
        return dots

    def sums(
        self, rows: Rows, loss: Loss, point: np.ndarray, centre: np.ndarray | None
    ) -> np.ndarray:
        """As a row of `Block.gradient`."""
        d, (n_threads, _, calls) = self.X.shape[1], self.parts
        factors, sums = padded_copy(self.dots(point[:d], centre)), np.empty(padded(d) + 2)
        ends = strips.derive(rows, point[d], loss.compiled, factors)
        origin = self._origin(centre)
        for bounds in calls:
            strips.combine_strips.across(n_threads, self.X, bounds, factors, origin, sums)
        sums[d : d + 2] = ends
        return sums[: d + 2]
