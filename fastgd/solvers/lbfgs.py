"""Descent with a line search and curvature remembered from recent steps (L-BFGS).

With an l1 penalty a step stays within one orthant, which gives exact zeros (OWL-QN). Each row of a
point is a problem of its own, and all rows share their evaluations.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fastgd.kernels.blas import dots
from fastgd.solvers.gaps import GradientBound, least_subgradient
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Evaluation, Problem
from fastgd.solvers.state import Estimate

_MEMORY = 10
_MAX_TRIALS = 60
_SUFFICIENT_GAIN, _EASING = 1e-4, 0.1  # the usual Wolfe conditions
_VALUE_ROUNDING = 1e-14  # of the objective. A smaller change is judged by the slope alone.

Evaluate = Callable[[np.ndarray], Evaluation]
Step = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
"""A guess at Newton's step for a gradient, over the parameters that are free, or else all."""
Pairs = deque[tuple[np.ndarray, np.ndarray]]


def quasi_newton(
    problem: Problem, hessian: Preconditioner, params: np.ndarray
) -> Iterator[Estimate]:
    """L-BFGS on a problem, with a gap from the gradient."""
    evaluate, bound = partial(problem.evaluate, centre=hessian.centre), GradientBound(hessian)
    start = problem.evaluate_start(hessian.point(params), hessian.centre)

    def step(gradient: np.ndarray, free: np.ndarray | None) -> np.ndarray:
        return hessian.step(gradient) if free is None else hessian.step_within(gradient, free)

    for here in lbfgs(evaluate, start, step, bound.l1):
        decrement = hessian.decrement(least_subgradient(here, bound.l1))
        yield problem.estimate(
            hessian.params(here.point), here.objective, bound.at(here), decrement
        )


def lbfgs(
    evaluate: Evaluate, here: Evaluation, step: Step, l1: np.ndarray | None = None
) -> Iterator[Evaluation]:
    """Yield ever lower points. It ends by yielding one that it cannot improve."""
    pairs: Pairs = deque(maxlen=_MEMORY)
    while True:
        slope, orthant, free = least_subgradient(here, l1), None, None
        if l1 is not None:
            orthant = np.sign(np.where(here.point == 0, -slope, here.point)) * (l1 > 0)
            free = (orthant != 0) | (l1 == 0)
        there = _line_search(evaluate, here, slope, _direction(slope, pairs, step, free), orthant)
        if there is here and pairs:
            pairs.clear()
            continue
        yield there
        if there is here:
            return
        pairs.append((there.point - here.point, there.gradient - here.gradient))
        here = there


def _direction(slope: np.ndarray, pairs: Pairs, step: Step, free: np.ndarray | None) -> np.ndarray:
    """The two-loop recursion."""
    result, scaling = slope.copy(), np.ones(len(slope))
    terms: list[tuple[np.ndarray, ...]] = []
    for move, change in reversed(pairs):
        if free is not None:
            move, change = move * free, change * free
        curvature = dots(move, change)
        inverse = np.where(curvature > 0, 1 / curvature, 0)
        if not terms:
            scaling = -curvature / dots(change, step(change, free))
        share = inverse * dots(move, result)
        result -= share[:, None] * change
        terms.append((move, change, inverse, share))
    result = step(result, free) * np.where((scaling > 0) & (scaling < np.inf), scaling, 1)[:, None]
    for move, change, inverse, share in reversed(terms):
        result -= (share + inverse * dots(change, result))[:, None] * move
    return result


def _line_search(
    evaluate: Evaluate,
    here: Evaluation,
    slope: np.ndarray,
    direction: np.ndarray,
    orthant: np.ndarray | None,
) -> Evaluation:
    """Find a step that gains enough, and after which the slope has eased."""
    n, rounding = len(here.objective), _VALUE_ROUNDING * np.abs(here.objective)
    length, short, long = np.ones(n), np.zeros(n), np.full(n, np.inf)
    best, searching = here, dots(slope, direction) < 0
    for _ in range(_MAX_TRIALS):
        point = here.point + length[:, None] * direction
        if orthant is not None:
            point[point * orthant < 0] = 0
        move = point - here.point
        if not (searching := searching & (move.any(axis=1) | (long == np.inf))).any():
            break
        trial, promised = evaluate(point), dots(slope, move)
        easing = dots(trial.gradient - here.gradient, move)
        change, has_eased = trial.objective - here.objective, easing >= -_EASING * promised
        # A change that rounding hides is worked out from the slopes, as on a parabola.
        is_hidden = (np.abs(change) <= rounding) & (np.abs(promised) <= rounding)
        enough = _SUFFICIENT_GAIN * np.minimum(promised, 0)
        gains = np.where(is_hidden, promised + easing / 2 <= 0, change < enough)
        is_lower = np.where(is_hidden, has_eased, trial.objective < best.objective)
        if (is_better := searching & gains & is_lower & (promised < 0)).any():
            best = best.unless(is_better, trial)
        is_done = np.where(is_hidden, is_better | (long < np.inf), has_eased | ~is_better)
        searching &= ~(gains & is_done)
        short, long = np.where(gains, length, short), np.where(gains, long, length)
        between = short + (long - short) / np.where(short > 0, 2, 4)
        length = np.where(long == np.inf, 4 * length, between)
    return best
