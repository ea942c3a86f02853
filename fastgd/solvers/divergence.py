"""Noticing that a rate is too large, and finding one that is not."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NoReturn

import numpy as np

from fastgd.errors import DivergenceError
from fastgd.kernels.blas import dots
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import State

RUNAWAY = 1e4  # times the starting loss, while still growing
RUINED = 10  # times the starting loss, at the end
_CURVATURE_MARGIN = 4  # a loss may be more curved on the way than at the constant model
_SETTLED = 1.001  # a rate has one digit, so an eigenvalue that grows less than this is known


def raise_divergence(state: State, rate: float | None, option: str = "learning_rate") -> NoReturn:
    state.stop_reason, state.loss = None, state.loss_history[-1] if state.loss_history else math.inf
    advice = f"a smaller {option}" if rate is None else f"{option}={rate:g}"
    raise DivergenceError(
        f"the descent diverged in epoch {state.n_epochs}, as the learning rate is too large. "
        f'Try {advice}, or learning_rate="auto".',
        np.array(state.loss_history),
        rate,
    )


class LossGuard:
    """Compares the loss with that of the start, or of predicting zero if that is greater.

    `slack` times as much is allowed.
    """

    def __init__(
        self, problem: Problem, start: np.ndarray, fail: Callable[[State], None], slack: float = 1.0
    ) -> None:
        self._problem, self._start, self._fail, self._slack = problem, start, fail, slack

    @cached_property
    def _baseline(self) -> float:
        problem, start = self._problem, self._start
        if self._slack == math.inf:
            return math.inf
        if problem.loss.is_squared:
            from_zero = problem.target_spread.variance + problem.target_spread.mean**2
        else:
            from_zero = problem.mean_loss(0 * start)
        from_start = problem.mean_loss(start).mean() if start.any() else 0
        return self._slack * float(max(from_zero.mean(), from_start))

    def check(self, state: State, n_new: int) -> None:
        recent = np.array(state.loss_history[-n_new - 1 :])
        bad = ~np.isfinite(recent)
        if (growing := recent[1:] > recent[:-1]).any():
            bad[1:] |= growing & (recent[1:] > RUNAWAY * self._baseline)
        if bad.any():
            del state.loss_history[state.n_epochs - len(recent) + int(bad.argmax()) + 1 :]
            self._diverged(state)

    def check_result(self, state: State) -> None:
        if self._slack == math.inf and np.isfinite(state.params).all():
            return
        if state.loss is None:
            with np.errstate(all="ignore"):
                state.loss = float(self._problem.mean_loss(state.params).mean())
        if not state.loss <= RUINED * self._baseline:
            self._diverged(state)

    def _diverged(self, state: State) -> None:
        self._problem.find_bad_values()
        self._fail(state)


def stable_rate(problem: Problem, batch_size: int | None) -> float | None:
    """A constant rate at about half the limit of stability."""
    source = problem.source
    fitted = np.append(np.ones(source.n_columns), problem.fit_intercept)
    top = top_curvature(
        lambda direction: problem.hessian_product(direction * fitted, None) * fitted, len(fitted)
    )
    if batch_size is not None:  # one heavy row can dominate a small batch
        top += max(problem.reduce("largest_row")) / min(batch_size, source.n_rows)
    if not problem.loss.is_squared:
        top *= _CURVATURE_MARGIN * problem.curvature
    return rate_below(2 * (top + float(np.max(problem.penalty.l2))))


def top_curvature(hessian_times: Callable[[np.ndarray], np.ndarray], size: int) -> float:
    """The largest eigenvalue, by power iteration."""
    direction, top = np.random.default_rng(0).uniform(0.5, 1, (1, size)), 0.0
    with np.errstate(all="ignore"):
        for _ in range(30):
            direction = hessian_times(direction / np.sqrt(dots(direction, direction)))
            top, before = float(np.sqrt(dots(direction, direction))[0]), top
            if not top > _SETTLED * before:
                break
    return top


def rate_below(curvature: float) -> float | None:
    """Its inverse, rounded down to one digit."""
    if not 0 < curvature < math.inf:
        return None
    exponent = math.floor(-math.log10(curvature))
    return float(f"{max(1, int(10.0**-exponent / curvature))}e{exponent}")
