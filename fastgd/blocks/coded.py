"""Rows of numbers and level codes. Levels are centred implicitly, as sparse columns are."""

from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fastgd.arrays import read_only, require_finite
from fastgd.blocks.base import Block, Transform
from fastgd.blocks.dense import Dense
from fastgd.blocks.host import HostBlock
from fastgd.blocks.moments import Moments, Spread, in_strips
from fastgd.blocks.samples import Sample
from fastgd.blocks.sparse import Sparse
from fastgd.coded import CodedMatrix
from fastgd.kernels import coded
from fastgd.kernels.blas import dots
from fastgd.kernels.rows import Linear, Rows, SparseRows
from fastgd.kernels.simd import aligned_zeros, padded
from fastgd.kernels.updates import Iterate, Update
from fastgd.losses import Loss

_CODE_WORK = 4  # a code costs about as much as this many numbers
_TILE_ROWS, _SUMMED_ROWS = 512, 64
_LANES = 8  # of float64, in the widest vector
_FEW_NUMBERS = 32  # whose moments are quicker to take than their variances alone are in NumPy


def moments_cost(n_rows: int, n_columns: int, n_numbers: int, n_texts: int) -> float:
    """As `Block.moments_cost`."""
    row_work = n_numbers + _CODE_WORK * n_texts
    crossing = n_numbers**2 / 24 + n_texts * (n_numbers / 2 + 2 * n_texts)
    factoring = n_columns**2 * (150 + n_columns / 8)
    return 1 + (crossing * n_rows + factoring) / (row_work * n_rows + 2**18)


class _Model(NamedTuple):
    """A point, in the pieces that kernels take."""

    numbers: Linear
    effects: np.ndarray
    """Of the levels, in their places among all columns."""
    centre: np.ndarray | None
    """Of the levels. The numbers have their own."""
    majorities: list[tuple[slice, int]]


