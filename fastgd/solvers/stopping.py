"""The one stopping rule: a run has converged when its gap is within the tolerance."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastgd.losses.robust import RobustLoss
from fastgd.solvers.local_hessian import can_factor_hessian
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import Estimate, Tol

BATCH_TOL, _SLOW_TOL = 1e-8, 1e-6
STOCHASTIC_TOL = 1e-3  # of the constant model's loss; noisy steps take ten times as long per digit
_OTHER_STOCHASTIC_TOL = 3e-3  # the bound on any other loss is at least three times its gap
_TIGHTEST_TOL = 1e-15  # a few roundings of the objective
_PERFECT_FIT = 1e-6  # of the constant model's loss; a smaller objective is no yardstick


def default_tol(problem: Problem) -> float:
    """Each digit costs few passes if the loss is smooth, and its Hessian constant or at hand."""
    is_quick = problem.loss.is_squared or (
        can_factor_hessian(problem) and not problem.loss.has_corner
    )
    return BATCH_TOL if is_quick else _SLOW_TOL


@dataclass
class StoppingRule:
    """With `tol=None` it never stops a run, but solvers still use it to tell when to rest."""

    tol: Tol
    problem: Problem | None = None
    by_steps: bool = False
    share: float = 1.0
    """Of the tolerance, that this rule allows."""

    def tightened(self, share: float) -> StoppingRule:
        return replace(self, share=self.share * share)

    @cached_property
    def _terms(self) -> tuple[float, np.ndarray | float]:
        """The share of the objective that is allowed, and what is allowed however small it is."""
        problem = self.problem
        default = BATCH_TOL if problem is None else default_tol(problem)
        tol = default if self.tol == "auto" else max(self.tol or 0.0, _TIGHTEST_TOL)
        if problem is None:
            return tol, 0.0
        rounding = problem.rounding
        if self.tol == "auto" and self.by_steps:
            share = STOCHASTIC_TOL if problem.loss.is_squared else _OTHER_STOCHASTIC_TOL
            return 0.0, share * problem.constant_loss + rounding
        return tol, tol * _PERFECT_FIT * problem.constant_loss + rounding

    @property
    def share_allowed(self) -> float:
        """Of the objective, whatever it comes to."""
        return self._terms[0]

    def allowed(self, objective: np.ndarray) -> np.ndarray:
        """How far above its minimum each target's objective may be."""
        tol, least = self._terms
        rounding = _TIGHTEST_TOL * np.abs(objective)
        return np.maximum(self.share * np.maximum(tol * self.yardstick(objective), least), rounding)

    def yardstick(self, objective: np.ndarray) -> np.ndarray:
        """The objective, unless outliers are most of it."""
        if self.problem is None or not isinstance(self.problem.loss, RobustLoss):
            return np.abs(objective)
        return np.minimum(self.problem.constant_loss, objective)

    def is_met(self, estimate: Estimate) -> bool:
        return bool((estimate.gap <= self.allowed(estimate.objective)).all())
