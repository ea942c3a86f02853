"""A block copies a tile of rows to shared memory, and works from there, so X is read once.

Rows that lie one after another are a single run of memory, whatever their width. Each thread then
has six wide loads in flight. Indices are kept to 32 bits, which halves their registers.
"""

from typing import NamedTuple

import numpy as np

from fastgd.kernels.cuda.runtime import (
    IS_SIMULATED,
    THREADS,
    DeviceArray,
    cuda,
    on_device,
    uint32,
    uint64,
)
from fastgd.kernels.cuda.wide import CHUNK_BYTES, bytes_before, load_chunk, store_chunk

MAX_COLUMNS = 2048
TILE_BYTES = 24 * 1024
TILE_WORDS, TILE_ALIGNMENT = TILE_BYTES // 8, None if IS_SIMULATED else CHUNK_BYTES
POOL = MAX_COLUMNS + THREADS
"""Of float64, beside the tile: first a value for each row, and then each column's sums."""
_MOST_SHARES = 64


class Rows(NamedTuple):
    """An empty array stands for none."""

    X: DeviceArray
    y: DeviceArray
    weights: DeviceArray
    offset: DeviceArray
    order: DeviceArray


class Tiling(NamedTuple):
    """Value j of a tile's row i is at `i·pitch + j`."""

    n_columns: int
    pitch: int
    height: int
    shares: int
    """How many threads share a row's dot product."""
    skew: int
    """1 if rows must start at different columns, to keep out of each other's banks of memory."""
    is_run: bool

    @classmethod
    def of(cls, X: DeviceArray, is_gathered: bool, most_rows: int) -> Tiling:
        (_, d), size, (down, across) = X.shape, X.dtype.itemsize, X.strides
        room, pitch = (TILE_BYTES - CHUNK_BYTES) // size, down // size
        is_run = (across == size or d == 1) and down % size == 0 and d <= pitch <= min(2 * d, room)
        pitch = pitch if (is_run := is_run and not is_gathered) else d | 1
        height = min(room // pitch, 4 * THREADS, POOL - max(THREADS, d), most_rows)
        shares = max(1, min(THREADS // height, _MOST_SHARES, d))
        sizes = map(uint32, (d, pitch, height, shares, pitch // shares % 2 == 0))
        return cls._make([*sizes, bool(is_run)])


@on_device
def row_at(order: DeviceArray, position: int) -> int:
    return order[position] if len(order) else position


@on_device
def _load_three(X: DeviceArray, first: int, chunk: int, last: int) -> tuple:
    return (
        load_chunk(X, first + min(chunk, last)),
        load_chunk(X, first + min(chunk + THREADS, last)),
        load_chunk(X, first + min(chunk + 2 * THREADS, last)),
    )


@on_device
def _store_three(tile: DeviceArray, chunk: int, last: int, values: tuple) -> None:
    if chunk <= last:
        store_chunk(tile, chunk, values[0])
    if chunk + THREADS <= last:
        store_chunk(tile, chunk + THREADS, values[1])
    if chunk + 2 * THREADS <= last:
        store_chunk(tile, chunk + 2 * THREADS, values[2])


@on_device
def _load_run(X: DeviceArray, tiling: Tiling, first: int, m: int, tile: DeviceArray) -> int:
    start = bytes_before(X) + first * X.strides[0]
    lead, length = (
        uint32(start & (CHUNK_BYTES - 1)),
        uint32((m - 1) * tiling.pitch + tiling.n_columns),
    )
    last, chunk = uint32(lead + length * tile.itemsize - 1) >> 4, uint32(cuda.threadIdx.x)
    while chunk <= last:
        early = _load_three(X, start >> 4, chunk, last)
        late = _load_three(X, start >> 4, chunk + 3 * THREADS, last)
        _store_three(tile, chunk, last, early)
        _store_three(tile, chunk + 3 * THREADS, last, late)
        chunk = uint32(chunk + 6 * THREADS)
    return uint32(lead // tile.itemsize)


@on_device
def _value(rows: Rows, tiling: Tiling, first: int, m: int, index: int) -> tuple[int, float]:
    """One of a tile's values, in the order in which memory holds them; and its place."""
    by_column = rows.X.strides[0] < rows.X.strides[1]
    run, index = uint32(m if by_column else tiling.n_columns), min(index, m * tiling.n_columns - 1)
    slow = uint32(uint32(index) // run)
    fast = uint32(index - slow * run)
    i, j = (fast, slow) if by_column else (slow, fast)
    return uint32(i * tiling.pitch + j), rows.X[uint64(row_at(rows.order, first + i)), j]


@on_device
def load_tile(rows: Rows, tiling: Tiling, first: int, m: int, tile: DeviceArray) -> int:
    """Returns where in the tile its first value is."""
    if tiling.is_run:
        return _load_run(rows.X, tiling, first, m, tile)
    index = uint32(cuda.threadIdx.x)
    while index < m * tiling.n_columns:
        a, b = (
            _value(rows, tiling, first, m, index),
            _value(rows, tiling, first, m, index + THREADS),
        )
        c = _value(rows, tiling, first, m, index + 2 * THREADS)
        tile[a[0]], tile[b[0]], tile[c[0]] = a[1], b[1], c[1]
        index = uint32(index + 3 * THREADS)
    return uint32(0)


@on_device
def share_dots(
    tile: DeviceArray,
    tiling: Tiling,
    lead: int,
    m: int,
    params: DeviceArray,
    centre: DeviceArray,
    pool: DeviceArray,
) -> None:
    """Leave the shares of each row's `coef·(x − centre)` in the pool, for `score_of`."""
    d, pitch, _, shares, skew, _ = tiling
    index = uint32(cuda.threadIdx.x)
    cuda.syncthreads()
    while index < m * shares:
        i = uint32(index // shares)
        share, start, dot = uint32(index - i * shares), uint32(lead + i * pitch), 0.0
        count = uint32(uint32(d - share + shares - 1) // shares)
        j = uint32(share + shares * (uint32(i * skew) % count))
        while count:
            x = np.float64(tile[uint32(start + j)])
            dot += (x - centre[j] if len(centre) else x) * params[j]
            j, count = uint32(j + shares) if uint32(j + shares) < d else share, uint32(count - 1)
        pool[uint32(share * m + i)], index = dot, uint32(index + THREADS)
    cuda.syncthreads()


@on_device
def score_of(
    rows: Rows, tiling: Tiling, row: int, i: int, m: int, params: DeviceArray, pool: DeviceArray
) -> float:
    """Of the tile's row i, which is that `row` of X."""
    score = params[tiling.n_columns] + (rows.offset[row] if len(rows.offset) else 0.0)
    for share in range(tiling.shares):
        score += pool[uint32(share * m + i)]
    return score
