"""The preconditioners that a problem can have, from cheap to exact, and what each costs."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastgd.blocks.moments import MAX_MOMENT_ORDER, Moments, Spread
from fastgd.solvers import factoring
from fastgd.solvers.local_hessian import can_factor_hessian, hessian_cost
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Problem
from fastgd.sources.base import Source

_NARROW = 64  # columns whose moments cost little more than a pass
_SAMPLED_PASSES = 5.5  # what a sample and the few passes after it cost, at the least
ALWAYS_FACTORED = 2048  # dense columns that are factored from the start
_MAX_DENSIFIED = 2**24  # values that are affordable as a dense copy, however small X is
_SMALL = 2**20  # values that are factored in a blink
_CHEAP_PASSES = 15  # conjugate gradients would take no fewer
_MAX_PATIENCE = 300  # passes, so that an exact solve still fits into the default 1000 epochs
_NEWTON_STEPS = 3  # each of which takes a Hessian
_FIRST_GROUP, _SECOND_GROUP = 256, 1024  # the most sparse columns to whiten together
_LEVELS_TO_WHITEN, _LEVEL_PASSES = 512, 8  # which are whitened in about that many passes
_HELD_BY_L2 = 1e3  # times l2: columns with less curvature are well conditioned however alike
_FEW_VALUES = 5  # fewer stored values may be close by chance
# The variance of a column's stored values, over their squared mean: for a flag it is only rounding,
# and for times it is under this.
_FLAG, _TIMES = 1e-13, 1e-3
# Of their spread. Start and end times differ by less than the first. Columns that have been
# standardised differ by less than the second, however unlike they are.
_TWINS, _STANDARDISED = 1e-6, 1e-12


def can_factor(source: Source) -> bool:
    """Whether the moments of all columns are small, or no larger than an X that is in memory."""
    room = source.n_values if source.block is not None else source.n_values / 4
    return source.n_columns <= MAX_MOMENT_ORDER or source.n_columns**2 <= room


class _Option(NamedTuple):
    passes: float
    build: Callable[[Problem], Preconditioner | None]


class Hessians:
    """Solvers start with the cheapest, and buy the next once they have spent what it costs."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._cheap, self._exact = _options(problem)
        self._built: dict[_Option, Preconditioner | None] = {}

    def _get(self, option: _Option | None) -> Preconditioner | None:
        if option is not None and option not in self._built:
            self._built[option] = option.build(self.problem)
        return option and self._built[option]

    def approximate(self) -> Iterator[tuple[Preconditioner, int | None]]:
        """Each, with the number of passes to give it before moving on."""
        options, problem = self._cheap, self.problem
        last = self._exact and self._exact.passes
        if not problem.loss.is_squared:  # its exact Hessian is only an estimate of any other's
            options = options or [self._exact]
            last = _NEWTON_STEPS * hessian_cost(problem) if can_factor_hessian(problem) else None
            if last is not None and last < _MAX_PATIENCE and problem.source.level_groups:
                last = _LEVEL_PASSES  # after which one Hessian will do, and rule out separation
        costs = [*(each and each.passes for each in options[1:]), last]
        for option, cost in zip(options, costs, strict=False):
            if hessian := self._get(option):
                yield hessian, None if cost is None else min(8 + int(cost), _MAX_PATIENCE)

    def exact(self) -> Preconditioner | None:
        return self._get(self._exact)

    def nth(self, position: int) -> Preconditioner:
        """Counting from the cheapest. Past the end, it is the best."""
        found = filter(None, map(self._get, [*self._cheap, self._exact]))
        return list(islice(found, position + 1))[-1]

    @property
    def moments(self) -> Moments | None:
        """Any that have been taken, perhaps of a sample."""
        return next((each.moments for each in self._built.values() if each), None)


