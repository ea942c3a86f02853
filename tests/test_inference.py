import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from threadpoolctl import threadpool_limits

import fastgd
from fastgd import solve
from fastgd.solvers import glances, local_hessian
from fastgd.solvers.inference import absorbed
from tests import hard_tables as hard
from tests.problems import raw
from tests.stores import file_passes, shop, store  # noqa: F401

KINDS = ["classic", "robust"]
FAMILIES = {
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie:1.5": sm.families.Tweedie(var_power=1.5),
}
LOSSES = ["squared", "softmax", *FAMILIES]


def design(frame):
    """In fastgd's order of terms."""
    parts = [pd.get_dummies(frame[[name]], drop_first=True, dtype=float) for name in frame]
    return np.column_stack([np.ones(len(frame)), *parts])


@threadpool_limits.wrap(1)
def by_statsmodels(X, y, loss, kind, weights=None, offset=None):
    """Estimates and errors. It is given columns of even size, which it needs."""
    scale, y = np.sqrt((X**2).mean(axis=0)), y == "yes" if y.dtype.kind in "OU" else y
    Z, options = X / scale, {"cov_type": "HC1"} if kind == "robust" else {}
    if loss == "squared":
        fit = sm.WLS(y - (0 if offset is None else offset), Z, 1 if weights is None else weights)
        fit = fit.fit(**options)
        return fit.params / scale, fit.bse / scale
    if loss == "softmax":
        fit = sm.MNLogit(y, Z).fit(disp=False, tol=1e-12, **options)
    else:
        model = sm.GLM(y * 1.0, Z, FAMILIES[loss], offset, var_weights=weights)
        fit = model.fit(tol=1e-9, tol_criterion="params", **options)
    # Outside least squares, its "HC1" lacks the factor that sets HC1 apart from HC0.
    factor = np.sqrt(len(y) / (len(y) - fit.params.size)) if kind == "robust" else 1
    return (fit.params.T / scale).T, (fit.bse.T / scale).T * factor


