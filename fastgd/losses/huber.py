from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from fastgd.kernels.elementwise import Values, clamp, soft_threshold
from fastgd.losses.base import Loss
from fastgd.losses.robust import RobustLoss


@dataclass(frozen=True)
class Huber(RobustLoss):
    """`scale` times the squared error up to `delta`, and linear beyond.

    Errors within `epsilon` of zero are free, and others count from there.
    """

    delta: float
    epsilon: float = field(default=0.0, repr=False)
    scale: float = field(default=1.0, repr=False)

    metric = "Huber loss"

    def __post_init__(self) -> None:
        if not (isinstance(self.delta, Real) and self.delta > 0):
            raise ValueError(f"Huber's delta must be a number above zero; got {self.delta!r}")

    @property
    def zone(self) -> float:
        return self.epsilon + self.delta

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
