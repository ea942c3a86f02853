"""Newton's method for one target and any smooth loss: iteratively reweighted least squares."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import methodcaller

import numpy as np

from fastgd.blocks.moments import Spread
from fastgd.kernels.blas import dots
from fastgd.lazy import cached_property
from fastgd.solvers import factoring
from fastgd.solvers.gaps import GradientBound
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import SQUARED, Evaluation, Problem
from fastgd.solvers.state import Estimate

_DAMPING = 1e-6  # of the typical curvature: what rows are given where the loss is straight
_CONFIRMING_FALL = 1e-4  # of the decrement, which only a right model achieves in one step
_OBJECTIVE_ROUNDING = 1e-15
_IDLE = 1e-9  # of the objective: a gain that no tolerance could wait for
_EASED = 0.05  # of its first size: a slope that is near enough to zero to end a line search
_UNEASED, _STRETCH = 0.8, 8  # a step that leaves this share of the slope is made this much longer
_MAX_TRIALS, _MAX_IDLE_STEPS = 100, 10


def newton(problem: Problem, params: np.ndarray) -> Iterator[Estimate]:
    """A row's curvature may vanish a hair's breadth away.

    So the decrement only counts as the gap once a step has shown the quadratic model to be right,
    by all but removing it. Until then, the gradient has to speak for itself.
    """
    hessian_at, expected, n_idle = _DampedHessian(problem), 0.0, 0
    hessian = first = hessian_at(params)  # points stay about its centre
    evaluate = partial(problem.evaluate, centre=first.centre)
    here, spread = evaluate(first.point(params)), Spread(1, first.mean, first.spread**2)
    bound = GradientBound(Preconditioner(problem, spread, problem.curvature))
    while True:
        shift, gradient = (hessian.mean - first.mean) * problem.fit_intercept, here.gradient.copy()
        gradient[:, :-1] -= gradient[:, -1:] * shift
        step, gain = hessian.newton_step(here._replace(gradient=gradient))
        step[:, -1] -= dots(step[:, :-1], shift)
        (rounding,), (before,) = hessian.rounding(here.point), here.objective
        noise = _OBJECTIVE_ROUNDING * before + rounding
        here, length = _line_search(problem, evaluate, here, step, noise)
        params, gap = (
            first.params(here.point),
            np.fmin(bound.at(here), gain if gain <= expected else np.inf),
        )
        yield problem.estimate(params, here.objective, gap, np.fmax(gain, before - here.objective))
        n_idle = 0 if here.objective < before * (1 - _IDLE) - noise else n_idle + 1
        if n_idle == _MAX_IDLE_STEPS:
            return
        expected = max(_CONFIRMING_FALL * gain[0] * (length == 1), rounding)
        hessian = hessian_at(params)


class _DampedHessian:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._squared = problem, replace(problem, loss=SQUARED)
        self._damping = _DAMPING

    @cached_property
    def _full_rank(self) -> int:
        return factoring.exact(self._squared).basis.shape[1]

    def __call__(self, params: np.ndarray) -> Preconditioner:
        """Damping that is lost in the rounding of the other rows' curvature is raised."""
        problem, d = self._problem, self._problem.source.n_columns
        while True:
            damping = self._damping * problem.curvature
            rows = problem.source.map(
                methodcaller("with_curvature", problem.loss, params, damping), d
            )
            hessian = factoring.exact(replace(self._squared, source=rows))
            rank = hessian.basis.shape[1]
            if rank == d or self._damping >= 1 or rank >= self._full_rank:
                return hessian
            self._damping *= 100


def _line_search(
    problem: Problem,
    evaluate: Callable[[np.ndarray], Evaluation],
    here: Evaluation,
    step: np.ndarray,
    noise: float,
) -> tuple[Evaluation, float]:
    """The whole step or, if it is far off, the lowest point on its line; and how far along that is.

    Stopping right there brings the row that was in the way into the next Hessian.
    """

    def slope(at: Evaluation, signs_at_zero: np.ndarray) -> float:
        signs = np.sign(np.where(at.point == 0, signs_at_zero, at.point))[0, :-1]
        return float(dots(at.gradient[0], step[0]) + dots(problem.penalty.l1 * signs, step[0, :-1]))

    first = slope(here, step)
    (low, low_slope, best), high, length = (0.0, first, here), None, 1.0
    for trial in range(_MAX_TRIALS if first < 0 else 0):
        there = evaluate(here.point + length * step)
        own = slope(there, -step)
        if high is None and own < _UNEASED * first:  # damping has kept the step far too short
            low, low_slope, best, length = length, own, there, _STRETCH * length
            continue
        # The objective is convex, so it has fallen wherever it is still falling.
        if own <= 0 or (own <= -_EASED * first and there.objective <= best.objective + noise):
            if high is None or own >= _EASED * first:
                return there, length
            low, low_slope, best = length, own, there
        else:
            high = length, own, float(there.objective[0])
        assert high is not None
        (_, end_slope, end_value), width = high, high[0] - low
        # By turns: where the slope would cross zero on a parabola, and where two tangents meet.
        rise = end_value - float(best.objective[0])
        share = np.float64(end_slope - rise / width if trial % 2 else -low_slope) / (
            end_slope - low_slope
        )
        length = low + width * (share if 0 < share < 1 else 0.1)
    return best, low
