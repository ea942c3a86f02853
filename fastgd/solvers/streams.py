"""Learning from chunks that are seen once, with no rate and no scaler.

Streams fit the squared loss. They follow a robust one by weighting down each chunk's outliers.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastgd.arrays import Matrix, read_only
from fastgd.blocks.host import NO_TARGETS
from fastgd.blocks.moments import Moments
from fastgd.kernels import extremes, stream
from fastgd.kernels.rows import Rows, SparseRows
from fastgd.losses import Huber
from fastgd.penalty import Penalty
from fastgd.solvers.lasso import lasso_step
from fastgd.solvers.run import Run
from fastgd.solvers.whitening import Gram, factor, settle
from fastgd.sources.memory import block_of, chunk_moments
from fastgd.sources.sampling import Sampler

MAX_MOMENT_COLUMNS = 1024
_FEW_ROWS = 16  # these are added one by one, which is quicker than taking their moments
_ROUNDING = 1e-7  # of a column's spread: what its moments cannot resolve
_FULL = 1 - 1e-11  # the share of the weight that is all of it, but for rounding
_CALL_VALUES = 2**22


class StreamRule(NamedTuple):
    penalty: stream.StreamPenalty
    robust: Huber | None
    fit_intercept: bool
    n_threads: int


class Chunk(NamedTuple):
    """Rows that have been checked, and are finite; and the order in which to step over them."""

    X: Matrix
    y: np.ndarray
    weights: np.ndarray | None
    sampler: Sampler | None


@dataclass
class Ranges:
    """The least and greatest value of each column, exact wherever they are less than 1 apart."""

    low: np.ndarray
    high: np.ndarray
    all_wide: bool = False

    @classmethod
    def empty(cls, n_columns: int) -> "Ranges":
        return cls(np.full(n_columns, np.inf), np.full(n_columns, -np.inf))

    def add(self, X: Matrix, weights: np.ndarray | None) -> None:
        if not isinstance(X, np.ndarray):
            extremes.widen_sparse_ranges(
                (X.data, X.indices, X.indptr), weights, self.low, self.high
            )
            return
        start, length = 0, 256  # the first few rows usually show that no column is narrow
        while start < len(X) and not self.all_wide:
            rows = slice(start, start + length)
            chunk = read_only(np.ascontiguousarray(X[rows]))
            extremes.widen_ranges(
                chunk, None if weights is None else weights[rows], self.low, self.high
            )
            self.all_wide = bool((self.high - self.low).min() >= 1)
            start, length = rows.stop, 1 + 2**17 // X.shape[1]

    def penalty(self, given: stream.StreamPenalty, steepness: float = 1.0) -> Penalty:
        if not given.by_range or self.all_wide:
            return Penalty(given.l2 * steepness, given.l1 * steepness)
        span = np.minimum(self.high - self.low, 1)
        span[span <= 0] = 1
        return Penalty(given.l2 * steepness * span * span, given.l1 and given.l1 * steepness * span)


@dataclass
class Stream(ABC):
    params: np.ndarray
    """The coefficients, then the intercept. `solved` brings them up to date."""
    weight: float
    n_rows: int
    typical_error: float

    @abstractmethod
    def _absorb(self, chunk: Chunk, rule: StreamRule) -> None: ...

    def solved(self, rule: StreamRule) -> np.ndarray:
        return self.params

    def add(self, chunk: Chunk, rule: StreamRule) -> None:
        if rule.robust is not None:
            chunk = chunk._replace(weights=self._robust_weights(chunk, rule, rule.robust))
        self._absorb(chunk, rule)
        self.n_rows += len(chunk.y)

    def _robust_weights(self, chunk: Chunk, rule: StreamRule, loss: Huber) -> np.ndarray:
        (n, d), pilot = chunk.X.shape, self
        weights = np.ones(n) if chunk.weights is None else chunk.weights
        if self.n_rows <= 2 * d or n > self.n_rows:  # too little is known yet to tell an outlier
            if n <= 2 * d:
                return weights
            pilot = replace(new_stream(self.params.copy()), typical_error=self.typical_error)
            pilot._absorb(chunk._replace(sampler=None), rule)
        params, block = pilot.solved(rule), block_of(chunk.X, NO_TARGETS, None, rule.n_threads)
        errors = np.abs(block.scores(params[None, :-1], params[-1:])[0] - chunk.y)
        share = min(1, 2 * n / (self.n_rows + n))
        self.typical_error += (errors.mean() - self.typical_error) * share
        corner = max(loss.delta, self.typical_error / 2)
        return weights * (corner / np.maximum(errors - loss.epsilon, corner))

    def _steepness(self, loss: Huber | None) -> float:
        """How many times steeper the weighted squares are than the loss that they stand for."""
        return 1.0 if loss is None else max(1.0, self.typical_error / 2 / loss.delta) / loss.scale


@dataclass
class MomentStream(Stream):
    """Keeps the moments, so it gives the optimum of all rows so far, whatever their order."""

    mean: np.ndarray
    covariance: np.ndarray
    ranges: Ranges
    is_solved: bool = True

    def _absorb(self, chunk: Chunk, rule: StreamRule) -> None:
        X, y, weights, _ = chunk
        if len(y) <= _FEW_ROWS:
            dense = np.ascontiguousarray(X) if isinstance(X, np.ndarray) else X.toarray()
            rows = Rows(dense, y, weights)
            self.weight = stream.absorb_rows(rows, self.weight, self.mean, self.covariance)
        elif both := chunk_moments(X, y, weights, rule.n_threads):
            if self.weight:  # solving needs no variances, so the chunk's stand in
                both = Moments(self.weight, self.mean, both.variance, self.covariance) + both
            self.weight, self.mean, self.covariance = both.weight, both.mean, both.covariance
        if rule.penalty.by_range and not self.ranges.all_wide:
            self.ranges.add(X, weights)
        self.is_solved = False

    def solved(self, rule: StreamRule) -> np.ndarray:
        if not self.is_solved:
            penalty = self.ranges.penalty(rule.penalty, self._steepness(rule.robust))
            if penalty.has_l1:
                self.params = self._lasso(penalty, rule.fit_intercept)
            else:
                ridge = np.full(len(self.mean) - 1, penalty.l2)
                self.params = params = np.empty(len(self.mean))
                stream.solve_ridge(self.mean, self.covariance, ridge, rule.fit_intercept, params)
            self.is_solved = True
        return self.params

    def _lasso(self, penalty: Penalty, fit_intercept: bool) -> np.ndarray:
        mean = self.mean[:-1]
        products = self.covariance + (not fit_intercept) * np.outer(self.mean, mean)
        varies = products.diagonal() > (stream.CONSTANT_SPREAD * mean) ** 2
        scale = varies / np.sqrt(np.where(varies, products.diagonal() + penalty.l2, 1))
        start = self.params[:-1] * varies
        matrix, noise = products[:-1] * np.outer(scale, scale), np.full(len(mean), _ROUNDING)
        np.fill_diagonal(matrix, varies)
        gram = Gram(matrix, settle(*factor(matrix), matrix.__matmul__, noise))
        unit = np.where(varies, scale, np.inf)
        gradient = 2 * (gram.times(start / unit) / unit - products[-1])
        with np.errstate(all="ignore"):
            coef, _ = lasso_step(gram, start, gradient, penalty, scale)
        return np.append(coef, fit_intercept * (self.mean[-1] - coef @ mean))


@dataclass
class StepStream(Stream):
    """Scale-free steps that cost a row's non-zeros, for rows too wide for moments."""

    columns: np.ndarray
    """Records of `COLUMN_HISTORY`."""

    def _absorb(self, chunk: Chunk, rule: StreamRule) -> None:
        (X, y, weights, sampler), (n, d) = chunk, chunk.X.shape
        (l2, l1, by_range), steepness = rule.penalty, self._steepness(rule.robust)
        if isinstance(X, np.ndarray):
            csr = X.ravel(), np.tile(np.arange(d, dtype=np.int32), n), np.arange(0, n * d + 1, d)
        else:
            csr = X.data, X.indices, X.indptr
        rows = SparseRows(csr, y, weights)
        penalty = stream.StreamPenalty(l2 * steepness, l1 * steepness, by_range)
        length = 1 + _CALL_VALUES * n // (1 + len(csr[0]))
        for order in (sampler or Sampler("cyclic", 0)).epoch(n, self.n_rows, length):
            self.weight = stream.scale_free_steps(
                rows, order, penalty, rule.fit_intercept, self.weight, self.columns, self.params
            )


