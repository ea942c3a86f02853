"""Things that look at a run after each epoch, and may stop it."""

import numpy as np

from fastgd.descent.driver import Watcher
from fastgd.descent.state import State, StopReason
from fastgd.progress import Progress
from fastgd.sources.base import Source

PATIENCE = 10


class Validation:
    """Records the loss on held-out rows, and remembers the epoch where it was least."""

    def __init__(self, held_out: Source, patience: int | None) -> None:
        self._held_out, self._patience = held_out, patience

    def __call__(self, state: State) -> StopReason | None:
        history, memory = state.validation_history, state.memory
        history.append(float(self._held_out.gradient(state.params)[0].mean()))
        if "best_epoch" not in memory or history[-1] < history[memory["best_epoch"] - 1]:
            memory.update(best_epoch=state.n_epochs, best_params=state.params)
        return "validation" if state.n_epochs - memory["best_epoch"] == self._patience else None

    def restore_best(self, state: State) -> None:
        if state.memory["best_epoch"] < state.n_epochs:
            state.params, state.loss = np.array(state.memory["best_params"]), None
            if state.stop_reason == "converged":  # but these are not the optimum's parameters
                state.stop_reason = "validation"


def show_epochs(progress: Progress) -> Watcher:
    def update(state: State) -> None:
        if state.stop_reason is not None:
            progress.total = state.n_epochs
        progress.update(state.n_epochs, f"loss {state.loss_history[-1]:.6g}")

    return update
