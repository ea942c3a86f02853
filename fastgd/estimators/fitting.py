"""`fit`, as a run of a solver. Each route returns what `partial_fit` carries on with."""

import warnings

import numpy as np
from sklearn import exceptions
from sklearn.utils import check_random_state

from fastgd import errors
from fastgd.arrays import as_weights
from fastgd.blocks.host import HostBlock
from fastgd.estimators.settings import Parameters, Settings
from fastgd.penalty import Penalty
from fastgd.solvers.divergence import LossGuard, raise_divergence, stable_rate
from fastgd.solvers.driver import Watcher, descend
from fastgd.solvers.methods import finish
from fastgd.solvers.online import OnlineRule, Stepper, online
from fastgd.solvers.problem import Problem
from fastgd.solvers.run import Run
from fastgd.solvers.state import Plan, State, Tol
from fastgd.solvers.stopping import BATCH_TOL, StoppingRule
from fastgd.solvers.streams import Ranges, Stream, stream_after
from fastgd.solvers.watchers import Validation, restore_best
from fastgd.sources.memory import MemorySource, hold_out
from fastgd.sources.sampling import Sampler

_OPENING_ROWS = 20  # "optimal" opens with huge steps by design, so these few only earn a warning
_OTHER_LOSS_TOL = 1e-4  # each further digit of a loss with corners costs a few more Newton steps


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Caught by a filter for either package's warning."""


def sampler_for(given: Parameters, needs_seed: bool) -> Sampler:
    """Seeding a generator takes as long as a small fit, so it is done only when it matters."""
    seed = int(check_random_state(given["random_state"]).randint(2**31)) if needs_seed else 0
    return Sampler("shuffle" if given["shuffle"] else "cyclic", seed)


def _reporters(given: Parameters, rule: OnlineRule) -> list[Watcher]:
    def report(state: State) -> None:
        print(f"-- Epoch {state.n_epochs}\nAvg. loss: {state.loss_history[-1] * rule.scale:f}")

    return [report] if given["verbose"] else []


def fit_auto(
    given: Parameters, settings: Settings, block: HostBlock, state: State, weight: float
) -> Stream:
    """`weight` is the rows' total, as the user gave it."""
    loss, rule, by_steps = settings.online.loss, settings.stream, settings.batch_size is not None
    tol: Tol = given["tol"]
    if tol is not None:
        tol = (
            "auto"
            if by_steps
            else min(given["tol"], BATCH_TOL if loss.is_squared else _OTHER_LOSS_TOL)
        )
    sampler = sampler_for(given, given["early_stopping"] or by_steps)
    source, watchers = MemorySource(block), _reporters(given, settings.online)
    if given["early_stopping"]:
        source = hold_out(block, given["validation_fraction"], sampler.seed)
        assert source.held_out is not None
        watchers.append(
            Validation(Problem(source.held_out), None if tol is None else given["n_iter_no_change"])
        )
    ranges = Ranges.empty(block.n_columns)
    if rule.penalty.by_range:
        assert isinstance(source.block, HostBlock)
        ranges.add(block.X, source.block.weights)
    problem = Problem(source, loss, ranges.penalty(rule.penalty), rule.fit_intercept)
    state.params[:, -1] *= rule.fit_intercept
    run = Run(problem, Plan("auto", given["max_iter"], tol, settings.batch_size, sampler), state)
    finish(run, watchers)
    restore_best(state)
    return stream_after(run, rule, ranges, weight)


def fit_scheduled(given: Parameters, settings: Settings, block: HostBlock, state: State) -> Stepper:
    rows, held_out = _split(block, given) if given["early_stopping"] else (None, None)
    rule, stepper, tol = settings.online, Stepper.starting_at(state.params[0]), given["tol"]
    sampler = sampler_for(given, given["shuffle"])
    plan = Plan(
        "auto", given["max_iter"], None if tol is None else float(tol), settings.batch_size, sampler
    )
    solver = online(block, rows, held_out, stepper, rule, plan, given["n_iter_no_change"])
    problem = Problem(MemorySource(block), rule.loss)
    guard = LossGuard(problem, state.params, lambda state: diverged(stepper, rule, block, state))
    descend(solver, StoppingRule(plan.tol), plan, state, guard, _reporters(given, rule))
    if state.stop_reason == "plateau":  # which is how these schedules are meant to end
        state.stop_reason = None
    return stepper


def diverged(stepper: Stepper, rule: OnlineRule, block: HostBlock, state: State) -> None:
    if rule.schedule != "optimal":
        problem = Problem(
            MemorySource(block), penalty=Penalty(rule.scale * (rule.update.l2 or 0.0))
        )
        raise_divergence(state, stable_rate(problem, rule.update.batch_size), "eta0")
    if stepper.scalars["n_seen"] >= _OPENING_ROWS:
        raise_divergence(state, None, "rate, with a schedule other than 'optimal'")
    message = 'learning_rate="optimal" overshot, so this model is useless: use "auto".'
    warnings.warn(message, ConvergenceWarning, stacklevel=2)


def _split(block: HostBlock, given: Parameters) -> tuple[np.ndarray, Problem]:
    """The rows to fit and those to judge by, split just as scikit-learn does."""
    from sklearn.model_selection import ShuffleSplit

    splitter = ShuffleSplit(
        test_size=given["validation_fraction"], random_state=given["random_state"]
    )
    fitted, held = next(splitter.split(block.Y[0]))
    held_out = block.with_rows(held)
    if held_out.weights is not None and not held_out.weights.any():
        raise ValueError(
            "The sample weights for validation set are all zero: try another random_state."
        )
    return np.sort(fitted), Problem(
        MemorySource(held_out.with_weights(as_weights(held_out.weights, len(held))))
    )
