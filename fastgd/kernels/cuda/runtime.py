"""The one place that imports Numba's CUDA support, and how its kernels are compiled and cached."""

import hashlib
import types
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba_cuda  # noqa: F401  (without it, Numba's own older `cuda` would be imported)
import numpy as np
from numba import config, cuda

from fastgd.kernels.compiling import source_of

__all__ = ["cuda"]

type DeviceArray = Any
"""An array on the GPU. The simulator and the driver have no class in common for it."""

IS_SIMULATED = bool(config.ENABLE_CUDASIM)
# The simulator starts a Python thread for each GPU thread, so its blocks are small.
SIDE = 4 if IS_SIMULATED else 16
THREADS = SIDE * SIDE

# An index that has been cast to one of these needs no test for a negative value.
uint32: Callable[[Any], Any] = np.uint32
uint64: Callable[[Any], Any] = np.uint64


def on_device[F: Callable[..., Any]](function: F) -> F:
    """A helper for kernels."""
    return cuda.jit(device=True)(function)


@cache
def compiled(kernel: types.FunctionType, formula: Callable[..., object] | None = None) -> Any:
    """Cached on disk. Numba notices edits to the kernel's own file only, so its name has a hash."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    digest = hashlib.sha256(repr((sources, formula and source_of(formula))).encode())
    copy = types.FunctionType(kernel.__code__, kernel.__globals__)
    copy.__qualname__ += f"_{digest.hexdigest()[:16]}"
    with suppress(RuntimeError):  # there is no folder to write to
        return cuda.jit(cache=True)(copy)
    return cuda.jit(copy)
