"""Rows that are known only by their moments."""

from collections.abc import Iterator

import numpy as np

from fastgd.kernels.losses import Loss
from fastgd.sources.base import Rows, Source
from fastgd.sources.moments import Moments, Spread
from fastgd.sources.sampling import Sampler

MAX_SUMMARY_COLUMNS = 4096  # their moments take 134 MB


class Summary(Source):
    """Enough for batch descent on the squared loss, with no further pass over the rows."""

    def __init__(self, moments: Moments, n_rows: int) -> None:
        self._moments = moments
        self.n_rows, self.n_columns = n_rows, moments.n_columns
        self.n_targets = len(moments.mean) - moments.n_columns

    def moments(self) -> Moments:
        return self._moments

    def gradient(
        self, params: np.ndarray, centre: np.ndarray | None = None, loss: Loss | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._moments.gradient(params, centre)

    def curvature(self, directions: np.ndarray, centre: np.ndarray | None = None) -> np.ndarray:
        return self._moments.curvature(directions, centre)

    def noise(self, spread: Spread) -> np.ndarray:
        return super().noise(spread) + 1e-7 * np.sqrt(spread.variance)

    def spread(self) -> Spread:
        return Spread(*(values[: self.n_columns] for values in self._moments.spread))

    def target_spread(self) -> Spread:
        return Spread(*(values[self.n_columns :] for values in self._moments.spread))

    def largest_row(self) -> float:
        raise NotImplementedError("moments keep no rows")

    def stretches(
        self, sampler: Sampler, epoch: int, batch_size: int
    ) -> Iterator[tuple[Rows, np.ndarray]]:
        raise NotImplementedError("moments keep no rows")

    def require_finite(self) -> None:
        """The rows were checked as they were summed."""
