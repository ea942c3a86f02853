from dataclasses import dataclass

import numpy as np

from fastgd.kernels.elementwise import Values, sign, soft_threshold
from fastgd.losses.base import Loss
from fastgd.losses.huber import Huber
from fastgd.losses.robust import RobustLoss


@dataclass(frozen=True)
class EpsilonInsensitive(RobustLoss):
    """The absolute error beyond `epsilon`."""

    epsilon: float

    has_corner = True

    @property
    def zone(self) -> float:
        return self.epsilon

    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        error = soft_threshold(score - y, self.epsilon)
        return error * sign(error), sign(error)

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.zeros_like(score)

    def smoothed(self, width: float) -> Loss:
        return Huber(width, self.epsilon, 0.5 / width)
