"""The squared error's gradient, and the updates.

A block copies a tile of rows [x − centre, 1, y] into shared memory with coalesced reads, and works
from there, so X is read once. Empty `weights` or `order` mean that there are none.
"""

import math

from numpy import float64, int32

from fastgd.kernels.cuda.runtime import THREADS, DeviceArray, cuda, soft_threshold

MAX_COLUMNS = 2048
TILE_VALUES = 4096
_MAX_TILE_ROWS = 4 * THREADS
_COLUMNS_A_THREAD = (MAX_COLUMNS + 2) // THREADS + 1


@cuda.jit(device=True)
def _row(order: DeviceArray, position: int) -> int:
    return order[position] if len(order) else position


@cuda.jit(device=True)
def _load_tile(
    X: DeviceArray,
    y: DeviceArray,
    order: DeviceArray,
    start: int,
    m: int,
    centre: DeviceArray,
    tile: DeviceArray,
) -> None:
    d = int32(X.shape[1])
    pitch = (d + 2) | 1  # an odd pitch avoids bank conflicts
    by_column = X.strides[0] < X.strides[1]
    for index in range(cuda.threadIdx.x, m * d, THREADS):
        run = int32(m if by_column else d)
        slow = int32(index) // run
        fast = int32(index) - slow * run
        i, j = (fast, slow) if by_column else (slow, fast)
        tile[i * pitch + j] = X[_row(order, start + i), j] - centre[j]
    for row in range(cuda.threadIdx.x, m, THREADS):
        tile[row * pitch + d] = 1.0
        tile[row * pitch + d + 1] = y[_row(order, start + row)] if len(y) else 0.0


