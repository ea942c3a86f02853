"""Paths of any loss on any source: each value's optimum is the start for the next one's."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fastgd.blocks.folds import fold_losses
from fastgd.penalty import Penalty
from fastgd.solvers.batch import solved
from fastgd.solvers.paths.base import Follower, Ray, Stretch, has_quick_steps
from fastgd.solvers.paths.continuation import Continuation
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import Tol
from fastgd.solvers.stopping import StoppingRule
from fastgd.sources.folds import Folds

_STRETCH_VALUES = 2**24  # of parameters, for all the values and fits that are in hand
_FOLDS_TOGETHER = 10  # each has a weight for every row, in memory
# Shares of the tolerance. A held-out loss is off by the square root of a fit's gap, so more digits
# are taken where they are cheap. Where each costs many passes, the folds' own noise is far larger.
_SMALL_TABLE_TOL, _COSTLY_FOLD_TOL = 1e-3, 100
_ORDER = 3  # earlier optima that a parabola goes through


class Stepwise(Follower):
    def __init__(self, problem: Problem, ray: Ray, folds: Folds | None, tol: Tol) -> None:
        super().__init__(problem, ray, folds)
        self._tol, loss = tol, problem.loss
        self._is_quick = has_quick_steps(problem)
        self._is_smooth = self._is_quick and not loss.is_squared
        self._last = [problem.params(problem.constant_model())] * (len(self.keys) + 1)

    def follow(self, values: np.ndarray) -> Stretch:
        n_folds, size = len(self.keys), _FOLDS_TOGETHER if self._is_smooth else 1
        values = values[: max(1, _STRETCH_VALUES // (min(size, n_folds + 1) * self._last[0].size))]
        losses, start = np.empty((len(values), n_folds)), self._last[-1]
        groups = [[*range(n_folds)[first : first + size]] for first in range(0, n_folds, size)]
        groups = [[-1, *own] for own in groups or [[]]] if self._is_smooth else [*groups, [-1]]
        for g, fits in enumerate(groups):
            self._last[-1], paths = start, []
            for params in self._together(fits, values):
                paths.append(params)
                self.report((g * len(values) + len(paths)) // len(groups))
            for fit, path in zip(fits, np.swapaxes(paths, 0, 1), strict=True):
                if fit < 0:
                    whole = path
                else:
                    losses[:, fit] = self._held_out(fit, path)
        return Stretch(whole, losses)

    def _together(self, fits: list[int], values: np.ndarray) -> Iterator[list[np.ndarray]]:
        """For each value, the parameters of those fits. That to all rows is −1."""
        problem, guide = self.problem, Continuation(None)
        problems = [problem if fit < 0 else self._without(fit) for fit in fits]
        newtons = [guide if fit < 0 else Continuation(guide) for fit in fits]
        earlier: dict[int, deque[np.ndarray]] = {fit: deque(maxlen=_ORDER) for fit in fits}
        for v, value in enumerate(values):
            penalty, is_even = self.ray.at(value), _is_geometric(values[max(0, v - _ORDER) : v + 1])
            for fit, rows, newton in zip(fits, problems, newtons, strict=True):
                own, start, share = rows.with_penalty(penalty), self._last[fit], self._share(fit)
                if self._is_smooth and value:
                    found = newton.solve(StoppingRule(self._tol, own, share=share), value, start)
                else:
                    if is_even and len(earlier[fit]) == _ORDER and not problem.loss.has_corner:
                        start = _extrapolated(penalty, *earlier[fit])
                    found = solved(own, start, self._tol, share).params
                earlier[fit].append(found)
                self._last[fit] = found
            yield [self._last[fit] for fit in fits]

    def _share(self, fit: int) -> float:
        """Of the tolerance."""
        if self._is_quick:
            return _SMALL_TABLE_TOL if self.problem.is_small else 1.0
        return _COSTLY_FOLD_TOL if fit >= 0 and self._tol == "auto" else 1.0

    def _without(self, fit: int) -> Problem:
        assert self.folds is not None
        source = self.folds.without(self.keys[fit])
        if not self.problem.loss.is_squared:
            return self.problem.changed(source=source)
        rest = replace(self.problem, source=source)
        if self.problem.source.fold_moments is not None:
            rest.known_moments = replace(self.folds.moments[fit][0], weight=rest.source.n_rows)
        return rest

    def _held_out(self, fit: int, params: np.ndarray) -> np.ndarray:
        assert self.folds is not None
        problem, key = self.problem, self.keys[fit]
        points = np.array([problem.point(each) for each in params])
        means = problem.mean_of(partial(fold_losses, key, problem.loss, points, problem.centre))
        return means * (problem.source.n_rows / self.folds.weight_of(key))


def _is_geometric(values: np.ndarray) -> bool:
    return bool(values.all()) and np.allclose(np.diff(np.log(values), 2), 0)


def _extrapolated(
    penalty: Penalty, first: np.ndarray, second: np.ndarray, last: np.ndarray
) -> np.ndarray:
    """The next of some evenly spaced optima. It goes no further than the last one's corners."""
    params = first + 3 * (last - second)
    if penalty.has_corners:
        coef = last[:, :-1]
        moved = params[:, :-1].clip(*penalty.face(coef, coef))
        params[:, :-1] = np.where(penalty.is_on_a_face(coef), moved, coef)
    return params
