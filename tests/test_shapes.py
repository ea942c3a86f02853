"""Wide and squarish tables, which have solvers of their own."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn import linear_model, svm

import fastgd
from fastgd.blocks.dense import Dense
from fastgd.kernels import tiled
from fastgd.kernels.tridiagonal import Tridiagonal
from fastgd.losses import Gamma, Huber, Logistic, Poisson
from fastgd.penalty import Penalty
from fastgd.solvers.glances import is_barely_correlated
from fastgd.solvers.lasso import lasso_step
from fastgd.solvers.whitening import Gram, Whitening, factor
from tests.hard_tables import (
    GROUPS,
    HardTable,
    a_total,
    levels,
    odometer,
    quick_trips,
    rare_trips,
    trips,
    units,
)
from tests.test_promise import assert_keeps_its_promise, noise


def table(n, d, correlation=0.0, spread=0.0, n_effects=10):
    """`spread` is the orders of magnitude that the columns' scales cover, either way."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    for j in range(1, d * bool(correlation)):
        X[:, j] = correlation * X[:, j - 1] + (1 - correlation**2) ** 0.5 * X[:, j]
    y = X[:, :: d // n_effects].sum(axis=1) + 4 + rng.standard_normal(n)
    return (X + 3) * 10 ** rng.uniform(-spread, spread, d), y


def objective(X, y, coef, intercept, weights=None, l2=0.0, l1=0.0):
    loss = np.average((X @ coef + intercept - y) ** 2, weights=weights)
    return loss + np.sum(l2 * coef**2) + np.sum(l1 * np.abs(coef))


@settings(max_examples=60)
@given(
    groups=st.lists(st.sampled_from(GROUPS), max_size=2),
    shape=st.sampled_from([(30, 300), (90, 100), (280, 270)]),
    seed=st.integers(0, 999),
    penalty=st.sampled_from([{}, {"l2": 1e-9}, {"l2": 0.1}, {"l1": 0.1}, {"l1": 0.01, "l2": 0.01}]),
    weighted=st.booleans(),
)
def test_generated_wide_tables(groups, shape, seed, penalty, weighted):
    hard = HardTable.of([*groups, partial(noise, d=shape[1])], shape[0], seed)
    weights = np.random.default_rng(seed).random(shape[0]) ** 3 if weighted else None
    assert_keeps_its_promise(hard, hard.X, weights=weights, **penalty)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("n", "d", "correlation", "spread"),
    [
        (100, 900, 0, 0),
        (100, 900, 0.9, 2),
        (1000, 4000, 0, 0),
        (900, 1000, 0.9, 0),
        (500, 450, 0, 1),
    ],
)
def test_ridge_is_scikit_learns(n, d, correlation, spread, fit_intercept):
    X, y = table(n, d, correlation, spread)
    weights = np.arange(n) % 3
    X[1], Y = X[2], np.c_[y, X[:, 0] ** 2]
    fit = fastgd.solve(X, Y, l2=0.01, sample_weight=weights, fit_intercept=fit_intercept)
    exact = linear_model.Ridge(0.01 * weights.sum(), fit_intercept=fit_intercept, solver="svd")
    exact.fit(X, Y, weights)
    assert fit.converged
    for k, intercept in enumerate(np.broadcast_to(exact.intercept_, 2)):
        least = objective(X, Y[:, k], exact.coef_[k], intercept, weights, l2=0.01)
        reached = objective(X, Y[:, k], fit.coef[:, k], fit.intercept[k], weights, l2=0.01)
        assert reached == pytest.approx(least, rel=1e-8)
    assert fit.loss == pytest.approx(np.average(((fit.predict(X) - Y) ** 2).mean(1), None, weights))


def test_a_wide_ridge_with_an_offset_and_a_penalty_for_each_column():
    (X, y), l2 = table(60, 400), np.geomspace(1e-3, 10, 400)
    offset = np.sin(np.arange(60))
    fit = fastgd.solve(X, y + offset, l2=l2, offset=offset)
    exact = linear_model.Ridge(60).fit(X / np.sqrt(l2), y)
    np.testing.assert_allclose(fit.coef, exact.coef_ / np.sqrt(l2), atol=1e-10)


