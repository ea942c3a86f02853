"""Scores and other measures, and starting from an earlier fit."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fastgd
from fastgd import solve
from fastgd.api import measures, scoring
from tests.problems import raw
from tests.stores import shop, store  # noqa: F401

POWERS = {"poisson": 1, "gamma": 2, "tweedie:1.5": 1.5}


def by_scikit_learn(fit, loss, X, y, weights):
    predicted, w = fit.predict(X), {"sample_weight": weights}
    if loss in ("logistic", "softmax"):
        p = fit.predict_proba(X)
        ranks = p[:, 1] if loss == "logistic" else p
        return {
            "log_loss": metrics.log_loss(y, p, **w),
            "accuracy": metrics.accuracy_score(y, predicted, **w),
            "unknown_labels": 0,
            "auc": metrics.roc_auc_score(y, ranks, multi_class="ovr", **w),
        }
    if loss in POWERS:
        return {
            "deviance": metrics.mean_tweedie_deviance(y, predicted, power=POWERS[loss], **w),
            "d2": metrics.d2_tweedie_score(y, predicted, power=POWERS[loss], **w),
        }
    if loss == "median":
        return {
            "pinball_loss": metrics.mean_pinball_loss(y, predicted, **w),
            "d2": metrics.d2_pinball_score(y, predicted, **w),
        }
    return {
        "rmse": metrics.root_mean_squared_error(y, predicted, **w),
        "mae": metrics.mean_absolute_error(y, predicted, **w),
        "r2": metrics.r2_score(y, predicted, **w),
    }


@pytest.mark.parametrize("loss", shop()[1])
def test_measures_on_every_store(store, loss):  # noqa: F811
    (frame, targets), (new, answers), weights = shop(), shop(seed=1), np.arange(600.0) % 3
    fit = solve(frame.assign(y=targets[loss]), "y", loss=loss)
    new.loc[::9, "area"], new.loc[::11, "town"] = np.nan, "unseen"
    expected = by_scikit_learn(fit, loss, new[1:], answers[loss][1:], weights[1:])
    X = store(new.assign(y=pd.Series(answers[loss])[1:], w=weights))
    found = fit.evaluate(X, sample_weight="w")
    assert found == pytest.approx(expected | {"rows": 599, "rows_left_out": 1})
    assert fit.score(X, "y", "w") == found[scoring.score_name(fit.loss_function)]


def test_dask_arrays():
    X, y = raw()
    fit = solve(X, y)
    assert fit.evaluate(da.from_array(X, 130), y) == pytest.approx(fit.evaluate(X, y))


@pytest.mark.parametrize("loss", ["logistic", "softmax", "gamma", "median"])
def test_many_rows_share_bins(monkeypatch, loss):
    frame, targets = shop(40_000)
    fit = solve(frame, targets[loss], loss=loss)
    exact = fit.evaluate(frame, targets[loss])
    monkeypatch.setattr(measures, "MOST_BINS", 6000)
    binned = fit.evaluate(frame, targets[loss])
    assert binned != exact
    assert binned == pytest.approx(exact, abs=1e-4)


def test_a_histogram_stays_small_and_in_order():
    histogram, rng = measures.Histogram(100, 2), np.random.default_rng(0)
    for values in rng.standard_normal((50, 70)):
        histogram.add(values, np.array([np.ones(70), values]))
    counts, sums = histogram.bins()
    assert (counts.sum(), len(counts) <= 100) == (3500, True)
    assert (np.diff(sums / counts) > 0).all()


def test_a_class_that_was_never_fitted_is_a_miss():
    fit = solve([0, 1, 2, 3], list("abab"), loss="logistic")
    found = fit.evaluate([0, 3, 3], list("abc"))
    assert (found["accuracy"], found["log_loss"]) == (pytest.approx(2 / 3), np.inf)
    assert found["unknown_labels"] == 1
    assert np.isnan(fit.evaluate([0, 3], list("aa"))["auc"])


def test_files_as_they_are_saved(tmp_path):
    fit, path = solve(pd.DataFrame({"x": [0, 1, 2], "y": [1.0, 3, 5]}), "y"), tmp_path / "t.csv"
    path.write_text("name;x;y\na;0;1,5\n\nb;1;2,5\nc;2;NA\nd;3;7,5\nTotal;6;11,5\n")
    assert fit.evaluate(fastgd.scan(path))["rmse"] == pytest.approx(0.5)
    for text, message in [
        ("x,y\n0,1\n1,\n2,many\n", "row 2.*'many'"),
        ("x,z\n0,1\n", "no column 'y'"),
        ("x,y\n0,NA\n", "no rows to score"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            fit.score(fastgd.scan(path))


@pytest.mark.parametrize("loss", shop()[1])
def test_a_printed_fit_shows_its_score(store, loss):  # noqa: F811
    frame, targets = shop()
    frame = frame.assign(y=targets[loss], w=np.arange(600) % 3)
    fit = solve(store(frame), "y", loss=loss, sample_weight="w")
    name = {"r2": "R²", "d2": "D²"}.get(fit.training_score["name"], "accuracy")
    assert f"{name} {fit.score(frame, sample_weight='w'):.6f}" in repr(fit)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_on_a_large_table_it_is_an_estimate(monkeypatch, loss):
    monkeypatch.setattr(scoring, "_EXACT_VALUES", 1000)
    frame, targets = shop(60_000)
    fit = solve(frame, targets[loss], loss=loss)
    assert f"about {fit.training_score['value']:.2f}" in repr(fit)
    assert fit.training_score["value"] == pytest.approx(fit.score(frame, targets[loss]), abs=0.03)


def start_of(frame, y, earlier, **options):
    options |= {"learning_rate": 1e-300, "n_epochs": 1, "tol": None}
    return solve(frame, y, init=earlier, **options)


@pytest.mark.parametrize("loss", ["squared", "softmax"])
def test_init_goes_by_name(loss):
    frame, targets = shop()
    earlier = solve(frame, targets[loss], loss=loss)
    new = frame.assign(town=frame["town"].replace("a", "z"), extra=np.arange(600.0))
    start = start_of(new[["extra", "town", "area"]], targets[loss], earlier, loss=loss)
    expected = earlier.decision_function(new.assign(rate=np.nan))
    np.testing.assert_allclose(start.decision_function(new), expected, atol=1e-9)


def test_init_matches_classes_and_refuses_a_stranger():
    frame, targets = shop()
    earlier = solve(frame, y := targets["softmax"], loss="logistic")
    start = start_of(frame, np.where(np.arange(600) < 50, -1, y), earlier, loss="logistic")
    np.testing.assert_allclose(start.coef[:, 1:], earlier.coef)
    with pytest.raises(ValueError, match="fitted on other columns"):
        solve(frame.add_prefix("new "), y, loss="logistic", init=earlier)
