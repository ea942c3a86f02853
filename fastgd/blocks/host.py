"""What dense and sparse rows in main memory have in common."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastgd.arrays import Matrix, read_only, require_finite
from fastgd.blocks.base import Block
from fastgd.blocks.moments import Spread
from fastgd.losses import Loss, Squared

# Work is counted in values read, never in time, so that the clock changes no bit.
_CALL_WORK = 2**25
_PART_WORK = 2**16
_CHUNK_VALUES = 2**16  # for NumPy's temporaries to stay in cache
_DIRECTIONS_A_PASS = 16

NO_TARGETS = read_only(np.empty((0, 0)))
_SQUARED = Squared()


class Parts(NamedTuple):
    """Rows cut into calls, and each call into parts that have sums of their own."""

    n_threads: int
    n_parts: int
    calls: list[np.ndarray]
    """Each call's boundaries between parts."""


class HostBlock(Block):
    """`Y` has one row for each target."""

    transform_values = 2**17

    def __init__(
        self, X: Matrix, Y: np.ndarray, weights: np.ndarray | None, n_threads: int
    ) -> None:
        self.X, self.Y = X, read_only(Y)
        self.weights = None if weights is None else read_only(weights)
        self.n_threads = n_threads
        self.n_rows, self.n_columns = X.shape
        self.n_targets = len(Y)

    @property
    @abstractmethod
    def row_work(self) -> int:
        """What it costs to read a row, in dense values."""

    @abstractmethod
    def _scores(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _sums(
        self, loss: Loss, Y: np.ndarray, point: np.ndarray, centre: np.ndarray | None
    ) -> np.ndarray:
        """As `gradient`, for any targets."""

    @abstractmethod
    def _squared_norms(self) -> np.ndarray: ...

    def scores(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        scores = self._scores(coef, intercept)
        if not math.isfinite(scores.item() if scores.size == 1 else np.einsum("ij->", scores)):
            require_finite(self.X, "X")
        return scores

    def gradient(self, loss: Loss, point: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        return self._sums(loss, self.Y, point, centre)

    def hessian_product(self, directions: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """It is the gradient for targets of zero. Zeros that are only read take up no memory."""
        size = min(len(directions), _DIRECTIONS_A_PASS)
        zeros = read_only(np.zeros((size, self.n_rows), self.Y.dtype))
        result = np.empty_like(directions)
        for start in range(0, len(directions), size):
            group = directions[start : start + size]
            sums = self._sums(_SQUARED, zeros[: len(group)], group, centre)
            np.multiply(sums[:, :-1], 0.5, out=result[start : start + size])
        return result

    def target_spread(self) -> Spread:
        return self._spread_of(self.Y.T)

    def largest_row(self) -> list[float]:
        return [float(((self._squared_norms() + 1) * self._row_weights()).max())]

    def require_finite(self) -> None:
        require_finite(self.X, "X")
        require_finite(self.Y[0] if self.n_targets == 1 else self.Y.T, "y")

    def rows_per_call(self, batch_size: int) -> int:
        n_rows = min(2**17, _CALL_WORK // (self.row_work * self.n_targets))
        return max(1, n_rows // batch_size) * batch_size

    def with_weights(self, weights: np.ndarray | None) -> "HostBlock":
        return type(self)(self.X, self.Y, weights, self.n_threads)

    def with_rows(self, rows: np.ndarray) -> "HostBlock":
        weights = None if self.weights is None else self.weights[rows]
        return type(self)(self.X[rows], self.Y.take(rows, axis=1), weights, self.n_threads)

    def with_columns(self, columns: np.ndarray) -> "HostBlock":
        return type(self)(self.X[:, columns], self.Y, self.weights, self.n_threads)

    def with_curvature(self, loss: Loss, params: np.ndarray, damping: float) -> "HostBlock":
        (weights,) = self._scores(params[:, :-1], params[:, -1])
        for rows in self._chunks(1):
            curvature = loss.curvature(weights[rows], self.Y[0, rows])
            weights[rows] = np.maximum(curvature / 2, damping) * self._row_weights(rows)
        return self.with_weights(weights)

    def constant_sums(self, loss: Loss, constant: np.ndarray) -> np.ndarray:
        sums = np.zeros((2, self.n_targets))
        for rows in self._chunks(self.n_targets):
            values, derivatives = loss.value_and_derivative(constant[:, None], self.Y[:, rows])
            sums += (np.stack([values, derivatives**2]) * self._row_weights(rows)).sum(axis=-1)
        return sums

    def weighted_rows(self) -> list[tuple[np.ndarray, np.ndarray]]:
        weights = np.ones(self.n_rows) * self._row_weights()
        return [(self.take(np.flatnonzero(weights)), weights[weights > 0])]

    def _row_weights(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray | float:
        return 1.0 if self.weights is None else self.weights[rows]

    def _capped(
        self, rows: np.ndarray, kind: type["HostBlock"], Z: Matrix, cap: float
    ) -> "HostBlock":
        """The end of `transformed`, given its rows Z."""
        block = kind(Z, self.Y.take(rows, axis=1), None, self.n_threads)
        return block.with_weights(
            np.minimum(cap / (block._squared_norms() + 1), self._row_weights(rows))
        )

    def _spread_of(self, columns: np.ndarray) -> Spread:
        """Measured from a row that has weight, so that large offsets do not cancel."""
        origin = columns[0 if self.weights is None else self.weights.argmax()].astype(np.float64)
        weight = self.n_rows if self.weights is None else float(self.weights.sum())
        first, second = np.zeros((2, len(origin)))
        for rows in self._chunks(len(origin)):
            gaps = columns[rows] - origin
            weighted = gaps if self.weights is None else gaps * self.weights[rows, None]
            first += np.einsum("ij->j", weighted) / weight
            second += np.einsum("ij,ij->j", weighted, gaps) / weight
        return Spread(weight, origin + first, np.maximum(second - first**2, 0))

    def _chunks(self, row_size: int) -> Iterator[slice]:
        length = max(16, _CHUNK_VALUES // row_size)
        return (slice(start, start + length) for start in range(0, self.n_rows, length))

    def _split(self, n_rows: int, row_work: int, most_parts: int) -> Parts:
        """The cuts ignore the thread count, so it cannot change the answer."""
        work = n_rows * row_work
        if work < 4 * _PART_WORK:
            return Parts(1, 1, [np.array([0, n_rows])])
        n_parts = 1 << (max(2, min(most_parts, work // _PART_WORK, n_rows // 64)).bit_length() - 1)
        n_calls = -(-work // (4 * _CALL_WORK))
        cuts = np.arange(n_calls * n_parts + 1) * n_rows // (n_calls * n_parts) // 16 * 16
        cuts[-1] = n_rows
        calls = [cuts[c * n_parts : (c + 1) * n_parts + 1] for c in range(n_calls)]
        return Parts(self.n_threads, n_parts, calls)
