"""A CSC matrix that is only multiplied, as that takes a tenth as long as turning it into rows."""

from functools import cached_property
from typing import NoReturn

import numpy as np

from fastgd.arrays import read_only
from fastgd.blocks.host import NO_TARGETS
from fastgd.blocks.sparse import Sparse
from fastgd.kernels import sparse
from fastgd.kernels.blas import dots
from fastgd.losses import Loss


class SparseColumns(Sparse):
    """It gives only scores and gradients. Its transpose is CSR."""

    @cached_property
    def _transpose(self) -> Sparse:
        return Sparse(self.X.T, NO_TARGETS, None, self.n_threads)

    @cached_property
    def _csr(self) -> NoReturn:
        raise self._refusal("be read by rows")

    def _scores(
        self, coef: np.ndarray, intercept: np.ndarray, centre: np.ndarray | None = None
    ) -> np.ndarray:
        if centre is not None:
            intercept = intercept - dots(coef, centre)
        out, transpose = np.empty((len(coef), self.n_rows)), self._transpose
        n_threads, n_parts, calls = transpose._split_by_sums(
            self.n_rows // 4 + 1, transpose.row_work
        )
        for w, b, own in zip(coef, intercept.tolist(), out, strict=True):
            w, parts = read_only(np.asarray(w, np.float64)), np.zeros((n_parts, self.n_rows))
            for bounds in calls:
                sparse.combination_parts.across(n_threads, transpose._csr, bounds, w, parts)
            np.sum(parts, axis=0, initial=b, out=own)
        return out

    def gradient(self, loss: Loss, point: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        scores = self.scores_at(point, centre, with_offset=True)
        y = self.target if loss.n_scores > 1 else self.Y
        values, slopes = loss.value_and_derivative(scores, y.astype(np.float64, copy=False))
        if self.weights is not None:
            values, slopes = values * self.weights, slopes * self.weights
        sums = np.zeros((1, len(point), self.n_columns + 2))
        sums[0, :, :-2] = self._transpose._scores(slopes, np.zeros(len(point)))
        sums[0, :, -2], sums[0, : self.n_targets, -1] = slopes.sum(axis=1), values.sum(axis=-1)
        return self._centred_total(sums, centre)
