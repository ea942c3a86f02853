"""What all kinds of rows in main memory have in common."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import lru_cache, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from fastgd.arrays import Matrix, read_only, require_finite
from fastgd.blocks.base import Block
from fastgd.blocks.moments import Moments, Spread
from fastgd.blocks.samples import Piece, RareFlags, Sample, by_chance
from fastgd.kernels import softmax
from fastgd.kernels.gradient import derivative_parts
from fastgd.kernels.rows import Rows, SparseRows
from fastgd.kernels.simd import aligned_zeros, padded
from fastgd.kernels.updates import Update, by_column
from fastgd.losses import Loss, Squared

# Work is counted in values read, never in time, so that the clock changes no bit.
_CALL_WORK = 2**25
_PART_WORK, _LARGE_PART_WORK = 2**16, 2**20  # the second is for parts past the first few
_SOME_PARTS, _MOST_PARTS = 16, 64
_CHUNK_VALUES = 2**16  # for NumPy's temporaries to stay in cache
_DIRECTIONS_A_PASS = 16
_COPIED_VALUES = 2**22  # at a time, where a kernel needs its rows to lie together

NO_TARGETS = read_only(np.empty((0, 0)))
_SQUARED = Squared()


class Parts(NamedTuple):
    """Rows cut into calls, and each call into parts that have sums of their own."""

    n_threads: int
    n_parts: int
    calls: list[np.ndarray]
    """Each call's boundaries between parts."""


