"""Descent with a line search and curvature remembered from recent steps (L-BFGS).

With an l1 penalty a step stays within one orthant, which gives exact zeros (OWL-QN). Each row of a
point is a problem of its own, and all rows share their evaluations.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastgd.kernels.blas import dots

_MEMORY = 10
_MAX_TRIALS = 60


class Iterate(NamedTuple):
    """A point, its objective with the l1 term, and the gradient of the smooth part."""

    point: np.ndarray
    value: np.ndarray
    gradient: np.ndarray


Evaluate = Callable[[np.ndarray], Iterate]
Precondition = Callable[[np.ndarray, Any], np.ndarray]


def quasi_newton(
    evaluate: Evaluate, here: Iterate, precondition: Precondition, l1: np.ndarray | None = None
) -> Iterator[Iterate]:
    """Yield ever lower iterates. A row that cannot be improved stays where it is.

    `precondition(gradient, free)` guesses the inverse Hessian times the gradient, over the
    coordinates that are `free`, or all of them if that is None.
    """
    pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
    while True:
        slope, orthant, free = here.gradient, None, None
        if l1 is not None:
            at_zero = here.gradient - np.clip(here.gradient, -l1, l1)
            slope = np.where(here.point == 0, at_zero, here.gradient + l1 * np.sign(here.point))
            orthant = np.sign(np.where(here.point == 0, -slope, here.point)) * (l1 > 0)
            free = (orthant != 0) | (l1 == 0)
        direction = -_inverse_hessian_times(slope, pairs, precondition, free)
        there = _line_search(evaluate, here, slope, direction, orthant)
        if pairs and (there.value >= here.value).all():
            pairs.clear()
            continue
        pairs.append((there.point - here.point, there.gradient - here.gradient))
        here = there
        yield here


def _inverse_hessian_times(
    slope: np.ndarray,
    pairs: deque[tuple[np.ndarray, np.ndarray]],
    precondition: Precondition,
    free: Any,
) -> np.ndarray:
    result, terms, stretch = slope.copy(), [], None
    for step, change in reversed(pairs):
        if free is not None:
            step, change = step * free, change * free
        curvature = dots(step, change)
        inverse = np.where(curvature > 0, 1 / curvature, 0)
        if stretch is None:
            stretch = np.where(
                curvature > 0, curvature / dots(change, precondition(change, free)), 1
            )
        share = inverse * dots(step, result)
        result -= share[:, None] * change
        terms.append((step, change, inverse, share))
    result = precondition(result, free)
    if stretch is not None:
        result = result * np.where(np.isfinite(stretch), stretch, 1)[:, None]
    for step, change, inverse, share in reversed(terms):
        result += (share - inverse * dots(change, result))[:, None] * step
    return result


def _line_search(
    evaluate: Evaluate, here: Iterate, slope: np.ndarray, direction: np.ndarray, orthant: Any
) -> Iterate:
    """Find a step that gains enough, and after which the slope has eased (the Wolfe conditions)."""
    n = len(here.value)
    length, short, long = np.ones(n), np.zeros(n), np.full(n, np.inf)
    best, searching = here, dots(slope, direction) < 0
    for _ in range(_MAX_TRIALS):
        if not searching.any():
            break
        point = here.point + length[:, None] * direction
        if orthant is not None:
            point[point * orthant < 0] = 0
        trial, step = evaluate(point), point - here.point
        promised = dots(slope, step)
        gains = searching & (trial.value < here.value + 1e-4 * np.minimum(promised, 0))
        eased = dots(trial.gradient - here.gradient, step) >= -0.1 * promised
        better = gains & (trial.value < best.value)
        best = Iterate(
            *(np.where(better, new.T, old.T).T for new, old in zip(trial, best, strict=True))
        )
        searching &= ~(gains & (eased | ~better)) & (np.abs(promised) > 1e-16 * np.abs(here.value))
        short, long = np.where(gains, length, short), np.where(gains, long, length)
        length = np.where(
            long == np.inf, 4 * length, short + (long - short) / np.where(short > 0, 2, 4)
        )
    return best
