"""`solve` and `gradient`."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal

import numpy as np

from fastgd import options
from fastgd.arrays import as_matrix, as_targets, column_names, is_sparse, select_columns
from fastgd.descent.driver import Watcher, descend
from fastgd.descent.methods import choose_method
from fastgd.descent.problem import Problem
from fastgd.descent.state import Path, Plan, State, StopReason
from fastgd.descent.watchers import PATIENCE, Validation, progress_bar
from fastgd.errors import ConvergenceWarning
from fastgd.fit import Fit, split
from fastgd.kernels import threads
from fastgd.schedules import LearningRate
from fastgd.sources.base import Source
from fastgd.sources.dense import Dense
from fastgd.sources.memory import as_table, held_out_rows
from fastgd.sources.table import Table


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
    callback: Callable[[Fit], Any] | None = None,
    progress: bool = False,
    record_path: bool = False,
) -> Fit:
    """Fit `y ≈ intercept + X·coef` by minimising `MSE + l2·‖coef‖² + l1·‖coef‖₁`.

    Args:
        X: an array, a frame or a sparse matrix, in any units. It is never changed.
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
        sample_weight: a weight for each row. Only their ratios matter.
        l2: the ridge penalty, in the data's own units.
        l1: the lasso penalty, in the data's own units.
        validation: held-out `(X, y)`, or a fraction of the rows to hold out. The run stops after
            ten epochs with no gain on them, and returns the best epoch's parameters.
        seed: fixes the row order, a random start and held-out rows. None draws a fresh one.
        n_threads: the most threads to use. It never changes the answer.
        callback: gets the fit so far after each epoch; a true result stops the run.
        progress: whether to show a progress bar.
        record_path: whether to keep the parameters after each update, in `Fit.path`.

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
    if n_threads is not None:
        n_threads = options.whole_number("n_threads", n_threads)

    source, names = as_table(X, y, sample_weight, n_threads), column_names(X)
    validator = None
    if validation is not None:
        source, held_out = _hold_out(source, validation, names, plan)
        validator = Validation(held_out, None if tol is None else PATIENCE)
    problem = Problem(source, l2, l1, fit_intercept)
    start = options.starting_params(
        init, source.n_columns, source.n_targets, names, fit_intercept, plan.sampler.seed
    )
    state = State(start, path=Path(start) if record_path else None)

    def fit_so_far() -> Fit:
        loss = float(problem.mean_loss(state.params).mean()) if state.loss is None else state.loss
        return Fit.of(state, loss, names)

    def call_back(_: State) -> StopReason | None:
        return "callback" if callback is not None and callback(fit_so_far()) else None

    with ExitStack() as stack:
        watchers: list[Watcher] = [call_back] if validator is None else [validator, call_back]
        if progress:
            watchers.append(stack.enter_context(progress_bar(plan.n_epochs)))
        method_epochs, guard = choose_method(problem, plan, state)
        descend(method_epochs, plan, state, guard, watchers)
    if validator is not None:
        validator.restore_best(state)
    warn_unless_converged(state, plan)
    return fit_so_far()


def _hold_out(table: Table, validation: Any, names: Any, plan: Plan) -> tuple[Table, Source]:
    """The rows to fit, and those to judge by."""
    if options.is_amount(validation) and 0 < validation < 1:
        return held_out_rows(table, validation, plan.sampler.seed)
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ValueError(
            f"validation must be (X, y) or a fraction between 0 and 1; got {validation!r}"
        )
    try:
        held_out = as_table(
            select_columns(validation[0], names), validation[1], None, table.n_threads
        )
        held_out.require_finite()
        for what in ("columns", "targets"):
            got, wanted = getattr(held_out, f"n_{what}"), getattr(table, f"n_{what}")
            if got != wanted:
                raise ValueError(f"it has {got} {what} but the training data has {wanted}")
    except ValueError as error:
        raise ValueError(f"validation: {error}") from None
    return table, held_out


def warn_unless_converged(state: State, plan: Plan) -> None:
    if state.stop_reason == "plateau":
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
    X = as_matrix(X)
    if is_sparse(X):
        source = as_table(X, y)
    else:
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
