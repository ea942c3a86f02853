"""The one place that imports Numba's CUDA support."""

import types
from typing import Any

from numba import config, cuda

from fastgd.kernels import losses

__all__ = ["cuda"]

IS_SIMULATED = bool(config.ENABLE_CUDASIM)
# The simulator starts a Python thread for each GPU thread, so its blocks are small.
SIDE = 4 if IS_SIMULATED else 16
THREADS = SIDE * SIDE


@cuda.jit(device=True)
def _clamp(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


def _on_device(function: Any, **helpers: Any) -> Any:
    """A scalar function of the CPU kernels, with its helpers swapped for the GPU's."""
    return cuda.jit(device=True)(types.FunctionType(function.__code__, helpers))


soft_threshold = _on_device(losses.soft_threshold, clamp=_clamp)
value_and_slope = _on_device(losses.value_and_slope, clamp=_clamp, soft_threshold=soft_threshold)
