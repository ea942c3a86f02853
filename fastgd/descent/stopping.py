"""The one stopping rule: how much excess objective may remain."""

from typing import Any

import numpy as np

from fastgd.descent.state import Plan

BATCH_TOL = 1e-8
STOCHASTIC_TOL = 1e-3
_TIGHTEST_TOL = 1e-15
_PERFECT_FIT = 1e-6  # a share of y's variance, below which the objective is no yardstick


def allowed_excess(plan: Plan, objective: Any, target_variance: Any) -> Any:
    """How far above its minimum each target's objective may be, for the run to have converged."""
    if plan.tol == "auto" and plan.batch_size is not None:
        return STOCHASTIC_TOL * target_variance
    tol = BATCH_TOL if plan.tol == "auto" else max(plan.tol or 0, _TIGHTEST_TOL)
    return tol * np.maximum(objective, _PERFECT_FIT * target_variance)


class RecentGains:
    """An estimate of the excess, for methods that converge linearly but cannot see the minimum.

    It is what the last quarter of the run gained, so a slow method must stay flat for longer.
    """

    def __init__(self, shortest: int, extrapolate: bool = False) -> None:
        self._gains: list[Any] = []
        self._shortest, self._extrapolate = shortest, extrapolate

    def add(self, gain: Any) -> Any:
        self._gains.append(gain)
        span = max(self._shortest, len(self._gains) // 4)
        if len(self._gains) < span:
            return np.inf
        recent = np.sum(self._gains[-span:], axis=0)
        if not self._extrapolate or len(self._gains) < 2 * span:
            return recent
        # If gains are shrinking fast, the next span's will be smaller again. Allow ten times that.
        return recent * np.fmin(1, 10 * recent / np.sum(self._gains[-2 * span : -span], axis=0))
