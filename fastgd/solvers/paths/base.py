"""What every way of following a path is given, and gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from fastgd.blocks.base import Block
from fastgd.kernels.active_set import Terms
from fastgd.penalty import Penalty, Strength
from fastgd.solvers.active_sets import MOST_ACTIVE
from fastgd.solvers.batch import has_cheap_hessian
from fastgd.solvers.problem import Problem
from fastgd.solvers.row_space import SQUARE
from fastgd.sources.folds import Folds

FEW_COLUMNS = 256
_ROWS_TO_FACTOR = 8  # for each column. With fewer, barely correlated ones are quicker with none.

Term = Literal["l1", "l2"]


@dataclass(frozen=True)
class Ray:
    """Penalties that add a value, times `direction`, to one term of a fixed one."""

    fixed: Penalty
    term: Term
    direction: Strength

    def at(self, value: float) -> Penalty:
        own = getattr(self.fixed, self.term) + value * self.direction
        return replace(self.fixed, **{self.term: own})

    def terms(self, scale: np.ndarray) -> Terms:
        """For columns that have been multiplied by `scale`."""
        return Terms(self.fixed.l2 * scale * scale, self.fixed.l1 * scale, self.direction * scale)

    def at_infinity(self, n_columns: int) -> Penalty:
        """It holds the columns on the path as near zero as their bounds allow."""
        ends = self.fixed.lower, self.fixed.upper
        held = np.clip(np.zeros(n_columns), *ends)
        lower, upper = (np.where(self.direction > 0, held, end) for end in ends)
        return replace(self.fixed, lower=lower, upper=upper)


class Stretch(NamedTuple):
    """For each of some values: the parameters for all rows, and each fold's held-out loss."""

    params: np.ndarray
    losses: np.ndarray

    @classmethod
    def of(cls, fits: Sequence[Sequence[np.ndarray] | np.ndarray]) -> Stretch:
        """From each fold's losses and then the parameters, as far as all of them have got."""
        count = min(map(len, fits))
        losses = np.array([each[:count] for each in fits[:-1]]).reshape(len(fits) - 1, count)
        return cls(np.asarray(fits[-1][:count]), losses.T)


def weights_of_fits(block: Block, keys: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """A row for each fit: of the rows that it is fitted to, adding up to 1; and of the others."""
    weights = np.ones(block.n_rows) if block.weights is None else block.weights
    is_held = np.array([*(block.folds == key for key in keys), np.zeros(block.n_rows, bool)])
    fitted = weights * ~is_held
    return fitted / fitted.sum(axis=1, keepdims=True), weights * is_held


def has_few_rows(problem: Problem, for_each_column: int) -> bool:
    """Whether it is dense, with hundreds of columns, and fewer rows than that for each."""
    source = problem.source
    is_dense = source.block is not None and not source.is_sparse
    n, d = source.n_rows, source.n_columns
    return is_dense and FEW_COLUMNS < d <= MOST_ACTIVE and n < for_each_column * d


def has_quick_steps(problem: Problem) -> bool:
    """Whether a factored Hessian costs so little that every value of every fold can have one."""
    if problem.loss.has_corner or not has_cheap_hessian(problem):
        return False
    if problem.loss.is_squared or not has_few_rows(problem, _ROWS_TO_FACTOR):
        return True
    return not (has_few_rows(problem, SQUARE) or problem.is_barely_correlated)


class Follower(ABC):
    """It follows the path without each fold, and then with all rows. Each of those is a *fit*."""

    report: Callable[[int], None]
    """It may be told how many values are done, in a call that takes long."""

    def __init__(self, problem: Problem, ray: Ray, folds: Folds | None) -> None:
        self.problem, self.ray, self.folds = problem, ray, folds
        self.keys = folds.keys if folds else []

    @abstractmethod
    def follow(self, values: np.ndarray) -> Stretch:
        """For as many of the first values as suits it. None of them means that it has given up."""
