"""A weak prior on the coefficients, which no change of units can affect.

It is counted in rows. It holds back what the rows cannot yet tell: any column, while there are
about as few rows as columns; and a column that is mostly zero, which few rows speak for.
"""

import numpy as np

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.rows import Csr, weight_of
from fastgd.kernels.sparse import entries, entry

MOSTLY_ZERO = 0.5  # of the rows, that store a column
NO_PRIOR = 40  # rows for each column, at which the prior on full columns is below rounding

_LEAST_ROWS = 0.5  # so a level of ten rows keeps 95% of its effect
_NOISE = 0.1  # rows for each value in a row: it suits noise of this share of the signal's variance
_RARE_NOISE = 0.05  # the same for words, which more would cost held-out score where noise is low


@inlined
def rows_for_a_rare_column(row_values: float, crowding: float) -> float:
    """`crowding` is the number of columns over that of rows, up to 1."""
    return _LEAST_ROWS + _RARE_NOISE * row_values * np.sqrt(crowding)


@Kernel
def prior_l2(
    variance: np.ndarray, stored: np.ndarray, n_rows: float, can_separate: bool, out: np.ndarray
) -> None:
    """The l2 penalty for the squared loss. `stored` is each column's share of non-zero rows.

    Classes may stay separated however many rows there are, so their prior fades more slowly.
    """
    row_values, n_columns = 0.0, 0
    for j in range(len(out)):
        row_values += (variance[j] > 0) * (stored[j] if stored[j] < MOSTLY_ZERO else 1.0)
        n_columns += variance[j] > 0
    crowding = min(1.0, n_columns / n_rows)
    fading = crowding if can_separate else np.exp(1 - 1 / crowding)
    rare_rows = rows_for_a_rare_column(row_values, crowding)
    for j in range(len(out)):
        rows = _NOISE * row_values * fading
        if 0 < stored[j] < MOSTLY_ZERO:
            rows += rare_rows * (1 - stored[j] / MOSTLY_ZERO) / stored[j]
        out[j] = rows * variance[j] / n_rows


@Kernel
def add_stored(X: np.ndarray, weights: np.ndarray | None, stored: np.ndarray) -> None:
    """Add the weight of the rows in which each column is not zero."""
    for i in range(len(X)):
        row, weight = X[i], weight_of(weights, i)
        for j in range(len(stored)):
            stored[j] += weight * (row[j] != 0)


@Kernel
def add_sparse_stored(X: Csr, weights: np.ndarray | None, stored: np.ndarray) -> None:
    for row in range(len(X[2]) - 1):
        for position in entries(X, row):
            j, x = entry(X, position)
            stored[j] += weight_of(weights, row) * (x != 0)
