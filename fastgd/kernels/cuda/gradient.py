"""Any loss's gradient, the steps that follow it, and scores. Arithmetic is in float64."""

import math
from typing import NamedTuple

from numpy import float64

from fastgd.kernels.cuda.elementwise import clamp, soft_threshold, value_and_derivative
from fastgd.kernels.cuda.runtime import SIDE, THREADS, DeviceArray, cuda, on_device, uint32, uint64
from fastgd.kernels.cuda.tiles import (
    POOL,
    TILE_ALIGNMENT,
    TILE_WORDS,
    Rows,
    Tiling,
    load_tile,
    row_at,
    score_of,
    share_dots,
)
from fastgd.kernels.elementwise import CompiledLoss


class Model(NamedTuple):
    """The coefficients and then the intercept; and a centre, which may be empty."""

    params: DeviceArray
    centre: DeviceArray


class Rule(NamedTuple):
    batch_size: int
    unit: float
    """The weights' mean."""
    fit_intercept: bool
    rates: DeviceArray
    penalty: DeviceArray
    """From `by_column`."""


@on_device
def _add_columns(
    tile: DeviceArray, tiling: Tiling, lead: int, m: int, centre: DeviceArray, pool: DeviceArray
) -> None:
    """Each row times its derivative. With few columns, *teams* of threads share the rows."""
    d, slot = tiling.n_columns, uint32(cuda.threadIdx.x)
    teams, sums = _teams(d), _sums_start(tiling)
    while slot < teams * d:
        i = uint32(slot // d)
        j, total = uint32(slot - i * d), 0.0
        middle = centre[j] if len(centre) else 0.0
        while i < m:
            total += pool[i] * (float64(tile[uint32(lead + j + i * tiling.pitch)]) - middle)
            i = uint32(i + teams)
        pool[uint32(sums + slot)] += total
        slot = uint32(slot + THREADS)


@on_device
def _teams(n_columns: int) -> int:
    return uint32(max(1, uint32(THREADS) // n_columns))


@on_device
def _sums_start(tiling: Tiling) -> int:
    return uint32(max(THREADS, tiling.height))


@on_device
def _block_total(value: float, pool: DeviceArray) -> float:
    """Only the first thread gets it."""
    thread, half = uint32(cuda.threadIdx.x), uint32(THREADS // 2)
    pool[thread] = value
    while half:
        cuda.syncthreads()
        if thread < half:
            pool[thread] += pool[uint32(thread + half)]
        half = uint32(half >> 1)
    return pool[thread]


@on_device
def _sum_share(
    rows: Rows,
    tiling: Tiling,
    start: int,
    stop: int,
    model: Model,
    loss: CompiledLoss,
    parts: DeviceArray,
) -> None:
    """The block's share of those rows goes to its own row of `parts`, as in `Block.gradient`."""
    tile = cuda.shared.array(TILE_WORDS, float64, alignment=TILE_ALIGNMENT).view(rows.X.dtype)
    pool = cuda.shared.array(POOL, float64)
    d, thread, block = tiling.n_columns, uint32(cuda.threadIdx.x), uint32(cuda.blockIdx.x)
    for slot in range(thread, _teams(d) * d, THREADS):
        pool[uint32(_sums_start(tiling) + slot)] = 0.0
    derivative_sum = loss_sum = 0.0
    first = start + int(block) * int(tiling.height)
    while first < stop:
        m = uint32(min(int(tiling.height), stop - first))
        lead, i = load_tile(rows, tiling, first, m, tile), thread
        share_dots(tile, tiling, lead, m, model.params, model.centre, pool)
        while i < m:
            row = uint64(row_at(rows.order, first + int(i)))
            score = score_of(rows, tiling, row, i, m, model.params, pool)
            y = float64(rows.y[row]) if len(rows.y) else 0.0
            value, derivative = value_and_derivative(loss, score, y)
            weight = float64(rows.weights[row]) if len(rows.weights) else 1.0
            derivative_sum += weight * derivative
            loss_sum += weight * value
            pool[i], i = weight * derivative, uint32(i + THREADS)
        cuda.syncthreads()
        _add_columns(tile, tiling, lead, m, model.centre, pool)
        cuda.syncthreads()
        first += int(cuda.gridDim.x) * int(tiling.height)
    cuda.syncthreads()
    for j in range(thread, d, THREADS):
        total = 0.0
        for team in range(_teams(d)):
            total += pool[uint32(_sums_start(tiling) + team * d + j)]
        parts[block, uint32(j)] = total
    derivative_sum = _block_total(derivative_sum, pool)
    cuda.syncthreads()
    loss_sum = _block_total(loss_sum, pool)
    if thread == 0:
        parts[block, d], parts[block, uint32(d + 1)] = derivative_sum, loss_sum


def sum_parts(
    rows: Rows, tiling: Tiling, model: Model, loss: CompiledLoss, parts: DeviceArray
) -> None:
    _sum_share(rows, tiling, 0, len(rows.X), model, loss, parts)


def add_parts(parts: DeviceArray, sums: DeviceArray) -> None:
    """A block takes `SIDE` columns. With no atomics, the bits are the same on every run."""
    partial = cuda.shared.array((SIDE, SIDE), float64)
    down, across, total = cuda.threadIdx.x // SIDE, cuda.threadIdx.x % SIDE, 0.0
    j = cuda.blockIdx.x * SIDE + across
    for part in range(down, len(parts) if j < len(sums) else 0, SIDE):
        total += parts[part, j]
    partial[down, across] = total
    cuda.syncthreads()
    if down == 0 and j < len(sums):
        for other in range(1, SIDE):
            total += partial[other, across]
        sums[j] = total


@on_device
def _update(parts: DeviceArray, m: int, rate: float, rule: Rule, state: DeviceArray) -> None:
    """`state` is the coefficients, the intercept and the loss so far."""
    d, penalty = len(state) - 2, rule.penalty
    for j in range(cuda.grid(1), d + 2, cuda.gridsize(1)):
        total = 0.0
        for part in range(len(parts)):
            total += parts[part, j]
        if j < d:
            moved = state[j] - rate * (total / (m * rule.unit) + 2 * penalty[0, j] * state[j])
            moved = soft_threshold(moved, rate * penalty[1, j])
            state[j] = clamp(moved, penalty[2, j], penalty[3, j])
        elif j > d:
            state[j] += total / rule.unit
        elif rule.fit_intercept:
            state[j] -= rate * total / (m * rule.unit)


def steps(
    rows: Rows,
    tiling: Tiling,
    model: Model,
    loss: CompiledLoss,
    rule: Rule,
    halves: tuple[int, int],
    parts: DeviceArray,
) -> None:
    """Many steps in one launch. In each one's first half all blocks sum, and then all update.

    `model.params` is the state. All blocks wait for each other, so they must fit the GPU at once.
    """
    for half in range(halves[0], halves[1]):
        start = (half >> 1) * rule.batch_size
        stop = min(start + rule.batch_size, len(rows.order))
        if half & 1:
            _update(parts, stop - start, rule.rates[half >> 1], rule, model.params)
        else:
            _sum_share(rows, tiling, start, stop, model, loss, parts)
        if cuda.gridDim.x == 1:
            cuda.syncthreads()
        else:
            cuda.cg.this_grid().sync()


def score_rows(
    rows: Rows, tiling: Tiling, model: Model, out: DeviceArray, bad: DeviceArray
) -> None:
    """Sets `bad[0]` if a score is not finite."""
    tile = cuda.shared.array(TILE_WORDS, float64, alignment=TILE_ALIGNMENT).view(rows.X.dtype)
    pool, height = cuda.shared.array(POOL, float64), int(tiling.height)
    for first in range(cuda.blockIdx.x * height, len(out), cuda.gridDim.x * height):
        m = uint32(min(height, len(out) - first))
        lead = load_tile(rows, tiling, first, m, tile)
        share_dots(tile, tiling, lead, m, model.params, model.centre, pool)
        for i in range(cuda.threadIdx.x, m, THREADS):
            row = uint64(first + i)
            out[row] = score = score_of(rows, tiling, row, i, m, model.params, pool)
            if not math.isfinite(score):
                bad[0] = 1.0
        cuda.syncthreads()
