"""Updates over CSR rows that cost only the rows' non-zeros. Arguments are as in `steps`."""

from typing import Any

import numpy as np

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.losses import Loss, soft_threshold, value_and_slope
from fastgd.kernels.simd import item, prefetch
from fastgd.kernels.sparse import Csr, add_row, dot_row, entries, entry
from fastgd.kernels.steps import peek, rate_at, record


@inlined
def fetch_ahead(X: Csr, y: np.ndarray, weights: Any, order: np.ndarray, position: int) -> None:
    """A shuffled row is two cache misses deep: first its extent, then its entries."""
    data, indices, indptr = X
    far, near = peek(order, position + 16), peek(order, position + 6)
    prefetch(indptr, far)
    prefetch(y, far)
    if weights is not None:
        prefetch(weights, far)
    start, stop = item(indptr, near), item(indptr, near + 1)
    for place in range(start, min(stop, start + 128) + 7, 8):
        prefetch(data, place)
        prefetch(indices, place)


@inlined
def _settle(coef: np.ndarray, scale: float, owed: float, paid: Any) -> None:
    """Bring every coefficient up to date with the lazy penalties."""
    for j in range(len(coef)):
        if paid is not None:
            coef[j] = soft_threshold(coef[j], owed - paid[j])
            paid[j] = 0.0
        coef[j] *= scale


@Kernel
def sparse_steps(
    X: Csr,
    y: np.ndarray,
    weights: Any,
    order: np.ndarray,
    run_length: int,
    rates: np.ndarray,
    l2: float,
    l1: float,
    paid: Any,
    per_entry: Any,
    loss: Loss | None,
    fit_intercept: bool,
    coef: np.ndarray,
    intercept: float,
    trail: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Steps of `len(slopes)` rows.

    The textbook penalties are lazy and exact: the true coefficient is
    `scale·soft_threshold(coef, owed − paid)`, with `paid` None if there is no l1. Penalties that
    differ by column are instead `per_entry`: an l2 and an l1 that each stored value applies.
    """
    batch_size, step = len(slopes), 0
    for run in range(len(trail)):
        end, run_loss, scale, owed = (run + 1) * run_length, 0.0, 1.0, 0.0
        for start in range(run * run_length, end, batch_size):
            m, rate = min(batch_size, end - start), rate_at(rates, step)
            for i in range(m):
                fetch_ahead(X, y, weights, order, start + i)
                row = item(order, start + i)
                if paid is not None:
                    for position in entries(X, row):
                        j, _ = entry(X, position)
                        coef[j], paid[j] = soft_threshold(coef[j], owed - paid[j]), owed
                error = scale * dot_row(X, row, coef) + intercept - item(y, row)
                weight = 1.0 if weights is None else item(weights, row)
                value, slopes[i] = value_and_slope(error, weight, loss)
                run_loss += value
            scale *= 1 - 2 * rate * l2
            if not 1e-9 < abs(scale) < 1e9:
                _settle(coef, scale, owed, paid)
                scale, owed = 1.0, 0.0
            for i in range(m):
                row, change = item(order, start + i), 2 * rate / m * slopes[i]
                add_row(X, row, -change / scale, coef)
                intercept -= change * fit_intercept
                if per_entry is not None:
                    for position in entries(X, row):
                        j, _ = entry(X, position)
                        shrunk = soft_threshold(coef[j], rate / m * per_entry[1, j])
                        coef[j] = shrunk / (1 + 2 * rate / m * per_entry[0, j])
            owed += rate * l1 / abs(scale)
            step += 1
        _settle(coef, scale, owed, paid)
        record(trail[run], coef, intercept, run_loss)
