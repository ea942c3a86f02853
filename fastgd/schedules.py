"""Learning rates that decay. `t` is the number of updates made so far.

Any function `rate(t)` serves as a schedule too. These are faster, as they take arrays of `t`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

__all__ = ["Exponential", "InverseTime", "Power"]

LearningRate = float | Callable[[int], float]


@dataclass(frozen=True)
class _Decaying:
    rate: float
    decay: float

    def __post_init__(self) -> None:
        if not 0 < self.rate < math.inf:
            raise ValueError(f"a schedule's rate must be above zero, got {self.rate!r}")
        if not 0 <= self.decay < math.inf:
            raise ValueError(f"a schedule's decay must be zero or more, got {self.decay!r}")


class InverseTime(_Decaying):
    """`rate / (1 + decay·t)`."""

    def __call__[T: (float, np.ndarray)](self, t: T) -> T:
        return self.rate / (1 + self.decay * t)


class Power(_Decaying):
    """`rate / (1 + t)^decay`."""

    def __call__[T: (float, np.ndarray)](self, t: T) -> T:
        return self.rate * (1.0 + t) ** -self.decay


class Exponential(_Decaying):
    """`rate · exp(−decay·t)`."""

    def __call__[T: (float, np.ndarray)](self, t: T) -> T:
        return self.rate * np.exp(-self.decay * t)


def rates_for(learning_rate: LearningRate, first: int, count: int) -> np.ndarray:
    """The rates of `count` updates from update `first` on; just one, if they are all the same."""
    if not callable(learning_rate):
        return np.array([learning_rate], np.float64)
    if isinstance(learning_rate, _Decaying):
        return np.asarray(learning_rate(np.arange(first, first + count, dtype=np.float64)))
    rates = np.fromiter(map(learning_rate, range(first, first + count)), np.float64, count)
    valid = (rates >= 0) & (rates < np.inf)
    if not valid.all():
        t = int(valid.argmin())
        raise ValueError(
            f"the learning_rate schedule gave {rates[t]} at t={first + t}: "
            "rates must be finite, and zero or more"
        )
    return rates
