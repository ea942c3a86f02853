import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV
from sklearn.model_selection import PredefinedSplit

import fastgd
from fastgd import folds as fold_keys
from fastgd import penalty_path, solve
from fastgd.solvers.paths import search, sparse_lasso, wide
from tests import hard_tables as hard
from tests.problems import LAYOUTS, objective, raw, scattered
from tests.stores import file_passes, shop, store  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:the best l")
SHAPES = {"tall": (200, 12), "square": (50, 50), "wide": (40, 600)}


def table(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 1)) + 2
    return X, X[:, :3] @ [3, -2, 1] + 2 * rng.standard_normal(n), np.arange(n) % 5


def by_hand(X, y, path, folds, weights=None, offset=None, **options):
    """The curve from a separate fit for each fold and value."""
    weights, curve = np.ones(len(y)) if weights is None else weights, []
    for value in path.values:
        strength = value * path.units ** (1 if path.penalty == "l1" else 2)
        given, losses = options | {path.penalty: strength, "offset": offset}, []
        for fold in np.unique(folds):
            fit = solve(X, y, sample_weight=weights * (folds != fold), tol=1e-11, **given)
            held = {"sample_weight": weights * (folds == fold), "offset": offset}
            at = {"loss": fit.loss_function, **held}
            losses.append(np.mean(fastgd.gradient(X, y, fit.coef, fit.intercept, **at)[0]))
        curve.append(np.mean(losses))
    return curve


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_curve_is_lasso_cvs(shape, layout):
    X, y, folds = table(*SHAPES[shape])
    values = np.geomspace(10, 0.1, 25)
    path = penalty_path(LAYOUTS[layout](X), y, values=values, folds=folds, standardize=False)
    theirs = LassoCV(alphas=values / 2, cv=PredefinedSplit(folds), tol=1e-12, max_iter=10**5)
    theirs.fit(X, y)
    np.testing.assert_allclose(path.cv_loss, theirs.mse_path_.mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(path.cv_error, theirs.mse_path_.std(axis=1, ddof=1) / 5**0.5, 1e-5)
    np.testing.assert_allclose(path.best.coef, theirs.coef_, atol=1e-6)
    assert (path.best.l1, path.best.converged) == (2 * theirs.alpha_, True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_curve_is_ridge_cvs(shape, fit_intercept):
    """RidgeCV keeps its curve only when it leaves out one row at a time."""
    X, y, _ = table(*SHAPES[shape])
    values, n = np.geomspace(100, 1e-3, 12), len(y)
    options = {"penalty": "l2", "standardize": False, "fit_intercept": fit_intercept}
    path = penalty_path(X, y, values=values, folds=n, **options)
    theirs = RidgeCV(values * (n - 1), fit_intercept=fit_intercept, store_cv_results=True).fit(X, y)
    np.testing.assert_allclose(path.cv_loss, theirs.cv_results_.mean(axis=0), rtol=1e-7)
    np.testing.assert_allclose(path.coefs[path.cv_loss.argmin()], path.best.coef, atol=1e-8)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_curve_is_logistic_regression_cvs(n_classes):
    X, y, folds = table(500, 6)
    y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
    path = penalty_path(X, y, loss="logistic", penalty="l2", folds=folds, standardize=False)
    theirs = LogisticRegressionCV(
        alphas=2 * 400 * path.values,
        cv=PredefinedSplit(folds),
        scoring="neg_log_loss",
        solver="newton-cholesky",
        tol=1e-12,
    ).fit(X, y)
    np.testing.assert_allclose(path.cv_loss, -theirs.scores_[:, 0].mean(axis=0), rtol=3e-6)
    np.testing.assert_allclose(path.coefs[path.cv_loss.argmin()], path.best.coef, atol=1e-4)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("loss", shop()[1])
def test_every_loss_with_weights_and_an_offset(loss, penalty):
    frame, targets = shop(300)
    X, y, rng = pd.get_dummies(frame).to_numpy(float), targets[loss], np.random.default_rng(0)
    weights, folds = rng.integers(4, size=300) * 2.5, rng.integers(3, size=300)
    offset = rng.normal(0, 0.2, (300, 3) if loss == "softmax" else 300)
    options = {"loss": loss, "sample_weight": weights, "offset": offset, "folds": folds}
    path = penalty_path(X, y, penalty=penalty, values=np.geomspace(0.1, 1e-3, 6), **options)
    if loss != "median":  # whose optimum need not be unique
        curve = by_hand(X, y, path, folds, weights, offset, loss=path.best.loss_function)
        np.testing.assert_allclose(path.cv_loss, curve, rtol=1e-5)
    again = {penalty: getattr(path.best, penalty), "standardize": True, "folds": 5}
    again["loss"] = path.best.loss_function
    assert solve(X, y, **options | again).loss == pytest.approx(path.best.loss, rel=1e-3)


@pytest.mark.parametrize("shape", ["tall", "wide"])
@pytest.mark.parametrize(
    "options",
    [
        {"l2": 0.3},
        {"lower": 0},
        {"fit_intercept": False},
        {"penalty": "l2", "l1": 0.2},
        {"penalty": "l2", "upper": 1},
    ],
    ids=str,
)
def test_beside_other_options(shape, options):
    X, y, folds = table(*SHAPES[shape])
    weights = np.arange(len(y)) % 3
    given = {"values": [3, 1, 0.3], "folds": folds, "sample_weight": weights, "standardize": False}
    path = penalty_path(X, y, **given, **options)
    rest = {key: value for key, value in options.items() if key != "penalty"}
    np.testing.assert_allclose(path.cv_loss, by_hand(X, y, path, folds, weights, **rest), 1e-4)


@pytest.mark.parametrize("shape", ["tall", "wide"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_several_targets_share_a_penalty(shape, penalty):
    X, y, folds = table(*SHAPES[shape])
    Y = np.c_[y, X[:, 5] - y]
    path = penalty_path(X, Y, penalty=penalty, values=[3, 1, 0.3], folds=folds)
    assert (path.coefs.shape, path.intercepts.shape) == ((3, X.shape[1], 2), (3, 2))
    np.testing.assert_allclose(path.cv_loss, by_hand(X, Y, path, folds), 1e-4)


@given(st.integers(0, 10**6), st.integers(3, 30), st.integers(1, 60), st.booleans())
def test_every_point_of_a_lasso_path_is_optimal(seed, n, d, fit_intercept):
    """On small whole numbers, which give ties, twins, constants and exact fits."""
    rng = np.random.default_rng(seed)
    X, y = rng.integers(2 + seed % 3, size=(n, d)) * 1.0, rng.integers(4, size=n) * 1.0
    options = {"standardize": False, "fit_intercept": fit_intercept}
    path = penalty_path(X, y, values=20, folds=None, **options)
    assert not path.coefs[0].any()
    for l1, coef, intercept in zip(path.values, path.coefs, path.intercepts, strict=True):
        errors = X @ coef + intercept - y
        pulls = 2 * X.T @ errors / n
        assert (np.abs(pulls) <= l1 + 1e-7).all()
        np.testing.assert_allclose(pulls[coef != 0], -l1 * np.sign(coef[coef != 0]), atol=1e-7)
        assert abs(errors.mean() if fit_intercept else intercept) < 1e-9


@pytest.mark.parametrize("options", [{}, {"l2": 1e-3, "fit_intercept": False}], ids=str)
@pytest.mark.parametrize("most_sweeps", [3000, 2])
def test_a_lasso_on_many_sparse_rows(monkeypatch, options, most_sweeps):
    monkeypatch.setattr(sparse_lasso, "_MOST_SWEEPS", most_sweeps)
    (X, y), folds = scattered(1200, 1500, 0.01), np.arange(1200) % 3
    y, weights = y - 99, np.arange(1200) % 4
    given = {"values": [0.05, 0.02, 0.01], "folds": folds, "sample_weight": weights}
    path = penalty_path(X, y, **given, **options)
    np.testing.assert_allclose(path.cv_loss, by_hand(X, y, path, folds, weights, **options), 1e-5)
    np.testing.assert_allclose(path.coefs[path.cv_loss.argmin()], path.best.coef, atol=1e-3)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_solve_makes_the_paths_choice_without_its_costly_end(loss):
    X, y, _ = table(60, 700)
    y = y if loss == "squared" else y > y.mean()
    penalty = "l1" if loss == "squared" else "l2"
    fits = (
        solve(X, y, loss=loss, **{penalty: "cv"}),
        penalty_path(X, y, loss=loss, penalty=penalty).best,
    )
    assert len({getattr(fit, penalty) for fit in fits}) == 1


@pytest.mark.parametrize("limit", ["_SPARE_COLUMNS", "MOST_ACTIVE"])
def test_a_wide_lasso_recovers_from_too_few_columns(monkeypatch, limit):
    X, y, folds = table(*SHAPES["wide"])
    path = penalty_path(X, y, values=30, folds=folds)
    monkeypatch.setattr(wide, limit, 2)
    np.testing.assert_allclose(
        penalty_path(X, y, values=30, folds=folds).cv_loss, path.cv_loss, 1e-5
    )


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_every_store_gives_one_curve(store, loss, penalty):  # noqa: F811
    frame, targets = shop()
    frame = frame.assign(y=targets[loss], w=np.arange(600) % 3, part=list("uvw") * 200)
    frame = frame.assign(part=np.random.default_rng(0).permutation(frame["part"]))
    frame.loc[::50, "rate"] = np.nan
    options = {"loss": loss, "penalty": penalty, "values": [0.1, 0.01, 0.001], "sample_weight": "w"}
    path = penalty_path(store(frame), "y", folds="part", **options)
    plain = penalty_path(frame.drop(columns="part"), "y", folds=list(frame["part"]), **options)
    np.testing.assert_allclose(path.cv_loss, plain.cv_loss, rtol=1e-4)
    assert path.feature_names == plain.feature_names
    assert dict(zip(path.feature_names, path.units == 1, strict=True)) == {
        name: name not in ("area", "rate") for name in path.feature_names
    }


def test_drawn_folds_are_seeded_on_every_store(store):  # noqa: F811
    frame, targets = shop()
    X = store(frame.assign(y=targets["squared"]))
    first, again, other = (penalty_path(X, "y", seed=seed).cv_loss[:100] for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()
    np.testing.assert_allclose(first, penalty_path(frame, targets["squared"]).cv_loss[:100], 0.03)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_lasso_keeps_to_the_rarer_of_two_levels(loss):
    frame, targets = shop()
    frame["town"] = np.where(frame["town"] == "d", "rare", "common")
    path = penalty_path(frame, targets[loss], loss=loss)
    assert path.feature_names[1] == "town=common"
    assert not path.coefs[:, 1].any()
    assert path.coefs[-1, 2] > 0
    np.testing.assert_allclose(path.coefs[path.cv_loss.argmin()], path.best.coef, 1e-3, 1e-6)


def test_a_small_file_has_the_frames_folds(tmp_path):
    frame, targets = shop()
    (frame := frame.assign(y=targets["logistic"])).to_csv(tmp_path / "t.csv", index=False)
    fits = (solve(X, "y", loss="logistic", l2="cv") for X in (frame, fastgd.scan(tmp_path)))
    assert next(fits).l2 == pytest.approx(next(fits).l2)


def test_a_libsvm_file_counts_as_sparse(tmp_path):
    X, y, _ = table(50, 4)
    dump_svmlight_file(X, y, str(tmp_path / "t.svm"))
    fit = solve(fastgd.scan(tmp_path / "t.svm"), l1="cv")
    assert (fit.standardize, fit.l1) == (
        False,
        pytest.approx(solve(sparse.csr_array(X), y, l1="cv").l1),
    )


def test_dask_arrays_and_folds_of_dates():
    X, y, folds = table(200, 5)
    days = np.datetime64("2024-01-01") + folds
    path = penalty_path(da.from_array(X, 70), y, folds=days)
    np.testing.assert_allclose(path.cv_loss, penalty_path(X, y, folds=days).cv_loss)
    np.testing.assert_allclose(path.cv_loss, penalty_path(X, y, folds=folds * 1e6).cv_loss)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_least_squares_reads_a_file_once(tmp_path, file_passes, penalty):  # noqa: F811
    X, y, _ = table(2000, 12)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(tmp_path / "t.parquet")
    assert solve(fastgd.scan(tmp_path, "y"), **{penalty: "cv"}).converged
    assert len(file_passes) == 1


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_the_choice_ignores_units(loss, penalty):
    X, y, _ = table(300, 8)
    y, scale = y if loss == "squared" else y > y.mean(), 10.0 ** np.linspace(-6, 6, 8)
    plain, scaled = (solve(each, y, loss=loss, **{penalty: "cv"}) for each in (X, (X + 50) * scale))
    assert getattr(scaled, penalty) == pytest.approx(getattr(plain, penalty))
    np.testing.assert_allclose(scaled.coef * scale, plain.coef, atol=1e-5)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_an_effect_between_two_timestamps_is_found(penalty):
    X, easy, _ = hard.trips(rng := np.random.default_rng(0), 1000)
    y = 10 * easy[:, 1] + rng.standard_normal(1000)
    assert solve(X, y, **{penalty: "cv"}).loss < 1.2


def test_the_range_is_extended_while_its_edge_wins(recwarn):
    X, _, _ = table(200, 5)
    path = penalty_path(X, X @ np.arange(5.0), penalty="l2")
    assert len(path.values) > 100
    assert (np.diff(path.values) < 0).all()
    assert path.best.loss < 1e-9
    noise = np.random.default_rng(2).standard_normal(200)
    for penalty in ("l1", "l2"):
        assert np.abs(solve(X, noise, **{penalty: "cv"}).coef).max() < 0.1
    assert not recwarn


def test_a_warning_at_the_edge_of_given_values():
    with pytest.warns(UserWarning, match="the best l2, 10, is the least that was tried"):
        penalty_path(*raw(), penalty="l2", values=[10, 100])


def test_no_folds_gives_only_the_path():
    X, y = scattered(300, 40, 0.2)
    path = penalty_path(X, y, values=[0.01, 0, 0.1], folds=None)
    assert (path.cv_loss, path.cv_error, path.best) == (None, None, None)
    assert (path.values.tolist(), set(path.units)) == ([0.1, 0.01, 0], {1})
    for l1, *point in zip(path.values, path.coefs, path.intercepts, strict=True):
        fit = solve(X, y, l1=l1)
        least = objective(X, y, fit.coef, fit.intercept, l1=l1)
        assert objective(X, y, *point, l1=l1) == pytest.approx(least)
    assert repr(pickle.loads(pickle.dumps(path))) == "PenaltyPath: 3 values of l1, from 0.1 to 0"


@pytest.mark.parametrize("shape", ["tall", "wide"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_column_can_be_spared(shape, penalty):
    X, y, _ = table(*SHAPES[shape])
    path = penalty_path(X, y, penalty=penalty, values=8, folds=None, **{penalty: {4: 0}})
    assert path.coefs[0, 4] == pytest.approx(solve(X[:, 4], y).coef[0], rel=0.2)
    assert np.abs(np.delete(path.coefs[0], 4)).max() < 0.05


def test_the_last_fit_is_by_the_method_asked_for():
    X, y = raw()
    fit = solve(X, y, l2="cv", method="stochastic", record_path=True)
    assert (fit.l2, fit.converged) == (solve(X, y, l2="cv").l2, True)
    assert not fit.path[0].any()
    assert "on standardised columns" in repr(fit)


def test_folds_keep_the_shares_of_classes():
    classes = np.repeat([0, 1, 2], [490, 10, 1])
    folds = fold_keys.stratified(classes, 5, [0])
    assert [np.bincount(folds[classes == c]).tolist() for c in (0, 1)] == [[98] * 5, [2] * 5]
    X = np.random.default_rng(0).standard_normal((501, 2))
    assert solve(X, classes, loss="logistic", l2="cv").converged


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_no_fold_copies_x(loss):
    X, y, _ = table(40_000, 100)
    options = {"loss": loss, "penalty": "l2", "values": [1, 0.1]}
    penalty_path(X, y > 4, **options)
    tracemalloc.start()
    penalty_path(X, y > 4, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("shape", ["tall", "wide"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_folds_that_would_fill_memory_go_one_by_one(monkeypatch, shape, penalty):
    X, y, folds = table(*SHAPES[shape])
    options = {"penalty": penalty, "values": [3, 1, 0.3], "folds": folds}
    quick = penalty_path(X, y, **options)
    monkeypatch.setattr(search, "_MOST_VALUES", 0)
    for name in ("LassoByMoments", "RidgeByMoments", "RidgeByRows", "WideLasso", "WideRidge"):
        monkeypatch.delattr(search, name)
    np.testing.assert_allclose(penalty_path(X, y, **options).cv_loss, quick.cv_loss, 1e-4)


def test_threads_change_no_bit():
    X, y, _ = table(100, 3000)
    for penalty in ("l1", "l2"):
        one, two = (penalty_path(X, y, penalty=penalty, values=20, n_threads=n) for n in (1, 2))
        assert (one.coefs.tobytes(), one.cv_loss.tobytes()) == (
            two.coefs.tobytes(),
            two.cv_loss.tobytes(),
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1": "cv", "l2": "cv"}, "only one of l1 and l2"),
        ({"l1": "CV"}, 'or "cv"'),
        ({"l1": "cv", "folds": None}, "needs folds"),
        ({"l1": "cv", "folds": 1}, "2 or more"),
        ({"l1": "cv", "folds": 21}, "needs as many rows"),
        ({"l1": "cv", "folds": 10**6}, "at most 1,000"),
        ({"l1": "cv", "folds": [1, 2]}, "a label for each of X's 20 rows"),
        ({"l1": "cv", "folds": np.ones(20)}, "at least two folds"),
        ({"l1": "cv", "folds": [0, 1, np.nan, 1] * 5}, "folds is missing at row 2"),
        ({"l1": "cv", "folds": "part"}, "X is not a table"),
        ({"l1": "cv", "validation": 0.2}, "choose it first"),
        ({"folds": np.arange(20)}, "folds is for cross-validation"),
        ({"l2": "cv", "loss": "logistic", "folds": np.arange(20) % 2}, "class 0 are in one fold"),
        ({"standardize": "yes"}, "True or False"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        solve(table(20, 3)[0], np.arange(20) % 2, **options)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_nan_is_located(shape, loss, convert):
    X, y, _ = table(*SHAPES[shape])
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match="row 7, column 2"):
        solve(convert(X), y > 4, loss=loss, l1="cv")


def test_refusals_of_penalty_path():
    X, y = raw()
    for options, message in [
        ({"penalty": "l0"}, "penalty must be"),
        ({"values": [1, -1]}, "zero or more"),
        ({"values": 10**7}, "limited to 10,000"),
        ({"l1": 0.1}, "the path's own penalty"),
    ]:
        with pytest.raises(ValueError, match=message):
            penalty_path(X, y, **options)
    with pytest.raises(ValueError, match="more than 1,000 different"):
        penalty_path(*raw(1001), folds=np.arange(1001))
    with pytest.raises(TypeError, match="'alpha'"):
        penalty_path(X, y, alpha=1)


@pytest.mark.parametrize(("n", "d"), [(60, 400), (330, 280), (900, 260)])
@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        ("squared", "l1"),
        ("squared", "l2"),
        ("logistic", "l1"),
        ("logistic", "l2"),
        ("softmax", "l2"),
        ("poisson", "l2"),
    ],
)
def test_hundreds_of_columns_and_few_more_rows(loss, penalty, n, d):
    rng = np.random.default_rng(0)
    X, folds = rng.standard_normal((n, d)) + 2, np.arange(n) % 3
    scores = X[:, :3] @ [1, -1, 0.5] + rng.standard_normal(n) - 1
    classes = {"logistic": [0], "softmax": [-1, 1]}
    y = np.digitize(scores, classes[loss]) if loss in classes else rng.poisson(np.exp(scores / 2))
    options = {"loss": loss.replace("softmax", "logistic")}
    weights, values = 1 + np.arange(n) % 4, np.geomspace(0.3, 0.04, 6)
    path = penalty_path(
        X, y, penalty=penalty, values=values, folds=folds, sample_weight=weights, **options
    )
    curve = by_hand(X, y, path, folds, weights, **options)
    np.testing.assert_allclose(path.cv_loss, curve, rtol=1e-3)
    assert path.best.converged
    np.testing.assert_allclose(path.coefs[path.cv_loss.argmin()], path.best.coef, atol=1e-3)


@pytest.mark.parametrize(("n", "d"), [(60, 400), (330, 280)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_ridge_on_repeated_rows_down_to_next_to_no_penalty(n, d, fit_intercept):
    X, y, folds = table(n, d)
    X[-10:], Y = X[:10], np.c_[y, X[:, 5] - y]
    weights, options = np.arange(n) % 3, {"fit_intercept": fit_intercept}
    given = {"values": np.geomspace(10, 1e-9, 6), "folds": folds, "sample_weight": weights}
    path = penalty_path(X, Y, penalty="l2", **given, **options)
    np.testing.assert_allclose(path.cv_loss, by_hand(X, Y, path, folds, weights, **options), 1e-4)


@pytest.mark.parametrize("n_varying", [0, 1])
def test_ridge_on_constant_columns(n_varying):
    X, y, folds = table(30, 3)
    X[:, n_varying:] = 7
    path = penalty_path(X, y, penalty="l2", values=[0.5], folds=folds, standardize=False)
    np.testing.assert_allclose(path.cv_loss, by_hand(X, y, path, folds), 1e-9)


def test_a_class_of_one_row_in_a_wide_table_is_never_held_out():
    X, y, _ = table(60, 400)
    labels = np.append(2, y[1:] > np.median(y))
    path = penalty_path(X, labels, loss="logistic", penalty="l2", values=[10, 1, 0.1])
    assert (path.cv_loss < 1).all()
    assert path.best.coef.shape == (400, 3)
