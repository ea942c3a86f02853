"""What a run was asked to do, and how far it has got."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from fastgd.schedules import LearningRate
from fastgd.sources.sampling import Sampler

StopReason = Literal["converged", "max_epochs", "plateau", "validation", "callback"]
_Arrays = tuple[np.ndarray, ...]
Tol = Literal["auto"] | float | None

MAX_PATH_POINTS = 2000
_MAX_PATH_VALUES = 2**24
_OBJECTIVE_ROUNDING = 1e-12


@dataclass(frozen=True)
class Plan:
    """The options of a run, already checked. `batch_size` is None for batch descent."""

    learning_rate: Literal["auto"] | LearningRate = "auto"
    n_epochs: int = 1000
    tol: Tol = "auto"
    batch_size: int | None = None
    sampler: Sampler = Sampler("shuffle", 0)  # noqa: RUF009  (a tuple)
    watched: bool = False
    """Whether something looks at the state after every epoch, so that they must come singly."""

    @property
    def identity(self) -> dict[str, object]:
        """What a resumed run must share with this one. A schedule is known by some of its rates."""
        rate = self.learning_rate
        return {
            "learning_rate": [rate(t) for t in (0, 1, 100, 10_000)] if callable(rate) else rate,
            "n_epochs": self.n_epochs,
            "tol": self.tol,
            "batch_size": self.batch_size,
            **self.sampler._asdict(),
        }


class Path:
    """The parameters after every `stride`-th update. The stride doubles when the path is full."""

    def __init__(self, start: np.ndarray) -> None:
        self.points = [start.copy()]
        self._stride, self._updates = 1, 0
        self._capacity = max(16, min(MAX_PATH_POINTS, _MAX_PATH_VALUES // start.size))

    @property
    def updates_to_next_point(self) -> int:
        return self._stride - self._updates % self._stride

    def add(self, params: np.ndarray, n_updates: int = 1) -> None:
        self._updates += n_updates
        if self._updates % self._stride == 0:
            self.points.append(params.copy())
        if len(self.points) >= self._capacity:
            self.points, self._stride = self.points[::2], 2 * self._stride

    def ending_at(self, params: np.ndarray) -> np.ndarray:
        """Without any that a diverging run has overflowed."""
        ends_there = self._updates % self._stride == 0 and np.array_equal(self.points[-1], params)
        points = np.array(self.points if ends_there else [*self.points, params])
        return points[np.isfinite(points).reshape(len(points), -1).all(axis=1)]


@dataclass
class Memory:
    """What solvers and watchers carry from one epoch to the next, beside the parameters."""

    lower_bound: np.ndarray | None = None
    """On each target's least objective, once a solver has needed one."""
    iterate: np.ndarray | None = None
    """Where annealed steps go on from, and the rate that they open with."""
    peak: float | None = None
    width: float | None = None
    """Over which they round a loss's corners."""
    last_losses: np.ndarray | None = None
    """Of textbook steps. The least gap that they reached, and when, tell a plateau."""
    least_excess: float | None = None
    least_epoch: int = 0
    best_params: np.ndarray | None = None
    """On the held-out rows, and the epoch that reached them."""
    best_epoch: int = 0


@dataclass
class State:
    """All that is needed to report a run, or to carry it on from the end of an epoch."""

    params: np.ndarray
    loss_history: list[float] = field(default_factory=list)
    loss: float | None = None
    """The loss of exactly `params`, when the solver has it for free."""
    stop_reason: StopReason | None = None
    validation_history: list[float] = field(default_factory=list)
    memory: Memory = field(default_factory=Memory)

    @property
    def n_epochs(self) -> int:
        return len(self.loss_history)


class Estimate(NamedTuple):
    """Parameters that a solver has reached, and how far it thinks they are from the optimum."""

    params: np.ndarray
    loss: np.ndarray
    objective: np.ndarray
    gap: np.ndarray
    """Each target's objective is at most this far above its minimum. It may be infinite."""
    decrement: np.ndarray
    """The gain that the solver expects of its next step: a guess at the gap, and no promise."""
    loss_is_exact: bool = True

    def or_better(self, other: Estimate) -> Estimate:
        """The other one's parameters, for targets where they were measured to be better.

        A bound on the optimum holds whichever of the two it came from.
        """
        wins = other.objective < self.objective * (1 - _OBJECTIVE_ROUNDING)
        if not (other.loss_is_exact and wins.any()):
            return self
        params, loss, objective = by_target(wins, other[:3], self[:3])
        gap = np.where(wins, np.minimum(self.gap, other.gap), self.gap)
        return Estimate(params, loss, objective, gap, self.decrement, self.loss_is_exact)


class Epochs(NamedTuple):
    """One or more epochs: the parameters after each, and each one's loss by target."""

    params: np.ndarray
    losses: np.ndarray
    last: Estimate | None = None
    """Without one, the run cannot have converged."""

    @classmethod
    def of(cls, estimate: Estimate) -> Epochs:
        return cls(estimate.params[None], estimate.loss[None], estimate)


def by_target(wins: np.ndarray, first: _Arrays, second: _Arrays) -> _Arrays:
    """From each pair of arrays, the first one's rows for the targets that it wins."""
    if len(wins) == 1 or wins.all() or not wins.any():
        return first if wins[0] else second
    return tuple(np.where(wins, a.T, b.T).T for a, b in zip(first, second, strict=True))


Solver = Iterator[Epochs]
"""It ends when it can get no further."""
