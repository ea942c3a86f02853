from dataclasses import dataclass
from numbers import Real

import numpy as np

from fastgd.kernels.elementwise import Values, sign, sqrt
from fastgd.losses.base import Loss
from fastgd.losses.robust import RobustLoss, weighted_quantile


@dataclass(frozen=True)
class Quantile(RobustLoss):
    """The pinball loss, whose best prediction has a share `q` of the targets below it."""

    q: float

    metric = "pinball loss"
    has_corner = True

    def __post_init__(self) -> None:
        if not (isinstance(self.q, Real) and 0 < self.q < 1):
            raise ValueError(f"a quantile must be between 0 and 1; got {self.q!r}")

    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        slope = 0.5 * sign(score - y) + (0.5 - self.q)
        return slope * (score - y), slope

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.zeros_like(score)

    def best_constant(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return np.array([weighted_quantile(y - offset[0], weights, self.q)])

    def smoothed(self, width: float) -> Loss:
        return RoundedQuantile(self.q, width)


@dataclass(frozen=True)
class RoundedQuantile(RobustLoss):
    """A hyperbola in place of the corner. Its curvature never vanishes, which suits Newton."""

    q: float
    width: float

    least_damping = 0.0

    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        error = score - y
        size = sqrt(error * error + self.width * self.width)
        return 0.5 * size + (0.5 - self.q) * error, 0.5 * error / size + (0.5 - self.q)

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        squares = (score - y) ** 2 + self.width**2
        return 0.5 * self.width**2 / (squares * np.sqrt(squares))
