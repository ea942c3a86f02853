from dataclasses import dataclass

import numpy as np

from fastgd.kernels.elementwise import Values, clamp, exp, log1p, nan_unless_zero, sign
from fastgd.losses.base import Loss


@dataclass(frozen=True)
class Logistic(Loss):
    """The log loss of two classes. y is the second one's share, and a score is its log odds."""

    metric = "log loss"
    domain = "a label, or a share between 0 and 1"
    has_link = can_separate = True

    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        side = sign(score)
        odds, miss = exp(0 - side * score), 0.5 * side + 0.5 - y  # of the less likely class
        value = nan_unless_zero(y - clamp(y, 0.0, 1.0), log1p(odds) + miss * score)
        return value, miss - side * odds / (1 + odds)

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        odds = np.exp(-np.abs(score))
        return odds / (1 + odds) ** 2

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= 1)

    def predict(self, score: np.ndarray) -> np.ndarray:
        """Each class's probability."""
        odds = np.exp(-np.abs(score[0]))
        less, more, is_second = odds / (1 + odds), 1 / (1 + odds), score[0] > 0
        return np.array([np.where(is_second, less, more), np.where(is_second, more, less)])

    def best_constant(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        total, half_a_row = weights.sum(), 0.5 / len(y)  # which stands in for an absent class
        first, second = (float(each @ weights / total) or half_a_row for each in (1 - y, y))
        return np.log(second / first) - offset @ weights / total
