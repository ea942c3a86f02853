"""Random row orders that can be computed a piece at a time, in cache, with no state."""

import numpy as np
from numba import prange
from numpy import uint32, uint64

from fastgd.kernels.compiling import Kernel, inlined

_RUN = 2048  # positions, which stay in the first cache


@inlined
def _mix64(value: uint64) -> uint64:
    """The SplitMix64 output function."""
    value = (value + uint64(1)) * uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> uint64(27))) * uint64(0x94D049BB133111EB)
    return value ^ (value >> uint64(31))


@inlined
def _mix32(value: uint32, key: uint32) -> uint32:
    value = uint32(uint32(value + key) * uint32(0x9E3779B1))
    value = uint32(uint32(value ^ (value >> uint32(15))) * uint32(0x85EBCA6B))
    return uint32(value ^ (value >> uint32(13)))


@inlined
def _permute(
    high: uint32, low: uint32, mask: uint32, n_high: uint32, keys: tuple[uint64, uint64]
) -> tuple[uint32, uint32]:
    """A four-round Feistel network: a bijection on pairs with high < n_high and low <= mask."""
    for key in keys:
        low = uint32((low + _mix32(high, uint32(key))) & mask)
        shift = uint64(_mix32(low, uint32(key >> uint64(32)))) * uint64(n_high) >> uint64(32)
        high = uint32(high + uint32(shift))
        high = min(high, uint32(high - n_high))  # modulo n_high, by unsigned wrap-around
    return high, low


@inlined
def _draw_run(n: int, key: uint64, start: int, rows: np.ndarray) -> None:
    for i in range(len(rows)):
        fraction = np.intp(_mix64(key + uint64(start + i)) >> uint64(11)) * 2.0**-53
        rows[i] = min(np.intp(fraction * n), n - 1)


@inlined
def _shuffle_run(n: int, key: uint64, start: int, rows: np.ndarray, halves: np.ndarray) -> None:
    """A row's high and low bits are kept apart, in 32 bits each, so that a vector holds more."""
    bits, highs, lows = 0, halves[0], halves[1]
    while 1 << (2 * bits) < n:
        bits += 1
    mask = uint32((1 << bits) - 1)
    last_high, last_low = uint32((n - 1) >> bits), uint32((n - 1) & mask)
    n_high = uint32(last_high + 1)
    for i in range(len(rows)):
        highs[i], lows[i] = (start + i) >> bits, (start + i) & mask
    for _ in range(1 if n > 2**16 else 3):  # a small network mixes poorly, so repeat it
        keys = key, _mix64(key)
        key = _mix64(keys[1])
        for i in range(len(rows)):
            highs[i], lows[i] = _permute(highs[i], lows[i], mask, n_high, keys)
        for i in range(len(rows)):  # walk the few that landed past n on round their cycle
            while highs[i] == last_high and lows[i] > last_low:
                highs[i], lows[i] = _permute(highs[i], lows[i], mask, n_high, keys)
    for i in range(len(rows)):
        rows[i] = np.intp(highs[i]) << bits | lows[i]


@Kernel
def draw_rows(
    n: int, replace: bool, seed: int, first_epoch: int, start: int, out: np.ndarray
) -> None:
    """Fill `out[e]` with the rows at positions `start` onwards of epoch `first_epoch + e`."""
    for epoch in range(len(out)):
        key = _mix64(_mix64(uint64(seed)) + uint64(first_epoch + epoch))
        for run in prange(-(-out.shape[1] // _RUN)):
            first = int(np.intp(run)) * _RUN
            rows = out[epoch, first : first + _RUN]
            if replace:
                _draw_run(n, key, start + first, rows)
            else:
                _shuffle_run(n, key, start + first, rows, np.empty((2, len(rows)), uint32))
