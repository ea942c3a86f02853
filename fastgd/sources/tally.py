"""What one pass over chunks of rows adds up. Chunks can be tallied anywhere, and then merged."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastgd.errors import RowError
from fastgd.sources.memory import table_of
from fastgd.sources.moments import Moments


@dataclass
class Tally:
    """`+` appends the rows of another tally."""

    n_rows: int = 0
    n_fitted: int = 0
    n_held_out: int = 0
    fitted: Moments | None = None
    held_out: Moments | None = None
    missing: dict[str, int] = field(default_factory=dict)
    levels: dict[str, set[str]] = field(default_factory=dict)
    error: RowError | None = None

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.n_rows + other.n_rows,
            self.n_fitted + other.n_fitted,
            self.n_held_out + other.n_held_out,
            _merge(self.fitted, other.fitted),
            _merge(self.held_out, other.held_out),
            self.missing
            | {name: n + self.missing.get(name, 0) for name, n in other.missing.items()},
            self.levels
            | {name: seen | self.levels.get(name, set()) for name, seen in other.levels.items()},
            self.error or (other.error and other.error.shifted(self.n_rows)),
        )


def _merge(first: Moments | None, second: Moments | None) -> Moments | None:
    return first + second if first and second else first or second


def chunk_moments(
    X: Any, y: np.ndarray, weights: np.ndarray | None, n_threads: int
) -> Moments | None:
    """Moments in the weights' own scale, so that they can be merged. None if nothing has weight."""
    if len(y) == 0 or (weights is not None and not weights.any()):
        return None
    unit = 1.0 if weights is None else float(weights.mean())
    with np.errstate(all="ignore"):
        moments = table_of(
            X, y[None], None if weights is None else weights / unit, n_threads
        ).moments()
    return Moments(len(y) * unit, moments.mean, moments.covariance, moments.n_columns)
