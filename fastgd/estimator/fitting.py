"""`fit`, through the driver. Each route returns the engine that `partial_fit` carries on with."""

import warnings
from typing import Any

import numpy as np
from sklearn import exceptions
from sklearn.utils import check_random_state

from fastgd import errors
from fastgd.arrays import as_weights
from fastgd.descent.divergence import LossGuard, raise_divergence, stable_rate
from fastgd.descent.driver import Watcher, descend
from fastgd.descent.methods import choose_method
from fastgd.descent.problem import Problem
from fastgd.descent.state import Plan, State
from fastgd.descent.stopping import BATCH_TOL
from fastgd.descent.watchers import Validation
from fastgd.estimator.scheduled import Stepper, scheduled_descent
from fastgd.estimator.settings import Settings
from fastgd.estimator.streams import ColumnBounds, Stream, new_stream
from fastgd.kernels import online
from fastgd.sources.memory import held_out_rows, table_of
from fastgd.sources.sampling import Sampler
from fastgd.sources.table import Table

_OPENING_ROWS = 20  # "optimal" opens with huge steps by design, so these few only earn a warning
_OTHER_LOSS_TOL = 1e-6


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Caught by a filter for either package's warning."""


def sampler_for(model: Any, needs_seed: bool) -> Sampler:
    """Seeding a generator takes as long as a small fit, so it is done only when it matters."""
    seed = int(check_random_state(model.random_state).randint(2**31)) if needs_seed else 0
    return Sampler("shuffle" if model.shuffle else "cyclic", seed)


def _plan(model: Any, settings: Settings, tol: Any, needs_seed: bool) -> Plan:
    size = None if settings.method == "batch" else settings.rule.batch_size
    return Plan("auto", model.max_iter, tol, size, sampler_for(model, needs_seed))


def _reporters(model: Any, settings: Settings) -> list[Watcher]:
    def report(state: State) -> None:
        loss = state.loss_history[-1] * settings.rule.loss_scale
        print(f"-- Epoch {state.n_epochs}\nAvg. loss: {loss:f}")

    return [report] if model.verbose else []


def fit_auto(model: Any, settings: Settings, table: Table, state: State, weight: float) -> Stream:
    """`weight` is the rows' total, as the user gave it."""
    tol, is_batch = model.tol, settings.method == "batch"
    if tol is not None:
        tol = min(tol, _OTHER_LOSS_TOL if settings.loss else BATCH_TOL) if is_batch else "auto"
    plan = _plan(model, settings, tol, model.early_stopping or not is_batch)
    watchers, validation = _reporters(model, settings), None
    if model.early_stopping:
        table, held_out = held_out_rows(table, model.validation_fraction, plan.sampler.seed)
        validation = Validation(held_out, None if tol is None else model.n_iter_no_change)
        watchers.append(validation)
    bounds = ColumnBounds(table.n_columns)
    if settings.stretch:
        bounds.add(table.X, table.weights)
    l2, l1 = bounds.penalties(settings)
    problem = Problem(table, l2, l1, settings.rule.fit_intercept, settings.loss)
    state.params[:, -1] *= problem.fit_intercept
    descend(choose_method(problem, plan, state)[0], plan, state, None, watchers)
    if validation is not None:
        validation.restore_best(state)
    stream = new_stream(state.params[0].copy(), problem.frame.moments is not None)
    stream.resume(problem, bounds, weight)
    return stream


def fit_scheduled(model: Any, settings: Settings, table: Table, state: State) -> Stepper:
    rows, held_out = None, None
    if model.early_stopping:
        rows, held_out = _split(table, model.validation_fraction, model.random_state)
    plan, patience = _plan(model, settings, model.tol, model.shuffle), model.n_iter_no_change
    stepper = Stepper(state.params[0, :-1], state.params[0, -1])
    problem = Problem(table, loss=settings.loss)
    guard = LossGuard(
        problem, state.params, lambda state: diverged(stepper, settings, table, state)
    )
    stepper.begin(settings, 1.0)
    method = scheduled_descent(table, rows, held_out, stepper, settings, plan, patience)
    descend(method, plan, state, guard, _reporters(model, settings))
    stepper.end()
    return stepper


def diverged(stepper: Stepper, settings: Settings, table: Table, state: State) -> None:
    if settings.schedule != "optimal":
        plan = Plan(batch_size=settings.rule.batch_size)
        raise_divergence(state, stable_rate(Problem(table, settings.rule.l2 / 2), plan), "eta0")
    if stepper.running[online.N_SEEN] >= _OPENING_ROWS:
        raise_divergence(state, None, "rate, with a schedule other than 'optimal'")
    message = 'learning_rate="optimal" overshot, so this model is useless: use "auto".'
    warnings.warn(message, ConvergenceWarning, stacklevel=2)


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
