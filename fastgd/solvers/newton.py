"""Newton's method for any smooth loss, taking as few Hessians as it can.

A Hessian costs many passes. So on a tall table the run starts from the optimum of a sample of the
rows, with that sample's Hessian, and corrects it from step to step as L-BFGS does. A new one is
taken only when progress is slow enough to pay for it: first from the sample, and then from all
rows.
"""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from fastgd.solvers.certificate import SLACK, duality_gap
from fastgd.solvers.hard_rows import with_hard_rows
from fastgd.solvers.line_search import line_search
from fastgd.solvers.local_hessian import LocalHessian, hessian_cost
from fastgd.solvers.pairs import Pairs
from fastgd.solvers.problem import Evaluation, Problem, RowSample
from fastgd.solvers.state import Estimate
from fastgd.solvers.stopping import StoppingRule

_ROWS_TO_SOLVE = 40  # for each parameter: with fewer, a sample's optimum is a poor start
_SAMPLE_STEPS = 50
_SAMPLE_NOISE = 0.05  # of a sample's own excess loss, which is about its parameters over its rows
_SAMPLE_HESSIANS = 2  # after the first
_AFTER_A_HESSIAN = 2.5  # steps that are still needed
_CUT = 0.3  # a step that had to be cut to less than this share of itself calls for damping
_MOST_DAMPING, _FADED = 0.3, 1e-3
_IDLE, _MAX_IDLE_STEPS = 1e-3, 12  # the first is a share of the tolerance


def newton(problem: Problem, params: np.ndarray, rule: StoppingRule) -> Iterator[Estimate]:
    """It ends when it can get no further."""
    here = _start(problem, params, rule)
    model, n_idle, least = _Model(problem, here), 0, np.inf
    for n_steps in range(2**62):
        allowed = float(rule.allowed(here.objective)[0])
        step, gain = model.newton_step(here, allowed)
        gap = float(here.objective[0])  # no loss is below zero
        if gap > allowed and SLACK * gain <= allowed * model.hessian.share:
            gap = duality_gap(problem, model.hessian, here, (step, gain), allowed)
            model.is_in_doubt = gap > allowed
        if gap <= allowed and problem.is_small:  # the bound holds for any lower point too
            here = line_search(problem, here, step)[0]
        elif gap <= allowed:
            problem.findings.closer = problem.params(here.point + model.corrected(here, step))
        if gap <= allowed:
            problem.findings.witness = RowSample(model.hessian.rows, model.hessian.share), here
        if n_steps or gap <= allowed:
            params = problem.params(here.point)
            yield problem.estimate(params, here.objective, np.array([gap]), np.array([gain]))
        before, (here, length) = here, line_search(problem, here, model.corrected(here, step))
        has_fallen = here.objective[0] < before.objective[0] - _IDLE * allowed
        n_idle, least = 0 if has_fallen or gain < least / 2 else n_idle + 1, min(gain, least)
        if n_idle == _MAX_IDLE_STEPS or (here is before and model.is_exact_at(here)):
            if not n_steps:
                yield problem.estimate_at(problem.params(here.point))
            return
        model.learn(before, here, length)


def _start(problem: Problem, params: np.ndarray, rule: StoppingRule) -> Evaluation:
    """The given parameters if they beat the constant model, or else the best that is cheap."""
    centre, rows = problem.centre, problem.sample.rows if problem.sample else problem
    point = constant = problem.constant_model()
    if params.any():
        given = rows.evaluate(problem.point(params), centre)
        if given.objective < rows.evaluate(constant, centre).objective:
            return given if rows is problem else _finite(problem, given.point)
    if rows is problem or rows.source.n_rows < _ROWS_TO_SOLVE * point.size:
        return _finite(problem, constant)
    if problem.source.block is None:
        point = _close_start(problem, rule)
    else:
        point = _sample_optimum(rows, rule, _SAMPLE_NOISE * point.size / rows.source.n_rows)
    here = _finite(problem, point)
    if here.objective > problem.baseline.loss:  # rows outside the sample may be far from it
        there = problem.evaluate(constant, centre)
        return here.unless(there.objective < here.objective, there)
    return here


