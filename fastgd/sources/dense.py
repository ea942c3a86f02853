"""Rows of a C- or Fortran-ordered array."""

from typing import Any

import numpy as np

from fastgd.arrays import read_only
from fastgd.kernels import gradient, gram, predict, steps
from fastgd.kernels.blas import product
from fastgd.kernels.losses import Loss
from fastgd.kernels.simd import aligned_zeros, padded
from fastgd.lazy import cached_property
from fastgd.sources.base import Rule, Transform
from fastgd.sources.moments import Moments, Spread, recentred
from fastgd.sources.table import Table

_NARROW_BYTES = 48
_NARROW_MIN_ROWS = 2**16  # below this, a kernel for one width is not worth compiling
_BATCH_PART_BYTES = 2**16


class Dense(Table):
    """A float32 or float64 array, never copied, except that steps need C order."""

    def __init__(
        self,
        X: np.ndarray,
        Y: np.ndarray,
        weights: np.ndarray | None,
        n_threads: int,
        arithmetic: Any = np.float64,
    ) -> None:
        super().__init__(read_only(X), Y, weights, n_threads)
        self._fortran = None if self.X.flags.c_contiguous else True
        self._arithmetic = arithmetic

    @property
    def row_size(self) -> int:
        return self.n_columns

    @cached_property
    def by_row(self) -> np.ndarray:
        """X in C order."""
        if not self._fortran:
            return read_only(self.X)
        copy = np.empty(self.X.shape, self.X.dtype)
        for rows in self._chunks(self.n_columns):
            copy[rows] = self.X[rows]
        return read_only(copy)

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        out = aligned_zeros((*rows.shape[:-1], padded(self.n_columns)), self._arithmetic)
        out[..., : self.n_columns] = rows
        return out

    @property
    def _block(self) -> int:
        """Rows per block: few enough to stay in cache, and to be summed in float32."""
        row_bytes = self.n_columns * self.X.itemsize
        if self._fortran:
            return padded(min(self.n_rows, 1024, max(256, 2**18 // row_bytes)))
        return padded(min(2**14, max(16, 2**20 // row_bytes)))

    def _sums(
        self, Y: np.ndarray, params: np.ndarray, centre: Any, loss: Loss | None
    ) -> np.ndarray:
        n, d, k, block = self.n_rows, self.n_columns, len(Y), self._block
        n_threads, n_parts, calls = self._split(n, (d + 1) * k, min(64, 2**20 // (d * k)))
        coefs, intercepts = self._padded(params[:, :d]), params[:, d].copy()
        centre = None if centre is None else self._padded(centre)
        work = aligned_zeros((n_parts, padded(d) + (block if self._fortran else 256)), coefs.dtype)
        sums = np.zeros((n_parts, k, d + 2))

        narrow = n >= _NARROW_MIN_ROWS and not self._fortran and d * coefs.itemsize <= _NARROW_BYTES

        def add(n_threads: int, bounds: np.ndarray, width: tuple[int, ...] | None) -> None:
            gradient.sum_parts.across(
                n_threads, self.X, Y, self.weights, width, self._fortran, bounds, block,
                coefs, intercepts, centre, loss, work, sums,
            )  # fmt: skip

        for bounds in calls:
            add(n_threads, bounds // 16 * 16 if narrow else bounds, (0,) * d if narrow else None)
        if narrow and n % 16:
            add(1, np.array([n - n % 16, n]), None)
        return sums[0] if n_parts == 1 else sums.sum(axis=0)

    def predict(self, params: np.ndarray) -> np.ndarray:
        n, d, k = self.n_rows, self.n_columns, len(params)
        n_threads, n_parts, calls = self._split(n, (d + 1) * k, 64)
        block = min(self._block, 1024)
        coefs, intercepts = self._padded(params[:, :d]), params[:, d].copy()
        scratch, out = aligned_zeros((n_parts, block)), np.empty((k, n))
        for bounds in calls:
            predict.predict_parts.across(
                n_threads, self.X, self._fortran, bounds, block, coefs, intercepts, scratch, out
            )
        return out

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
        d, X, penalty = self.n_columns, self.by_row, None
        if np.count_nonzero(rule.l2) or np.count_nonzero(rule.l1):
            penalty = aligned_zeros((2, padded(d)))
            penalty[0, :d], penalty[1, :d] = rule.l2, rule.l1
        shared = (
            X,
            y,
            self.weights,
            order,
            run_length,
            rates,
            penalty,
            rule.loss,
            rule.fit_intercept,
        )
        start = self._padded(params[:d]), float(params[d]), trail
        if rule.batch_size == 1:
            steps.single_row_steps(*shared, *start)
            return
        # A shuffled row costs a few cache lines, however short it is.
        batch_bytes = rule.batch_size * (X.strides[0] + 128)
        worth = min(batch_bytes // _BATCH_PART_BYTES, rule.batch_size // 4, 16)
        n_parts = 1 if worth < 2 or X.nbytes < 2**21 else 1 << (worth.bit_length() - 1)
        partials = aligned_zeros((n_parts, padded(d) + 16))
        n_threads = min(self.n_threads, n_parts)
        steps.minibatch_steps.across(n_threads, *shared, *start, rule.batch_size, partials)

    def transformed(self, rows: np.ndarray, transform: Transform, reach: float) -> Table:
        Z = np.empty((len(rows), self.n_columns))
        predict.gather_centred(self.by_row, rows, transform.centre, Z)
        Z = Z * transform.scale if transform.basis is None else product(Z, transform.basis)
        return self._with_rows(Dense, Z, rows, np.einsum("ij,ij->i", Z, Z), reach)

    @property
    def moments_cost(self) -> float:
        return self.n_columns / 24 * (1 + self.n_columns / self.n_rows)

    def moments(self) -> Moments:
        return self._moments(None)

    def sample_moments(self) -> Moments | None:
        n, d = self.n_rows, self.n_columns
        size = max(8 * d, min(n // 12, 20 * n // d))
        if d <= 64 or n < 3 * size or n * d * d < 2**29:
            return None
        # One row from each equal share of the weight, so the sample needs no weights of its own.
        places: Any = (np.arange(size) + np.random.default_rng(0).random(size)) * (n / size)
        if self.weights is not None:
            places = np.searchsorted(np.cumsum(self.weights), places, side="right")
        return self._moments(np.minimum(places.astype(np.intp), n - 1))

    def _moments(self, sample: np.ndarray | None) -> Moments:
        d, k = self.n_columns, self.n_targets
        n, weights = (self.n_rows, self.weights) if sample is None else (len(sample), None)
        origin = (0 if weights is None else weights.argmax()) if sample is None else sample[0]
        shift = np.concatenate([self.X[origin], self.Y[:, origin]], dtype=np.float64)
        n_panels = -(-(d + k + 1) // gram.PANEL)
        width = n_panels * gram.PANEL
        n_threads, n_parts, calls = self._split(
            n, width * (2 + width // 24), min(32, 2**21 // width**2)
        )
        height = min(n, 128 if n_panels > 8 else 64)

        narrow = n >= 16 * _NARROW_MIN_ROWS and d <= 6 and k == 1 and weights is None

        def about(shift: np.ndarray) -> Moments:
            tiles = aligned_zeros((n_parts, n_panels, height + 1, gram.PANEL))
            grams = aligned_zeros((n_parts, width, width))

            def add(n_threads: int, bounds: np.ndarray) -> None:
                gram.gram_parts.across(
                    n_threads, self.X, self.Y, weights, self._fortran, sample,
                    bounds, shift, tiles, grams,
                )  # fmt: skip

            if narrow:
                for bounds in calls:
                    gram.narrow_gram_parts.across(
                        n_threads, self.X, self.Y[0], (0,) * d, self._fortran,
                        bounds // 16 * 16, shift, tiles, grams,
                    )  # fmt: skip
                add(1, np.array([n - n % 16, n]))
            else:
                for bounds in calls:
                    add(n_threads, bounds)
            return Moments.from_gram(grams[0] if n_parts == 1 else grams.sum(axis=0), shift, d)

        return recentred(about, shift)

    def spread(self) -> Spread:
        return self._spread_of(self.X)

    def largest_row(self) -> float:
        norms = np.einsum("ij,ij->i", self.X, self.X, dtype=np.float64) + 1
        return float((norms if self.weights is None else norms * self.weights).max())
