"""Tables with ordinary hard columns, and their optima by solvers that are spared the hardness.

Each group of columns comes with an easy twin that spans the same space, and the matrix that turns
the twin's coefficients into the columns'.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

YEAR = 3.15e7


def trips(rng, n, seconds=30.0):
    start = 1.7e9 + rng.uniform(0, YEAR, n)
    end = start + rng.exponential(seconds, n)
    easy = np.c_[(start - 1.7e9) / YEAR, (end - start) / seconds]
    return np.c_[start, end], easy, np.array([[1 / YEAR, -1 / seconds], [0, 1 / seconds]])


def quick_trips(rng, n):
    return trips(rng, n, seconds=1.0)


def powers_of_a_year(rng, n):
    year = rng.integers(1990, 2025, n).astype(float)
    t, c = (year - 2007) / 10, 2007.0
    turn = np.array([[1, -2 * c, 3 * c * c], [0, 1, -3 * c], [0, 0, 1]]) / [10, 100, 1000]
    return np.c_[year, year**2, year**3], np.c_[t, t**2, t**3], turn


def odometer(rng, n):
    before = rng.integers(1000, 3_000_000, n) / 10
    after = before + rng.integers(1, 50, n) / 10
    return np.c_[before, after], np.c_[before / 1e5, after - before], np.array([[1e-5, -1], [0, 1]])


def units(rng, n):
    easy, scale = rng.standard_normal((n, 3)) + rng.standard_normal((n, 1)), [1e-6, 1, 1e9]
    return easy * scale, easy, np.diag(np.reciprocal(scale))


def levels(rng, n, count=4):
    """They add up to the intercept."""
    one_hot = np.eye(count)[rng.zipf(1.3, n) % count]
    return one_hot, one_hot, np.eye(count)


def a_total(rng, n):
    parts = rng.integers(0, 1000, (n, 2)) / 8
    X = np.c_[parts, parts.sum(axis=1)]
    return X, X / 50, np.eye(3) / 50


def rare_trips(rng, n):
    """Times that only a tenth of the rows have."""
    X, happened = trips(rng, n)[0], rng.random((n, 1)) < 0.1
    easy = np.c_[X[:, 0] / 1.7e9, (X[:, 1] - X[:, 0]) / 30] * happened
    return X * happened, easy, np.array([[1 / 1.7e9, -1 / 30], [0, 1 / 30]])


GROUPS = [trips, quick_trips, powers_of_a_year, odometer, units, levels, a_total, rare_trips]


class HardTable(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    easy: np.ndarray
    turn: np.ndarray

    @classmethod
    def of(cls, groups, n, seed=0, noise=1.0):
        rng = np.random.default_rng(seed)
        X, easy, turns = zip(*(group(rng, n) for group in groups), strict=True)
        easy = np.hstack(easy)
        effects = rng.standard_normal(easy.shape[1]) / np.sqrt(1 + np.arange(easy.shape[1]) / 10)
        y = easy @ effects + 5 + noise * rng.standard_normal(n)
        return cls(np.hstack(X), y, easy, linalg.block_diag(*turns))

    def objective(self, coef, intercept, l2=0.0, l1=0.0, weights=None, loss=np.square):
        """In extended precision, as the terms of a score can be a billion times its size."""
        errors = self.X.astype(np.longdouble) @ coef + intercept - self.y
        mean = np.average(loss(errors.astype(float)), weights=weights)
        return mean + l2 * coef @ coef + l1 * np.abs(coef).sum()

    def least(self, l2=0.0, l1=0.0, weights=None, loss=None):
        """The least objective. `loss` takes cvxpy's errors to their losses."""
        if not (is_used := self.easy.any(axis=0)).all():  # such as levels that no row has
            used = self._replace(
                easy=self.easy[:, is_used], turn=self.turn[np.ix_(is_used, is_used)]
            )
            return used.least(l2, l1, weights, loss)
        n, d = self.easy.shape
        share = np.full(n, 1 / n) if weights is None else weights / weights.sum()
        if loss is None and not l1:
            rows = np.c_[self.easy, np.ones(n), self.y] * np.sqrt(share)[:, None]
            rows = np.vstack([rows, np.c_[l2**0.5 * self.turn, np.zeros((d, 2))]][: 1 + (l2 > 0)])
            size = np.linalg.norm(rows[:, :-1], axis=0) + 1e-300
            best = linalg.lstsq(rows[:, :-1] / size, rows[:, -1], 1e-11, lapack_driver="gelsy")[0]
            return np.sum((rows[:, :-1] / size @ best - rows[:, -1]) ** 2)
        import cvxpy as cp

        size = np.maximum(1, np.abs(self.turn).max(axis=0) * max(l1, l2**0.5))
        v, intercept = cp.Variable(d), cp.Variable()
        errors = sparse.csr_array(self.easy / size) @ v + intercept - self.y
        coef = sparse.csr_array(self.turn / size) @ v
        objective = (
            share @ (loss or cp.square)(errors)
            + cp.sum_squares(l2**0.5 * coef)
            + cp.norm1(l1 * coef)
        )
        cp.Problem(cp.Minimize(objective)).solve("CLARABEL", tol_gap_rel=1e-10, tol_gap_abs=1e-12)
        return objective.value
