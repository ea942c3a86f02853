"""A weighted lasso on a copy of some columns, by coordinate descent for as long as that is quick.

Its accuracy is counted in *digits*, to which each column's pull matches its penalty.
"""

from typing import NamedTuple

import numpy as np

from fastgd.kernels import tiled
from fastgd.kernels.blas import product, serial_blas
from fastgd.kernels.coordinates import SweptColumns, all_pulls, sweep
from fastgd.penalty import Penalty

ROUGH, EXACT = 2, 9
_UNIT_L1 = Penalty(l1=1.0)
_GROWTH = 3  # of the digits, between looks at the columns that are at zero
# For each digit. An active set costs the square of its columns, so they earn more.
_LEAST_SWEEPS, _COLUMNS_A_SWEEP, _MOST_SWEEPS = 6, 30, 60
_FACTORED_A_SWEEP = 25  # factoring takes as long as a sweep for this many columns,
_SWEEPS_TO_CALL = 2**21  # and as long as sweeping these values besides
_TRUSTED_PIVOT = 1e-3  # of the root of its diagonal entry


class Sweeps(NamedTuple):
    """`coef` and `weighted` change in place, as in `kernels.coordinates.sweep`."""

    data: SweptColumns
    l2: np.ndarray
    l1: np.ndarray
    coef: np.ndarray
    weighted: np.ndarray
    n_threads: int

    def _misses(self) -> np.ndarray:
        """How far each pull is off, as a signed share of its penalty."""
        all_pulls(self.data, self.weighted, pulls := np.empty(len(self.coef)))
        pulls = (pulls - 2 * self.l2 * self.coef) / self.l1 * (self.data.squares > 0)
        return -_UNIT_L1.least_slope(self.coef, -pulls)

    def descend(self, digits: float, gain: float = np.inf, patience: int = 1) -> float | None:
        """Returns the digits that it began with; or None, if it was too slow.

        It stops short of `digits` once it has `gain` times as many as it began with.
        """
        allowed, goal, pace, first = float(patience * _LEAST_SWEEPS), 0.0, 0.0, None
        while True:
            misses = self._misses()
            reached = max(0.0, -float(np.log10(np.abs(misses).max(initial=0))))
            if first is None:
                first, goal, digits = reached, reached, min(digits, max(1, gain * (reached or 0.1)))
            if not reached < digits:
                return first
            used = np.flatnonzero((self.coef != 0) | (misses != 0))
            if reached > ROUGH and pace * (digits - reached) > self._factoring_sweeps(len(used)):
                self._step_on_face(used, misses)
            before, goal = goal, max(goal, min(digits, max(1, _GROWTH * reached)))
            each = min(_LEAST_SWEEPS + len(used) / _COLUMNS_A_SWEEP, _MOST_SWEEPS)
            allowed += patience * each * (goal - before)
            count = sweep(*self[:3], used, 10**-goal, int(allowed), self.coef, self.weighted)
            allowed, pace = allowed - count, (count - 1) / max(1, goal - reached)
            if allowed < 1:
                return None

    def _factoring_sweeps(self, n_used: int) -> float:
        if not isinstance(self.data.X, np.ndarray):
            return np.inf
        return n_used / _FACTORED_A_SWEEP + _SWEEPS_TO_CALL / (n_used * len(self.weighted))

    def _step_on_face(self, used: np.ndarray, misses: np.ndarray) -> None:
        """Newton's step on those columns with their present signs, if they can be factored."""
        from scipy.linalg import cho_solve

        X, weights, means, _ = self.data
        assert isinstance(X, np.ndarray)
        rows, roots, gram = X[used], np.sqrt(weights), np.outer(means[used], -means[used])
        rows *= roots
        gram.flat[:: len(used) + 1] += self.l2[used]
        tiled.add_gram(gram, rows, self.n_threads)
        if tiled.cholesky(gram, self.n_threads) and gram.diagonal().min() > _TRUSTED_PIVOT:
            with serial_blas(len(rows)):
                step = cho_solve((gram.T, False), (misses * self.l1)[used] / 2, check_finite=False)
            self.coef[used] += step
            self.weighted[:] -= roots * product(step, rows)
