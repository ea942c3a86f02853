"""The means, variances and products of dense columns."""

from functools import reduce
from itertools import chain
from operator import add

import numpy as np

from fastgd.blocks.host import HostBlock
from fastgd.blocks.moments import Moments, Spread, about_a_row, mirror
from fastgd.kernels import gram
from fastgd.kernels.gram import PANEL
from fastgd.kernels.rows import Rows
from fastgd.kernels.simd import aligned_zeros, padded_copy
from fastgd.kernels.spread import spread_parts

NARROW_MIN_ROWS = 2**16  # below this, a kernel for one width is not worth compiling
_FEW_TO_SPREAD = 2**18  # values, which NumPy measures sooner than a kernel loads
_LARGE_GRAM = 2**20  # sums. Threads then share out one set of them, instead of having a set each.
_PART_ROWS = 8  # for each column, to pay for the fresh memory of a part's own sums
_SHARE_COLUMNS = 64  # each thread packs whole rows, so it needs this many columns to multiply
_RUN_BYTES = 2**23  # which the last cache holds


class DenseMoments(HostBlock):
    """That part of `Dense`."""

    X: np.ndarray
    _values: np.ndarray
    """X as kernels take it."""

    def moments(self) -> Moments:
        return self._moments(None)

    def sample_moments(self, least_rows: int) -> Moments:
        """One row from each equal share of the weight, so the sample needs none of its own."""
        size, ends = least_rows, None if self.weights is None else np.cumsum(self.weights)
        places = (np.arange(size) + np.random.default_rng(0).random(size)) / size
        rows = (
            places * self.n_rows
            if ends is None
            else np.searchsorted(ends, places * ends[-1], "right")
        )
        sample = np.minimum(rows.astype(np.intp), self.n_rows - 1)
        moments, (distinct, counts) = self._moments(sample), np.unique(sample, return_counts=True)
        moments.weight *= float((self._row_weights(distinct) / counts).min())
        return moments

    def _moments(self, sample: np.ndarray | None) -> Moments:
        weights = self.weights if sample is None else None
        origin = self._heaviest_row() if sample is None else sample[0]
        rows = Rows(self._values, self.Y, weights)
        return about_a_row(
            lambda shift: self._as_moments(self._lower_products(rows, sample, shift), shift),
            self._whole_row(int(origin)),
        )

    def _whole_row(self, row: int) -> np.ndarray:
        return np.concatenate([self._row(row), self.Y[:, row]], dtype=np.float64)

    def _row(self, row: int) -> np.ndarray:
        return self.X[row]

    def _as_moments(self, lower: np.ndarray, shift: np.ndarray) -> Moments:
        (length, width), targets = lower.shape, self.n_columns + 1 + np.arange(self.n_targets)
        last = targets if width == length else width - PANEL + targets % PANEL
        return Moments.from_products(lower, lower[targets, np.minimum(targets, last)], shift)

    def moments_of_groups(self, groups: list[np.ndarray]) -> list[Moments]:
        """All groups visit a run of rows while it is in cache, so X is read once, in any layout."""
        n, rows, found = self.n_rows, Rows(self._values, self.Y, self.weights), list[Moments]()
        (length, width), n_calls = self._gram_shape(self.n_targets), 1 + rows.X.nbytes // _RUN_BYTES
        n_threads, n_runs, _ = self._split(n, length, min(8, 2**21 // (length * width)))
        n_runs = n_runs if n_runs * len(groups) * length * width <= 4 * _LARGE_GRAM else 1
        ends, n_parts = (
            np.arange(1, n_calls * n_runs) * n // (n_calls * n_runs),
            n_runs * len(groups),
        )
        runs = zip(*(np.split(own, own.searchsorted(ends)) for own in groups), strict=True)
        parts = list(chain.from_iterable(runs))
        sample, cuts = np.concatenate(parts), np.cumsum([0, *map(len, parts)])

        def about(shift: np.ndarray) -> Moments:
            tiles, grams = self._gram_scratch(n_parts, n, self.n_targets)
            for first in range(0, len(parts), n_parts):
                bounds = cuts[first : first + n_parts + 1]
                gram.gram_parts.across(n_threads, rows, sample, bounds, shift, tiles, grams)
            totals = reduce(add, grams.reshape(n_runs, -1, length, width))
            found[:] = (self._as_moments(lower, shift) for lower in totals)
            return sum(found[1:], found[0])

        about_a_row(about, self._whole_row(groups[0][0]))
        return found

    def products(self, centre: np.ndarray | None) -> np.ndarray:
        d, rows = self.n_columns, Rows(self._values, self.Y[:0], self.weights)
        lower = self._lower_products(rows, None, np.zeros(d) if centre is None else centre)
        return mirror(lower[: d + 1, : d + 1].copy())

    def _lower_products(
        self, rows: Rows, sample: np.ndarray | None, shift: np.ndarray
    ) -> np.ndarray:
        """As `kernels.gram` lays them out."""
        n, d, k = self.n_rows if sample is None else len(sample), self.n_columns, len(rows.y)
        length, width = self._gram_shape(k)
        most_parts = min(2 * _LARGE_GRAM // (length * width), n // (_PART_ROWS * width))
        n_threads, n_parts, calls = self._split(n, length * (2 + width // 24), most_parts)
        if most_parts < 2 and length >= 2 * _SHARE_COLUMNS:
            n_parts, calls = 1, [bounds[[0, -1]] for bounds in calls]
        n_shares = max(1, min(-(-n_threads // n_parts), length // _SHARE_COLUMNS))
        tiles, grams = self._gram_scratch(n_parts, n, k, n_shares)
        is_narrow = length == PANEL and k == 1 and rows.weights is None and rows.X.flags.forc
        if n >= 16 * NARROW_MIN_ROWS and is_narrow:
            for bounds in calls:
                gram.narrow_gram_parts.across(
                    n_threads, rows, (0,) * d, bounds // 16 * 16, shift, tiles, grams
                )
            n_threads, calls = 1, [np.array([n - n % 16, n])]
        for bounds in calls:
            gram.gram_parts.across(n_threads, rows, sample, bounds, shift, tiles, grams)
        return grams[0] if n_parts == 1 else grams.sum(axis=0)

    def _gram_shape(self, n_targets: int) -> tuple[int, int]:
        n_panels = (self.n_columns + n_targets) // PANEL + 1
        return n_panels * PANEL, min(n_panels, self.n_columns // PANEL + 2) * PANEL

    def _gram_scratch(
        self, n_parts: int, n_rows: int, n_targets: int, n_shares: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each part's tiles, one for each thread that shares it; and its sums."""
        length, width = self._gram_shape(n_targets)
        height = min(n_rows, 128 if length > 8 * PANEL else 64)
        tiles = aligned_zeros((n_parts * n_shares, length // PANEL, height + 1, PANEL))
        return tiles, aligned_zeros((n_parts, length, width))

    def spread(self) -> Spread:
        if self.n_values < _FEW_TO_SPREAD:
            return self._spread_of(self.X)
        X, d, origin = self._values, self.n_columns, padded_copy(self._row(self._heaviest_row()))
        n_threads, n_parts, calls = self._split(self.n_rows, d + 8, 2**18 // d)
        sums = aligned_zeros((n_parts, 2, len(origin)))
        for bounds in calls:
            spread_parts.across(n_threads, X, self.weights, bounds, origin, sums)
        return self._as_spread(origin[:d], sums.sum(axis=0)[:, :d])
