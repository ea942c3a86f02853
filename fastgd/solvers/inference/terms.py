"""Which parameters are reported, and what they stand against."""

import numpy as np

from fastgd.solvers.problem import Problem


def references(problem: Problem) -> list[slice]:
    """The text columns whose levels stand against their first. With no intercept, one cannot."""
    return list(problem.source.level_groups[not problem.fit_intercept :])


def held_at_zero(problem: Problem) -> np.ndarray:
    """Flags for one target's parameters: first levels, the first of 3 or more classes."""
    k, d = problem.loss.n_scores, problem.source.n_columns
    is_held = np.zeros((k, d + 1), bool)
    is_held[:, [group.start for group in references(problem)]] = True
    is_held[:, d], is_held[: k > 1] = not problem.fit_intercept, True
    return is_held


def against_references(problem: Problem, params: np.ndarray) -> np.ndarray:
    """The same predictions, from parameters that are zero where they are held."""
    params = params - (params[0] if problem.loss.n_scores > 1 else 0)
    for group in references(problem):
        first = params[:, group.start, None].copy()
        params[:, group] -= first
        params[:, slice(-1, None) if problem.fit_intercept else problem.source.level_groups[0]] += (
            first
        )
    return params
