import gzip
import io
import json
import pickle
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import fastgd
from fastgd.api import saved
from fastgd.sources import survey
from tests.problems import raw

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("several", [False, True])
def test_a_saved_fit_is_exact(tmp_path, several):
    X, y = raw()
    y = np.column_stack([y, -y]) if several else y
    fit = fastgd.solve(pd.DataFrame(X).add_prefix("é"), y, validation=0.2, record_path=True)
    fit.save(tmp_path / "model.json")
    loaded = fastgd.load(tmp_path / "model.json")
    for name, value in vars(fit).items():
        assert type(getattr(loaded, name)) is type(value)
        np.testing.assert_array_equal(getattr(loaded, name), value)


def test_format_version_1_opens():
    fit = fastgd.load(STORED / "model-1.json")
    assert fit.predict(pd.DataFrame({"hours": [2.0], "kind": ["a"]})) == pytest.approx([1300])
    assert fit.converged


def test_format_version_1_predicts_nothing_for_what_it_has_not_seen(tmp_path):
    new = pd.DataFrame({"hours": [np.nan, 2, 2], "kind": ["a", "c", "b"]})
    fastgd.load(STORED / "model-1.json").save(tmp_path / "again.json")
    for path in (STORED / "model-1.json", tmp_path / "again.json"):
        np.testing.assert_allclose(fastgd.load(path).predict(new), [np.nan, np.nan, 1310])


def test_format_version_2_opens():
    """Both were fitted to six rows, with a gap in each column and an offset."""
    new = pd.DataFrame({"hours": [np.nan, 2], "kind": [None, "c"], "o": [0, 1]})
    pickled = pickle.loads((STORED / "classifier-2.pickle").read_bytes())
    for fit in (fastgd.load(STORED / "model-2.json"), pickled):
        (hours, no_hours, a, b, no_kind), average = fit.coef, np.dot(fit.coef[2:], [3, 2, 1]) / 6
        expected = fit.intercept + np.array(
            [3 * hours + no_hours + no_kind, 2 * hours + average + 1]
        )
        np.testing.assert_allclose(fit.decision_function(new), expected)
        assert (fit.classes.tolist(), a + b + no_kind) == (
            ["no", "yes"],
            pytest.approx(0, abs=1e-6),
        )


def test_a_version_1_checkpoint_goes_on_dropping_rows(tmp_path):
    old = json.loads((STORED / "checkpoint-1.json").read_text())
    (tmp_path / "t.csv").write_text("x,y\n0,0\n1,0\n,0\n2,0\n3,0\n")
    files = fastgd.scan(tmp_path / "t.csv", "y")
    old["job"]["paths"] = files.identity["paths"]
    (tmp_path / "state.json").write_text(json.dumps(old))
    options = {"method": "stochastic", "learning_rate": 0.01, "n_epochs": 5, "tol": None}
    assert fastgd.solve(files, checkpoint=tmp_path / "state.json", **options).feature_names == (
        "x",
    )


def test_a_version_1_checkpoint_resumes(tmp_path):
    """It was saved after 2 of 5 epochs on other targets, so a restart would show."""
    old = json.loads((STORED / "checkpoint-1.json").read_text())
    (tmp_path / "t.csv").write_text("x,y\n0,0\n1,0\n2,0\n3,0\n")
    files = fastgd.scan(tmp_path / "t.csv", "y")
    old["job"]["paths"] = files.identity["paths"]
    (tmp_path / "state.json").write_text(json.dumps(old))
    options = {"method": "stochastic", "learning_rate": 0.01, "n_epochs": 5, "tol": None}
    fit = fastgd.solve(files, checkpoint=tmp_path / "state.json", **options)
    assert fit.n_epochs == 5
    assert fit.loss_history[:2].tolist() == old["sections"]["descent"]["loss_history"]


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    (path := tmp_path / "model.json").write_text("earlier")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        fastgd.solve(*raw()).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:50], "cannot read"),
        (lambda text: "[1]", "other kind"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "newer fastgd"),
        (lambda text: json.dumps(json.loads(text) | {"coef": [None] * 6}), "not finite"),
        (lambda text: text.replace('"coef"', '"cof"'), "missing required field `coef`"),
    ],
)
def test_damaged_files_are_refused(tmp_path, damage, message):
    fastgd.solve(*raw()).save(path := tmp_path / "model.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=message):
        fastgd.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model["encoding"]["columns"].pop(0), "encoding does not match"),
        (lambda model: model["encoding"]["columns"][0].update(kind="colour"), r"columns\[0\].kind"),
        (lambda model: model.update(intercept=[1, 2]), "matching shapes"),
        (lambda model: model.update(loss="low"), r"\$.loss"),
        (lambda model: model.update(stop_reason="bored"), "stop_reason"),
        (lambda model: model.update(path=[[1]]), "path does not match"),
        (lambda model: model["report"].pop("rows"), "`rows`"),
    ],
)
def test_a_model_is_checked_against_its_schema(tmp_path, change, message):
    change(model := json.loads((STORED / "model-1.json").read_text()))
    (tmp_path / "m.json").write_text(json.dumps(model))
    with pytest.raises(ValueError, match=message):
        fastgd.load(tmp_path / "m.json")


def test_a_later_version_migrates_an_earlier_file():
    later = replace(
        saved.FORMAT, migrations=[*saved.FORMAT.migrations, lambda old: old | {"loss": 7.0}]
    )
    assert (later.version, later.read(STORED / "model-1.json").loss) == (3, 7)


