"""The order in which an epoch visits the rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastgd.kernels.shuffle import draw_rows

_WORTH_THREADS = 2**17  # positions. Only short rows come so many at a time, and notice the cost.


class Sampler(NamedTuple):
    """A row order that depends on nothing but the seed, the epoch and the number of rows."""

    sampling: str
    seed: int

    def epoch(
        self, n_rows: int, epoch: int, length: int, n_threads: int = 1
    ) -> Iterator[np.ndarray]:
        """An epoch's rows, `length` at a time."""
        for start in range(0, n_rows, length):
            positions = range(start, min(start + length, n_rows))
            yield self.rows(n_rows, range(epoch, epoch + 1), positions, n_threads)[0]

    def rows(self, n_rows: int, epochs: range, positions: range, n_threads: int = 1) -> np.ndarray:
        """The rows at some positions of some epochs, shaped (epochs, positions)."""
        order = np.empty((len(epochs), len(positions)), np.intp)
        if self.sampling == "cyclic":
            order[:] = np.arange(positions.start, positions.stop)
        else:
            replace = self.sampling == "replacement"
            n_threads = n_threads if len(positions) >= _WORTH_THREADS else 1
            draw_rows.across(
                n_threads, n_rows, replace, self.seed % 2**63, epochs.start, positions.start, order
            )
        return order
