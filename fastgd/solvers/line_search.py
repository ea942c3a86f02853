"""How far to go along Newton's step, for a convex objective."""

from functools import partial

import numpy as np

from fastgd.kernels.blas import dots
from fastgd.solvers.problem import Evaluation, Problem

_OBJECTIVE_ROUNDING = 1e-15
_TRUSTED_SLOPE = 1e-9  # of the objective: the most that it may seem to rise while its slope falls
# Of the first slope: what may be left of it, either way, where the search ends. A loss with
# straight parts is searched closely, as stopping right at a row's corner brings it into the next
# Hessian.
_EASED, _EASED_AT_CORNERS = 0.3, 0.05
_STRAIGHT = 0.8  # a step that leaves this share of the slope has met next to no curvature
_MAX_TRIALS = 60


def line_search(problem: Problem, here: Evaluation, step: np.ndarray) -> tuple[Evaluation, float]:
    """The whole step or, if it is far off, a lower point on its line; and how far along that is."""
    penalty, evaluate = problem.parameter_penalty, partial(problem.evaluate, centre=problem.centre)
    eased = _EASED_AT_CORNERS if problem.loss.least_damping else _EASED
    direction, noise = step.ravel(), _OBJECTIVE_ROUNDING * here.objective[0]

    def slope(at: Evaluation, side: int) -> float:
        """Just past the point or, if `side` is −1, just before it."""
        gradient, point = at.gradient.ravel(), at.point.ravel()
        if penalty.has_l1:
            gradient = gradient + penalty.l1 * np.sign(
                np.where(point == 0, side * direction, point)
            )
        return float(dots(gradient, direction))

    longest = np.inf
    if penalty.has_bounds:
        room = np.where(direction > 0, penalty.upper, penalty.lower) - here.point.ravel()
        longest = max(1.0, np.min(room / direction, where=direction != 0, initial=np.inf))
    first = slope(here, 1)
    (low, low_slope, best), high, length = (0.0, first, here), None, 1.0
    for trial in range(_MAX_TRIALS if first < 0 else 0):
        there = evaluate(problem.penalty.within_bounds(here.point + length * step))
        own, value = slope(there, -1), float(there.objective[0])
        if value > here.objective[0] * (1 + _TRUSTED_SLOPE) + problem.rounding:
            own = max(own, -first)  # the slope is only rounding
        if high is None and own < _EASED * first and length < longest:
            low, low_slope, best = length, own, there
            length = min(length * (8 if own < _STRAIGHT * first else 2), longest)
            continue
        # The objective is convex, so it has fallen wherever it is still falling.
        if own <= 0 or (own <= -eased * first and value <= best.objective[0] + noise):
            if high is None or own >= eased * first:
                return there, length
            low, low_slope, best = length, own, there
        elif low and not problem.loss.least_damping and low_slope >= _STRAIGHT * first:
            break
        else:
            high = length, own, value
        assert high is not None
        (_, end_slope, end_value), width = high, high[0] - low
        # By turns: where the slope would cross zero on a parabola, and where two tangents meet.
        rise = end_value - float(best.objective[0])
        share = np.float64(end_slope - rise / width if trial % 2 else -low_slope) / (
            end_slope - low_slope
        )
        if not problem.loss.least_damping:  # an exponential wall misleads both
            share = np.clip(share, 0.1, 0.5 if trial % 2 else 0.9)
        length = low + width * (share if 0 < share < 1 else 0.1)
    return best, low
