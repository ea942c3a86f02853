"""The regressor's default prior, and its streams under "auto"."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model

import fastgd
from fastgd import DivergenceError, SGDRegressor, losses
from tests import hard_tables as hard
from tests.problems import scattered, standard

ROBUST = ["huber", "epsilon_insensitive", losses.Quantile(0.5)]


def mse(model, X, y):
    return np.mean((model.predict(X) - y) ** 2)


def streamed(model, X, y, size):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size])
    return model


@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
@pytest.mark.parametrize("loss", ["squared_error", losses.Quantile(0.7), "gamma"], ids=str)
def test_the_prior_ignores_the_units_of_x_and_y(loss, penalty):
    X, y = standard(40, 30)
    X[:, :10] *= X[:, :10] > 1
    y, units = np.exp(y / y.std()), 10.0 ** np.random.default_rng(0).integers(-6, 6, 30)
    plain, scaled = SGDRegressor(loss, penalty=penalty), SGDRegressor(loss, penalty=penalty)
    expected = plain.fit(X, y).predict(X + 1)
    assert scaled.fit(X * units, 1e5 * y).predict((X + 1) * units) / 1e5 == pytest.approx(
        expected, 0.02
    )
    assert plain.coef_ != pytest.approx(SGDRegressor(loss, alpha=0).fit(X, y).coef_, 0.02)


@pytest.mark.parametrize("width", [1, 60])
def test_the_prior_spares_a_rare_level(width):
    X, y = standard(50_000, width)
    is_rare = np.arange(50_000) % 5000 == 0
    assert SGDRegressor().fit(np.c_[X, is_rare], y + 100 * is_rare).coef_[-1] > 90


@pytest.mark.parametrize("noise", [0.3, 3])
def test_the_prior_serves_wide_text(noise):
    """Ridge has the edge of knowing that all columns have the same units."""
    X, y = scattered(6000, 8000, 0.004)
    y = y + noise * np.random.default_rng(1).standard_normal(6000)
    ours, ridge = (m.fit(X[:4000], y[:4000]) for m in (SGDRegressor(), linear_model.Ridge(0.4)))
    assert ours.score(X[4000:], y[4000:]) > ridge.score(X[4000:], y[4000:]) - 0.02


def test_first_predictions_do_not_spike():
    X, y = standard(1200, 40, noise=40)
    model = SGDRegressor()
    errors = [mse(model.partial_fit(X[[i]], y[[i]]), X[200:], y[200:]) for i in range(120)]
    assert max(errors[20:]) < 1.2 * y.var()


@pytest.mark.parametrize("group", [hard.quick_trips, hard.powers_of_a_year, hard.odometer])
@pytest.mark.parametrize(("n_fitted", "size"), [(0, 1), (0, 100), (0, 3000), (500, 100)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_stream_is_as_exact_as_a_fit(group, n_fitted, size, convert):
    table = hard.HardTable.of([group, hard.levels], 3000)
    X, y, model = convert(table.X), table.y, SGDRegressor(alpha=0)
    if n_fitted:
        model.fit(X[:n_fitted], y[:n_fitted])
    streamed(model, X[n_fitted:], y[n_fitted:], size)
    assert table.objective(model.coef_, model.intercept_[0]) == pytest.approx(table.least(), 1e-4)


def test_one_more_row_keeps_a_rare_column():
    X, y = standard(60_000, 200)
    X[:, 0] = np.arange(60_000) % 20_000 == 77
    y = X[:, 1] + 100 * X[:, 0]
    assert SGDRegressor(alpha=0).fit(X, y).partial_fit(X[:1], y[:1]).coef_[0] == pytest.approx(100)


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
@pytest.mark.parametrize("width", [8, 1100])
def test_assigned_coefficients_are_a_prior_that_rows_outweigh(loss, width):
    X, _ = standard(12_000 if width > 8 else 2000, width)
    truth = np.arange(1.0, width + 1) / width
    y = X @ truth + 5 + np.random.default_rng(1).normal(0, 0.1, len(X))
    model = SGDRegressor(loss, random_state=0).fit(X[:200], -y[:200])
    model.coef_, model.intercept_ = truth.copy(), np.array([5.0])
    assert streamed(model, X[:6], y[:6], 2).score(X, y) > 0.99
    model.coef_ *= -1
    assert model.score(X, y) < -2
    assert streamed(model, X, y, 500).score(X, y) > (0.99 if width == 8 else 0.95)


@pytest.mark.parametrize("loss", ROBUST, ids=str)
@pytest.mark.parametrize("size", [1, 50, 500, "early stopping"])
def test_sentinels_in_the_target(loss, size):
    X, clean = standard(3000, 3, noise=0.3)
    y = np.where(np.arange(3000) % 100, clean + 1e4, 2**31 - 1)
    model = SGDRegressor(loss, early_stopping=size == "early stopping", random_state=0)
    model.fit(X, y) if model.early_stopping else streamed(model, X, y, size)
    assert model.score(X, clean + 1e4) > 0.99


@pytest.mark.parametrize(
    "loss", ["poisson", "gamma", losses.Tweedie(1.5), losses.Quantile(0.9)], ids=str
)
def test_the_losses_of_solve(loss):
    X, scores = standard(6000, 3)
    X, y = (
        X * [1, 1e3, 1e-3] + [2000, 0, 0],
        np.random.default_rng(0).gamma(2, 100 * np.exp(scores / 5)),
    )
    expected, model = fastgd.solve(X, y, loss=loss), SGDRegressor(loss).fit(X, y)
    assert model.predict(X) == pytest.approx(expected.predict(X), rel=0.01, abs=3)
    for stream in (
        streamed(SGDRegressor(loss), X, y, 20),
        streamed(model.fit(X[:900], y[:900]), X[900:], y[900:], 300),
    ):
        stream = pickle.loads(pickle.dumps(stream))
        scores = X @ stream.coef_ + stream.intercept_
        assert (
            expected.loss_function.value_and_derivative(scores, y)[0].mean() < 1.003 * expected.loss
        )
    with pytest.raises(ValueError, match='needs learning_rate="auto"'):
        SGDRegressor(loss, eta0=0.1).fit(X, y)


def test_alpha_is_that_of_scikit_learns_poisson_regressor():
    X, scores = standard(500, 3)
    y = np.random.default_rng(0).poisson(np.exp(scores / 5))
    theirs = linear_model.PoissonRegressor(alpha=0.3, tol=1e-9).fit(X, y)
    assert SGDRegressor("poisson", alpha=0.3).fit(X, y).coef_ == pytest.approx(theirs.coef_, 1e-4)
    with pytest.raises(ValueError, match=r"-1.0 at row 2"):
        SGDRegressor("poisson").partial_fit(X[:3], [1, 2, -1])


@pytest.mark.parametrize("size", [1, 70, 9000])
def test_half_life_weighs_rows_by_their_age(size):
    X, y = standard(9000, 3, noise=3)
    weights = 0.5 ** (np.arange(9000)[::-1] / 20)
    expected = linear_model.LinearRegression().fit(X, y, weights).coef_
    assert streamed(SGDRegressor(half_life=20, alpha=0), X, y, size).coef_ == pytest.approx(
        expected
    )
    assert SGDRegressor(half_life=20, alpha=0).fit(X, y).coef_ == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
@pytest.mark.parametrize("width", [4, 1100])
def test_half_life_follows_drift_on_raw_data(loss, width):
    n, half_life = (8000, 200) if width == 4 else (60_000, 4000)
    X = standard(n, 4)[0] * [1, 1e4, 1e-4, 1] + 2000 if width == 4 else scattered(n, width, 0.01)[0]
    truth = np.random.default_rng(1).standard_normal(width) / (X.std(axis=0) if width == 4 else 1)
    y = X @ truth
    y = (y - y.mean()) * np.where(np.arange(n) < n / 2, 1, -1) + np.sin(np.arange(n)) / 10
    following, remembering = (
        streamed(SGDRegressor(loss, half_life=each, random_state=0), X, y, 100).score(
            X[-500:], y[-500:]
        )
        for each in (half_life, None)
    )
    assert following > 0.95 > remembering


@pytest.mark.parametrize("loss", ROBUST, ids=str)
def test_a_loop_of_warm_starts_reaches_the_optimum(loss):
    X, y = standard(400, 6, noise=1)
    model = SGDRegressor(loss, warm_start=True, max_iter=1, tol=None)
    for _ in range(25):
        model.fit(X, y)
    assert model.coef_ == pytest.approx(SGDRegressor(loss).fit(X, y).coef_, abs=0.02)


def test_an_optimal_schedule_that_overshoots_raises():
    X, y = standard(10, 30)
    with pytest.raises(DivergenceError, match="other than 'optimal'"):
        SGDRegressor(learning_rate="optimal").partial_fit(X, y)
