"""What every stream keeps, and how old rows fade."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastgd.arrays import Matrix
from fastgd.kernels.stream import CURVED, WEIGHT
from fastgd.losses import Loss
from fastgd.losses.robust import RobustLoss
from fastgd.solvers.prior import CLASS_CURVATURE, RowCount, Shares
from fastgd.sources.sampling import Sampler

_MOST_GROWTH = 200  # doublings of a row's weight, after which all weights are scaled back


class StreamRule(NamedTuple):
    loss: Loss
    l2: float
    l1: float
    prior: Shares | None
    """In place of those two."""
    fit_intercept: bool
    has_classes: bool
    half_life: float | None
    n_threads: int

    @property
    def follows_errors(self) -> bool:
        """Whether the loss's curvature depends on how large errors typically are."""
        return isinstance(self.loss, RobustLoss)


class Chunk(NamedTuple):
    """Rows that have been checked, and are finite; and the order in which to step over them."""

    X: Matrix
    y: np.ndarray
    weights: np.ndarray | None
    sampler: Sampler | None


def fading(n_rows: int, half_life: float) -> np.ndarray:
    """Each row's weight, beside the last one's."""
    return np.exp2(np.arange(1 - n_rows, 1) / half_life)


@dataclass
class Stream(ABC):
    params: np.ndarray
    """The coefficients, then the intercept. `solved` brings them up to date."""
    anchor: np.ndarray | None = None
    """Parameters that the user gave it to start from."""
    totals: np.ndarray = field(default_factory=lambda: np.zeros(4))
    """As `kernels.stream` lists them."""
    count: RowCount = field(default_factory=RowCount)
    doublings: float = 0.0
    """Old rows fade because new ones weigh more: 2 to this power."""

    @abstractmethod
    def _absorb(self, chunk: Chunk, rule: StreamRule) -> None: ...

    @abstractmethod
    def _scale_weights(self, factor: float) -> None: ...

    def solved(self, rule: StreamRule) -> np.ndarray:
        return self.params

    def add(self, chunk: Chunk, rule: StreamRule, plain_weight: float) -> None:
        """`plain_weight` is the chunk's, before any weights of classes."""
        self.count.add(n := len(chunk.y), chunk.weights, plain_weight)
        if rule.half_life is not None:
            self.doublings += n / rule.half_life
        if self.doublings > _MOST_GROWTH:
            self.totals[[CURVED, WEIGHT]] *= (factor := 2.0**-self.doublings)
            self._scale_weights(factor)
            self.doublings = 0.0
        if rule.half_life is not None or self.doublings:
            growth = 2.0**self.doublings * fading(n, rule.half_life or np.inf)
            chunk = chunk._replace(weights=growth * (1 if chunk.weights is None else chunk.weights))
        self._absorb(chunk, rule)

    @property
    def _row_weight(self) -> float:
        """That of one new row."""
        return self.count.unit * 2.0**self.doublings

    def _typical_curvature(self, rule: StreamRule) -> float:
        curved, weight = self.totals[:2].tolist()
        return CLASS_CURVATURE if rule.has_classes else curved / weight if curved else 1.0
