"""What an SGD estimator remembers between calls, and how `partial_fit` adds to it."""

import math
import operator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastgd.arrays import NO_WEIGHT, Data, Matrix, is_sparse, read_only, require_finite
from fastgd.estimators import fitting
from fastgd.estimators.rounding import centre_for_rounding, intercept_for_float32
from fastgd.estimators.settings import STREAM_PARAMETERS, Parameters, Settings
from fastgd.kernels.finite import all_finite
from fastgd.losses import Logistic
from fastgd.solvers.online import Stepper, one_epoch, visit
from fastgd.solvers.prior import RowCount
from fastgd.solvers.state import State
from fastgd.solvers.streams.base import Chunk, Stream
from fastgd.solvers.streams.moments import MomentStream
from fastgd.solvers.streams.starting import new_stream
from fastgd.solvers.streams.steps import StepStream
from fastgd.sources.memory import block_of

_RUNAWAY = 1e6  # a chunk's loss, as a multiple of that of predicting zero
_FIRST_ROW = np.zeros(1, np.intp)
_ENGINES = {"schedule": Stepper, "moments": MomentStream, "steps": StepStream}
_SIDES = np.array([-1.0, 1.0])

_stream_parameters = operator.itemgetter(*STREAM_PARAMETERS)


class Targets(NamedTuple):
    """Numbers or, with `n_classes`, each row's position among the classes."""

    y: np.ndarray
    n_classes: int = 0
    class_weights: np.ndarray | None = None

    @property
    def n_scores(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    def of(
        self, score: int, settings: Settings, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """One class against the rest. Only with two classes has the rest a weight of its own."""
        if not self.n_classes:
            return self.y, weights
        is_own = self.y if self.n_classes == 2 else (self.y == score).view(np.int8)
        y = (
            is_own.astype(np.float64)
            if isinstance(settings.online.loss, Logistic)
            else _SIDES[is_own]
        )
        if (given := self.class_weights) is None:
            return y, weights
        own = (given if self.n_classes == 2 else np.array([1, given[score]]))[is_own]
        return y, own if weights is None else own * weights


class Learner:
    """For each score, a `Stepper` under a named schedule, or a `Stream` under "auto"."""

    def __init__(self, given: Parameters, has_classes: bool) -> None:
        self.settings, self._parameters = Settings.of(given, has_classes), _stream_parameters(given)
        self.class_counts: np.ndarray | int = 0
        """Of the rows so far, if their classes had weights."""
        self._engines: list[Stepper | Stream] = []
        self._published: np.ndarray | None = None
        self._dtype: np.dtype = np.dtype(np.float64)
        self._centre: np.ndarray | None = None
        self._start_size = 0.0
        # Over all rows so far: their number, total weight, and summed squared target.
        self._n_rows, self._weight, self._energy = 0, 0.0, 0.0

    def to_plain(self) -> dict[str, Data]:
        """Only arrays and plain values, so that a pickle names nothing that might move."""
        return {
            "parameters": dict(zip(STREAM_PARAMETERS, self._parameters, strict=True)),
            "kind": next(kind for kind, cls in _ENGINES.items() if type(self._engines[0]) is cls),
            "engines": list(map(asdict, self._engines)),
            "dtype": self._dtype.name,
            "totals": [self._start_size, self._n_rows, self._weight, self._energy],
            "class_counts": self.class_counts,
            "centre": self._centre,
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Data], has_classes: bool) -> Learner:
        """Arrays are copied, as they may be mapped read-only, and kernels write to them."""
        learner = cls(plain["parameters"], has_classes)
        for saved in plain["engines"]:
            fields = {k: np.array(v) if isinstance(v, np.ndarray) else v for k, v in saved.items()}
            if "count" in fields:
                fields["count"] = RowCount(**saved["count"])
            learner._engines.append(_ENGINES[plain["kind"]](**fields))
        learner._dtype, learner.class_counts = np.dtype(plain["dtype"]), plain["class_counts"]
        learner._start_size, learner._n_rows, learner._weight, learner._energy = plain["totals"]
        learner._centre = plain["centre"]
        if "unsolved" in plain:
            learner._engines[0].solve(*plain["unsolved"])  # type: ignore[union-attr]
        return learner

    def restart(self, params: np.ndarray, dtype: DTypeLike) -> None:
        """Carry on from these parameters, and forget how they were reached."""
        self._dtype, self._start_size = np.dtype(dtype), float(np.abs(params).sum()) ** 2
        start = new_stream if self.settings.is_auto else Stepper.starting_at
        self._engines = [start(row) for row in params]

    def follow(self, given: Parameters) -> None:
        """The estimator's parameters may have been set since the last chunk."""
        if (parameters := _stream_parameters(given)) != self._parameters:
            params, old = np.array([np.append(*each) for each in self._results()]), self.settings
            self.settings, self._parameters = Settings.of(given, old.stream.has_classes), parameters
            is_auto = self.settings.is_auto
            if is_auto != old.is_auto or (is_auto and self.settings.stream.loss != old.stream.loss):
                self.restart(params, self._dtype)

    def _results(self) -> list[tuple[np.ndarray, float]]:
        """Each score's coefficients, as a view, and its intercept."""
        if not self.settings.is_auto:
            return [each.result(self.settings.online) for each in self._engines]  # type: ignore[union-attr]
        solved = (each.solved(self.settings.stream) for each in self._engines)  # type: ignore[union-attr]
        if (centre := self._centre) is None or not self.settings.stream.fit_intercept:
            return [(params[:-1], params[-1]) for params in solved]
        return [(p[:-1], float(intercept_for_float32(p[:-1], p[-1], centre))) for p in solved]

    def models(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """What `publish` would give, a score at a time and with no copy."""
        dtype = self._dtype
        return [(w.astype(dtype, copy=False)[None], np.array([b])) for w, b in self._results()]

    def publish(self) -> tuple[np.ndarray, np.ndarray]:
        """`coef_` and `intercept_`. As in scikit-learn, a later chunk may update them in place."""
        coefs, intercepts = zip(*self._results(), strict=True)
        # Steps go on from whatever a user writes into their coefficients. Moments would not.
        is_live = len(coefs) == 1 and not isinstance(self._engines[0], MomentStream)
        coef = (coefs[0][None] if is_live else np.array(coefs)).astype(self._dtype, copy=False)
        self._published = coef if self.settings.stream.has_classes else coef[0]
        return self._published, np.array(intercepts)

    def is_published(self, coef: Data, intercept: Data) -> bool:
        """Whether the model's attributes are still ours, and not something the user put there."""
        if not self._engines or (coef is None and intercept is None):
            return bool(self._engines)
        coefs, intercepts = zip(*self._results(), strict=True)
        if intercept is not None and np.ravel(intercept).tolist() != list(intercepts):
            return False
        if coef is None or (coef is self._published and np.may_share_memory(coef, coefs[0])):
            return True
        coef = coef.toarray() if is_sparse(coef) else coef
        return np.array_equal(np.ravel(coef), np.array(coefs, self._dtype).ravel())

    def fit(
        self,
        given: Parameters,
        X: Matrix,
        targets: Targets,
        weights: np.ndarray | None,
        start: np.ndarray,
    ) -> list[State]:
        settings, n, states = self.settings, len(targets.y), [State(row[None]) for row in start]
        self._dtype, self._centre, self._n_rows = X.dtype, centre_for_rounding(X), n
        self._weight = n if weights is None else float(weights.sum())
        if not self._weight:
            raise ValueError(NO_WEIGHT)
        self._count_classes(targets)
        split = (
            fitting.split(given, targets.y, settings, weights) if given["early_stopping"] else None
        )
        if len(states) > 1 and isinstance(X, np.ndarray) and not settings.is_auto:
            X = np.ascontiguousarray(X)  # once for all classes
        if settings.is_auto:
            samplers = fitting.samplers(given, settings.batch_size is not None, len(states))
            self._engines = [
                fitting.fit_auto(
                    given, settings, Chunk(X, *targets.of(k, settings, weights), samplers[k]),
                    self._weight, split, state,
                )
                for k, state in enumerate(states)
            ]  # fmt: skip
            return states
        samplers = fitting.samplers(given, given["shuffle"], len(states))
        weights = None if weights is None else weights / (self._weight / n)

        def fit_one(k: int) -> Stepper:
            rows = Chunk(X, *targets.of(k, settings, weights), samplers[k])
            return fitting.fit_scheduled(given, settings, rows, split, states[k])

        if len(states) == 1:
            self._engines = [fit_one(0)]
        else:
            with ThreadPoolExecutor(1 if given["verbose"] else settings.stream.n_threads) as pool:
                self._engines = list(pool.map(fit_one, range(len(states))))
        self._energy = n if targets.n_classes else _energy(targets.y)
        return states

    def _count_classes(self, targets: Targets) -> None:
        if targets.class_weights is not None:
            self.class_counts = (
                np.bincount(targets.y, minlength=targets.n_classes) + self.class_counts
            )

    def add(
        self, given: Parameters, X: Matrix, targets: Targets, weights: np.ndarray | None, t: float
    ) -> int:
        """Learn from a chunk, and return how many rows that was. A bad chunk changes nothing."""
        settings, n = self.settings, len(targets.y)
        energy = n if targets.n_classes else _energy(targets.y)
        values = X.ravel("K") if isinstance(X, np.ndarray) else X.data
        if not math.isfinite(energy) or not all_finite(read_only(values)):
            require_finite(X, "X")
            require_finite(targets.y, "y")
        if (own_weight := n if weights is None else float(weights.sum())) == 0:
            return 0
        if self._centre is None and self._dtype == np.float32 and settings.is_auto:
            self._centre = centre_for_rounding(X)
        sampler = None
        if n > 1 and not isinstance(self._engines[0], MomentStream):
            (sampler,) = fitting.samplers(given, given["shuffle"], 1)
        n_rows, weight, energy = self._n_rows + n, self._weight + own_weight, self._energy + energy
        if not settings.is_auto and (weights is not None or weight != n_rows):
            weights = (np.ones(n) if weights is None else weights) / (
                weight / n_rows
            )  # only ratios matter
        for k, engine in enumerate(self._engines):
            chunk = Chunk(X, *targets.of(k, settings, weights), sampler)
            if isinstance(engine, Stream):
                engine.add(chunk, settings.stream, own_weight)
            else:
                self._step(engine, chunk, t, energy / n_rows)
        self._n_rows, self._weight, self._energy = n_rows, weight, energy
        self._count_classes(targets)
        return n

    def _step(self, stepper: Stepper, chunk: Chunk, t: float, baseline: float) -> None:
        (X, y, weights, sampler), settings, rule = chunk, self.settings, self.settings.online
        block = block_of(X, y[None], weights, settings.stream.n_threads)
        iterate = stepper.begin(rule, t)
        if sampler is None:
            visit(block, _FIRST_ROW, iterate, rule, rule.eta0)
        else:
            one_epoch(block, None, sampler, int(t), iterate, rule, rule.eta0)
        loss = stepper.scalars["loss"][0] / len(y)
        limit = math.inf if settings.has_bounded_steps else baseline + self._start_size
        if not (math.isfinite(loss) and loss <= _RUNAWAY * limit):
            fitting.diverged(rule, block, State(np.empty(0), [loss]))


def _energy(y: np.ndarray) -> float:
    return (
        float(np.einsum("i,i", y, y, dtype=np.float64)) if len(y) > 1 else float(y[0]) * float(y[0])
    )
