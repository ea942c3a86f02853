"""Paths of any loss on any source: each value's optimum is the start for the next one's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fastgd.blocks.folds import fold_losses
from fastgd.solvers.batch import has_cheap_hessian, solved
from fastgd.solvers.paths.base import Follower, Ray, Stretch
from fastgd.solvers.paths.continuation import Continuation
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import Tol
from fastgd.solvers.stopping import StoppingRule
from fastgd.sources.folds import Folds

_STRETCH_VALUES = 2**24  # of parameters, for all the values and fits that are in hand
_FOLDS_TOGETHER = 10  # each has a weight for every row, in memory
# A held-out loss is off by the square root of a fit's gap. This share of the tolerance is cheap.
_SMALL_TABLE_TOL = 1e-3


class Stepwise(Follower):
    def __init__(self, problem: Problem, ray: Ray, folds: Folds | None, tol: Tol) -> None:
        super().__init__(problem, ray, folds)
        self._tol, loss = tol, problem.loss
        is_smooth = not (loss.is_squared or loss.has_corner or loss.least_damping)
        self._is_smooth = is_smooth and has_cheap_hessian(problem)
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
        problem, loss, guide = self.problem, self.problem.loss, Continuation(None)
        problems = [problem if fit < 0 else self._without(fit) for fit in fits]
        newtons = [guide if fit < 0 else Continuation(guide) for fit in fits]
        share = _SMALL_TABLE_TOL if problem.is_small and not loss.has_corner else 1.0
        for value in values:
            penalty = self.ray.at(value)
            for fit, rows, newton in zip(fits, problems, newtons, strict=True):
                own, start = rows.with_penalty(penalty), self._last[fit]
                if self._is_smooth and value:
                    rule = StoppingRule(self._tol, own, share=share)
                    self._last[fit] = newton.solve(rule, value, start)
                else:
                    self._last[fit] = solved(own, start, self._tol, share).params
            yield [self._last[fit] for fit in fits]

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
