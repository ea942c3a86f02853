"""One call of `solve` or `penalty_path`: its options, checked, and the steps that it takes."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fastgd.api import options, scoring, warn
from fastgd.api.fit import Fit
from fastgd.api.objective import ByColumn, FittedHuber, PenaltyOptions, as_loss, as_plain, units
from fastgd.api.starts import Start, starting_params
from fastgd.api.summary import as_saved
from fastgd.arrays import Data, is_cuda, is_sparse, named_columns
from fastgd.folds import MAX_FOLDS
from fastgd.kernels import threads
from fastgd.losses import Loss
from fastgd.penalty import Penalty
from fastgd.progress import Progress
from fastgd.schedules import LearningRate
from fastgd.solvers.checkpoint import Checkpoint
from fastgd.solvers.driver import Watcher
from fastgd.solvers.huber_delta import with_fitted_delta
from fastgd.solvers.inference.absorbed import absorbed_groups
from fastgd.solvers.inference.errors import DISPERSIONS, Kind, standard_errors
from fastgd.solvers.local_hessian import can_factor_hessian
from fastgd.solvers.methods import finish
from fastgd.solvers.paths.search import Curve, Search, take_moments
from fastgd.solvers.problem import NO_PENALTY, Problem
from fastgd.solvers.run import Run
from fastgd.solvers.separation import separated_columns
from fastgd.solvers.state import Path, State, Tol
from fastgd.solvers.watchers import PATIENCE, Validation, restore_best, show_epochs
from fastgd.sources.base import Access, Given
from fastgd.sources.folds import Folds
from fastgd.sources.opening import open_held_out, open_source
from fastgd.tables.scan import Scan, is_files
from fastgd.targets import Target

_NO_PROGRESS = "rounding keeps it from showing that it is within tol. Raise tol, or add some l2"
# For each column. With fewer, an unpenalised fit leaves errors too small to choose Huber's delta.
_ROWS_TO_JUDGE_ERRORS = 5


@dataclass
class Job:
    """Its fields are `solve`'s arguments. All that can be refused before a row is read, is."""

    X: Data
    y: Data
    loss: str | Loss
    method: str
    learning_rate: Literal["auto"] | LearningRate
    n_epochs: int
    tol: Tol
    batch_size: int
    sampling: str
    init: Start
    fit_intercept: bool
    sample_weight: Data
    offset: Data
    l2: ByColumn
    l1: ByColumn
    lower: ByColumn
    upper: ByColumn
    standardize: bool | Literal["auto"]
    folds: Data
    inference: Kind | None
    validation: Data
    seed: int | None
    n_threads: int | None
    device: str
    callback: Callable[[Fit], object] | None
    progress: bool
    record_path: bool
    checkpoint: str | os.PathLike[str] | None

    def __post_init__(self) -> None:
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be a function that takes a Fit; got {self.callback!r}")
        watched = self.callback is not None or self.validation is not None
        self._plan = options.make_plan(
            *(self.learning_rate, self.n_epochs, self.tol, self.method, self.batch_size),
            *(self.sampling, self.seed, watched),
        )
        self.fit_intercept = options.flag("fit_intercept", self.fit_intercept)
        self._target = Target(as_loss(self.loss))
        self._terms = PenaltyOptions(self.l2, self.l1, self.lower, self.upper)
        self._uniform, self._term = self._terms.before_columns(), self._terms.chosen_term
        if not (isinstance(self.standardize, str) and self.standardize == "auto"):
            self.standardize = options.flag("standardize", self.standardize)
        if self.n_threads is not None:
            options.whole_number("n_threads", self.n_threads)
        self._on_gpu = options.one_of("device", self.device, ("cpu", "cuda")) == "cuda"
        self._pair, self._share = _held_out(self.validation, self.offset)
        self._n_folds = self._checked_folds()
        if options.one_of("inference", self.inference, (None, "classic", "robust")):
            self._check_inference()
        self._saved = None if self.checkpoint is None else self._open_checkpoint(self.checkpoint)
        self._bar = Progress(self.progress, "epoch", self._plan.n_epochs)
        self.warnings: list[Warning] = []
        self.unit: np.ndarray | float = 1.0
        """What each coefficient is multiplied by before it is penalised."""

    def _checked_folds(self) -> int:
        """How many to draw."""
        is_count = isinstance(self.folds, int | float | np.number)
        if self._term is None:
            if not (is_count or self.folds is None):
                raise ValueError('folds is for cross-validation: pass l1="cv" or l2="cv" too')
            self.folds = None
            return 0
        if self._on_gpu or is_cuda(self.X):
            raise ValueError("a penalty cannot be chosen on a GPU: give it a number")
        if self.checkpoint is not None or self._share:
            raise ValueError(
                "a penalty cannot be chosen with a checkpoint, or a fraction held out: choose it "
                "first, and then pass its value"
            )
        if not is_count:
            return 0
        count, self.folds = options.whole_number("folds", self.folds, least=2), None
        if count > MAX_FOLDS:
            raise ValueError(f"folds must be at most {MAX_FOLDS:,}; got {count}")
        return count

    def _check_inference(self) -> None:
        if type(self._target.loss) not in DISPERSIONS:
            raise ValueError(
                "inference is for the squared, logistic, Poisson, Gamma and Tweedie losses"
            )
        if self._plan.batch_size is not None or self.validation is not None or self.tol is None:
            raise ValueError(
                'inference needs the optimum: use method="batch" with a tol, and no validation'
            )
        if self._on_gpu or is_cuda(self.X):
            raise ValueError("inference does not run on a GPU")
        _require_no_penalty(Penalty(l2=1.0) if self._term else self._uniform or NO_PENALTY)

    def _open_checkpoint(self, path: str | os.PathLike[str]) -> Checkpoint:
        if not is_files(self.X) or self.record_path:
            raise ValueError("checkpoint is for files from scan(), and cannot keep a recorded path")
        if self._pair is not None:
            raise ValueError("with a checkpoint, validation must be a fraction")
        init, loss = self.init, self._target.loss
        start = (init.coef, init.intercept) if isinstance(init, Fit) else init
        job = {"fit_intercept": self.fit_intercept, "weight": self.sample_weight, "init": start}
        more = {name: as_plain(value) for name, value in self._terms._asdict().items()}
        job, more = job | {"validation": self.validation}, more | {"offset": self.offset}
        job |= {name: value for name, value in more.items() if value is not None}
        job |= {} if loss.is_squared else {"loss": [repr(loss), loss]}
        job |= {"standardize": True} if self.standardize is True else {}
        saved = Checkpoint(path, self.X.identity | self._plan.identity | job)
        self.X = replace(self.X, **saved.kept)
        return saved

    @contextmanager
    def opened(self) -> Iterator[Problem]:
        """With no penalty yet."""
        plan, saved = self._plan, self._saved
        given = Given(self.X, self.y, self.sample_weight, self.offset, self.folds)
        access = Access(
            int(self.n_threads or threads.available()),
            *(self._on_gpu, plan.batch_size is not None, self._share, plan.sampler.seed),
            *(saved.journal if saved else None, self._bar, self._target),
            n_folds=self._n_folds,
        )
        with self._bar, closing(open_source(given, access)) as source:
            self._first = starting_params(self.init, source, self.fit_intercept, access.seed)
            self._fixed = self._uniform or self._terms.on(source.n_columns, source.names)
            self.warnings += warn.of_what_was_left_out(source.report)
            yield Problem(source, source.target.loss, self._fixed, self.fit_intercept, self._bar)
        if saved is not None:
            saved.remove()

    @property
    def has_folds(self) -> bool:
        return bool(self._n_folds) or self.folds is not None

    def _standardized(self, problem: Problem) -> Problem:
        """With its fixed penalty in the data's units."""
        source, fixed = problem.source, self._fixed
        if self.standardize == "auto":
            is_libsvm = is_files(self.X) and source.encoding is None
            self.standardize = bool(self._term) and not (is_libsvm or is_sparse(self.X))
        if not self.standardize or not (self._term or fixed.has_l1 or fixed.has_l2):
            return problem
        with np.errstate(all="ignore"):
            self.unit = unit = units(problem)
        return problem.with_penalty(replace(fixed, l2=fixed.l2 * unit**2, l1=fixed.l1 * unit))

    def _with_delta(self, problem: Problem) -> Problem:
        if not isinstance(problem.loss, FittedHuber):
            return problem
        with np.errstate(all="ignore"):
            return with_fitted_delta(problem)

    def fit(self, problem: Problem) -> Fit:
        if self._term is None:
            return self._descend(self._with_delta(self._standardized(problem)), self._first)
        if not self.has_folds:
            raise ValueError(f'{self._term}="cv" needs folds: a count, or one for each row')
        best = self.search(problem, 100, keeps_params=False)[1]
        assert best is not None
        return best

    def search(
        self, problem: Problem, values: int | np.ndarray, keeps_params: bool
    ) -> tuple[Curve, Fit | None]:
        """The path and, if there are folds, the fit at its best value."""
        assert self._term is not None
        plan, source = self._plan, problem.source
        folds = Folds(source, self._n_folds, plan.sampler.seed) if self.has_folds else None
        with np.errstate(all="ignore"):
            take_moments(problem, folds)
            problem = self._standardized(problem)
            self.ray = ray = self._terms.ray(
                problem.penalty, self.unit, source.n_columns, source.names
            )
            if source.n_rows < _ROWS_TO_JUDGE_ERRORS * source.n_columns:
                problem = problem.with_penalty(ray.at_infinity(source.n_columns))
            problem = self._with_delta(problem).with_penalty(ray.fixed)
            is_batch = plan.batch_size is None and plan.learning_rate == "auto"
            tol = plan.tol if is_batch and plan.tol is not None else "auto"
            search = Search(problem, ray, folds, tol, keeps_params)
            curve = (
                search.over_the_range(values) if isinstance(values, int) else search.along(values)
            )
        if folds is None:
            return curve, None
        self.warnings += warn.of_an_edge(self._term, curve)
        value = float(curve.values[curve.best])
        start = curve.best_params if is_batch else self._first
        fit = self._descend(problem.with_penalty(ray.at(value)), start)
        return curve, replace(fit, l1=value) if self._term == "l1" else replace(fit, l2=value)

    def _descend(self, problem: Problem, start: np.ndarray) -> Fit:
        plan, source = self._plan, problem.source
        if self.inference:
            _require_no_penalty(problem.penalty)
            if not can_factor_hessian(problem):
                absorbed_groups(problem)
        state = State(problem.penalty.within_bounds(start))
        # Batch "auto" has no state to save: its passes are all there is to it.
        has_state = plan.batch_size is not None or plan.learning_rate != "auto"
        saves_state = self._saved if has_state else None
        state = saves_state.resume(state) if saves_state else state
        run = Run(problem, plan, state, Path(state.params) if self.record_path else None)
        with ExitStack() as others:
            held_out, callback = source.held_out, self.callback
            if self._pair:
                opened = open_held_out(self._pair, source, source.n_threads)
                held_out = others.enter_context(closing(opened))
            patience = None if plan.tol is None else PATIENCE
            watchers: list[Watcher | None] = [
                Validation(Problem(held_out, problem.loss, progress=self._bar), patience)
                if held_out
                else None,
                callback and (lambda _: "callback" if callback(self._result(run)) else None),
                show_epochs(self._bar) if self.progress else None,
                saves_state,
            ]
            finish(run, [each for each in watchers if each])
        restore_best(state)
        return self._judged(run)

    def _judged(self, run: Run) -> Fit:
        """The result, with what is only worth finding out at the end."""
        state, problem, separated, inference = run.state, run.problem, None, None
        with np.errstate(all="ignore"):
            if run.plan.tol is not None and state.stop_reason not in ("validation", "callback"):
                separated = separated_columns(problem, state.params)
            self.warnings += warn.of_separation(problem.source, separated)
            self.warnings += (unfinished := warn.unless_converged(state, run.plan, _NO_PROGRESS))
            if self.inference:
                if state.stop_reason != "converged":
                    cause = unfinished[0] if unfinished else "the callback stopped the descent."
                    raise ValueError(f"inference needs the optimum, but {cause}")
                found = standard_errors(
                    problem, state.params, self.inference, separated is not None
                )
                state.params, state.loss = found.params, found.loss
                inference = as_saved(problem, found, self.inference)
            if state.loss is None:
                state.loss = float(problem.mean_loss(state.params).mean())
            score = scoring.on_fitted_rows(
                problem, state.params, state.loss, self.offset is not None
            )
        return self._result(run, training_score=score, inference=inference)

    def _result(self, run: Run, **more: object) -> Fit:
        state, problem, source = run.state, run.problem, run.problem.source
        loss = float(problem.mean_loss(state.params).mean()) if state.loss is None else state.loss
        if run.plan.learning_rate == "auto" and problem.loss.n_scores > 1:
            state = replace(state, params=problem.penalty.balanced(state.params))
        return Fit.of(
            state,
            loss,
            run.path,
            source.names,
            encoding=source.encoding and source.encoding.as_json(),
            report=source.report,
            loss_function=problem.loss,
            classes=source.target.classes,
            offset=tuple(source.offset_names) or self.offset is not None,
            l2=self._fixed.l2,
            l1=self._fixed.l1,
            standardize=self.standardize is True,
            **more,
        )


def _require_no_penalty(penalty: Penalty) -> None:
    if penalty.has_l2 or penalty.has_corners:
        raise ValueError(
            "inference cannot be had with l1, l2, lower or upper: they pull the estimates away "
            "from what the rows say, so the errors would mislead"
        )


def _held_out(validation: Data, offset: Data) -> tuple[Given | None, float]:
    """The rows to judge by, or the share of X's to hold out."""
    if isinstance(validation, Scan):
        validation = validation, None
    if isinstance(validation, tuple | list) and len(validation) in (2, 3):
        X, y, *own = validation
        if (
            offset is not None
            and not own
            and not (is_files(X) or named_columns(offset, (), "offset"))
        ):
            raise ValueError("with an offset, validation must be (X, y, offset) or a fraction")
        return Given(X, y, None, own[0] if own else offset), 0.0
    if validation is not None and not options.is_share(validation):
        raise ValueError(
            f"validation must be (X, y), a scan or a fraction between 0 and 1; got {validation!r}"
        )
    return None, validation or 0.0
