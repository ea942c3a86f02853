"""Descent with a line search and curvature remembered from recent steps (L-BFGS).

A step stays on one face of the penalty, which gives exact zeros (OWL-QN) and keeps to bounds. Each
row of a point is a problem of its own, and all rows share their evaluations.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from fastgd.kernels.blas import dots
from fastgd.penalty import Penalty
from fastgd.solvers.gaps import GradientBound
from fastgd.solvers.local_steps import local_steps
from fastgd.solvers.pairs import MEMORY, Pairs, Step
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import NO_PENALTY, Evaluation, Problem
from fastgd.solvers.state import Estimate

_MAX_TRIALS = 60
# Nested text columns give many weak directions. More pairs find them, if rows dwarf the pairs.
_LONG_MEMORY, _VALUES_A_PARAMETER = 30, 200
_FIRST_STAGE = 10  # steps, which is about what a restart costs
_STAGE_GROWTH = 2  # each later stage adds the steps so far, over this
_SUFFICIENT_GAIN, _EASING = 1e-4, 0.1  # the usual Wolfe conditions
_VALUE_ROUNDING = 1e-14  # of the objective. A smaller change is judged by the slope alone.

Evaluate = Callable[[np.ndarray], Evaluation]


def quasi_newton(
    problem: Problem, hessian: Preconditioner, params: np.ndarray
) -> Iterator[Estimate]:
    """L-BFGS on a problem, with a gap from the gradient.

    Levels differ widely in their curvature, which also changes as they move. So with levels it
    starts again from time to time, with steps that suit where it has got to.
    """
    evaluate, bound = partial(problem.evaluate, centre=hessian.centre), GradientBound(hessian)
    start, n_steps = problem.evaluate_start(hessian.point(params), hessian.centre), 0
    restarts, step = bool(problem.source.level_groups) and not problem.loss.is_squared, None
    while True:
        length = _FIRST_STAGE + n_steps // _STAGE_GROWTH if restarts else None
        for here in islice(descend_on(evaluate, start, hessian, step), length):
            shape, n_steps = (len(here.objective), -1), n_steps + 1
            slope = problem.parameter_penalty.least_slope(
                here.point.reshape(shape), here.gradient.reshape(shape)
            )
            decrement = hessian.decrement(slope.reshape(here.point.shape)).reshape(shape)
            params = hessian.params(here.point)
            yield problem.estimate(params, here.objective, bound.at(here), decrement.sum(axis=1))
        if not restarts or (step is not None and np.array_equal(here.point, start.point)):
            return
        start, step = here, local_steps(problem, params, hessian.centre)


def descend_on(
    evaluate: Evaluate, start: Evaluation, hessian: Preconditioner, step: Step | None = None
) -> Iterator[Evaluation]:
    """`lbfgs` under a problem's penalty. The rows of classes are laid end to end."""
    shape, flat, problem = start.point.shape, (len(start.objective), -1), hessian.problem
    own, source = step or hessian.step_on_face, problem.source
    has_time = source.level_groups and source.n_values > _VALUES_A_PARAMETER * start.point.size

    def reshaped(at: Evaluation, to: tuple[int, ...]) -> Evaluation:
        return Evaluation(at.point.reshape(to), at.objective, at.gradient.reshape(to))

    def flat_step(gradient: np.ndarray, free: np.ndarray | None) -> np.ndarray:
        return own(gradient.reshape(shape), free if free is None else free.reshape(shape)).reshape(
            flat
        )

    points = lbfgs(
        lambda point: reshaped(evaluate(point.reshape(shape)), flat),
        reshaped(start, flat),
        flat_step,
        problem.parameter_penalty,
        _LONG_MEMORY if has_time else MEMORY,
    )
    return (reshaped(each, shape) for each in points)


def lbfgs(
    evaluate: Evaluate,
    here: Evaluation,
    step: Step,
    penalty: Penalty = NO_PENALTY,
    memory: int = MEMORY,
) -> Iterator[Evaluation]:
    """Yield ever lower points. It ends by yielding one that it cannot improve."""
    pairs = Pairs(here, memory)
    while True:
        slope, face, free = penalty.least_slope(here.point, here.gradient), None, None
        if penalty.has_corners:
            free = penalty.is_on_a_face(here.point) | (slope != 0)
            face = penalty.face(here.point, -slope)
        there = _line_search(evaluate, here, slope, pairs.corrected(slope, step, free), face)
        if there is here and pairs:
            pairs.clear()
            continue
        yield there
        if there is here:
            return
        pairs.add(here, there)
        here = there


def _line_search(
    evaluate: Evaluate,
    here: Evaluation,
    slope: np.ndarray,
    direction: np.ndarray,
    face: tuple[np.ndarray, np.ndarray] | None,
) -> Evaluation:
    """Find a step that gains enough, and after which the slope has eased."""
    n, rounding = len(here.objective), _VALUE_ROUNDING * np.abs(here.objective)
    length, short, long = np.ones(n), np.zeros(n), np.full(n, np.inf)
    best, searching = here, dots(slope, direction) < 0
    for _ in range(_MAX_TRIALS):
        point = here.point + length[:, None] * direction
        if face is not None:
            np.clip(point, *face, out=point)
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
