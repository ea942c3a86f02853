"""Rows of an array, in any of `kernels.layouts`."""

from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from fastgd.arrays import read_only
from fastgd.blocks.base import Block, Transform
from fastgd.blocks.dense_moments import NARROW_MIN_ROWS, DenseMoments
from fastgd.blocks.wide_columns import WideColumns, is_wide
from fastgd.kernels import gradient, predict, softmax, tiled
from fastgd.kernels.dense_steps import dense_steps
from fastgd.kernels.rows import Linear, Rows
from fastgd.kernels.simd import aligned_zeros, padded, padded_copy
from fastgd.kernels.small_newton import small_newton
from fastgd.kernels.updates import Iterate, Update
from fastgd.losses import Loss
from fastgd.scattered import WORTH_A_KERNEL

_NARROW_BYTES = 48
_BATCH_PART_BYTES = 2**16
_FEW_VALUES = 2**15  # NumPy multiplies these faster than a kernel can be called
_MANY_SCORES = 24  # of each row, from which on BLAS beats reading a cached tile once for each
_TARGETS_A_PASS = 4  # whose arithmetic hides behind one read of X
_LONG_ROW_BYTES = 256
_MANY_COMBINATIONS, _WORTH_STRIPS = 8, 2**24


def _as_kernels_take_it(X: np.ndarray) -> np.ndarray:
    """Rows may have gaps between them, unless the gaps would fill most cache lines."""
    if X.flags.forc:
        return read_only(X)
    if X.ndim == 3:  # the table of a `ScatteredMatrix`
        return X
    (gap, step), row_bytes = X.strides, X.shape[1] * X.itemsize
    is_by_rows = step == X.itemsize and gap % step == 0 and gap > row_bytes
    if (
        is_by_rows
        and X.size >= WORTH_A_KERNEL
        and (gap <= 2 * row_bytes or row_bytes >= _LONG_ROW_BYTES)
    ):
        return np.lib.stride_tricks.as_strided(X, writeable=False)
    return read_only(X.copy("K"))


