"""`partial_fit` under "auto": learners that need no rate and no scaler."""

from abc import ABC, abstractmethod
from itertools import islice
from typing import Any

import numpy as np

from fastgd.arrays import is_sparse, read_only
from fastgd.descent.optimum import batch_auto
from fastgd.descent.problem import Problem
from fastgd.descent.state import Plan
from fastgd.estimator.settings import Settings
from fastgd.kernels import extremes, stream
from fastgd.kernels.losses import Loss
from fastgd.sources.memory import predict
from fastgd.sources.moments import Moments
from fastgd.sources.sampling import Sampler
from fastgd.sources.sparse import Sparse
from fastgd.sources.summary import Summary
from fastgd.sources.tally import chunk_moments

MAX_STREAM_MOMENT_COLUMNS = 1024
_FEW_ROWS = 16


class ColumnBounds:
    """The least and greatest value of each column, exact wherever they are less than 1 apart."""

    def __init__(self, n_columns: int) -> None:
        self.low, self.high = np.full(n_columns, np.inf), np.full(n_columns, -np.inf)
        self.all_wide = False

    def add(self, X: Any, weights: np.ndarray | None) -> None:
        """X is an array or a checked CSR matrix."""
        if self.all_wide:
            return
        if is_sparse(X):
            extremes.widen_sparse_ranges(
                (X.data, X.indices, X.indptr), weights, self.low, self.high
            )
            return
        start, length = 0, 256  # the first few rows usually show that no column is narrow
        while start < len(X) and not self.all_wide:
            rows = slice(start, start + length)
            extremes.widen_ranges(
                read_only(X[rows].astype(X.dtype, "C", copy=False)),
                None if weights is None else weights[rows],
                self.low,
                self.high,
            )
            self.all_wide = bool((self.high - self.low).min() >= 1)
            start, length = rows.stop, 1 + 2**17 // X.shape[1]

    def penalties(self, settings: Settings) -> tuple[Any, Any]:
        if settings.stretch and not self.all_wide:
            return settings.penalties(self.low, self.high)
        return settings.penalties()


class Stream(ABC):
    """Fits the squared loss. A robust loss is followed by weighting down each chunk's outliers."""

    def __init__(self, params: np.ndarray) -> None:
        self._params, self.n_columns = params, len(params) - 1
        self.weight = 0.0
        self._n_rows, self._typical_error = 0, 0.0

    @abstractmethod
    def _absorb(
        self, X: Any, y: np.ndarray, weights: Any, settings: Settings, sampler: Any
    ) -> None: ...

    def params(self, settings: Settings) -> np.ndarray:
        """The coefficients, then the intercept."""
        return self._params

    def add(
        self, X: Any, y: np.ndarray, weights: Any, settings: Settings, sampler: Sampler | None
    ) -> None:
        """X is an array or a checked CSR matrix, and everything is finite."""
        if settings.loss is not None and settings.loss.cap < np.inf:
            weights = self._robust_weights(
                X, y, np.ones(len(y)) if weights is None else weights, settings
            )
        self._absorb(X, y, weights, settings, sampler)
        self._n_rows += len(y)

    def _robust_weights(
        self, X: Any, y: np.ndarray, weights: np.ndarray, settings: Settings
    ) -> np.ndarray:
        assert settings.loss is not None
        n, d, judge = len(y), X.shape[1], self
        if self._n_rows <= 2 * d or n > self._n_rows:  # too little is known yet to tell an outlier
            if n <= 2 * d:
                return weights
            judge = new_stream(self._params.copy())
            judge._typical_error = self._typical_error
            judge._absorb(X, y, weights, settings, None)
        errors = np.abs(predict(X, judge.params(settings)[None])[0] - y)
        self._typical_error += (errors.mean() - self._typical_error) * min(
            1, 2 * n / (self._n_rows + n)
        )
        corner = max(settings.loss.cap, self._typical_error / 2)
        return weights * (corner / np.maximum(errors - settings.loss.dead_zone, corner))

    def _stiffening(self, loss: Loss | None) -> float:
        """How much steeper the weighted squares are than the loss that they stand for."""
        return 1.0 if loss is None else max(1.0, self._typical_error / 2 / loss.cap)


