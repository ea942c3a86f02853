"""`solve`."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from fastgd.api import options
from fastgd.api.fit import Fit
from fastgd.api.objective import (
    ByColumn,
    FittedHuber,
    PenaltyOptions,
    as_loss,
    as_plain,
)
from fastgd.api.warn import warn_of_separation, warn_of_what_was_left_out, warn_unless_converged
from fastgd.arrays import Data, named_columns
from fastgd.kernels import threads
from fastgd.losses import Loss
from fastgd.progress import Progress
from fastgd.schedules import LearningRate
from fastgd.solvers.checkpoint import Checkpoint
from fastgd.solvers.driver import Watcher
from fastgd.solvers.huber_delta import with_fitted_delta
from fastgd.solvers.methods import finish
from fastgd.solvers.problem import Problem
from fastgd.solvers.run import Run
from fastgd.solvers.separation import separated_columns
from fastgd.solvers.state import Path, State, Tol
from fastgd.solvers.watchers import PATIENCE, Validation, restore_best, show_epochs
from fastgd.sources.base import Access, Given
from fastgd.sources.opening import open_held_out, open_source
from fastgd.tables.scan import is_files
from fastgd.targets import Target

_NO_PROGRESS = "rounding keeps it from showing that it is within tol. Raise tol, or add some l2"


def solve(
    X: Data,
    y: Data = None,
    *,
    loss: str | Loss = "squared",
    method: Literal["batch", "minibatch", "stochastic"] = "batch",
    learning_rate: Literal["auto"] | LearningRate = "auto",
    n_epochs: int = 1000,
    tol: Tol = "auto",
    batch_size: int = 256,
    sampling: Literal["shuffle", "replacement", "cyclic"] = "shuffle",
    init: options.Start = "zeros",
    fit_intercept: bool = True,
    sample_weight: Data = None,
    offset: Data = None,
    l2: ByColumn = 0.0,
    l1: ByColumn = 0.0,
    lower: ByColumn = None,
    upper: ByColumn = None,
    validation: tuple[Data, ...] | float | None = None,
    seed: int | None = 0,
    n_threads: int | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
    callback: Callable[[Fit], object] | None = None,
    progress: bool = False,
    record_path: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Fit:
    """Fit the scores `intercept + X·coef` by minimising `mean loss + l2·‖coef‖² + l1·‖coef‖₁`.

    Args:
        X: an array, a sparse matrix, a Dask array, or a table: a dataframe or a `scan`. A table may
            have text, dates and gaps. X may be in any units, and is never changed.
        y: the target, or its column in a table: numbers, or labels of any type for the logistic
            loss. The squared loss also takes a column for each of several targets.
        loss: "squared", "logistic" (softmax for three or more labels), "poisson", "gamma",
            "median", "huber", or an object from `fastgd.losses`, such as `Quantile(0.9)`.
        method: how many rows make a step: all of them, `batch_size`, or one.
        learning_rate: "auto" reaches the optimum with no tuning. A number, or a schedule
            `rate(t)`, makes exactly the textbook update.
        n_epochs: the most passes to make.
        tol: the excess objective that may remain, relative to the objective. "auto" is 1e-8 for
            batch (1e-6 for a quantile). Otherwise it is 1e-3 of the constant model's squared
            error, or 3e-3 of its other losses. None makes every pass.
        batch_size: rows per step, for "minibatch".
        sampling: a new order each epoch, draws with replacement, or the rows' own order.
        init: "zeros", "random", `(coef, intercept)` or an earlier fit.
        fit_intercept: whether to fit an intercept, which is never penalised.
        sample_weight: a weight for each row, or their column in a table. Only ratios matter.
        offset: added to each row's score, such as the log of its exposure; or a table's column.
            Three or more classes take one for each class.
        l2: the ridge penalty, in the data's own units. This and the next three take a number, one
            for each column, or a dict of some by name.
        l1: the lasso penalty, in the data's own units.
        lower: the least that coefficients may be.
        upper: the most that coefficients may be.
        validation: held-out `(X, y)` or `(X, y, offset)`, or a fraction of the rows to hold out.
            The run stops after ten epochs with no gain on them, and returns the best epoch's
            parameters.
        seed: fixes the row order, a random start and held-out rows. None draws a fresh one.
        n_threads: the most threads to use. It never changes the answer.
        device: "cuda" copies X to the GPU and descends there. X already on a GPU stays there.
        callback: gets the fit so far after each epoch; a true result stops the run.
        progress: whether to show a progress bar.
        record_path: whether to keep the parameters after each update, in `Fit.path`.
        checkpoint: for files, where to save progress, so that the same call can resume.

    Raises:
        DivergenceError: the learning rate is too large.
        ValueError: the data or an option is bad.

    Warns:
        ConvergenceWarning: the run ended short of the optimum.
        DataWarning: some rows or columns of a table were left out.
        SeparationWarning: there is no optimum, as some columns predict some rows perfectly.
    """
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function that takes a Fit; got {callback!r}")
    watched = callback is not None or validation is not None
    plan = options.make_plan(
        learning_rate, n_epochs, tol, method, batch_size, sampling, seed, watched
    )
    fit_intercept = options.flag("fit_intercept", fit_intercept)
    target, terms = Target(as_loss(loss)), PenaltyOptions(l2, l1, lower, upper)
    penalty = terms.before_columns()
    if n_threads is not None:
        options.whole_number("n_threads", n_threads)
    on_gpu = options.one_of("device", device, ("cpu", "cuda")) == "cuda"
    (pair, share), saved = _held_out(validation, offset), None
    if checkpoint is not None:
        if not is_files(X) or record_path:
            raise ValueError("checkpoint is for files from scan(), and cannot keep a recorded path")
        if pair is not None:
            raise ValueError("with a checkpoint, validation must be a fraction")
        start = (init.coef, init.intercept) if isinstance(init, Fit) else init
        job = {"fit_intercept": fit_intercept, "weight": sample_weight, "init": start}
        more = {name: as_plain(value) for name, value in terms._asdict().items()}
        job, more = job | {"validation": validation}, more | {"offset": offset}
        job |= {name: value for name, value in more.items() if value is not None}
        job |= {} if target.loss.is_squared else {"loss": [repr(target.loss), target.loss]}
        saved = Checkpoint(checkpoint, X.identity | plan.identity | job)
        X = replace(X, **saved.kept)

    n_threads, seed = int(n_threads or threads.available()), plan.sampler.seed
    bar, by_steps = Progress(progress, "epoch", plan.n_epochs), plan.batch_size is not None
    journal, given = saved.journal if saved else None, Given(X, y, sample_weight, offset)
    access = Access(n_threads, on_gpu, by_steps, share, seed, journal, bar, target)
    with bar, closing(open_source(given, access)) as source, ExitStack() as others:
        penalty = penalty or terms.on(source.n_columns, source.names)
        problem = Problem(source, source.target.loss, penalty, fit_intercept, bar)
        shape = source.n_columns, source.n_targets * problem.loss.n_scores
        first = options.starting_params(init, *shape, source.names, fit_intercept, seed)
        state = State(penalty.within_bounds(first))
        if isinstance(problem.loss, FittedHuber):
            with np.errstate(all="ignore"):
                problem = with_fitted_delta(problem)
        # Batch "auto" has no state to save: its passes are all there is to it.
        saves_state = saved if by_steps or plan.learning_rate != "auto" else None
        state = saves_state.resume(state) if saves_state else state
        run = Run(problem, plan, state, Path(state.params) if record_path else None)
        held_out = source.held_out
        if pair:
            held_out = others.enter_context(closing(open_held_out(pair, source, n_threads)))
        result = partial(_result, run, offset is not None)
        patience = None if tol is None else PATIENCE
        watchers: list[Watcher | None] = [
            Validation(Problem(held_out, problem.loss, progress=bar), patience)
            if held_out
            else None,
            (lambda _: "callback" if callback(result()) else None) if callback else None,
            show_epochs(bar) if progress else None,
            saves_state,
        ]
        finish(run, [each for each in watchers if each])
        restore_best(state)
        fit, separated = result(), None
        if tol is not None and state.stop_reason not in ("validation", "callback"):
            with np.errstate(all="ignore"):
                separated = separated_columns(problem, state.params)
    if saved is not None:
        saved.remove()
    warn_of_what_was_left_out(fit)
    if separated is not None:
        warn_of_separation(fit, separated)
    warn_unless_converged(state, plan, _NO_PROGRESS)
    return fit


def _result(run: Run, has_offset: bool) -> Fit:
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
        offset=tuple(source.offset_names) or has_offset,
    )


def _held_out(validation: Data, offset: Data) -> tuple[Given | None, float]:
    """The rows to judge by, or the share of X's to hold out."""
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
            f"validation must be (X, y) or a fraction between 0 and 1; got {validation!r}"
        )
    return None, validation or 0.0
