"""`converged=True` under the other losses: hard columns, outliers, rare classes and separation."""

import warnings
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import fastgd
from fastgd import losses
from tests import exact
from tests import hard_tables as hard

METHODS = ["batch", "minibatch", "stochastic"]


def drawn(loss, signal, rng):
    n = len(signal)
    match loss:
        case losses.Logistic():
            return (signal + rng.logistic(size=n) > 0).astype(int)
        case losses.Softmax():
            return np.digitize(signal + rng.logistic(size=n), [-1, 1])
        case losses.Poisson():
            return rng.poisson(np.exp(signal.clip(max=8))).astype(float)
    return signal + rng.standard_t(2, n)


def excess(fit, X, easy, y):
    """Over the optimum, as a share of it."""
    scores = (X.astype(np.longdouble) @ fit.coef + fit.intercept).astype(float)
    best = exact.least_loss(fit.loss_function, exact.basis(easy), y)
    return exact.mean_loss(fit.loss_function, scores, y) / best - 1


@pytest.mark.filterwarnings("ignore::fastgd.SeparationWarning")
@pytest.mark.parametrize(
    "loss", [losses.Logistic(), losses.Softmax(3), losses.Poisson(), losses.Quantile(0.3)], ids=repr
)
@given(
    groups=st.lists(st.sampled_from(hard.GROUPS), min_size=1, max_size=3, unique=True),
    n=st.sampled_from([300, 2000]),
    kind=st.sampled_from([np.asarray, sparse.csr_array]),
    seed=st.integers(0, 1000),
)
def test_hard_columns_reach_the_optimum(loss, groups, n, kind, seed):
    table = hard.HardTable.of(groups, n, seed, noise=0)
    y = drawn(loss, (table.y - table.y.mean()) / table.y.std(), np.random.default_rng([seed, 1]))
    fit = fastgd.solve(kind(table.X), y, loss=loss)
    assert fit.converged
    assert excess(fit, table.X, table.easy, y) < (2e-6 if loss.has_corner else 2e-8)


