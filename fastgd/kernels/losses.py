"""Losses and penalties as functions of one value, or of a vector of them."""

from typing import Any, NamedTuple

from fastgd.kernels.compiling import inlined
from fastgd.kernels.simd import clamp


class Loss(NamedTuple):
    """The squared error, made flat within `dead_zone` of zero and linear `cap` beyond that.

    Kernels take None for the plain squared error.
    """

    dead_zone: float
    cap: float


@inlined
def soft_threshold(value: Any, amount: Any) -> Any:
    """Move towards zero by `amount`, and stop there."""
    return value - clamp(value, 0 - amount, amount)


@inlined
def value_and_slope(error: Any, weight: Any, loss: Loss | None) -> tuple[Any, Any]:
    """The weighted loss at an error, and half its derivative."""
    if loss is None:
        slope = weight * error
        return slope * error, slope
    excess = soft_threshold(error, loss.dead_zone)
    capped = clamp(excess, -loss.cap, loss.cap)
    slope = weight * capped
    return slope * (excess + excess - capped), slope
