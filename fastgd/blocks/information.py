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

    def curvatures(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return super().curvatures(scores, self.loss.predict(scores))


@dataclass
class Information:
    """Sums over the rows. What was not asked for is empty."""

    n_rows: int
    """Of those that have weight."""
    gradient: np.ndarray = field(default_factory=_NOTHING)
    """As `Block.gradient`."""
    pearson: np.ndarray = field(default_factory=_NOTHING)
    """The squared errors, over the variances that the loss implies."""
    hessian: np.ndarray = field(default_factory=_NOTHING)
    expected: np.ndarray = field(default_factory=_NOTHING)
    spread: np.ndarray = field(default_factory=_NOTHING)
    """For each target, the products of the rows' gradients with themselves."""

    def __add__(self, other: Information) -> Information:
        return Information(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


@dataclass(frozen=True, eq=False)
class Survey:
    """One pass. It takes only what it is given or asked."""

    loss: Loss
    point: np.ndarray
    centre: np.ndarray | None
    observed: Expansion | None
    expected: Expansion | None
    with_gradient: bool
    with_pearson: bool
    with_spread: bool

    def sums(self, block: Block) -> Information:
        n_rows = block.n_rows if block.weights is None else int(np.count_nonzero(block.weights))
        sums, loss, scores = Information(n_rows), self.loss, self._scores(block)
        if self.with_gradient:
            sums.gradient = block.gradient(loss, self.point, self.centre)
        if self.observed:
            sums.hessian = self.observed.hessian_given(scores[: loss.n_scores], block)
        if self.expected:
            sums.expected = self.expected.hessian_given(scores, block)
        if self.with_pearson:
            slopes, bends = (
                block.derivatives(loss, scores),
                loss.curvature(scores, loss.predict(scores)),
            )
            sums.pearson = np.array([block.weighted_sum(slopes * slopes / (2 * bends))])
        if self.with_spread:
            by_target = block.derivatives(loss, scores).reshape(block.n_targets, -1, block.n_rows)
            sums.spread = np.array([self._spread(block, slopes) for slopes in by_target])
        return sums

    def _scores(self, block: Block) -> np.ndarray:
        return block.scores_at(self.point, self.centre, with_offset=True)

    def _spread(self, block: Block, slopes: np.ndarray) -> np.ndarray:
        """The first of several classes is left at zero, as the others stand against it."""
        k, size = len(slopes), block.n_columns + 1
        spread, weights = (
            np.zeros((k, size, k, size)),
            1 if block.weights is None else block.weights,
        )
        for a, b in combinations_with_replacement(range(k > 1, k), 2):
            factors = slopes[a] * slopes[b]
            factors *= weights
            products = block.reweighted(factors if a == b else factors.clip(0)).products(
                self.centre
            )
            if a != b:  # weights cannot be negative
                products -= block.reweighted((-factors).clip(0)).products(self.centre)
            spread[a, :, b] = spread[b, :, a] = products
        return spread.reshape(k * size, k * size)

    def spread_along(self, directions: np.ndarray, block: Block) -> np.ndarray:
        """`direction·spread·direction` by target, with no matrix and none of its rounding."""
        slopes = block.derivatives(self.loss, self._scores(block))
        slopes = slopes if block.weights is None else slopes * block.weights
        slopes = slopes.reshape(block.n_targets, -1, block.n_rows)
        moves = (block.scores_at(direction, self.centre) for direction in directions)
        return np.array([((slopes * each).sum(axis=1) ** 2).sum(axis=1) for each in moves]).T
