"""The penalty for those who set none. `kernels.prior` has its formula."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgd.arrays import Matrix, read_only
from fastgd.kernels import prior
from fastgd.penalty import Penalty
from fastgd.solvers.problem import Problem

CLASS_CURVATURE = 0.1  # about that of the log loss at even odds, beside the squared error's
ANCHOR_ROWS = 10  # that a user's own parameters are worth, and one more for each column

_GLANCE, _SURELY_FULL = 256, 0.8  # a column that is mostly zero has no chance of this share of rows
_LIGHTEST_ROW = 0.1  # of the mean weight
_CHEAP_MOMENTS = 128  # columns


class Shares(NamedTuple):
    """Of the prior, that are an l2 and an l1 penalty."""

    l2: float
    l1: float

    def split(
        self, l2: np.ndarray, n_rows: float, variance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """An l1 penalty is as strong at a typical coefficient, given the scores' `variance`."""
        return self.l2 * l2, self.l1 * np.sqrt(l2 * variance / n_rows)


@dataclass
class RowCount:
    """How many rows some weights stand for: their scale is nothing, and whole ones are repeats."""

    n_rows: int = 0
    weight: float = 0.0
    plain_weight: float = 0.0
    """Before any weights of classes."""
    least: float = np.inf

    def add(self, n_rows: int, weights: np.ndarray | None, plain_weight: float) -> None:
        if weights is None:
            self.weight, self.least = self.weight + n_rows, min(self.least, 1.0)
        else:
            self.weight += float(weights.sum())
            self.least = float(weights.min(where=weights > 0, initial=self.least))
        self.n_rows, self.plain_weight = self.n_rows + n_rows, self.plain_weight + plain_weight

    @property
    def unit(self) -> float:
        """The weight of one row."""
        return max(self.least, _LIGHTEST_ROW * self.weight / self.n_rows)

    @property
    def boost(self) -> float:
        """By which the weights of classes have multiplied the loss."""
        return self.weight / self.plain_weight or 1.0


def add_stored(X: Matrix, weights: np.ndarray | None, stored: np.ndarray) -> None:
    """Add the weight of each column's non-zero rows. It is exact where most rows are zero."""
    if not isinstance(X, np.ndarray):
        prior.add_sparse_stored((X.data, X.indices, X.indptr), weights, stored)
        return
    n = len(X)
    if n > _GLANCE:
        glance = X[:: n // _GLANCE]
        if (
            np.count_nonzero(glance) == glance.size
            or (glance != 0).mean(axis=0).min() > _SURELY_FULL
        ):
            stored += n if weights is None else weights.sum()
            return
    if X.flags.c_contiguous:
        prior.add_stored(read_only(X), weights, stored)
        return
    length = 1 + 2**17 // X.shape[1]
    for rows in (slice(start, start + length) for start in range(0, n, length)):
        own = None if weights is None else weights[rows]
        prior.add_stored(read_only(np.ascontiguousarray(X[rows])), own, stored)


def prior_penalty(
    problem: Problem, shares: Shares, stored: np.ndarray, n_rows: float, has_classes: bool
) -> Penalty:
    """`stored` is the share of the weight in which each column is not zero."""
    source = problem.source
    if (
        not has_classes
        and n_rows > prior.NO_PRIOR * len(stored)
        and stored.min() >= prior.MOSTLY_ZERO
    ):
        return Penalty()
    if source.moments is None and source.n_columns <= _CHEAP_MOMENTS:
        source.know(problem.moments())
    spread, l2 = problem.spread, np.empty(len(stored))
    problem.require_finite(spread.variance)
    variance = spread.variance + (0 if problem.fit_intercept else spread.mean**2)
    prior.prior_l2(variance, stored, n_rows, has_classes, l2)
    curvature = CLASS_CURVATURE if has_classes else problem.curvature
    l2, l1 = shares.split(l2, n_rows, float(problem.constant_loss[0]) / problem.curvature)
    if l2.any():  # a constant column has none, and solvers are quicker if every column has some
        l2[variance == 0] = l2.max()
    return Penalty(curvature * l2 if l2.any() else 0.0, curvature * l1 if l1.any() else 0.0)
