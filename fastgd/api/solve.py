"""`solve` and `gradient`."""

import os
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Literal

import numpy as np

from fastgd.api import options
from fastgd.api.fit import Fit, split
from fastgd.arrays import Data, is_scan
from fastgd.blocks.dense import Dense
from fastgd.errors import ConvergenceWarning
from fastgd.kernels import threads
from fastgd.penalty import Penalty
from fastgd.progress import Progress
from fastgd.schedules import LearningRate
from fastgd.solvers.checkpoint import Checkpoint
from fastgd.solvers.driver import Watcher
from fastgd.solvers.methods import finish
from fastgd.solvers.problem import SQUARED, Problem
from fastgd.solvers.run import Run
from fastgd.solvers.state import Path, Plan, State, Tol
from fastgd.solvers.watchers import PATIENCE, Validation, restore_best, show_epochs
from fastgd.sources.base import Access
from fastgd.sources.opening import open_held_out, open_source

_NO_PROGRESS = "rounding keeps it from showing that it is within tol. Raise tol, or add some l2"


def solve(
    X: Data,
    y: Data = None,
    *,
    method: Literal["batch", "minibatch", "stochastic"] = "batch",
    learning_rate: Literal["auto"] | LearningRate = "auto",
    n_epochs: int = 1000,
    tol: Tol = "auto",
    batch_size: int = 256,
    sampling: Literal["shuffle", "replacement", "cyclic"] = "shuffle",
    init: options.Start = "zeros",
    fit_intercept: bool = True,
    sample_weight: Data = None,
    l2: float = 0.0,
    l1: float = 0.0,
    validation: tuple[Data, Data] | float | None = None,
    seed: int | None = 0,
    n_threads: int | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
    callback: Callable[[Fit], object] | None = None,
    progress: bool = False,
    record_path: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Fit:
    """Fit `y ≈ intercept + X·coef` by minimising `MSE + l2·‖coef‖² + l1·‖coef‖₁`.

    Args:
        X: an array, a frame, a sparse matrix, a Dask collection or a `scan` of files, in any units.
            It is never changed.
        y: one target, or a column for each of several.
        method: how many rows make a step: all of them, `batch_size`, or one.
        learning_rate: "auto" reaches the optimum with no tuning. A number, or a schedule
            `rate(t)`, makes exactly the textbook update.
        n_epochs: the most passes to make.
        tol: the excess objective that may remain, relative to the objective. "auto" is 1e-8 for
            batch, and 1e-3 of y's variance otherwise. None makes every pass.
        batch_size: rows per step, for "minibatch".
        sampling: a new order each epoch, draws with replacement, or the rows' own order.
        init: "zeros", "random", `(coef, intercept)` or an earlier fit.
        fit_intercept: whether to fit an intercept, which is never penalised.
        sample_weight: a weight for each row, or for files their column. Only ratios matter.
        l2: the ridge penalty, in the data's own units.
        l1: the lasso penalty, in the data's own units.
        validation: held-out `(X, y)`, or a fraction of the rows to hold out. The run stops after
            ten epochs with no gain on them, and returns the best epoch's parameters.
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
    """
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function that takes a Fit; got {callback!r}")
    watched = callback is not None or validation is not None
    plan = options.make_plan(
        learning_rate, n_epochs, tol, method, batch_size, sampling, seed, watched
    )
    fit_intercept = options.flag("fit_intercept", fit_intercept)
    penalty = Penalty(options.amount("l2", l2), options.amount("l1", l1))
    if n_threads is not None:
        options.whole_number("n_threads", n_threads)
    on_gpu = options.one_of("device", device, ("cpu", "cuda")) == "cuda"
    (pair, share), saved = _held_out(validation), None
    if checkpoint is not None:
        if not is_scan(X) or record_path:
            raise ValueError("checkpoint is for files from scan(), and cannot keep a recorded path")
        if pair is not None:
            raise ValueError("with a checkpoint, validation must be a fraction")
        start = (init.coef, init.intercept) if isinstance(init, Fit) else init
        job = {"fit_intercept": fit_intercept, "weight": sample_weight, "init": start}
        job |= {"l2": penalty.l2, "l1": penalty.l1, "validation": validation}
        saved = Checkpoint(checkpoint, X.identity | plan.identity | job)

    n_threads, seed = int(n_threads or threads.available()), plan.sampler.seed
    bar, by_steps = Progress(progress, "epoch", plan.n_epochs), plan.batch_size is not None
    access = Access(n_threads, on_gpu, by_steps, share, seed, saved.journal if saved else None, bar)
    with bar, closing(open_source(X, y, sample_weight, access)) as source:
        shape = source.n_columns, source.n_targets
        state = State(options.starting_params(init, *shape, source.names, fit_intercept, seed))
        # Batch "auto" has no state to save: its passes are all there is to it.
        saves_state = saved if by_steps or plan.learning_rate != "auto" else None
        state = saves_state.resume(state) if saves_state else state
        problem = Problem(source, SQUARED, penalty, fit_intercept, bar)
        run = Run(problem, plan, state, Path(state.params) if record_path else None)
        held_out = open_held_out(*pair, source, n_threads) if pair else source.held_out
        patience = None if tol is None else PATIENCE
        watchers: list[Watcher | None] = [
            Validation(Problem(held_out, progress=bar), patience) if held_out else None,
            (lambda _: "callback" if callback(_result(run)) else None) if callback else None,
            show_epochs(bar) if progress else None,
            saves_state,
        ]
        finish(run, [each for each in watchers if each])
        restore_best(state)
        fit = _result(run)
    if saved is not None:
        saved.remove()
    warn_unless_converged(state, plan, _NO_PROGRESS)
    return fit


def _result(run: Run) -> Fit:
    state, source = run.state, run.problem.source
    loss = float(run.problem.mean_loss(state.params).mean()) if state.loss is None else state.loss
    fit = Fit.of(state, loss, run.path, source.names)
    return replace(fit, encoding=source.encoding, report=source.report) if source.encoding else fit


def _held_out(validation: Data) -> tuple[tuple[Data, Data] | None, float]:
    """The rows to judge by, or the share of X's to hold out."""
    if isinstance(validation, tuple | list) and len(validation) == 2:
        return (validation[0], validation[1]), 0.0
    if validation is not None and not options.is_share(validation):
        raise ValueError(
            f"validation must be (X, y) or a fraction between 0 and 1; got {validation!r}"
        )
    return None, validation or 0.0


def warn_unless_converged(state: State, plan: Plan, when_stuck: str) -> None:
    if state.stop_reason == "plateau" and plan.batch_size is None:
        advice = when_stuck
    elif state.stop_reason == "plateau":
        advice = (
            "the noise of this constant rate keeps it from the optimum. Lower or decay the rate"
        )
    elif state.stop_reason == "max_epochs" and plan.tol is not None:
        advice = "it had not reached the optimum. Raise n_epochs"
    else:
        return
    if plan.learning_rate != "auto":
        advice += ', or use learning_rate="auto"'
    elif plan.batch_size is not None:
        advice += ', or use method="batch"'
    message = f"the descent did not converge in {state.n_epochs} epochs: {advice}."
    warnings.warn(message, ConvergenceWarning, stacklevel=3)


def gradient(
    X: Data, y: Data, coef: Data, intercept: Data = 0.0
) -> tuple[float, np.ndarray, float | np.ndarray]:
    """The MSE and its derivatives by `coef` and `intercept`, in one pass over X.

    Dense float32 rows are multiplied in float32, and summed across blocks in float64. With several
    targets the MSE is their mean, and each target gets the gradient of its own MSE.
    """
    with (
        closing(open_source(X, y, None, Access(threads.available()))) as source,
        np.errstate(all="ignore"),
    ):
        problem = Problem(source)
        params = options.as_params(coef, intercept, source.n_columns, source.n_targets)
        if isinstance(dense := source.block, Dense):
            dense.arithmetic = dense.X.dtype
        mse, slope = problem.loss_and_gradient(params)
        if not np.isfinite(mse.sum()):
            problem.find_bad_values()
            if isinstance(dense, Dense):  # float32 may have overflowed where float64 does not
                dense.arithmetic = np.float64
                mse, slope = problem.measure(params)
    return float(mse.sum()) / len(mse), *split(slope)
