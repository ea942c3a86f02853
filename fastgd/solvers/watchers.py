"""Things that look at a run after each epoch, and may stop it."""

from fastgd.progress import Progress
from fastgd.solvers.driver import Watcher
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import State, StopReason

PATIENCE = 10


class Validation:
    """Records the loss on held-out rows, and remembers the epoch where it was least."""

    def __init__(self, held_out: Problem, patience: int | None) -> None:
        self._held_out, self._patience = held_out, patience

    def __call__(self, state: State) -> StopReason | None:
        history, memory = state.validation_history, state.memory
        params = self._held_out.source.own_params(state.params)
        history.append(float(self._held_out.mean_loss(params).mean()))
        if memory.best_params is None or history[-1] < history[memory.best_epoch - 1]:
            memory.best_epoch, memory.best_params = state.n_epochs, state.params
        return "validation" if state.n_epochs - memory.best_epoch == self._patience else None


def restore_best(state: State) -> None:
    """After a run under `Validation`."""
    if state.memory.best_params is not None and state.memory.best_epoch < state.n_epochs:
        state.params, state.loss = state.memory.best_params, None
        if state.stop_reason == "converged":  # but these are not the optimum's parameters
            state.stop_reason = "validation"


def show_epochs(progress: Progress) -> Watcher:
    return lambda state: progress.end_epoch(
        state.n_epochs, f"loss {state.loss_history[-1]:.6g}", state.stop_reason is not None
    )
