"""The textbook update, at a rate that the user chose."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgd.descent.frames import can_be_exact
from fastgd.descent.optimum import lowest_objective
from fastgd.descent.problem import Problem
from fastgd.descent.state import Epochs, Method, Path, Plan, State, StopReason
from fastgd.descent.stopping import allowed_excess
from fastgd.kernels.quadratic import moment_steps
from fastgd.lazy import cached_property
from fastgd.schedules import rates_for
from fastgd.sources.base import Rule
from fastgd.sources.sampling import Sampler
from fastgd.sources.table import Table

_SMALL_TABLE = 2**16  # values, below which Python's share of an epoch would show
_CALL_VALUES = 2**16
_PLATEAU_EPOCHS = 20


def textbook_descent(problem: Problem, plan: Plan, state: State) -> Method:
    method = _epochs(problem, plan, state)
    return method if plan.tol is None else map(_Judge(problem, plan, state).cut_short, method)


def _epochs(problem: Problem, plan: Plan, state: State) -> Method:
    """The same updates, by whichever route is cheapest."""
    source, is_batch = problem.source, plan.batch_size is None
    many = plan.n_epochs > 4 + 2 * source.moments_cost and source.n_rows > 2 * source.n_columns
    if is_batch and many and can_be_exact(source):
        yield from _epochs_on_moments(problem, plan, state)
    is_small = isinstance(source, Table) and source.n_rows * source.row_size <= _SMALL_TABLE
    if is_small and (is_batch or state.path is None):
        yield from _many_epochs_a_call(problem, plan, state)
    yield from (_batch_epochs if is_batch else _stepped_epochs)(problem, plan, state)


def _rule(problem: Problem, plan: Plan) -> tuple[Rule, int]:
    """The update, and how many of them make an epoch."""
    n = problem.source.n_rows
    size = min(plan.batch_size or n, n)
    return Rule(size, problem.l2, problem.l1, problem.fit_intercept), -(-n // size)


def _next_epochs(plan: Plan, state: State, values_per_epoch: int) -> range:
    """The epochs for one compiled call. A run that may stop must not compute far past its end."""
    done = state.n_epochs
    count = 1 if plan.watched else max(1, _CALL_VALUES // values_per_epoch)
    if plan.tol is not None:
        count = min(count, 8 + 3 * done)
    return range(done, min(done + count, plan.n_epochs))


def _epochs_on_moments(problem: Problem, plan: Plan, state: State) -> Method:
    """Ends when the loss sinks towards the moments' rounding, which would then show in it."""
    d, moments = problem.source.n_columns, problem.source.moments()
    l2, l1 = np.full(d, problem.l2), np.full(d, problem.l1)
    while True:
        epochs = _next_epochs(plan, state, state.params.size * (1 + d // 64))
        rates = rates_for(plan.learning_rate, epochs.start, len(epochs))
        trail = np.empty((len(state.params), len(epochs), d + 2))
        for k, params in enumerate(state.params.copy()):
            moment_steps(
                moments.mean, moments.covariance, d + k, rates, l2, l1, problem.fit_intercept,
                params, np.empty(d), trail[k],
            )  # fmt: skip
        trail = trail.swapaxes(0, 1)
        sunk = (trail[:, :, -1] < 1e-5 * moments.covariance.diagonal()[d:]).any(axis=1)
        count = sunk.argmax() if sunk.any() else len(trail)
        if count:
            yield Epochs(trail[:count, :, :-1], trail[:count, :, -1])
        if count < len(trail):
            return


def _many_epochs_a_call(problem: Problem, plan: Plan, state: State) -> Method:
    table, (rule, n_steps) = problem.source, _rule(problem, plan)
    assert isinstance(table, Table)
    n, sampler = table.n_rows, plan.sampler if plan.batch_size else Sampler("cyclic", 0)
    while True:
        epochs = _next_epochs(plan, state, n + state.params.size)
        rates = rates_for(plan.learning_rate, epochs.start * n_steps, len(epochs) * n_steps)
        trail, losses = table.steps(state.params, sampler.rows(n, epochs, range(n)), rates, rule)
        yield Epochs(trail, losses / n)


def _batch_epochs(problem: Problem, plan: Plan, state: State) -> Method:
    while True:
        params = state.params.copy()
        mse, gradient = problem.source.gradient(params)
        (rate,) = rates_for(plan.learning_rate, state.n_epochs, 1)
        params -= rate * problem.with_l2(params, gradient)
        if problem.has_l1:
            params[:, :-1] -= params[:, :-1].clip(-rate * problem.l1, rate * problem.l1)
        yield Epochs(params[None], mse[None])


def _stepped_epochs(problem: Problem, plan: Plan, state: State) -> Method:
    source, (rule, n_steps) = problem.source, _rule(problem, plan)
    while True:
        params, losses = state.params, np.zeros(source.n_targets)
        step = state.n_epochs * n_steps
        for table, stretch in source.stretches(plan.sampler, state.n_epochs, rule.batch_size):
            for rows, count in cut_for_path(stretch, rule.batch_size, state.path):
                rates = rates_for(plan.learning_rate, step, count)
                (params,), (loss,) = table.steps(params, rows[None], rates, rule)
                losses, step = losses + loss, step + count
                if state.path is not None:
                    state.path.add(params, count)
            if not np.isfinite(losses).all():
                break
        yield Epochs(params[None], losses[None] / source.n_rows)


def cut_for_path(
    rows: np.ndarray, batch_size: int, path: Path | None
) -> Iterator[tuple[np.ndarray, int]]:
    """Pieces that end where the path wants its next point, each with its number of updates."""
    while len(rows):
        length = len(rows) if path is None else path.updates_to_next_point * batch_size
        piece, rows = rows[:length], rows[length:]
        yield piece, -(-len(piece) // batch_size)


class _Judge:
    """Tells convergence from slow progress. When progress is slow, it finds the true minimum."""

    def __init__(self, problem: Problem, plan: Plan, state: State) -> None:
        self._problem, self._plan, self._state = problem, plan, state
        self._memory = state.memory

    @cached_property
    def _lowest(self) -> np.ndarray:
        return lowest_objective(self._problem, self._plan.tol)

    def cut_short(self, epochs: Epochs) -> Epochs:
        problem, losses = self._problem, epochs.losses
        before = np.vstack([self._memory.get("losses", losses[0] + np.inf), losses[:-1]])
        self._memory["losses"] = losses[-1].tolist()
        variance = problem.source.target_spread().variance
        allowed = allowed_excess(self._plan, losses + problem.penalty(epochs.params), variance)
        allowed = np.broadcast_to(
            allowed + 1e-28 * problem.source.target_spread().mean ** 2, losses.shape
        )
        slow = np.flatnonzero(((before - losses <= allowed) & np.isfinite(losses)).all(axis=1))
        if len(slow) and self._plan.batch_size is None:
            # A batch epoch's loss is exactly that of the parameters it started from.
            starts = np.concatenate([self._state.params[None], epochs.params[:-1]])
            close = (losses + problem.penalty(starts) - self._lowest <= allowed).all(axis=1)
            slow = slow[close[slow]]
        for i in slow:
            if stop := self._verdict(epochs.params[i], allowed[i], self._state.n_epochs + int(i)):
                return Epochs(epochs.params[: i + 1], losses[: i + 1], stop)
        return epochs

    def _verdict(self, params: np.ndarray, allowed: Any, epoch: int) -> StopReason | None:
        excess = self._problem.mean_loss(params) + self._problem.penalty(params) - self._lowest
        if (excess <= allowed).all():
            return "converged"
        worst = float(np.max(excess / np.maximum(allowed, 1e-300)))
        if worst < self._memory.get("least_excess", np.inf):
            self._memory.update(least_excess=worst, least_epoch=epoch)
        best_epoch = self._memory.get("least_epoch", epoch)
        steady = self._plan.batch_size is not None and not callable(self._plan.learning_rate)
        return "plateau" if steady and epoch > 2 * best_epoch + _PLATEAU_EPOCHS else None
