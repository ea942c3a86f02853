"""Solving a symmetric system under many shifts of its diagonal.

The matrix is made tridiagonal once, in a third of the time that its eigenvectors would take. Each
shift then costs about a product with a vector.
"""

import numpy as np

from fastgd.kernels.tiled import call_lapack

_BLOCK = 64  # columns that LAPACK works on at a time, if it is given room for them


class Tridiagonal:
    """The matrix is used up. `sides` has a row for each right-hand side."""

    def __init__(self, matrix: np.ndarray, sides: np.ndarray) -> None:
        self._reflectors, n = matrix, len(matrix)
        self.diagonal, self._beside, self._factors = own = np.zeros((3, n))
        if n > 1:
            work = np.empty(_BLOCK * n)
            call_lapack("dsytrd", "L", n, matrix, *own, work, len(work), 0)
        else:
            self.diagonal[:] = matrix.ravel()
        self._sides = self._turned(np.array(sides, np.float64, order="C"), "T")

    def _turned(self, rows: np.ndarray, way: str) -> np.ndarray:
        """In place."""
        if (n := rows.shape[1]) > 1:
            work, turn = (
                np.empty(_BLOCK * (len(rows) + 2 * _BLOCK)),
                (self._reflectors, self._factors),
            )
            call_lapack("dormtr", "L", "L", way, n, len(rows), *turn, rows, work, len(work), 0)
        return rows

    def solve(self, shifts: np.ndarray | float, scales: np.ndarray | float) -> np.ndarray:
        """For each `shift·I + scale·matrix`, and each side."""
        from scipy.linalg import solve_banded

        shifts, scales = (each[:, None] for each in np.broadcast_arrays(shifts, scales))
        (k, n), count = self._sides.shape, len(shifts)
        # The systems lie end to end, with zeros between them, so one call solves them all.
        beside = (scales * self._beside).ravel()
        bands = np.array([np.roll(beside, 1), (shifts + scales * self.diagonal).ravel(), beside])
        found = solve_banded((1, 1), bands, np.tile(self._sides, count).T, check_finite=False)
        rows = np.ascontiguousarray(found.T).reshape(k * count, n)
        return self._turned(rows, "N").reshape(k, count, n).swapaxes(0, 1)
