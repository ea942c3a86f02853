"""What a `Fit` does with labels, links and offsets, from every source and the command line."""

import json
import pickle
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics

import fastgd
from fastgd import losses
from fastgd.cli.main import main
from fastgd.sources import files
from fastgd.tables.delimited import DelimitedFile

_rng = np.random.default_rng(0)
X = _rng.standard_normal((600, 2)) * [1, 50]
SIGNAL = X @ [1, 0.02]
TWO, THREE = (np.digitize(SIGNAL + _rng.logistic(size=600), cuts) for cuts in ([0], [-1, 1]))
EXPOSURE = _rng.uniform(0.1, 3, 600)
CLAIMS = _rng.poisson(EXPOSURE * np.exp(SIGNAL / 2))
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1]})


@pytest.mark.parametrize(
    "wrap", [np.array, list, pd.Series, pd.Categorical, pl.Series, lambda y: np.array(y)[:, None]]
)
@pytest.mark.parametrize(
    "labels", [[False, True], [-1, 1], [1.0, 2.0], ["no", "yes"], ["b", "c", "d"], [0, 5, 10**12]]
)
def test_labels_of_any_type(labels, wrap):
    codes = TWO if len(labels) == 2 else THREE
    fit = fastgd.solve(X, y := wrap([labels[code] for code in codes]), loss="logistic")
    probabilities, plain = fit.predict_proba(X), fastgd.solve(X, codes, loss="logistic")
    assert fit.classes.tolist() == labels
    assert fit.coef.shape == ((2,) if len(labels) == 2 else (2, 3))
    np.testing.assert_array_equal(fit.coef, plain.coef)
    assert fit.predict(X).tolist() == [labels[code] for code in probabilities.argmax(axis=1)]
    assert fit.loss == pytest.approx(metrics.log_loss(codes, probabilities))
    assert fit.score(X, y) == metrics.accuracy_score(codes, plain.predict(X))


def test_the_classes_coefficients_sum_to_zero():
    fit = fastgd.solve(X, THREE, loss="logistic")
    np.testing.assert_allclose([*fit.coef.sum(axis=1), fit.intercept.sum()], 0, atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "metric", "options"),
    [
        ("poisson", "tweedie", {"power": 1}),
        ("tweedie:2", "tweedie", {"power": 2}),
        ("tweedie:1.5", "tweedie", {"power": 1.5}),
        ("quantile:0.9", "pinball", {"alpha": 0.9}),
    ],
)
def test_loss_and_score_are_scikit_learn_s(loss, metric, options):
    y, options = CLAIMS + 0.5, options | {"sample_weight": EXPOSURE}
    fit = fastgd.solve(X, y, loss=loss, sample_weight=EXPOSURE)
    mean = metrics.mean_pinball_loss if metric == "pinball" else metrics.mean_tweedie_deviance
    assert fit.loss == pytest.approx(mean(y, fit.predict(X), **options))
    d2 = getattr(metrics, f"d2_{metric}_score")(y, fit.predict(X), **options)
    assert fit.score(X, y, EXPOSURE) == pytest.approx(d2, rel=1e-6)
    with pytest.raises(ValueError, match="only a model fitted with the logistic loss"):
        fit.predict_proba(X)


@pytest.mark.parametrize("loss", ["poisson", "squared"])
def test_a_model_with_an_offset_needs_one(loss):
    fit = fastgd.solve(FRAME, CLAIMS, loss=loss, offset=(offset := np.log(EXPOSURE)))
    with pytest.raises(ValueError, match="fitted with an offset"):
        fit.predict(X)
    scores = fit.decision_function(X, offset=0) + offset
    np.testing.assert_allclose(fit.decision_function(FRAME.assign(o=offset), "o"), scores)
    assert fit.predict(X, offset).sum() == pytest.approx(CLAIMS.sum())
    named = fastgd.solve(
        table := FRAME.assign(o=offset), CLAIMS, loss=loss, offset="o", validation=(table, CLAIMS)
    )
    np.testing.assert_allclose(named.predict(table), fit.predict(X, offset), rtol=1e-3)
    lazy = fit.predict(da.from_array(X, 250), da.from_array(offset, 100))
    np.testing.assert_allclose(lazy.compute(), fit.predict(X, offset))


