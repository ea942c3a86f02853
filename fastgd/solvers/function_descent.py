"""Descent on any function, for `minimize`.

A small gradient says little about a badly scaled function. It is only the cue to measure the
curvature, and the gap is then what Newton's step would gain.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import count

import numpy as np

from fastgd.errors import DivergenceError
from fastgd.schedules import LearningRate, rates_for
from fastgd.solvers.divergence import RUINED, RUNAWAY, raise_divergence, rate_below, top_curvature
from fastgd.solvers.function import Function, Quadratic
from fastgd.solvers.lbfgs import lbfgs
from fastgd.solvers.problem import Evaluation
from fastgd.solvers.state import Estimate, Plan, State
from fastgd.solvers.stopping import BATCH_TOL

_FIRST_STEP = 0.01  # of x's scale: short, so that the start decides which valley is descended
_X_ROUNDING = 1e-14  # of x's scale. What a move of this size costs is no gain.
_RESTING = 1e-12  # a step of this share of x's scale has stopped, whatever the gradient
_STEPS_A_MODEL = 100  # a descent that takes this long is held up by its scales
_MAX_HALVINGS = 60
_UNBOUNDED_VALUE, _UNBOUNDED_X = -1e300, 1e25  # the second is a multiple of the start's size


def _norm(vector: np.ndarray) -> float:
    return math.hypot(*vector.ravel())


class FunctionDescent:
    def __init__(self, function: Function, start: Evaluation, plan: Plan) -> None:
        self._function, self._start, self._plan = function, start, plan
        self._tol = BATCH_TOL if plan.tol == "auto" else plan.tol or 0.0

    def estimates(self) -> Iterator[Estimate]:
        rate = self._plan.learning_rate
        return self._searched() if rate == "auto" else self._stepped(rate)

    def _is_flat(self, here: Evaluation, before: Evaluation) -> bool:
        moved = np.abs(here.point - before.point) / self._function.scale(here.point[0])
        is_small = _norm(here.gradient) <= self._tol * _norm(self._start.gradient)
        # The defaults also wait for x to settle, as a steep start flatters the gradient.
        waits = self._plan.learning_rate == "auto" and self._plan.tol == "auto"
        return bool(
            moved.max() <= _RESTING or (is_small and (not waits or moved.max() <= self._tol))
        )

    def _judged(self, here: Evaluation, model: Quadratic | None) -> Estimate:
        """Directions in which x is within `tol` of where it should be do not count."""
        gap = math.inf
        if model is not None and not model.is_saddle:
            amounts = model.slopes / model.curvatures
            gains = (model.slopes * amounts)[~(np.abs(amounts) * model.sizes <= self._tol)]
            gap = gains.sum() / 2 - (model.curvatures * (_X_ROUNDING / model.sizes) ** 2).max()
        value, gaps = here.objective, np.array([gap])
        return Estimate(here.point, value, value, gaps, gaps)

    def _model(self, here: Evaluation) -> Quadratic:
        return self._function.quadratic(here.point[0], float(here.objective[0]))

    def _stepped(self, rate: LearningRate) -> Iterator[Estimate]:
        here, next_look, n_looks = self._start, 0, 0
        for t in range(self._plan.n_epochs):
            before = here
            here = self._function.evaluate(here.point - rates_for(rate, t, 1) * here.gradient)
            is_due = self._plan.tol is not None and t >= next_look
            if looks := is_due and self._is_flat(here, before):
                next_look, n_looks = t + 2**n_looks, n_looks + 1  # a look costs many steps
            yield self._judged(here, self._model(here) if looks else None)

    def _searched(self) -> Iterator[Estimate]:
        function, here = self._function, self._start
        rate = _FIRST_STEP * _norm(function.scale(here.point[0])) / (_norm(here.gradient) or 1)
        steps = lbfgs(function.evaluate, here, lambda gradient, _: -rate * gradient)
        for t in count(1):
            before, here = here, next(steps)
            if t % _STEPS_A_MODEL and not self._is_flat(here, before):
                yield self._judged(here, None)
                continue
            yield self._judged(here, model := self._model(here))
            # Not there yet: take Newton's step, and go on with what the model knows of the scales.
            step = model.directions @ (model.slopes / -model.curvatures)
            trials = (here.point + step / 2**i for i in range(_MAX_HALVINGS))
            lower = next((t for t in trials if function.value(t[0]) < here.objective), None)
            if lower is not None:
                steps = lbfgs(function.evaluate, here := function.evaluate(lower), model.step)
            elif self._is_flat(here, before):
                return


class FunctionGuard:
    """A function may be negative, so its rise is measured against what a stable step would gain."""

    def __init__(self, function: Function, start: Evaluation) -> None:
        self._function, self._start = function, start

    def _rise(self, state: State) -> float:
        first, history = self._start.objective[0], state.loss_history
        if not history[-1] > first:
            return 0
        stable_gain = _norm(self._start.gradient) ** 2 / self._curvature
        return float(
            (history[-1] - first) / max(first - min(history), stable_gain, _RESTING * abs(first))
        )

    @cached_property
    def _curvature(self) -> float:
        point, slope = self._start.point[0], self._start.gradient
        step = _FIRST_STEP / 10 * _norm(np.maximum(np.abs(point), 1))
        top = top_curvature(
            lambda v: (self._function.gradient(point + step * v[0]) - slope) / step, len(point)
        )
        return max(top, _FIRST_STEP / 10 * _norm(slope) / step)

    def check(self, state: State, n_new: int) -> None:
        history, start = state.loss_history, self._start
        is_far = np.abs(state.params).max() > _UNBOUNDED_X * (1 + np.abs(start.point).max())
        if history[-1] < _UNBOUNDED_VALUE or (is_far and history[-1] < start.objective[0]):
            raise DivergenceError(
                "the function falls without limit: it has no minimum", np.array(history)
            )
        growing = len(history) > 1 and history[-1] > history[-2]
        if not math.isfinite(history[-1]) or (growing and self._rise(state) > RUNAWAY):
            raise_divergence(state, rate_below(self._curvature))

    def check_result(self, state: State) -> None:
        if state.stop_reason != "converged" and self._rise(state) > RUINED:
            raise_divergence(state, rate_below(self._curvature))
