"""Bounds, and penalties that differ by column."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

import fastgd
from tests import hard_tables as hard
from tests.problems import raw


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(500, 20), (60, 300), (3000, 600)])
def test_non_negative_least_squares(shape, kind):
    rng = np.random.default_rng(0)
    X = rng.random(shape) * (rng.random(shape) < 0.3)
    y = X @ rng.standard_normal(shape[1]) + rng.standard_normal(shape[0])
    coef, norm = optimize.nnls(X, y)
    fit = fastgd.solve(kind(X), y, lower=0, fit_intercept=False)
    assert fit.converged
    assert fit.loss == pytest.approx(norm**2 / len(y), rel=1e-8)
    np.testing.assert_array_equal(fit.coef == 0, coef == 0)


@given(
    groups=st.lists(st.sampled_from(hard.GROUPS), min_size=1, max_size=3, unique=True),
    seed=st.integers(0, 1000),
)
def test_bounds_on_hard_columns(groups, seed):
    """Coefficients held at a bound are constants, so the others must be their own optimum."""
    table, rng = hard.HardTable.of(groups, 300, seed), np.random.default_rng(seed)
    free = fastgd.solve(table.X, table.y).coef
    upper = np.where(rng.random(len(free)) < 0.4, free - 0.1 * np.abs(free), np.inf)
    fit = fastgd.solve(table.X, table.y, upper=upper)
    is_held = fit.coef == upper
    assert (fit.converged, (fit.coef <= upper).all()) == (True, True)
    for j in [None, *np.flatnonzero(is_held)]:  # and none would rather be below its bound
        held = is_held & (np.arange(len(free)) != j)
        rest = table.y - table.X[:, held].astype(np.longdouble) @ upper[held]
        other = fastgd.solve(table.X * ~held, (rest - rest.mean()).astype(float))
        is_allowed = j is None or other.coef[j] <= upper[j]
        assert not is_allowed or other.loss > fit.loss * (1 - 1e-6)


@pytest.mark.parametrize("method", ["batch", "minibatch", "stochastic"])
def test_bounds_that_meet_fix_a_coefficient(method):
    X, y = raw(2000, 4)
    X[:, 3] = 7  # a constant column has no effect, but must keep to its bound too
    fit = fastgd.solve(X, y, lower={1: 0.3, 3: 2}, upper={1: 0.3}, method=method)
    other = fastgd.solve(X[:, [0, 2]], rest := y - 0.3 * X[:, 1])
    assert (fit.coef[1], fit.coef[3]) == (0.3, 2)
    assert abs(fit.loss - other.loss) < (1e-8 * other.loss if method == "batch" else 1e-3 * y.var())
    assert np.mean((fit.predict(X) - y) ** 2) == pytest.approx(fit.loss) != rest.var()


def test_every_way_to_name_columns_agrees():
    X, y = raw(200, 3)
    frame, expected = pd.DataFrame(X, columns=list("abc")), fastgd.solve(X, y, l2=[0, 2, 2]).coef
    for l2 in ({"b": 2, "c": 2}, {1: 2, 2: 2}, {...: 2, "a": 0}, pd.Series({"c": 2, "b": 2})):
        np.testing.assert_allclose(fastgd.solve(frame, y, l2=l2).coef, expected, rtol=1e-9)
    assert fastgd.solve(X, y, lower=[None, 1e3, None]).coef[1] == 1e3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l2": [1, 2]}, r"shape \(2,\), but X has 3 columns"),
        ({"l1": [1, -1, 0]}, "l1 must be a finite number, zero or more.*; got -1"),
        ({"l1": [1, np.nan, 0]}, "got nan"),
        ({"lower": {"d": 0}}, "names 'd', which is not a column"),
        ({"lower": np.inf}, "lower must be a finite number or None"),
        ({"lower": 1, "upper": [2, 0, 2]}, "lower is above upper for column 1"),
    ],
)
def test_bad_terms_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fastgd.solve(*raw(20, 3), **options)