def _sample_optimum(rows: Problem, rule: StoppingRule, enough: float = 0.0) -> np.ndarray:
    """Or a point at which Newton's gain is within that share of the objective."""
    point = rows.constant_model()
    for rough in islice(newton(rows, 0 * point, rule), _SAMPLE_STEPS):
        point = rows.point(rough.params)
        if rough.decrement <= enough * rule.yardstick(rough.objective) or rule.is_met(rough):
            break
    return point


def _close_start(problem: Problem, rule: StoppingRule) -> np.ndarray:
    """Beside one pass over rows that are not in memory, work on a sample costs nothing."""
    sample = problem.sample
    assert sample is not None
    point = _sample_optimum(sample.rows, rule)
    if not problem.loss.has_link or not (better := with_hard_rows(problem, sample, point)):
        return point
    problem.sample = better
    # Rows that run away must do so here, as a pass takes them only one step further.
    return _sample_optimum(better.rows, rule.tightened(sample.share / SLACK**2))


def _finite(problem: Problem, point: np.ndarray) -> Evaluation:
    here = problem.evaluate(point, problem.centre)
    problem.require_finite(here.objective)
    return here


class _Model:
    """The Hessian in use, what has been learnt since it was taken, and when to take another."""

    def __init__(self, problem: Problem, here: Evaluation) -> None:
        self._problem, self._cost = problem, hessian_cost(problem)
        self._pairs = Pairs(here)
        self._n_sampled = 1 + _SAMPLE_HESSIANS if problem.sample else 0
        self._damping, self._settles = 0.0, False
        self._take(here)

    def _take(self, here: Evaluation) -> None:
        problem, self._n_sampled = self._problem, self._n_sampled - 1
        rows = problem.sample if problem.sample and self._n_sampled >= 0 else (problem, 1.0)
        self.hessian = LocalHessian(*rows, problem.expansion_at(here, self._damping))
        if self._settles:
            self.hessian.settle()
        self._pairs.clear()
        self._gains: list[float] = []
        self.is_in_doubt = False
        """Whether it has misled a step, or failed to bound the gap."""

    def is_exact_at(self, here: Evaluation) -> bool:
        is_fresh = self.hessian.share == 1 and self.hessian.expansion.point is here.point
        return is_fresh and (self.hessian.is_settled or not self._problem.penalty.has_corners)

    def newton_step(self, here: Evaluation, allowed: float) -> tuple[np.ndarray, float]:
        if self.is_in_doubt:
            if len(self._gains) <= 1:  # it was fresh, so another from the sample would be no better
                self._n_sampled = 0
            self._take(here)
        while True:
            if not self.hessian.covers(here.gradient):
                # The levels that the sample has missed, or nearly so, may be far from their optima.
                self._n_sampled, self._damping = 0, _MOST_DAMPING
            else:
                step, gain = self.hessian.newton_step(here)
                self._gains.append(gain)
                if not self._is_slow(allowed):
                    return step, gain
            self._take(here)

    def _is_slow(self, allowed: float) -> bool:
        """Whether a new Hessian would end the run sooner, and this one has had its chance."""
        gains, share = self._gains, self.hessian.share
        cost = self._cost * (share if self._n_sampled > 0 else 1)
        if len(gains) < 2 + cost / 8 - 1 or len(gains) < 2:
            return False
        if not 0 < (fall := gains[-1] / (gains[-2] or 1)) < 1:
            return fall != 0
        goal = allowed * share / SLACK
        return (
            math.log(min(1, goal / gains[-1]) or 1e-30) / math.log(fall) > cost + _AFTER_A_HESSIAN
        )

    def corrected(self, here: Evaluation, step: np.ndarray) -> np.ndarray:
        if not self._pairs:
            return step
        slope = here.gradient.reshape(1, -1)
        return self._pairs.corrected(slope, self.hessian.step, None).reshape(step.shape)

    def learn(self, before: Evaluation, here: Evaluation, length: float) -> None:
        """From a step that was `length` times as long as it was planned to be."""
        if length < _CUT:
            self._damping, self.is_in_doubt = _MOST_DAMPING, True
            # An l1 term pulls far along directions that count as flat, so they must be measured.
            self._settles |= self._problem.penalty.has_corners and not self.hessian.is_settled
        else:
            self._damping *= 0.1 * (self._damping > _FADED)
        if not self._problem.penalty.has_corners:
            self._pairs.add(before, here)