class HostBlock(Block):
    transform_values = 2**17
    is_in_main_memory = True

    def __init__(
        self,
        X: Matrix,
        Y: np.ndarray,
        weights: np.ndarray | None,
        n_threads: int,
        offset: np.ndarray | None = None,
    ) -> None:
        self.X, self.Y = X, read_only(Y)
        self.weights = None if weights is None else read_only(weights)
        self.offset = None if offset is None else read_only(offset)
        self.n_threads = n_threads
        self.n_rows, self.n_columns = X.shape[:2]
        self.n_targets = len(Y)

    @property
    @abstractmethod
    def row_work(self) -> int:
        """What it costs to read a row, in dense values."""

    @abstractmethod
    def _scores(
        self, coef: np.ndarray, intercept: np.ndarray, centre: np.ndarray | None = None
    ) -> np.ndarray: ...

    @abstractmethod
    def _sums(
        self,
        loss: Loss,
        Y: np.ndarray,
        offset: np.ndarray | None,
        point: np.ndarray,
        centre: np.ndarray | None,
    ) -> np.ndarray:
        """As `gradient`, for any targets and offsets."""

    @abstractmethod
    def _softmax_sums(self, point: np.ndarray, centre: np.ndarray | None) -> np.ndarray: ...

    @abstractmethod
    def _stepping_rows(self, target: int | slice) -> Rows | SparseRows:
        """With that target's values. A slice keeps the offsets of all classes."""

    def scores(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        scores = self._scores(coef, intercept)
        # A value of X that is not finite spoils all of its row's scores, so one will show it.
        if not math.isfinite(scores.item() if scores.size == 1 else np.einsum("i->", scores[0])):
            require_finite(self.X, "X")
        return scores

    def gradient(self, loss: Loss, point: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        if loss.n_scores > 1:
            return self._softmax_sums(point, centre)
        return self._sums(loss, self.Y, self.offset, point, centre)

    def steps(
        self, params: np.ndarray, order: np.ndarray, rates: np.ndarray, loss: Loss, update: Update
    ) -> tuple[np.ndarray, np.ndarray]:
        if loss.n_scores == 1:
            return super().steps(params, order, rates, loss, update)
        table, by_class = None, softmax.to_lanes(params)
        if update.l1 is not None or update.bounds is not None or isinstance(update.l2, np.ndarray):
            table, update = by_column(update, self.n_columns), update._replace(l2=None)
        update = update._replace(l2=update.l2 or 0.0, l1=None, bounds=None)
        moves = aligned_zeros((min(update.batch_size, order.shape[1]), by_class.shape[1]))
        trail, losses = np.empty((len(order), *params.shape)), np.empty((len(order), 1))
        rows, n_steps = self._stepping_rows(slice(None)), -(-order.shape[1] // len(moves))
        for run, own in enumerate(order):
            own_rates = rates[min(run * n_steps, len(rates) - 1) :]
            losses[run] = softmax.steps(rows, own, own_rates, update, table, by_class, moves)
            trail[run] = by_class[:, : len(params)].T
        return trail, losses

    def hessian_product(self, directions: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """It is the gradient for targets of zero. Zeros that are only read take up no memory."""
        size = min(len(directions), _DIRECTIONS_A_PASS)
        zeros = read_only(np.zeros((size, self.n_rows), self.Y.dtype))
        result = np.empty_like(directions)
        for start in range(0, len(directions), size):
            group = directions[start : start + size]
            sums = self._sums(_SQUARED, zeros[: len(group)], None, group, centre)
            np.multiply(sums[:, :-1], 0.5, out=result[start : start + size])
        return result

    def losses(self, loss: Loss, points: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """The points pass for targets, which share each read of X."""
        if points.shape[1] > 1 or points.size > _CHUNK_VALUES:
            return super().losses(loss, points, centre)
        Y = read_only(self.Y.repeat(len(points), 0))
        offset = None if self.offset is None else read_only(self.offset.repeat(len(points), 0))
        return self._sums(loss, Y, offset, points[:, 0], centre)[:, -1]

    def moments_of_groups(self, groups: list[np.ndarray]) -> list[Moments]:
        length = max(_COPIED_VALUES, self.n_columns**2) * self.n_rows // (self.n_values + 1) + 1
        pieces = (np.split(rows, range(length, len(rows), length)) for rows in groups)
        return [reduce(add, (self.with_rows(rows).moments() for rows in each)) for each in pieces]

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

    def with_weights(self, weights: np.ndarray | None) -> HostBlock:
        return type(self)(self.X, self.Y, weights, self.n_threads, self.offset)

    def with_rows(self, rows: np.ndarray) -> HostBlock:
        Y, weights, offset = self._beside_rows(rows)
        return self._kind_of_copies(self._copy_rows(rows), Y, weights, self.n_threads, offset)

    @property
    def _kind_of_copies(self) -> type[HostBlock]:
        return type(self)

    def _beside_steps(
        self, target: int | slice
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        y = self.target if isinstance(target, slice) else self.Y[target]
        return y, self.weights, None if self.offset is None else self.offset[target]

    def _copy_rows(self, rows: np.ndarray) -> Matrix:
        return self.X[rows]

    def _beside_rows(
        self, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        weights, offset = (
            None if each is None else each.take(rows, axis=-1)
            for each in (self.weights, self.offset)
        )
        return self.Y.take(rows, axis=1), weights, offset

    def with_columns(self, columns: np.ndarray) -> HostBlock:
        return type(self)(self.X[:, columns], self.Y, self.weights, self.n_threads, self.offset)

    def scores_at(
        self, point: np.ndarray, centre: np.ndarray | None, with_offset: bool = False
    ) -> np.ndarray:
        scores = self._scores(point[:, :-1], point[:, -1], centre)
        if with_offset and self.offset is not None:
            scores += self.offset
        return scores

    def derivatives(self, loss: Loss, scores: np.ndarray) -> np.ndarray:
        if loss.n_scores > 1:
            return super().derivatives(loss, scores)
        (n_threads, _, calls), n = self._split(self.n_rows, 32), self.n_rows
        out = np.empty((len(scores), padded(n)))
        for own, y, row in zip(scores, self.Y, out, strict=True):
            for bounds in calls:
                derivative_parts.across(n_threads, own, y, bounds, loss.compiled, row)
        return out[:, :n]

    def combination(self, factors: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """It is the squared error's gradient at zero, for these targets."""
        zeros = np.zeros((len(factors), self.n_columns + 1))
        return self._sums(_SQUARED, read_only(factors), None, zeros, centre)[:, :-1] * -0.5

    def sample(self, share: float, with_x: bool, rare: RareFlags | None = None) -> Sample:
        if rare is None:
            return super().sample(share, with_x)
        flags = self.with_columns(rare.columns).X
        rows, chances = by_chance(flags, rare.chances, self.weights, share)
        Y, _, offset = self._beside_rows(rows)
        return Sample(
            [Piece(self._copy_rows(rows), Y, self._row_weights(rows) * share / chances, offset)]
        )

    def _capped(self, rows: np.ndarray, kind: type[HostBlock], Z: Matrix, cap: float) -> Block:
        """The end of `transformed`, given its rows Z."""
        Y, weights, offset = self._beside_rows(rows)
        block = kind(Z, Y, weights, self.n_threads, offset)
        return block if cap == np.inf else block.capped(cap)

    def _spread_of(self, columns: np.ndarray) -> Spread:
        """Measured from a row that has weight, so that large offsets do not cancel."""
        origin = columns[self._heaviest_row()].astype(np.float64)
        sums = np.zeros((2, len(origin)))
        for rows in self._chunks(len(origin)):
            gaps = columns[rows] - origin
            weighted = gaps if self.weights is None else gaps * self.weights[rows, None]
            sums += np.einsum("ij->j", weighted), np.einsum("ij,ij->j", weighted, gaps)
        return self._as_spread(origin, sums)

    def _heaviest_row(self) -> int:
        weights = self.weights  # whose own `argmax` would copy them, as they are read-only
        return 0 if weights is None else int((weights == weights.max()).argmax())

    def _as_spread(self, origin: np.ndarray, sums: np.ndarray) -> Spread:
        """From the weighted sums of `x − origin` and of its square."""
        weight = self.n_rows if self.weights is None else float(self.weights.sum())
        first, second = sums / weight
        return Spread(weight, origin + first, np.maximum(second - first**2, 0))

    def _chunks(self, row_size: int) -> Iterator[slice]:
        length = max(16, _CHUNK_VALUES // row_size)
        return (slice(start, start + length) for start in range(0, self.n_rows, length))

    @staticmethod
    def _centred_total(parts: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """Of gradients whose rows had not been centred. `parts` is used up."""
        sums: np.ndarray = parts[0]
        for part in parts[1:]:  # in place: on a million columns, fresh memory is a cost
            sums += part
        if centre is not None:
            spare = parts[1, :, :-2] if len(parts) > 1 else None
            sums[:, :-2] -= np.multiply(sums[:, -2, None], centre, out=spare)
        return sums

    def _split_by_sums(self, sums_per_part: int, row_work: int) -> Parts:
        """A part must read enough entries to pay for its own sums."""
        return self._split(self.n_rows, row_work, self.n_values // (32 * sums_per_part))

    def _split(self, n_rows: int, row_work: int, most_parts: int = _MOST_PARTS) -> Parts:
        """The cuts ignore the thread count, so it cannot change the answer."""
        n_parts, calls = _cuts(n_rows, row_work, most_parts)
        return Parts(self.n_threads if n_parts > 1 else 1, n_parts, calls)


@lru_cache(64)  # every pass of a fit asks for the same ones
def _cuts(n_rows: int, row_work: int, most_parts: int) -> tuple[int, list[np.ndarray]]:
    work = n_rows * row_work
    if work < 4 * _PART_WORK:
        return 1, [np.array([0, n_rows])]
    worth = min(work // _PART_WORK, max(_SOME_PARTS, work // _LARGE_PART_WORK), n_rows // 64)
    n_parts = 1 << (max(2, min(most_parts, worth, _MOST_PARTS)).bit_length() - 1)
    n_calls = -(-work // (4 * _CALL_WORK))
    cuts = np.arange(n_calls * n_parts + 1) * n_rows // (n_calls * n_parts) // 16 * 16
    cuts[-1] = n_rows
    return n_parts, [cuts[c * n_parts : (c + 1) * n_parts + 1] for c in range(n_calls)]