class Coded(HostBlock):
    """Steps and softmax read a sparse copy, which also stores one entry for each text column."""

    X: CodedMatrix

    def __init__(
        self,
        X: CodedMatrix,
        Y: np.ndarray,
        weights: np.ndarray | None,
        n_threads: int,
        offset: np.ndarray | None = None,
    ) -> None:
        super().__init__(X, Y, weights, n_threads, offset)
        self._numbers, self._codes = read_only(X.numbers), read_only(X.codes)
        self.n_values, self.level_groups = X.numbers.size + X.codes.size, X.groups
        self.moments_cost = moments_cost(*X.shape, len(X.places), len(X.groups))

    @property
    def row_work(self) -> int:
        return len(self.X.places) + _CODE_WORK * len(self._codes)

    @cached_property
    def _sparse(self) -> Sparse:
        return Sparse(self.X.tocsr(), self.Y, self.weights, self.n_threads, self.offset)

    def _dense(self, X: np.ndarray) -> Dense:
        return Dense(X, self.Y, self.weights, self.n_threads, self.offset)

    def _model(self, coef: np.ndarray, intercept: np.ndarray, centre: np.ndarray | None) -> _Model:
        places, effects, majorities = self.X.places, coef, []
        table = aligned_zeros((len(coef) + 1, padded(len(places) + 1)))
        table[:-1, : len(places)] = coef[:, places]
        if centre is not None:
            table[-1, : len(places)], centre = centre[places], centre.copy()
            centre[places] = 0
            majorities = self._majorities(centre)
            effects = coef.copy() if majorities else coef
            for group, level in majorities:  # measured from it, its rows have nothing to cancel
                intercept = intercept + coef[:, level] * (1 - centre[group].sum())
                effects[:, group] -= coef[:, level, None]
            intercept = intercept - dots(effects, centre)
        numbers = Linear(table[:-1], np.array(intercept, np.float64), table[-1])
        return _Model(numbers, read_only(np.ascontiguousarray(effects)), centre, majorities)

    def _scores(
        self, coef: np.ndarray, intercept: np.ndarray, centre: np.ndarray | None = None
    ) -> np.ndarray:
        model, k = self._model(coef, intercept, centre)[:2], len(coef)
        n_threads, n_parts, calls = self._split(self.n_rows, self.row_work * k)
        scratch, out = aligned_zeros((n_parts, _TILE_ROWS)), np.empty((k, self.n_rows))
        for bounds in calls:
            coded.score_parts.across(
                n_threads, self._numbers, self._codes, bounds, *model, scratch, out
            )
        return out

    def _sums(
        self,
        loss: Loss,
        Y: np.ndarray,
        offset: np.ndarray | None,
        point: np.ndarray,
        centre: np.ndarray | None,
    ) -> np.ndarray:
        d, k = self.n_columns, len(Y)
        numbers, effects, centre, majorities = self._model(point[:, :d], point[:, d], centre)
        n_threads, n_parts, calls = self._split_by_sums(k * d, k * self.row_work)
        table = Rows(self._numbers, Y, self.weights, offset), self._codes, self.X.places
        work = aligned_zeros((n_parts, numbers.coef.shape[1] + _TILE_ROWS))
        parts = np.zeros((n_parts, k, d + 2))
        for bounds in calls:
            coded.sum_parts.across(
                n_threads, *table, bounds, numbers, effects, loss.compiled, work, parts
            )
        sums = self._centred_total(parts, centre)
        for group, level in majorities:
            assert centre is not None
            sums[:, level] = 0
            sums[:, level] = sums[:, d] * (1 - centre[group].sum()) - sums[:, group].sum(axis=1)
        return sums

    @cached_property
    def _own_moments(self) -> Moments:
        """Of the numbers and the targets."""
        if len(self.X.places):
            return self._dense(self._numbers).moments()
        return self.target_spread().without_covariances()

    def target_spread(self) -> Spread:
        is_free = 0 < len(self.X.places) <= _FEW_NUMBERS and "_spread" in vars(self)
        return self._own_moments[len(self.X.places) :] if is_free else super().target_spread()

    def spread(self) -> Spread:
        return self._spread

    @cached_property
    def _spread(self) -> Spread:
        places, (sums,) = self.X.places, self.combination(np.ones((1, self.n_rows)), None)
        spread = self._of_levels(sums[:-1], float(sums[-1]))
        if len(places):
            is_few = len(places) <= _FEW_NUMBERS
            own = self._own_moments[: len(places)] if is_few else self._spread_of(self._numbers)
            spread.mean[places], spread.variance[places] = own.mean, own.variance
        return spread

    def _of_levels(self, weights: np.ndarray, total: float) -> Spread:
        """From each level's weight. The numbers' places are left for the caller."""
        share = weights / total
        for group in self.X.groups:  # or the rounding of a long sum would pass for variation
            share[group] /= share[group].sum()
        rest = 1 - share
        for group, level in self._majorities(share):
            rest[level] = np.delete(share[group], level - group.start).sum()
            share[level] = 1 - rest[level]
        return Spread(total, share, share * rest)

    def _majorities(self, share: np.ndarray) -> list[tuple[slice, int]]:
        """The levels of most rows. Centring them would cancel, so the others stand in."""
        tops = ((group, group.start + int(share[group].argmax())) for group in self.X.groups)
        return [(group, level) for group, level in tops if share[level] > 0.5]

    def moments(self) -> Moments:
        d, k, own, places = self.n_columns, self.n_targets, self._own_moments, self.X.places
        sums, others = self._level_sums(own.mean), np.append(places, np.arange(d, d + k))
        spread = self._of_levels(sums[:, -1], own.weight)
        share, covariance = spread.mean, np.zeros((d + k, d))
        pairs = np.array([*combinations(range(len(self._codes)), 2)], np.intp).reshape(-1, 2)
        n_threads = self._split(self.n_rows, _CODE_WORK * len(pairs), 2).n_threads
        coded.cross_tabulate.across(n_threads, self._codes, self.weights, pairs, covariance)
        for group in self.X.groups:
            for rows in in_strips(group.start, group.stop, d):
                np.outer(-share[rows], share[group], out=covariance[rows, group])
                with_later = covariance[rows, group.stop :]
                with_later /= own.weight
                with_later -= np.outer(share[rows], share[group.stop :])
                covariance[group.stop : d, rows] = with_later.T
        covariance.flat[: d * d : d + 1] = spread.variance
        # What is left over all levels of a column is the rounding of the means.
        with_levels = sums[:, :-1] - np.outer(share, sums[self.X.groups[0], :-1].sum(axis=0))
        covariance[others] = with_levels.T / own.weight
        covariance[:d, places] = covariance[places].T
        covariance[np.ix_(others, places)] = own.covariance
        for group, level in self._majorities(share):
            covariance[level] = covariance[:, level] = 0
            covariance[level] = -covariance[group].sum(axis=0)
            covariance[:, level] = -covariance[:, group].sum(axis=1)
        mean, variance = (np.append(each, np.empty(k)) for each in (share, spread.variance))
        mean[others], variance[others] = own.mean, own.variance
        return Moments(own.weight, mean, variance, covariance)

    def _level_sums(self, shift: np.ndarray) -> np.ndarray:
        width = -(-(len(shift) + 1) // _LANES) * _LANES
        n_threads, n_parts, calls = self._split_by_sums(self.n_columns * width, 2 * self.row_work)
        tiles, sums = (aligned_zeros((n_parts, n, width)) for n in (_SUMMED_ROWS, self.n_columns))
        rows = Rows(self._numbers, self.Y, self.weights)
        for bounds in calls:
            coded.level_sums.across(n_threads, rows, self._codes, bounds, shift, tiles, sums)
        return sums.sum(axis=0)[:, : len(shift) + 1]

    def stored_weight(self) -> np.ndarray:
        share = self._spread.mean.copy()
        share[self.X.places] = 1
        return share * self._spread.weight

    def with_columns(self, columns: np.ndarray) -> HostBlock:
        """They must be in order. Whole text columns stay codes. A few levels become numbers."""
        X, is_chosen = self.X, np.zeros(self.n_columns, bool)
        is_chosen[columns] = True
        whole = [j for j, group in enumerate(X.groups) if is_chosen[group].all()]
        for j in whole:
            is_chosen[X.groups[j]] = False
        others = np.flatnonzero(is_chosen)
        if len(others) > 2 * self.n_values // self.n_rows:
            return self._sparse.with_columns(columns)
        numbers = self._numbers if np.array_equal(others, X.places) else self._written_out(others)
        if not whole:
            return self._dense(numbers)
        groups = [
            slice(*columns.searchsorted([X.groups[j].start, X.groups[j].stop])) for j in whole
        ]
        codes = self._codes[whole]
        codes -= np.array(
            [[X.groups[j].start - new.start] for j, new in zip(whole, groups, strict=True)],
            np.int32,
        )
        X = CodedMatrix(numbers, codes, columns.searchsorted(others), groups)
        return Coded(X, self.Y, self.weights, self.n_threads, self.offset)

    def _written_out(self, columns: np.ndarray) -> np.ndarray:
        places, starts = self.X.places, [group.start for group in self.X.groups]
        X = np.empty((len(columns), self.n_rows))
        for out, column in zip(X, columns.tolist(), strict=True):
            if column in places:
                out[:] = self._numbers[:, places.searchsorted(column)]
            else:
                np.equal(self._codes[np.searchsorted(starts, column, "right") - 1], column, out=out)
        return X.T

    def require_finite(self) -> None:
        """The encoder has checked X."""
        require_finite(self.Y[0] if self.n_targets == 1 else self.Y.T, "y")

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.X[rows].toarray()

    def float32_rounding(self) -> np.ndarray:
        rounding = np.zeros(self.n_columns)
        if len(self.X.places):
            rounding[self.X.places] = self._dense(self._numbers).float32_rounding()
        return rounding

    def _squared_norms(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self._numbers, self._numbers) + len(self._codes)

    def _softmax_sums(self, point: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        return self._sparse._softmax_sums(point, centre)

    def _stepping_rows(self, target: int | slice) -> SparseRows:
        return self._sparse._stepping_rows(target)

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
        self._sparse.advance(iterate, order, rates, loss, update, target, trail)

    def transformed(self, rows: np.ndarray, transform: Transform, cap: float) -> Block:
        return self._sparse.transformed(rows, transform, cap)

    def merged(self, groups: np.ndarray, centre: np.ndarray | None) -> Sample:
        return self._sparse.merged(groups, centre)
