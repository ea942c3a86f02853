"""Following a path by the quickest means, and extending it while its edge wins."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastgd.solvers import factoring
from fastgd.solvers.hessians import can_factor
from fastgd.solvers.paths.base import (
    FEW_COLUMNS,
    Follower,
    Ray,
    has_few_rows,
    has_quick_steps,
)
from fastgd.solvers.paths.by_moments import LassoByMoments, RidgeByMoments
from fastgd.solvers.paths.by_rows import RidgeByRows
from fastgd.solvers.paths.grid import value_range
from fastgd.solvers.paths.sparse_lasso import SparseLasso
from fastgd.solvers.paths.stepwise import Stepwise
from fastgd.solvers.paths.wide import VALUES_A_CHECK, WideLasso, WideRidge
from fastgd.solvers.problem import NO_PENALTY, SQUARED, Problem
from fastgd.solvers.row_space import SQUARE
from fastgd.solvers.state import Tol
from fastgd.sources.folds import Folds

_TRUSTED_CONDITION = 1e9  # which leaves a held-out loss from moments seven digits
_MOST_VALUES = 2**27  # that a quick way may hold, for all folds together
_COPIES = 3  # of a fold's moments: its own, the other rows', and a running sum
_FEW_ROWS = 1000  # of sparse X, up to which dense copies of its columns are quick
_CHEAP_MOMENTS = 100  # passes
_MOST_WIDE_ROWS, _EVEN_SCALES = 4096, 1e6  # the second is a ratio of the columns' variances
_NEARLY_SQUARE = 1.5  # rows for each column, up to which their products are quicker than moments
_EXTENSION, _MOST_EXTENSIONS = 1 / 6, 24  # the first is a share of the range
_STAGES, _SURE = 10, 3  # a path is left after a stage that only rose, by that many standard errors
_MAY_HIDE_AN_EFFECT = 1e5  # a condition at which the curve may fall again, at far weaker penalties
_FLAT, _PERFECT = 1e-5, 1e-12  # gains of no note: of the held-out loss, and of the constant one


class Curve(NamedTuple):
    """Values fall. `losses` has a column for each fold."""

    values: np.ndarray
    losses: np.ndarray
    params: np.ndarray
    """For each value, if they were asked for."""
    best_params: np.ndarray
    is_cut_short: bool = False
    """Whether an edge is best, and the loss was still falling there."""

    @property
    def best(self) -> int:
        return int(self.losses.sum(axis=1).argmin())


def take_moments(problem: Problem, folds: Folds | None) -> None:
    """If any path would want them. Do this first, as they also give the columns' scales."""
    if _can_use_moments(problem) and not has_few_rows(problem, SQUARE):
        _take_moments(problem, folds)


def _take_moments(problem: Problem, folds: Folds | None) -> None:
    source, n_folds = problem.source, folds.count if folds else 1
    has_room = source.fold_moments or _COPIES * n_folds * source.n_columns**2 <= _MOST_VALUES
    if problem.loss.is_squared and has_room:
        if folds and source.fold_moments is None:
            problem.progress.begin_pass()
        problem.known_moments = folds.take_moments() if folds else problem.moments()


def _can_use_moments(problem: Problem) -> bool:
    source = problem.source
    return can_factor(source) and (source.n_columns <= source.n_rows or source.block is None)


