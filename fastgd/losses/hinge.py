"""Losses for targets of −1 and 1, which ask each score to clear a margin on its target's side."""

from dataclasses import dataclass

import numpy as np

from fastgd.kernels.elementwise import Values, clamp, sign, sqrt
from fastgd.losses.base import Baseline, Loss


@dataclass(frozen=True)
class _Margin(Loss):
    def reach(self, score: np.ndarray, y: np.ndarray, score_scale: float) -> np.ndarray:
        return np.maximum(np.abs(score - y), score_scale)

    def baseline(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Baseline:
        """Half a row stands in for an absent class."""
        mean = float(y @ weights / weights.sum())
        constant = np.array([np.sign(mean) if self.has_corner else mean])
        loss = self.value_and_derivative(constant[0] + offset[0], y)[0] @ weights / weights.sum()
        loss = max(float(loss), 0.5 / len(y))
        return Baseline(constant, loss, loss / 2, 1.0)


@dataclass(frozen=True)
class Hinge(_Margin):
    """That of a support vector machine or, with a `margin` of 0, of the perceptron."""

    margin: float = 1.0

    least_damping, has_corner = 1e-6, True

    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        shortfall = self.margin - y * score
        return clamp(shortfall, 0.0, np.inf), 0 - y * clamp(sign(shortfall) + 1, 0.0, 1.0)

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.zeros_like(score)

    def smoothed(self, width: float) -> Loss:
        return RoundedHinge(self.margin, width)


@dataclass(frozen=True)
class RoundedHinge(_Margin):
    """A hyperbola in place of the corner, as for quantiles."""

    margin: float
    width: float

    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        shortfall = self.margin - y * score
        size = sqrt(shortfall * shortfall + self.width * self.width)
        # On the safe side, size + shortfall would cancel.
        excess = self.width * self.width / (size + shortfall * sign(shortfall))
        value = 0.5 * excess + clamp(shortfall, 0.0, np.inf)
        return value, 0 - y * value / size

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        squares = (self.margin - y * score) ** 2 + self.width**2
        return 0.5 * self.width**2 / (squares * np.sqrt(squares))


@dataclass(frozen=True)
class SquaredHinge(_Margin):
    """The squared shortfall up to `delta`, and linear beyond. At 2 it is the modified Huber."""

    delta: float = np.inf

    least_damping = 1e-6

    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        shortfall = 1 - y * score
        capped = clamp(shortfall, 0.0, self.delta)
        return capped * (shortfall + shortfall - capped), -2 * y * capped

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        shortfall = 1 - y * score
        return 2.0 * ((shortfall >= 0) & (shortfall <= self.delta))
