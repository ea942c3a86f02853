"""What a step does, whatever the layout of its rows. The dense and the sparse loop share this.

A step decays the coefficients by the l2 penalty, moves against the mean gradient of its rows, and
then applies the l1 penalty and the bounds. Both loops take `order`, with a row of row numbers for
each run, and `rates`, with one for each step or one for all. After each run, a row of `trail` gets
the coefficients, the intercept and the run's summed loss.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.types import Float

from fastgd.kernels.compiling import compiled_as, inlined
from fastgd.kernels.elementwise import Values, clamp, sign, soft_threshold

Strength = float | np.ndarray | None
_FIELDS = "intercept", "mean_intercept", "n_seen", "l1_owed", "loss", "penalty"
SCALARS = np.dtype([(name, np.float64) for name in _FIELDS])


class Update(NamedTuple):
    """A penalty is None, a number, or one for each column. The defaults give the textbook step."""

    batch_size: int
    fit_intercept: bool
    l2: Strength
    l1: Strength
    least_decay: float = -math.inf
    """At 0, too large a rate zeroes the coefficients instead of flipping them."""
    average_from: float = math.inf
    """The row at which the running average starts."""
    passive_aggressive: int | None = None
    """Which rule of Crammer et al. (2006), 1 or 2, sets the length of a step."""
    bounds: np.ndarray | None = None
    """Each column's lower bound, and each column's upper one."""
    by_entry: bool = False
    """Whether it is the stored values of sparse rows that apply the penalties, not the steps."""


class Iterate(NamedTuple):
    """What steps change, in place. Its arrays are padded to whole vectors."""

    coef: np.ndarray
    scalars: np.ndarray
    """One record of `SCALARS`."""
    l1_paid: np.ndarray | None = None
    """If given, l1 is the cumulative penalty of Tsuruoka, Tsujii and Ananiadou (2009)."""
    average: np.ndarray | None = None


@compiled_as(lambda kind: (lambda value: value) if isinstance(kind, Float) else lambda value: 0.0)
def uniform(strength: Strength) -> float:
    """A penalty that is the same for every column. Any other is not applied lazily, nor summed."""
    return strength if isinstance(strength, float) else 0.0


@inlined
def rate_at(rates: np.ndarray, step: int) -> float:
    return rates[min(step, len(rates) - 1)]


@inlined
def record(row: np.ndarray, coef: np.ndarray, intercept: float, loss: float) -> None:
    d = len(row) - 2
    for j in range(d):
        row[j] = coef[j]
    row[d], row[d + 1] = intercept, loss


@inlined
def cumulative_cut(w: Values, owed: float, paid: Values) -> Values:
    """What a coefficient loses to the cumulative l1 penalty."""
    return clamp(w, paid - owed, paid + owed)


@inlined
def passive_derivative(
    rule: int, value: float, derivative: float, norm: float, rate: float
) -> float:
    """The derivative that makes a gradient step passive-aggressive. `norm` is the row's ‖x‖²."""
    if rule == 2:
        return sign(derivative) * value / (norm * rate + 0.5)
    return sign(derivative) * min(1.0, value / (norm * rate)) if norm > 0 else 0.0


@inlined
def share_of_average(average: np.ndarray | None, update: Update, n_seen: float, m: int) -> float:
    """How much of the running average the step that has just seen m rows makes up."""
    if average is None:
        return 0.0
    n_averaged = n_seen - update.average_from + 1
    return min(1.0, m / n_averaged) if n_averaged >= 1 else 0.0


def by_column(update: Update, n_columns: int) -> np.ndarray:
    """Four rows: each column's l2, l1, lower bound and upper bound."""
    table = np.empty((4, n_columns))
    table[0], table[1] = (0.0 if s is None else s for s in (update.l2, update.l1))
    table[2:] = [[-np.inf], [np.inf]] if update.bounds is None else update.bounds
    return table


@inlined
def proximal(w: Values, j: int | np.uintp, rate: float, table: np.ndarray) -> Values:
    """Apply column j's l1 penalty and its bounds, from a table made by `by_column`."""
    return clamp(soft_threshold(w, rate * table[1, j]), table[2, j], table[3, j])


@inlined
def entry_penalty(w: Values, j: int | np.uintp, rate: float, table: np.ndarray) -> Values:
    """As `proximal`, with an l2 penalty that is stable at any rate."""
    shrunk = soft_threshold(w, rate * table[1, j]) / (1 + 2 * rate * table[0, j])
    return clamp(shrunk, table[2, j], table[3, j])