class Dense(DenseMoments):
    """A float32 or float64 array, used in place, except that steps need C order."""

    arithmetic: DTypeLike = np.float64

    def __init__(
        self,
        X: np.ndarray,
        Y: np.ndarray,
        weights: np.ndarray | None,
        n_threads: int,
        offset: np.ndarray | None = None,
    ) -> None:
        super().__init__(X := _as_kernels_take_it(X), Y, weights, n_threads, offset)
        self._values, self.dtype = X, X.dtype
        self.n_values = X.size
        cost = self.n_columns / 24 * (1 + self.n_columns / self.n_rows)
        self.moments_cost = cost / max(1, self.n_targets / _TARGETS_A_PASS)
        self._is_fortran = X.ndim == 3 or (X.flags.f_contiguous and not X.flags.c_contiguous)

    @property
    def row_work(self) -> int:
        return self.n_columns

    @cached_property
    def _in_c_order(self) -> np.ndarray:
        if self._values.flags.c_contiguous:
            return self._values
        return read_only(self._copy_rows(np.arange(self.n_rows)))

    @property
    def _wide_columns(self) -> WideColumns | None:
        if not (self._is_fortran and is_wide(self._values)):
            return None
        return WideColumns(self._values, self._split(self.n_columns, self.n_rows + 8))

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        return padded_copy(rows, self.arithmetic)

    @property
    def _tile_height(self) -> int:
        """Few enough rows to stay in cache, and to be summed in float32."""
        row_bytes = self.n_columns * self._values.itemsize
        if self._is_fortran:
            return padded(min(self.n_rows, 1024, max(256, 2**18 // row_bytes)))
        return padded(min(2**14, max(16, 2**20 // row_bytes)))

    def _scores(
        self, coef: np.ndarray, intercept: np.ndarray, centre: np.ndarray | None = None
    ) -> np.ndarray:
        n, d, k = self.n_rows, self.n_columns, len(coef)
        if k == 1 and centre is None and (n == 1 or n * d < _FEW_VALUES):
            return np.einsum("kj,ij->ki", coef, self.X, dtype=np.float64) + intercept
        X, is_many = self._values, k >= _MANY_SCORES and centre is None
        if is_many and X.ndim == 2 and tiled.is_worth_tiling(coef, X.T):
            return tiled.product(coef, X.T, self.n_threads, intercept)
        if k >= _MANY_COMBINATIONS and n <= d and n * d * k >= _WORTH_STRIPS:
            strips = self.strips(centre, np.ones(d))
            scores = (tiled.product(coef[:, own], Z, self.n_threads) for own, Z in strips)
            return sum(scores, intercept[:, None])
        if k == 1 and self._wide_columns:
            return self._wide_columns.dots(coef[0], centre)[None] + intercept
        n_threads, n_parts, calls = self._split(n, (d + 1) * k)
        coef, intercept = self._padded(coef), intercept.astype(np.float64)
        scratch, out = aligned_zeros((n_parts, min(self._tile_height, 1024))), np.empty((k, n))
        model = coef, intercept, None if centre is None else self._padded(centre)
        for bounds in calls:
            predict.score_parts.across(n_threads, X, bounds, *model, scratch, out)
        return out

    def _sums(
        self,
        loss: Loss,
        Y: np.ndarray,
        offset: np.ndarray | None,
        point: np.ndarray,
        centre: np.ndarray | None,
    ) -> np.ndarray:
        n, d, k, height = self.n_rows, self.n_columns, len(Y), self._tile_height
        if k == 1 and (wide := self._wide_columns):
            own = Rows(wide.X, Y[0], self.weights, None if offset is None else offset[0])
            return wide.sums(own, loss, point[0], centre)[None]
        n_threads, n_parts, calls = self._split(n, (d + 1) * k, 2**20 // (d * k))
        rows, coef = Rows(self._values, Y, self.weights, offset), self._padded(point[:, :d])
        models = Linear(coef, point[:, d].copy(), None if centre is None else self._padded(centre))
        work = aligned_zeros(
            (n_parts, padded(d) + (height if self._is_fortran else 256)), coef.dtype
        )
        sums = np.zeros((n_parts, k, d + 2))
        narrow = (
            n >= NARROW_MIN_ROWS
            and d * coef.itemsize <= _NARROW_BYTES
            and rows.X.flags.c_contiguous
        )

        def add(n_threads: int, bounds: np.ndarray, width: gradient.Width | None) -> None:
            gradient.sum_parts.across(
                n_threads, rows, width, bounds, height, models, loss.compiled, work, sums
            )

        for bounds in calls:
            add(n_threads, bounds // 16 * 16 if narrow else bounds, (0,) * d if narrow else None)
        if narrow and n % 16:
            add(1, np.array([n - n % 16, n]), None)
        return sums[0] if n_parts == 1 else sums.sum(axis=0)

    def _softmax_sums(self, point: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        params, d, height = softmax.to_lanes(point), self.n_columns, softmax.TILE_ROWS
        most_parts = 2**20 // params.size
        n_threads, n_parts, calls = self._split(self.n_rows, params.size // 2 + 32, most_parts)
        rows = Rows(self._values, self.target, self.weights, self.offset)
        origin = padded_copy(np.zeros(d) if centre is None else centre)
        tiles, scores, sums = (
            aligned_zeros((n_parts, *shape))
            for shape in (
                (height, padded(d + 1)),
                (height, params.shape[1]),
                (padded(d + 1) + 1, params.shape[1]),
            )
        )
        for bounds in calls:
            softmax.dense_parts.across(n_threads, rows, bounds, params, origin, tiles, scores, sums)
        return softmax.from_lanes(sums, point.shape)

    def newton_steps(
        self, loss: Loss, l2: np.ndarray, intercept: float | None, enough: float, n_steps: int
    ) -> tuple[np.ndarray, np.ndarray, float] | None:
        (n, d), has_intercept = self.X.shape, intercept is not None
        size, first = d + has_intercept, self._heaviest_row()
        centre = self.X[first].astype(np.float64) * has_intercept
        table = aligned_zeros((d + 7, padded(n)))
        y, weights, offset = table[d + 1 : d + 4]
        np.subtract(self.X.T, centre[:, None], out=table[:d, :n])
        table[d], y[:n], y[n:], weights[:n] = 1, self.target, 1, self._row_weights() / n
        if self.offset is not None:
            offset[:n] = self.offset
        w, hessian, trail = (
            np.zeros(d + 1),
            np.zeros((size + 2, size + 3)),
            np.zeros((n_steps, size + 1)),
        )
        w[d], rows = intercept or 0, Rows(table[:size], y, weights, offset)
        count, gain = small_newton(
            rows, loss.compiled, np.append(l2, 0), enough, w[:size], table[d + 4 :], hessian, trail
        )
        params = trail[:count, None, : d + 1].copy()
        params[:, 0, d] = params[:, 0, d] * has_intercept - params[:, 0, :d] @ centre
        return (params, trail[:count, -1:], gain) if count else None

    def _stepping_rows(self, target: int | slice) -> Rows:
        return Rows(self._in_c_order, *self._beside_steps(target))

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
        rows, n_parts, partials = self._stepping_rows(target), 1, None
        if update.bounds is not None:
            update = update._replace(bounds=self._padded(update.bounds))
        if isinstance(update.l2, np.ndarray):
            update = update._replace(l2=self._padded(update.l2))
        if isinstance(update.l1, np.ndarray):
            update = update._replace(l1=self._padded(update.l1))
        if (size := min(update.batch_size, order.shape[1])) > 1 or update.passive_aggressive:
            # A shuffled row costs a few cache lines, however short it is.
            worth = min(
                size * (rows.X.strides[0] + 128) // _BATCH_PART_BYTES,
                size // 4,
                max(16, min(64, size // 4096)),
            )
            n_parts = 1 if worth < 2 or rows.X.nbytes < 2**21 else 1 << (worth.bit_length() - 1)
            partials = aligned_zeros((n_parts, padded(self.n_columns) + 16))
        n_threads = min(self.n_threads, n_parts)
        dense_steps.across(
            n_threads, rows, order, rates, loss.compiled, update, iterate, partials, trail
        )

    def transformed(self, rows: np.ndarray, transform: Transform, cap: float) -> Block:
        centre, scale, columns, basis, _ = transform
        is_all = len(columns) == self.n_columns
        Z, scale = np.empty((len(rows), self.n_columns)), scale.copy()
        scale[columns] = 1
        n_threads, _, calls = self._split(len(rows), 4 * self.n_columns + 32)
        for bounds in calls:
            predict.gather_centred.across(
                n_threads, self._in_c_order, rows, bounds, centre, scale, Z
            )
        if is_all:
            Z = tiled.product(Z, basis, self.n_threads)
        elif len(columns):
            Z[:, columns] = tiled.product(Z[:, columns], basis, self.n_threads)
        return self._capped(rows, Dense, Z, cap)

    def combination(self, factors: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """Many of them are a product of matrices, which is BLAS's work."""
        n, d, k = self.n_rows, self.n_columns, len(factors)
        if k < _MANY_COMBINATIONS or n > d:
            return super().combination(factors, centre)
        factors, sums = factors * self._row_weights(), np.empty((k, d + 1))
        sums[:, d] = factors.sum(axis=1)
        for own, Z in self.strips(centre, np.ones(d)):
            sums[:, own] = tiled.product(factors, Z.T, self.n_threads)
        return sums

    def _copy_rows(self, rows: np.ndarray) -> np.ndarray:
        copy = np.empty((len(rows), self.n_columns), self.dtype)
        n_threads, _, calls = self._split(len(rows), 4 * self.n_columns + 32)
        for bounds in calls:
            predict.copy_rows.across(n_threads, self._values, rows, bounds, copy)
        return copy

    def transposed(
        self, columns: np.ndarray, centre: np.ndarray | None, scale: np.ndarray
    ) -> np.ndarray:
        out, origin = np.empty((len(columns), self.n_rows)), 0 * scale if centre is None else centre
        n_threads, _, calls = self._split(len(columns), 4 * self.n_rows)
        for bounds in calls:
            predict.copy_columns.across(
                n_threads, self._values, columns, bounds, origin, scale, out
            )
        return out

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.X[rows].astype(np.float64, copy=False)

    def _squared_norms(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.X, self.X, dtype=np.float64)