def _options(problem: Problem) -> tuple[list[_Option | None], _Option | None]:
    source, l2 = problem.source, problem.penalty.l2
    n, d = source.n_rows, source.n_columns
    exact = _Option(source.moments_cost, factoring.exact) if can_factor(source) else None
    is_paid_for = problem.known_moments is not None and (n > d or source.block is None)
    if exact and (is_paid_for or (source.block is None and not source.is_sparse)):
        return [], exact
    is_wide = _NARROW < d > n and n * d <= max(_MAX_DENSIFIED, source.n_values)
    if is_wide and problem.is_quadratic and np.all(l2) == np.any(l2):
        exact = _Option(n * n * d / (source.n_values + 1), factoring.row_space)
        if n * d <= _SMALL:
            return [], exact
    elif not source.is_sparse and d <= ALWAYS_FACTORED:
        # A sample of m rows gains about m/d in each pass. This size balances its cost with theirs.
        size = max(8 * d, min(n // 12, 20 * n // d))
        is_tall = source.moments_cost > _SAMPLED_PASSES and n >= 3 * size and n * d * d >= 2**29
        return [_Option(0, partial(factoring.sampled, size))] if is_tall else [], exact
    elif exact and exact.passes < _CHEAP_PASSES:
        return [], exact
    cheap: list[_Option | None] = [_Option(0, hard_columns)]
    if source.level_groups:
        if problem.is_quadratic and not (exact and d <= 2 * _SECOND_GROUP):
            cheap.append(_Option(_LEVEL_PASSES, with_small_text_columns))
    elif source.is_sparse and d > 2 * _SECOND_GROUP:
        cheap.append(_Option(60 + _SECOND_GROUP**3 / 15 / (source.n_values + 1), _common_columns))
    elif exact and problem.is_quadratic and not source.is_sparse and n >= 5 * d:
        size = min(max(2 * d, n // 6), 8 * d)
        cheap.append(_Option(exact.passes * (size + d) / (n + d), partial(factoring.sampled, size)))
    return cheap, exact


def hard_columns(problem: Problem) -> Preconditioner:
    """Whitens the columns that may be too alike for a gradient to tell apart, and scales the rest.

    Among sparse levels or words, they are those whose stored values, like times, vary by only a
    small share of their size; and then those that most rows store. Among dense columns, they are
    those that all but share a mean and a variance.
    """
    if problem.source.is_sparse:
        columns = np.flatnonzero(problem.density * problem.source.n_rows >= _FEW_VALUES)
        density = problem.density[columns]
        variation = _stored_variation(problem.spread[columns], density)
        rank = density + ((variation > _FLAG) & (variation < _TIMES))
        columns, rank = columns[rank >= 0.5], rank[rank >= 0.5]
        columns = columns[np.argsort(-rank, kind="stable")]
    else:
        columns = _near_twins(problem.spread)
    curvatures = problem.curvature * problem.spread.variance[columns]
    columns = columns[curvatures >= _HELD_BY_L2 * problem.penalty.of_columns(columns).l2]
    return factoring.of_columns(problem, columns[:_FIRST_GROUP])


def _near_twins(columns: Spread) -> np.ndarray:
    order = np.argsort(columns.variance)
    mean, variance = columns.mean[order], columns.variance[order]
    rise, shift = np.diff(variance) / variance[1:], np.abs(np.diff(mean)) / np.sqrt(variance[1:])
    is_near = (rise < _TWINS) & (shift < _TWINS) & (rise + shift > _STANDARDISED)
    return np.union1d(order[1:][is_near], order[:-1][is_near])


def with_small_text_columns(problem: Problem) -> Preconditioner:
    """Whitens the numbers, and the levels of as many text columns as are cheap, fewest first."""
    source, is_number = problem.source, np.ones(problem.source.n_columns, bool)
    for group in source.level_groups:
        is_number[group] = False
    columns = np.flatnonzero(is_number)[:_SECOND_GROUP]
    room = len(columns) + _LEVELS_TO_WHITEN
    for group in sorted(source.level_groups, key=lambda group: group.stop - group.start):
        if len(columns) + group.stop - group.start <= room:
            columns = np.append(columns, np.arange(group.start, group.stop))
    return factoring.of_columns(problem, columns)


def _common_columns(problem: Problem) -> Preconditioner:
    """Numbers come before flags, however few rows store them."""
    rank = problem.density + (_stored_variation(problem.spread, problem.density) > _FLAG)
    return factoring.of_columns(problem, np.argsort(-rank, kind="stable")[:_SECOND_GROUP])


def _stored_variation(columns: Spread, density: np.ndarray) -> np.ndarray:
    return (columns.variance / columns.mean**2 + 1) * density - 1
