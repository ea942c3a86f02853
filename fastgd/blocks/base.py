"""What can be asked of a block of rows.

Parameters are a float64 array with a row for each target or class: the coefficients, then the
intercept. A *point* is parameters whose intercept is the score at a `centre`, instead of at zero.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastgd.arrays import Matrix, read_only
from fastgd.blocks.moments import Moments, Spread
from fastgd.blocks.samples import Piece, RareFlags, Sample, evenly_spread
from fastgd.kernels.blas import dots
from fastgd.kernels.simd import padded_copy
from fastgd.kernels.updates import SCALARS, Iterate, Update
from fastgd.losses import Loss

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ROUNDING_SAMPLES = 32, 256  # rows: enough to rule float32 out, and to measure its rounding
_STRIP_COLUMNS, _STRIP_VALUES = 1024, 2**19  # the least to copy at a time


class Transform(NamedTuple):
    """Rows become `(x − centre)·scale`, except that `columns` become `(x − centre) @ basis`."""

    centre: np.ndarray
    scale: np.ndarray
    columns: np.ndarray
    basis: np.ndarray
    stays_sparse: bool
    """If so, only `columns` and those that every row stores may have a centre."""


class Block(ABC):
    """Rows with their targets, weights and offsets. Results are weighted sums, not means."""

    n_rows: int
    n_columns: int
    n_targets: int
    n_threads = 1
    is_in_main_memory = False
    n_values: int
    """How many values of X are stored."""
    level_groups: Sequence[slice] = ()
    """The columns of each text column's levels. In every row, one is 1 and the rest are 0."""
    moments_cost: float
    """Roughly how many gradient passes it costs to take the moments and factor them."""
    transform_values: int
    """How many values to transform at a time."""
    Y: np.ndarray
    """A row for each target."""
    weights: np.ndarray | None
    offset: np.ndarray | None
    """A row for each score."""
    folds: np.ndarray | None = None
    """Each row's key, if a source was opened for cross-validation. Changed blocks have none."""

    @abstractmethod
    def scores(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """A row of scores for each row of `coef`. A score that is not finite is an error."""

    @abstractmethod
    def gradient(self, loss: Loss, point: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """For each target: the loss's gradient by the point, and then the loss.

        Softmax has a row for each class, and its loss is in the first.
        """

    @abstractmethod
    def hessian_product(self, directions: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """Half the squared error's Hessian, times each direction."""

    @abstractmethod
    def moments(self) -> Moments: ...

    def sample_moments(self, least_rows: int) -> Moments:
        """Of at least that many rows, with as much weight as those rows are sure to have."""
        return self.moments()

    @abstractmethod
    def target_spread(self) -> Spread: ...

    def spread(self) -> Spread:
        """Of the columns of X."""
        return self.moments()[: self.n_columns]

    def stored_weight(self) -> np.ndarray:
        """For each column, the weight of the rows that store it."""
        return np.full(self.n_columns, self.target_spread().weight)

    @abstractmethod
    def take(self, rows: np.ndarray) -> np.ndarray:
        """Some rows of X, as a dense float64 array in memory."""

    def float32_rounding(self) -> np.ndarray:
        """Each column's summed squared error from having been rounded to float32, if it was.

        That shows in the values, whatever their type is now: all are float32 values, and some use
        the last bit. Whole numbers up to 2²⁴ are exact.
        """
        for size in _ROUNDING_SAMPLES:
            X = self.take(np.arange(0, self.n_rows, -(-self.n_rows // size)))
            single = X.astype(np.float32)
            if (was_rounded := (single == X).all(axis=0)).any():
                is_inexact = (np.rint(X) != X) | (np.abs(X) > 2**24)
                was_rounded &= (is_inexact & (single.view(np.int32) & 1 == 1)).any(axis=0)
            if not was_rounded.any():
                return np.zeros(self.n_columns)
        errors = np.mean(np.spacing(single).astype(np.float64) ** 2, axis=0) / 12
        return np.where(was_rounded, errors * self.n_rows, 0)

    @abstractmethod
    def largest_row(self) -> list[float]:
        """The greatest weight·(‖x‖² + 1) of any row, in a list so that results add up."""

    @abstractmethod
    def require_finite(self) -> None:
        """Raise a `RowError` that locates the first NaN or infinity, if there is one."""

    @abstractmethod
    def rows_per_call(self, batch_size: int) -> int:
        """A whole number of batches that take tens of milliseconds, so that Ctrl-C is prompt."""

    @abstractmethod
    def advance(
        self,
        iterate: Iterate,
        order: np.ndarray,
        rates: np.ndarray,
        loss: Loss,
        update: Update,
        target: int = 0,
        trail: np.ndarray | None = None,
    ) -> None:
        """Step over rows, as `kernels.updates` describes."""

    def steps(
        self, params: np.ndarray, order: np.ndarray, rates: np.ndarray, loss: Loss, update: Update
    ) -> tuple[np.ndarray, np.ndarray]:
        """`advance` every target. Returns the parameters after each run, and its summed loss."""
        trail = np.empty((self.n_targets, len(order), self.n_columns + 2))
        for k, start in enumerate(params):
            self.advance(new_iterate(start), order, rates, loss, update, k, trail[k])
        trail = trail.swapaxes(0, 1)
        return trail[:, :, :-1], trail[:, :, -1]

    @abstractmethod
    def transformed(self, rows: np.ndarray, transform: Transform, cap: float) -> Block:
        """A copy of some rows, with each weight at most `cap` over the row's ‖x‖² + 1."""

    @abstractmethod
    def with_columns(self, columns: np.ndarray) -> Block:
        """A copy with only some columns."""

    def with_rows(self, rows: np.ndarray) -> Block:
        """A copy with only some rows."""
        raise self._refusal("select rows")

    @abstractmethod
    def with_weights(self, weights: np.ndarray | None) -> Block: ...

    def transposed(
        self, columns: np.ndarray, centre: np.ndarray | None, scale: np.ndarray
    ) -> np.ndarray:
        """Some sorted columns of `(X − centre)·scale`, as the rows of a dense float64 array."""
        X = self.with_columns(columns).take(np.arange(self.n_rows))
        return np.ascontiguousarray(
            ((X if centre is None else X - centre[columns]) * scale[columns]).T
        )

    def strips(
        self, centre: np.ndarray | None, scale: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """All columns, `transposed` a run at a time."""
        d, least = self.n_columns, max(_STRIP_COLUMNS, _STRIP_VALUES // self.n_rows)
        for own in np.array_split(np.arange(d), -(-d // least)):
            yield slice(own[0], own[-1] + 1), self.transposed(own, centre, scale)

    def by_columns(self) -> "csr_array":
        """A float64 copy of sparse X's transpose, as CSR."""
        raise self._refusal("hand over sparse columns")

    def moments_of_groups(self, groups: list[np.ndarray]) -> list[Moments]:
        """Each group is some rows that have weight, in order."""
        raise self._refusal("select rows")

    def losses(self, loss: Loss, points: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """For each of several points, the summed loss. Targets are averaged."""
        sums = (self.gradient(loss, point, centre)[: self.n_targets, -1] for point in points)
        return np.array([each.mean() for each in sums])

    # What losses other than the squared error need. Values by row have shape (scores, rows).

    @property
    def target(self) -> np.ndarray:
        return self.Y[0]

    @abstractmethod
    def scores_at(
        self, point: np.ndarray, centre: np.ndarray | None, with_offset: bool = False
    ) -> np.ndarray: ...

    def derivatives(self, loss: Loss, scores: np.ndarray) -> np.ndarray:
        """Of each row's loss, without its weight."""
        return loss.value_and_derivative(scores, self.target)[1]

    @abstractmethod
    def combination(self, factors: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """The sum of [x − centre, 1] over the rows, times each row of factors."""

    def shares(self) -> np.ndarray:
        """Of the weight, for each row."""
        return np.ones(self.n_rows) * self._row_weights() / self.n_rows

    def weighted_sum(self, values: np.ndarray) -> float:
        return float((values if self.weights is None else values * self.weights).sum())

    def products(self, centre: np.ndarray | None) -> np.ndarray:
        """The summed products of [x − centre, 1] with itself."""
        if self.weights is not None and not self.weights.any():  # such rows have no moments
            return np.zeros((self.n_columns + 1,) * 2)
        return self.moments().products(centre)

    def reweighted(self, factors: np.ndarray) -> Block:
        """The same rows, with their weights multiplied. X is not copied."""
        return self.with_weights(factors if self.weights is None else factors * self.weights)

    def capped(self, cap: np.ndarray | float) -> Block:
        """The same rows, with each weight at most its `cap` over the row's ‖x‖² + 1."""
        return self.with_weights(np.minimum(cap / (self._squared_norms() + 1), self._row_weights()))

    def without(self, loss: Loss, is_dropped: np.ndarray) -> Block:
        """The same rows, where some scores cost nothing."""
        weights = np.ones(self.n_rows) if self.weights is None else self.weights
        weights, offset = loss.without(is_dropped, self.target, weights, self.offset)
        other = self.with_weights(weights)
        other.offset = None if offset is None else read_only(offset)  # only softmax changes it
        return other

    def sample(self, share: float, with_x: bool, rare: RareFlags | None = None) -> Sample:
        """That share of the rows that have weight; and more with `rare` flags, at less weight."""
        if share >= 1 and not with_x:
            return Sample([Piece(None, self.Y, self.weights, self.offset)])
        rows = evenly_spread(self.n_rows, self.weights, share)
        return Sample([Piece(self._copy_rows(rows) if with_x else None, *self._beside_rows(rows))])

    def sample_in_place(self, share: float) -> Block | None:
        """The same, with weights of mean 1, if it has a better place for them than main memory."""
        return None

    def merged(self, groups: np.ndarray, centre: np.ndarray | None) -> Sample:
        """The rows that have weight, with those of each group, a row of flags, as their mean."""
        is_alone, flags = ~groups.any(axis=0), groups.astype(np.float64)
        rows = np.flatnonzero(is_alone if self.weights is None else is_alone & (self.weights > 0))
        y = self.target if self.offset is None else self.target - self.offset[0]
        sums = np.c_[self.combination(flags, centre), dots(flags, y * self._row_weights())]
        sums = sums[sums[:, -2] > 0]
        means = sums[:, :-2] / sums[:, -2:-1] + (0 if centre is None else centre)
        X, weights = self._copy_rows(rows), np.ones(len(rows)) * self._row_weights(rows)
        means = means if isinstance(X, np.ndarray) else type(X)(means)
        merged = Piece(means, (sums[:, -1] / sums[:, -2])[None], sums[:, -2], None)
        return Sample([Piece(X, y[None, rows].astype(np.float64), weights, None), merged])

    def newton_steps(
        self, loss: Loss, l2: np.ndarray, intercept: float | None, enough: float, n_steps: int
    ) -> tuple[np.ndarray, np.ndarray, float] | None:
        """As `kernels.small_newton`: each step's parameters and loss, and the last gain.

        It starts from that intercept, or fits none. None if it gave up, or has no such short cut.
        """
        return None

    def weighted_rows(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The rows that have weight, dense, and their weights; in a list so that results add up."""
        weights = np.ones(self.n_rows) * self._row_weights()
        return [(self.take(np.flatnonzero(weights)), weights[weights > 0])]

    def _row_weights(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray | float:
        return 1.0 if self.weights is None else self.weights[rows]

    def _copy_rows(self, rows: np.ndarray) -> Matrix:
        return self.take(rows)

    @abstractmethod
    def _beside_rows(
        self, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        """Their targets, weights and offsets."""

    @abstractmethod
    def _squared_norms(self) -> np.ndarray: ...

    def _refusal(self, what: str) -> ValueError:
        return ValueError(f"{type(self).__name__} cannot {what}")


def new_iterate(params: np.ndarray) -> Iterate:
    """From one target's coefficients and intercept."""
    iterate = Iterate(padded_copy(params[:-1]), np.zeros(1, SCALARS))
    iterate.scalars["intercept"] = params[-1]
    return iterate
