"""Deviances with a log link, for counts and amounts: a score η predicts a mean of exp(η)."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from fastgd.kernels.elementwise import Values, clamp, exp, log
from fastgd.losses.base import Loss

# No mean is this far from 1, and the square of its exp still fits a float. A loss goes no higher.
_HIGHEST = 300.0


@dataclass(frozen=True)
class _Deviance(Loss):
    domain = "zero or more"
    has_link = can_separate = True

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y < np.inf)

    def predict(self, score: np.ndarray) -> np.ndarray:
        return _exp(score)

    def best_constant(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        total = y @ weights or weights.mean() / 2  # half a count stands in for none
        return np.log(total / (_exp(offset) @ weights))


def _exp(score: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(score, _HIGHEST))


@dataclass(frozen=True)
class Poisson(_Deviance):
    """For counts, whose variance is in step with their mean."""

    metric = "Poisson deviance"

    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        error = exp(clamp(score, -np.inf, _HIGHEST)) - y
        return 2 * (y * (log(y) - score) + error), 2 * error

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * _exp(score)


@dataclass(frozen=True)
class Gamma(_Deviance):
    """For amounts above zero, whose spread is in step with their mean."""

    metric = "Gamma deviance"
    domain = "above zero"
    can_separate = False

    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        excess = y * exp(clamp(0 - score, -np.inf, _HIGHEST)) - 1
        return 2 * (score - log(y) + excess), -2 * excess

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * y * _exp(-score)

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y > 0) & (y < np.inf)


@dataclass(frozen=True)
class Tweedie(_Deviance):
    """For amounts that are often zero. Their variance grows as their mean to this `power`.

    A power of 1 is Poisson, and 2 is Gamma.
    """

    power: float

    metric = "Tweedie deviance"

    def __post_init__(self) -> None:
        if not (isinstance(self.power, Real) and 1 <= self.power <= 2):
            raise ValueError(
                "Tweedie's power must be from 1 to 2, as otherwise its deviance is not convex; "
                f"got {self.power!r}"
            )

    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        up, down = 2 - self.power, self.power - 1
        rising = exp(clamp(up * score, -np.inf, _HIGHEST))
        falling = y * exp(clamp(-down * score, -np.inf, _HIGHEST))
        least = y * exp(-down * log(y)) * (1 / (up * down))
        # 0·score keeps an infinite score, and so an infinite x, from passing for a finite loss.
        value = rising * (1 / up) + falling * (1 / down) - least + 0 * score
        return 2 * value, 2 * (rising - falling)

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        up, down = 2 - self.power, self.power - 1
        return 2 * (up * _exp(up * score) + down * y * _exp(-down * score))
