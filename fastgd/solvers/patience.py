"""Following a cheap solver for only as long as it looks quicker than the next one."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from fastgd.solvers.gaps import least_curvature
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.state import Estimate
from fastgd.solvers.stopping import StoppingRule

_STEPS_TO_JUDGE = 8  # the first few are spent on the largest eigenvalues, and gain erratically
# Nor is it judged before one step in so many. Steps that bring Newton's start nearer are not lost.
_TRIAL, _TRIAL_BEFORE_NEWTON = 12, 4


def while_promising(
    steps: Iterator[Estimate], hessian: Preconditioner, rule: StoppingRule, patience: int | None
) -> Iterator[Estimate]:
    """Up to that many; or fewer if, at the pace of their later half, as many more would not do."""
    trial = _TRIAL if hessian.problem.is_quadratic else _TRIAL_BEFORE_NEWTON
    decrements, curvature = list[np.ndarray](), hessian.share or least_curvature(hessian)
    source, has_l2 = hessian.problem.source, hessian.problem.penalty.has_l2
    if source.n_columns >= source.n_rows and not has_l2:  # the objective will bound its own gap
        curvature = 1.0
    for count, here in enumerate(islice(steps, patience)):
        yield here
        decrements.append(np.minimum(here.decrement, decrements[-1] if count else np.inf))
        if patience is not None and count >= max(_STEPS_TO_JUDGE, patience // trial):
            pace = np.log(decrements[count // 2] / decrements[count]) / (count - count // 2)
            way = np.log(decrements[count] / (curvature * rule.allowed(here.objective)))
            if (way > pace * patience).any():
                return
