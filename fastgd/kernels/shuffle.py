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
def _permute(position: uint64, bits: uint64, n_high: uint32, keys: tuple[uint64, uint64]) -> uint64:
    """A four-round Feistel network: a bijection on range(n_high << bits)."""
    mask = uint32((uint64(1) << bits) - uint64(1))
    high, low = uint32(position >> bits), uint32(position & mask)
    for key in keys:
        low = uint32((low + _mix32(high, uint32(key))) & mask)
        shift = uint64(_mix32(low, uint32(key >> uint64(32)))) * uint64(n_high) >> uint64(32)
        high = uint32(high + uint32(shift))
        high = min(high, uint32(high - n_high))  # modulo n_high, by unsigned wrap-around
    return uint64(high) << bits | uint64(low)


@inlined
def _draw_run(n: int, replace: bool, key: uint64, start: int, rows: np.ndarray) -> None:
    if replace:
        for i in range(len(rows)):
            fraction = np.intp(_mix64(key + uint64(start + i)) >> uint64(11)) * 2.0**-53
            rows[i] = min(np.intp(fraction * n), n - 1)
        return
    bits = uint64(0)
    while 1 << (2 * np.intp(bits)) < n:
        bits += uint64(1)
    n_high = uint32((uint64(n - 1) >> bits) + uint64(1))
    for i in range(len(rows)):
        rows[i] = start + i
    for _ in range(1 if n > 2**16 else 3):  # a small network mixes poorly, so repeat it
        keys = key, _mix64(key)
        key = _mix64(keys[1])
        for i in range(len(rows)):
            rows[i] = _permute(uint64(rows[i]), bits, n_high, keys)
        for i in range(len(rows)):  # walk the few that landed past n on round their cycle
            while rows[i] >= n:
                rows[i] = _permute(uint64(rows[i]), bits, n_high, keys)


@Kernel
def draw_rows(
    n: int, replace: bool, seed: int, first_epoch: int, start: int, out: np.ndarray
) -> None:
    """Fill `out[e]` with the rows at positions `start` onwards of epoch `first_epoch + e`."""
    for epoch in range(len(out)):
        key = _mix64(_mix64(uint64(seed)) + uint64(first_epoch + epoch))
        for run in prange(-(-out.shape[1] // _RUN)):
            first = int(np.intp(run)) * _RUN
            _draw_run(n, replace, key, start + first, out[epoch, first : first + _RUN])
