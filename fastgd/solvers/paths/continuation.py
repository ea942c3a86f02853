"""Newton's method along a path of a smooth loss: predict each optimum, and correct it if need be.

The fit to all rows guides the others. They borrow its Hessian, and predict only how they differ
from it. A value then takes the guide one pass, and the others none while their predictions keep
proving good enough.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from fastgd.kernels.blas import dots
from fastgd.solvers.batch import solved
from fastgd.solvers.local_hessian import LocalHessian
from fastgd.solvers.problem import Evaluation, Problem
from fastgd.solvers.stopping import StoppingRule

_ORDER = 3  # earlier points that a polynomial goes through. More would amplify their errors.
_MOST_STEPS = 8  # of Newton's, before the general solver takes over
_LEFT_BY_A_STEP = 0.02  # of its gain, at most. More shows that the Hessian is out of date.
_UNCHECKED_SHARE, _MOST_UNCHECKED = 0.1, 4  # of the tolerance; and values in a row
_ROUNDING = 1e-14  # of the objective


class _Place(NamedTuple):
    """A point next to one value's optimum, with the gradient of the loss alone."""

    log_value: float
    both: np.ndarray
    """The point and that gradient."""
    apart: np.ndarray
    """Those, less the guide's at the same value."""


class Continuation:
    """The guide must be asked for each value first."""

    def __init__(self, guide: Continuation | None) -> None:
        self._guide, self._earlier = guide, deque[_Place](maxlen=_ORDER)
        self._own: LocalHessian | None = None
        self._objective, self._latest = np.array([np.inf]), np.zeros(())
        self._error, self._n_unchecked = np.inf, 0
        """The first is the last prediction's gap, for each unit of its remoteness."""

    def solve(self, rule: StoppingRule, value: float, start: np.ndarray) -> np.ndarray:
        problem, log_value = rule.problem, math.log(value)
        assert problem is not None
        self._own = self._own and self._own.with_penalty(problem.penalty)
        point = None
        if self._earlier:
            point = self._follow(rule, problem, log_value)
        elif self._guide:
            point = self._corrected(rule, problem, log_value, self._guide._latest[0], np.inf)
        if point is not None:
            return problem.params(point)
        params = solved(problem, start, rule.tol, rule.share).params
        here, self._error = problem.evaluate(problem.point(params), problem.centre), np.inf
        self._take(problem, here)
        self._earlier.clear()
        self._remember(problem, log_value, here, 0 * params)
        return params

    @property
    def _hessian(self) -> LocalHessian:
        hessian = self._own or (self._guide._own if self._guide else None)
        assert hessian is not None
        return hessian

    def _follow(self, rule: StoppingRule, problem: Problem, log_value: float) -> np.ndarray | None:
        """None if it needs the general solver."""
        (allowed,), last = rule.allowed(self._objective), self._earlier[-1].both[0]
        slope = self._predicted_slope(log_value)
        there = Evaluation(last, self._objective, problem.with_l2(last, slope.copy(), 2))
        point = problem.penalty.within_bounds(last + self._hessian.newton_step(there)[0])
        # A polynomial's squared error is in step with this.
        remoteness = math.prod((log_value - each.log_value) ** 2 for each in self._earlier)
        is_sure = self._guide and self._error * remoteness <= _UNCHECKED_SHARE * allowed
        if is_sure and self._n_unchecked < _MOST_UNCHECKED and _share_a_face(problem, point, last):
            self._n_unchecked += 1
            return point
        return self._corrected(rule, problem, log_value, point, remoteness)

    def _corrected(
        self,
        rule: StoppingRule,
        problem: Problem,
        log_value: float,
        point: np.ndarray,
        remoteness: float,
    ) -> np.ndarray | None:
        gain, self._n_unchecked, point = np.inf, 0, problem.penalty.within_bounds(point)
        for n_steps in range(_MOST_STEPS):
            here, before = problem.evaluate(point, problem.centre), gain
            if not np.isfinite(here.objective[0]):
                return None
            (step, gain), (allowed,) = self._hessian.newton_step(here), rule.allowed(here.objective)
            is_slow = gain > max(_LEFT_BY_A_STEP * before, _UNCHECKED_SHARE * allowed)
            is_slow = is_slow or (self._guide is None and self._has_drifted(problem, here))
            if is_slow or not self._hessian.covers(here.gradient):
                self._take(problem, here)
                step, gain = self._hessian.newton_step(here)
            if not n_steps:
                self._error = gain / remoteness if len(self._earlier) == _ORDER else np.inf
            point = problem.penalty.within_bounds(point + step)
            if _LEFT_BY_A_STEP * gain <= _UNCHECKED_SHARE * allowed:
                self._remember(problem, log_value, here, step)
                return point
        return None

    def _has_drifted(self, problem: Problem, here: Evaluation) -> bool:
        """Whether the curvature since the last point is not what the Hessian says."""
        slope = problem.with_l2(here.point, here.gradient.copy(), -2)
        move, change = np.array([here.point, slope]) - self._earlier[-1].both
        foreseen = 2 * self._hessian.times(move)
        error, whole = (
            dots(move, change - foreseen).sum(),
            dots(move, problem.with_l2(move, foreseen, 2)).sum(),
        )
        return bool(abs(error) > _LEFT_BY_A_STEP**0.5 * whole + _ROUNDING * here.objective[0])

    def _take(self, problem: Problem, here: Evaluation) -> None:
        expansion = problem.expansion_at(here)
        self._own = LocalHessian(problem, 1.0, expansion, problem.mean_of(expansion.hessian))
        self._own.covers(here.gradient)

    def _remember(
        self, problem: Problem, log_value: float, here: Evaluation, step: np.ndarray
    ) -> None:
        both = np.array([here.point, problem.with_l2(here.point, here.gradient.copy(), -2)])
        self._earlier.append(_Place(log_value, both, both - self._guidance))
        self._objective = here.objective
        self._latest = both + np.array([step, 2 * self._hessian.times(step)])

    @property
    def _guidance(self) -> np.ndarray:
        return np.zeros(()) if self._guide is None else self._guide._latest

    def _predicted_slope(self, log_value: float) -> np.ndarray:
        """The one at the last point that would make Newton's step land right.

        Only what the Hessian fails to foresee is extrapolated, so corners hardly upset it.
        """
        both = self._guidance
        for own in self._earlier:
            others = (each.log_value for each in self._earlier if each is not own)
            share = math.prod((log_value - other) / (own.log_value - other) for other in others)
            both = both + share * own.apart
        return both[1] + 2 * self._hessian.times(self._earlier[-1].both[0] - both[0])


def _share_a_face(problem: Problem, point: np.ndarray, other: np.ndarray) -> bool:
    """A prediction cannot tell what follows a corner."""
    penalty = problem.parameter_penalty
    if not penalty.has_corners:
        return True
    return np.array_equal(penalty.is_on_a_face(point.ravel()), penalty.is_on_a_face(other.ravel()))