@pytest.mark.parametrize("loss", [losses.Logistic(), losses.Softmax(3), losses.Poisson()], ids=repr)
def test_a_sample_that_misses_rare_levels_and_hard_columns(loss):
    table, rng = (
        hard.HardTable.of([hard.quick_trips, hard.units], 60_000, noise=0),
        np.random.default_rng(1),
    )
    rare = (np.arange(60_000)[:, None] // 9 == [5, 600, 6000]) * 1.0
    y = drawn(loss, (table.y - table.y.mean()) / table.y.std(), rng)
    y[rare.any(axis=1)] = np.resize([0, 1, y.max() > 1 and 2], 27)
    fit = fastgd.solve(X := np.c_[table.X, rare], y, loss=loss)
    assert fit.converged
    assert excess(fit, X, np.c_[table.easy, rare], y) < 2e-8


@pytest.mark.parametrize("n", [500, 50_000])
@pytest.mark.parametrize("outlier", [1e6, 999_999_999, 1e12])
def test_an_extreme_x_does_not_hide_its_column(n, outlier):
    """Its row has all the column's curvature at first, and none at the optimum."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 2))
    y = drawn(losses.Logistic(), X @ [1.5, -1], rng)
    without = fastgd.solve(X[1:], y[1:], loss="logistic")
    X[0, 0], y[0] = outlier, 1
    fit = fastgd.solve(X, y, loss="logistic")
    assert fit.converged
    assert fit.loss * n / (n - 1) == pytest.approx(without.loss, rel=2e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("loss", ["median", "quantile:0.9", "huber", "huber:1"])
def test_outliers_do_not_set_the_tolerance(loss, method):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 3)) * [1, 100, 0.01]
    y = X @ [2, 0.03, 100] + rng.standard_normal(20_000)
    y[::100] = 50
    mild = fastgd.solve(X, y, loss=loss)
    y[::100] = 2_147_483_647
    fit = fastgd.solve(X, y, loss=loss, method=method)
    assert fit.converged
    assert np.std(fit.predict(X) - mild.predict(X)) < (2e-3 if method == "batch" else 0.15)
    np.testing.assert_allclose(fit.coef, [2, 0.03, 100], rtol=0.1)


def test_huber_takes_its_delta_from_the_residuals():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1e4, 5000)
    fit = fastgd.solve(x, y := 3 * x + 20 * rng.standard_t(3, 5000), loss="huber")
    deviation = np.median(np.abs(fit.predict(x) - y)) / 0.6745
    assert fit.loss_function.delta == pytest.approx(1.345 * deviation, rel=5e-3)
    exactly = fastgd.solve(x, np.where(np.arange(5000) % 10, 3 * x, 0), loss="huber")
    assert exactly.coef == pytest.approx([3], rel=1e-7)


def test_ten_positives_in_a_hundred_thousand_rows():
    X, y = np.random.default_rng(0).standard_normal((100_000, 2)), np.zeros(100_000, int)
    y[:10], X[:10, 0] = 1, X[:10, 0] + 2
    assert excess(fastgd.solve(X, y, loss="logistic"), X, X, y) < 2e-8


def test_a_strong_penalty_spares_the_intercept():
    X, y = np.random.default_rng(0).standard_normal((1000, 3)), np.arange(1000) % 10 > 0
    assert fastgd.solve(X, y, loss="logistic", l2=1e6).intercept == pytest.approx(np.log(9))


def test_counts_as_weights_and_shares_as_targets_are_the_rows_written_out():
    rng = np.random.default_rng(0)
    X, trials = rng.standard_normal((40, 2)) * [1, 4000], rng.integers(1, 300, 40)
    wins = rng.binomial(trials, 1 / (1 + np.exp(-X[:, 0])))
    X_twice, y_twice, counts = np.r_[X, X], np.repeat([1, 0], 40), np.r_[wins, trials - wins]
    rows = fastgd.solve(X_twice.repeat(counts, 0), y_twice.repeat(counts), loss="logistic")
    for arguments, weights in ((X_twice, y_twice), counts), ((X, wins / trials), trials):
        fit = fastgd.solve(*arguments, loss="logistic", sample_weight=weights)
        np.testing.assert_allclose([*fit.coef, fit.loss], [*rows.coef, rows.loss], rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_more_columns_than_a_hessian_can_have(penalty, k, method):
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, 5000), density=0.004, format="csr", rng=rng)
    y = drawn(losses.Softmax(3) if k > 2 else losses.Logistic(), X @ rng.normal(0, 1, 5000), rng)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    l2, l1 = (1 / 6000, 0) if penalty == "l2" else (0, 1 / 3000)
    fit = fastgd.solve(X, y, loss="logistic", l2=l2, l1=l1, method=method)
    peer = LogisticRegression(l1_ratio=float(l1 > 0), solver="saga", tol=1e-6, max_iter=5000).fit(
        X, y
    )
    ours, theirs = (
        exact.mean_loss(fit.loss_function, model.decision_function(X), y)
        + l2 * (coef**2).sum()
        + l1 * np.abs(coef).sum()
        for model, coef in ((fit, fit.coef), (peer, peer.coef_))
    )
    assert fit.converged
    assert ours - theirs < (1e-6 * theirs if method == "batch" else 3e-3 * np.log(k))


def separated(*arguments, **options):
    with pytest.warns(fastgd.SeparationWarning) as caught:
        fit = fastgd.solve(*arguments, **{"loss": "logistic"} | options)
    assert np.isfinite(fit.coef).all()
    assert all(repr(column) in str(caught[0].message) for column in caught[0].message.columns[:8])
    return fit, caught[0].message.columns


@pytest.mark.parametrize("method", METHODS)
def test_classes_that_one_column_separates(method):
    fit, columns = separated(x := np.arange(6), y := [0, 0, 0, 1, 1, 1], method=method)
    assert (columns, fit.predict(x).tolist()) == ((0,), y)


@pytest.mark.parametrize("n", [400, 40_000])
@pytest.mark.parametrize("loss", [losses.Logistic(), losses.Softmax(3), losses.Poisson()], ids=repr)
def test_a_level_whose_rows_all_have_one_class(loss, n):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(40, 9, n), "rare": np.arange(n) < 7, "pay": rng.random(n)})
    y = drawn(loss, (X["age"].to_numpy() - 40) / 9, rng) * ~X["rare"].to_numpy()
    fit, columns = separated(X, y, loss=loss)
    others = fastgd.solve(X[7:].drop(columns="rare"), y[7:], loss=loss)
    assert (columns, fit.converged) == (("rare",), True)
    assert fit.loss * n / (n - 7) == pytest.approx(others.loss, rel=2e-8)
    assert fastgd.solve(X, y, loss=loss, l2={"rare": 1e-6}).converged
    assert fastgd.solve(X, y, loss=loss, lower=-3, upper=3).converged


def test_a_combination_of_columns_is_named():
    X = np.random.default_rng(0).standard_normal((300, 4)) * [1e4, 1, 1e-3, 1]
    assert set(separated(X, X[:, 0] / 1e4 > X[:, 2] * 1e3)[1]) == {0, 2}


def test_more_columns_than_rows_are_separated():
    rng = np.random.default_rng(0)
    fit, columns = separated(rng.standard_normal((50, 5000)), np.arange(50) % 2)
    assert (fit.converged, len(columns) > 10) == (True, True)


@pytest.mark.parametrize("n_epochs", [1, 3, 1000])
@pytest.mark.parametrize("method", METHODS)
def test_classes_that_barely_overlap_are_not_separated(method, n_epochs):
    x = np.random.default_rng(0).standard_normal(2000)
    y = x > 0
    y[np.argsort(np.abs(x))[10:14]] ^= True
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastgd.ConvergenceWarning)
        assert fastgd.solve(x, y, loss="logistic", method=method, n_epochs=n_epochs).coef[0] > 1


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_amount_that_only_one_class_has_is_named(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((2000, 5))
    y = X[:, 1:] @ rng.standard_normal(4) * 10 + rng.logistic(size=2000) > 0
    has_amount = (rng.random(2000) < 0.003) | (np.arange(2000) == 0)
    X[:, 0] = has_amount * rng.random(2000)
    with pytest.warns(fastgd.SeparationWarning, match="by column 0"):
        fastgd.solve(X, y & ~has_amount, loss="logistic")


@pytest.mark.parametrize("seed", [38, 83])
def test_a_flag_that_runs_away_after_the_last_hessian_is_named(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((60_000, 4))
    y = X[:, 2] * 2 + rng.logistic(size=60_000) > 0
    X[:, 0] = is_flagged = rng.random(60_000) < 5e-4
    with pytest.warns(fastgd.SeparationWarning, match="by column 0"):
        fastgd.solve(X, y & ~is_flagged, loss="logistic")


def test_a_weak_l1_on_separated_classes_does_not_send_all_intercepts_away():
    rng = np.random.default_rng(6)
    X = rng.standard_normal((30_000, 4))
    y = np.where(X[:, 1] > 1, 2, X[:, 3] * 5 + rng.logistic(size=30_000) > 0)
    X[:, 0] = is_flagged = np.arange(30_000) % 6000 == 7
    fit = fastgd.solve(X, y * ~is_flagged, loss="logistic", l1=1e-6)
    assert (fit.converged, fit.loss) == (
        True,
        pytest.approx(fit.evaluate(X, y * ~is_flagged)["log_loss"]),
    )


@pytest.mark.parametrize("loss", ["logistic", "poisson", "median"])
def test_threads_change_no_bit(loss):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40_000, 30))
    y = np.digitize(X[:, 0] + rng.logistic(size=40_000), [-1, 1])
    one, two = (fastgd.solve(X, y, loss=loss, n_threads=n).coef for n in (1, 2))
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize(
    "kind", [np.asarray, sparse.csr_array, partial(da.from_array, chunks=(9000, -1))]
)
@pytest.mark.parametrize(
    "trouble", ["none", "rare levels", "ties", "heavy tails", "times", "bounds"]
)
def test_quantiles_of_many_rows_are_those_of_smoothing_them_all(trouble, kind, monkeypatch):
    monkeypatch.setattr("fastgd.solvers.glances.MOST_SAMPLED_VALUES", 2**15)
    rng, n = np.random.default_rng(0), 50_000
    X, offset = rng.standard_normal((n, 3)), rng.standard_normal(n)
    options = {"loss": "quantile:0.8", "offset": offset, "sample_weight": rng.integers(3, size=n)}
    if trouble == "rare levels":
        X[:, 1:] = np.arange(n)[:, None] // 12 == [7, 900]
    if trouble == "heavy tails":
        X = rng.standard_t(1.5, (n, 3))
    y = (
        X @ [1, -2, 3]
        + offset
        + rng.exponential(size=n) * (trouble != "ties" or rng.random(n) < 0.3)
    )
    if trouble == "times":
        X[:, :2], easy, _ = hard.trips(rng, n)
        y = easy.sum(axis=1) + offset + rng.exponential(size=n)
    options |= {"lower": -1, "l1": 1e-3} if trouble == "bounds" else {}
    fit = fastgd.solve(kind(X), y, **options)
    monkeypatch.setattr("fastgd.solvers.banding._WIDEST", 0)
    ours, theirs = (
        each.loss + options.get("l1", 0) * np.abs(each.coef).sum()
        for each in (fit, fastgd.solve(X, y, **options))
    )
    assert (fit.converged, ours) == (True, pytest.approx(theirs, rel=1e-6))
