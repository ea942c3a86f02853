"""Seeded synthetic tables."""

import numpy as np


def standard(n, d, dtype="float64", order="C", n_targets=None):
    """Independent unit-scale columns, on which a textbook rate works."""
    rng = np.random.default_rng(0)
    X = rng.random((d, n) if order == "F" else (n, d), dtype=dtype)
    X = X.T if order == "F" else X
    X -= 0.5
    X *= 12**0.5
    return X, _target(rng, X, 1 / np.sqrt(d), n_targets)


def raw(n, d, dtype="float64", order="C", n_targets=None):
    """Correlated, uncentred columns whose scales span four orders of magnitude."""
    rng = np.random.default_rng(0)
    X = np.empty((n, d), dtype, order)
    loadings = rng.standard_normal((min(d, 8), d))
    scale, offset = 10 ** rng.uniform(-2, 2, d), rng.uniform(-10, 10, d)
    for block in np.array_split(X, max(1, n * d // 2**18)):
        shared = rng.standard_normal((len(block), len(loadings))) @ loadings
        block[:] = (shared + 3 * rng.random(block.shape) + offset) * scale
    return X, _target(rng, X, 1 / scale, n_targets)


def sparse(n, d, per_row=30):
    """CSR rows whose columns, like words, range from common to rare."""
    from scipy.sparse import csr_array

    rng = np.random.default_rng(0)
    columns = (d * rng.random(n * per_row) ** 2).astype(np.int32)
    starts = np.arange(0, n * per_row + 1, per_row, dtype=np.int32)
    X = csr_array((rng.random(n * per_row), columns, starts), shape=(n, d))
    X.sum_duplicates()
    return X, _target(rng, X, 1.0, None)


def _target(rng, X, size, n_targets):
    n, d = X.shape
    extra = () if n_targets is None else (n_targets,)
    coef = (rng.standard_normal((*extra, d)) * size).T.astype(X.dtype)
    return X @ coef + 3 + rng.standard_normal((n, *extra), dtype=X.dtype)
