"""The one stopping rule: a run has converged when its gap is within the tolerance."""

from dataclasses import dataclass

import numpy as np

from fastgd.lazy import cached_property
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import Estimate, Tol

BATCH_TOL = 1e-8
STOCHASTIC_TOL = 1e-3  # of the constant model's loss; noisy steps take ten times as long per digit
_TIGHTEST_TOL = 1e-15  # a few roundings of the objective
_PERFECT_FIT = 1e-6  # of the constant model's loss; a smaller objective is no yardstick
_TARGET_ROUNDING = 1e-14  # of y's size: no score comes closer, after a sum of many terms


@dataclass
class StoppingRule:
    """With `tol=None` it never stops a run, but solvers still use it to tell when to rest."""

    tol: Tol
    problem: Problem | None = None
    by_steps: bool = False

    @cached_property
    def _terms(self) -> tuple[float, np.ndarray | float]:
        """The share of the objective that is allowed, and what is allowed however small it is."""
        tol = BATCH_TOL if self.tol == "auto" else max(self.tol or 0.0, _TIGHTEST_TOL)
        if (problem := self.problem) is None:
            return tol, 0.0
        rounding = problem.curvature * (_TARGET_ROUNDING * problem.target_spread.mean) ** 2
        if self.tol == "auto" and self.by_steps:
            return 0.0, STOCHASTIC_TOL * problem.constant_loss + rounding
        return tol, tol * _PERFECT_FIT * problem.constant_loss + rounding

    def allowed(self, objective: np.ndarray) -> np.ndarray:
        """How far above its minimum each target's objective may be."""
        tol, least = self._terms
        return np.maximum(tol * np.abs(objective), least)

    def is_met(self, estimate: Estimate) -> bool:
        return bool((estimate.gap <= self.allowed(estimate.objective)).all())
