"""The softmax loss, whose rows have a score for each class: its gradient, and its steps.

Classes lie along the lanes. Parameters are transposed to `[column, class]`, with the intercepts
last, and padded to whole vectors with classes whose intercept is far below any score. So one read
of a value of X serves every class, whatever X's layout.
"""

import numpy as np
from numba import prange
from numba.types import Array

from fastgd.kernels.compiling import Kernel, compiled_as, inlined
from fastgd.kernels.elementwise import clamp, exp, log1p
from fastgd.kernels.layouts import by_layout, place_of
from fastgd.kernels.quads import gathered, plus_products, spaced
from fastgd.kernels.rows import Csr, Rows, SparseRows, peek, prefetch_target, weight_of
from fastgd.kernels.simd import (
    Vector,
    aligned_zeros,
    item,
    keep_first,
    lanes,
    largest,
    load,
    load_first,
    prefetch,
    store,
    total,
    zeros_for,
)
from fastgd.kernels.sparse import entries, shifted_entry
from fastgd.kernels.updates import Update, entry_penalty, proximal, rate_at, uniform

_NO_CLASS = -1e300
TILE_ROWS = 32
_LEAST_SCALE = 1e-100  # of lazily decayed coefficients, before it is multiplied in


def to_lanes(params: np.ndarray) -> np.ndarray:
    """From a row of parameters for each class."""
    k, size = params.shape
    by_class = aligned_zeros((size, -(-k // 8) * 8))
    by_class[:, :k], by_class[-1, k:] = params.T, _NO_CLASS
    return by_class


def from_lanes(parts: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Add up the parts' sums, into the gradient of parameters of that shape and then the loss."""
    total, sums = parts.sum(axis=0), np.zeros((shape[0], shape[1] + 1))
    sums[:, :-1], sums[0, -1] = total[: shape[1], : shape[0]].T, total[-1, -1]
    return sums


@inlined
def _to_derivatives(rows: Rows | SparseRows, row: int, scores: np.ndarray) -> float:
    """Turn a row's scores into its weighted derivatives, in place. Returns its weighted loss."""
    _add_offsets(rows.offset, row, scores)
    owns = others = zero = zeros_for(scores)
    label, weight, tops = int(item(rows.y, row)), weight_of(rows.weights, row), zero - np.inf
    for c in range(0, len(scores), lanes(zero)):
        tops = clamp(load(scores, c, zero), tops, np.inf)
    top = largest(tops)
    shortfall = top - item(scores, label)
    # The row's own class is kept apart, as a probability near 1 would round the others away.
    for c in range(0, len(scores), lanes(zero)):
        powers = exp(load(scores, c, zero) - top)
        own = powers * _only(label - c, zero)
        store(scores, c, powers - own)
        owns, others = owns + own, others + (powers - own)
    rest, excess = total(others), total(owns - _only(label % lanes(zero), zero) + others)
    for c in range(0, len(scores), lanes(zero)):
        change = load(scores, c, zero) - rest * _only(label - c, zero)
        store(scores, c, change * (weight / (1 + excess)))
    return weight * (log1p(excess) + shortfall)


@inlined
def _only(lane: int, zero: Vector) -> Vector:
    """1 in that lane, if there is such a lane."""
    return keep_first(zero + 1, lane + 1) - keep_first(zero + 1, lane)


@inlined
def _add_offsets(offset: np.ndarray | None, row: int, scores: np.ndarray) -> None:
    if offset is not None:
        for c in range(len(offset)):
            scores[c] += offset[c, row]


def _pack_c_order(X: np.ndarray, start: int, m: int, centre: np.ndarray, tile: np.ndarray) -> None:
    d, zero = X.shape[1], zeros_for(tile)
    for i in range(m):
        for j in range(0, d, lanes(zero)):
            x = load_first(X, place_of(X, start + i, j), zero, d - j)
            store(tile, i * tile.shape[1] + j, x - load(centre, j, zero))
        tile[i, d] = 1


def _pack_fortran_order(
    X: np.ndarray, start: int, m: int, centre: np.ndarray, tile: np.ndarray
) -> None:
    for j in range(X.shape[1]):
        for i in range(m):
            tile[i, j] = item(X, place_of(X, start + i, j)) - centre[j]
    for i in range(m):
        tile[i, X.shape[1]] = 1


_pack = by_layout(_pack_c_order, _pack_fortran_order)


@inlined
def _add_product(
    tile: np.ndarray,
    strides: tuple[int, int],
    right: np.ndarray,
    shape: tuple[int, int],
    out: np.ndarray,
    X: np.ndarray,
    upcoming: int,
) -> None:
    """Add the product of the tile, or by its `strides` its transpose, with `right` to `out`.

    The tile counts as having that `shape`. Meanwhile, X is fetched from `upcoming` on.
    """
    (across, along), zero, width = strides, zeros_for(out), out.shape[1]
    for i in range(0, shape[0], 8):
        first, second = (i + 0) * across, (i + 4) * across
        for c in range(0, width, lanes(zero)):
            top = bottom = (zero, zero, zero, zero)
            for t in range(shape[1]):
                prefetch(X, upcoming + (i >> 1) * shape[1] + 4 * t)
                vector, end = load(right, t * width + c, zero), tile.size
                upper = gathered(tile, spaced(first + t * along, across, end))
                lower = gathered(tile, spaced(second + t * along, across, end))
                top, bottom = (
                    plus_products(top, upper, vector),
                    plus_products(bottom, lower, vector),
                )
            for r, sums in enumerate(top + bottom):
                store(out, (i + r) * width + c, load(out, (i + r) * width + c, zero) + sums)


@Kernel
def dense_parts(
    rows: Rows,
    bounds: np.ndarray,
    params: np.ndarray,
    centre: np.ndarray,
    tiles: np.ndarray,
    scores: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the gradient of the rows between `bounds` to `sums[part]`, and the loss to its end."""
    X, d = rows.X, rows.X.shape[1]
    for p in prange(len(bounds) - 1):
        tile, own, gradient, loss = tiles[p], scores[p], sums[p], 0.0
        for start in range(bounds[p], bounds[p + 1], TILE_ROWS):
            m, upcoming = min(TILE_ROWS, bounds[p + 1] - start), (start + TILE_ROWS) * d
            _pack(X, start, m, centre, tile)
            _clear(own)
            _add_product(tile, (tile.shape[1], 1), params, (m, d + 1), own, X, upcoming)
            for i in range(m):
                loss = loss + _to_derivatives(rows, start + i, own[i])
            upcoming = upcoming + TILE_ROWS // 2 * d
            _add_product(tile, (1, tile.shape[1]), own, (d + 1, m), gradient, X, upcoming)
        gradient[-1, -1] += loss


@inlined
def _clear(values: np.ndarray) -> None:
    zero = zeros_for(values)
    for i in range(0, values.size, lanes(zero)):
        store(values, i, zero)


def _dense_entries(X: np.ndarray, row: int) -> range:
    return range(X.shape[1])


def _dense_entry(X: np.ndarray, row: int, j: int, shift: None) -> tuple[int, float]:
    return j, item(X, row * X.shape[1] + j)


@compiled_as(
    lambda X, _: _dense_entries if isinstance(X, Array) else lambda X, row: entries(X, row)
)
def _positions(X: np.ndarray | Csr, row: int) -> range:
    """Of a row's values, for `_value_at`. Dense X is in C order."""
    raise NotImplementedError("only kernels can call this")


def _sparse_entry(X: Csr, row: int, position: int, shift: np.ndarray | None) -> tuple[int, float]:
    j, x = shifted_entry(X, position, shift)
    return np.intp(j), x  # type: ignore[return-value]


@compiled_as(lambda X, *_: _dense_entry if isinstance(X, Array) else _sparse_entry)
def _value_at(
    X: np.ndarray | Csr, row: int, position: int, shift: np.ndarray | None
) -> tuple[int, float]:
    """The column and the value."""
    raise NotImplementedError("only kernels can call this")


@inlined
def _score_row(
    X: np.ndarray | Csr,
    row: int,
    shift: np.ndarray | None,
    params: np.ndarray,
    scale: float,
    scores: np.ndarray,
) -> None:
    """The coefficients are `scale` times those in `params`."""
    zero, width = zeros_for(scores), len(scores)
    for c in range(0, width, lanes(zero)):
        dot = zero
        for position in _positions(X, row):
            j, x = _value_at(X, row, position, shift)
            dot += load(params, j * width + c, zero) * x
        store(scores, c, dot * scale + load(params, params.size - width + c, zero))


@inlined
def _add_row(
    X: np.ndarray | Csr,
    row: int,
    shift: np.ndarray | None,
    derivatives: np.ndarray,
    factors: tuple[float, float],
    out: np.ndarray,
) -> None:
    """`factors` are for the coefficients and for the intercepts."""
    zero, width = zeros_for(out), len(derivatives)
    for c in range(0, width, lanes(zero)):
        own = load(derivatives, c, zero)
        for position in _positions(X, row):
            j, x = _value_at(X, row, position, shift)
            _add_vector(out, j * width + c, own * (factors[0] * x))
        _add_vector(out, out.size - width + c, own * factors[1])


@inlined
def _add_vector(out: np.ndarray, place: int, vector: Vector) -> None:
    store(out, place, load(out, place, vector) + vector)


@Kernel
def sparse_parts(
    rows: SparseRows,
    bounds: np.ndarray,
    params: np.ndarray,
    shift: np.ndarray | None,
    scores: np.ndarray,
    sums: np.ndarray,
) -> None:
    """As `dense_parts`. `shift` is as in `kernels.sparse`."""
    X, y, weights, offset = rows  # a parallel loop cannot take nested tuples
    for p in prange(len(bounds) - 1):
        own, gradient, loss = scores[p], sums[p, :-1], 0.0
        for row in range(bounds[p], bounds[p + 1]):
            _score_row(X, row, shift, params, 1.0, own)
            loss = loss + _to_derivatives(SparseRows(X, y, weights, offset), row, own)
            _add_row(X, row, shift, own, (1.0, 1.0), gradient)
        sums[p, -1, -1] += loss


@inlined
def _decay(params: np.ndarray, scale: float, rate: float, table: np.ndarray | None) -> None:
    for j in range(len(params) - 1):
        factor = scale if table is None else scale * (1 - 2 * rate * table[0, j])
        for c in range(params.shape[1]):
            params[j, c] *= factor


@inlined
def _penalise(params: np.ndarray, j: int, rate: float, table: np.ndarray, by_entry: bool) -> None:
    zero, width = zeros_for(params), params.shape[1]
    for place in range(j * width, (j + 1) * width, lanes(zero)):
        w = load(params, place, zero)
        w = entry_penalty(w, j, rate, table) if by_entry else proximal(w, j, rate, table)
        store(params, place, w)


@Kernel
def steps(
    rows: Rows | SparseRows,
    order: np.ndarray,
    rates: np.ndarray,
    update: Update,
    table: np.ndarray | None,
    params: np.ndarray,
    moves: np.ndarray,
) -> float:
    """Step over the rows in `order`, as `updates` describes, and return their summed loss.

    `moves` has room for a batch. `update.l2` is one number, which is applied lazily. Any other
    penalty is in a `table` from `by_column`.
    """
    X, scale, loss = rows.X, 1.0, 0.0
    for step, start in enumerate(range(0, len(order), len(moves))):
        m, rate = min(len(moves), len(order) - start), rate_at(rates, step)
        for i in range(m):
            prefetch_target(rows, peek(order, start + i + 8))
            _score_row(X, order[start + i], None, params, scale, moves[i])
            loss += _to_derivatives(rows, order[start + i], moves[i])
        scale *= 1 - 2 * rate * uniform(update.l2)
        sweeps = table is not None and not update.by_entry
        if sweeps or not _LEAST_SCALE < abs(scale) < 1 / _LEAST_SCALE:
            _decay(params, scale, rate, table)
            scale = 1.0
        factors = -rate / m / scale, -rate / m * update.fit_intercept
        for i in range(m):
            _add_row(X, order[start + i], None, moves[i], factors, params)
        if table is not None:
            for j in range(sweeps * (len(params) - 1)):
                _penalise(params, j, rate, table, False)
            for row in order[start : start + m * update.by_entry]:
                for position in _positions(X, row):
                    _penalise(params, _value_at(X, row, position, None)[0], rate / m, table, True)
    _decay(params, scale, 0.0, None)
    return loss
