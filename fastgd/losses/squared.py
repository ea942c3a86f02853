from dataclasses import dataclass

import numpy as np

from fastgd.kernels.elementwise import Values
from fastgd.losses.base import Loss


@dataclass(frozen=True)
class Squared(Loss):
    """The squared error."""

    metric = "MSE"
    is_squared = True

    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        error = score - y
        return error * error, error + error

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.full_like(score, 2)


def r_squared(mse: float, variance: float) -> float:
    """A constant target scores 1 if it is matched and 0 if not, as in scikit-learn."""
    return float(1 - mse / variance if variance > 0 else mse == 0)
