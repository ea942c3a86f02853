"""Guesses at Newton's step on too many levels to factor, from the curvature at one point."""

from collections.abc import Callable

import numpy as np

from fastgd.solvers.hessians import with_small_text_columns
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import Problem, moved

_DAMPING = 0.1  # keeps a level whose rows are far off from being flung further
_FEW_CLASSES = 12  # which each get a preconditioner. More share one.


def local_steps(
    problem: Problem, params: np.ndarray, centre: np.ndarray | None
) -> Callable[[np.ndarray, np.ndarray | None], np.ndarray]:
    """As `Preconditioner.step_on_face`, for points about the `centre`."""
    k = problem.loss.n_scores
    scores = [slice(j, j + 1) for j in range(k)] if k <= _FEW_CLASSES else [slice(k)]
    hessians = [with_small_text_columns(problem.quadratic_at(params, _DAMPING, s)) for s in scores]

    def step(gradient: np.ndarray, free: np.ndarray | None) -> np.ndarray:
        steps = (
            _about(centre, hessian, gradient[rows], None if free is None else free[rows])
            for hessian, rows in zip(hessians, scores, strict=True)
        )
        return np.concatenate(list(steps))

    return step


def _about(
    centre: np.ndarray | None,
    hessian: Preconditioner,
    gradient: np.ndarray,
    free: np.ndarray | None,
) -> np.ndarray:
    if centre is None:
        return hessian.step_on_face(gradient, free)
    shift, gradient = hessian.mean - centre, gradient.copy()
    gradient[:, :-1] -= gradient[:, -1:] * (shift if free is None else shift * free[:, :-1])
    return moved(hessian.step_on_face(gradient, free), shift, -1)
