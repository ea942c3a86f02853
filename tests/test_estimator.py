"""`SGDRegressor` beside scikit-learn's."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from sklearn import exceptions, linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastgd import DivergenceError, LogisticRegression, SGDClassifier, SGDRegressor
from tests.problems import least_squares, raw, scattered, standard

LOSSES = ["squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"]
pytestmark = pytest.mark.filterwarnings("ignore:Maximum number of iteration.*Consider")


@parametrize_with_checks(
    [SGDRegressor(), SGDClassifier(), SGDClassifier("log_loss"), LogisticRegression()]
)
def test_conventions(estimator, check):
    check(estimator)


def assert_follows(options, train, convert=np.asarray):
    X, y = standard(300, 11)
    X[np.abs(X) < 0.5] = 0
    options = {"shuffle": False, "eta0": 0.005, "random_state": 0} | options
    ours, theirs = SGDRegressor(**options), linear_model.SGDRegressor(**options)
    for model in (ours, theirs):
        train(model, convert(X), y / 10)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-8, rtol=0)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-8, rtol=0)
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)


def fit(model, X, y):
    model.fit(X, y)


def in_chunks(model, X, y):
    for rows in np.split(np.arange(len(y)), [1, 2, 100]):
        model.partial_fit(X[rows], y[rows])


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet", None])
@pytest.mark.parametrize("schedule", ["constant", "invscaling", "adaptive"])
@pytest.mark.parametrize("train", [fit, in_chunks])
def test_named_schedules_give_scikit_learns_coefficients(loss, penalty, schedule, train):
    assert_follows(
        {"loss": loss, "penalty": penalty, "learning_rate": schedule, "alpha": 0.02}, train
    )


OPTIONS = [
    {},
    {"learning_rate": "optimal", "alpha": 0.5, "loss": "huber"},
    {"learning_rate": "optimal", "loss": "epsilon_insensitive", "alpha": 0.1},
    {"learning_rate": "pa1", "loss": "epsilon_insensitive"},
    {"learning_rate": "pa2", "loss": "epsilon_insensitive"},
    {"average": True, "alpha": 0.3},
    {"average": 150, "power_t": 0.5},
    {"penalty": "elasticnet", "alpha": 0.1},
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("train", [fit, in_chunks])
def test_other_options_give_scikit_learns_coefficients(options, train):
    assert_follows(options, train)
    assert_follows(
        options | {"fit_intercept": False, "max_iter": 4, "tol": None}, train, sparse.csr_matrix
    )


def test_early_stopping_weights_and_starts_give_scikit_learns_coefficients():
    weights = np.random.default_rng(0).random(300)

    def train(model, X, y):
        model.fit(X, y, np.ones(11), 2.0, weights / weights.mean())

    assert_follows({"early_stopping": True, "penalty": None}, train)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_named_minibatches_are_textbook_steps(convert):
    from fastgd import reference

    X, y = standard()
    options = {"method": "minibatch", "batch_size": 16, "tol": None}
    model = SGDRegressor(
        learning_rate="constant", eta0=0.02, alpha=0.1, shuffle=False, max_iter=3, **options
    )
    expected = reference.solve(
        X, y, learning_rate=0.01, l2=0.1, sampling="cyclic", n_epochs=3, **options
    )
    np.testing.assert_allclose(model.fit(convert(X), y).coef_, expected.coef)


def losses(name, errors, epsilon=0.1):
    size = np.abs(errors)
    return {
        "squared_error": size**2 / 2,
        "huber": np.where(size < epsilon, size**2 / 2, epsilon * (size - epsilon / 2)),
        "epsilon_insensitive": np.maximum(size - epsilon, 0),
        "squared_epsilon_insensitive": np.maximum(size - epsilon, 0) ** 2,
    }[name]


@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_auto_reaches_the_linear_programs_optimum(real_table, alpha):
    X, y = (array[:: 1 + len(array) // 600] for array in real_table[:2])
    (n, d), scale = X.shape, np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    Z, slack = np.column_stack([(X - X.mean(axis=0)) / scale, np.ones(n)]), sparse.eye(n)
    cost = np.append(alpha / scale, 0)
    best = optimize.linprog(
        np.concatenate([cost, cost, np.full(n, 1 / n)]),
        sparse.bmat([[Z, -Z, -slack], [-Z, Z, -slack]]),
        np.concatenate([y + 0.1, 0.1 - y]),
    ).fun
    model = SGDRegressor("epsilon_insensitive", penalty="l1", alpha=alpha).fit(X, y)
    reached = (
        losses("epsilon_insensitive", model.predict(X) - y).mean()
        + alpha * np.abs(model.coef_).sum()
    )
    assert reached - best <= 1e-3 * max(best, 1e-3 * y.std()), (n, d)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("method", ["batch", "minibatch"])
def test_auto_cannot_be_improved_on(loss, l1_ratio, method):
    X, y = raw(400, 3)
    y[::20] += 30
    model = SGDRegressor(
        loss, penalty="elasticnet", alpha=1e-3, l1_ratio=l1_ratio, method=method, random_state=0
    ).fit(X, y)
    mean, scale = X.mean(axis=0), X.std(axis=0)

    def objective(point):
        w = point[:-1] / scale
        penalty = (1 - l1_ratio) / 2 * w @ w + l1_ratio * np.abs(w).sum()
        return losses(loss, (X - mean) @ w + point[-1] - y).mean() + 1e-3 * penalty

    ours = np.append(model.coef_ * scale, model.intercept_ + mean @ model.coef_)
    best = optimize.minimize(
        objective, ours, method="Nelder-Mead", options={"fatol": 1e-12, "xatol": 1e-8}
    ).fun
    assert objective(ours) <= best * (
        1.01 if method != "batch" else 1 + 1e-6 if loss == LOSSES[0] else 1.001
    )


@pytest.mark.parametrize("loss", LOSSES[1:])
def test_other_losses_converge_on_real_tables(real_table, loss):
    X, y = (array[:: 1 + len(array) // 20_000] for array in real_table[:2])
    models = (
        SGDRegressor(loss, alpha=1e-4).fit(X, y),
        linear_model.Ridge(1e-4 * len(y), solver="svd").fit(X, y),
    )
    ours, ridge = (losses(loss, m.predict(X) - y).mean() + 5e-5 * m.coef_ @ m.coef_ for m in models)
    assert ours <= ridge * 1.001


def test_one_pass_over_sorted_chunks(real_table):
    X, y, best = real_table
    model = SGDRegressor(penalty=None)
    for rows in np.array_split(np.argsort(y), 8):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows])))
    assert model.score(X, y) >= 1 - best / y.var() - 1e-4


@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}, {"fit_intercept": False}])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_fit_then_single_rows_is_one_fit(options, convert):
    X, y = raw(120)
    weights, X = np.arange(1.0, 121), convert(X)
    model = SGDRegressor(**options).fit(X[:100], y[:100], sample_weight=weights[:100])
    for i in range(100, 120):
        model.partial_fit(X[i : i + 1], y[i : i + 1], weights[i : i + 1])
    whole = SGDRegressor(**options).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(model.predict(X), whole.predict(X), rtol=1e-6)


@pytest.mark.parametrize("dense", [False, True])
def test_wide_streams_are_scale_free(dense):
    X, y = scattered(16_000, 1100, 0.01)
    X = sparse.hstack([X, 2000 + np.random.default_rng(0).random((len(y), 1))], format="csr")
    scores = []
    for scale in (np.ones(1101), 10.0 ** np.random.default_rng(0).integers(-4, 4, 1101)):
        scaled, model = sparse.csr_array(X * scale), SGDRegressor(penalty=None, random_state=0)
        for rows in np.array_split(np.arange(len(y)), 8):
            model.partial_fit(scaled[rows].toarray() if dense else scaled[rows], y[rows])
        scores.append(model.score(scaled, y))
    assert scores[0] == pytest.approx(scores[1], abs=1e-6)
    assert scores[0] > 0.95


@pytest.mark.parametrize("loss", LOSSES[1:3])
def test_a_robust_stream_resists_outliers(loss):
    X, y = standard(4000)
    spoilt, model = y + 200 * (np.arange(4000) % 20 == 0), SGDRegressor(loss)
    for rows in np.array_split(np.arange(4000), 20):
        model.partial_fit(X[rows] * 100, spoilt[rows])
    assert model.score(X * 100, y) > 0.99


@pytest.mark.parametrize("options", [{}, {"eta0": 0.01}])
def test_a_bad_chunk_or_fit_changes_nothing(options):
    X, y = standard()
    model = SGDRegressor(**options).partial_fit(X, y)
    before, bad = pickle.dumps(model), X.copy()
    bad[150, 1] = np.nan
    for call in (model.partial_fit, model.fit):
        with pytest.raises(ValueError, match="NaN at row 150, column 1"):
            call(bad, y)
    assert pickle.dumps(model) == before


def test_coefficients_set_by_hand_are_the_next_start():
    X, y = standard()
    model = SGDRegressor(eta0=1e-9).partial_fit(X, y)
    model.coef_, model.intercept_ = np.full(5, 7.0), np.array([2.0])
    model.partial_fit(X, y)
    np.testing.assert_allclose([*model.coef_, *model.intercept_], [7] * 5 + [2], rtol=1e-4)


def test_a_stream_that_diverges_says_so():
    with pytest.raises(DivergenceError, match="eta0="):
        SGDRegressor(eta0=0.01).partial_fit(*raw())


def test_a_grid_search_over_a_pipeline_of_frames():
    X, y = raw()
    pipeline = make_pipeline(PolynomialFeatures(1).set_output(transform="pandas"), SGDRegressor())
    search = GridSearchCV(clone(pipeline), {"sgdregressor__alpha": [1e-9, 1e9]}, n_jobs=2, cv=2)
    best = search.fit(pd.DataFrame(X).add_prefix("x"), y).best_estimator_
    assert list(best[-1].feature_names_in_[:2]) == ["1", "x0"]
    assert best[-1].loss_curve_[-1] == pytest.approx(least_squares(X, y)[2] / 2, rel=1e-3)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("options", [{}, {"eta0": 0.01}])
def test_shapes_and_dtypes(dtype, options):
    X, y = (array.astype(dtype) for array in standard())
    ours, theirs = SGDRegressor(**options).fit(X, y), linear_model.SGDRegressor().fit(X, y)
    for get in (
        lambda m: m.coef_,
        lambda m: m.intercept_,
        lambda m: m.predict(X),
        lambda m: m.sparsify().coef_,
    ):
        assert (get(ours).shape, get(ours).dtype) == (get(theirs).shape, get(theirs).dtype)


def test_the_warning_is_scikit_learns_too():
    with pytest.warns(exceptions.ConvergenceWarning):
        SGDRegressor(eta0=1e-4, max_iter=2).fit(*standard())
