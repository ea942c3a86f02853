"""The compiled passes against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fastgd
from fastgd import reference
from fastgd.sources.memory import open_block
from fastgd.sources.sampling import Sampler
from tests.problems import LAYOUTS, standard

shapes = st.tuples(st.integers(1, 150), st.integers(1, 40))


def moments_of(X, y, weights=None):
    return open_block(X, y, weights, 2).moments()


def assert_gradient_matches(X, y, rtol):
    coef = np.linspace(-1, 1, X.shape[1])
    expected = reference.gradient(X.astype(np.float64), y.astype(np.float64), coef, 0.5)
    for got, wanted in zip(fastgd.gradient(X, y, coef, 0.5), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=rtol, atol=rtol * expected[0] ** 0.5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "rtol"), [("f8", 1e-12), ("f4", 1e-5)])
@given(shape=shapes)
def test_gradient(layout, dtype, rtol, shape):
    X, y = standard(*shape)
    assert_gradient_matches(LAYOUTS[layout](X.astype(dtype)), y.astype(dtype), rtol)


@pytest.mark.parametrize(
    ("d", "dtype", "layout"),
    [(1, "f8", "C"), (3, "f8", "C"), (6, "f8", "C"), (7, "f4", "C"), (12, "f4", "C")]
    + [(19, "f8", layout) for layout in LAYOUTS],
)
def test_gradient_of_many_blocks(d, dtype, layout):
    X, y = standard(150_011, d)
    rtol = 1e-11 if dtype == "f8" else 1e-5
    assert_gradient_matches(LAYOUTS[layout](X.astype(dtype)), y.astype(dtype), rtol)


def test_float32_gradient_survives_values_whose_squares_overflow_it():
    X, y = standard()
    assert_gradient_matches(X.astype("f4"), (y * 1e25).astype("f4"), 1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(shape=shapes, n_targets=st.integers(1, 30))
def test_weighted_moments(layout, shape, n_targets):
    X, _ = standard(*shape)
    rng = np.random.default_rng(1)
    Y, weights = rng.random((len(X), n_targets)), rng.random(len(X))
    moments = moments_of(LAYOUTS[layout](X + 1e6), Y, weights)
    both = np.hstack([X + 1e6, Y])
    np.testing.assert_allclose(moments.mean, np.average(both, 0, weights))
    expected = np.cov(both.T, aweights=weights, ddof=0)
    np.testing.assert_allclose(moments.covariance, expected[:, : X.shape[1]], atol=1e-9)
    np.testing.assert_allclose(moments.variance, expected.diagonal(), atol=1e-9)


@pytest.mark.parametrize(("d", "dtype", "order"), [(1, "f4", "C"), (6, "f8", "C"), (3, "f4", "F")])
def test_moments_of_many_narrow_rows(d, dtype, order):
    X, y = standard(2**20 + 5, d)
    X = (X + 100).astype(dtype, order)
    moments = moments_of(X, y)
    assert moments.weight == len(y)
    np.testing.assert_allclose(moments.covariance, np.cov(X.T, y, ddof=0)[:, :-1], atol=1e-10)
    assert moments.variance[-1] == pytest.approx(y.var())


def test_moments_merge():
    X, y = standard(100)
    merged = moments_of(X[:30], y[:30]) + moments_of(X[30:], y[30:])
    np.testing.assert_allclose(merged.covariance, np.cov(X.T, y, ddof=0)[:, :-1])
    np.testing.assert_allclose(merged.variance, np.var([*X.T, y], axis=1))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(7, 3), (20_001, 3), (3001, 130)])
def test_predict(layout, shape):
    X, y = standard(*shape)
    fit = fastgd.solve(X, np.column_stack([y, -y]))
    np.testing.assert_allclose(
        fit.predict(LAYOUTS[layout](X)), X @ fit.coef + fit.intercept, atol=1e-9
    )


@given(n=st.integers(1, 70_000), seed=st.integers(0, 2**70))
def test_a_shuffle_visits_each_row_once_however_it_is_cut(n, seed):
    sampler = Sampler("shuffle", seed)
    (whole,) = sampler.rows(n, range(3, 4), range(n))
    np.testing.assert_array_equal(np.sort(whole), np.arange(n))
    np.testing.assert_array_equal(
        sampler.rows(n, range(2, 4), range(n // 2, n))[1], whole[n // 2 :]
    )


@pytest.mark.parametrize("sampling", ["shuffle", "replacement"])
def test_neighbouring_rows_are_drawn_uniformly(sampling):
    n = 100
    orders = Sampler(sampling, 0).rows(n, range(100_000), range(2))
    counts = np.bincount(orders[:, 0] * n + orders[:, 1], minlength=n * n).reshape(n, n)
    possible = counts[~np.eye(n, dtype=bool)] if sampling == "shuffle" else counts.ravel()
    assert stats.chisquare(possible).pvalue > 1e-3