@pytest.mark.parametrize("validation", [0.3, "pair"])
@pytest.mark.parametrize("y", [THREE, CLAIMS], ids=["classes", "counts"])
def test_validation_judges_by_the_loss(y, validation):
    loss, offset = ("logistic", None) if y is THREE else ("poisson", np.log(EXPOSURE))
    held = (X[:99], y[:99], None if y is THREE else offset[:99]) if validation == "pair" else 0.3
    fit = fastgd.solve(X, y, loss=loss, offset=offset, validation=held, method="stochastic")
    expected = fit.loss
    if validation == "pair":
        expected = fastgd.gradient(*held[:2], fit.coef, fit.intercept, loss=loss, offset=held[2])[0]
    assert fit.validation_history.min() == pytest.approx(expected, rel=0.2 if held == 0.3 else 1e-9)


def with_value(y, value):
    y = np.array(y, type(value) if isinstance(value, float) else object)
    y[77] = value
    return y


@pytest.mark.parametrize("kind", ["array", "Dask", "file"])
@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("poisson", with_value(CLAIMS, -3.0), r"-3.0 at row 77, but it|row 77 .* -3.0 is out"),
        ("gamma", with_value(CLAIMS + 1, 0.0), r"(0.0 at row 77|row 77 .* 0.0).* above zero"),
        ("logistic", with_value(TWO / 2, 1.5), r"(1.5 at row 77|row 77 .* 1.5).* between 0 and 1"),
        ("logistic", np.ones(600), "only one class, 1"),
        ("logistic", np.array(["x"] * 600), "only one class, 'x'"),
    ],
)
def test_a_target_out_of_range_is_refused(loss, y, message, kind, tmp_path):
    arguments = (X if kind == "array" else da.from_array(X, 50), y)
    if kind == "file":
        FRAME.assign(y=y).to_csv(tmp_path / "t.csv", index=False)
        arguments = (fastgd.scan(tmp_path / "t.csv", "y"),)
    with pytest.raises(ValueError, match=message):
        fastgd.solve(*arguments, loss=loss)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (with_value(TWO, np.nan), {}, "NaN at row 77"),
        (with_value(TWO.astype(str), None), {}, "None at row 77"),
        (pd.Series(with_value(TWO.astype(str), None)), {}, "at row 77"),
        (np.c_[TWO, TWO], {}, "one label"),
        (THREE, {"offset": EXPOSURE}, "a column for each of the 3 classes"),
        (TWO, {"offset": EXPOSURE[1:]}, r"offset has shape \(599,\)"),
        (TWO, {"offset": with_value(EXPOSURE, -np.inf)}, "offset contains infinity at row 77"),
        (TWO, {"offset": EXPOSURE, "validation": (X, TWO)}, r"\(X, y, offset\)"),
        (TWO, {"validation": (X, THREE)}, "validation: y is 2 .* not one of the fitted classes"),
    ],
)
def test_bad_labels_and_offsets_are_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        fastgd.solve(X, y, loss="logistic", **options)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "median", "huber"])
@pytest.mark.parametrize("n", [600, 70_000])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_x_is_found_at_its_own_row(loss, n, bad):
    rows = np.resize(X, (n, 2))
    rows[n // 2 :, 1] = bad
    with pytest.raises(ValueError, match=f"at row {n // 2}, column 1"):
        fastgd.solve(rows, np.resize(TWO, n), loss=loss)


def test_too_many_classes(tmp_path):
    pd.DataFrame(
        {"x": np.arange(3000), "y": np.arange(3000), "id": [f"u{i}" for i in range(3000)]}
    ).to_csv(tmp_path / "t.csv", index=False)
    scans = (fastgd.scan(tmp_path / "t.csv", target, features="x") for target in ("y", "id"))
    for arguments in ((np.arange(3000), np.arange(3000)), *([scan] for scan in scans)):
        with pytest.raises(ValueError, match="more than 1,000 different labels"):
            fastgd.solve(*arguments, loss="logistic")


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        ("logistic", np.array(["a", "<b>", "c"])[THREE]),
        ("logistic", TWO > 0),
        ("huber", SIGNAL + TWO),
    ],
)
def test_saving_pickling_and_printing(loss, y, tmp_path):
    fit = fastgd.solve(FRAME, y, loss=loss)
    fit.save(tmp_path / "m.json")
    pickled = pickle.dumps(fit)
    assert b"fastgd.losses" not in pickled
    for copy in (fastgd.load(tmp_path / "m.json"), pickle.loads(pickled)):
        assert (copy.loss_function, repr(copy)) == (fit.loss_function, repr(fit))
        assert copy.predict(FRAME).dtype == fit.predict(FRAME).dtype
        np.testing.assert_array_equal(copy.predict(FRAME), fit.predict(FRAME))
    assert f"{fit.loss_function.metric} {fit.loss:.6g}" in repr(fit)
    assert "<b>" not in fit._repr_html_()


