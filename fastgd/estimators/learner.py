"""What the estimator remembers between calls, and how `partial_fit` adds to it."""

import math
import operator
from dataclasses import asdict

import numpy as np
from numpy.typing import DTypeLike

from fastgd.arrays import Data, Matrix, as_weights, checked_weights, read_only, require_finite
from fastgd.estimators.fitting import diverged, fit_auto, fit_scheduled, sampler_for
from fastgd.estimators.settings import STREAM_PARAMETERS, Parameters, Settings
from fastgd.kernels.extremes import all_finite
from fastgd.solvers.online import Stepper, one_epoch, visit
from fastgd.solvers.state import State
from fastgd.solvers.streams import Chunk, MomentStream, Ranges, StepStream, Stream, new_stream
from fastgd.sources.memory import block_of

_RUNAWAY = 1e6  # a chunk's loss, as a multiple of that of predicting zero
_EAGER_COLUMNS = 64  # up to here, solving after each chunk costs less than the call itself
_FIRST_ROW = np.zeros(1, np.intp)
_ENGINES = {"schedule": Stepper, "moments": MomentStream, "steps": StepStream}

_stream_parameters = operator.itemgetter(*STREAM_PARAMETERS)


class Learner:
    """A `Stepper` for a named schedule, or a `Stream` for "auto"."""

    def __init__(self, given: Parameters) -> None:
        self.settings, self._parameters = Settings.of(given), _stream_parameters(given)
        self._engine: Stepper | Stream | None = None
        self._published: np.ndarray | None = None
        self._dtype: np.dtype = np.dtype(np.float64)
        self._start_size = 0.0
        # Over all rows so far: their number, total weight, and summed squared target.
        self._n_rows, self._weight, self._energy = 0, 0.0, 0.0

    def to_plain(self) -> dict[str, Data]:
        """Only arrays and plain values, so that a pickle names nothing that might move."""
        assert self._engine is not None
        return {
            "parameters": dict(zip(STREAM_PARAMETERS, self._parameters, strict=True)),
            "kind": next(kind for kind, cls in _ENGINES.items() if type(self._engine) is cls),
            "engine": asdict(self._engine),
            "dtype": self._dtype.name,
            "totals": [self._start_size, self._n_rows, self._weight, self._energy],
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Data]) -> "Learner":
        """Arrays are copied, as they may be mapped read-only, and kernels write to them."""

        def writable(fields: dict[str, Data]) -> dict[str, Data]:
            return {
                name: np.array(v) if isinstance(v, np.ndarray) else v for name, v in fields.items()
            }

        learner, fields = cls(plain["parameters"]), writable(plain["engine"])
        if "ranges" in fields:
            fields["ranges"] = Ranges(**writable(fields["ranges"]))
        learner._engine = _ENGINES[plain["kind"]](**fields)
        learner._dtype = np.dtype(plain["dtype"])
        learner._start_size, learner._n_rows, learner._weight, learner._energy = plain["totals"]
        return learner

    def restart(self, params: np.ndarray, dtype: DTypeLike) -> None:
        """Carry on from these parameters, and forget how they were reached."""
        self._dtype, self._start_size = np.dtype(dtype), float(np.abs(params).sum()) ** 2
        self._engine = new_stream(params) if self.settings.is_auto else Stepper.starting_at(params)

    def _result(self) -> tuple[np.ndarray, float]:
        assert self._engine is not None
        if isinstance(self._engine, Stepper):
            return self._engine.result(self.settings.online)
        params = self._engine.solved(self.settings.stream)
        return params[:-1], params[-1]

    def publish(self) -> tuple[np.ndarray, np.ndarray]:
        """`coef_` and `intercept_`. As in scikit-learn, a later chunk may update them in place."""
        coef, intercept = self._result()
        self._published = coef.astype(self._dtype, copy=False)
        return self._published, np.array([intercept])

    def is_published(self, coef: Data, intercept: Data) -> bool:
        """Whether the model's attributes are still ours, and not something the user put there."""
        if self._engine is None:
            return False
        if coef is None or isinstance(self._engine, MomentStream):
            return True  # the rows alone decide such a model
        ours, our_intercept = self._result()
        if np.ravel(intercept)[0] != our_intercept:
            return False
        is_a_view = ours.base is not None and getattr(coef, "base", None) is ours.base
        shares_memory = coef is self._published and is_a_view
        return shares_memory or (
            np.shape(coef) == ours.shape and np.array_equal(coef, ours.astype(self._dtype))
        )

    @property
    def is_slow_to_publish(self) -> bool:
        engine = self._engine
        return isinstance(engine, MomentStream) and len(engine.params) > _EAGER_COLUMNS + 1

    def fit(
        self, given: Parameters, X: Matrix, y: np.ndarray, sample_weight: Data, start: np.ndarray
    ) -> State:
        settings, n, state = self.settings, len(y), State(start[None])
        block = block_of(X, y[None], as_weights(sample_weight, n), settings.stream.n_threads)
        self._dtype, self._n_rows = X.dtype, n
        self._weight = (
            n if sample_weight is None else float(checked_weights(sample_weight, n).sum())
        )
        if settings.is_auto:
            self._engine = fit_auto(given, settings, block, state, self._weight)
        else:
            self._engine, self._energy = fit_scheduled(given, settings, block, state), _energy(y)
        return state

    def add(
        self, given: Parameters, X: Matrix, y: np.ndarray, weights: np.ndarray | None, t: float
    ) -> int:
        """Learn from a chunk, and return how many rows that was. A bad chunk changes nothing."""
        if (parameters := _stream_parameters(given)) != self._parameters:
            params, was_auto = np.append(*self._result()), self.settings.is_auto
            self.settings, self._parameters = Settings.of(given), parameters
            if was_auto != self.settings.is_auto:
                self.restart(params, self._dtype)
        n = len(y)
        energy = _energy(y)
        values = X.ravel("K") if isinstance(X, np.ndarray) else X.data
        if not math.isfinite(energy) or not all_finite(read_only(values)):
            require_finite(X, "X")
            require_finite(y, "y")
        weight = n if weights is None else float(weights.sum())
        if weight == 0:
            return 0
        sampler = None
        if n > 1 and not isinstance(self._engine, MomentStream):
            sampler = sampler_for(given, given["shuffle"])
        n_rows, weight, energy = self._n_rows + n, self._weight + weight, self._energy + energy
        if isinstance(self._engine, Stream):
            self._engine.add(Chunk(X, y, weights, sampler), self.settings.stream)
        else:
            if weights is not None or weight != n_rows:  # only the weights' ratios matter
                weights = (np.ones(n) if weights is None else weights) / (weight / n_rows)
            self._step(Chunk(X, y, weights, sampler), t, energy / n_rows)
        self._n_rows, self._weight, self._energy = n_rows, weight, energy
        return n

    def _step(self, chunk: Chunk, t: float, baseline: float) -> None:
        (X, y, weights, sampler), stepper, rule = chunk, self._engine, self.settings.online
        assert isinstance(stepper, Stepper)
        block = block_of(X, y[None], weights, self.settings.stream.n_threads)
        iterate = stepper.begin(rule, t)
        if sampler is None:
            visit(block, _FIRST_ROW, iterate, rule, rule.eta0)
        else:
            one_epoch(block, None, sampler, int(t), iterate, rule, rule.eta0)
        loss = stepper.scalars["loss"][0] / len(y)
        # A robust loss takes bounded steps, and is not in the units of the baseline.
        limit = math.inf if self.settings.stream.robust else baseline + self._start_size
        if not (math.isfinite(loss) and loss <= _RUNAWAY * limit):
            diverged(stepper, rule, block, State(np.empty(0), [loss]))


def _energy(y: np.ndarray) -> float:
    return (
        float(np.einsum("i,i", y, y, dtype=np.float64)) if len(y) > 1 else float(y[0]) * float(y[0])
    )
