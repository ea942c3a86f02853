import json
import os
import shlex
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fastgd
from fastgd.cli.main import main
from fastgd.solvers import checkpoint
from fastgd.sources import files
from tests.hard_tables import HardTable, quick_trips


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command beside `data.csv`, and returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{i},{'ab'[i % 2]},{1200 + 50 * i + 10 * (i % 2)}\n" for i in range(40))
    (tmp_path / "data.csv").write_text("hours,kind,calories\n" + rows + "NA,a,1\n")
    return lambda command: (main(command.split()), *capsys.readouterr())


def test_fit_then_predict(run, tmp_path):
    flags = "--missing drop --out model.json --plot loss.png"
    status, out, err = run(f"fit data.csv --target calories {flags}")
    assert status == 0
    assert all(part in out for part in ("hours (1)", "kind (2 levels)", "converged", "kind=b"))
    assert "41 rows" in err
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")

    (tmp_path / "new.csv").write_text("kind,hours\nb,2\n\nc,1\n,\na,NA\na,0\n")
    for name, read in (
        ("p.csv", pd.read_csv),
        ("p.csv.gz", pd.read_csv),
        ("p.parquet", pd.read_parquet),
    ):
        status, out, _ = run(f"predict model.json new.csv --out {name} --json")
        assert (status, json.loads(out)) == (0, {"rows": 5, "missing": 2, "unseen": 1})
        np.testing.assert_allclose(read(name)["prediction"], [1310, np.nan, np.nan, np.nan, 1200])


def test_a_model_from_python_predicts_to_standard_output(run):
    fastgd.solve(pd.DataFrame({"hours": [0, 1]}), [1, 3]).save("model.json")
    assert run("predict model.json data.csv")[1].split()[:3] == ["prediction", "1.0", "3.0"]


def test_json_and_flags(run):
    status, out, _ = run(
        "fit data.csv --target -1 --features hours,kind --drop kind "
        "--na -200 0 --missing drop --l2 1e-9 --json"
    )
    summary = json.loads(out)
    assert (status, summary["rows"], list(summary["coefficients"])) == (0, 39, ["hours"])
    assert summary["r2"] == pytest.approx(1, abs=1e-3)


