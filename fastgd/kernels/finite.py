"""Looking over values for any that are not finite."""

import numpy as np

from fastgd.kernels.compiling import Kernel
from fastgd.kernels.simd import lanes, load_first, prefetch, total, zeros_for


@Kernel
def all_finite(values: np.ndarray) -> bool:
    """One read, with no array of flags."""
    sums = zero = zeros_for(values)
    for i in range(0, len(values), lanes(zero)):
        prefetch(values, i + 1024)
        sums += load_first(values, i, zero, min(len(values) - i, lanes(zero))) * 0
    return bool(total(sums) == 0)
