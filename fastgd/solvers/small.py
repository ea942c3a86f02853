"""A short cut for small, well-conditioned tables, under the losses that have a link.

Their curvature changes by at most a factor of e when a score moves by 1. So where Newton's step
moves no score far, its gain bounds the gap, as `certificate` would show at greater length.
"""

import numpy as np

from fastgd.solvers.certificate import SLACK
from fastgd.solvers.run import Run
from fastgd.solvers.state import Epochs

_MOST_WORK = 2**22  # rows times parameters squared: past this, the general solver is as quick
_MOST_STEPS = 16


def small_table(run: Run) -> Epochs | None:
    """The whole run, or None if it needs the general solver."""
    problem, plan, block = run.problem, run.plan, run.problem.source.block
    loss, size = problem.loss, problem.source.n_columns + 1
    if (
        block is None
        or not loss.has_link
        or loss.n_scores > 1
        or problem.penalty.has_corners
        or block.n_rows * size * (size + 16) > _MOST_WORK
        or plan.watched
        or plan.tol is None
        or run.state.params.any()
    ):
        return None
    l2 = np.full(size - 1, problem.penalty.l2)
    start = problem.baseline.scores[0] if problem.fit_intercept else None
    n_steps, enough = min(plan.n_epochs, _MOST_STEPS), run.rule.share_allowed / SLACK
    with np.errstate(all="ignore"):
        found = block.newton_steps(loss, l2, start, enough, n_steps)
    if found is None:
        return None
    trail, losses, gain = found
    problem.findings.has_optimum = True
    last = problem.estimate_at(trail[-1], losses[-1])
    return Epochs(trail, losses, last._replace(gap=np.array([SLACK * gain])))
