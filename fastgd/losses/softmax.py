from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fastgd.losses.base import Loss

_NEVER = -1e200  # an offset that leaves a class no probability at all


@dataclass(frozen=True)
class Softmax(Loss):
    """The log loss of three or more classes. y is a class's position, and each has a score.

    It has kernels of its own. Its `curvature` is the probabilities p, as a row's Hessian is
    `diag(p)·Σp − outer(p, p)`.
    """

    n_classes: int

    metric = "log loss"
    has_link = can_separate = True

    @property
    def n_scores(self) -> int:
        return self.n_classes

    def value_and_derivative(  # type: ignore[override]
        self, score: np.ndarray, y: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        shifted, is_own = score - score.max(axis=0), self._is_own(y)
        powers = np.exp(shifted)
        whole = powers.sum(axis=0)
        return np.log(whole) - np.where(is_own, shifted, 0).sum(axis=0), powers / whole - is_own

    def _is_own(self, y: np.ndarray) -> np.ndarray:
        return np.arange(self.n_classes)[:, None] == y

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.predict(score)

    def predict(self, score: np.ndarray) -> np.ndarray:
        """Each class's probability."""
        powers = np.exp(score - score.max(axis=0))
        return powers / powers.sum(axis=0)

    def best_constant(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        shares = np.bincount(y.astype(np.intp), weights, self.n_classes) / weights.sum()
        shares[shares == 0] = 0.5 / len(y)  # half a row stands in for an absent class
        return np.log(shares) - offset @ weights / weights.sum()

    def hessian_terms(self, curvature: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        axes = np.eye(self.n_classes)
        for a, b in combinations(range(self.n_classes), 2):
            yield axes[a] - axes[b], curvature[a] * curvature[b]

    def hessian_times(self, curvature: np.ndarray, moves: np.ndarray) -> np.ndarray:
        whole = curvature.sum(axis=0)
        for _ in range(
            2
        ):  # once leaves the rounding of a probability near 1, which may be all else
            moves = moves - np.einsum("ki,ki->i", curvature, moves) / whole
        return moves * curvature * whole

    def conjugate_gap(
        self, score: np.ndarray, y: np.ndarray, change: np.ndarray, curvature: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """It is a Kullback–Leibler divergence, which is at most the χ² one.

        A class is not asked for over half its probability, as those that run away ask for about
        all.
        """
        return change * change / np.where(curvature > 0, curvature, 1), np.maximum(
            -change - self.predict(score) / 2, 0
        )

    def without(
        self, is_dropped: np.ndarray, y: np.ndarray, weights: np.ndarray, offset: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        barred = _NEVER * (is_dropped & ~self._is_own(y))
        return weights, barred if offset is None else offset + barred

    def counts(self, score: np.ndarray) -> np.ndarray:
        return score > _NEVER / 2
