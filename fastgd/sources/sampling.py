"""The order in which an epoch visits the rows."""

from typing import NamedTuple

import numpy as np

from fastgd.kernels.shuffle import draw_rows


class Sampler(NamedTuple):
    """A row order that depends on nothing but the seed, the epoch and the number of rows."""

    sampling: str
    seed: int

    def rows(self, n_rows: int, epochs: range, positions: range) -> np.ndarray:
        """The rows at some positions of some epochs, shaped (epochs, positions)."""
        order = np.empty((len(epochs), len(positions)), np.intp)
        if self.sampling == "cyclic":
            order[:] = np.arange(positions.start, positions.stop)
        else:
            replace = self.sampling == "replacement"
            draw_rows(n_rows, replace, self.seed % 2**63, epochs.start, positions.start, order)
        return order
