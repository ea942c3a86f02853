"""The passes that standard errors need."""

from dataclasses import dataclass, field, fields
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from fastgd.blocks.base import Block
from fastgd.blocks.expansion import Expansion
from fastgd.losses import Loss

_NOTHING = partial(np.empty, 0)


class Expected(Expansion):
    """With the curvature that each row would have if its target were its prediction: Fisher's."""

    def _at(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        scores = block.scores_at(self.point, self.centre, with_offset=True)
        return scores, self._curvatures(scores, self.loss.predict(scores))


@dataclass
class Information:
    """Sums over the rows. What was not asked for is empty."""

    gradient: np.ndarray
    """As `Block.gradient`."""
    n_rows: int
    """Of those that have weight."""
    pearson: np.ndarray = field(default_factory=_NOTHING)
    """Each target's squared errors, over the variances that the loss implies."""
    hessian: np.ndarray = field(default_factory=_NOTHING)
    expected: np.ndarray = field(default_factory=_NOTHING)
    spread: np.ndarray = field(default_factory=_NOTHING)
    """For each target, the products of the rows' gradients with themselves."""

    def __add__(self, other: "Information") -> "Information":
        return Information(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


@dataclass(frozen=True, eq=False)
class Survey:
    """One pass. Of the Hessians and the spread, it takes only those that it is given or asked."""

    loss: Loss
    point: np.ndarray
    centre: np.ndarray | None
    observed: Expansion | None
    expected: Expansion | None
    with_pearson: bool
    with_spread: bool

    def sums(self, block: Block) -> Information:
        n_rows = block.n_rows if block.weights is None else int(np.count_nonzero(block.weights))
        sums = Information(block.gradient(self.loss, self.point, self.centre), n_rows)
        if self.observed:
            sums.hessian = self.observed.hessian(block)
        if self.expected:
            sums.expected = self.expected.hessian(block)
        if self.loss.is_squared:
            sums.pearson = sums.gradient[:, -1]
        elif self.with_pearson:
            scores, slopes = self._slopes(block)
            curvatures = self.loss.curvature(scores, self.loss.predict(scores))
            sums.pearson = np.array([block.weighted_sum(slopes * slopes / (2 * curvatures))])
        if self.with_spread:
            by_target = self._slopes(block)[1].reshape(block.n_targets, -1, block.n_rows)
            sums.spread = np.array([self._spread(block, slopes) for slopes in by_target])
        return sums

    def _slopes(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and the loss's derivatives by them."""
        scores = block.scores_at(self.point, self.centre, with_offset=True)
        y = block.targets if self.loss.is_squared else block.target
        return scores, self.loss.value_and_derivative(scores, y)[1]

    def _spread(self, block: Block, slopes: np.ndarray) -> np.ndarray:
        """The first of several classes is left at zero, as the others stand against it."""
        k, size = len(slopes), block.n_columns + 1
        spread, weights = (
            np.zeros((k, size, k, size)),
            1 if block.weights is None else block.weights,
        )
        for a, b in combinations_with_replacement(range(k > 1, k), 2):
            factors = slopes[a] * slopes[b] * weights
            products = block.reweighted(factors if a == b else factors.clip(0)).products(
                self.centre
            )
            if a != b:  # weights cannot be negative
                products -= block.reweighted((-factors).clip(0)).products(self.centre)
            spread[a, :, b] = spread[b, :, a] = products
        return spread.reshape(k * size, k * size)

    def spread_along(self, directions: np.ndarray, block: Block) -> np.ndarray:
        """`direction·spread·direction` by target, with no matrix and none of its rounding."""
        slopes = self._slopes(block)[1] * (1 if block.weights is None else block.weights)
        slopes = slopes.reshape(block.n_targets, -1, block.n_rows)
        moves = (block.scores_at(direction, self.centre) for direction in directions)
        return np.array([((slopes * each).sum(axis=1) ** 2).sum(axis=1) for each in moves]).T
