"""Passes over rows of numbers and level codes.

The numbers are in Fortran order. `codes[j, row]` is the column of X that is 1 for text column j.
"""

import numpy as np
from numba import prange
from numpy import uintp

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.elementwise import CompiledLoss
from fastgd.kernels.gradient import combine_columns, dot_columns, to_derivatives
from fastgd.kernels.rows import Linear, Rows, of_target, weight_of
from fastgd.kernels.simd import item, lanes, load, store, total, zeros_for


@inlined
def _dot_tile(
    X: np.ndarray,
    codes: np.ndarray,
    span: tuple[int, int],
    model: Linear,
    effects: np.ndarray,
    out: np.ndarray,
) -> None:
    """`model` is for the numbers alone, and `effects` has a coefficient for each column of X."""
    start, m = span
    dot_columns(X, start, m, model, out)
    for j in range(len(codes)):
        own = codes[j, start:]
        for i in range(m):
            out[i] += effects[uintp(own[i])]


@Kernel
def score_parts(
    X: np.ndarray,
    codes: np.ndarray,
    bounds: np.ndarray,
    models: Linear,
    effects: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out[target, row]` for the rows between `bounds`, a row of `scratch` at a time."""
    height = scratch.shape[1]
    for p in prange(len(bounds) - 1):
        for start in range(bounds[p], bounds[p + 1], height):
            m = min(height, bounds[p + 1] - start)
            for k in range(len(out)):
                dots, scores, intercept = scratch[p], out[k, start:], item(models.intercept, k)
                model = Linear(models.coef[k], 0.0, models.centre)
                _dot_tile(X, codes, (start, m), model, effects[k], dots)
                for i in range(m):
                    scores[i] = dots[i] + intercept


@inlined
def _sum_tile(
    rows: Rows,
    codes: np.ndarray,
    k: int,
    span: tuple[int, int],
    models: Linear,
    effects: np.ndarray,
    loss: CompiledLoss,
    work: np.ndarray,
    sums: np.ndarray,
) -> None:
    """For target k. The numbers' gradient is left at the start of `work`."""
    (start, m), scratch = span, work[models.coef.shape[1] :]
    model = Linear(models.coef[k], item(models.intercept, k), models.centre)
    _dot_tile(rows.X, codes, span, model, effects[k], scratch)
    derivatives, values = to_derivatives(
        of_target(rows, k), start, m, model.intercept, loss, scratch
    )
    combine_columns(rows.X, start, m, model.centre, scratch, work)
    for j in range(len(codes)):
        own = codes[j, start:]
        for i in range(m):
            sums[uintp(own[i])] += scratch[i]
    sums[-2] += total(derivatives)
    sums[-1] += total(values)


@Kernel
def sum_parts(
    rows: Rows,
    codes: np.ndarray,
    places: np.ndarray,
    bounds: np.ndarray,
    models: Linear,
    effects: np.ndarray,
    loss: CompiledLoss,
    work: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the gradient and the loss of the rows between `bounds` to `sums[part, target]`.

    `places` are the numbers' columns in X.
    """
    height = work.shape[1] - models.coef.shape[1]
    for p in prange(len(bounds) - 1):
        for start in range(bounds[p], bounds[p + 1], height):
            for k in range(len(effects)):
                span, own = (start, min(height, bounds[p + 1] - start)), sums[p, k]
                _sum_tile(rows, codes, k, span, models, effects, loss, work[p], own)
                for j in range(len(places)):
                    own[places[j]] += work[p, j]


@Kernel
def level_sums(
    rows: Rows,
    codes: np.ndarray,
    bounds: np.ndarray,
    shift: np.ndarray,
    tiles: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each row's weighted [x − shift, y − shift, 1] to `sums[part, level]`, for its levels."""
    X, Y, weights, _ = rows
    d, (height, width) = X.shape[1], tiles.shape[1:]
    for p in prange(len(bounds) - 1):
        tile, table, zero = tiles[p], sums[p], zeros_for(sums)
        for start in range(bounds[p], bounds[p + 1], height):
            m = min(height, bounds[p + 1] - start)
            for j in range(d):
                for i in range(m):
                    tile[i, j] = item(X, j * len(X) + start + i) - shift[j]
            for i in range(m):
                for k in range(len(Y)):
                    tile[i, d + k] = Y[k, start + i] - shift[d + k]
                tile[i, len(shift)], weight = 1.0, weight_of(weights, start + i)
                for lane in range(0, width, lanes(zero)):
                    values = load(tile, i * width + lane, zero) * weight
                    for j in range(len(codes)):
                        at = codes[j, start + i] * width + lane
                        store(table, at, load(table, at, zero) + values)


@Kernel
def cross_tabulate(
    codes: np.ndarray, weights: np.ndarray | None, pairs: np.ndarray, table: np.ndarray
) -> None:
    """Add up the weight of each two levels. Each pair of text columns has its own cells."""
    for p in prange(len(pairs)):
        first, second = codes[pairs[p, 0]], codes[pairs[p, 1]]
        for row in range(len(first)):
            table[uintp(first[row]), uintp(second[row])] += weight_of(weights, row)


@Kernel
def look_up(table: np.ndarray, keys: np.ndarray, out: np.ndarray) -> None:
    """`table[keys]`, without the copy in which NumPy would widen the keys."""
    for i in range(len(keys)):
        out[i] = table[keys[i]]
