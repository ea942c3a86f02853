"""A number or a schedule as the learning rate."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastgd
from fastgd import ConvergenceWarning, DivergenceError, reference, schedules
from tests.problems import (
    LAYOUTS,
    METHODS,
    assert_same_fit,
    least_squares,
    raw,
    scattered,
    standard,
)

RATES = [
    0.004,
    schedules.InverseTime(0.004, 0.1),
    schedules.Power(0.004, 0.5),
    schedules.Exponential(0.004, 0.01),
    lambda t: 0.004 if t < 3 else 0.001,
]


def assert_matches_reference(X, y, **options):
    fit, expected = (module.solve(X, y, tol=None, **options) for module in (fastgd, reference))
    assert_same_fit(fit, expected)
    np.testing.assert_allclose(fit.loss_history, expected.loss_history, rtol=1e-9)
    assert fit.loss == pytest.approx(expected.loss, rel=1e-9)
    return fit, expected


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("method", METHODS)
@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 20)),
    weighted=st.booleans(),
    several=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "learning_rate": st.sampled_from(RATES),
            "n_epochs": st.sampled_from([1, 3, 12]),
            "batch_size": st.integers(1, 80),
            "sampling": st.sampled_from(["shuffle", "replacement", "cyclic"]),
            "init": st.sampled_from(["zeros", "random"]),
            "fit_intercept": st.booleans(),
            "l2": st.sampled_from([0, 0.3]),
            "l1": st.sampled_from([0, 2.0]),
        }
    ),
)
def test_updates_equal_the_reference(layout, method, shape, weighted, several, options):
    X, y = standard(*shape)
    X[np.abs(X) < 0.7] = 0
    y = np.column_stack([y, X[:, 0] - y]) if several else y
    weights = np.random.default_rng(0).random(len(y)) if weighted else None
    assert_matches_reference(LAYOUTS[layout](X), y, method=method, sample_weight=weights, **options)


@pytest.mark.parametrize("batch_size", [7, 1000, 140_000, 150_001])
def test_large_tables_equal_the_reference(batch_size):
    X, y = standard(150_001, 9)
    rate = schedules.InverseTime(0.01, 0.01)
    assert_matches_reference(
        X, y, method="minibatch", batch_size=batch_size, learning_rate=rate, n_epochs=2
    )


@pytest.mark.parametrize("n_epochs", [2, 30])
def test_large_batch_equals_the_reference(n_epochs):
    assert_matches_reference(
        *standard(20_000, 9), learning_rate=0.2, n_epochs=n_epochs, l1=1.5, l2=0.1
    )


def test_history_stays_exact_as_the_loss_vanishes():
    fit, _ = assert_matches_reference(*standard(noise=0), learning_rate=0.1, n_epochs=60)
    assert fit.loss < 1e-6


@pytest.mark.parametrize("l2", [1, 50, 70])
def test_lazy_penalties_survive_a_decay_that_reaches_or_passes_zero(l2):
    X, y = scattered(1500, 30, 0.1)
    assert_matches_reference(
        X, y, method="stochastic", learning_rate=0.01, n_epochs=1, l2=l2, l1=0.01
    )


@pytest.mark.parametrize(("batch_size", "method"), [(1, "stochastic"), (200, "batch")])
def test_extreme_batch_sizes_are_the_other_methods(batch_size, method):
    options = {"learning_rate": 0.01, "n_epochs": 20, "tol": None}
    fit = fastgd.solve(*standard(200), method="minibatch", batch_size=batch_size, **options)
    assert_same_fit(fit, fastgd.solve(*standard(200), method=method, **options))


def test_a_thousand_epochs_equal_the_normal_equation():
    X = 2 * np.random.default_rng(0).random((50, 1))
    y = 4 + 3 * X[:, 0] + np.random.default_rng(1).standard_normal(50)
    fit = fastgd.solve(X, y, learning_rate=0.1, n_epochs=1000, tol=None, init="random")
    coef, intercept, _ = least_squares(X, y)
    assert (fit.coef[0], fit.intercept) == pytest.approx((coef[0], intercept), rel=1e-9)
    assert (fit.n_epochs, fit.stop_reason) == (1000, "max_epochs")


def test_sorted_rows_bias_cyclic_and_not_shuffle():
    X, y = standard(2000, 1, noise=2)
    X, y = X[np.argsort(y)], np.sort(y)
    options = {"method": "stochastic", "learning_rate": 0.002, "n_epochs": 10, "tol": None}
    best = least_squares(X, y)[2]
    assert fastgd.solve(X, y, sampling="cyclic", **options).loss > 1.5 * best
    assert fastgd.solve(X, y, sampling="shuffle", **options).loss < 1.02 * best


@pytest.mark.parametrize("method", METHODS)
def test_stops_once_converged_whether_watched_or_not(method):
    X, y = standard(2000)
    fit = fastgd.solve(X, y, method=method, learning_rate=0.05)
    watched = fastgd.solve(X, y, method=method, learning_rate=0.05, callback=lambda fit: False)
    assert fit.converged
    assert fit.n_epochs == watched.n_epochs < 300
    best = least_squares(X, y)[2]
    assert fit.loss - best <= (1e-8 * best if method == "batch" else 1e-3 * y.var())


@pytest.mark.parametrize("method", METHODS)
def test_slow_progress_is_not_convergence(method):
    with pytest.warns(ConvergenceWarning, match="Raise n_epochs"):
        fit = fastgd.solve(*standard(), method=method, learning_rate=1e-12, n_epochs=50)
    assert (fit.converged, fit.n_epochs) == (False, 50)


def test_the_noise_of_a_constant_rate_is_a_plateau():
    with pytest.warns(ConvergenceWarning, match="Lower or decay"):
        fit = fastgd.solve(*standard(d=10, noise=20), method="stochastic", learning_rate=0.03)
    assert (fit.converged, fit.stop_reason) == (False, "plateau")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("tol", ["auto", None])
def test_divergence_suggests_a_rate_that_works(layout, method, tol):
    X, y = raw()
    X = LAYOUTS[layout](X)
    with pytest.raises(DivergenceError, match="learning_rate=") as caught:
        fastgd.solve(X, y, method=method, learning_rate=0.01, tol=tol)
    error = pickle.loads(pickle.dumps(caught.value))
    assert 1 <= len(error.loss_history) < 5
    fit = fastgd.solve(X, y, method=method, learning_rate=error.suggested_rate, tol=None)
    assert fit.loss < np.mean(y**2) / 10


def test_a_short_run_cannot_hide_divergence():
    with pytest.raises(DivergenceError):
        fastgd.solve(*standard(), learning_rate=5.0, n_epochs=1, tol=None)


@pytest.mark.parametrize("method", METHODS)
def test_path_records_updates_and_thins_evenly(method):
    options = {"method": method, "learning_rate": 0.01, "n_epochs": 30, "batch_size": 16}
    fit, expected = assert_matches_reference(*standard(), record_path=True, **options)
    np.testing.assert_allclose(fit.path, expected.path, atol=1e-9)
    assert len(fit.path) == {"batch": 31, "minibatch": 391, "stochastic": 1501}[method]
    np.testing.assert_array_equal(fit.path[[0, -1]], [np.zeros(6), [*fit.coef, fit.intercept]])


@pytest.mark.parametrize("method", METHODS)
def test_callback_sees_each_epoch_and_can_stop(method):
    X, y = standard()
    seen = []

    def watch(fit):
        seen.append(fit)
        return fit.n_epochs == 3

    fit = fastgd.solve(X, y, method=method, learning_rate=1e-4, callback=watch)
    assert (fit.stop_reason, [each.n_epochs for each in seen]) == ("callback", [1, 2, 3])
    assert seen[0].loss == pytest.approx(np.mean((seen[0].predict(X) - y) ** 2))


def test_progress_bar(capsys):
    fastgd.solve(*standard(), learning_rate=0.01, n_epochs=7, tol=None, progress=True)
    assert "7/7" in capsys.readouterr().err
