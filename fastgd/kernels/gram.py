"""Weighted sums of products of the columns [x − shift, 1, y − shift] of dense rows.

A tile of rows is repacked in panels of eight columns, `tile[panel, row, column]`, and then
multiplied by itself in registers. Only the lower triangle is complete. Targets need no products
with each other, so the result has columns for the panels that hold x and 1, and a last panel in
which each later one keeps its product with itself.
"""

import numpy as np
from numba import prange

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.gradient import Width
from fastgd.kernels.layouts import by_layout, column_start, column_starts, pitch, place_of
from fastgd.kernels.quads import Vectors, gathered, load_quad, plus_products, prefetch_quad
from fastgd.kernels.rows import Rows
from fastgd.kernels.simd import (
    VECTOR_BYTES,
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
    turned,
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
    values: np.ndarray,
    start: int,
    sample: np.ndarray | None,
    span: Span,
    shift: float,
    column: tuple[np.ndarray, int],
) -> None:
    """From the run of `values` at `start`, to a column of a tile."""
    panel, j = column[0][column[1] >> 3], column[1] & 7
    for i in range(span[1]):
        panel[i, j] = item(values, start + _row(sample, span[0] + i)) - shift


def _pack_c_order(
    X: np.ndarray, sample: np.ndarray | None, span: Span, shift: np.ndarray, tile: np.ndarray
) -> Upcoming:
    (start, m), d, zero, panel_size = span, X.shape[1], zeros_for(tile), tile.shape[1] * PANEL
    for i in range(m):
        row, later = _row(sample, start + i), _row(sample, start + min(i + 4, m - 1))
        for j in range(0, d, lanes(zero)):
            if sample is not None:
                prefetch(X, later * pitch(X) + j)
            x = load_first(X, row * pitch(X) + j, zero, d - j) - load_first(shift, j, zero, d - j)
            store(tile, (j >> 3) * panel_size + i * PANEL + (j & 7), x)
    gap = 512 // X.itemsize
    return (start + m) * pitch(X), gap, m * pitch(X) // gap + 1 if sample is None else 0


def _pack_fortran_order(
    X: np.ndarray, sample: np.ndarray | None, span: Span, shift: np.ndarray, tile: np.ndarray
) -> Upcoming:
    (start, m), d, zero = span, X.shape[1], zeros_for(tile)
    # Squares of as many columns as lanes are turned in registers. What is left goes value by value.
    side = lanes(zero)
    n_columns, n_rows = (d // side * side, m // side * side) if sample is None else (0, 0)
    for j in range(0, n_columns, side):
        for i in range(0, n_rows, side):
            first, own = (
                (j >> 3) * tile.shape[1] * PANEL + i * PANEL + (j & 7),
                load(shift, j, zero),
            )
            for r, row in enumerate(turned(_square(X, start + i, j, m, zero))):
                store(tile, first + r * PANEL, row - own)
    for j in range(d):
        done = n_rows if j < n_columns else 0
        rest = start + done, m - done
        _pack_column(X, column_start(X, j), sample, rest, shift[j], (tile[:, done:], j))
        for i in range(0, m if sample is None and j >= n_columns else 0, 8):
            prefetch(X, place_of(X, start + m + i, j))
    return column_start(X, 0), 0, 0


@inlined
def _four_columns(X: np.ndarray, row: int, j: int, ahead: int, like: Vector) -> Vectors:
    starts = column_starts(X, (j, j + 1, j + 2, j + 3), row)
    prefetch_quad(X, starts, ahead)
    return load_quad(X, starts, 0, lanes(like), like)


def _eight_columns(X: np.ndarray, row: int, j: int, ahead: int, like: Vector) -> tuple[Vector, ...]:
    return _four_columns(X, row, j, ahead, like) + _four_columns(X, row, j + 4, ahead, like)


_square = inlined(_eight_columns) if VECTOR_BYTES == 64 else _four_columns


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
        _pack_column(rows.y[t], 0, sample, span, shift[d + t], (tile, d + 1 + t))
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
def _multiply(
    tile: np.ndarray, m: int, panels: range, gram: np.ndarray, X: np.ndarray, fetch: Upcoming
) -> None:
    """Add some panels' rows of tileᵀ·tile to `gram`, and meanwhile fetch the next tile of X."""
    zero, width, line = zeros_for(tile), gram.shape[1], 64 // X.itemsize
    upcoming, gap, n_runs = fetch
    for p in panels:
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

    With a `sample` of row numbers, the bounds are positions in it. If there are several `tiles` for
    each part, that many threads share out its panels, which changes no bit.
    """
    height = tiles.shape[2] - 1  # a spare row keeps panels in different cache sets
    n_shares = len(tiles) // len(grams)
    for task in prange((len(bounds) - 1) * n_shares):
        p, share = divmod(np.intp(task), n_shares)
        for start in range(bounds[p], bounds[p + 1], height):
            m, panels = min(height, bounds[p + 1] - start), range(share, tiles.shape[1], n_shares)
            upcoming = _pack(rows, sample, (start, m), shift, tiles[task])
            _multiply(tiles[task], m, panels, grams[p], rows.X, upcoming)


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
