"""What the estimator remembers between calls, and how `partial_fit` adds to it."""

import math
import operator
from typing import Any

import numpy as np

from fastgd.arrays import as_weights, checked_weights, read_only, require_finite
from fastgd.descent.state import State
from fastgd.estimator.fitting import diverged, fit_auto, fit_scheduled, sampler_for
from fastgd.estimator.scheduled import Stepper
from fastgd.estimator.settings import Settings
from fastgd.estimator.streams import MomentStream, Stream, new_stream
from fastgd.kernels import online
from fastgd.kernels.extremes import all_finite
from fastgd.sources.memory import table_of
from fastgd.sources.sampling import Sampler

_RUNAWAY = 1e6  # a chunk's loss, as a multiple of that of predicting zero
_EAGER_COLUMNS = 64
_FIRST_ROW = np.zeros(1, np.intp)

_settings_key = operator.attrgetter(
    *("loss", "penalty", "alpha", "l1_ratio", "fit_intercept", "epsilon", "learning_rate"),
    *("eta0", "power_t", "average", "method", "batch_size", "n_jobs"),
)


class Learner:
    """A `Stepper` for a named schedule, or a `Stream` for "auto"."""

    def __init__(self, model: Any) -> None:
        self.settings, self._key = Settings.of(model), _settings_key(model)
        self._engine: Stepper | Stream | None = None
        self._published: Any = None
        self._dtype, self._start_size = np.dtype(np.float64), 0.0
        # Over all rows so far: their number, total weight, and summed squared target.
        self._n_rows, self._weight, self._energy = 0, 0.0, 0.0

    def restart(self, params: np.ndarray, dtype: Any) -> None:
        """Carry on from these parameters, and forget how they were reached."""
        self._dtype, self._start_size = dtype, float(np.abs(params).sum()) ** 2
        is_auto = self.settings.schedule == "auto"
        self._engine = new_stream(params) if is_auto else Stepper(params[:-1], params[-1])

    def _result(self) -> tuple[np.ndarray, float]:
        assert self._engine is not None
        if isinstance(self._engine, Stepper):
            return self._engine.result(self.settings)
        params = self._engine.params(self.settings)
        return params[:-1], params[-1]

    def publish(self) -> tuple[np.ndarray, np.ndarray]:
        """`coef_` and `intercept_`. As in scikit-learn, a later chunk may update them in place."""
        coef, intercept = self._result()
        self._published = coef.astype(self._dtype, copy=False)
        return self._published, np.array([intercept])

    def is_published(self, coef: Any, intercept: Any) -> bool:
        """Whether the model's attributes are still ours, and not something the user put there."""
        if self._engine is None:
            return False
        if coef is None or isinstance(self._engine, MomentStream):
            return True  # the rows alone decide such a model
        ours, our_intercept = self._result()
        if np.ravel(intercept)[0] != our_intercept:
            return False
        shares_memory = coef is self._published and coef.base is not None and coef.base is ours.base
        return shares_memory or (
            np.shape(coef) == ours.shape and np.array_equal(coef, ours.astype(self._dtype))
        )

    @property
    def is_slow_to_publish(self) -> bool:
        return isinstance(self._engine, MomentStream) and self._engine.n_columns > _EAGER_COLUMNS

    def fit(
        self, model: Any, X: Any, y: np.ndarray, sample_weight: Any, start: np.ndarray
    ) -> State:
        settings, n = self.settings, len(y)
        table = table_of(X, y[None], as_weights(sample_weight, n), settings.n_threads)
        self._dtype, self._n_rows = X.dtype, n
        self._weight = (
            n if sample_weight is None else float(checked_weights(sample_weight, n).sum())
        )
        state = State(start[None])
        if settings.schedule == "auto":
            self._engine = fit_auto(model, settings, table, state, self._weight)
        else:
            self._engine = fit_scheduled(model, settings, table, state)
            mean, variance = table.target_spread()
            self._energy = float(variance[0] + mean[0] ** 2) * n
        return state

    def add(self, model: Any, X: Any, y: np.ndarray, weights: np.ndarray | None, t: float) -> int:
        """Learn from a chunk, and return how many rows that was. A bad chunk changes nothing."""
        if (key := _settings_key(model)) != self._key:
            params, was_auto = np.append(*self._result()), self.settings.schedule == "auto"
            self.settings, self._key = Settings.of(model), key
            if was_auto != (self.settings.schedule == "auto"):
                self.restart(params, self._dtype)
        n, values = len(y), X.ravel("K") if type(X) is np.ndarray else X.data
        energy = float(np.einsum("i,i", y, y, dtype=np.float64)) if n > 1 else float(y[0]) ** 2
        if not math.isfinite(energy) or not all_finite(read_only(values)):
            require_finite(X, "X")
            require_finite(y, "y")
        weight = n if weights is None else float(weights.sum())
        if weight == 0:
            return 0
        sampler = None
        if n > 1 and not isinstance(self._engine, MomentStream):
            sampler = sampler_for(model, model.shuffle)
        if isinstance(self._engine, Stream):
            self._engine.add(X, y, weights, self.settings, sampler)
        else:
            unit = (self._weight + weight) / (self._n_rows + n)  # only the weights' ratios matter
            if weights is not None or unit != 1:
                weights = (np.ones(n) if weights is None else weights) / unit
            self._step(X, y, weights, sampler, t, (self._energy + energy) / (self._n_rows + n))
        self._n_rows, self._weight, self._energy = (
            self._n_rows + n,
            self._weight + weight,
            self._energy + energy,
        )
        return n

    def _step(
        self,
        X: Any,
        y: np.ndarray,
        weights: Any,
        sampler: Sampler | None,
        t: float,
        baseline: float,
    ) -> None:
        stepper, settings, n = self._engine, self.settings, len(y)
        assert isinstance(stepper, Stepper)
        stepper.begin(settings, t)
        if sampler is None:
            rows = (
                np.ascontiguousarray(X) if type(X) is np.ndarray else (X.data, X.indices, X.indptr)
            )
            stepper.step(rows, y, weights, _FIRST_ROW, settings, settings.eta0)
        else:
            table = table_of(X, y[None], weights, settings.n_threads)
            stepper.epoch(table, None, sampler, int(t), settings, settings.eta0)
        stepper.end()
        loss = stepper.running[online.LOSS_SUM] / n
        if not loss <= _RUNAWAY * (baseline + self._start_size):
            table = table_of(X, y[None], weights, settings.n_threads)
            diverged(stepper, settings, table, State(np.empty(0), [loss]))
