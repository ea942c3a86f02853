"""Rows of a SciPy sparse matrix."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fastgd.arrays import read_only
from fastgd.blocks.base import Block, Transform
from fastgd.blocks.dense import Dense
from fastgd.blocks.host import HostBlock
from fastgd.blocks.moments import Moments, Spread
from fastgd.blocks.samples import evenly_spread
from fastgd.kernels import softmax, sparse
from fastgd.kernels.blas import dots, product
from fastgd.kernels.rows import Linear, SparseRows
from fastgd.kernels.simd import aligned_zeros, padded
from fastgd.kernels.sparse_steps import sparse_steps
from fastgd.kernels.updates import Iterate, Update, by_column
from fastgd.losses import Loss

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

_ENTRY_WORK = 8  # a stored value costs about as much as this many dense ones
# With more columns, reading X twice costs less than coefficients and sums that evict each other.
_CACHED_COLUMNS, _TILE_ROWS = 2**18, 128
_FEW_ENTRIES = 2**17  # not worth a second thread, nor loading a kernel to multiply them
_NEARLY_FULL = 1 - 1e-6  # of the weight. Without centring, such a column's variance would cancel.
_WHOLE = 1 - 1e-10  # a share of the weight that is all of it, but for rounding in its sum
_GLANCE = 256  # rows, of which even the commonest word misses some
_STORED_ZERO = 1e-300  # SciPy's sums drop true zeros


class Sparse(HostBlock):
    """A matrix from `canonical_csr`. Centring is implicit, so it stays sparse."""

    X: "csr_array"

    def __init__(
        self,
        X: "csr_array",
        Y: np.ndarray,
        weights: np.ndarray | None,
        n_threads: int,
        offset: np.ndarray | None = None,
    ) -> None:
        super().__init__(X, Y, weights, n_threads, offset)
        self.n_values = size = int(X.indptr[-1])
        self.moments_cost = size / self.n_rows / 3 + self.n_columns**3 / 40 / (size + 50_000)

    @cached_property
    def _csr(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return read_only(self.X.data), read_only(self.X.indices), read_only(self.X.indptr)

    @property
    def row_work(self) -> int:
        return _ENTRY_WORK * (1 + self.n_values // self.n_rows)

    def _scores(
        self, coef: np.ndarray, intercept: np.ndarray, centre: np.ndarray | None = None
    ) -> np.ndarray:
        if centre is not None:
            intercept = intercept - dots(coef, centre)
        if self.n_rows == 1:  # quick, however wide
            used = coef.take(self.X.indices, axis=1)
            return (np.einsum("kj,j->k", used, self.X.data, dtype=np.float64) + intercept)[:, None]
        if self.n_values < _FEW_ENTRIES:
            return np.array([self.X @ w.astype(np.float64) for w in coef]) + intercept[:, None]
        n_threads, _, calls = self._split(self.n_rows, self.row_work)
        out = np.empty((len(coef), self.n_rows))
        for w, b, own in zip(coef, intercept.tolist(), out, strict=True):
            w = read_only(np.asarray(w, np.float64))
            for bounds in calls:
                sparse.score_parts.across(n_threads, self._csr, bounds, w, b, own)
        return out

    def _sums(
        self,
        loss: Loss,
        Y: np.ndarray,
        offset: np.ndarray | None,
        point: np.ndarray,
        centre: np.ndarray | None,
    ) -> np.ndarray:
        d, k, intercept, (shift, centre) = (
            self.n_columns,
            len(Y),
            point[:, -1].copy(),
            self._shift(centre),
        )
        if centre is not None:
            intercept -= dots(point[:, :d], centre)
        rows = SparseRows(self._csr, Y, self.weights, offset)
        models = Linear(np.ascontiguousarray(point), intercept, shift)
        n_threads, n_parts, calls = self._split_by_sums(k * d, k * self.row_work)
        parts = np.zeros((n_parts, k, d + 2))
        height = _TILE_ROWS if d <= _CACHED_COLUMNS else self.n_rows // n_parts + 16
        scratch = np.empty((n_parts, padded(min(height, self.n_rows))))
        for bounds in calls:
            sparse.sum_parts.across(n_threads, rows, bounds, models, loss.compiled, scratch, parts)
        return self._centred_total(parts, centre)

    def _softmax_sums(self, point: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        params, (shift, centre) = softmax.to_lanes(point), self._shift(centre)
        if centre is not None:
            params[-1, : len(point)] -= dots(point[:, :-1], centre)
        (size, width), rows = params.shape, self._stepping_rows(slice(None))
        n_threads, n_parts, calls = self._split_by_sums(size, self.row_work * width // 4)
        scores, parts = aligned_zeros((n_parts, width)), aligned_zeros((n_parts, size + 1, width))
        for bounds in calls:
            softmax.sparse_parts.across(n_threads, rows, bounds, params, shift, scores, parts)
        sums = softmax.from_lanes(parts, point.shape)
        if centre is not None:
            sums[:, :-2] -= sums[:, -2:-1] * centre
        return sums

    def with_columns(self, columns: np.ndarray) -> HostBlock:
        """They must be in order."""
        (n, d), kind = self.X.shape, self.X.indices.dtype
        places, indptr = np.full(d, -1, kind), np.zeros(n + 1, kind)
        places[columns] = np.arange(len(columns))
        n_threads, _, calls = self._split(n, self.row_work)
        for bounds in calls:
            sparse.count_kept.across(n_threads, self._csr, places, bounds, indptr[1:])
        size = np.cumsum(indptr, out=indptr)[-1]
        kept = np.empty(size, self.X.dtype), np.empty(size, kind), indptr
        for bounds in calls:
            sparse.copy_kept.across(n_threads, self._csr, places, bounds, kept)
        X = type(self.X)(kept, shape=(n, len(columns)))
        return Sparse(X, self.Y, self.weights, self.n_threads, self.offset)

    def by_columns(self) -> "csr_array":
        return self.X.T.tocsr().astype(np.float64, copy=False)

    def _shift(self, centre: np.ndarray | None) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The part of a centre that kernels subtract from stored values, and the rest."""
        if centre is None or not len(full := self._full_columns):
            return None, centre
        shift, rest = np.zeros(self.n_columns), centre.copy()
        shift[full], rest[full] = centre[full], 0
        return shift, rest

    def _stepping_rows(self, target: int | slice) -> SparseRows:
        return SparseRows(self._csr, *self._beside_steps(target))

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
        table = applied = None
        if any(isinstance(each, np.ndarray) for each in (update.l2, update.l1, update.bounds)):
            table, is_penalised = (
                by_column(update, self.n_columns),
                update.l2 is not None or update.l1 is not None,
            )
            by_entry = update.by_entry or not is_penalised  # only a row's own columns can move
            update = update._replace(l2=None, l1=None, bounds=None, by_entry=by_entry)
        elif update.l1 and iterate.l1_paid is None:
            applied = np.zeros(self.n_columns)
        rows = self._stepping_rows(target)
        scratch = np.empty(min(update.batch_size, order.shape[1])), applied, table
        sparse_steps(rows, order, rates, loss.compiled, update, iterate, *scratch, trail)

    def transformed(self, rows: np.ndarray, transform: Transform, cap: float) -> Block:
        (centre, scale, columns, basis, stays_sparse), block = transform, self.with_rows(rows)
        Z: csr_array = block.X
        m, k = len(rows), len(columns)
        if not stays_sparse:
            dense = Dense(Z.toarray(), block.Y, block.weights, self.n_threads, block.offset)
            return dense.transformed(np.arange(m), transform, cap)
        whitened = product(Z[:, columns].toarray() - centre[columns], basis) if k else np.empty(0)
        Z.data = (Z.data - centre[Z.indices]) * scale[Z.indices]
        if k:
            Z.data[np.isin(Z.indices, columns, kind="table")] = 0
            Z = Z + _dense_columns(whitened, columns, self.n_columns)
        return self._capped(rows, Sparse, Z, cap)

    def moments(self) -> Moments:
        n, d, k = self.n_rows, self.n_columns, self.n_targets
        if len(columns := np.setdiff1d(self._nearly_full_columns, self._full_columns)):
            filled = self.X + _dense_columns(np.full((n, len(columns)), _STORED_ZERO), columns, d)
            return Sparse(filled, self.Y, self.weights, self.n_threads).moments()
        shift = np.append(np.zeros(d), self.target_spread().mean)
        shift[self._full_columns] = self.spread().mean[self._full_columns]
        n_threads, n_parts, calls = self._split_by_sums((d + k) * d, self.row_work**2 // 16)
        rows = SparseRows(self._csr, self.Y, self.weights)
        grams = np.zeros((n_parts, d + 1 + k, d + 2))
        for bounds in calls:
            sparse.gram_parts.across(n_threads, rows, bounds, shift, grams)
        lower = grams.sum(axis=0)
        return Moments.from_products(lower, lower[d + 1 :, -1], shift)

    def spread(self) -> Spread:
        return self._columns[0]

    def stored_weight(self) -> np.ndarray:
        stored = np.minimum(self._columns[1], _WHOLE) * self.spread().weight
        stored[self._full_columns] = self.spread().weight
        return stored

    @cached_property
    def _nearly_full_columns(self) -> np.ndarray:
        return np.flatnonzero(self._columns[1] > _NEARLY_FULL)

    @cached_property
    def _full_columns(self) -> np.ndarray:
        """Those stored in every row that has weight, which can be centred in place."""
        rows = evenly_spread(self.n_rows, self.weights, _GLANCE / self.n_rows)
        if np.unique(self.X[rows].indices, return_counts=True)[1].max(initial=0) < len(rows):
            return np.arange(0)  # which saves a pass over every chunk of a file, each time
        columns = self._nearly_full_columns
        if self.weights is None or not len(columns):
            return columns[self._columns[1][columns] == 1]
        counted = self.X[:, columns][self.weights > 0]
        return columns[np.bincount(counted.indices, minlength=len(columns)) == counted.shape[0]]

    @cached_property
    def _columns(self) -> tuple[Spread, np.ndarray]:
        """Their spread, and the share of the weight that stores each."""
        n_threads, n_parts, calls = self._split_by_sums(4 * self.n_columns, self.row_work)
        sums = np.zeros((n_parts, self.n_columns), sparse.COLUMN_SUMS)
        for bounds in calls:
            sparse.column_sums.across(n_threads, self._csr, self.weights, bounds, sums)
        total = self.n_rows if self.weights is None else float(self.weights.sum())
        weight, first = sums["weight"], sums["first"]
        density = weight.sum(axis=0) / total
        density[density > _WHOLE] = 1
        mean = (sums["origin"] * weight + first).sum(axis=0) / total
        gap = sums["origin"] - mean
        offset = (first + gap * weight).sum(axis=0) / total - (1 - density) * mean
        stored = (sums["second"] + gap * (2 * first + gap * weight)).sum(axis=0) / total
        variance = stored + (1 - density) * mean**2 - offset**2
        return Spread(total, mean + offset, np.maximum(variance, 0)), density

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.X[rows].toarray().astype(np.float64, copy=False)

    def _squared_norms(self) -> np.ndarray:
        return self.X.power(2, dtype=np.float64) @ np.ones(self.n_columns)


def _dense_columns(values: np.ndarray, columns: np.ndarray, width: int) -> "csr_array":
    from scipy.sparse import csr_array

    n, k = values.shape
    return csr_array((values.ravel(), np.tile(columns, n), np.arange(n + 1) * k), (n, width))


def canonical_csr(X: "sparray", n_threads: int = 1, only_sums: bool = False) -> "csr_array":
    """SciPy trusts the indices it is given, and so do the kernels: check them once, here.

    Scores and gradients are sums, which take entries in any order, and repeated ones too. For
    `only_sums` they are left so, and a large CSC matrix stays one.
    """
    if X.format == "coo":
        X = type(X)((X.data, (X.row, X.col)), shape=X.shape)  # the constructor checks them
    if X.format not in ("csr", "csc"):
        X = X.tocsr()
    n_lines, limit = X.shape if X.format == "csr" else X.shape[::-1]
    if len(X.indptr) != n_lines + 1 or len(X.data) != len(X.indices) or X.indptr[0] != 0:
        raise ValueError("X is a malformed sparse matrix: indptr, indices and data do not match")
    n_parts = n_threads if len(X.indices) >= _FEW_ENTRIES else 1
    bounds, found = np.arange(n_parts + 1) * n_lines // n_parts, np.zeros((n_parts, 2), bool)
    arrays = read_only(X.indices), read_only(X.indptr)
    sparse.survey_indices.across(n_parts, *arrays, bounds, int(limit), found)
    is_malformed, is_unsorted = map(any, zip(*found.tolist(), strict=True))
    if is_malformed:
        raise ValueError(
            f"X is a malformed sparse matrix: {'row' if X.format == 'csr' else 'column'} "
            f"{_first_malformed(*arrays, limit)} has an index outside 0..{limit - 1}, or an indptr "
            "out of order"
        )
    is_by_columns = X.format == "csc" and not (only_sums and len(X.indices) >= _FEW_ENTRIES)
    if is_by_columns or (is_unsorted and not only_sums):
        X = X.tocsr(copy=True)
        X.sum_duplicates()
    return X if X.dtype.char in "fd" else X.astype(np.float64)


def _first_malformed(indices: np.ndarray, indptr: np.ndarray, limit: int) -> int:
    is_wrong = (indptr[1:] < indptr[:-1]) | (indptr[1:] > len(indices))
    n_sound = int(np.append(is_wrong, True).argmax())
    own = indices[: indptr[n_sound]]
    outside = np.flatnonzero((own < 0) | (own >= limit))
    return (
        int(indptr[: n_sound + 1].searchsorted(outside[0], "right")) - 1
        if len(outside)
        else n_sound
    )
