"""A stream of scale-free steps that cost a row's non-zeros, for rows too wide for moments."""

from dataclasses import dataclass, field

import numpy as np

from fastgd.kernels import stream
from fastgd.kernels.rows import SparseRows
from fastgd.solvers.prior import ANCHOR_ROWS
from fastgd.solvers.streams.base import Chunk, Stream, StreamRule
from fastgd.sources.sampling import Sampler

_CALL_VALUES = 2**22
_IN_ORDER = Sampler("cyclic", 0)


@dataclass
class StepStream(Stream):
    columns: np.ndarray = field(default_factory=lambda: np.zeros(0, stream.COLUMN_HISTORY))

    def _scale_weights(self, factor: float) -> None:
        for name in ("weight", "squares", "last_seen"):
            self.columns[name] *= factor

    def _absorb(self, chunk: Chunk, rule: StreamRule) -> None:
        (X, y, weights, sampler), (n, d) = chunk, chunk.X.shape
        if isinstance(X, np.ndarray):
            csr = X.ravel(), np.tile(np.arange(d, dtype=np.int32), n), np.arange(0, n * d + 1, d)
        else:
            csr = X.data, X.indices, X.indptr
        rows, loss = (
            SparseRows(csr, y, weights),
            None if rule.loss.is_squared else rule.loss.compiled,
        )
        one_row, is_anchored = (
            self._row_weight * self._typical_curvature(rule),
            self.anchor is not None,
        )
        penalty = stream.StepPenalty(
            rule.l2 / self.count.boost,
            rule.l1 / self.count.boost,
            one_row * (rule.prior is not None or is_anchored),
            one_row * ANCHOR_ROWS * (rule.has_classes or is_anchored),
        )
        state = self.totals, self.columns, self.anchor, self.params
        length = 1 + _CALL_VALUES * n // (1 + len(csr[0]))
        for order in (sampler or _IN_ORDER).epoch(n, self.count.n_rows - n, length):
            stream.scale_free_steps(
                rows, order, loss, rule.follows_errors, penalty, rule.fit_intercept, *state
            )
