"""Choosing the method for a plan."""

from fastgd.descent.annealed import annealed_descent
from fastgd.descent.divergence import LossGuard, raise_divergence, stable_rate
from fastgd.descent.driver import Guard
from fastgd.descent.optimum import batch_auto
from fastgd.descent.problem import Problem
from fastgd.descent.state import Method, Plan, State
from fastgd.descent.textbook import textbook_descent


def choose_method(problem: Problem, plan: Plan, state: State) -> tuple[Method, Guard | None]:
    """The method, and a guard if it can diverge."""
    if plan.learning_rate != "auto":
        guard = LossGuard(
            problem, state.params, lambda s: raise_divergence(s, stable_rate(problem, plan))
        )
        return textbook_descent(problem, plan, state), guard
    if plan.batch_size is None:
        return batch_auto(problem, plan, state.params), None
    return annealed_descent(problem, plan, state), None
