"""The steps that one call of `solve` or `penalty_path` takes."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np

from fastgd.api import scoring, warn
from fastgd.api.fit import Fit
from fastgd.api.objective import FittedHuber, units
from fastgd.api.request import Request, require_no_penalty
from fastgd.api.starts import starting_params
from fastgd.api.summary import as_saved
from fastgd.arrays import is_sparse
from fastgd.errors import keeping_result
from fastgd.kernels import threads
from fastgd.progress import Progress
from fastgd.solvers.driver import Watcher
from fastgd.solvers.huber_delta import with_fitted_delta
from fastgd.solvers.inference.absorbed import absorbed_groups
from fastgd.solvers.inference.errors import standard_errors
from fastgd.solvers.local_hessian import can_factor_hessian
from fastgd.solvers.methods import finish
from fastgd.solvers.paths.search import Curve, Search, take_moments
from fastgd.solvers.problem import Problem
from fastgd.solvers.run import Run
from fastgd.solvers.separation import separated_columns
from fastgd.solvers.state import Estimate, Path, State
from fastgd.solvers.watchers import PATIENCE, Validation, restore_best, show_epochs
from fastgd.sources.base import Access, Given
from fastgd.sources.folds import Folds
from fastgd.sources.opening import open_held_out, open_source
from fastgd.tables.scan import is_files

_NO_PROGRESS = "rounding keeps it from showing that it is within tol. Raise tol, or add some l2"
# For each column. With fewer, an unpenalised fit leaves errors too small to choose Huber's delta.
_ROWS_TO_JUDGE_ERRORS = 5


def _final_losses(run: Run, last: Estimate | None) -> np.ndarray:
    """Each target's, with no pass if the run has measured them."""
    state = run.state
    if state.loss is not None and run.problem.source.n_targets == 1:
        return np.array([state.loss])
    if last and last.loss_is_exact and np.array_equal(last.params, state.params):
        return last.loss
    return run.problem.mean_loss(state.params)


class Job(Request):
    """Open the data, and then `fit` or `search`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._bar = Progress(self.progress, "epoch", self._plan.n_epochs)
        self.warnings: list[Warning] = []
        self.unit: np.ndarray | float = 1.0
        """What each coefficient is multiplied by before it is penalised."""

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
            require_no_penalty(problem.penalty)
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
            with keeping_result(lambda: self._result(run)):
                last = finish(run, [each for each in watchers if each])
        restore_best(state)
        return self._judged(run, last)

    def _judged(self, run: Run, last: Estimate | None) -> Fit:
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
            losses = _final_losses(run, last)
            state.loss = float(losses.sum()) / len(losses)
            score = scoring.on_fitted_rows(problem, state.params, losses, self.offset is not None)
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
