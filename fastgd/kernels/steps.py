"""Textbook updates over dense rows, in place.

`order` holds `len(trail)` runs of `run_length` row numbers. After
each run, a row of `trail` gets the coefficients, the intercept and the run's summed loss. `rates`
holds one rate for each step, or one for all. `penalty` is None, or each column's l2 and l1.
"""

from typing import Any

import numpy as np
from numba import prange

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.gradient import last_lane, rows_ahead, sum_rows
from fastgd.kernels.losses import Loss, soft_threshold, value_and_slope
from fastgd.kernels.simd import item, lanes, load, load_first, prefetch, store, total, zeros_for


@inlined
def peek(order: np.ndarray, position: int) -> Any:
    """The row at a position that may lie past the end."""
    return item(order, min(position, len(order) - 1))


@inlined
def rate_at(rates: np.ndarray, step: int) -> Any:
    return item(rates, min(step, len(rates) - 1))


@inlined
def record(row: np.ndarray, coef: np.ndarray, intercept: float, loss: float) -> None:
    d = len(row) - 2
    for j in range(d):
        row[j] = coef[j]
    row[d], row[d + 1] = intercept, loss


@inlined
def _update(coef: np.ndarray, j: int, change: Any, rate: float, penalty: Any) -> Any:
    """Subtract a vector from the coefficients at j, apply the penalty, and return them."""
    w = load(coef, j, change)
    if penalty is None:
        w -= change
    else:
        l2, l1 = load(penalty[0], j, w), load(penalty[1], j, w)
        w = soft_threshold(w - change - 2 * rate * l2 * w, rate * l1)
    store(coef, j, w)
    return w


@Kernel
def minibatch_steps(
    X: np.ndarray,
    y: np.ndarray,
    weights: Any,
    order: np.ndarray,
    run_length: int,
    rates: np.ndarray,
    penalty: Any,
    loss: Loss | None,
    fit_intercept: bool,
    coef: np.ndarray,
    intercept: float,
    trail: np.ndarray,
    batch_size: int,
    partials: np.ndarray,
) -> None:
    """Each batch is summed in `len(partials)` fixed parts, which threads may share out."""
    d, n_parts, step = X.shape[1], len(partials), 0
    for run in range(len(trail)):
        end, run_loss = (run + 1) * run_length, 0.0
        for start in range(run * run_length, end, batch_size):
            m = min(batch_size, end - start)
            share = m if n_parts == 1 else (m + n_parts - 1) // n_parts
            for p in prange(n_parts):
                first, sums = start + int(np.intp(p)) * share, partials[p]
                last = min(first + share, start + m)
                sums[-2], sums[-1] = sum_rows(
                    X, y, weights, order, first, last, coef, intercept, None, loss, sums
                )
            rate = rate_at(rates, step)
            slope, batch_loss = _apply(partials, d, 2 * rate / m, rate, penalty, coef)
            intercept -= 2 * rate / m * slope * fit_intercept
            run_loss += batch_loss
            step += 1
        record(trail[run], coef, intercept, run_loss)


@inlined
def _apply(
    partials: np.ndarray, d: int, factor: float, rate: float, penalty: Any, coef: np.ndarray
) -> tuple[float, float]:
    """Step along the parts' summed gradient, clear it, and return the summed slope and loss."""
    zero, (n_parts, stride) = zeros_for(coef), partials.shape
    for j in range(0, d, lanes(zero)):
        gradient = zero
        for p in range(n_parts):
            gradient += load(partials, p * stride + j, zero)
            store(partials, p * stride + j, zero)
        _update(coef, j, gradient * factor, rate, penalty)
    slope = loss = 0.0
    for p in range(n_parts):
        slope += partials[p, stride - 2]
        loss += partials[p, stride - 1]
    return slope, loss


@inlined
def fetch_ahead(X: np.ndarray, y: np.ndarray, weights: Any, later: int, like: Any) -> int:
    """Start fetching a row's target, weight and last cache line, and return where it starts."""
    d = X.shape[1]
    prefetch(X, later * d + last_lane(d, like))
    prefetch(y, later)
    if weights is not None:
        prefetch(weights, later)
    return later * d


@Kernel
def single_row_steps(
    X: np.ndarray,
    y: np.ndarray,
    weights: Any,
    order: np.ndarray,
    run_length: int,
    rates: np.ndarray,
    penalty: Any,
    loss: Loss | None,
    fit_intercept: bool,
    coef: np.ndarray,
    intercept: float,
    trail: np.ndarray,
) -> None:
    """One sweep over the coefficients applies a row's update and predicts the next row."""
    d, zero, ahead = X.shape[1], zeros_for(coef), rows_ahead(X)
    line = 64 // X.itemsize
    half = (d + 2 * line - 1) // (2 * line) * line  # a row's two halves arrive faster side by side
    row = item(order, 0)
    dot = zero
    for j in range(0, d, lanes(zero)):
        dot += load_first(X, row * d + j, zero, d - j) * load(coef, j, zero)
    for run in range(len(trail)):
        run_loss = 0.0
        for step in range(run * run_length, (run + 1) * run_length):
            upcoming = fetch_ahead(X, y, weights, peek(order, step + ahead), zero)
            error = total(dot) + (intercept - item(y, row))
            weight = 1.0 if weights is None else item(weights, row)
            rate = rate_at(rates, step)
            value, slope = value_and_slope(error, weight, loss)
            factor = 2 * rate * slope
            run_loss += value
            intercept -= factor * fit_intercept
            following, dot = peek(order, step + 1), zero
            for j in range(0, d, lanes(zero)):
                prefetch(X, upcoming + (j >> 1 & -line) + (half if j & line else 0))
                w = _update(
                    coef, j, load_first(X, row * d + j, zero, d - j) * factor, rate, penalty
                )
                dot += load_first(X, following * d + j, zero, d - j) * w
            row = following
        record(trail[run], coef, intercept, run_loss)