class Search:
    def __init__(
        self, problem: Problem, ray: Ray, folds: Folds | None, tol: Tol, keeps_params: bool
    ) -> None:
        self._problem, self._ray, self._folds, self._tol = problem, ray, folds, tol
        self._keeps_params, self._n_done = keeps_params, 0
        self._is_tall = _can_use_moments(problem)
        if self._is_tall and has_few_rows(problem, SQUARE):
            is_ridge = problem.loss.is_squared and ray.term == "l2"
            self._is_tall = is_ridge and (
                ray.fixed.has_corners or not self._has_a_row_space(_NEARLY_SQUARE)
            )
            if self._is_tall:
                _take_moments(problem, folds)
        self._condition = self._condition_of_columns()
        self._followers = self._by_speed()
        self._follower = next(self._followers)

    def _condition_of_columns(self) -> float:
        """Nearly collinear columns call for weaker penalties, and for more than moments."""
        problem = self._problem
        is_cheap = problem.known_moments or problem.source.moments_cost < _CHEAP_MOMENTS
        if not (self._is_tall and is_cheap):
            return 1.0
        plain = replace(problem, loss=SQUARED, penalty=NO_PENALTY)
        plain.known_moments = problem.moments()
        return max(1.0, factoring.exact(plain).gram.condition)

    def _by_speed(self) -> Iterator[Follower]:
        """Each takes over if the one before gives up."""
        problem, ray, folds = given = self._problem, self._ray, self._folds
        source, fixed, is_lasso = problem.source, ray.fixed, ray.term == "l1"
        if problem.loss.is_squared and not (fixed.has_bounds if is_lasso else fixed.has_corners):
            if problem.known_moments and (not folds or source.fold_moments):
                if self._condition < _TRUSTED_CONDITION:
                    yield (LassoByMoments if is_lasso else RidgeByMoments)(*given)
            elif source.block and is_lasso and source.n_targets == 1:
                if self._is_like_documents():
                    yield SparseLasso(*given)
                if self._has_room_for(source.n_rows + VALUES_A_CHECK * source.n_columns):
                    yield WideLasso(*given)
            elif source.block and not is_lasso and self._has_a_row_space(_NEARLY_SQUARE):
                yield RidgeByRows(*given)
                yield WideRidge(*given, self._tol)
        elif not (is_lasso or fixed.has_corners) and self._is_wide_with_a_link():
            yield WideRidge(*given, self._tol)
        yield Stepwise(*given, self._tol)

    def _has_room_for(self, values_a_fit: int) -> bool:
        return values_a_fit * (self._folds.count if self._folds else 1) <= _MOST_VALUES

    def _is_like_documents(self) -> bool:
        source = self._problem.source
        is_small = self._has_room_for(source.n_rows + source.n_columns)
        is_sparse = source.is_sparse and not source.level_groups and np.all(self._ray.direction)
        return bool(is_sparse and is_small and source.n_rows > _FEW_ROWS)

    def _is_wide_with_a_link(self) -> bool:
        source, block = self._problem.source, self._problem.source.block
        if block is None or block.offset is not None or source.is_sparse:
            return False
        is_wide = self._problem.loss.has_link and source.n_columns > FEW_COLUMNS
        return is_wide and source.is_in_main_memory and self._has_a_row_space(SQUARE)

    def _has_a_row_space(self, rows_a_column: float) -> bool:
        source, ray, variance = self._problem.source, self._ray, self._problem.spread.variance
        if (
            source.n_rows > min(rows_a_column * source.n_columns, _MOST_WIDE_ROWS)
            or ray.fixed.has_l2
        ):
            return False
        has_room = self._has_room_for(_COPIES * source.n_rows**2)
        if not (has_room and np.all(ray.direction) and variance.any()):
            return False
        if not self._problem.fit_intercept:
            variance = variance + self._problem.spread.mean**2
        sizes = (variance / ray.direction)[variance > 0]
        return bool(sizes.max() <= _EVEN_SCALES * sizes.min())

    def along(self, values: np.ndarray) -> Curve:
        """They must fall."""
        curve = self._follow(values)
        return curve._replace(is_cut_short=bool(self._winning_edge(curve)))

    def over_the_range(self, n_values: int) -> Curve:
        top, bottom = value_range(self._problem, self._ray, self._condition)
        curve = self._until_it_rises(np.geomspace(top, bottom, n_values))
        ratio = (top / bottom) ** (1 / max(1, n_values - 1))
        steps = ratio ** np.arange(1, 1 + np.ceil(_EXTENSION * n_values))
        for _ in range(_MOST_EXTENSIONS):
            if not (side := self._winning_edge(curve)):
                return curve
            if side < 0:
                curve = _joined(curve, self._follow(curve.values[-1] / steps))
            else:
                curve = _joined(self._follow(curve.values[0] * steps[::-1]), curve)
        return curve._replace(is_cut_short=bool(self._winning_edge(curve)))

    def _until_it_rises(self, values: np.ndarray) -> Curve:
        """The weakest penalties cost most. To find only the best, they are often not needed."""
        is_costly = not (self._is_tall and has_quick_steps(self._problem))
        if self._keeps_params or not is_costly or self._condition > _MAY_HIDE_AN_EFFECT:
            return self._follow(values)
        first, *others = np.array_split(values, _STAGES)
        curve = self._follow(first)
        for stage in others:
            since = curve.losses[curve.best :] - curve.losses[curve.best]
            error = since[-1].std(ddof=1) / np.sqrt(len(since[-1]))
            only_rose = len(since) > len(stage) and (np.diff(since[-len(stage) :].sum(1)) > 0).all()
            if curve.best and only_rose and since[-1].mean() > _SURE * error:
                break
            curve = _joined(curve, self._follow(stage))
        return curve

    def _winning_edge(self, curve: Curve) -> int:
        """1 for the greatest value, −1 for the least, or 0 if neither has more to gain."""
        if not self._folds or len(curve.values) < 2:
            return 0
        means, best = curve.losses.mean(axis=1), curve.best
        side = 1 if best == 0 else -1 if best == len(means) - 1 and curve.values[-1] else 0
        if not side or (side > 0 and self._ray.term == "l1" and self._is_null(curve.best_params)):
            return 0
        n_decades = abs(np.log10(curve.values[best] / (curve.values[best + side] or 1e-300)))
        enough = _FLAT * means[best] + _PERFECT * self._problem.constant_loss.mean()
        return side if means[best + side] - means[best] > enough * n_decades else 0

    def _is_null(self, params: np.ndarray) -> bool:
        return not (params[:, :-1] * self._ray.direction).any()

    def _follow(self, values: np.ndarray) -> Curve:
        n_folds, shape = len(self._follower.keys), self._problem.constant_model().shape
        losses = np.empty((len(values), n_folds))
        params, best, done = np.empty((len(values) * self._keeps_params, *shape)), np.empty(0), 0
        while done < len(values):
            self._follower.report = partial(self._report, len(values), done)
            stretch = self._follower.follow(values[done:])
            if (start := done) == (done := done + len(stretch.params)):
                self._follower = next(self._followers)
                continue
            self._problem.require_finite(stretch.losses)
            losses[start:done] = stretch.losses
            _settle_ties(self._problem, self._ray, stretch.params)
            if self._keeps_params:
                params[start:done] = stretch.params
            if (least := losses[:done].sum(axis=1).argmin()) >= start:
                best = stretch.params[least - start].copy()
            self._report(len(values), done, 1)
        self._n_done += done
        return Curve(values, losses, params, best)

    def _report(self, n_values: int, n_before: int, n_more: int) -> None:
        done = self._n_done + min(n_before + n_more - 1, n_values)
        self._problem.progress.count("penalty", done, self._n_done + n_values)


