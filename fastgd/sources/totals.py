"""What a pass adds up. Chunks of rows can be totalled anywhere, and then merged in order."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastgd.blocks.moments import Moments
from fastgd.errors import RowError
from fastgd.folds import ByFold
from fastgd.targets import Label


@dataclass
class Total[T]:
    """A task's result over some rows, or its first error. `+` appends later rows."""

    n_rows: int = 0
    value: T | None = None
    error: RowError | None = None

    def __add__(self, other: Total[T]) -> Total[T]:
        error = self.error or (other.error and other.error.shifted(self.n_rows))
        return Total(self.n_rows + other.n_rows, add(self.value, other.value), error)


@dataclass
class Census:
    """What the passes that open a table find."""

    n_fitted: int = 0
    n_held_out: int = 0
    fitted: Moments | None = None
    held_out: Moments | None = None
    missing: dict[str, int] = field(default_factory=dict)
    levels: dict[str, set[str]] = field(default_factory=dict)
    labels: set[Label] = field(default_factory=set)
    sums: np.ndarray | None = None
    """For each column of numbers, the weighted sum of its values, and their weight."""
    width: int = 0
    n_values: int = 0
    """Of sparse rows, which do not state their width."""
    by_fold: dict[float, Moments] | None = None

    def __add__(self, other: Census) -> Census:
        """Its own sets of levels grow in place, as there may be millions."""
        for name, seen in other.levels.items():
            self.levels.setdefault(name, set()).update(seen)
        return Census(
            self.n_fitted + other.n_fitted,
            self.n_held_out + other.n_held_out,
            add(self.fitted, other.fitted),
            add(self.held_out, other.held_out),
            self.missing
            | {name: n + self.missing.get(name, 0) for name, n in other.missing.items()},
            self.levels,
            self.labels | other.labels,
            add(self.sums, other.sums),
            max(self.width, other.width),
            self.n_values + other.n_values,
            add(self.by_fold, other.by_fold),
        )

    def fold_moments(self, kept: np.ndarray | None) -> ByFold[Moments] | None:
        """Of the columns that are `kept`, or else of all."""
        if self.by_fold is None:
            return None
        pairs = self.by_fold.items()
        return ByFold({key: own if kept is None else own.of_columns(kept) for key, own in pairs})


def add(first: Any, second: Any) -> Any:
    """Any two results of one task. None stands for no rows."""
    return second if first is None else first if second is None else first + second