def test_not_converging_fails_but_saves(run):
    status, _, err = run(
        "fit data.csv --target calories --learning-rate power:1e-9:0.5 --out m.json"
    )
    assert status == 3
    assert "did not converge" in err
    assert not fastgd.load("m.json").converged


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit data.csv --target calorie", "Did you mean 'calories'"),
        ("fit nothing*.csv --target y", "nothing*.csv"),
        ("fit data.csv --target calories --out ./data.csv", "is also an input"),
        ("fit data.csv --target calories --out m.json --checkpoint m.json", "is also --out"),
        ("fit data.csv --target calories --checkpoint old.txt", "as a fastgd checkpoint"),
        ("fit data.csv --target calories --out no/m.json", "no folder"),
        ("fit data.csv --target calories --plot old.txt", "picture format"),
        ("fit data.csv --target calories --learning-rate 1 --out old.txt", "diverged"),
        ("predict model.json data.csv --out model.json", "is also an input"),
        ("predict model.json bad.csv --out old.txt", "bad.csv: row 1"),
        ("predict model.json data.csv --keep id --out old.txt", "no column 'id'"),
        ("predict model.json data.csv --out p.xlsx", "not .xlsx"),
        ("fit data.csv", "with --target calories"),
        ("predict data.csv data.csv", "as a fastgd model"),
    ],
)
def test_errors_are_one_line_and_lose_nothing(run, tmp_path, command, message):
    run("fit data.csv --target calories --out model.json")
    (tmp_path / "old.txt").write_text("precious")
    (tmp_path / "bad.csv").write_text("hours,kind\n1,a\nlots,a\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, err = run(command + " --quiet")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


KILLED_AFTER_SAVES = """
import itertools, os, signal, sys
from fastgd import storage
from fastgd.cli.main import main
from fastgd.solvers import checkpoint
checkpoint._LEAST_SECONDS_APART, checkpoint._MOST_TIME_SAVING = 0, float("inf")
write, saves = storage.Format.write, itertools.count(1)
def write_then_die(*args):
    write(*args)
    if next(saves) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
storage.Format.write = write_then_die
main(sys.argv[2:])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize(
    ("flags", "n_saves"),
    [
        ("", 2),
        ("", 7),
        ("--method minibatch --validation 0.2 --n-epochs 6 --tol none", 13),
        ("--method stochastic --learning-rate inverse-time:1e-4:0.01 --n-epochs 6 --tol none", 13),
    ],
)
def test_a_killed_run_resumes_to_the_same_model(run, tmp_path, flags, n_saves):
    pd.read_csv("data.csv").to_parquet("data.parquet", row_group_size=11)
    command = f"fit data.parquet --target calories --checkpoint state.json {flags}"
    run(f"{command} --out unbroken.json")
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_AFTER_SAVES, str(n_saves), *command.split()], check=False
    )
    assert killed.returncode == -signal.SIGKILL
    assert "other data or options" in run(f"{command} --l2 1")[2]
    assert "other data or options" in run(command.replace("data.parquet", "data.csv"))[2]
    assert run(f"{command} --out resumed.json")[0] == 0
    assert (tmp_path / "resumed.json").read_text() == (tmp_path / "unbroken.json").read_text()
    assert not (tmp_path / "state.json").exists()


def test_later_passes_show_progress_and_resume(tmp_path, monkeypatch, capsys):
    table = HardTable.of([quick_trips], 1000)
    frame = pd.DataFrame(table.X).add_prefix("x").assign(y=table.y)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=100)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "BUFFER_VALUES", 500)
    monkeypatch.setattr(checkpoint, "_LEAST_SECONDS_APART", 0)
    monkeypatch.setattr(checkpoint, "_MOST_TIME_SAVING", np.inf)
    command = ["fit", "t.parquet", "--target", "y", "--checkpoint", "c.json", "--n-threads", "1"]
    chunks, on_chunk, limit = [], files._on_chunks, np.inf

    def counted(*args):
        if len(chunks) >= limit:
            raise KeyboardInterrupt
        chunks.append(1)
        return on_chunk(*args)

    monkeypatch.setattr(files, "_on_chunks", counted)
    assert main([*command, "--out", "unbroken.json"]) == 0
    n_chunks, limit = len(chunks), len(chunks) + 15
    assert "pass 3, 1,000 rows" in capsys.readouterr().err
    assert main(command) == 130
    limit = np.inf
    assert main([*command, "--out", "resumed.json"]) == 0
    assert len(chunks) == 2 * n_chunks
    assert (tmp_path / "resumed.json").read_text() == (tmp_path / "unbroken.json").read_text()


KEPT = ["007", "=1+1", "-5", "@home", " a,b ", "NA", "", "+SUM(A1)", "1.50"]


def test_kept_columns_are_copied_as_they_were_written(run):
    run("fit data.csv --target calories --out model.json")
    new = pd.DataFrame({"=id": KEPT, "hours": "01.0", "kind": "b"})
    new.to_csv("new.csv", index=False)
    command = "predict model.json new.csv --keep =id hours --json --out"
    assert json.loads(run(f"{command} p.csv")[1])["escaped"] == 4
    table = pd.read_csv("p.csv", dtype=str, keep_default_na=False)
    assert list(table) == ["'=id", "hours", "prediction"]
    assert table["'=id"].tolist() == ["'" * (i in (1, 3, 7)) + cell for i, cell in enumerate(KEPT)]
    assert (set(table["hours"]), float(table["prediction"][0])) == ({"01.0"}, pytest.approx(1260))
    assert "escaped" not in run(f"{command} p.parquet")[1]
    assert pd.read_parquet("p.parquet")["=id"].fillna("").tolist() == KEPT


def test_kept_columns_keep_their_types(run):
    run("fit data.csv --target calories --out model.json")
    new = pd.DataFrame({"day": pd.to_datetime(["2020-01-02"]), "hours": 1, "kind": "b"})
    new.set_axis(pd.Index([2**60 + 1], name="id")).to_parquet("new.parquet")
    run("predict model.json new.parquet --keep id day kind --out p.parquet")
    assert pd.read_parquet("p.parquet").iloc[0, :3].tolist() == [2**60 + 1, new["day"][0], "b"]


def test_advice_names_flags_that_can_be_pasted(run):
    names = ["it's $(id)", "-x"]
    columns = {name: [f"r{i}" for i in range(50)] for name in names}
    pd.DataFrame(columns | {"x": range(50), "y": range(50)}).to_csv("t.csv", index=False)
    flags = run("fit t.csv --target y")[2].split("Leave it out with ")[1].split(". If")[0]
    assert shlex.split(flags) == ["--drop", names[0], "--drop=-x"]
    assert main(["fit", "t.csv", "--target", "y", *shlex.split(flags)]) == 0
    slow = run("fit data.csv --target calories --learning-rate 1e-9 --quiet")[2]
    assert "Raise --n-epochs, or use --learning-rate auto" in slow


def test_score(run, tmp_path):
    run("fit data.csv --target calories --missing drop --out model.json")
    (tmp_path / "test.csv").write_text("kind,hours,calories\na,0,1203\nb,1,1256\nc,1,0\n")
    status, out, _ = run("score model.json test.csv --json")
    expected = {"rmse": 12.5**0.5, "mae": 3.5, "r2": 1 - 12.5 / 26.5**2}
    assert (status, json.loads(out)) == (
        0,
        pytest.approx(expected | {"rows": 2, "rows_left_out": 1}),
    )
    assert "MAE               3.5" in run("score model.json test.csv")[1]


def test_a_chosen_penalty_and_standard_errors(run):
    fit = "fit data.csv --target calories --quiet"
    chosen = json.loads(run(f"{fit} --l1 cv --l1 hours=0 --folds 3 --json")[1])
    assert (chosen["l1"] > 0, chosen["l2"], chosen["standardize"]) == (True, 0, True)
    assert "l2=" in run(f"{fit} --l2 cv --folds kind")[1]
    assert "p-value" in run(f"{fit} --inference robust")[1]
    summary = json.loads(run(f"{fit} --missing drop --inference classic --json")[1])["summary"]
    assert summary["estimate"] == pytest.approx([1200, 50, 10])
    assert "cannot be had with" in run(f"{fit} --l2 1 --inference classic")[2]


def test_validation_by_files_or_a_fraction(run, tmp_path):
    (tmp_path / "later.csv").write_text("hours,kind,calories\n100,a,6203\n")
    fit = "--target calories --missing drop --json"
    summary = json.loads(run(f"fit data.csv {fit} --validation later.csv")[1])
    assert summary["validation_loss"] == pytest.approx(9)
    assert json.loads(run(f"fit {fit} --validation 0.3 data.csv")[1])["rows_held_out"]
    assert "both fitted and" in run(f"fit . {fit} --validation later.csv")[2]
    assert "also an input" in run(f"fit data.csv {fit} --validation later.csv --out later.csv")[2]
