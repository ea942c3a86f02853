"""The one loop that runs every method."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from fastgd.descent.state import Method, Plan, State, StopReason

Watcher = Callable[[State], StopReason | None]


class Guard(Protocol):
    """Raises if a run has diverged."""

    def check(self, state: State, n_new: int) -> None:
        """After `n_new` more epochs."""

    def check_result(self, state: State) -> None:
        """At the end."""


def descend(
    method: Method,
    plan: Plan,
    state: State,
    guard: Guard | None = None,
    watchers: Sequence[Watcher] = (),
) -> None:
    """Advance `state` until the method, a watcher or the epoch limit ends the run."""
    while state.stop_reason is None:
        with np.errstate(all="ignore"):  # overflow is for the guard to report
            epochs = next(method)
            state.loss_history += (epochs.losses.sum(axis=1) / epochs.losses.shape[1]).tolist()
        state.params = epochs.params[-1]
        state.loss = state.loss_history[-1] if epochs.loss_is_exact else None
        if guard is not None:
            guard.check(state, len(epochs.losses))
        if state.path is not None and plan.batch_size is None:
            for params in epochs.params:
                state.path.add(params)
        if plan.tol is not None and epochs.stop is not None:
            state.stop_reason = epochs.stop
        elif state.n_epochs >= plan.n_epochs:
            state.stop_reason = "max_epochs"
        for watch in watchers:
            reason = watch(state)
            if reason is not None and state.stop_reason in (None, "max_epochs"):
                state.stop_reason = reason
    if guard is not None:
        guard.check_result(state)
