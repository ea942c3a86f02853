"""Descent on any function, for `minimize`."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastgd.descent.divergence import RUINED, RUNAWAY, raise_divergence, rate_below, top_curvature
from fastgd.descent.quasi_newton import Iterate, quasi_newton
from fastgd.descent.state import Epochs, Method, Plan, State, StopReason
from fastgd.descent.stopping import BATCH_TOL
from fastgd.errors import DivergenceError
from fastgd.lazy import cached_property
from fastgd.schedules import rates_for

_EPSILON = float(np.finfo(np.float64).eps)
_DIFFERENCE = _EPSILON ** (1 / 3)  # balances a central difference's truncation and rounding


class Function:
    """A user's function of a number or an array, as the descent sees it: of one flat row."""

    def __init__(
        self, fun: Callable[[Any], Any], grad: Callable[[Any], Any] | None, x0: np.ndarray
    ) -> None:
        self._fun, self._grad, self._shape = fun, grad, x0.shape
        start = np.abs(x0.ravel())
        self.size = np.where(start > 0, np.minimum(start, 1), 1)
        """The least scale of each coordinate: a start that is small says that its units are."""

    def argument(self, row: np.ndarray) -> Any:
        return row.reshape(self._shape).copy() if self._shape else float(row[0])

    def value(self, row: np.ndarray) -> float:
        try:
            value = np.asarray(self._fun(self.argument(row)))
        except OverflowError:
            return math.inf
        if value.size != 1 or value.dtype.kind not in "fiu":
            raise ValueError(f"fun must return one real number; it returned {value!r}")
        return float(value.item())

    def gradient(self, row: np.ndarray) -> np.ndarray:
        if self._grad is None:
            return np.array([self._difference(row, j) for j in range(len(row))])
        try:
            gradient = np.array(self._grad(self.argument(row)), np.float64).ravel()
        except OverflowError:
            return np.full(len(row), np.inf)
        if gradient.shape != row.shape:
            raise ValueError(f"grad returned {gradient.size} values, but x0 has {row.size}")
        return gradient

    def _difference(self, row: np.ndarray, j: int) -> float:
        """A step too small to change the function visibly is widened."""
        for least in (self.size[j], 1):
            above, below = row.copy(), row.copy()
            above[j] += _DIFFERENCE * max(abs(row[j]), least)
            below[j] -= above[j] - row[j]
            high, low = self.value(above), self.value(below)
            if max(abs(row[j]), least) >= 1 or abs(high - low) > 1e-9 * abs(high):
                break
        return float((high - low) / (above[j] - below[j]))

    def evaluate(self, point: np.ndarray) -> Iterate:
        value = self.value(point[0])
        gradient = self.gradient(point[0]) if math.isfinite(value) else point[0] * np.nan
        return Iterate(point, np.array([value]), gradient[None])

    def slope_noise(self, here: Iterate) -> float:
        """What rounding alone could make of the gradient's norm."""
        return (
            0
            if self._grad
            else 4
            * _EPSILON
            / _DIFFERENCE
            * abs(here.value[0])
            * _norm(1 / np.maximum(np.abs(here.point), 1))
        )


def _norm(vector: np.ndarray) -> float:
    return math.hypot(*vector.ravel())


def function_descent(function: Function, start: Iterate, plan: Plan) -> Method:
    is_auto, here = plan.learning_rate == "auto", start
    enough = (BATCH_TOL if plan.tol == "auto" else plan.tol or 0) * _norm(start.gradient)
    for there in _searched(function, start) if is_auto else _stepped(function, start, plan):
        slope, moved = _norm(there.gradient), np.abs(there.point - here.point)
        scale = np.maximum(np.abs(there.point), function.size)
        is_flat = slope <= max(enough, function.slope_noise(there))
        stop: StopReason | None = None
        if is_flat and (not is_auto or plan.tol != "auto" or (moved <= 1e-8 * scale).all()):
            stop = "converged"  # "auto" waits for x to settle too: a steep start flatters the ratio
        elif is_auto and not moved.any():
            # No step gains: the function's rounding hides the gain, or it is not smooth.
            hidden = slope * _norm(np.maximum(scale, 1)) <= 1e-5 * abs(there.value[0])
            stop = "converged" if hidden or slope <= 1e3 * enough else "plateau"
        here = there
        yield Epochs(here.point[None], here.value[None], stop, loss_is_exact=True)


def _stepped(function: Function, here: Iterate, plan: Plan) -> Iterator[Iterate]:
    for t in range(plan.n_epochs):
        here = function.evaluate(here.point - rates_for(plan.learning_rate, t, 1) * here.gradient)
        yield here


def _searched(function: Function, start: Iterate) -> Iterator[Iterate]:
    """The first step is short, so that the start decides which valley is descended."""
    reach = 0.01 * _norm(np.maximum(np.abs(start.point), function.size))
    rate = reach / (_norm(start.gradient) or 1)
    return quasi_newton(function.evaluate, start, lambda gradient, _: rate * gradient)


class FunctionGuard:
    """A function may be negative, so its rise is measured against what a stable step would gain."""

    def __init__(self, function: Function, start: Iterate) -> None:
        self._function, self._start = function, start

    def _rise(self, state: State) -> float:
        first, slope = self._start.value[0], self._start.gradient
        if not state.loss_history[-1] > first:
            return 0
        depth = max(
            first - min(state.loss_history), _norm(slope) ** 2 / self._curvature, 1e-12 * abs(first)
        )
        return float((state.loss_history[-1] - first) / depth)

    @cached_property
    def _curvature(self) -> float:
        point, slope = self._start.point[0], self._start.gradient
        step = 1e-3 * _norm(np.maximum(np.abs(point), 1))
        top = top_curvature(
            lambda v: (self._function.gradient(point + step * v[0]) - slope) / step, len(point)
        )
        return max(top, 1e-3 * _norm(slope) / step)

    def check(self, state: State, n_new: int) -> None:
        history = state.loss_history
        if history[-1] < -1e300 or (
            history[-1] < self._start.value[0]
            and np.abs(state.params).max() > 1e25 * (1 + np.abs(self._start.point).max())
        ):
            raise DivergenceError(
                "the function falls without limit: it has no minimum", np.array(history)
            )
        growing = len(history) > 1 and history[-1] > history[-2]
        if not math.isfinite(history[-1]) or (growing and self._rise(state) > RUNAWAY):
            raise_divergence(state, rate_below(self._curvature))

    def check_result(self, state: State) -> None:
        if state.stop_reason != "converged" and self._rise(state) > RUINED:
            raise_divergence(state, rate_below(self._curvature))