@pytest.mark.parametrize("cut", [3, 4])
def test_text_labels_on_dask(cut):
    y = pd.Series(np.array(["low", "mid", "top"])[THREE])
    frame, expected = dd.from_pandas(FRAME, 3), fastgd.solve(FRAME, y, loss="logistic")
    fit = fastgd.solve(frame, dd.from_pandas(y, cut), loss="logistic")
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-6)
    assert fit.predict(frame).compute().tolist() == expected.predict(FRAME).tolist()
    for lazy in (frame, da.from_array(X, 250)):
        np.testing.assert_allclose(fit.predict_proba(lazy).compute(), fit.predict_proba(X))


@pytest.fixture
def long_csv(tmp_path, monkeypatch):
    """In many chunks, and too long for a buffer or a sample. Also counts the parsed rows."""
    monkeypatch.setattr("fastgd.tables.lines.CHUNK_BYTES", 2**16)
    monkeypatch.setattr(files, "BUFFER_VALUES", 20_000)
    monkeypatch.setattr("fastgd.solvers.glances.MOST_SAMPLED_VALUES", 2**14)
    rng, parse, counts = np.random.default_rng(0), DelimitedFile._parse, []
    frame = pd.DataFrame(rng.standard_normal((30_000, 3)), columns=list("abc"))
    frame["y"] = np.where(frame["a"] + rng.logistic(size=30_000) > 0, "yes", "no")
    frame.sort_values("y").to_csv(tmp_path / "t.csv", index=False)

    def counted(*arguments):
        counts.append(len(parsed := parse(*arguments)))
        return parsed

    monkeypatch.setattr(DelimitedFile, "_parse", counted)
    return fastgd.scan(tmp_path / "t.csv", "y"), frame, counts


@pytest.mark.parametrize("method", ["batch", "minibatch"])
def test_a_csv_is_parsed_once(long_csv, method):
    scan, frame, counts = long_csv
    fit = fastgd.solve(scan, loss="logistic", method=method)
    best = fastgd.solve(frame[list("abc")], frame["y"], loss="logistic")
    assert fit.loss == pytest.approx(best.loss, rel=1e-8 if method == "batch" else 4e-3)
    assert sum(counts[1:]) == len(frame)  # the first look tells what the columns are


def test_a_full_disk_only_costs_time(long_csv, monkeypatch):
    scan, frame, counts = long_csv
    expected = fastgd.solve(scan, loss="logistic").coef
    monkeypatch.setattr("fastgd.sources.spool._MOST_OF_FREE_SPACE", 0)
    np.testing.assert_array_equal(fastgd.solve(scan, loss="logistic").coef, expected)
    assert sum(counts) > 4 * len(frame)


@pytest.mark.parametrize("method", ["batch", "minibatch"])
def test_a_killed_fit_resumes_to_the_same_bits(long_csv, method, tmp_path):
    script = """
import os, signal, sys
import fastgd
from fastgd.solvers import glances
from fastgd.sources import files, passes
from fastgd.tables import lines
lines.CHUNK_BYTES, files.BUFFER_VALUES, glances.MOST_SAMPLED_VALUES = 2**16, 20_000, 2**14
fastgd.solve(fastgd.scan("t.csv", "y"), loss="logistic", method=sys.argv[1], checkpoint="run.json",
    l2={"a": 1e-3}, callback=lambda fit: fit.n_epochs == 2 and os.kill(os.getpid(), signal.SIGKILL))
"""
    assert subprocess.run([sys.executable, "-c", script, method], cwd=tmp_path).returncode == -9
    options = {"loss": "logistic", "method": method, "l2": {"a": 1e-3}}
    with pytest.raises(ValueError, match="other data or options"):
        fastgd.solve(long_csv[0], checkpoint=tmp_path / "run.json", **options | {"l2": 0.1})
    resumed = fastgd.solve(long_csv[0], checkpoint=tmp_path / "run.json", **options)
    np.testing.assert_array_equal(resumed.coef, fastgd.solve(long_csv[0], **options).coef)


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def command(line):
        assert main([*line.split(), "--quiet"]) == 0
        return capfd.readouterr()

    return command


