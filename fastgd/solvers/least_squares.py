"""Newton's method on the squared loss, where it is a direct solve. Its decrement is the gap."""

from collections import defaultdict
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from fastgd.blocks.moments import Moments
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Evaluation, Problem
from fastgd.solvers.state import Estimate, by_target


class _Effort(NamedTuple):
    """Moments lose the digits of the condition number. Cheap passes are spent to win them back."""

    trusted_condition: float
    enough_gain: float
    """As a share of y's variance."""


_TINY_TABLE = 2**13  # values
_TINY, _IN_MEMORY, _SLOW = _Effort(1e3, 1e-30), _Effort(1e5, 1e-20), _Effort(1e7, 1e-14)
_MAX_REFINEMENTS = 20
# The gain that rounding one row's gradient can hide, as a share of the objective, for each unit of
# the condition number. It averages out over rows.
_HIDDEN_GAIN = 1e-33


def least_squares(problem: Problem, hessian: Preconditioner, params: np.ndarray) -> Estimate:
    """One step reaches the optimum. More, with gradients from the rows, undo its rounding."""
    moments, centre, whitening = hessian.moments, hessian.centre, hessian.gram.whitening
    effort = _TINY if problem.source.n_values <= _TINY_TABLE else _IN_MEMORY
    effort = _SLOW if problem.source.block is None else effort
    here = problem.evaluate(problem.constant_model(), centre, moments)
    if problem.penalty.has_corners and params[:, :-1].any():  # a good start saves finding them
        given = problem.evaluate(hessian.point(params), centre, moments)
        here = here.unless(given.objective < here.objective, given)
    point = problem.penalty.within_bounds(here.point + hessian.newton_step(here)[0])
    if moments and not whitening.was_remeasured and whitening.condition < effort.trusted_condition:
        here = problem.evaluate(point, centre, moments)
        if problem.moments_suffice(point, here.objective - problem.penalty.value(point)):
            return _refined(hessian, here, moments, _IN_MEMORY.enough_gain)
    return _refined(hessian, problem.evaluate(point, centre), None, effort.enough_gain)


def _refined(
    hessian: Preconditioner, here: Evaluation, moments: Moments | None, enough_gain: float
) -> Estimate:
    """Iterative refinement, by the moments if they are given, and else by passes."""
    problem, enough = hessian.problem, enough_gain * hessian.problem.constant_loss
    problem.require_finite(here.objective)
    step, gain = hessian.newton_step(here)
    for _ in range(_MAX_REFINEMENTS):
        if (gain <= enough).all():
            break
        point = problem.penalty.within_bounds(here.point + step)
        there = problem.evaluate(point, hessian.centre, moments)
        next_step, next_gain = hessian.newton_step(there)
        enough = np.where(next_gain < gain / 4, enough, np.inf)  # or only rounding is left
        here = here.unless(is_better := next_gain < gain, there)
        step, gain = by_target(is_better, (next_step, next_gain), (step, gain))
    params = _share_among_twins(hessian, hessian.params(here.point))
    hidden = _HIDDEN_GAIN * hessian.gram.condition / problem.source.n_rows * here.objective
    gap = gain if moments else gain + hidden - hessian.rounding(here.point)
    return problem.estimate(params, here.objective, gap, gain)


def _share_among_twins(hessian: Preconditioner, params: np.ndarray) -> np.ndarray:
    """Identical columns get identical coefficients, to the bit, as they do under plain descent."""
    means = hessian.mean.tolist()
    if hessian.moments is not None and len(set(means)) < len(means):
        groups, d = defaultdict(list), len(means)
        terms = np.array([np.full(d, each) for each in astuple(hessian.problem.penalty)]).T
        for j in np.flatnonzero(hessian.varies).tolist():
            groups[means[j], hessian.moments.covariance[j].tobytes(), terms[j].tobytes()].append(j)
        for twins in (group for group in groups.values() if len(group) > 1):
            params[:, twins] = params[:, twins].mean(axis=1, keepdims=True)
    return hessian.problem.penalty.within_bounds(params)
