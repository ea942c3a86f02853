"""Either loop of the L-BFGS recursion."""

import numpy as np

from fastgd.kernels.compiling import Kernel


@Kernel
def one_loop(
    left: np.ndarray,
    right: np.ndarray,
    order: np.ndarray,
    inverses: np.ndarray,
    shares: np.ndarray,
    result: np.ndarray,
) -> None:
    """For each pair in turn, add `inverse·(left·result)` to its share, and take that of `right`.

    Arrays are indexed by the pair, and then by the row of `result`.
    """
    for row in range(len(result)):
        own = result[row]
        for pair in order:
            measured, taken, total = left[pair, row], right[pair, row], 0.0
            for j in range(len(own)):
                total += measured[j] * own[j]
            share = shares[pair, row] = shares[pair, row] + inverses[pair, row] * total
            for j in range(len(own)):
                own[j] -= share * taken[j]