def assert_agrees(summary, expected, terms=slice(None)):
    estimate, error = (each[terms] for each in expected)
    np.testing.assert_allclose(summary.std_error[terms], error, rtol=1e-6)
    np.testing.assert_allclose(summary.estimate[terms] / error, estimate / error, 1e-6, 1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_and_store(store, loss, kind):  # noqa: F811
    frame, targets = shop()
    fit = solve(store(frame.assign(y=targets[loss])), "y", loss=loss, inference=kind)
    assert fit.summary().names == ("intercept", "area", "town=b", "town=c", "town=d", "rate")
    assert_agrees(fit.summary(), by_statsmodels(design(frame), targets[loss], loss, kind))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", ["squared", *FAMILIES])
def test_weights_and_an_offset(store, loss, kind):  # noqa: F811
    (frame, targets), weights, offset = shop(), np.arange(600) % 4 * 7.0, np.sin(np.arange(600))
    X, used = store(frame.assign(y=targets[loss], w=weights, o=offset)), weights > 0
    fit = solve(X, "y", loss=loss, sample_weight="w", offset="o", inference=kind)
    rows = design(frame)[used], targets[loss][used], loss, kind, weights[used], offset[used]
    assert_agrees(fit.summary(), by_statsmodels(*rows))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", LOSSES)
def test_a_table_that_is_sampled(loss, kind):
    frame, targets = shop(60_000)
    X = np.c_[design(frame), np.random.default_rng(1).standard_normal((60_000, 14))]
    fit = solve(X[:, 1:], targets[loss], loss=loss, inference=kind)
    assert_agrees(fit.summary(), by_statsmodels(X, targets[loss], loss, kind))
    assert fit.loss == pytest.approx(solve(X[:, 1:], targets[loss], loss=loss).loss)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", KINDS)
def test_the_whole_table(convert, kind):
    X, y, weights = *raw(30, 3), np.arange(1.0, 31)
    fit = solve(convert(X), y, sample_weight=weights, inference=kind)
    theirs = sm.WLS(y, sm.add_constant(X), weights)
    ours, theirs = fit.summary(), theirs.fit(cov_type="HC1" if kind == "robust" else "nonrobust")
    np.testing.assert_allclose(
        [ours.estimate, ours.statistic, ours.p_value, ours.low, ours.high],
        [theirs.params, theirs.tvalues, theirs.pvalues, *theirs.conf_int().T],
        rtol=1e-6,
    )
    assert ours.estimate.tolist() == [fit.intercept, *fit.coef]


def test_longleys_certified_deviations(shared):
    with np.load(shared("nist/Longley.npz")[0]) as table:
        errors = solve(table["X"], table["y"], inference="classic").summary().std_error
    by_nist = [890420.3836, 84.91492577, 0.03349100777, 0.4883996817, 0.2142741632, 0.2260732001]
    np.testing.assert_allclose(errors, [*by_nist, 455.4784991], rtol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_nearly_collinear_timestamps(loss, kind):
    X, easy, turn = hard.quick_trips(rng := np.random.default_rng(0), 500)
    y = easy[:, 1] + rng.logistic(size=500)
    y = y if loss == "squared" else y > 1
    ours, theirs = (solve(each, y, loss=loss, inference=kind).summary() for each in (X, easy))
    assert ours.std_error[2] == pytest.approx(theirs.std_error[2] * turn[1, 1], rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_no_intercept_and_several_targets(kind):
    frame, targets = shop()
    frame["day"], Y = list("xyz") * 200, np.c_[targets["squared"], targets["gamma"]]
    summary = solve(frame, Y, fit_intercept=False, inference=kind).summary()
    assert summary.names == ("area", *(f"town={c}" for c in "abcd"), "rate", "day=y", "day=z")
    X = np.insert(design(frame)[:, 1:], 1, frame["town"] == "a", axis=1)
    expected = [by_statsmodels(X, y, "squared", kind) for y in Y.T]
    assert_agrees(summary, np.transpose(expected, (1, 2, 0)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", ["squared", "poisson", "softmax"])
def test_collinear_columns_are_marked(loss, kind):
    frame, targets = shop()
    fit = solve(
        frame.assign(feet=frame["area"] * 10.75, zero=0.0), targets[loss], loss=loss, inference=kind
    )
    summary, marked = fit.summary(), [1, 6, 7]
    assert (summary.marks[marked] == "collinear").all()
    for values in (summary.estimate, summary.std_error, summary.p_value, summary.low):
        assert np.isnan(values[marked]).all()
    assert_agrees(summary, by_statsmodels(design(frame), targets[loss], loss, kind), [0, 2, 3, 5])
    assert "collinear: other columns" in repr(summary)


def test_a_constant_column_takes_the_intercept_with_it():
    X, y = raw(50, 2)
    marks = solve(sm.add_constant(X), y, inference="classic").summary().marks
    assert marks.tolist() == ["collinear", "collinear", "", ""]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize(("town", "marked"), [("c", [3]), ("a", [0, 2, 3, 4])])
def test_separated_columns_are_marked(loss, kind, town, marked):
    frame, _ = shop()
    rest = (frame["town"] != town).to_numpy()
    y = np.minimum(shop()[1]["poisson"], 1 if loss == "logistic" else 99) * rest
    with pytest.warns(fastgd.SeparationWarning):
        summary = solve(frame, y, loss=loss, inference=kind).summary()
    assert np.flatnonzero(summary.marks == "separated").tolist() == marked
    assert np.isnan(summary.std_error).sum() == len(marked)
    errors = by_statsmodels(design(frame[rest]), y[rest], loss, kind)[1]
    np.testing.assert_allclose(summary.std_error[[1, -1]], errors[[1, -1]], rtol=1e-6)


def test_complete_separation_marks_everything():
    with pytest.warns(fastgd.SeparationWarning):
        fit = solve(np.arange(10.0), np.arange(10) > 4, loss="logistic", inference="robust")
    assert fit.summary().marks.tolist() == ["separated"] * 2


def panel(loss):
    (frame, targets), rng = shop(3000), np.random.default_rng(1)
    firm = rng.integers(60, size=3000)
    frame = frame.assign(firm=firm.astype(str), week=rng.integers(30, size=3000).astype(str))
    return frame.assign(rate=frame["rate"] + 1e-4 * firm), targets[loss], firm


@pytest.fixture
def many_levels(monkeypatch):
    """Firms and weeks count as too many to factor."""
    monkeypatch.setattr(local_hessian, "MAX_MOMENT_ORDER", 50)
    monkeypatch.setattr(absorbed, "_KEPT_LEVELS", 10)


@pytest.mark.usefixtures("many_levels")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", ["squared", *FAMILIES])
def test_absorbed_levels(loss, kind):
    frame, y, firm = panel(loss)
    summary = solve(frame.assign(founded=1900.0 + firm), y, loss=loss, inference=kind).summary()
    assert summary.marks.tolist() == ["absorbed", *[""] * 5, "collinear"]
    assert_agrees(summary, by_statsmodels(design(frame), y, loss, kind), slice(1, 6))
    assert "the levels of firm, week" in repr(summary)


@pytest.mark.usefixtures("many_levels")
@pytest.mark.filterwarnings("ignore::fastgd.SeparationWarning")
def test_absorbed_levels_that_are_separated(store):  # noqa: F811
    frame, y, firm = panel("poisson")
    rest = (firm > 3) & (frame["town"] != "c").to_numpy()
    frame = frame.assign(firm="f" + frame["firm"], week="w" + frame["week"])
    summary = solve(
        store(frame.assign(y=y * rest)), "y", loss="poisson", inference="robust"
    ).summary()
    assert summary.marks.tolist() == ["absorbed", "", "", "separated", "", ""]
    errors = by_statsmodels(design(frame[rest]), y[rest], "poisson", "robust")[1]
    np.testing.assert_allclose(summary.std_error[[1, 2, 4, 5]], errors[1:5], rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", LOSSES)
def test_it_takes_at_most_one_more_pass(tmp_path, monkeypatch, file_passes, loss, kind):  # noqa: F811
    monkeypatch.setattr(glances, "MOST_SAMPLED_VALUES", 120_000)
    frame, targets = shop(30_000)
    frame.assign(y=targets[loss]).to_parquet(tmp_path / "t.parquet")
    solve(fastgd.scan(tmp_path, "y"), loss=loss)
    n_plain = len(file_passes)
    solve(fastgd.scan(tmp_path, "y"), loss=loss, inference=kind)
    assert len(file_passes) - 2 * n_plain <= (loss != "squared" or kind == "robust")


def test_it_is_saved_and_shown(tmp_path):
    frame, targets = shop()
    frame = frame.assign(**{"<b>": frame["area"]})
    fit = solve(frame, targets["softmax"], loss="logistic", inference="robust")
    fit.save(tmp_path / "model.json")
    assert "NaN" not in (tmp_path / "model.json").read_text()
    for other in (fastgd.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert other.summary().as_dict() == fit.summary().as_dict()
    text, html = repr(fit.summary()), fit.summary()._repr_html_()
    assert all(part in text for part in ("600 rows", "HC1", "class 2", "against: town=a"))
    assert "&lt;b&gt;" in html
    assert "<b>" not in html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l2": 0.1}, "cannot be had with l1, l2"),
        ({"l1": "cv"}, "cannot be had with l1, l2"),
        ({"lower": {0: 0}}, "lower or upper"),
        ({"loss": "median"}, "is for the squared"),
        ({"method": "stochastic"}, "needs the optimum"),
        ({"learning_rate": 1e-14, "n_epochs": 2}, "did not converge in 2 epochs"),
        ({"sample_weight": np.arange(500) < 7}, "7 rows are fitted with 7"),
        ({"inference": "HC3"}, "inference must be one of"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        solve(*raw(), **{"inference": "classic"} | options)


def test_too_many_columns_and_no_inference_are_refused():
    with pytest.raises(ValueError, match="limited to 4,096 coefficients"):
        solve(sparse.eye_array(5000), np.ones(5000), inference="classic")
    with pytest.raises(ValueError, match='pass inference="classic"'):
        solve(*raw()).summary()
