import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastgd
from tests.problems import raw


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
    fit = fastgd.load(Path(__file__).parent / "stored" / "model-1.json")
    assert fit.predict(pd.DataFrame({"hours": [2.0], "kind": ["a"]})) == pytest.approx([1300])
    assert fit.converged


def test_a_version_1_checkpoint_resumes(tmp_path):
    """It was saved after 2 of 5 epochs on other targets, so a restart would show."""
    saved = json.loads((Path(__file__).parent / "stored" / "checkpoint-1.json").read_text())
    (tmp_path / "t.csv").write_text("x,y\n0,0\n1,0\n2,0\n3,0\n")
    files = fastgd.scan(tmp_path / "t.csv", "y")
    saved["job"]["paths"] = files.identity["paths"]
    (tmp_path / "state.json").write_text(json.dumps(saved))
    options = {"method": "stochastic", "learning_rate": 0.01, "n_epochs": 5, "tol": None}
    fit = fastgd.solve(files, checkpoint=tmp_path / "state.json", **options)
    assert fit.n_epochs == 5
    assert fit.loss_history[:2].tolist() == saved["sections"]["descent"]["loss_history"]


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
        (lambda text: text.replace('"coef"', '"cof"'), "lacks 'coef'"),
    ],
)
def test_damaged_files_are_refused(tmp_path, damage, message):
    fastgd.solve(*raw()).save(path := tmp_path / "model.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=message):
        fastgd.load(path)
