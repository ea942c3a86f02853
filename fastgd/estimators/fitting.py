"""`fit` for one score, as a run of a solver. It returns what `partial_fit` carries on with."""

from functools import partial
from typing import NoReturn

import numpy as np
from sklearn import exceptions
from sklearn.utils import check_random_state

from fastgd import errors
from fastgd.arrays import as_weights
from fastgd.blocks.host import HostBlock
from fastgd.estimators.settings import Parameters, Settings
from fastgd.losses.squared import r_squared
from fastgd.penalty import Penalty
from fastgd.solvers.divergence import LossGuard, raise_divergence, stable_rate
from fastgd.solvers.driver import Watcher, descend
from fastgd.solvers.methods import finish
from fastgd.solvers.online import OnlineRule, Stepper, online
from fastgd.solvers.prior import RowCount, add_stored, prior_penalty
from fastgd.solvers.problem import Problem
from fastgd.solvers.run import Run
from fastgd.solvers.state import Plan, State, Tol
from fastgd.solvers.stopping import StoppingRule, default_tol
from fastgd.solvers.streams import moments
from fastgd.solvers.streams.base import Chunk, Stream, fading
from fastgd.solvers.streams.starting import stream_after
from fastgd.solvers.watchers import Validation, restore_best
from fastgd.sources.memory import MemorySource, block_of
from fastgd.sources.sampling import Sampler

_PIECEWISE_TOL = 1e-4  # each further digit of a loss with straight parts costs several Newton steps
_CLASS_SLACK = 1e5  # a classifier's scores may be far too large, and its labels still right

Split = tuple[np.ndarray, np.ndarray]
"""The rows to fit, and those to judge by."""


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Caught by a filter for either package's warning."""


def samplers(given: Parameters, needs_seed: bool, count: int) -> list[Sampler]:
    """Seeding a generator takes as long as a small fit, so it is done only when it matters."""
    seed = int(check_random_state(given["random_state"]).randint(2**31)) if needs_seed else 0
    return [Sampler("shuffle" if given["shuffle"] else "cyclic", seed + k) for k in range(count)]


def split(
    given: Parameters, y: np.ndarray, settings: Settings, weights: np.ndarray | None
) -> Split:
    """Just as scikit-learn does."""
    from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

    kind = StratifiedShuffleSplit if settings.stream.has_classes else ShuffleSplit
    splitter = kind(test_size=given["validation_fraction"], random_state=given["random_state"])
    fitted, held = next(splitter.split(y, y))
    if weights is not None and not weights[held].any():
        raise ValueError(
            "The sample weights for validation set are all zero: try another random_state."
        )
    return np.sort(fitted), held


def _reporters(given: Parameters, rule: OnlineRule) -> list[Watcher]:
    def report(state: State) -> None:
        print(f"-- Epoch {state.n_epochs}\nAvg. loss: {state.loss_history[-1] * rule.scale:f}")

    return [report] if given["verbose"] else []


def _rows_of(block: HostBlock, rows: np.ndarray) -> HostBlock:
    part = block.with_rows(rows)
    return part.with_weights(as_weights(part.weights, len(rows)))


def fit_auto(
    given: Parameters,
    settings: Settings,
    rows: Chunk,
    plain_weight: float,
    held: Split | None,
    state: State,
) -> Stream:
    """`plain_weight` is the rows' total, before any weights of classes."""
    (X, y, weights, sampler), rule, count = rows, settings.stream, RowCount()
    (n, d), watchers = X.shape, _reporters(given, settings.online)
    assert sampler is not None
    count.add(n, weights, plain_weight)
    if rule.half_life is not None:
        weights = fading(n, rule.half_life) * (1 if weights is None else weights)
    if held is not None:  # by weights, so that X is not copied
        judges = _rows_of(block_of(X, y[None], weights, rule.n_threads), held[1])
        patience = None if given["tol"] is None else given["n_iter_no_change"]
        watchers.append(Validation(Problem(MemorySource(judges), rule.loss), patience))
        weights = np.ones(n) if weights is None else weights.copy()
        weights[held[1]] = 0
    weight, stored = n if weights is None else float(weights.sum()), np.zeros(d)
    source = MemorySource(block := block_of(X, y[None], as_weights(weights, n), rule.n_threads))
    penalty = Penalty(rule.l2 / count.boost, rule.l1 / count.boost)
    with np.errstate(all="ignore"):
        if rule.loss.is_squared and d <= moments.MAX_COLUMNS:  # a stream will need them exact
            source.know(block.moments())
        add_stored(X, block.weights, stored)
        stored /= n
        problem = Problem(source, rule.loss, penalty, rule.fit_intercept)
        if rule.prior is not None:
            n_rows = weight / count.unit
            penalty = prior_penalty(problem, rule.prior, stored, n_rows, rule.has_classes)
            problem = Problem(source, rule.loss, penalty, rule.fit_intercept)
    state.params[:, -1] *= rule.fit_intercept
    plan = Plan(
        "auto", given["max_iter"], _tol(given, settings, problem), settings.batch_size, sampler
    )
    finish(Run(problem, plan, state), watchers)
    restore_best(state)
    return stream_after(problem, state.params[0].copy(), rule, count, weight, stored)


def _tol(given: Parameters, settings: Settings, problem: Problem) -> Tol:
    if given["tol"] is None or settings.batch_size is not None:
        return given["tol"] if given["tol"] is None else "auto"
    is_smooth = problem.loss.is_squared or problem.loss.has_link
    return min(given["tol"], default_tol(problem) if is_smooth else _PIECEWISE_TOL)


def fit_scheduled(
    given: Parameters, settings: Settings, rows: Chunk, held: Split | None, state: State
) -> Stepper:
    (X, y, weights, sampler), has_classes = rows, settings.stream.has_classes
    assert sampler is not None
    rule, stepper, tol = settings.online, Stepper.starting_at(state.params[0]), given["tol"]
    block = block_of(X, y[None], weights, settings.stream.n_threads)
    judge = held and partial(_accuracy if has_classes else _r_squared, _rows_of(block, held[1]))
    tol = None if tol is None else float(tol)
    plan = Plan("auto", given["max_iter"], tol, settings.batch_size, sampler)
    solver = online(block, held and held[0], judge, stepper, rule, plan, given["n_iter_no_change"])
    slack = 1.0 if not has_classes else np.inf if settings.has_bounded_steps else _CLASS_SLACK
    problem = Problem(MemorySource(block), rule.loss)
    guard = LossGuard(problem, state.params, partial(diverged, rule, block), slack)
    descend(solver, StoppingRule(plan.tol), plan, state, guard, _reporters(given, rule))
    if state.stop_reason == "plateau":  # which is how these schedules are meant to end
        state.stop_reason = None
    return stepper


def _accuracy(block: HostBlock, params: np.ndarray) -> float:
    is_right = (block.scores_at(params, None)[0] > 0) == (block.target > 0)
    return block.weighted_sum(is_right) / block.n_rows


def _r_squared(block: HostBlock, params: np.ndarray) -> float:
    rows = Problem(MemorySource(block))
    return r_squared(rows.mean_loss(params)[0], rows.constant_loss[0])


def diverged(rule: OnlineRule, block: HostBlock, state: State) -> NoReturn:
    if rule.schedule == "optimal":
        raise_divergence(state, None, "rate, with a schedule other than 'optimal'")
    problem = Problem(MemorySource(block), penalty=Penalty(rule.scale * (rule.update.l2 or 0.0)))
    rate = stable_rate(problem, rule.update.batch_size)
    raise_divergence(state, rate and rate * 0.5 / rule.scale, "eta0")
