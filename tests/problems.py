"""Test problems, and their exact solutions."""

import numpy as np
from scipy import sparse

METHODS = ["batch", "minibatch", "stochastic"]
LAYOUTS = {"C": np.ascontiguousarray, "F": np.asfortranarray, "csr": sparse.csr_array}


def standard(n=200, d=5, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, X @ np.arange(1, d + 1) + 3 + noise * rng.standard_normal(n)


def raw(n=500, d=6, seed=0):
    """Correlated, uncentred and badly scaled."""
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((n, d)) + 3 * rng.standard_normal((n, 1))
    y = Z @ rng.standard_normal(d) + 100 + rng.standard_normal(n)
    return (Z + rng.uniform(-100, 100, d)) * 10 ** rng.uniform(-3, 4, d), y


def scattered(n=3000, d=400, density=0.02, seed=0):
    rng = np.random.default_rng(seed)
    X = sparse.csr_array(sparse.random(n, d, density, random_state=seed))
    return X, X @ rng.standard_normal(d) + 100 + 0.3 * rng.standard_normal(n)


def least_squares(X, y):
    """The coefficients, intercept and MSE, by SVD on standardised columns."""
    X = X.toarray() if sparse.issparse(X) else np.asarray(X, np.float64)
    y = np.asarray(y, np.float64)
    mean, scale = X.mean(axis=0), np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.inf)
    Z = (X - mean) / scale
    coef = np.linalg.lstsq(Z, y - y.mean(), rcond=1e-12)[0]
    return coef / scale, y.mean() - mean @ (coef / scale), np.mean((Z @ coef + y.mean() - y) ** 2)


def objective(X, y, coef, intercept, l2=0.0, l1=0.0):
    return np.mean((X @ coef + intercept - y) ** 2) + l2 * coef @ coef + l1 * np.abs(coef).sum()


def assert_optimal(loss, best, y, tol=1e-6):
    assert loss - best <= tol * max(best, 1e-6 * np.var(y))


def assert_same_fit(fit, other, rtol=1e-9):
    size = np.abs(other.coef).max() + np.abs(other.intercept).max()
    np.testing.assert_allclose(fit.coef, other.coef, rtol=rtol, atol=rtol * size / 100)
    np.testing.assert_allclose(fit.intercept, other.intercept, rtol=rtol, atol=rtol * size / 100)