class MomentStream(Stream):
    """Keeps the moments, so it gives the optimum of all rows so far, whatever their order."""

    def __init__(self, params: np.ndarray) -> None:
        super().__init__(params)
        self._mean, self._covariance = np.zeros(len(params)), np.zeros((len(params), len(params)))
        self._bounds, self._is_solved = ColumnBounds(len(params) - 1), True

    def resume(self, problem: Problem, bounds: ColumnBounds, weight: float) -> None:
        """Carry on from a finished fit, whose frame holds moments."""
        frame, d = problem.frame, len(self._params) - 1
        assert frame.moments is not None
        self._mean, self._covariance = frame.moments.mean.copy(), frame.moments.covariance.copy()
        self._bounds, self.weight, self._n_rows = bounds, weight, problem.source.n_rows
        if problem.loss is not None:
            self._typical_error = (
                float(problem.mean_loss(self._params[None])[0]) / 2 / problem.loss.cap
            )
        if problem.loss is not None or not frame.exact:  # make the moments' optimum the fit's
            coef, covariance = self._params[:d], self._covariance
            pull = (problem.l2 * coef + problem.l1 * np.sign(coef) / 2) * self._stiffening(
                problem.loss
            )
            covariance[d, :d] = covariance[:d, d] = (
                np.einsum("ij,j", covariance[:d, :d], coef) + pull
            )
            self._mean[d] = self._mean[:d] @ coef + self._params[d]

    def _absorb(
        self, X: Any, y: np.ndarray, weights: Any, settings: Settings, sampler: Any
    ) -> None:
        if len(y) <= _FEW_ROWS:
            rows = X.toarray() if is_sparse(X) else np.ascontiguousarray(X)
            self.weight = stream.absorb_rows(
                rows, y, weights, self.weight, self._mean, self._covariance
            )
        else:
            merged = chunk_moments(X, y, weights, settings.n_threads)
            assert merged is not None
            merged = self._moments() + merged if self.weight else merged
            self.weight, self._mean, self._covariance = (
                merged.weight,
                merged.mean,
                merged.covariance,
            )
        if settings.stretch:
            self._bounds.add(X, weights)
        self._is_solved = False

    def _moments(self) -> Moments:
        return Moments(self.weight, self._mean, self._covariance, len(self._mean) - 1)

    def params(self, settings: Settings) -> np.ndarray:
        if not self._is_solved:
            (l2, l1), stiffening = self._bounds.penalties(settings), self._stiffening(settings.loss)
            centred = settings.rule.fit_intercept
            if settings.rule.l1:
                problem = Problem(
                    Summary(self._moments(), self._n_rows),
                    l2 * stiffening,
                    l1 * stiffening,
                    centred,
                )
                with np.errstate(all="ignore"):
                    for epochs in islice(batch_auto(problem, Plan(), self._params[None]), 100):
                        self._params = epochs.params[-1, 0]
                        if epochs.stop:
                            break
            else:
                self._params = np.empty(len(self._mean))
                ridge = np.full(len(self._mean) - 1, l2 * stiffening)
                stream.solve_ridge(self._mean, self._covariance, ridge, centred, self._params)
            self._is_solved = True
        return self._params


class StepStream(Stream):
    """Scale-free steps that cost a row's non-zeros, for rows too wide for moments."""

    def __init__(self, params: np.ndarray) -> None:
        super().__init__(params)
        self._columns = np.zeros((len(params) - 1, 6))

    def resume(self, problem: Problem, bounds: ColumnBounds, weight: float) -> None:
        """Carry on from a finished fit, with steps as small as if its rows had been streamed."""
        mean, variance = problem.frame.spread
        is_full = problem.source.is_full if isinstance(problem.source, Sparse) else variance >= 0
        stored = np.where(is_full, weight, weight * (1 - 1e-9))
        known = np.isfinite(bounds.low)
        low, high = np.where(known, bounds.low, mean - 1), np.where(known, bounds.high, mean + 1)
        self._columns = np.column_stack(
            [stored, mean, variance * weight, low, high, 0 * mean + weight]
        )
        self.weight, self._n_rows = weight, problem.source.n_rows

    def _absorb(
        self, X: Any, y: np.ndarray, weights: Any, settings: Settings, sampler: Any
    ) -> None:
        n, d = X.shape
        (l2, l1), stiffening = settings.penalties(), self._stiffening(settings.loss)
        if is_sparse(X):
            rows = X.data, X.indices, X.indptr
        else:
            rows = X.ravel(), np.tile(np.arange(d, dtype=np.int32), n), np.arange(0, n * d + 1, d)
        for order in (sampler or Sampler("cyclic", 0)).stretches(
            n, self._n_rows, 1 + 2**22 * n // (1 + len(rows[0]))
        ):
            self.weight = stream.scale_free_steps(
                rows, y, weights, order, l2 * stiffening, l1 * stiffening, settings.stretch,
                settings.rule.fit_intercept, self.weight, self._columns, self._params,
            )  # fmt: skip


def new_stream(params: np.ndarray, has_moments: bool = True) -> MomentStream | StepStream:
    narrow = has_moments and len(params) - 1 <= MAX_STREAM_MOMENT_COLUMNS
    return MomentStream(params) if narrow else StepStream(params)
