"""BLAS on one thread: its rounding depends on the count, and its idle threads slow the kernels."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_UNTHREADED_ORDER = 64  # BLAS starts no threads for matrices this small
_UNTHREADED_LENGTH = 4096  # nor for vectors this short


class _Limit:
    """The limit is process-wide, so the first thread in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.restore: Callable[[], None] = lambda: None


_limit = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Limit.__init__(_limit))


@cache
def _libraries() -> "ThreadpoolController":
    import scipy.linalg  # noqa: F401  (its own BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas(order: int) -> Iterator[None]:
    """Wrap work on matrices with up to `order` rows or columns."""
    if order <= _UNTHREADED_ORDER:
        yield
        return
    with _limit.lock:
        if _limit.holders == 0:
            _limit.restore = _libraries().limit(limits=1).restore_original_limits
        _limit.holders += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.holders -= 1
            if _limit.holders == 0:
                _limit.restore()


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`."""
    order = max(a.shape + b.shape)
    if order <= _UNTHREADED_ORDER:
        return a @ b
    with serial_blas(order):
        return a @ b


def dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Dot products along the last axis."""
    is_short = a.shape[-1] < _UNTHREADED_LENGTH
    return np.vecdot(a, b) if is_short else np.einsum("...j,...j->...", a, b)
