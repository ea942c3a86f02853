"""BLAS on one thread: its rounding depends on the count, and its idle threads slow the kernels."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

_UNTHREADED_ORDER = 64  # BLAS starts no threads for matrices this small


class _Limit:
    """The limit is process-wide, so the first thread in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limiter: Any = None


_limit = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Limit.__init__(_limit))


@cache
def _libraries() -> Any:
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
            _limit.limiter = _libraries().limit(limits=1)
        _limit.holders += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.holders -= 1
            if _limit.holders == 0:
                _limit.limiter.restore_original_limits()


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`."""
    order = max(*a.shape, *b.shape)
    if order <= _UNTHREADED_ORDER:
        return a @ b
    with serial_blas(order):
        return a @ b


def dots(a: np.ndarray, b: np.ndarray) -> Any:
    """Dot products along the last axis."""
    return np.vecdot(a, b) if a.shape[-1] < 4096 else np.einsum("...j,...j->...", a, b)
