"""When threads may be used, and how many."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numba

_pool_lock = threading.Lock()


def _after_fork() -> None:
    global _pool_lock
    _pool_lock = threading.Lock()
    try:
        layer = numba.threading_layer()
    except ValueError:  # the parent never started one
        return
    if layer == "omp":  # it kills a forked child that enters it, so keep the pool busy for good
        _pool_lock.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def available() -> int:
    """Numba's thread count, capped by the container's CPU quota, which Numba ignores."""
    limit: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files)
            quota, period = map(int, text.split())
        except OSError, ValueError:
            continue
        if quota > 0:
            return min(limit, math.ceil(quota / period))
    return limit


@contextmanager
def pool(n_threads: int) -> Iterator[bool]:
    """Borrow Numba's thread pool. Yields False, without waiting, if it is in use.

    The workqueue layer aborts the process when two Python threads enter it at once.
    """
    lock = _pool_lock
    if not lock.acquire(blocking=False):
        yield False
        return
    try:
        before, wanted = numba.get_num_threads(), min(n_threads, available())
        if wanted == before:  # setting it twice costs as much as a small kernel
            yield True
            return
        numba.set_num_threads(wanted)
        try:
            yield True
        finally:
            numba.set_num_threads(before)
    finally:
        lock.release()


def mapped[A, R](function: Callable[[A], R], items: Sequence[A], n_threads: int) -> list[R]:
    """On Python threads, for work that lets go of the GIL, as kernels and BLAS do."""
    if min(n_threads, len(items)) <= 1:
        return [function(each) for each in items]
    with ThreadPoolExecutor(min(n_threads, available())) as pool:
        return list(pool.map(function, items))
