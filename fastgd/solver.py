"""`solve` and `gradient`."""

import os
import warnings
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from fastgd import options
from fastgd.arrays import as_matrix, as_targets, is_cuda, is_dask, is_scan, is_sparse
from fastgd.descent.driver import Watcher, descend
from fastgd.descent.methods import choose_method
from fastgd.descent.problem import Problem
from fastgd.descent.state import Path, Plan, State
from fastgd.descent.watchers import PATIENCE, Validation, show_epochs
from fastgd.errors import ConvergenceWarning
from fastgd.fit import Fit, split
from fastgd.inputs import open_arrays, open_data
from fastgd.kernels import threads
from fastgd.progress import Progress
from fastgd.schedules import LearningRate
from fastgd.sources.dense import Dense
from fastgd.sources.memory import as_table


def solve(
    X: Any,
    y: Any = None,
    *,
    method: Literal["batch", "minibatch", "stochastic"] = "batch",
    learning_rate: Literal["auto"] | LearningRate = "auto",
    n_epochs: int = 1000,
    tol: Literal["auto"] | float | None = "auto",
    batch_size: int = 256,
    sampling: Literal["shuffle", "replacement", "cyclic"] = "shuffle",
    init: Literal["zeros", "random"] | tuple[Any, Any] | Fit = "zeros",
    fit_intercept: bool = True,
    sample_weight: Any = None,
    l2: float = 0.0,
    l1: float = 0.0,
    validation: tuple[Any, Any] | float | None = None,
    seed: int | None = 0,
    n_threads: int | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
    callback: Callable[[Fit], Any] | None = None,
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
    l2, l1 = options.amount("l2", l2), options.amount("l1", l1)
    n_threads = (
        threads.available() if n_threads is None else options.whole_number("n_threads", n_threads)
    )
    options.one_of("device", device, ("cpu", "cuda"))
    if checkpoint is not None and (not is_scan(X) or record_path):
        raise ValueError("checkpoint is for files from scan(), and cannot keep a recorded path")
    saved = None
    if is_scan(X):
        objective = {"fit_intercept": fit_intercept, "weight": sample_weight, "l2": l2, "l1": l1}
        saved = _open_checkpoint(
            checkpoint, X.identity | plan.identity | objective, init, validation
        )

    data = open_data(X, y, sample_weight, validation, plan, n_threads, device, saved, progress)
    problem = Problem(data.source, l2, l1, fit_intercept)
    params = options.starting_params(
        init,
        data.source.n_columns,
        data.source.n_targets,
        data.names,
        fit_intercept,
        plan.sampler.seed,
    )
    state = State(params, path=Path(params) if record_path else None)
    method_epochs, guard = choose_method(problem, plan, state)

    def fit_so_far() -> Fit:
        loss = float(problem.mean_loss(state.params).mean()) if state.loss is None else state.loss
        return Fit.of(state, loss, data.names, data.encoding, data.report)

    watchers: list[Watcher] = []
    if data.held_out is not None:
        watchers.append(validator := Validation(data.held_out, None if tol is None else PATIENCE))
    if callback is not None:
        watchers.append(lambda _: "callback" if callback(fit_so_far()) else None)
    if saved is not None and plan.batch_size is not None:  # batch epochs on moments take no time
        state.restore(saved.get("descent"))
        watchers.append(lambda _: saved.offer("descent", state.snapshot))
    with Progress("epoch", plan.n_epochs, progress) as bar:
        descend(
            method_epochs,
            plan,
            state,
            guard,
            [*watchers, show_epochs(bar)] if progress else watchers,
        )
    if data.held_out is not None:
        validator.restore_best(state)
    if saved is not None:
        saved.remove()
    warn_unless_converged(state, plan)
    return fit_so_far()


def _open_checkpoint(path: Any, job: dict[str, Any], init: Any, validation: Any) -> Any:
    from fastgd.sources.files.checkpoint import Checkpoint

    if path is not None and isinstance(validation, tuple | list):
        raise ValueError("with a checkpoint, validation must be a fraction")
    start = (init.coef, init.intercept) if isinstance(init, Fit) else init
    return Checkpoint(path, job | {"init": start, "validation": validation})


def warn_unless_converged(state: State, plan: Plan) -> None:
    if state.stop_reason == "plateau" and plan.batch_size is None:
        advice = (
            "no step along the gradient gains. Check that grad is right, and the function smooth"
        )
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


def gradient(X: Any, y: Any, coef: Any, intercept: Any = 0.0) -> tuple[float, np.ndarray, Any]:
    """The MSE and its derivatives by `coef` and `intercept`, in one pass over X.

    Dense float32 rows are multiplied in float32, and summed across blocks in float64. With several
    targets the MSE is their mean, and each target gets the gradient of its own MSE.
    """
    if is_cuda(X) or is_dask(X) or is_sparse(X):
        source = open_arrays(X, y, None, threads.available())
    else:
        X = as_matrix(X)
        source = Dense(X, as_targets(y, len(X)), None, threads.available(), X.dtype)
    params = options.as_params(coef, intercept, source.n_columns, source.n_targets)
    with np.errstate(all="ignore"):
        mse, slope = source.gradient(params)
    if not np.isfinite(loss := float(mse.sum()) / len(mse)):
        source.require_finite()
        if isinstance(source, Dense):  # float32 may have overflowed where float64 does not
            mse, slope = as_table(X, y).gradient(params)
            loss = float(mse.mean())
    return loss, *split(slope)
