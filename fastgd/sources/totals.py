"""What a pass adds up. Chunks of rows can be totalled anywhere, and then merged in order."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from fastgd.blocks.moments import Moments
from fastgd.errors import RowError
from fastgd.targets import Label

T = TypeVar("T")


@dataclass
class Total(Generic[T]):
    """A task's result over some rows, or its first error. `+` appends later rows."""

    n_rows: int = 0
    value: T | None = None
    error: RowError | None = None

    def __add__(self, other: "Total[T]") -> "Total[T]":
        error = self.error or (other.error and other.error.shifted(self.n_rows))
        return Total(self.n_rows + other.n_rows, add(self.value, other.value), error)


@dataclass
class Census:
    """What the passes that open files find."""

    n_fitted: int = 0
    n_held_out: int = 0
    fitted: Moments | None = None
    held_out: Moments | None = None
    missing: dict[str, int] = field(default_factory=dict)
    levels: dict[str, set[str]] = field(default_factory=dict)
    labels: set[Label] = field(default_factory=set)

    def __add__(self, other: "Census") -> "Census":
        return Census(
            self.n_fitted + other.n_fitted,
            self.n_held_out + other.n_held_out,
            add(self.fitted, other.fitted),
            add(self.held_out, other.held_out),
            self.missing
            | {name: n + self.missing.get(name, 0) for name, n in other.missing.items()},
            self.levels
            | {name: seen | self.levels.get(name, set()) for name, seen in other.levels.items()},
            self.labels | other.labels,
        )


def add(first: Any, second: Any) -> Any:
    """Any two results of one task. None stands for no rows."""
    return second if first is None else first if second is None else first + second
