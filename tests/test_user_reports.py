"""Inputs on which users have reported that other SGD solvers fail."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

from fastgd import DivergenceError, SGDRegressor
from tests.problems import least_squares, standard

X, y = standard(1000)


def assert_at_optimum(model, X, y):
    assert np.mean((model.predict(X) - y) ** 2) <= least_squares(X, y)[2] * (1 + 1e-6)


def rare_flags():
    X, y = standard(4000)
    X = np.hstack([X, np.eye(4000, 20)])
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def one_huge_row():
    X, y = standard(4000)
    X[7] *= 100
    y[7] = X[7] @ np.arange(1, 6) + 3
    return X, y


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (X * 100, y),
        (np.column_stack([X, 1990 + np.arange(1000) % 30]), y),
        rare_flags(),
        one_huge_row(),
        (X * 0.1, y * 0.01),
        (X * 0.001, y),
    ],
)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_units_and_outliers(X, y, convert):
    model = SGDRegressor().fit(convert(X), y)
    assert_at_optimum(model, X, y)
    assert model.score(X, y) > 0.99


def test_an_explicit_alpha_is_not_stretched():
    model = SGDRegressor(alpha=1e-4).fit(X * 0.001, y)
    np.testing.assert_allclose(model.coef_, Ridge(0.1).fit(X * 0.001, y).coef_)


@pytest.mark.parametrize("options", [{}, {"eta0": 0.01, "shuffle": False}])
@pytest.mark.parametrize("index_type", ["i4", "i8"])
def test_sparse_gives_the_dense_answer(options, index_type):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = (
        matrix.indices.astype(index_type),
        matrix.indptr.astype(index_type),
    )
    ours, dense = (SGDRegressor(**options).fit(rows, y + 97).predict(X) for rows in (matrix, X))
    np.testing.assert_allclose(ours, dense, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"eta0": 0.01, "shuffle": False}])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("weight", [1000, 0.001])
def test_the_scale_of_weights_does_not_matter(options, method, weight):
    weighted, plain = (
        getattr(SGDRegressor(**options), method)(X, y, sample_weight=weights).coef_
        for weights in (np.full(1000, weight), None)
    )
    np.testing.assert_allclose(weighted, plain)


@pytest.mark.parametrize("options", [{}, {"eta0": 0.01}])
def test_a_weightless_chunk_changes_nothing(options):
    model = SGDRegressor(**options).partial_fit(X, y, np.zeros(1000))
    assert not model.predict(X).any()
    before = model.partial_fit(X, y).predict(X), model.t_
    np.testing.assert_equal((model.partial_fit(X, -y, np.zeros(1000)).predict(X), model.t_), before)


def test_one_partial_fit_is_a_fit():
    X, y = standard(200, noise=1)
    assert_at_optimum(SGDRegressor().partial_fit(X, y), X, y)


def test_five_passes_over_sorted_chunks():
    (X, y), model = standard(4000, noise=5), SGDRegressor()
    for rows in np.array_split(np.argsort(y), 8) * 5:
        model.partial_fit(X[rows], y[rows])
    assert_at_optimum(model, X, y)


def test_fortran_order_is_not_copied():
    X, y = standard(200_000, 30)
    X = np.asfortranarray(X)
    SGDRegressor().fit(X, y)
    tracemalloc.start()
    SGDRegressor().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("options", [{}, {"eta0": 0.01}])
def test_chunks_of_mixed_dtypes(options):
    model = SGDRegressor(**options).partial_fit(X.astype("f4"), y).partial_fit(X, y.astype("f4"))
    assert model.score(X, y) > 0.95


def test_the_optimal_schedule_on_twenty_features_diverges_loudly():
    with pytest.raises(DivergenceError):
        SGDRegressor(learning_rate="optimal").fit(*standard(1000, 20))


def test_a_column_of_ones_gets_zero():
    model = SGDRegressor().fit(np.column_stack([X, np.ones(1000)]), y)
    assert model.coef_[-1] == 0
    assert model.intercept_ == pytest.approx(3, abs=0.02)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_averaging_keeps_signs_under_strong_l1(convert):
    model = SGDRegressor(eta0=0.01, average=True, penalty="l1", alpha=2.5, random_state=0).fit(
        convert(X), y
    )
    np.testing.assert_allclose(
        model.coef_, SGDRegressor(penalty="l1", alpha=2.5).fit(X, y).coef_, atol=0.2
    )


def test_early_stopping_scores_the_model_that_it_returns():
    from sklearn.model_selection import ShuffleSplit

    options = {
        "eta0": 0.001,
        "alpha": 0.1,
        "early_stopping": True,
        "n_iter_no_change": 1,
        "random_state": 0,
    }
    _, held = next(ShuffleSplit(test_size=0.1, random_state=0).split(X))
    n_iter = SGDRegressor(**options).fit(X, y).n_iter_
    models = [SGDRegressor(**options, max_iter=n, tol=None).fit(X, y) for n in range(1, n_iter + 1)]
    gains = np.diff([model.score(X[held], y[held]) for model in models])
    assert gains[-1] < 1e-3 <= gains[:-1].min()


@pytest.mark.parametrize("options", [{}, {"eta0": 0.01}])
def test_coef_init_is_left_alone(options):
    start = np.ones(5)
    SGDRegressor(**options).fit(X, y, coef_init=start)
    np.testing.assert_array_equal(start, 1)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_negative_weight_is_refused(method):
    with pytest.raises(ValueError, match="negative at row 999"):
        getattr(SGDRegressor(), method)(X, y, sample_weight=998.5 - np.arange(1000))
