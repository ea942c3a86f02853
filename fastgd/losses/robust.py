"""What the losses that grow only in step with the error have in common."""

from dataclasses import dataclass

import numpy as np

from fastgd.losses.base import Baseline, Loss

_FAR = 20  # times the median error: the most that a row counts for in the scale of tolerances


def weighted_quantile(values: np.ndarray, weights: np.ndarray, q: float) -> float:
    return float(np.quantile(values, q, weights=weights, method="inverted_cdf"))


def typical_size(errors: np.ndarray, weights: np.ndarray) -> float:
    """The median size of those that are not zero, or 1 if all are."""
    counts = (errors != 0) & (weights > 0)
    return weighted_quantile(np.abs(errors[counts]), weights[counts], 0.5) if counts.any() else 1.0


@dataclass(frozen=True)
class RobustLoss(Loss):
    """A function of the error alone. Outliers must not set its scales either."""

    least_damping = 1e-6

    @property
    def zone(self) -> float:
        """The error from which it is straight. No smaller one is an outlier."""
        return 0.0

    def reach(self, score: np.ndarray, y: np.ndarray, score_scale: float) -> np.ndarray:
        return np.maximum(np.abs(score - y), score_scale)

    def best_constant(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return np.array([weighted_quantile(y - offset[0], weights, 0.5)])

    def baseline(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Baseline:
        constant, shares = self.best_constant(y, weights, offset), weights / weights.sum()
        errors = constant + offset[0] - y
        largest, zeros = float(np.abs(errors[weights > 0]).max()), np.zeros(len(y))
        scale = max(typical_size(errors, weights), min(self.zone, largest))
        values, slopes = self.value_and_derivative(errors.clip(-_FAR * scale, _FAR * scale), zeros)
        loss, energy = float(values @ shares), float(slopes**2 @ shares)
        # A corner has no curvature to speak of. This is that of a parabola with such slopes.
        return Baseline(constant, loss, energy / loss / 4 if loss * energy else 1 / scale, scale)