@pytest.mark.parametrize("share", [2, 0.3, 0.02])
@pytest.mark.parametrize(
    ("n", "d", "correlation"),
    [(60, 2000, 0), (60, 2000, 0.95), (500, 400, 0), (500, 400, 0.95), (1000, 300, 0)],
)
def test_the_lasso_meets_its_conditions(n, d, correlation, share):
    X, y = table(n, d, correlation, spread=0.5)
    X[:, 1], X[:, 2] = X[:, 0], 7
    l1 = share * 2 * np.abs((y - y.mean()) @ X).max() / n
    fit = fastgd.solve(X, y, l1=l1)
    errors = y - fit.predict(X)
    pulls, is_used = 2 * errors @ (X - X.mean(axis=0)) / n / l1, fit.coef != 0
    assert fit.converged
    assert is_used.any() == (share < 1)
    assert abs(errors.mean()) < 1e-10
    np.testing.assert_allclose(pulls[is_used], np.sign(fit.coef[is_used]), atol=1e-7)
    assert np.abs(pulls).max() < 1 + 1e-7


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classes_on_few_long_rows(n_classes):
    X, y = table(80, 1500, 0.9, spread=1)
    X[1], labels = X[0], np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
    fit = fastgd.solve(X, labels, loss="logistic", l2=0.01)
    _, slope, level = fastgd.gradient(X, labels, fit.coef, fit.intercept, loss="logistic")
    slope = slope - np.multiply.outer(X.mean(axis=0), level) + 0.02 * fit.coef
    assert fit.converged
    assert fit.n_epochs <= 3
    assert (slope**2).sum() / 0.04 < 1e-6 * (fit.loss + 0.01 * (fit.coef**2).sum())


def test_a_sample_preconditions_thousands_of_correlated_columns():
    X, y = table(11_000, 2100, 0.98)
    fit, centred = fastgd.solve(X, y), X - X.mean(axis=0)
    coef = np.linalg.solve(centred.T @ centred, y @ centred)
    assert fit.converged
    assert fit.n_epochs < 60
    assert fit.loss == pytest.approx(objective(centred, y, coef, y.mean()), rel=1e-8)


@pytest.mark.parametrize(("n", "d", "options"), [(500, 3000, {"l2": 0.1}), (1500, 1100, {})])
def test_threads_change_no_bit(n, d, options):
    X, y = table(n, d, spread=2)
    one, *others = (fastgd.solve(X, y, n_threads=count, **options) for count in (1, 2, 5))
    for other in others:
        np.testing.assert_array_equal(one.coef, other.coef)


@pytest.mark.parametrize("order", ["CC", "CF", "FC", "FF"])
def test_tiled_products(order):
    rng = np.random.default_rng(0)
    a = np.asarray(rng.random((333, 210)), order=order[0])[:, :-9]
    b, start = np.asarray(rng.random((201, 1234)), order=order[1]), rng.random(333)
    assert tiled.is_worth_tiling(a, b)
    np.testing.assert_allclose(tiled.product(a, b, 2, start), a @ b + start[:, None], rtol=1e-13)
    tiled.add_gram(out := np.ones((333, 333)), a, 2, -2.0)
    np.testing.assert_allclose(np.tril(out), np.tril(1 - 2 * a @ a.T), rtol=1e-13)


def test_a_product_with_a_triangle():
    rng = np.random.default_rng(0)
    a, b = rng.random((200, 500)), np.triu(rng.random((500, 500)))
    np.testing.assert_allclose(tiled.product(a, b, 2), a @ b, rtol=1e-13)
    b[400, 3] = 1
    np.testing.assert_allclose(tiled.product(a, b, 2), a @ b, rtol=1e-13)


def test_a_wide_ridge_of_many_targets():
    X, _ = table(200, 6000, spread=1)
    Y = np.random.default_rng(1).standard_normal((200, 16))
    fit, exact = fastgd.solve(X, Y, l2=0.01), linear_model.Ridge(2).fit(X, Y)
    np.testing.assert_allclose(fit.coef, exact.coef_.T, atol=1e-12)
    np.testing.assert_allclose(fit.predict(X), exact.predict(X), atol=1e-9)


@pytest.mark.parametrize("size", [1, 100, 385, 777])
def test_tiled_factors(size):
    rows = np.random.default_rng(0).standard_normal((2 * size, size))
    basis = tiled.inverse_root(matrix := rows.T @ rows, 2)
    np.testing.assert_allclose(basis.T @ matrix @ basis, np.eye(size), atol=1e-11)
    matrix[-1, -1] = 0
    assert tiled.inverse_root(matrix, 2) is None


@pytest.mark.parametrize("size", [1, 2, 150])
def test_a_system_under_many_shifts(size):
    rng = np.random.default_rng(0)
    root, sides = rng.standard_normal((size, size)), rng.standard_normal((2, size))
    matrix, shifts = root @ root.T, np.array([10, 1, 0.1])
    expected = [np.linalg.solve(shift * np.eye(size) + 3 * matrix, sides.T).T for shift in shifts]
    np.testing.assert_allclose(Tridiagonal(matrix, sides).solve(shifts, 3.0), expected, atol=1e-9)


