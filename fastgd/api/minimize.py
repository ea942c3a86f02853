"""`minimize`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fastgd.api import options, warn
from fastgd.arrays import Data, as_floats, require_finite
from fastgd.errors import keeping_result
from fastgd.progress import Progress
from fastgd.schedules import LearningRate
from fastgd.solvers.driver import Watcher, descend
from fastgd.solvers.function import Function
from fastgd.solvers.function_descent import FunctionDescent, FunctionGuard
from fastgd.solvers.state import Epochs, Path, State, StopReason, Tol
from fastgd.solvers.stopping import StoppingRule
from fastgd.solvers.watchers import show_epochs

_NO_PROGRESS = "no step gains. Check that grad is right, fun smooth, and x0 no saddle point"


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

    x: float | np.ndarray
    fun: float
    stop_reason: StopReason | None
    path: np.ndarray = field(repr=False)
    loss_history: np.ndarray = field(repr=False)
    function: Callable[[Data], Data] = field(repr=False)

    @property
    def converged(self) -> bool:
        return self.stop_reason == "converged"

    @property
    def n_epochs(self) -> int:
        """The number of steps."""
        return len(self.loss_history)


Minimum.__module__ = "fastgd"  # so that pickles give its public name


def minimize(
    fun: Callable[[Data], Data],
    x0: Data,
    *,
    grad: Callable[[Data], Data] | None = None,
    learning_rate: Literal["auto"] | LearningRate = "auto",
    n_epochs: int = 1000,
    tol: Tol = "auto",
    callback: Callable[[Minimum], object] | None = None,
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
        tol: stop when the gradient's norm is this part of its first value, and the function or
            x is this close to the minimum, relatively. "auto" is 1e-8, and None makes every step.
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
            f"the function or its gradient is not finite at x0: fun(x0) is {start.objective[0]}"
        )
    state, path = State(start.point), Path(start.point)

    def result() -> Minimum:
        x = function.argument(state.params[0])
        points = path.ending_at(state.params).reshape(-1, *x0.shape)
        return Minimum(
            x, state.loss_history[-1], state.stop_reason, points, np.array(state.loss_history), fun
        )

    solver = map(Epochs.of, FunctionDescent(function, start, plan).estimates())
    with Progress(progress, "step", plan.n_epochs) as bar, keeping_result(result):
        watchers: list[Watcher] = [
            lambda _: "callback" if callback and callback(result()) else None,
            show_epochs(bar),
        ]
        descend(
            solver,
            StoppingRule(plan.tol),
            plan,
            state,
            FunctionGuard(function, start),
            watchers,
            path,
        )
    warn.issue(warn.unless_converged(state, plan, _NO_PROGRESS))
    return result()
