"""Weighted sums of products of the columns [x − shift, 1, y − shift] of dense rows.

A tile of rows is repacked in panels of eight columns, `tile[panel, row, column]`, and then
multiplied by itself in registers. Only the lower triangle is complete. Targets need no products
with each other, so the result has columns for the panels that hold x and 1, and a last panel in
which each later one keeps its product with itself.
"""

import numpy as np
from numba import prange

from fastgd.kernels.compiling import Kernel, by_layout, inlined
from fastgd.kernels.gradient import Width
from fastgd.kernels.quads import gathered, plus_products
from fastgd.kernels.rows import Rows
from fastgd.kernels.simd import (
    Vector,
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
_NARROW_TILE = 2**14  # rows that are summed apart, to keep rounding small

Span = tuple[int, int]
"""The position of a tile's first row, and its number of rows."""
Upcoming = tuple[int, int, int]
"""Runs of eight cache lines of X to fetch: the first, the gap between them, and their number."""


@inlined
def _row(sample: np.ndarray | None, position: int) -> int:
    return position if sample is None else item(sample, position)


@inlined
def _pack_column(
    column: np.ndarray,
    sample: np.ndarray | None,
    span: Span,
    shift: float,
    tile: np.ndarray,
    j: int,
) -> None:
    panel = tile[j >> 3]
    for i in range(span[1]):
        panel[i, j & 7] = item(column, _row(sample, span[0] + i)) - shift


def _pack_c_order(
    X: np.ndarray, sample: np.ndarray | None, span: Span, shift: np.ndarray, tile: np.ndarray
) -> Upcoming:
    (start, m), d, zero, panel_size = span, X.shape[1], zeros_for(tile), tile.shape[1] * PANEL
    for i in range(m):
        row, later = _row(sample, start + i), _row(sample, start + min(i + 4, m - 1))
        for j in range(0, d, lanes(zero)):
            if sample is not None:
                prefetch(X, later * d + j)
            x = load_first(X, row * d + j, zero, d - j) - load_first(shift, j, zero, d - j)
            store(tile, (j >> 3) * panel_size + i * PANEL + (j & 7), x)
    gap = 512 // X.itemsize
    return (start + m) * d, gap, m * d // gap + 1 if sample is None else 0


def _pack_fortran_order(
    X: np.ndarray, sample: np.ndarray | None, span: Span, shift: np.ndarray, tile: np.ndarray
) -> Upcoming:
    for j in range(X.shape[1]):
        _pack_column(X[:, j], sample, span, shift[j], tile, j)
    return span[0] + span[1], len(X), X.shape[1] if sample is None else 0


_pack_features = by_layout(_pack_c_order, _pack_fortran_order)


@inlined
def _pack(
    rows: Rows, sample: np.ndarray | None, span: Span, shift: np.ndarray, tile: np.ndarray
) -> Upcoming:
    d, upcoming = rows.X.shape[1], _pack_features(rows.X, sample, span, shift, tile)
    ones = tile[d >> 3]
    for i in range(span[1]):
        ones[i, d & 7] = 1.0
    for t in range(len(rows.y)):
        _pack_column(rows.y[t], sample, span, shift[d + t], tile, d + 1 + t)
    _weigh(rows.weights, sample, span, len(shift) + 1, tile)
    return upcoming


@inlined
def _weigh(
    weights: np.ndarray | None, sample: np.ndarray | None, span: Span, width: int, tile: np.ndarray
) -> None:
    if weights is not None:
        zero, panel_size = zeros_for(tile), tile.shape[1] * PANEL
        for i in range(span[1]):
            root = np.sqrt(item(weights, _row(sample, span[0] + i)))
            for j in range(0, width, lanes(zero)):
                place = (j >> 3) * panel_size + i * PANEL + (j & 7)
                store(tile, place, load(tile, place, zero) * root)


@inlined
def _multiply(tile: np.ndarray, m: int, gram: np.ndarray, X: np.ndarray, fetch: Upcoming) -> None:
    """Add tileᵀ·tile to `gram`, and meanwhile fetch the next tile of X."""
    zero, width, line = zeros_for(tile), gram.shape[1], 64 // X.itemsize
    upcoming, gap, n_runs = fetch
    for p in range(len(tile)):
        left = tile[p]
        for j in range(0, min((p + 1) * PANEL, width), lanes(zero)):
            right = left if j >= width - PANEL else tile[j >> 3]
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
    rows: Rows,
    sample: np.ndarray | None,
    bounds: np.ndarray,
    shift: np.ndarray,
    tiles: np.ndarray,
    grams: np.ndarray,
) -> None:
    """Add the products of the rows between `bounds` to `grams[part]`.

    With a `sample` of row numbers, the bounds are positions in it.
    """
    height = tiles.shape[2] - 1  # a spare row keeps panels in different cache sets
    for p in prange(len(bounds) - 1):
        for start in range(bounds[p], bounds[p + 1], height):
            m = min(height, bounds[p + 1] - start)
            upcoming = _pack(rows, sample, (start, m), shift, tiles[p])
            _multiply(tiles[p], m, grams[p], rows.X, upcoming)


def _lanes_of_c_order(X: np.ndarray, i: int, like: Vector, width: Width) -> tuple[Vector, ...]:
    for j in range(len(width)):
        prefetch(X, i * len(width) + j * lanes(like) + 4096 // X.itemsize)
    return load_columns(X, i * len(width), like, width)


def _lanes_of_fortran_order(
    X: np.ndarray, i: int, like: Vector, width: Width
) -> tuple[Vector, ...]:
    for j in range(len(width)):
        prefetch(X, j * len(X) + i + 4096 // X.itemsize)
    return load_runs(X, i, like, width, len(X))


_lanes_of = by_layout(_lanes_of_c_order, _lanes_of_fortran_order)


@inlined
def _narrow_products(
    rows: Rows, width: Width, span: Span, shift: np.ndarray, sums: np.ndarray, gram: np.ndarray
) -> None:
    d, zero = len(width), zeros_for(sums)
    step, ones = lanes(zero), d + 1
    for i in range(span[0], span[0] + span[1], step):
        prefetch(rows.y, i + 4096 // rows.X.itemsize)
        columns = (*_lanes_of(rows.X, i, zero, width), load(rows.y, i, zero))
        for a in range(d + 1):
            value = columns[a] - item(shift, a)
            for b in range(a + 1):
                place = (a * PANEL + b) * step
                store(sums, place, load(sums, place, zero) + value * (columns[b] - item(shift, b)))
            place = (ones * PANEL + a) * step
            store(sums, place, load(sums, place, zero) + value)
    for a in range(d + 2):
        for b in range(min(a, d) + 1):
            i, j = d if a == ones else a + (a == d), b + (b == d)  # in the result, 1 precedes y
            gram[max(i, j), min(i, j)] += total(load(sums, (a * PANEL + b) * step, zero))
            store(sums, (a * PANEL + b) * step, zero)
    gram[d, d] += span[1]


@Kernel
def narrow_gram_parts(
    rows: Rows,
    width: Width,
    bounds: np.ndarray,
    shift: np.ndarray,
    tiles: np.ndarray,
    grams: np.ndarray,
) -> None:
    """As `gram_parts`, for unweighted rows that fit one panel. They go one to a lane."""
    for p in prange(len(bounds) - 1):
        for start in range(bounds[p], bounds[p + 1], _NARROW_TILE):
            span = start, min(_NARROW_TILE, bounds[p + 1] - start)
            _narrow_products(rows, width, span, shift, tiles[p], grams[p])
