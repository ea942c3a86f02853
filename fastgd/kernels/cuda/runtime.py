"""The one place that imports Numba's CUDA support."""

import types
from collections.abc import Callable
from typing import Any, TypeAlias

from numba import config, cuda

from fastgd.kernels import elementwise

__all__ = ["cuda"]

DeviceArray: TypeAlias = Any
"""An array on the GPU. The simulator and the driver have no class in common for it."""

IS_SIMULATED = bool(config.ENABLE_CUDASIM)
# The simulator starts a Python thread for each GPU thread, so its blocks are small.
SIDE = 4 if IS_SIMULATED else 16
THREADS = SIDE * SIDE


@cuda.jit(device=True)
def _clamp(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


# The CPU kernels' own formula, with its helper swapped for the GPU's.
soft_threshold: Callable[[float, float], float] = cuda.jit(device=True)(
    types.FunctionType(elementwise.soft_threshold.__code__, {"clamp": _clamp})
)
