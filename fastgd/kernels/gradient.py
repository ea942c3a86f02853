"""The loss and its gradient over dense rows, fused into one read of X.

Each `sum_*` function adds Σ slope·(x − centre) to `gradient` and returns (Σ slope, Σ loss).
Arithmetic is in the dtype of `coef`.
"""

from typing import Any

import numpy as np
from numba import prange

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.losses import Loss, value_and_slope
from fastgd.kernels.quads import (
    Quad,
    add_combination,
    gathered,
    load_quad,
    minus,
    plus_products,
    prefetch_quad,
    scaled,
    spaced,
)
from fastgd.kernels.simd import (
    item,
    keep_first,
    lanes,
    load,
    load_columns,
    load_first,
    pack,
    prefetch,
    store,
    total,
    totals,
    zeros_for,
)

_STREAM_AHEAD_BYTES = 1536
_NARROW_AHEAD_BYTES = 4096


@inlined
def rows_ahead(X: np.ndarray) -> int:
    """How many shuffled rows to fetch early: enough to hide memory's latency, and fit in L1."""
    return max(4, min(32, 8192 // X.strides[0]))


@inlined
def last_lane(d: int, like: Any) -> int:
    """Where a row's last vector ends. Its masked lanes wait for their cache line like the rest."""
    return int((d - 1) | (lanes(like) - 1))


@inlined
def _load_rows(X: np.ndarray, quad: Quad, j: int, centre: Any, like: Any) -> Any:
    rows = load_quad(X, quad, j, X.shape[1], like)
    if centre is None:
        return rows
    middle = load(centre, j, like)
    return minus(rows, (middle, middle, middle, middle))


@inlined
def sum_rows(
    X: np.ndarray,
    y: np.ndarray,
    weights: Any,
    order: Any,
    start: int,
    stop: int,
    coef: np.ndarray,
    intercept: float,
    centre: Any,
    loss: Loss | None,
    gradient: np.ndarray,
) -> tuple[float, float]:
    """Rows start..stop of C-ordered X, or of `order` if there is one."""
    d, zero, ahead = X.shape[1], zeros_for(coef), rows_ahead(X)
    slopes = slope_sums = loss_sums = pack(coef, (0, 0, 0, 0))
    quarter = (stop - start + 3) // 4
    # Four far-apart streams draw more from memory than one. The last ones may overlap a little.
    streams = spaced(start, quarter, stop - quarter)
    first_row = min(start, stop - 1) if order is None else item(order, min(start, stop - 1))
    previous = scaled((0, 0, 0, 0), 0, first_row * d)
    for step in range(quarter):
        if order is None:
            rows, n_real = scaled(streams, 1, step), 4
            if step < 3:
                n_real = (stop - start - quarter + step) // quarter + 1
            upcoming = scaled(rows, d, _STREAM_AHEAD_BYTES // X.itemsize)
        else:
            first = start + 4 * step
            rows, n_real = gathered(order, spaced(first, 1, stop - 1)), stop - first
            later = gathered(order, spaced(min(first + ahead, len(order) - 1), 1, len(order) - 1))
            upcoming = scaled(later, d, 0)
            prefetch_quad(X, upcoming, last_lane(d, zero))
            prefetch_quad(y, later, 0)
            if weights is not None:
                prefetch_quad(weights, later, 0)
        current = scaled(rows, d, 0)
        # The last four rows join the gradient while these four arrive, so memory never idles.
        dots = (zero, zero, zero, zero)
        for j in range(0, d, lanes(zero)):
            prefetch_quad(X, upcoming, j)
            add_combination(gradient, j, _load_rows(X, previous, j, centre, zero), slopes)
            dots = plus_products(dots, _load_rows(X, current, j, centre, zero), load(coef, j, zero))
        errors = keep_first(totals(dots) + (intercept - pack(coef, gathered(y, rows))), n_real)
        weight = (
            pack(coef, (1, 1, 1, 1)) if weights is None else pack(coef, gathered(weights, rows))
        )
        values, slopes = value_and_slope(errors, weight, loss)
        slope_sums += slopes
        loss_sums += values
        previous = current
    for j in range(0, d, lanes(zero)):
        add_combination(gradient, j, _load_rows(X, previous, j, centre, zero), slopes)
    return total(slope_sums), total(loss_sums)


@inlined
def _sum_narrow_rows(
    X: np.ndarray,
    y: np.ndarray,
    weights: Any,
    width: tuple[int, ...],
    start: int,
    stop: int,
    coef: np.ndarray,
    intercept: float,
    centre: Any,
    loss: Loss | None,
    gradient: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, float]:
    """Rows too short to fill a vector go one to a lane. Their count is a multiple of the lanes."""
    d = len(width)
    slope_sums = loss_sums = zero = zeros_for(coef)
    step, ahead = lanes(zero), _NARROW_AHEAD_BYTES // X.itemsize
    for j in range(d):
        store(scratch, j * step, zero)
    for i in range(start, stop, step):
        columns = load_columns(X, i * d, zero, width)
        prefetch(y, i + ahead)
        errors = intercept - load(y, i, zero)
        for j in range(d):
            prefetch(X, i * d + j * step + ahead)
            errors += _less(columns[j], centre, j) * item(coef, j)
        weight = zero + 1 if weights is None else load(weights, i, zero)
        values, slopes = value_and_slope(errors, weight, loss)
        slope_sums += slopes
        loss_sums += values
        for j in range(d):
            sums = load(scratch, j * step, zero)
            store(scratch, j * step, sums + _less(columns[j], centre, j) * slopes)
    for j in range(d):
        gradient[j] += total(load(scratch, j * step, zero))
    return total(slope_sums), total(loss_sums)


@inlined
def _less(column: Any, centre: Any, j: int) -> Any:
    return column if centre is None else column - item(centre, j)


@inlined
def _load_columns(
    X: np.ndarray, columns: Quad, start: int, i: int, m: int, centre: Any, like: Any
) -> Any:
    runs = load_quad(X, scaled(columns, X.shape[0], start), i, m, like)
    return runs if centre is None else minus(runs, gathered(centre, columns))


@inlined
def predict_columns(
    X: np.ndarray, start: int, m: int, coef: np.ndarray, centre: Any, out: np.ndarray
) -> None:
    """(x − centre)·coef for m rows of Fortran-ordered X."""
    n, d = X.shape
    zero = zeros_for(coef)
    for i in range(0, m, lanes(zero)):
        store(out, i, zero)
    for j in range(0, d, 4):
        columns = spaced(j, 1, d - 1)
        upcoming = (
            scaled(columns, n, start + 4 * n) if j + 4 < d else scaled((0, 1, 2, 3), n, start + m)
        )
        factors = gathered(coef, (j, j + 1, j + 2, j + 3))
        for i in range(0, m, lanes(zero)):
            prefetch_quad(X, upcoming, i)
            add_combination(out, i, _load_columns(X, columns, start, i, m, centre, zero), factors)


@inlined
def _sum_columns(
    X: np.ndarray,
    y: np.ndarray,
    weights: Any,
    start: int,
    stop: int,
    coef: np.ndarray,
    intercept: float,
    centre: Any,
    loss: Loss | None,
    gradient: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, float]:
    """A block of Fortran-ordered X: predictions from memory, then the gradient from cache."""
    m, d = stop - start, X.shape[1]
    slope_sums = loss_sums = zero = zeros_for(coef)
    predict_columns(X, start, m, coef, centre, scratch)
    for i in range(0, m, lanes(zero)):
        prefetch(y, stop + i)
        errors = load(scratch, i, zero) + (intercept - load_first(y, start + i, zero, m - i))
        weight = zero + 1 if weights is None else load_first(weights, start + i, zero, m - i)
        values, slopes = value_and_slope(keep_first(errors, m - i), weight, loss)
        store(scratch, i, slopes)
        slope_sums += slopes
        loss_sums += values
    for j in range(0, d, 4):
        columns, dots = spaced(j, 1, d - 1), (zero, zero, zero, zero)
        upcoming = scaled(columns, len(X), stop)
        for i in range(0, m, lanes(zero)):
            prefetch(X, upcoming[0] + i)  # half the next block now, so that memory never idles
            prefetch(X, upcoming[1] + i)
            runs = _load_columns(X, columns, start, i, m, centre, zero)
            dots = plus_products(dots, runs, load(scratch, i, zero))
        store(gradient, j, totals(dots))
    return total(slope_sums), total(loss_sums)


@inlined
def _sum_part(
    X: np.ndarray,
    Y: np.ndarray,
    weights: Any,
    width: Any,
    fortran: Any,
    first: int,
    last: int,
    block: int,
    coefs: np.ndarray,
    intercepts: np.ndarray,
    centre: Any,
    loss: Loss | None,
    work: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Every target visits a block while it is in cache. Blocks are added up in float64."""
    d, padded = X.shape[1], coefs.shape[1]
    gradient, scratch = work[:padded], work[padded:]
    for start in range(first, last, block):
        stop = min(start + block, last)
        for k in range(len(Y)):
            y, w, b = Y[k], coefs[k], intercepts[k]
            if fortran is not None:
                slope, value = _sum_columns(
                    X, y, weights, start, stop, w, b, centre, loss, gradient, scratch
                )
            elif width is not None:
                slope, value = _sum_narrow_rows(
                    X, y, weights, width, start, stop, w, b, centre, loss, gradient, scratch
                )
            else:
                slope, value = sum_rows(
                    X, y, weights, None, start, stop, w, b, centre, loss, gradient
                )
            for j in range(d):
                sums[k, j] += gradient[j]
                gradient[j] = 0
            sums[k, d] += slope
            sums[k, d + 1] += value


@Kernel
def sum_parts(
    X: np.ndarray,
    Y: np.ndarray,
    weights: Any,
    width: Any,
    fortran: Any,
    bounds: np.ndarray,
    block: int,
    coefs: np.ndarray,
    intercepts: np.ndarray,
    centre: Any,
    loss: Loss | None,
    work: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add (Σ slope·x, Σ slope, Σ loss) of the rows between `bounds` to `sums[part, target]`."""
    for p in prange(len(bounds) - 1):
        _sum_part(
            X, Y, weights, width, fortran, bounds[p], bounds[p + 1], block,
            coefs, intercepts, centre, loss, work[p], sums[p],
        )  # fmt: skip
