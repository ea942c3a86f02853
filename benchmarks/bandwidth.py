"""The fastest read of memory that we know how to write, as a ceiling for the kernels."""

import numpy as np
from numba import njit, prange

from fastgd.kernels.simd import lanes, load, prefetch, total, zeros_for

_PARTS = 64


@njit(parallel=True)
def _add_up(values):
    quarter = len(values) // (_PARTS * 64) * 16
    result = 0.0
    for part in prange(_PARTS):
        sums = zero = zeros_for(values)
        first = np.intp(part) * 4 * quarter
        for i in range(first, first + quarter, lanes(zero)):
            for stream in range(4):
                prefetch(values, i + stream * quarter + 256)
            near = load(values, i, zero) + load(values, i + quarter, zero)
            sums += near + load(values, i + 2 * quarter, zero) + load(values, i + 3 * quarter, zero)
        result += total(sums)
    return result


def add_up(array):
    return _add_up(array.ravel(order="K"))
