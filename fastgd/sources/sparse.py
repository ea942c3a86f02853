"""Rows of a SciPy sparse matrix."""

from typing import Any

import numpy as np

from fastgd.arrays import read_only
from fastgd.kernels import sparse, sparse_steps
from fastgd.kernels.losses import Loss
from fastgd.lazy import cached_property
from fastgd.sources.base import Rule, Transform
from fastgd.sources.dense import Dense
from fastgd.sources.moments import Moments, Spread
from fastgd.sources.table import Table

_ENTRY_WORK = 8  # a stored value costs about as much as this many dense ones


class Sparse(Table):
    """A matrix from `canonical_csr`. Centring is implicit, so it stays sparse."""

    def __init__(self, X: Any, Y: np.ndarray, weights: np.ndarray | None, n_threads: int) -> None:
        super().__init__(X, Y, weights, n_threads)
        self.csr = read_only(self.X.data), read_only(self.X.indices), read_only(self.X.indptr)

    @property
    def row_size(self) -> int:
        return _ENTRY_WORK * (1 + int(self.X.indptr[-1]) // self.n_rows)

    def _split_entries(
        self, sums_per_part: int, row_work: int
    ) -> tuple[int, int, list[np.ndarray]]:
        """A part must read enough entries to pay for its own sums."""
        return self._split(self.n_rows, row_work, min(16, self.X.nnz // (32 * sums_per_part)))

    def _sums(
        self, Y: np.ndarray, params: np.ndarray, centre: Any, loss: Loss | None
    ) -> np.ndarray:
        d, k = self.n_columns, len(Y)
        params = params.copy()
        if centre is not None:
            params[:, d] -= np.einsum("kj,j->k", params[:, :d], centre)
        n_threads, n_parts, calls = self._split_entries(k * d, k * self.row_size)
        parts = np.zeros((n_parts, k, d + 2))
        for bounds in calls:
            sparse.sum_parts.across(
                n_threads, self.csr, Y, self.weights, bounds, params, loss, parts
            )
        sums: np.ndarray = parts[0]
        for part in parts[1:]:  # in place: on a million columns, fresh memory is a cost
            sums += part
        if centre is not None:
            sums[:, :d] -= sums[:, d, None] * centre
        return sums

    def predict(self, params: np.ndarray) -> np.ndarray:
        return np.stack([self.X @ row[:-1] + row[-1] for row in params])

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
        by_column = np.ndim(rule.l2) > 0
        l2, l1 = (0.0, 0.0) if by_column else (rule.l2, rule.l1)
        sparse_steps.sparse_steps(
            self.csr, y, self.weights, order, run_length, rates, l2, l1,
            np.zeros(self.n_columns) if l1 else None,
            np.stack([rule.l2, rule.l1]) if by_column else None,
            rule.loss, rule.fit_intercept, params[:-1].copy(), float(params[-1]), trail,
            np.empty(rule.batch_size),
        )  # fmt: skip

    def transformed(self, rows: np.ndarray, transform: Transform, reach: float) -> Table:
        Z = self.X[rows]
        if not transform.stays_sparse:
            weights = None if self.weights is None else self.weights[rows]
            block = Dense(Z.toarray(), self.Y[:, rows], weights, self.n_threads)
            return block.transformed(np.arange(len(rows)), transform, reach)
        Z.data = (Z.data - transform.centre[Z.indices]) * transform.scale[Z.indices]
        return self._with_rows(Sparse, Z, rows, Z.power(2) @ np.ones(self.n_columns), reach)

    @property
    def moments_cost(self) -> float:
        n_entries = self.X.nnz + 1
        return float(n_entries / self.n_rows / 3 + self.n_columns**3 / 40 / (n_entries + 50_000))

    def moments(self) -> Moments:
        d, size = self.n_columns, self.n_columns + self.n_targets + 1
        shift = np.concatenate([self.spread().mean * self.is_full, self.target_spread().mean])
        n_threads, n_parts, calls = self._split_entries(size**2, self.row_size**2 // 16)
        grams = np.zeros((n_parts, size, size))
        for bounds in calls:
            sparse.gram_parts.across(
                n_threads, self.csr, self.Y, self.weights, bounds, shift, grams
            )
        return Moments.from_gram(grams.sum(axis=0), shift, d)

    def spread(self) -> Spread:
        return self._columns[0]

    def column_counts(self) -> np.ndarray:
        """How many rows store each column."""
        return np.bincount(self.X.indices, minlength=self.n_columns)

    @property
    def is_full(self) -> np.ndarray:
        """Which columns are stored in every row that counts, and so can be centred in place."""
        return self._columns[1]

    @cached_property
    def _columns(self) -> tuple[Spread, np.ndarray]:
        n_threads, n_parts, calls = self._split_entries(4 * self.n_columns, self.row_size)
        sums = np.zeros((n_parts, self.n_columns, 4))
        for bounds in calls:
            sparse.column_sums.across(n_threads, self.csr, self.weights, bounds, sums)
        origin, weight, first, second = sums.transpose(2, 0, 1)
        density = weight.sum(axis=0) / self.n_rows
        density[density > 1 - 1e-10] = 1
        mean = (origin * weight + first).sum(axis=0) / self.n_rows
        gap = origin - mean
        offset = (first + gap * weight).sum(axis=0) / self.n_rows - (1 - density) * mean
        stored = (second + gap * (2 * first + gap * weight)).sum(axis=0) / self.n_rows
        variance = stored + (1 - density) * mean**2 - offset**2
        return Spread(mean + offset, np.maximum(variance, 0)), density == 1

    def largest_row(self) -> float:
        norms = self.X.power(2, dtype=np.float64) @ np.ones(self.n_columns) + 1
        return float((norms if self.weights is None else norms * self.weights).max())


def canonical_csr(X: Any) -> Any:
    """SciPy trusts the indices it is given, and so do the kernels: check them once, here."""
    if X.format == "coo":
        X = type(X)((X.data, (X.row, X.col)), shape=X.shape)  # the constructor checks them
    if X.format not in ("csr", "csc"):
        X = X.tocsr()
    n_lines, limit = X.shape if X.format == "csr" else X.shape[::-1]
    if len(X.indptr) != n_lines + 1 or len(X.data) != len(X.indices) or X.indptr[0] != 0:
        raise ValueError("X is a malformed sparse matrix: indptr, indices and data do not match")
    line, increasing = sparse.inspect_indices(read_only(X.indices), read_only(X.indptr), int(limit))
    if line >= 0:
        raise ValueError(
            f"X is a malformed sparse matrix: {'row' if X.format == 'csr' else 'column'} {line} "
            f"has an index outside 0..{limit - 1}, or an indptr out of order"
        )
    if X.format == "csc" or not increasing:
        X = X.tocsr(copy=True)
        X.sum_duplicates()
    return X if X.dtype.char in "fd" else X.astype(np.float64)
