"""polars' threads do not survive a fork, and a child that waits for them waits for ever."""

import multiprocessing
import os
import threading
from functools import cache

_PATIENCE_SECONDS = 5  # a live pool answers in a millisecond, unless the machine is overloaded
_FIRST_PROCESS = os.getpid()


def require_live_polars() -> None:
    is_child = os.getpid() != _FIRST_PROCESS or multiprocessing.parent_process() is not None
    if is_child and not _polars_answers(os.getpid()).wait(_PATIENCE_SECONDS):
        raise RuntimeError(
            "polars cannot run in a process that was forked after it had started. Start processes "
            'with the "spawn" method instead: multiprocessing.get_context("spawn")'
        )


@cache
def _polars_answers(process: int) -> threading.Event:
    """Only a trial can tell, as a parent that merely imported polars has started no threads."""
    import polars as pl

    answered = threading.Event()

    def ask() -> None:
        pl.DataFrame({"a": [1.0], "b": [1]}).to_numpy()
        answered.set()

    threading.Thread(target=ask, daemon=True).start()
    return answered