def _settle_ties(problem: Problem, ray: Ray, params: np.ndarray) -> None:
    """With an even number of levels, a lasso may hold either of the middle two at zero.

    Choosing the commoner, in place, keeps the path from jumping between them.
    """
    fixed, d = ray.fixed, problem.source.n_columns
    if not problem.fit_intercept or fixed.has_l2 or fixed.has_bounds or ray.term == "l2":
        return
    for group in problem.source.level_groups:
        half, is_odd = divmod(group.stop - group.start, 2)
        if is_odd or any(
            np.ptp(np.broadcast_to(each, d)[group]) for each in (fixed.l1, ray.direction)
        ):
            continue
        effects, shares = params[..., group], problem.spread.mean[group]
        middle = np.argpartition(effects, [half - 1, half])[..., half - 1 : half + 1]
        chosen = np.take_along_axis(middle, shares[middle].argmax(axis=-1, keepdims=True), -1)
        shift = np.take_along_axis(effects, chosen, -1)
        effects -= shift
        params[..., -1:] += shift


def _joined(upper: Curve, lower: Curve) -> Curve:
    values, losses, params = map(np.concatenate, zip(upper[:3], lower[:3], strict=True))
    both = Curve(values, losses, params, upper.best_params)
    return both if both.best < len(upper.values) else both._replace(best_params=lower.best_params)
