"""Quantiles and hinges, by way of the few rows near the corner (Portnoy and Koenker, 1997).

The loss is straight on each side of its corner, so rows that stay on one side act as their mean
does. Merging rows can only lower a convex loss, so the smaller problem's optimum bounds the true
one.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from fastgd.blocks.band import band
from fastgd.losses.hinge import Hinge
from fastgd.losses.robust import weighted_quantile
from fastgd.progress import Progress
from fastgd.solvers.glances import MOST_SAMPLED_VALUES
from fastgd.solvers.problem import Problem, RowSample, Solve
from fastgd.solvers.smoothing import smoothing
from fastgd.solvers.state import Estimate
from fastgd.solvers.stopping import StoppingRule
from fastgd.sources.memory import in_memory

_ROWS_A_PARAMETER = 20  # of the sample, within the band, so that its Hessian is a good one
_NARROWEST, _WIDEST = 0.015, 0.3  # shares of the rows
_MOST_STEPS, _MOST_BANDS = 40, 5
_INNER_TOL = 0.5  # of the tolerance
_NEAR = 0.05  # of the band's width: how close a fit must come before the band is drawn about it


def banding(
    problem: Problem, solve: Solve, params: np.ndarray, rule: StoppingRule
) -> Iterator[Estimate]:
    """It falls back on smoothing all rows, if the band would be wide or keeps missing some."""
    if (sample := problem.sample) and _share(sample, params) <= _WIDEST / 2:
        params = _rough_fit(sample, solve, params, rule)
        if half_width := _half_width(problem, sample, params):
            for here in _in_bands(problem, solve, params, rule, half_width):
                yield here
                params = here.params
    yield from smoothing(problem, solve, params, rule)


def _share(sample: RowSample, params: np.ndarray) -> float:
    return max(_NARROWEST, _ROWS_A_PARAMETER * params.size / sample.rows.source.n_rows)


def _until(steps: Iterator[Estimate], is_enough: Callable[[Estimate], object]) -> Estimate:
    for here in islice(steps, _MOST_STEPS):
        if is_enough(here):
            break
    return here


def _rough_fit(
    sample: RowSample, solve: Solve, params: np.ndarray, rule: StoppingRule
) -> np.ndarray:
    """As close to the sample's optimum as that is to the true one."""
    noise = params.size / sample.rows.source.n_rows
    steps = smoothing(sample.rows, solve, params, rule)
    return _until(
        steps, lambda here: here.decrement <= noise * rule.yardstick(here.objective)
    ).params


def _half_width(problem: Problem, sample: RowSample, params: np.ndarray) -> float:
    block = sample.rows.source.block
    assert block is not None
    _, (y,), weights, *_ = block.sample(1, with_x=False).joined()
    sizes, share = np.abs(block.scores_at(params, None, True)[0] - y), _share(sample, params)
    share = min(share, _most_share(problem) / 2)
    return weighted_quantile(sizes, np.ones(len(y)) if weights is None else weights, share)


def _most_share(problem: Problem) -> float:
    """Of the rows, that may be copied."""
    source = problem.source
    return _WIDEST if source.block else min(_WIDEST, 4 * MOST_SAMPLED_VALUES / source.n_values)


def _in_bands(
    problem: Problem, solve: Solve, params: np.ndarray, rule: StoppingRule, half_width: float
) -> Iterator[Estimate]:
    # The rounded loss's curvature is the density of errors, which is the band's share over its
    # width.
    assert problem.sample is not None
    near = _NEAR**2 * half_width * _share(problem.sample, params) / 4
    rounded = solve(problem.with_loss(problem.loss.smoothed(half_width)), params)
    params = _until(rounded, lambda here: here.decrement <= near).params
    points, inner_rule = [problem.point(params)], rule.tightened(_INNER_TOL)
    for _ in range(_MOST_BANDS):
        task = partial(band, points, problem.centre, half_width, isinstance(problem.loss, Hinge))
        sample = problem.sample.rows.source
        if sample.reduce(task).n_rows > _most_share(problem) * sample.n_rows:  # ties, or a poor fit
            return
        problem.progress.begin_pass()
        rows = problem.source.reduce(task)
        merged = problem.changed(source=in_memory(rows, problem.source, 1.0), progress=Progress())
        merged.sample = None  # which would miss the merged rows
        steps = smoothing(merged, solve, params, inner_rule, half_width / 8)
        inner = _until(steps, inner_rule.is_met)
        here = problem.estimate_at(inner.params)
        yield here._replace(gap=np.fmin(here.gap, here.objective - inner.objective + inner.gap))
        points = [*points, problem.point(inner.params)]