def test_a_lasso_step_that_a_false_factor_sends_uphill_is_not_taken():
    matrix, start = np.array([[1, 0.999], [0.999, 1]]), np.array([50.0, 50.0])
    basis = 3 * factor(matrix)[0]
    gram = Gram(matrix, Whitening(basis, basis[:, :0]))
    end, gain = lasso_step(gram, start, np.array([1.0, -1]), Penalty(lower=-1e9), np.ones(2))
    assert (end.tolist(), gain) == (start.tolist(), np.inf)


def test_predicting_many_targets():
    rng = np.random.default_rng(0)
    X, Y = rng.random((9000, 50)), rng.random((300, 40))
    fit = fastgd.solve(X[:300], Y)
    np.testing.assert_allclose(fit.predict(X), X @ fit.coef + fit.intercept, atol=1e-13)
    X[7000, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 7000, column 3"):
        fit.predict(X)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_an_elastic_net_that_uses_hundreds_of_columns(is_sparse, fit_intercept):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((900, 2500)) * (rng.random((900, 2500)) < 0.05)
    y, weights = X @ rng.standard_normal(2500) + 1, rng.random(900) * (np.arange(900) % 7 > 0)
    options = {"l1": 0.15, "l2": 0.01, "sample_weight": weights, "fit_intercept": fit_intercept}
    fit = fastgd.solve(sparse.csr_array(X) if is_sparse else X, y, **options)
    exact = linear_model.ElasticNet(0.085, l1_ratio=15 / 17, fit_intercept=fit_intercept, tol=1e-13)
    assert (fit.stop_reason, fit.n_epochs) == ("converged", 1)
    assert np.count_nonzero(fit.coef) > 200
    np.testing.assert_allclose(fit.coef, exact.fit(X, y, weights).coef_, atol=1e-7)


def assert_is_stationary(fit, X, y, loss, l1, weights, offset, fit_intercept):
    scores = X @ fit.coef + fit.intercept + offset
    slopes = loss.value_and_derivative(scores, y)[1] * weights / weights.sum()
    pulls, is_used = -slopes @ (X - fit_intercept * X.mean(axis=0)) / l1, fit.coef != 0
    assert fit.converged
    assert abs(slopes.sum() if fit_intercept else fit.intercept) < 1e-8
    np.testing.assert_allclose(pulls[is_used], np.sign(fit.coef[is_used]), atol=1e-6)
    assert np.abs(pulls).max() < 1 + 1e-6


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("n", "d"), [(150, 2000), (500, 400), (3000, 150)])
@pytest.mark.parametrize("loss", [Logistic(), Poisson(), Gamma(), Huber(1.0)], ids=repr)
def test_l1_with_other_losses_meets_its_conditions(loss, n, d, fit_intercept):
    (X, y), rng = table(n, d), np.random.default_rng(1)
    X, y = X - 3, (y - y.mean()) / y.std()
    y = {Logistic: y > 0.3, Poisson: rng.poisson(np.exp(y)), Gamma: np.exp(y)}.get(type(loss), y)
    X[:, 2], weights, offset = 0, np.arange(n) % 4, rng.uniform(-0.2, 0.2, n)
    options = {"sample_weight": weights, "offset": offset, "fit_intercept": fit_intercept}
    fit = fastgd.solve(X, y, loss=loss, l1=0.05, **options)
    assert np.count_nonzero(fit.coef) > 5
    # With nearly a column for each row that has weight, the sweeps hand over.
    assert fit.n_epochs == 1 or np.count_nonzero(fit.coef) > 0.8 * np.count_nonzero(weights)
    assert_is_stationary(fit, X, y, loss, 0.05, weights, offset, fit_intercept)


def test_huber_with_l1_on_collinear_columns_and_few_rows_near_the_fit():
    hard = HardTable.of([a_total, levels, partial(noise, d=100)], 90, seed=973)
    y = 2 * (hard.y - hard.y.mean()) / hard.y.std()
    fit = fastgd.solve(hard.X, y, loss=Huber(0.1), l1=0.02)
    assert_is_stationary(fit, hard.X, y, Huber(0.1), 0.02, np.ones(90), 0, True)


def least_log_loss(hard, labels, l2):
    """By Newton's method on the easy columns."""
    X, turn = np.c_[hard.easy, np.ones(len(labels))], np.c_[hard.turn, np.zeros(len(hard.turn))]
    w, ridge = np.zeros(X.shape[1]), l2 * turn.T @ turn
    for _ in range(25):
        p = special.expit(X @ w)
        hessian = (X.T * p * (1 - p)) @ X / len(X) + 2 * ridge
        unit = hessian.diagonal() ** -0.5
        slope = (p - labels) @ X / len(X) + 2 * ridge @ w
        w -= unit * np.linalg.solve(hessian * unit * unit[:, None], slope * unit)
    return np.mean(np.logaddexp(0, X @ w) - labels * (X @ w)) + l2 * np.sum((turn @ w) ** 2)


