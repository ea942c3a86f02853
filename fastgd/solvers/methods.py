"""Choosing the solver for a run."""

from collections.abc import Sequence

from fastgd.solvers.annealed import annealed
from fastgd.solvers.batch import batch
from fastgd.solvers.divergence import LossGuard, raise_divergence, stable_rate
from fastgd.solvers.driver import Watcher, descend
from fastgd.solvers.run import Run
from fastgd.solvers.small import small_table
from fastgd.solvers.state import Epochs, Estimate, Solver, State
from fastgd.solvers.textbook import Textbook


def finish(run: Run, watchers: Sequence[Watcher] = ()) -> Estimate | None:
    """Advance its state to the end, as `descend` does."""
    plan, guard = run.plan, None

    def diverged(state: State) -> None:
        raise_divergence(state, stable_rate(run.problem, plan.batch_size))

    if plan.learning_rate != "auto":
        textbook = Textbook(run, plan.learning_rate)
        solver: Solver = textbook.epochs() if plan.tol is None else textbook.with_gaps()
        guard = LossGuard(run.problem, run.state.params, diverged)
    elif plan.batch_size is None and (whole_run := small_table(run)):
        solver = iter([whole_run])
    elif plan.batch_size is None:
        solver = map(Epochs.of, batch(run.hessians, run.rule, run.state.params))
    else:
        solver = map(Epochs.of, annealed(run))
    return descend(solver, run.rule, plan, run.state, guard, watchers, run.path)
