"""What the estimator remembers between calls, and how each call reaches the solver."""

import math
import operator
import warnings
from typing import Any

import numpy as np
from sklearn import exceptions
from sklearn.utils import check_random_state

from fastgd import errors
from fastgd.arrays import as_weights, checked_weights, read_only, require_finite
from fastgd.descent.divergence import LossGuard, raise_divergence, stable_rate
from fastgd.descent.driver import Watcher, descend
from fastgd.descent.methods import choose_method
from fastgd.descent.problem import Problem
from fastgd.descent.state import Plan, State
from fastgd.descent.stopping import BATCH_TOL
from fastgd.descent.watchers import Validation
from fastgd.estimator.scheduled import Stepper, scheduled_descent
from fastgd.estimator.settings import Settings
from fastgd.estimator.streams import ColumnBounds, MomentStream, Stream, new_stream
from fastgd.kernels import online
from fastgd.kernels.extremes import all_finite
from fastgd.sources.memory import held_out_rows, table_of
from fastgd.sources.sampling import Sampler
from fastgd.sources.table import Table

_RUNAWAY = 1e6  # a chunk's loss, as a multiple of that of predicting zero
_OPENING_ROWS = 20  # "optimal" opens with huge steps by design, so these few only earn a warning
_OTHER_LOSS_TOL = 1e-6
_EAGER_COLUMNS = 64
_FIRST_ROW = np.zeros(1, np.intp)

_settings_key = operator.attrgetter(
    *("loss", "penalty", "alpha", "l1_ratio", "fit_intercept", "epsilon", "learning_rate"),
    *("eta0", "power_t", "average", "method", "batch_size", "n_jobs"),
)


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Caught by a filter for either package's warning."""


class Learner:
    """A `Stepper` for a named schedule, or a `Stream` for "auto"."""

    def __init__(self, model: Any) -> None:
        self.settings, self._key = Settings.of(model), _settings_key(model)
        self._engine: Stepper | Stream | None = None
        self._published: tuple[Any, Any] = (None, None)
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
        self._published = coef.astype(self._dtype, copy=False), np.array([intercept])
        return self._published

    def is_published(self, coef: Any, intercept: Any) -> bool:
        """Whether the model's attributes are still ours, and not something the user put there."""
        if self._engine is None:
            return False
        if coef is None or isinstance(self._engine, MomentStream):
            return True  # the rows alone decide such a model
        ours, our_intercept = self._result()
        if np.ravel(intercept)[0] != our_intercept:
            return False
        shares_memory = (
            coef is self._published[0] and coef.base is not None and coef.base is ours.base
        )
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

        def report(state: State) -> None:
            loss = state.loss_history[-1] * settings.rule.loss_scale
            print(f"-- Epoch {state.n_epochs}\nAvg. loss: {loss:f}")

        fit = self._fit_auto if settings.schedule == "auto" else self._fit_scheduled
        fit(model, table, state, [report] if model.verbose else [])
        return state

    def _plan(self, model: Any, tol: Any, needs_seed: bool) -> Plan:
        seed = int(check_random_state(model.random_state).randint(2**31)) if needs_seed else 0
        size = None if self.settings.method == "batch" else self.settings.rule.batch_size
        return Plan(
            "auto",
            model.max_iter,
            tol,
            size,
            Sampler("shuffle" if model.shuffle else "cyclic", seed),
        )

    def _fit_auto(self, model: Any, table: Table, state: State, watchers: list[Watcher]) -> None:
        settings, validation = self.settings, None
        tight = BATCH_TOL if settings.loss is None else _OTHER_LOSS_TOL
        tol = (
            None
            if model.tol is None
            else min(model.tol, tight)
            if settings.method == "batch"
            else "auto"
        )
        plan = self._plan(model, tol, model.early_stopping or settings.method != "batch")
        if model.early_stopping:
            table, held_out = held_out_rows(table, model.validation_fraction, plan.sampler.seed)
            validation = Validation(held_out, None if tol is None else model.n_iter_no_change)
            watchers.append(validation)
        bounds = ColumnBounds(table.n_columns)
        if settings.stretch:
            bounds.add(table.X, table.weights)
        problem = Problem(
            table, *bounds.penalties(settings), settings.rule.fit_intercept, settings.loss
        )
        state.params[:, -1] *= problem.fit_intercept
        descend(choose_method(problem, plan, state)[0], plan, state, None, watchers)
        if validation is not None:
            validation.restore_best(state)
        self._engine = engine = new_stream(
            state.params[0].copy(), problem.frame.moments is not None
        )
        engine.resume(problem, bounds, self._weight)

    def _fit_scheduled(
        self, model: Any, table: Table, state: State, watchers: list[Watcher]
    ) -> None:
        settings, rows, held_out = self.settings, None, None
        if model.early_stopping:
            rows, held_out = _split(table, model.validation_fraction, model.random_state)
        plan = self._plan(model, model.tol, model.shuffle)
        self._engine = stepper = Stepper(state.params[0, :-1], state.params[0, -1])
        problem = Problem(table, *settings.penalties(), settings.rule.fit_intercept, settings.loss)
        guard = LossGuard(problem, state.params, lambda state: self._diverged(table, plan, state))
        stepper.begin(settings, 1.0)
        method = scheduled_descent(
            table, rows, held_out, stepper, settings, plan, model.n_iter_no_change
        )
        descend(method, plan, state, guard, watchers)
        stepper.end()
        mean, variance = table.target_spread()
        self._energy = float(variance[0] + mean[0] ** 2) * table.n_rows

    def _diverged(self, table: Table, plan: Plan, state: State) -> None:
        assert isinstance(self._engine, Stepper)
        is_optimal = self.settings.schedule == "optimal"
        if is_optimal and self._engine.running[online.N_SEEN] < _OPENING_ROWS:
            message = 'learning_rate="optimal" overshot, so this model is useless: use "auto".'
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
            return
        rate = stable_rate(Problem(table, self.settings.rule.l2 / 2), plan)
        raise_divergence(state, None if is_optimal else rate, "eta0")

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
            sampler = self._plan(model, None, model.shuffle).sampler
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
            stepper.epoch(table, None, Plan(sampler=sampler), int(t), settings, settings.eta0)
        stepper.end()
        loss = stepper.running[online.LOSS_SUM] / n
        if not loss <= _RUNAWAY * (baseline + self._start_size):
            table = table_of(X, y[None], weights, settings.n_threads)
            self._diverged(table, Plan(batch_size=1), State(np.empty(0), [loss]))


def _split(table: Table, fraction: float, random_state: Any) -> tuple[np.ndarray, Table]:
    """The rows to fit and the table to judge by, split just as scikit-learn does."""
    from sklearn.model_selection import ShuffleSplit

    fitted, held = next(
        ShuffleSplit(test_size=fraction, random_state=random_state).split(table.Y[0])
    )
    if table.weights is not None and not table.weights[held].any():
        raise ValueError(
            "The sample weights for validation set are all zero: try another random_state."
        )
    weights = None if table.weights is None else as_weights(table.weights[held], len(held))
    return np.sort(fitted), table_of(table.X[held], table.Y[:, held], weights, table.n_threads)