@pytest.mark.parametrize("l2", [1e-9, 1e-4, 0.1])
@pytest.mark.parametrize("group", [quick_trips, odometer, rare_trips, units])
def test_classes_on_hard_columns_among_hundreds(group, l2):
    hard = HardTable.of([group, partial(noise, d=400)], 3000, noise=8)
    labels = hard.y > np.median(hard.y)
    fit = fastgd.solve(hard.X, labels, loss="logistic", l2=l2)
    scores = (hard.X.astype(np.longdouble) @ fit.coef + fit.intercept).astype(float)
    reached = np.mean(np.logaddexp(0, scores) - labels * scores) + l2 * fit.coef @ fit.coef
    assert fit.converged
    assert reached == pytest.approx(least_log_loss(hard, labels, l2), rel=2e-8)


@pytest.mark.parametrize("d", [80, 3000])
@pytest.mark.parametrize(("correlation", "expected"), [(0, True), (0.3, True), (0.95, False)])
def test_a_glance_tells_correlated_columns(d, correlation, expected):
    X, y = table(500, d, correlation, spread=3)
    X[:, 5] = 1
    assert is_barely_correlated(Dense(X, y[None], None, 1)) == expected


@pytest.mark.parametrize("alpha", [1e-4, 1.0])
@pytest.mark.parametrize(
    ("n", "d", "correlation"), [(60, 3000, 0), (60, 3000, 0.95), (700, 600, 0)]
)
def test_the_hinge_loss_on_long_dense_rows(n, d, correlation, alpha):
    X, y = table(n, d, correlation)
    X[1], y[1] = X[0], y[0]
    signs = np.where(y > np.median(y), 1, -1)

    def reached(model):
        margins = signs * model.decision_function(X)
        return np.maximum(1 - margins, 0).mean() + alpha / 2 * (model.coef_**2).sum()

    model = fastgd.SGDClassifier(alpha=alpha).fit(X, signs)
    exact = svm.SVC(kernel="linear", C=1 / (alpha * n), tol=1e-8).fit(X, signs)
    assert model.n_iter_ < 30
    assert reached(model) <= reached(exact) * (1 + 1e-4)


@pytest.mark.parametrize(
    ("group", "n", "d", "seed", "l1"),
    [
        (rare_trips, 90, 100, 4548, 0.02),
        (odometer, 90, 100, 9245, 0.003),
        (quick_trips, 12, 80, 1, 0.1),
    ],
)
def test_huber_with_l1_on_nearly_equal_columns(group, n, d, seed, l1):
    import cvxpy as cp

    hard = HardTable.of([group, partial(noise, d=d)], n, seed)
    hard = hard._replace(y=2 * (hard.y - hard.y.mean()) / hard.y.std())
    fit = fastgd.solve(hard.X, hard.y, loss=Huber(0.1), l1=l1)
    reached = hard.objective(
        fit.coef, fit.intercept, l1=l1, loss=lambda e: 2 * special.huber(0.1, e)
    )
    assert fit.converged
    assert reached == pytest.approx(hard.least(l1=l1, loss=lambda e: cp.huber(e, 0.1)), rel=1e-7)


@pytest.mark.parametrize("seed", [62, 100])
def test_huber_with_an_l1_whose_pull_on_times_is_as_small_as_rounding(seed):
    import cvxpy as cp

    hard = HardTable.of([trips, partial(noise, d=200)], 30, seed)
    X, y = hard.X, 2 * (hard.y - hard.y.mean()) / hard.y.std()
    fit = fastgd.solve(X, y, loss=Huber(0.1), l1=0.02, fit_intercept=False)
    # With each row's negative beside it, the best intercept is 0.
    mirrored = HardTable(*(np.r_[each, -each] for each in (X, y, X @ hard.turn)), hard.turn)
    reached = mirrored.objective(fit.coef, 0, l1=0.02, loss=lambda e: 2 * special.huber(0.1, e))
    assert fit.converged
    assert reached <= mirrored.least(l1=0.02, loss=lambda e: cp.huber(e, 0.1)) * (1 + 1e-7)


def test_an_l1_that_leaves_no_column_under_another_loss():
    X, y = table(100, 600)
    fit = fastgd.solve(X, labels := y > y[0], loss="logistic", l1=5)
    assert (fit.converged, fit.coef.any()) == (True, False)
    assert special.expit(fit.intercept) == pytest.approx(labels.mean())


def test_the_hinge_loss_on_long_rows_that_are_constant_or_not_finite():
    X, labels = np.ones((9, 600)), np.arange(9) < 3
    assert not fastgd.SGDClassifier(alpha=0.1).fit(X, labels).predict(X).any()
    X[4, 70] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4, column 70"):
        fastgd.SGDClassifier(alpha=0.1).fit(X, labels)