def new_stream(params: np.ndarray) -> Stream:
    if (d := len(params) - 1) > MAX_MOMENT_COLUMNS:
        return StepStream(params, 0.0, 0, 0.0, np.zeros(d, stream.COLUMN_HISTORY))
    return MomentStream(params, 0.0, 0, 0.0, np.zeros(d + 1), np.zeros((d + 1, d)), Ranges.empty(d))


def stream_after(run: Run, rule: StreamRule, ranges: Ranges, weight: float) -> Stream:
    """One that carries on from a finished fit, whose rows have that weight in all."""
    problem, params, sample = run.problem, run.state.params[0].copy(), run.hessians.moments
    n, d, loss, error = problem.source.n_rows, problem.source.n_columns, rule.robust, 0.0
    if loss is not None:
        error = float(problem.mean_loss(params[None])[0]) / (2 * loss.delta * loss.scale)
    if d > MAX_MOMENT_COLUMNS:  # with steps as small as if the rows had been streamed
        spread = sample[:d] if sample else problem.spread
        columns = np.empty(d, stream.COLUMN_HISTORY)
        is_full, is_known = problem.density >= _FULL, np.isfinite(ranges.low)
        columns["weight"] = np.where(is_full, weight, _FULL * weight)
        columns["last_seen"] = weight
        columns["average"], columns["squares"] = spread.mean, spread.variance * weight
        columns["low"] = np.where(is_known, ranges.low, spread.mean - 1)
        columns["high"] = np.where(is_known, ranges.high, spread.mean + 1)
        return StepStream(params, weight, n, error, columns)
    moments = problem.known_moments or sample or problem.moments()
    result = MomentStream(
        params, weight, n, error, moments.mean.copy(), moments.covariance.copy(), ranges
    )
    if not problem.loss.is_squared or moments is not problem.known_moments:
        # Make the optimum of these moments the fit's.
        coef, penalty = params[:d], problem.penalty
        pull = (penalty.l2 * coef + penalty.l1 * np.sign(coef) / 2) * result._steepness(loss)
        result.covariance[d] = np.einsum("ij,j", result.covariance[:d], coef) + pull
        result.mean[d] = result.mean[:d] @ coef + params[d]
    return result
