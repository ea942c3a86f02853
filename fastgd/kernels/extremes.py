"""Looking over values for their extremes."""

import numpy as np

from fastgd.kernels.compiling import Kernel
from fastgd.kernels.rows import Csr
from fastgd.kernels.simd import lanes, load_first, prefetch, total, zeros_for
from fastgd.kernels.sparse import entries, entry


@Kernel
def widen_ranges(
    X: np.ndarray, weights: np.ndarray | None, low: np.ndarray, high: np.ndarray
) -> None:
    """Stretch each column's bounds over the rows that have weight."""
    for i in range(len(X)):
        if weights is None or weights[i] > 0:
            row = X[i]
            for j in range(len(low)):
                low[j], high[j] = min(low[j], row[j]), max(high[j], row[j])


@Kernel
def widen_sparse_ranges(
    X: Csr, weights: np.ndarray | None, low: np.ndarray, high: np.ndarray
) -> None:
    """As `widen_ranges`. A column that some row does not store includes zero."""
    counts, n_rows = np.zeros(len(low), np.int64), 0
    for row in range(len(X[2]) - 1):
        if weights is None or weights[row] > 0:
            n_rows += 1
            for position in entries(X, row):
                j, x = entry(X, position)
                low[j], high[j], counts[j] = min(low[j], x), max(high[j], x), counts[j] + 1
    for column in range(len(low)):
        if counts[column] < n_rows:
            low[column], high[column] = min(low[column], 0.0), max(high[column], 0.0)


@Kernel
def all_finite(values: np.ndarray) -> bool:
    """One read, with no array of flags."""
    sums = zero = zeros_for(values)
    for i in range(0, len(values), lanes(zero)):
        prefetch(values, i + 1024)
        sums += load_first(values, i, zero, min(len(values) - i, lanes(zero))) * 0
    return bool(total(sums) == 0)
