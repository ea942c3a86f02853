"""The losses' own formulas on the GPU, with its versions of the functions that they call."""

import math
import sys
import types
from collections.abc import Callable
from functools import cache
from typing import Any

from fastgd.kernels import elementwise
from fastgd.kernels.cuda.runtime import IS_SIMULATED, on_device
from fastgd.kernels.elementwise import CompiledLoss

_SMALLEST, _LARGEST_POWER = sys.float_info.min, math.log(sys.float_info.max)


@on_device
def clamp(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


def _sign(value: float) -> float:
    return -1.0 if value < 0 else 1.0 if value > 0 else value


def _nan_unless_zero(flag: float, value: float) -> float:
    return value if flag == 0 else math.nan


def _exp(x: float) -> float:
    return math.inf if x > _LARGEST_POWER else math.exp(x)


def _log(x: float) -> float:
    return math.log(_SMALLEST if x < _SMALLEST else x)


def _log1p(x: float) -> float:
    return math.log1p(x)


def _sqrt(x: float) -> float:
    return math.sqrt(x)


_OWN: dict[object, Callable[..., float]] = {
    elementwise.clamp: clamp,
    elementwise.sign: on_device(_sign),
    elementwise.nan_unless_zero: on_device(_nan_unless_zero),
    elementwise.exp: on_device(_exp),
    elementwise.log: on_device(_log),
    elementwise.log1p: on_device(_log1p),
    elementwise.sqrt: on_device(_sqrt),
}


@cache
def _translated(function: types.FunctionType) -> types.FunctionType:
    names = {
        name: _OWN.get(value, value) if isinstance(value, types.FunctionType) else value
        for name, value in function.__globals__.items()
    }
    return types.FunctionType(function.__code__, names, closure=function.__closure__)


soft_threshold = _OWN[elementwise.soft_threshold] = on_device(
    _translated(elementwise.soft_threshold)
)


def value_and_derivative(loss: CompiledLoss, score: float, y: float) -> tuple[float, float]:
    return _translated(type(loss).formula)(loss, score, y)


if not IS_SIMULATED:
    from numba.cuda.extending import overload

    @overload(value_and_derivative, target="cuda", strict=False)
    def _of_that_loss(loss: Any, *_: object) -> object:
        return _translated(loss.instance_class.formula)
