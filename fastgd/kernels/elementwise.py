"""What losses and penalties are written in. Each takes a number, a vector or a NumPy array."""

from typing import Protocol

from fastgd.kernels.compiling import compiled_as, inlined
from fastgd.kernels.exp_log import exp, log, log1p, sqrt
from fastgd.kernels.simd import Values, clamp, nan_unless_zero, sign

__all__ = [
    "Values",
    "clamp",
    "exp",
    "log",
    "log1p",
    "nan_unless_zero",
    "sign",
    "soft_threshold",
    "sqrt",
]


class CompiledLoss(Protocol):
    """A named tuple of a loss's numbers, whose class holds its formula: see `Loss.compiled`."""

    is_costly: bool

    def formula(self, score: Values, y: Values) -> tuple[Values, Values]: ...


@compiled_as(lambda loss, *_: loss.instance_class.formula)
def value_and_derivative(loss: CompiledLoss, score: Values, y: Values) -> tuple[Values, Values]:
    """The loss of a row, and its derivative by the score. Only the loss in use is compiled."""
    return loss.formula(score, y)


@compiled_as(lambda kind: (lambda _: True) if kind.instance_class.is_costly else lambda _: False)
def is_costly(loss: CompiledLoss) -> bool:
    """Whether its formula takes as long as reading a short row."""
    return loss.is_costly


@inlined
def soft_threshold(value: Values, amount: Values | float) -> Values:
    """Move towards zero by `amount`, and stop there: the proximal step of the l1 penalty."""
    return value - clamp(value, 0 - amount, amount)
