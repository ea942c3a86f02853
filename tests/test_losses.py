"""The losses' formulas, and the functions that they are written in."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import fastgd
from fastgd import losses, reference
from fastgd.kernels.compiling import Kernel
from fastgd.kernels.elementwise import exp, log, log1p
from fastgd.kernels.simd import lanes, load, store, zeros_for

LINKED = [losses.Logistic(), losses.Poisson(), losses.Gamma(), losses.Tweedie(1.3)]


@Kernel
def apply_all(x, out):
    zero = zeros_for(x)
    for i in range(0, len(x), lanes(zero)):
        vector = load(x, i, zero)
        store(out[0], i, exp(vector))
        store(out[1], i, log(vector))
        store(out[2], i, log1p(vector))
    for i in range(len(x)):
        out[3, i], out[4, i], out[5, i] = exp(x[i]), log(x[i]), log1p(x[i])


@pytest.mark.parametrize(("dtype", "limit"), [(np.float64, 708), (np.float32, 87)])
def test_exp_and_log_are_within_a_few_units_in_the_last_place(dtype, limit):
    rng = np.random.default_rng(0)
    spans = rng.uniform(-limit, limit, 2**16), rng.uniform(0, 2, 2**16)
    x = np.concatenate([*spans, np.exp(spans[0]), 1 + rng.normal(0, 1e-5, 2**12)]).astype(dtype)
    out = np.empty((6, len(x)), dtype)
    apply_all(x, out)
    checks = (np.exp, np.abs(x) < limit, 2), (np.log, x > 0, 6), (np.log1p, x > 0, 6)
    for ours, (function, is_in_range, units) in zip(out, 2 * checks, strict=True):
        right = function(x[is_in_range].astype(np.longdouble))
        assert (np.abs(ours[is_in_range] - right) <= units * np.spacing(dtype(np.abs(right)))).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_exp_and_log_at_the_ends(dtype):
    out = np.empty((6, 16), dtype)
    apply_all(np.resize(np.array([-np.inf, -1e4, 0, 1e4, np.inf, np.nan], dtype), 16), out)
    for row in (0, 3):
        np.testing.assert_array_equal(out[row, :6], [0, 0, 1, np.inf, np.inf, np.nan])
        assert out[row + 1, 2] == pytest.approx(np.log(np.finfo(dtype).tiny))
        assert np.isnan(out[row + 1, 5])


@pytest.mark.parametrize("loss", [*LINKED, losses.Quantile(0.2).smoothed(0.3)], ids=repr)
@given(score=st.floats(-8, 8), y=st.floats(0.01, 1))
def test_derivatives_agree_with_values(loss, score, y):
    scores, y, step = np.array([[score - 1e-5, score, score + 1e-5]]), np.full(3, y), 2e-5
    (values,), (slopes,) = loss.value_and_derivative(scores, y)
    assert values[1] >= -1e-14
    assert slopes[1] == pytest.approx((values[2] - values[0]) / step, rel=1e-6, abs=1e-8)
    bend = loss.curvature(scores, y)[0, 1]
    assert bend == pytest.approx((slopes[2] - slopes[0]) / step, rel=1e-6, abs=1e-8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [np.float64, np.float32, sparse.csr_array])
@pytest.mark.parametrize("loss", LINKED, ids=repr)
def test_nothing_overflows_at_any_score(loss, kind):
    X = kind(np.array([[-1e30], [-1e4], [-800], [100], [800], [1e4], [1e30]]))
    y = np.resize([1.0, 0.5], 7)
    assert all(np.isfinite(part).all() for part in fastgd.gradient(X, y, [1.0], loss=loss))
    classes = np.arange(2) if isinstance(loss, losses.Logistic) else None
    fit = fastgd.Fit(np.ones(1), 0.0, 0.0, np.zeros(1), None, loss_function=loss, classes=classes)
    assert np.isfinite(fit.predict(X) if classes is None else fit.predict_proba(X)).all()


@pytest.mark.filterwarnings("error")
def test_classes_whose_scores_are_all_very_low():
    X, coef = np.ones((3, 1)), np.array([[-800.0, -900, -1000]])
    assert fastgd.gradient(X, [0, 1, 2], coef, loss="logistic")[0] == pytest.approx(100)
    facts = {"loss_function": losses.Softmax(3), "classes": np.arange(3)}
    fit = fastgd.Fit(coef, np.zeros(3), 0.0, np.zeros(1), None, **facts)
    np.testing.assert_allclose(fit.predict_proba(X[:1]), [[1, np.exp(-100), np.exp(-200)]])


@pytest.mark.parametrize("order", "CF")
@given(n=st.integers(1, 150), d=st.integers(1, 70), k=st.integers(2, 19))
def test_the_gradient_of_classes_at_any_shape(order, n, d, k):
    rng = np.random.default_rng(n)
    X, y = np.asarray(rng.standard_normal((n, d)), order=order), rng.integers(0, k, n)
    coef = rng.standard_normal((d, k) if k > 2 else d)
    ours, theirs = (each.gradient(X, y, coef, loss="logistic") for each in (fastgd, reference))
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, other, rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("labels", [[1.0, 2.0], [-1, 1], ["no", "yes"], [False, True]])
def test_the_gradient_takes_any_two_labels(labels):
    X, codes = np.random.default_rng(0).standard_normal((9, 2)), np.arange(9) % 2
    ours = fastgd.gradient(X, np.array(labels)[codes], [1, 2], loss="logistic")
    np.testing.assert_allclose(ours[1], reference.gradient(X, codes, [1, 2], loss="logistic")[1])


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("hinge", "one of squared, logistic"),
        ("quantile", "quantile:Q"),
        ("quantile:1", "between 0 and 1"),
        ("tweedie:3", "from 1 to 2"),
        ("huber:0", "above zero"),
        (losses.Poisson, "fastgd.losses"),
    ],
)
def test_a_bad_loss_is_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        fastgd.solve([1, 2, 3], [1, 2, 3], loss=loss)
