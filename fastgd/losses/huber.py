from dataclasses import dataclass

import numpy as np

from fastgd.kernels.elementwise import Values, clamp, soft_threshold
from fastgd.losses.base import Loss


@dataclass(frozen=True)
class Huber(Loss):
    """`scale` times the squared error up to `delta`, and linear beyond.

    Errors within `epsilon` of zero are free, and others count from there.
    """

    delta: float
    epsilon: float = 0.0
    scale: float = 1.0

    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        error = soft_threshold(score - y, self.epsilon)
        capped = clamp(error, -self.delta, self.delta)
        return self.scale * capped * (error + error - capped), 2 * self.scale * capped

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        excess = np.abs(score - y) - self.epsilon
        return 2 * self.scale * ((excess >= 0) & (excess <= self.delta))

    def smoothed(self, width: float) -> Loss:
        """Beside errors far larger than `delta`, the curved part acts as a corner."""
        if width <= self.delta:
            return self
        wider = self.delta + width
        return Huber(wider, self.epsilon, self.scale * self.delta / wider)
