"""A loss's second-order expansion about a point: the passes that Newton's method makes.

Each method takes a block and returns sums, so it can be a source's task. As everywhere, a Hessian
is half the second derivative.
"""

from dataclasses import dataclass

import numpy as np

from fastgd.blocks.base import Block
from fastgd.losses import Loss

_LEAST_CURVATURE = 1e-12  # of the typical one. It keeps a gradient's rounding from making a step.
_SATURATED = 1e-9  # of the typical curvature: a row that has all but stopped caring for its score
_NEARLY_SATURATED = 1e-4  # likewise: a row whose loss a converged fit may have left
_FAR_MORE = 10  # times the curvature, which no small step loses
_DEEP = 30  # a score at which the curvature of a link has fallen to that least one
_LOCAL = 0.5  # of a score's reach: a move over which a curvature can be trusted


@dataclass(frozen=True, eq=False)
class Expansion:
    """`curvature` and `score_scale` are the typical ones."""

    loss: Loss
    point: np.ndarray
    centre: np.ndarray | None
    curvature: float
    score_scale: float
    damping: float = 0.0
    """No row by itself asks for a move of more than its reach over this."""
    unexplained: float = 1.0
    """The share of the constant model's loss that is left. Rounding falls with it."""

    def curvatures(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        least = _LEAST_CURVATURE * self.curvature * self.unexplained
        if (own := self.loss.curvature(scores, y)).min() < least:
            # A score that has run far can go as far again. Holding it would hold all of its
            # columns.
            depth = (
                scores.max(axis=0) - scores if len(scores) > 1 else scores * self.loss.can_separate
            )
            own = np.maximum(own, least / np.maximum(1, (depth / _DEEP) ** 2))
        if not self.damping:
            return own
        slopes = self.loss.value_and_derivative(scores, y)[1]
        return np.maximum(
            own, np.abs(slopes) * (self.damping / self.loss.reach(scores, y, self.score_scale))
        )

    def _at(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """The rows' scores, and the curvatures that the Hessian gives them."""
        scores = block.scores_at(self.point, self.centre, with_offset=True)
        return scores, self.curvatures(scores, block.target)

    def hessian(self, block: Block) -> np.ndarray:
        """Over the point's rows laid end to end."""
        return self._hessian(block, self._at(block)[1])

    def hessian_given(self, scores: np.ndarray, block: Block) -> np.ndarray:
        """If the rows' scores at the point are known."""
        return self._hessian(block, self.curvatures(scores, block.target))

    def _hessian(self, block: Block, curvatures: np.ndarray) -> np.ndarray:
        k, size = self.point.shape
        curvatures *= 0.5 if k == 1 else 0.5**0.5  # softmax multiplies them in pairs
        terms = self.loss.hessian_terms(curvatures)
        if k == 1:
            return block.reweighted(next(terms)[1]).products(self.centre)
        hessian = np.zeros((k, size, k, size))
        for vector, weights in terms:
            products, used = block.reweighted(weights).products(self.centre), vector.nonzero()[0]
            for a in used:
                for b in used:
                    hessian[a, :, b] += vector[a] * vector[b] * products
        return hessian.reshape(k * size, k * size)

    def hessian_times(self, directions: np.ndarray, block: Block) -> np.ndarray:
        """Each direction is shaped like the point."""
        curvatures, products = self._at(block)[1], np.empty_like(directions)
        for direction, product in zip(directions, products, strict=True):
            pulls = self.loss.hessian_times(curvatures, block.scores_at(direction, self.centre))
            product[:] = block.combination(pulls / 2, self.centre)
        return products

    def squared_moves(self, directions: np.ndarray, block: Block) -> np.ndarray:
        """Summed over all the directions and scores, whatever their curvature."""
        moves = (block.scores_at(direction, self.centre) for direction in directions)
        apart = (each - each.mean(axis=0) if len(each) > 1 else each for each in moves)
        return np.array([sum(block.weighted_sum(each * each) for each in apart)])

    def steepest(self, block: Block, scores: slice = slice(None)) -> np.ndarray:
        """How many times more curved each row is than the squared error, in the steepest score."""
        curvatures = self._at(block)[1]
        if len(curvatures) > 1:
            curvatures = curvatures * (curvatures.sum(axis=0) - curvatures).clip(_LEAST_CURVATURE)
        return curvatures[scores].max(axis=0) / 2

    def summed_steepest(self, scores: slice, block: Block) -> np.ndarray:
        return np.array([block.weighted_sum(self.steepest(block, scores))])

    def reweighted(self, scores: slice, mean: float, block: Block) -> Block:
        return block.reweighted(self.steepest(block, scores) / mean)


class Even(Expansion):
    """Every score that still counts has the same curvature, so only X decides what is flat."""

    @classmethod
    def like(cls, loss: Loss, other: Expansion) -> Even:
        return cls(loss, np.zeros((loss.n_scores, other.point.shape[1])), other.centre, 1.0, 1.0)

    def _at(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        scores = np.zeros((len(self.point), block.n_rows))
        if len(scores) > 1:  # only then can offsets have dropped any
            scores = block.scores_at(self.point, None, with_offset=True)
        return scores, np.ones_like(scores) * self.loss.counts(scores)


@dataclass(frozen=True, eq=False)
class DualTest:
    """Whether the rows can take up the gradient at `point`, as Newton's `step` has them do.

    The step was solved for on the `expansion`, which may be from an earlier point. If the rows are
    a sample, they stand for `1 / share` times as many, so each takes up that much more.
    """

    expansion: Expansion
    point: np.ndarray
    step: np.ndarray
    share: float

    def _rows(self, block: Block) -> tuple[np.ndarray, ...]:
        """What the step's model and the bound each make of every score, and which are in doubt."""
        model, y, centre = self.expansion, block.target, self.expansion.centre
        scores, curvatures = model._at(block)
        moves = block.scores_at(self.step, centre)
        change, now = model.loss.hessian_times(curvatures, moves), curvatures
        if model.point is not self.point:
            scores = block.scores_at(self.point, centre, with_offset=True)
            now = model.curvatures(scores, y)
        gap, unmet = model.loss.conjugate_gap(scores, y, change / self.share, now)
        # Where the loss is straight, an unmet change gains for as far as the score may move.
        reach = model.loss.reach(scores, y, model.score_scale)
        is_far = np.abs(change) > (_LOCAL * self.share * reach) * now
        bound = (gap + unmet * reach) * self.share
        is_saturated = now < _SATURATED * model.curvature
        is_unforeseen = is_saturated & (curvatures > _FAR_MORE * _SATURATED * model.curvature)
        return change * moves / 2, bound, is_far & (unmet > 0), is_saturated, is_unforeseen

    def sums(self, block: Block) -> np.ndarray:
        """The model's quadratic term; the bound on it; and counts of scores.

        Those are the ones in doubt, the saturated ones, and those of them that were not at the
        expansion's point.
        """
        return np.array([block.weighted_sum(each) for each in self._rows(block)])

    def without_doubtful(self, block: Block) -> Block:
        return block.without(self.expansion.loss, self._rows(block)[2])

    def without_settled(self, block: Block) -> Block:
        """Without the scores that the step shows to be running away, or that have done so."""
        model, (_, _, is_doubtful, is_saturated, _) = self.expansion, self._rows(block)
        # A row with a small value in the column moves too slowly to be in doubt.
        scores, curvatures = model._at(block)
        change = model.loss.hessian_times(curvatures, block.scores_at(self.step, model.centre))
        is_leaving = change * block.derivatives(model.loss, scores) < 0
        is_leaving &= curvatures < _NEARLY_SATURATED * model.curvature
        return block.without(model.loss, is_doubtful | is_saturated | is_leaving)
