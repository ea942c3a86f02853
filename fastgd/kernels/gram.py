"""Weighted sums of products of the columns [x − shift, y − shift, 1] of dense rows.

A tile of rows is repacked in panels of eight columns, `tile[panel, row, column]`, and then
multiplied by itself in registers. Only the lower triangle is complete.
"""

from typing import Any

import numpy as np
from numba import prange

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.quads import gathered, plus_products
from fastgd.kernels.simd import (
    item,
    lanes,
    load,
    load_columns,
    load_first,
    load_runs,
    prefetch,
    store,
    total,
    zeros_for,
)

PANEL = 8


@inlined
def _pack(
    X: np.ndarray,
    Y: np.ndarray,
    weights: Any,
    fortran: Any,
    sample: Any,
    start: int,
    m: int,
    shift: np.ndarray,
    tile: np.ndarray,
) -> None:
    d, k, zero = X.shape[1], len(Y), zeros_for(tile)
    panel_size = tile.shape[1] * PANEL
    if fortran is None:
        for i in range(m):
            row, later = _row(sample, start + i), _row(sample, start + min(i + 4, m - 1))
            for j in range(0, d, lanes(zero)):
                if sample is not None:
                    prefetch(X, later * d + j)
                x = load_first(X, row * d + j, zero, d - j) - load_first(shift, j, zero, d - j)
                store(tile, (j >> 3) * panel_size + i * PANEL + (j & 7), x)
    else:
        for j in range(d):
            _pack_column(X, j * len(X), sample, start, m, shift[j], tile, j)
    for t in range(k):
        _pack_column(Y, t * len(X), sample, start, m, shift[d + t], tile, d + t)
    ones = tile[(d + k) >> 3]
    for i in range(m):
        ones[i, (d + k) & 7] = 1.0
    if weights is not None:
        for i in range(m):
            root = np.sqrt(item(weights, _row(sample, start + i)))
            for j in range(0, d + k + 1, lanes(zero)):
                place = (j >> 3) * panel_size + i * PANEL + (j & 7)
                store(tile, place, load(tile, place, zero) * root)


@inlined
def _row(sample: Any, position: int) -> Any:
    return position if sample is None else item(sample, position)


@inlined
def _pack_column(
    source: np.ndarray,
    offset: int,
    sample: Any,
    start: int,
    m: int,
    shift: float,
    tile: np.ndarray,
    j: int,
) -> None:
    panel = tile[j >> 3]
    for i in range(m):
        panel[i, j & 7] = item(source, offset + _row(sample, start + i)) - shift


@inlined
def _multiply(
    tile: np.ndarray, m: int, gram: np.ndarray, X: np.ndarray, upcoming: int, gap: int, n_runs: int
) -> None:
    """Add tileᵀ·tile to `gram`.

    Meanwhile fetch `n_runs` runs of eight cache lines of X, `gap` apart, from `upcoming` on.
    """
    zero, width = zeros_for(tile), gram.shape[1]
    line = 64 // X.itemsize
    for p in range(len(tile)):
        left = tile[p]
        for j in range(0, (p + 1) * PANEL, lanes(zero)):
            right = tile[j >> 3]
            top = bottom = (zero, zero, zero, zero)
            for row in range(m):
                prefetch(X, upcoming + (row >> 3) * gap + (row & 7) * line)
                i = row * PANEL
                vector = load(right, i + (j & 7), zero)
                top = plus_products(top, gathered(left, (i, i + 1, i + 2, i + 3)), vector)
                bottom = plus_products(bottom, gathered(left, (i + 4, i + 5, i + 6, i + 7)), vector)
            if n_runs > m >> 3:
                upcoming, n_runs = upcoming + (m >> 3) * gap, n_runs - (m >> 3)
            for r, sums in enumerate(top + bottom):
                place = (p * PANEL + r) * width + j
                store(gram, place, load(gram, place, zero) + sums)


@Kernel
def gram_parts(
    X: np.ndarray,
    Y: np.ndarray,
    weights: Any,
    fortran: Any,
    sample: Any,
    bounds: np.ndarray,
    shift: np.ndarray,
    tiles: np.ndarray,
    grams: np.ndarray,
) -> None:
    """Add the products of the rows between `bounds`, of X or of `sample`, to `grams[part]`."""
    d, height = X.shape[1], tiles.shape[2] - 1  # a spare row keeps panels in different cache sets
    for p in prange(len(bounds) - 1):
        for start in range(bounds[p], bounds[p + 1], height):
            m = min(height, bounds[p + 1] - start)
            _pack(X, Y, weights, fortran, sample, start, m, shift, tiles[p])
            if fortran is not None:
                upcoming, gap, n_runs = start + m, len(X), d
            else:
                upcoming, gap = (start + m) * d, 512 // X.itemsize
                n_runs = m * d // gap + 1
            _multiply(tiles[p], m, grams[p], X, upcoming, gap, n_runs if sample is None else 0)


@inlined
def _narrow_products(
    X: np.ndarray,
    y: np.ndarray,
    width: tuple[int, ...],
    fortran: Any,
    start: int,
    stop: int,
    shift: np.ndarray,
    sums: np.ndarray,
    gram: np.ndarray,
) -> None:
    d, zero = len(width), zeros_for(sums)
    step, ahead = lanes(zero), 4096 // X.itemsize
    for i in range(start, stop, step):
        prefetch(y, i + ahead)
        if fortran is None:
            features = load_columns(X, i * d, zero, width)
        else:
            features = load_runs(X, i, zero, width, len(X))
        columns = (*features, load(y, i, zero))
        for a in range(d + 1):
            prefetch(X, ahead + (i * d + a * step if fortran is None else a * len(X) + i))
            value = columns[a] - item(shift, a)
            for b in range(a + 1):
                place = (a * PANEL + b) * step
                store(sums, place, load(sums, place, zero) + value * (columns[b] - item(shift, b)))
            place = ((d + 1) * PANEL + a) * step
            store(sums, place, load(sums, place, zero) + value)
    for a in range(d + 2):
        for b in range(d + 1):
            gram[a, b] += total(load(sums, (a * PANEL + b) * step, zero))
            store(sums, (a * PANEL + b) * step, zero)
    gram[d + 1, d + 1] += stop - start


@Kernel
def narrow_gram_parts(
    X: np.ndarray,
    y: np.ndarray,
    width: tuple[int, ...],
    fortran: Any,
    bounds: np.ndarray,
    shift: np.ndarray,
    tiles: np.ndarray,
    grams: np.ndarray,
) -> None:
    """As `gram_parts`, for unweighted rows that fit one panel. They go one to a lane."""
    for p in prange(len(bounds) - 1):
        for start in range(bounds[p], bounds[p + 1], 2**14):
            stop = min(start + 2**14, bounds[p + 1])
            _narrow_products(X, y, width, fortran, start, stop, shift, tiles[p], grams[p])
