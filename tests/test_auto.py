"""The default learning rate reaches the optimum."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import ElasticNet, Ridge

import fastgd
from tests.problems import (
    LAYOUTS,
    METHODS,
    assert_optimal,
    assert_same_fit,
    least_squares,
    objective,
    raw,
    scattered,
    standard,
)

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Longley", "Filip"] + [
    f"Wampler{i}" for i in range(1, 6)
]


def assert_solves(X, y, best=None, **options):
    fit = fastgd.solve(X, y, **options)
    assert fit.converged
    loss = objective(X, y, fit.coef, fit.intercept)
    assert fit.loss == pytest.approx(loss, rel=1e-7, abs=1e-14 * float(np.var(y)))
    assert_optimal(loss, least_squares(X, y)[2] if best is None else best, y, 1e-7)
    return fit


@pytest.mark.parametrize("layout", LAYOUTS)
def test_real_tables(real_table, layout):
    X, y, best = real_table
    assert_solves(LAYOUTS[layout](X), y, best)


def test_real_tables_in_float32(real_table):
    """Rounding breaks exact collinearity, and what it makes is not to be fitted."""
    X, y = (array.astype("f4") for array in real_table[:2])
    fit, (coef, intercept, _) = fastgd.solve(X, y), least_squares(*real_table[:2])
    assert fit.converged
    assert_optimal(objective(X, y, fit.coef, fit.intercept), objective(X, y, coef, intercept), y)
    assert np.abs(fit.coef * X.std(axis=0)).max() <= 1.1 * np.abs(coef * X.std(axis=0)).max()


def test_real_tables_with_a_column_of_ones(real_table):
    X, y, best = real_table
    assert (
        assert_solves(np.column_stack([X, np.ones(len(X))]), y, best, fit_intercept=False).intercept
        == 0
    )


@pytest.mark.parametrize("batch_size", [1, 16, 256, 10**6])
def test_real_tables_by_small_steps(real_table, batch_size):
    X, y, best = real_table
    fit = fastgd.solve(X, y, method="minibatch", batch_size=batch_size)
    assert fit.converged
    assert fit.n_epochs < 60
    assert np.mean((fit.predict(X) - y) ** 2) - best <= 1.001e-3 * y.var()


@pytest.mark.parametrize("name", NIST)
def test_certified_coefficients(shared, name):
    path, facts = shared(f"nist/{name}.npz")
    with np.load(path) as table:
        fit = fastgd.solve(table["X"], table["y"], fit_intercept=bool(table["fit_intercept"]))
        rtol = 10 ** -min(9, facts["digits_lstsq_standardised"] - 2)
        np.testing.assert_allclose(fit.coef, table["coef"], rtol=rtol)
        np.testing.assert_allclose(fit.intercept, table["intercept"], rtol=rtol)


@pytest.mark.parametrize("method", METHODS)
def test_calorie_model(method):
    x = np.arange(100.0)
    fit = fastgd.solve(x, 1200 + 50 * x, method=method)
    rel = 1e-12 if method == "batch" else 1e-5
    assert (fit.intercept, fit.coef[0]) == pytest.approx((1200, 50), rel=rel)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    n=st.integers(2, 120),
    d=st.integers(1, 90),
    seed=st.integers(0, 99),
    start=st.sampled_from(["zeros", "random"]),
)
def test_any_shape(layout, n, d, seed, start):
    X, y = raw(n, d, seed)
    assert_solves(LAYOUTS[layout](X), y, init=start)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("method", METHODS)
def test_a_constant_column_gets_zero(layout, method):
    X, y = raw()
    X[:, 2] = 0.1
    assert fastgd.solve(LAYOUTS[layout](X), y, method=method, init="random").coef[2] == 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("X", [np.ones((5, 2)), standard(5, 2)[0], np.ones((1, 3))])
def test_a_constant_target(method, X):
    fit = fastgd.solve(X, np.full(len(X), 0.7), method=method)
    assert (fit.converged, fit.intercept, *fit.coef) == pytest.approx((True, 0.7, *0 * fit.coef))


def test_twin_columns_share_their_effect():
    X, y = standard(d=2)
    fit = fastgd.solve(X[:, [0, 0, 1]], y)
    assert fit.coef[:2] == pytest.approx([least_squares(X, y)[0][0] / 2] * 2)


@pytest.mark.parametrize("flaw", ["none", "rare", "many rare", "tails", "collinear", "constant"])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_a_row_sample_cannot_mislead(flaw, layout):
    rng = np.random.default_rng(0)
    X, y = raw(20_000, 200)
    if "rare" in flaw:
        for j in range(3 if flaw == "rare" else 60):
            X[:, j] = np.arange(len(X)) == rng.integers(len(X))
            y += 300 * X[:, j]
    elif flaw == "tails":
        X *= np.exp(2 * rng.standard_normal(X.shape))
    elif flaw == "collinear":
        X[:, 0] = X[:, 1] + X[:, 2]
    elif flaw == "constant":
        X[:, 0] = 2013.1
    fit = assert_solves(LAYOUTS[layout](X), y, init="random")
    assert flaw != "constant" or fit.coef[0] == 0


def test_wide_tables():
    assert_solves(*raw(300, 5000), best=0)
    X, y = scattered(6000, 2100, 0.004)
    design = sparse.hstack([X, np.ones((len(y), 1))])
    assert_solves(X, y, best=sparse.linalg.lsqr(design, y, atol=0, btol=0)[3] ** 2 / len(y))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_no_copy_of_x(order, dtype):
    X, y = raw(100_000, 40)
    X = np.array(X, dtype, order=order)
    fastgd.solve(X, y).predict(X)
    tracemalloc.start()
    fastgd.solve(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("method", ["minibatch", "stochastic"])
def test_many_rows_need_few_epochs(method):
    assert fastgd.solve(*raw(300_000, 10), method=method).n_epochs <= 2


@pytest.mark.parametrize("method", ["minibatch", "stochastic"])
@pytest.mark.parametrize("penalty", [{}, {"l2": 1e-3}, {"l1": 1e-3}])
@pytest.mark.parametrize("n", [3000, 20_000])
def test_small_steps_on_sparse_rows(method, penalty, n):
    X, y = scattered(n)
    X = sparse.hstack([X, 1.7e9 + 1e5 * np.random.default_rng(0).random((n, 1))])
    fit, best = (fastgd.solve(X, y, method=m, **penalty) for m in (method, "batch"))
    gap = objective(X, y, fit.coef, fit.intercept, **penalty) - objective(
        X, y, best.coef, best.intercept, **penalty
    )
    assert fit.converged
    assert gap <= 1.001e-3 * y.var()


def test_small_steps_admit_when_they_fall_short():
    with pytest.warns(fastgd.ConvergenceWarning):
        assert not fastgd.solve(*raw(), method="stochastic", tol=1e-9, n_epochs=3).converged


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_weights_equal_repeated_rows(layout, scale):
    X, y = raw()
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    X[counts == 0] *= 1e6
    fit = fastgd.solve(LAYOUTS[layout](X), y, sample_weight=counts * scale, l2=0.1)
    repeated = fastgd.solve(X.repeat(counts, axis=0), y.repeat(counts), l2=0.1)
    assert_same_fit(fit, repeated, 1e-7)
    assert fit.loss == pytest.approx(repeated.loss)


@pytest.mark.filterwarnings("ignore:Objective did not converge")
@pytest.mark.parametrize(("l2", "l1"), [(0.1, 0), (0, 0.3), (0.05, 0.01)])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "make", [raw, lambda: raw(40, 100), lambda: standard(60, 2500), lambda: scattered(800, 3000)]
)
def test_penalties(l2, l1, fit_intercept, make):
    X, y = make()
    y = y / y.std()
    dense = X.toarray() if sparse.issparse(X) else X
    l1 *= 0.01 if sparse.issparse(X) else 1
    peer = ElasticNet(l2 + l1 / 2, l1_ratio=l1 / (l1 + 2 * l2), tol=1e-9, max_iter=3000)
    peer = (
        (peer if l1 else Ridge(l2 * len(y))).set_params(fit_intercept=fit_intercept).fit(dense, y)
    )
    fit = fastgd.solve(X, y, l2=l2, l1=l1, fit_intercept=fit_intercept)
    best = objective(X, y, peer.coef_, peer.intercept_, l2, l1)
    assert objective(X, y, fit.coef, fit.intercept, l2, l1) <= best * (1 + 1e-6)
    assert (fit.coef == 0).sum() >= 0.99 * (peer.coef_ == 0).sum()


@pytest.mark.parametrize("strength", [1e-6, 1e-3, 0.1])
def test_lasso_meets_its_optimality_conditions_on_real_tables(real_table, strength):
    X, y, _ = real_table
    l1 = strength * y.std()
    fit = fastgd.solve(X, y, l1=l1)
    slope = 2 * (X - X.mean(axis=0)).T @ (fit.predict(X) - y) / len(y)
    violation = np.where(fit.coef == 0, np.abs(slope) - l1, np.abs(slope + l1 * np.sign(fit.coef)))
    assert (violation <= 1e-7 * X.std(axis=0) * y.std()).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "make", [raw, lambda: raw(20_000, 200), lambda: scattered(8000, 2100, 0.004)]
)
def test_each_target_converges_at_its_own_scale(method, make):
    X, y = make()
    Y = np.column_stack([y * 1e6, np.random.default_rng(1).random(len(y)) * 1e-6])
    fit = fastgd.solve(X, Y, method=method)
    assert (fit.coef.shape, fit.intercept.shape) == ((X.shape[1], 2), (2,))
    for target, predicted in zip(Y.T, fit.predict(X).T, strict=True):
        excess = np.mean((predicted - target) ** 2) - fastgd.solve(X, target).loss
        assert excess <= (1e-7 if method == "batch" else 1.001e-3) * target.var()


def test_validation_stops_early_and_returns_the_best_epoch():
    X, y = standard(90, 40, noise=150)
    fit = fastgd.solve(X[:45], y[:45], learning_rate=0.02, validation=(X[45:], y[45:]))
    assert fit.stop_reason == "validation"
    assert fit.n_epochs == len(fit.validation_history) == fit.validation_history.argmin() + 11
    assert np.mean((fit.predict(X[45:]) - y[45:]) ** 2) == pytest.approx(
        fit.validation_history.min()
    )
    assert fit.loss == pytest.approx(np.mean((fit.predict(X[:45]) - y[:45]) ** 2))


@pytest.mark.parametrize("method", METHODS)
def test_a_held_out_fraction_is_not_fitted(method):
    fit = fastgd.solve(*standard(40, 60, noise=1), method=method, validation=0.25)
    assert fit.validation_history[-1] > 100 * fit.loss_history[-1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_memory_is_linear_in_targets(layout):
    rng = np.random.default_rng(0)
    X, Y = LAYOUTS[layout](rng.random((100, 10))), rng.random((100, 8000))
    fastgd.solve(X, Y[:, :3])
    tracemalloc.start()
    fit = fastgd.solve(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * Y.nbytes
    np.testing.assert_allclose(fit.coef[:, -1], least_squares(X, Y[:, -1])[0])
