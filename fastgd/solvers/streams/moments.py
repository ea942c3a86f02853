"""A stream that keeps the moments of its rows' parabolas, and solves them.

For the squared loss that is the optimum of all rows so far, whatever their order. Any other loss is
expanded about the model as it stands. The first rows would meet a poor one, so they are kept for a
while, and expanded again each time that their number has grown by a seventh.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from fastgd.arrays import Matrix
from fastgd.blocks.moments import Moments, in_strips
from fastgd.blocks.samples import Piece
from fastgd.kernels import prior, stream
from fastgd.kernels.blas import product
from fastgd.kernels.stream import CURVED, SCALE, VARIANCE, WEIGHT
from fastgd.losses.robust import typical_size
from fastgd.penalty import Penalty
from fastgd.solvers.lasso import lasso_step
from fastgd.solvers.prior import ANCHOR_ROWS, add_stored
from fastgd.solvers.streams.base import Chunk, Stream, StreamRule
from fastgd.solvers.streams.weak import weak_turn
from fastgd.solvers.whitening import Gram, factor, settle
from fastgd.sources.memory import block_of, chunk_census

MAX_COLUMNS = 1024

Rows = tuple[Matrix, np.ndarray, np.ndarray | None]
"""X, y and any weights."""

_FEW_ROWS = 16  # these are added one by one, which is quicker than taking their moments
_EARLY_ROWS, _EARLY_ROWS_A_COLUMN, _EARLY_VALUES = 1000, 20, 2**21
_EARLY_GROWTH = 1.15  # so that few of the first rows were expanded about an older model
_MOST_ROUNDS, _SETTLED = 30, 0.03  # the second is a move of the scores, as a share of their scale
_LEAST_SHARE = 0.2  # of a round's step: with less, the rounds would run out
_STALE = 0.05  # of the weight: new rows after which the model is solved before it expands more
_ANCHOR_FADING = 5  # an anchor's strength falls by e in this many times its own rows
_ROUNDING = 1e-7  # of a column's spread: what its moments cannot resolve


@dataclass
class MomentStream(Stream):
    mean: np.ndarray = field(default_factory=lambda: np.zeros(0))
    covariance: np.ndarray = field(default_factory=lambda: np.zeros(0))
    stored: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The weight of the rows in which each column is not zero."""
    turn: np.ndarray | None = None
    """If columns are too alike for their own moments, those are of `X @ turn`."""
    early: list[Rows] | None = None
    n_reviewed: int = 0
    """The number of rows when it last looked back."""
    solved_weight: float = 0.0
    plain_variance: np.ndarray | None = None
    """Of the columns, for classes. Rows that are surely right weigh nothing in `covariance`."""

    @classmethod
    def starting_at(cls, params: np.ndarray, anchor: np.ndarray | None) -> MomentStream:
        d = len(params) - 1
        mean, covariance = np.zeros(d + 1), np.zeros((d + 1, d))
        return cls(params, anchor, mean=mean, covariance=covariance, stored=np.zeros(d), early=[])

    def _scale_weights(self, factor: float) -> None:
        self.stored *= factor
        self.solved_weight, self.early = -1.0, None

    def _absorb(self, chunk: Chunk, rule: StreamRule) -> None:
        (X, y, weights, _), n, d = chunk, self.count.n_rows, len(self.stored)
        is_due, early = n >= 2 * self.n_reviewed, self.early
        if early and not rule.loss.is_squared:
            is_due = n >= _EARLY_GROWTH * self.n_reviewed
        if not rule.loss.is_squared and self.totals[WEIGHT] > (1 + _STALE) * self.solved_weight:
            self.solved(rule)
        if early is not None:
            if n > min(max(_EARLY_ROWS, _EARLY_ROWS_A_COLUMN * d), _EARLY_VALUES // d):
                is_due, self.early = True, None
            if self.early is not None or early:  # the caller may reuse its arrays
                early.append((X.copy(), y.copy(), None if weights is None else weights.copy()))
        self.totals[WEIGHT] += len(y) if weights is None else weights.sum()
        add_stored(X, weights, self.stored)
        if not is_due or (rule.loss.is_squared and n <= 2 * d):
            self._add_parabolas(X, y, weights, rule)
        elif rule.loss.is_squared:
            self._add_and_turn(chunk, early, rule)
        elif early:
            self.totals[CURVED] = self.totals[VARIANCE] = self.mean[:] = self.covariance[:] = 0
            self._review(*_joined(early), rule)
        else:
            self._review(X, y, weights, rule)

    def _add_and_turn(self, chunk: Chunk, early: list[Rows] | None, rule: StreamRule) -> None:
        """If the columns need a new turn, the rows that are still at hand are added again."""
        past = self.totals.copy(), self.mean.copy(), self.covariance.copy()
        self.n_reviewed = self.count.n_rows
        self._add_parabolas(*chunk[:3], rule)
        X, y, weights = _joined(early) if early else chunk[:3]
        if early:
            past[0][[CURVED, VARIANCE]] = past[1][:] = past[2][:] = 0
        if len(y) > 2 * X.shape[1] and self.turn_for(X, weights, past[1:]):
            self.totals, self.mean, self.covariance = past
            self._add_parabolas(X, y, weights, rule)

    def _review(
        self, X: Matrix, y: np.ndarray, weights: np.ndarray | None, rule: StreamRule
    ) -> None:
        """Add rows that may much change the model that they are expanded about."""
        self.n_reviewed, is_first = self.count.n_rows, not self.totals[CURVED]
        past = self.totals.copy(), self.mean.copy(), self.covariance.copy()
        each = np.ones(len(y)) if weights is None else weights
        if is_first and self.anchor is None and not rule.has_classes and not self.params.any():
            (start,) = rule.loss.best_constant(y, each, np.zeros((1, len(y))))
            self.params[-1] = start * rule.fit_intercept
        if rule.has_classes:
            self.plain_variance = block_of(X, None, weights, rule.n_threads).spread().variance
        scores, share, last_move = self._scores(X, rule), 1.0, np.inf
        for _ in range(_MOST_ROUNDS):
            self.totals, self.mean, self.covariance = (array.copy() for array in past)
            if rule.follows_errors and is_first:
                self.totals[SCALE] = typical_size(scores - y, each)
            self._add_parabolas(X, y, weights, rule, scores)
            self.solved_weight = -1.0
            self.solved(rule)
            change = self._scores(X, rule) - scores
            if (move := np.abs(change) @ each) <= _SETTLED * (self.totals[SCALE] or 1) * each.sum():
                break
            if move > last_move:  # rows that cross a corner can make full steps cycle
                share = max(share / 2, _LEAST_SHARE)
            scores, last_move = scores + share * change, move

    def turn_for(
        self, X: Matrix, weights: np.ndarray | None, others: tuple[np.ndarray, np.ndarray]
    ) -> bool:
        """Whether those rows call for a new turn. If so, the `others` moments are given it."""
        more = weak_turn(self.covariance[:-1], X, weights, self.turn)
        if more is None:
            return False
        (mean, covariance), self.turn = others, more if self.turn is None else self.turn @ more
        mean[:-1], covariance[:] = mean[:-1] @ more, product(covariance, more)
        covariance[:-1] = product(more.T, covariance[:-1])
        return True

    def _scores(self, X: Matrix, rule: StreamRule) -> np.ndarray:
        if X.shape[0] <= _FEW_ROWS:
            return X @ self.params[:-1] + self.params[-1]
        return block_of(X, None, None, rule.n_threads).scores_at(self.params[None], None)[0]

    def _add_parabolas(
        self,
        X: Matrix,
        y: np.ndarray,
        weights: np.ndarray | None,
        rule: StreamRule,
        scores: np.ndarray | None = None,
    ) -> None:
        if not rule.loss.is_squared:
            scores, out = self._scores(X, rule) if scores is None else scores, np.empty((2, len(y)))
            loss = rule.loss.compiled
            stream.to_parabolas(scores, y, weights, loss, rule.follows_errors, self.totals, out)
            y, weights = out
        if self.turn is None:
            self._add_rows(X, y, weights, rule)
            return
        for rows in in_strips(0, len(y), -(-len(self.stored) // 64)):
            turned = (
                product(X[rows], self.turn) if isinstance(X, np.ndarray) else X[rows] @ self.turn
            )
            self._add_rows(turned, y[rows], None if weights is None else weights[rows], rule)

    def _add_rows(
        self, X: Matrix, y: np.ndarray, weights: np.ndarray | None, rule: StreamRule
    ) -> None:
        if len(y) <= _FEW_ROWS:
            dense = np.ascontiguousarray(X) if isinstance(X, np.ndarray) else X.toarray()
            stream.absorb_rows(dense, y, weights, self.totals, self.mean, self.covariance)
        elif new := chunk_census(Piece(X, y[None], weights, None), rule.n_threads, True).fitted:
            self.add_moments(new)

    def add_moments(self, new: Moments) -> None:
        if self.totals[CURVED]:
            variance = np.append(self.covariance.diagonal(), self.totals[VARIANCE])
            new = Moments(self.totals[CURVED], self.mean, variance, self.covariance) + new
        self.totals[CURVED], self.totals[VARIANCE] = new.weight, new.variance[-1]
        self.mean, self.covariance = new.mean, new.covariance

    def carry_on_from(
        self, X: Matrix, y: np.ndarray, weights: np.ndarray | None, rule: StreamRule
    ) -> None:
        """Take in the rows of a fit, whose optimum `params` is."""
        self._add_parabolas(X, y, weights, rule)
        if self.totals[CURVED] and not rule.loss.is_squared:  # corners leave it some slope
            coef, (l2, l1, pull, _) = (
                self.params[:-1],
                self._terms(rule, self.mean, self.covariance),
            )
            held = (l2 + pull) * coef + l1 * np.sign(coef) / 2
            self.covariance[-1] = product(self.covariance[:-1], coef) + held
            self.mean[-1] = self.mean[:-1] @ coef + self.params[-1]

    def solved(self, rule: StreamRule) -> np.ndarray:
        if self.solved_weight != self.totals[WEIGHT] and self.totals[CURVED]:
            mean, covariance = self._unturned()
            self.solve(*self._terms(rule, mean, covariance), rule.fit_intercept)
        self.solved_weight = float(self.totals[WEIGHT])
        return self.params

    def _unturned(self) -> tuple[np.ndarray, np.ndarray]:
        if self.turn is None:
            return self.mean, self.covariance
        back = np.linalg.inv(self.turn)
        covariance = product(self.covariance, back)
        covariance[:-1] = product(back.T, covariance[:-1])
        return np.append(self.mean[:-1] @ back, self.mean[-1]), covariance

    def _terms(
        self, rule: StreamRule, mean: np.ndarray, covariance: np.ndarray
    ) -> tuple[float, float | np.ndarray, np.ndarray, float]:
        """Beside the moments' MSE: l2, l1, and the anchor's pull on each column and on the mean."""
        (curved, weight, scale, spread), pull = self.totals.tolist(), np.zeros(len(self.stored))
        n, share = weight / self._row_weight, weight / curved / self.count.boost
        l2, l1 = rule.l2 * share, rule.l1 * share
        typical, rows = self._typical_curvature(rule) * weight / curved, 0.5 * rule.has_classes
        if rule.prior is None and self.anchor is None:
            return l2, l1, pull, typical * rows / n
        variance = covariance.diagonal()
        if self.plain_variance is not None:
            variance = np.maximum(variance, self.plain_variance)
        variance = variance if rule.fit_intercept else variance + mean[:-1] ** 2
        prior.prior_l2(variance, self.stored / weight, n, rule.has_classes, pull)
        if self.anchor is not None:
            rows = ANCHOR_ROWS + len(pull)
            rows *= math.exp(-n / (_ANCHOR_FADING * rows)) * max(1, 1 / typical)
            pull += rows / n * variance
        elif rule.prior and rule.prior.l1:
            spread = spread if rule.loss.is_squared else (scale or 1) ** 2
            pull, l1 = rule.prior.split(pull, n, spread)
            l1 = typical * l1
        return l2, l1, pull if typical == 1 else typical * pull, typical * rows / n

    def solve(
        self,
        l2: float,
        l1: float | np.ndarray,
        pull: np.ndarray,
        mean_pull: float,
        is_centred: bool,
    ) -> None:
        mean, covariance, turn, d = self.mean, self.covariance, self.turn, len(pull)
        anchor, params = np.zeros(d + 1) if self.anchor is None else self.anchor, np.zeros(d + 1)
        if isinstance(l1, np.ndarray) or l1:
            mean, covariance = self._unturned()
            penalty = Penalty(l2 + pull, l1)
            params[:d] = self._lasso(mean, covariance, penalty, pull, anchor[:d], is_centred)
        elif turn is None:
            stream.solve_ridge(mean, covariance, l2, pull, anchor, is_centred, params)
        else:
            held = np.vstack([product(turn.T * (l2 + pull), turn), (pull * anchor[:d]) @ turn])
            start = np.linalg.solve(turn, anchor[:d])
            stream.solve_ridge(mean, covariance + held, 0.0, 0 * pull, start, is_centred, params)
            params[:d], mean = turn @ params[:d], self._unturned()[0]
        if is_centred:
            centre = mean[d]
            if mean_pull:
                centre += (anchor[:d] @ mean[:d] + anchor[d] - centre) * mean_pull / (1 + mean_pull)
            params[d] = centre - params[:d] @ mean[:d]
        self.params = params

    def _lasso(
        self,
        means: np.ndarray,
        covariance: np.ndarray,
        penalty: Penalty,
        pull: np.ndarray,
        anchor: np.ndarray,
        is_centred: bool,
    ) -> np.ndarray:
        mean = means[:-1]
        products = covariance + (not is_centred) * np.outer(means, mean)
        varies = products.diagonal() > (stream.CONSTANT_SPREAD * mean) ** 2
        scale = varies / np.sqrt(np.where(varies, products.diagonal() + penalty.l2, 1))
        start = self.params[:-1] * varies
        matrix, noise = products[:-1] * np.outer(scale, scale), np.full(len(mean), _ROUNDING)
        np.fill_diagonal(matrix, varies)
        gram = Gram(matrix, settle(*factor(matrix), matrix.__matmul__, noise))
        unit = np.where(varies, scale, np.inf)
        gradient = 2 * (gram.times(start / unit) / unit - products[-1] - pull * anchor)
        with np.errstate(all="ignore"):
            return np.where(varies, lasso_step(gram, start, gradient, penalty, scale)[0], anchor)


def _joined(chunks: list[Rows]) -> Rows:
    """They are joined in their list too."""
    if len(chunks) > 1:
        Xs, ys, all_weights = zip(*chunks, strict=True)
        weights = None
        if any(each is not None for each in all_weights):
            weights = np.concatenate([np.ones(len(y)) if w is None else w for _, y, w in chunks])
        if all(isinstance(X, np.ndarray) for X in Xs):
            X = np.concatenate(Xs)
        else:
            from scipy.sparse import csr_array, vstack

            X = vstack([csr_array(X) for X in Xs], format="csr")
        chunks[:] = [(X, np.concatenate(ys), weights)]
    return chunks[0]