@cuda.jit(device=True)
def _tile_rows(d: int) -> int:
    return min(_MAX_TILE_ROWS, TILE_VALUES // ((d + 2) | 1))


@cuda.jit(device=True)
def _tile_errors(
    d: int, m: int, params: DeviceArray, tile: DeviceArray, scratch: DeviceArray
) -> None:
    """Replace each row's target by its error. Threads share out a wide row."""
    pitch, shares = (d + 2) | 1, max(1, min(32, THREADS // m))
    cuda.syncthreads()
    for index in range(cuda.threadIdx.x, m * shares, THREADS):
        i, dot = index // shares, 0.0
        for j in range(index - i * shares, d + 1, shares):
            dot += tile[i * pitch + j] * params[j]
        scratch[index] = dot
    cuda.syncthreads()
    for i in range(cuda.threadIdx.x, m, THREADS):
        error = -tile[i * pitch + d + 1]
        for share in range(shares):
            error += scratch[i * shares + share]
        tile[i * pitch + d + 1] = error
    cuda.syncthreads()


@cuda.jit(device=True)
def _sum_rows(
    X: DeviceArray,
    y: DeviceArray,
    weights: DeviceArray,
    order: DeviceArray,
    start: int,
    stop: int,
    params: DeviceArray,
    centre: DeviceArray,
    sums: DeviceArray,
) -> None:
    """The whole block sets `sums` to Σ weight·error·[x − centre, 1, error]."""
    tile = cuda.shared.array(TILE_VALUES, float64)
    scratch = cuda.shared.array(_MAX_TILE_ROWS, float64)
    own = cuda.local.array(_COLUMNS_A_THREAD, float64)
    d, thread = X.shape[1], cuda.threadIdx.x
    width, height = d + 2, _tile_rows(d)
    pitch, teams = width | 1, max(1, THREADS // width)  # each team takes every column of some rows
    team, column = thread // width, thread % width
    for c in range(_COLUMNS_A_THREAD):
        own[c] = 0.0
    for first in range(start, stop, height):
        m = min(height, stop - first)
        _load_tile(X, y, order, first, m, centre, tile)
        _tile_errors(d, m, params, tile, scratch)
        for i in range(thread, m, THREADS):
            weight = weights[_row(order, first + i)] if len(weights) else 1.0
            scratch[i] = weight * tile[i * pitch + d + 1]
        cuda.syncthreads()
        for c in range(_COLUMNS_A_THREAD):
            if team < teams and column + c * THREADS < width:
                for i in range(team, m, teams):
                    own[c] += scratch[i] * tile[i * pitch + column + c * THREADS]
        cuda.syncthreads()
    for c in range(_COLUMNS_A_THREAD):
        if team < teams and column + c * THREADS < width:
            tile[team * width + column + c * THREADS] = own[c]
    cuda.syncthreads()
    for j in range(thread, width, THREADS):
        total = 0.0
        for other in range(teams):
            total += tile[other * width + j]
        sums[j] = total
    cuda.syncthreads()


@cuda.jit
def sum_parts(
    X: DeviceArray,
    y: DeviceArray,
    weights: DeviceArray,
    order: DeviceArray,
    start: int,
    stop: int,
    params: DeviceArray,
    centre: DeviceArray,
    parts: DeviceArray,
) -> None:
    """Each block sums an equal share of the rows into its own row of `parts`."""
    share = (stop - start + len(parts) - 1) // len(parts)
    first = start + cuda.blockIdx.x * share
    _sum_rows(
        X,
        y,
        weights,
        order,
        first,
        min(first + share, stop),
        params,
        centre,
        parts[cuda.blockIdx.x],
    )


@cuda.jit
def add_parts(parts: DeviceArray, sums: DeviceArray) -> None:
    """In order, and with no atomics, so that the bits are the same on every run."""
    j = cuda.grid(1)
    if j < len(sums):
        total = 0.0
        for part in range(len(parts)):
            total += parts[part, j]
        sums[j] = total


@cuda.jit(device=True)
def _update(
    sums: DeviceArray,
    m: float,
    rate: float,
    penalty: DeviceArray,
    fit_intercept: bool,
    state: DeviceArray,
) -> None:
    """`state` is the coefficients, the intercept and the loss so far."""
    d = len(state) - 2
    for j in range(cuda.threadIdx.x, d + 2, THREADS):
        if j < d:
            moved = state[j] - 2 * rate * (sums[j] / m + penalty[0, j] * state[j])
            state[j] = soft_threshold(moved, rate * penalty[1, j])
        elif j > d:
            state[j] += sums[j]
        elif fit_intercept:
            state[j] -= 2 * rate * sums[j] / m


@cuda.jit
def large_step(
    sums: DeviceArray,
    m: float,
    rate: float,
    penalty: DeviceArray,
    fit_intercept: bool,
    state: DeviceArray,
) -> None:
    """One block applies a gradient that many have summed."""
    _update(sums, m, rate, penalty, fit_intercept, state)


@cuda.jit
def small_steps(
    X: DeviceArray,
    y: DeviceArray,
    weights: DeviceArray,
    unit: float,
    order: DeviceArray,
    batch_size: int,
    rates: DeviceArray,
    penalty: DeviceArray,
    fit_intercept: bool,
    centre: DeviceArray,
    sums: DeviceArray,
    state: DeviceArray,
) -> None:
    """One block makes every step of `order`, in one launch. `unit` is the weights' mean."""
    for step in range((len(order) + batch_size - 1) // batch_size):
        start = step * batch_size
        stop = min(start + batch_size, len(order))
        _sum_rows(X, y, weights, order, start, stop, state, centre, sums)
        _update(
            sums,
            (stop - start) * unit,
            rates[min(step, len(rates) - 1)],
            penalty,
            fit_intercept,
            state,
        )
        cuda.syncthreads()


@cuda.jit
def predict_rows(
    X: DeviceArray,
    no_y: DeviceArray,
    no_order: DeviceArray,
    params: DeviceArray,
    centre: DeviceArray,
    out: DeviceArray,
    bad: DeviceArray,
) -> None:
    """Sets `bad[0]` if a prediction is not finite."""
    tile = cuda.shared.array(TILE_VALUES, float64)
    scratch = cuda.shared.array(_MAX_TILE_ROWS, float64)
    d = X.shape[1]
    height = _tile_rows(d)
    for first in range(cuda.blockIdx.x * height, X.shape[0], cuda.gridDim.x * height):
        m = min(height, X.shape[0] - first)
        _load_tile(X, no_y, no_order, first, m, centre, tile)
        _tile_errors(d, m, params, tile, scratch)
        for i in range(cuda.threadIdx.x, m, THREADS):
            prediction = tile[i * ((d + 2) | 1) + d + 1]
            out[first + i] = prediction
            if not math.isfinite(prediction):
                bad[0] = 1.0
        cuda.syncthreads()