def rows(d, n=60, start=0):
    """Those that the stored samples were made from."""
    i, j = np.arange(start, start + n)[:, None], np.arange(d)
    X = np.sin(i * (j + 1.0) + j**2) * ((i + j) % 3 > 0) * np.where(j == 0, 0.1, 1)
    return X, X[:, :3] @ [10, 2, 3] + 5 + np.cos(7.0 * i[:, 0]) / 4


@pytest.mark.parametrize("name", ["1-levels", "1-moments", "1-annealed", "2"])
def test_stored_checkpoints_resume(tmp_path, name, monkeypatch):
    X, y = rows(3)
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=list("abc") * 20, y=y)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=20)
    files, calls, count = fastgd.scan(tmp_path / "t.parquet", "y"), [], survey._count_chunks
    options = {
        "method": "minibatch",
        "batch_size": 8,
        "validation": 0.2,
        "n_epochs": 4,
        "tol": None,
    }
    unbroken = fastgd.solve(files, **options)
    stored = json.loads((STORED / f"checkpoint-{name}.json").read_text())
    stored["job"]["paths"] = files.identity["paths"]
    (tmp_path / "state.json").write_text(json.dumps(stored))
    monkeypatch.setattr(survey, "_count_chunks", lambda *args: calls.append(1) or count(*args))
    fit = fastgd.solve(files, checkpoint=tmp_path / "state.json", **options)
    assert len(calls) == {"1-levels": 3, "1-moments": 1}.get(name, 0)
    assert (fit.report["rows"], fit.n_epochs) == (56, 4)
    assert fit.loss_history[-1] == pytest.approx(unbroken.loss_history[-1], rel=0.1)
    state = stored.get("state") or stored.get("sections", {}).get("descent")
    assert state is None or fit.loss_history[:2].tolist() == state["loss_history"]


def test_a_damaged_checkpoint_is_refused(tmp_path):
    stored = json.loads((STORED / "checkpoint-2.json").read_text())
    stored["state"]["memory"]["peak"] = "high"
    (tmp_path / "state.json").write_text(json.dumps(stored))
    (tmp_path / "t.csv").write_text("x,y\n0,0\n1,0\n")
    with pytest.raises(ValueError, match=r"state.json as a fastgd checkpoint.*peak"):
        fastgd.solve(fastgd.scan(tmp_path / "t.csv", "y"), checkpoint=tmp_path / "state.json")


EXPECTED = json.loads((STORED / "pickles-1.json").read_text())


# These go on under the default penalty, which is not that of 0.1.0. One has very few rows.
UNDER_THE_PRIOR = {"auto": 1e-3, "huber": 1e-3, "wide": 1e-2, "unsolved": 0.2}


def unpickled(version):
    return pickle.loads(gzip.decompress((STORED / f"pickles-{version}.pickle.gz").read_bytes()))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", EXPECTED)
def test_stored_pickles_predict_the_same_and_stream_on(version, name):
    model, expected = unpickled(version)[name], EXPECTED[name]
    new = rows(expected["columns"], 4, 200)[0]
    np.testing.assert_allclose(model.predict(new), expected["before"], rtol=1e-12)
    if "after" in expected:
        model.partial_fit(*rows(expected["columns"], 30, 60))
        tolerance = UNDER_THE_PRIOR.get(name, 1e-8)
        np.testing.assert_allclose(model.predict(new), expected["after"], rtol=tolerance)


@pytest.mark.parametrize("name", ["SGDClassifier", "scheduled", "LogisticRegression"])
def test_stored_classifiers_predict_the_same_and_stream_on(name):
    model, expected = pickle.loads((STORED / "classifiers-2.pickle").read_bytes())[name]
    new, (X, y) = rows(3, 4, 200)[0], rows(3, 30, 60)
    np.testing.assert_allclose(model.predict_proba(new), expected[0], rtol=1e-12)
    if hasattr(model, "partial_fit"):
        model.partial_fit(X, np.digitize(y, [4, 6]))
        np.testing.assert_allclose(model.predict_proba(new), expected[1], atol=1e-3)


def test_old_pickles_load_before_fastgd_is_imported(python):
    script = f"""
    import gzip, pickle
    loaded = pickle.load(gzip.open({str(STORED / "pickles-1.pickle.gz")!r}))
    print(loaded["unfitted"].alpha, loaded["minimum"].converged, len(loaded["fit of files"].coef))
    """
    assert python(script) == "0.5 True 3"


def test_pickles_name_only_public_classes():
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    fresh = [fastgd.SGDRegressor(eta0=rate).fit(*rows(3)) for rate in (None, 0.01)]
    X, y = rows(3)
    fresh += [kind().fit(X, y > 5) for kind in (fastgd.SGDClassifier, fastgd.LogisticRegression)]
    Recorder(io.BytesIO(pickle.dumps([unpickled(1), fresh, fastgd.solve(*rows(3))]))).load()
    ours = {pair for pair in named if pair[0].split(".")[0] != "numpy"}
    public = ("Fit", "Minimum", "SGDRegressor", "SGDClassifier", "LogisticRegression")
    assert ours == {("fastgd", name) for name in public}


@pytest.mark.parametrize("rate", [None, 0.01])
def test_a_model_that_is_mapped_read_only_streams_on(tmp_path, rate):
    model = fastgd.SGDRegressor(eta0=rate).fit(*rows(3))
    joblib.dump(model, tmp_path / "m.joblib")
    mapped = joblib.load(tmp_path / "m.joblib", mmap_mode="r").partial_fit(*rows(3, 1, 60))
    np.testing.assert_array_equal(mapped.coef_, model.partial_fit(*rows(3, 1, 60)).coef_)
