"""What a run was asked to do, and how far it has got."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from fastgd.sources.sampling import Sampler

StopReason = Literal["converged", "max_epochs", "plateau", "validation", "callback"]

MAX_PATH_POINTS = 2000
_MAX_PATH_VALUES = 2**24


@dataclass(frozen=True)
class Plan:
    """The options of a run, already checked. `batch_size` is None for batch descent."""

    learning_rate: Any = "auto"
    n_epochs: int = 1000
    tol: Any = "auto"
    batch_size: int | None = None
    sampler: Sampler = Sampler("shuffle", 0)  # noqa: RUF009  (a tuple)
    watched: bool = False
    """Whether something looks at the state after every epoch, so that they must come singly."""

    @property
    def identity(self) -> dict[str, Any]:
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
        ends_there = self._updates % self._stride == 0 and np.array_equal(self.points[-1], params)
        return np.array(self.points if ends_there else [*self.points, params])


@dataclass
class State:
    """All that is needed to report a run, or to carry it on from the end of an epoch."""

    params: np.ndarray
    loss_history: list[float] = field(default_factory=list)
    loss: float | None = None
    """The loss of exactly `params`, when the method has it for free."""
    stop_reason: StopReason | None = None
    validation_history: list[float] = field(default_factory=list)
    path: Path | None = None
    memory: dict[str, Any] = field(default_factory=dict)
    """What the method itself carries from one epoch to the next."""

    @property
    def n_epochs(self) -> int:
        return len(self.loss_history)

    def snapshot(self) -> dict[str, Any]:
        return asdict(replace(self, path=None))

    def restore(self, snapshot: dict[str, Any] | None) -> None:
        if snapshot is not None:
            vars(self).update(snapshot, params=np.array(snapshot["params"]))


class Epochs(NamedTuple):
    """One or more epochs: the parameters after each, and each one's loss by target."""

    params: np.ndarray
    losses: np.ndarray
    stop: StopReason | None = None
    loss_is_exact: bool = False

    @classmethod
    def single(cls, params: np.ndarray, loss: np.ndarray, converged: Any, exact: Any) -> "Epochs":
        return cls(params[None], loss[None], "converged" if converged else None, bool(exact))


Method = Iterator[Epochs]
