"""What dense and sparse rows in memory have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgd.arrays import read_only, require_finite
from fastgd.kernels.losses import Loss
from fastgd.lazy import cached_property
from fastgd.sources.base import Rule, Source, Transform
from fastgd.sources.moments import Spread
from fastgd.sources.sampling import Sampler

# Work is counted in values read. A compiled call does about this much, so that Ctrl-C is prompt.
CALL_WORK = 2**25
_PART_WORK = 2**16
_CHUNK_VALUES = 2**18


class Table(Source):
    """Rows in memory. `Y` has one row per target."""

    block_values = 2**17

    def __init__(self, X: Any, Y: np.ndarray, weights: np.ndarray | None, n_threads: int) -> None:
        self.X, self.Y = X, read_only(Y)
        self.weights = None if weights is None else read_only(weights)
        self.n_threads = n_threads
        self.n_rows, self.n_columns = X.shape
        self.n_targets = len(Y)

    @property
    @abstractmethod
    def row_size(self) -> int:
        """How many values a row holds, on average."""

    @abstractmethod
    def predict(self, params: np.ndarray) -> np.ndarray:
        """Predictions, with one row per target."""

    @abstractmethod
    def _sums(
        self, Y: np.ndarray, params: np.ndarray, centre: Any, loss: Loss | None
    ) -> np.ndarray:
        """For each row of `Y`: Σ slope·(x − centre), Σ slope and Σ loss."""

    @abstractmethod
    def _steps(
        self,
        y: np.ndarray,
        order: np.ndarray,
        run_length: int,
        rates: np.ndarray,
        rule: Rule,
        params: np.ndarray,
        trail: np.ndarray,
    ) -> None:
        """Run the step kernel for one target."""

    def gradient(
        self, params: np.ndarray, centre: np.ndarray | None = None, loss: Loss | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        sums = self._sums(self.Y, params, centre, loss)
        return sums[:, -1] / self.n_rows, sums[:, :-1] * (2 / self.n_rows)

    def curvature(self, directions: np.ndarray, centre: np.ndarray | None = None) -> np.ndarray:
        # Zeros that are only read take up no memory.
        groups = np.array_split(directions, -(-len(directions) // 16))
        zeros = read_only(np.zeros((len(groups[0]), self.n_rows), self.Y.dtype))
        sums = [self._sums(zeros[: len(group)], group, centre, None) for group in groups]
        return np.concatenate(sums)[:, :-1] / self.n_rows

    def steps(
        self, params: np.ndarray, runs: np.ndarray, rates: np.ndarray, rule: Rule
    ) -> tuple[np.ndarray, np.ndarray]:
        order = runs.ravel()
        trail = np.empty((self.n_targets, len(runs), self.n_columns + 2))
        for k in range(self.n_targets):
            self._steps(self.Y[k], order, runs.shape[1], rates, rule, params[k], trail[k])
        trail = trail.swapaxes(0, 1)
        return trail[:, :, :-1], trail[:, :, -1]

    def _with_rows(
        self, kind: type["Table"], X: Any, rows: np.ndarray, lengths: np.ndarray, reach: float
    ) -> "Table":
        weights = np.minimum(
            reach / (lengths + 1), 1 if self.weights is None else self.weights[rows]
        )
        return kind(X, self.Y.take(rows, axis=1), weights, self.n_threads)

    @abstractmethod
    def transformed(self, rows: np.ndarray, transform: Transform, reach: float) -> "Table": ...

    def stretch_length(self, batch_size: int) -> int:
        """The rows for one compiled call: a whole number of batches."""
        n_rows = min(2**17, CALL_WORK // (self.row_size * self.n_targets))
        return max(1, n_rows // batch_size) * batch_size

    def stretches(
        self, sampler: Sampler, epoch: int, batch_size: int
    ) -> Iterator[tuple["Table", np.ndarray]]:
        length = self.stretch_length(batch_size)
        return ((self, rows) for rows in sampler.stretches(self.n_rows, epoch, length))

    def target_spread(self) -> Spread:
        return self._target_spread

    @cached_property
    def _target_spread(self) -> Spread:
        return self._spread_of(self.Y.T)

    def require_finite(self) -> None:
        require_finite(self.X, "X")
        require_finite(self.Y[0] if self.n_targets == 1 else self.Y.T, "y")

    def _spread_of(self, columns: np.ndarray) -> Spread:
        """Measured from a row that counts, so that large offsets do not cancel."""
        origin = columns[0 if self.weights is None else self.weights.argmax()].astype(np.float64)
        first, second = np.zeros((2, len(origin)))
        for rows in self._chunks(len(origin)):
            gaps = columns[rows] - origin
            weighted = gaps if self.weights is None else gaps * self.weights[rows, None]
            first += np.einsum("ij->j", weighted) / self.n_rows
            second += np.einsum("ij,ij->j", weighted, gaps) / self.n_rows
        return Spread(origin + first, np.maximum(second - first**2, 0))

    def _chunks(self, row_size: int) -> Iterator[slice]:
        length = max(1, _CHUNK_VALUES // row_size)
        return (slice(start, start + length) for start in range(0, self.n_rows, length))

    def _split(
        self, n_rows: int, row_work: int, most_parts: int
    ) -> tuple[int, int, list[np.ndarray]]:
        """Cut rows into calls, and each call into parts with sums of their own.

        The cuts ignore the thread count, so it cannot change the answer. Returns the threads
        worth using, the number of parts, and each call's part boundaries.
        """
        work = n_rows * row_work
        if work < 4 * _PART_WORK:
            return 1, 1, [np.array([0, n_rows])]
        n_parts = 1 << (max(2, min(most_parts, work // _PART_WORK, n_rows // 64)).bit_length() - 1)
        n_calls = -(-work // (4 * CALL_WORK))
        cuts = np.arange(n_calls * n_parts + 1) * n_rows // (n_calls * n_parts) // 16 * 16
        cuts[-1] = n_rows
        calls = [cuts[c * n_parts : (c + 1) * n_parts + 1] for c in range(n_calls)]
        return self.n_threads, n_parts, calls