@pytest.mark.parametrize("out", ["p.csv", "p.parquet"])
@pytest.mark.parametrize(
    "labels",
    [[False, True], [3, 7], ["=1+1", "a, b", 'say "c"']],
    ids=["truths", "numbers", "text"],
)
def test_the_command_writes_probabilities_beside_the_label(run, labels, out):
    y = np.array(labels)[TWO if len(labels) == 2 else THREE]
    FRAME.assign(y=y).to_csv("t.csv", index=False)
    FRAME.mask(X[5, 0] == FRAME).to_csv("new.csv", index=False)
    summary = json.loads(
        run("fit t.csv --target y --loss logistic --missing drop --out m.json --json").out
    )
    fit, said = fastgd.solve(X, y, loss="logistic"), run(f"predict m.json new.csv --out {out}").out
    assert (summary["classes"], summary["loss"]) == (labels, pytest.approx(fit.loss))
    table = (pd.read_csv if out == "p.csv" else pd.read_parquet)(out)
    assert list(table) == ["prediction", *(f"probability_{label}" for label in labels)]
    assert table.loc[5].isna().all()
    table, kept = table.drop(5), np.delete(X, 5, axis=0)
    np.testing.assert_allclose(table.iloc[:, 1:], fit.predict_proba(kept), atol=1e-6)
    is_escaped = out == "p.csv" and len(labels) == 3
    expected = [f"'{p}" if is_escaped and p == "=1+1" else p for p in fit.predict(kept).tolist()]
    assert (table["prediction"].tolist(), "formulas" in said) == (expected, is_escaped)
    assert fastgd.load("m.json").predict(fastgd.scan("new.csv"))[5] is None


def test_the_command_with_an_offset_and_bounds(run):
    FRAME.assign(n=CLAIMS, o=np.log(EXPOSURE), z=list("uvw") * 200).to_csv("t.csv", index=False)
    flags = "--loss poisson --offset o --upper a=0.2 --l2 0.001 --l2 z=1e9 --plot loss.png"
    assert "(Poisson deviance)" in run(f"fit t.csv --target n --out m.json {flags}").out
    fit = fastgd.solve(X, CLAIMS, loss="poisson", offset=np.log(EXPOSURE), upper={0: 0.2}, l2=1e-3)
    for flag, offset in (("", np.log(EXPOSURE)), ("--no-offset", 0), ("--offset a", X[:, 0])):
        run(f"predict m.json t.csv --out p.csv {flag}")
        np.testing.assert_allclose(pd.read_csv("p.csv")["prediction"], fit.predict(X, offset), 1e-6)


def test_the_command_warns_of_separation(run):
    FRAME.assign(y=X[:, 0] > 0).to_csv("t.csv", index=False)
    assert (
        "separated, in all rows or some, by column 'a'"
        in run("fit t.csv --target y --loss logistic").err
    )


@pytest.mark.parametrize("columns", [[0], [0, 1]])
@pytest.mark.parametrize("y", [TWO, THREE, CLAIMS], ids=["two", "three", "counts"])
def test_pictures(y, columns):
    from matplotlib.figure import Figure

    loss, axes = losses.Poisson() if y is CLAIMS else losses.Logistic(), Figure().subplots(3)
    fit = fastgd.solve(rows := X[:, columns], y, loss=loss, record_path=True)
    assert fastgd.plot.loss(fit, ax=axes[0]).get_ylabel() == loss.metric
    line = fastgd.plot.fit(fit, rows, y, ax=axes[1]).lines[0]
    if len(columns) == 1:
        means = (
            fit.predict(line.get_xdata()) if y is CLAIMS else fit.predict_proba(line.get_xdata())
        )
        np.testing.assert_allclose(
            line.get_ydata(), means if y is CLAIMS else means[:, int(y is TWO)]
        )
    elif y is not CLAIMS:
        np.testing.assert_allclose(line.get_xdata(), line.get_ydata(), atol=0.15)
    if y is not THREE:
        lowest = fastgd.plot.paths(fit, rows, y, ax=axes[2]).collections[0].levels.min()
        assert fit.loss < lowest < fit.loss_history[0] + 0.05
