"""Batch "auto" where the moments do not settle the problem: l1 on very wide data."""

from typing import Any

import numpy as np

from fastgd.descent.problem import Problem
from fastgd.descent.quasi_newton import Iterate, quasi_newton
from fastgd.descent.state import Epochs, Method, Plan
from fastgd.descent.stopping import RecentGains, allowed_excess


def general_descent(problem: Problem, plan: Plan, params: np.ndarray) -> Method:
    frame = problem.frame
    l1 = np.append(np.broadcast_to(problem.l1, len(frame.scale)), 0)
    inverse_curvature = np.append(frame.scale**2, 1) / 2

    def evaluate(point: np.ndarray) -> Iterate:
        loss, gradient = problem.source.gradient(point, frame.centre, problem.loss)
        return Iterate(point, loss + problem.penalty(point), problem.with_l2(point, gradient))

    def precondition(gradient: np.ndarray, free: Any) -> np.ndarray:
        return gradient * inverse_curvature

    here, gains = evaluate(frame.point(params)), RecentGains(10)
    for there in quasi_newton(evaluate, here, precondition, l1):
        excess, here = gains.add(here.value - there.value), there
        close = excess <= allowed_excess(plan, here.value, frame.target_spread.variance)
        loss = here.value - problem.penalty(here.point)
        yield Epochs.single(frame.params(here.point), loss, close.all(), exact=False)
