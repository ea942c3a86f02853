"""Batch "auto": choosing the method that reaches a problem's optimum."""

from itertools import islice
from typing import Any

import numpy as np

from fastgd.descent.conjugate import conjugate_descent
from fastgd.descent.frames import can_be_exact, exact_frame
from fastgd.descent.general import general_descent
from fastgd.descent.lasso import lasso_descent
from fastgd.descent.problem import Problem
from fastgd.descent.state import Method, Plan

_MAX_LASSO_SETUP_PASSES = 200


def batch_auto(problem: Problem, plan: Plan, params: np.ndarray) -> Method:
    source = problem.source
    if problem.loss is None and not problem.has_l1:
        yield from conjugate_descent(problem, plan, params)
    elif (
        problem.loss is None
        and can_be_exact(source)
        and source.moments_cost < _MAX_LASSO_SETUP_PASSES
    ):
        problem.frame = exact_frame(source, problem.l2, problem.fit_intercept)
        yield from lasso_descent(problem, plan, params)
    else:
        yield from general_descent(problem, plan, params)


def lowest_objective(problem: Problem, tol: Any) -> np.ndarray:
    """Each target's minimum, as a yardstick for methods that cannot tell how far off they are.

    It is minus infinity if it cannot be found, so that nothing is taken to have converged.
    """
    plan = Plan(tol=1e-9 if tol == "auto" else tol / 10)
    start = np.zeros((problem.source.n_targets, problem.source.n_columns + 1))
    for epochs in islice(batch_auto(problem, plan, start), plan.n_epochs):
        if epochs.stop == "converged":
            params = epochs.params[-1]
            rounding = problem.frame.rounding(params) / problem.softness
            return np.asarray(epochs.losses[-1] + problem.penalty(params) + rounding)
    return np.full(len(start), -np.inf)
