"""The one loop that runs every solver."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from fastgd.solvers.state import Epochs, Estimate, Path, Plan, Solver, State, StopReason
from fastgd.solvers.stopping import StoppingRule

Watcher = Callable[[State], StopReason | None]


class Guard(Protocol):
    """Raises if a run has diverged."""

    def check(self, state: State, n_new: int) -> None:
        """After `n_new` more epochs."""

    def check_result(self, state: State) -> None:
        """At the end."""


def descend(
    solver: Solver,
    rule: StoppingRule,
    plan: Plan,
    state: State,
    guard: Guard | None = None,
    watchers: Sequence[Watcher] = (),
    path: Path | None = None,
) -> Estimate | None:
    """Advance `state` until the rule, the solver, a watcher or the epoch limit ends the run.

    Returns the solver's last estimate, if it made one.
    """
    last: Epochs | None = None
    while state.stop_reason is None:
        with np.errstate(all="ignore"):  # overflow is for the guard to report
            # With no tolerance every epoch is made, even if the solver stands still.
            if (epochs := next(solver, last if plan.tol is None else None)) is None:
                state.stop_reason = "plateau"
                break
            last, estimate = epochs, epochs.last
            state.loss_history += (epochs.losses.sum(axis=1) / epochs.losses.shape[1]).tolist()
            has_converged = plan.tol is not None and estimate is not None and rule.is_met(estimate)
        state.params = epochs.params[-1]
        state.loss = (
            float(estimate.loss.sum()) / len(estimate.loss)
            if estimate and estimate.loss_is_exact
            else None
        )
        n_before = state.n_epochs - len(epochs.losses)
        try:
            if guard is not None:
                guard.check(state, len(epochs.losses))
        finally:  # the guard forgets any epochs after the one that diverged
            made = epochs.params[: max(1, state.n_epochs - n_before)]
            state.params = made[-1]
            if path is not None and plan.batch_size is None:  # smaller steps record themselves
                for params in made:
                    path.add(params)
        if has_converged or state.n_epochs >= plan.n_epochs:
            state.stop_reason = "converged" if has_converged else "max_epochs"
        for watch in watchers:
            reason = watch(state)
            if reason is not None and state.stop_reason in (None, "max_epochs"):
                state.stop_reason = reason
    if guard is not None:
        guard.check_result(state)
    return last.last if last else None
