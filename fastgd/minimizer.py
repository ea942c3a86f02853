"""`minimize`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from fastgd import options
from fastgd.arrays import as_floats, require_finite
from fastgd.descent.driver import Watcher, descend
from fastgd.descent.function import Function, FunctionGuard, function_descent
from fastgd.descent.state import Path, State, StopReason
from fastgd.descent.watchers import show_epochs
from fastgd.progress import Progress
from fastgd.schedules import LearningRate
from fastgd.solver import warn_unless_converged


@dataclass(frozen=True, eq=False)
class Minimum:
    """The result of `minimize`.

    Attributes:
        x: where the descent ended: a float, or an array shaped like `x0`.
        fun: the function's value there.
        stop_reason: "converged", "max_epochs", "plateau" or "callback".
        path: `x0` and then x after each step, thinned evenly to at most 2,000 points.
        loss_history: the function's value after each step.
        function: the function itself, for `fastgd.plot`.
    """

    x: Any
    fun: float
    stop_reason: StopReason | None
    path: np.ndarray = field(repr=False)
    loss_history: np.ndarray = field(repr=False)
    function: Callable[[Any], Any] = field(repr=False)

    @property
    def converged(self) -> bool:
        return self.stop_reason == "converged"

    @property
    def n_epochs(self) -> int:
        """The number of steps."""
        return len(self.loss_history)


def minimize(
    fun: Callable[[Any], Any],
    x0: Any,
    *,
    grad: Callable[[Any], Any] | None = None,
    learning_rate: Literal["auto"] | LearningRate = "auto",
    n_epochs: int = 1000,
    tol: Literal["auto"] | float | None = "auto",
    callback: Callable[[Minimum], Any] | None = None,
    progress: bool = False,
) -> Minimum:
    """Descend a function of a number or a vector to a local minimum.

    Args:
        fun: takes something shaped like `x0`, and returns a number.
        x0: where to start.
        grad: the gradient of `fun`; by default, central differences.
        learning_rate: "auto" searches along a direction that remembers earlier steps. A number, or
            a schedule `rate(t)`, makes the textbook step `x ← x − rate·grad(x)`.
        n_epochs: the most steps to make.
        tol: stop when the gradient's norm is this part of its first value. "auto" is 1e-8, and
            None makes every step.
        callback: gets the result so far after each step; a true result stops the run.
        progress: whether to show a progress bar.

    Raises:
        DivergenceError: the learning rate is too large, or the function has no minimum.
    """
    plan = options.make_plan(learning_rate, n_epochs, tol)
    for name, given in (("fun", fun), ("grad", grad or fun), ("callback", callback or fun)):
        if not callable(given):
            raise ValueError(f"{name} must be a function; got {given!r}")
    x0 = as_floats(x0, "x0").astype(np.float64)
    if x0.size == 0:
        raise ValueError("x0 is empty")
    require_finite(np.atleast_1d(x0), "x0")
    function = Function(fun, grad, x0)
    with np.errstate(all="ignore"):
        start = function.evaluate(x0.reshape(1, -1))
    if not np.isfinite(start.gradient).all():
        raise ValueError(
            f"the function or its gradient is not finite at x0: fun(x0) is {start.value[0]}"
        )
    state = State(start.point, path=(path := Path(start.point)))

    def result() -> Minimum:
        points = path.ending_at(state.params).reshape(-1, *x0.shape)
        history = np.array(state.loss_history)
        return Minimum(
            function.argument(state.params[0]),
            float(history[-1]),
            state.stop_reason,
            points,
            history,
            fun,
        )

    with Progress("step", plan.n_epochs, progress) as bar:
        watchers: list[Watcher] = [
            lambda _: "callback" if callback and callback(result()) else None,
            show_epochs(bar),
        ]
        descend(
            function_descent(function, start, plan),
            plan,
            state,
            FunctionGuard(function, start),
            watchers,
        )
    warn_unless_converged(state, plan)
    return result()
