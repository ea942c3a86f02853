"""Things that look at a run after each epoch, and may stop it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fastgd.descent.driver import Watcher
from fastgd.descent.state import State, StopReason
from fastgd.sources.base import Source

PATIENCE = 10


class Validation:
    """Records the loss on held-out rows, and remembers the epoch where it was least."""

    def __init__(self, held_out: Source, patience: int | None) -> None:
        self._held_out, self._patience = held_out, patience
        self._least, self._best_epoch = np.inf, 0
        self._best_params: np.ndarray | None = None

    def __call__(self, state: State) -> StopReason | None:
        loss = float(self._held_out.gradient(state.params)[0].mean())
        state.validation_history.append(loss)
        if loss < self._least:
            self._least, self._best_epoch, self._best_params = loss, state.n_epochs, state.params
        return "validation" if state.n_epochs - self._best_epoch == self._patience else None

    def restore_best(self, state: State) -> None:
        if self._best_params is not None and self._best_epoch < state.n_epochs:
            state.params, state.loss = self._best_params, None
            if state.stop_reason == "converged":  # but these are not the optimum's parameters
                state.stop_reason = "validation"


@contextmanager
def progress_bar(n_epochs: int) -> Iterator[Watcher]:
    """A bar on standard error."""
    from tqdm import tqdm

    with tqdm(total=n_epochs, unit="epoch", file=sys.stderr) as bar:

        def update(state: State) -> None:
            bar.set_postfix_str(f"loss {state.loss_history[-1]:.6g}", refresh=False)
            if state.stop_reason is not None:
                bar.total = state.n_epochs
            bar.update(state.n_epochs - bar.n)

        yield update
