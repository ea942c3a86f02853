"""Files as a source."""

import gzip
import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastgd
from fastgd import scan
from fastgd.sources import files
from fastgd.tables import columnar, encoder, lines
from tests import hard_tables as hard
from tests.problems import assert_same_fit, least_squares, standard

pytestmark = pytest.mark.filterwarnings("ignore::fastgd.DataWarning")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": rng.uniform(500, 5000, 300).round(2),
            "city": rng.choice(["Köln", "Lyon, FR", 'say "hi"\nthere'], 300),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 300), "D"),
            "rooms": rng.integers(1, 6, 300).astype(float),
        }
    )
    frame["price"] = (
        frame["size"] * 2 + frame["city"].str.len() * 50 + rng.normal(0, 99, 300)
    ).round(2)
    frame.loc[[3, 200], "rooms"] = np.nan
    return frame


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(columnar, "CHUNK_BYTES", 2000)


def exact_predictions(frame, target):
    """pandas plus least squares. NaN where a row is incomplete."""
    rows = frame.dropna()
    X = rows.drop(columns=target)
    for name in X.select_dtypes("datetime"):
        X[name] = (X[name] - pd.Timestamp(0)).dt.total_seconds()
    X = pd.get_dummies(X).to_numpy(float)
    coef, intercept, _ = least_squares(X, rows[target])
    return pd.Series(X @ coef + intercept, rows.index).reindex(frame.index).to_numpy()


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


SAVED_AS = {
    "plain.csv": lambda t: csv(t).encode(),
    "tabs.tsv.gz": lambda t: gzip.compress(csv(t, sep="\t").encode()),
    "european.csv": lambda t: csv(t, sep=";", decimal=",", date_format="%d.%m.%Y").encode(
        "latin-1"
    ),
    "quoted-commas.csv": lambda t: csv(t, decimal=",", quoting=1).encode(),
    "excel.csv": lambda t: csv(t, lineterminator="\r\n", date_format="%m/%d/%Y").encode(
        "utf-8-sig"
    ),
    "title.csv": lambda t: ("Prices, 2024\nSource: a survey,,,,\n\n" + csv(t)).encode(),
    "gaps.csv": lambda t: (csv(t[:50]) + "\n  \n" + csv(t[50:], header=False) + "\n\n").encode(),
    "markers.csv": lambda t: (
        csv(t[:50], na_rep="NA") + csv(t[50:], header=False, na_rep=" ?")
    ).encode(),
    "thousands.csv": lambda t: csv(t, float_format="{:,.2f}".format).encode(),
    "times.csv": lambda t: csv(t, date_format="%Y-%m-%dT12:00:00+12:00").encode(),
    "minus.csv": lambda t: csv(t.assign(size=t["size"].map(lambda v: f"{v * 10}e−1"))).encode(),
    "index.csv": lambda t: t.to_csv().encode(),
    "table.parquet": lambda t: t.astype({"city": "category"}).to_parquet(row_group_size=70),
}


@pytest.mark.parametrize("name", SAVED_AS)
@pytest.mark.usefixtures("small_chunks")
def test_files_as_people_save_them(tmp_path, table, name):
    (path := tmp_path / name).write_bytes(SAVED_AS[name](table))
    fastgd.solve(scan(path, target="price", missing="drop")).save(tmp_path / "model.json")
    fit, expected = fastgd.load(tmp_path / "model.json"), exact_predictions(table, "price")
    assert (fit.report["rows"], fit.report["rows_left_out"], fit.report["missing"]) == (
        298,
        2,
        {"rooms": 2},
    )
    np.testing.assert_allclose(fit.predict(scan(path)), expected)
    np.testing.assert_allclose(fit.predict(table), expected)


@pytest.mark.parametrize(
    ("name", "options", "dates"),
    [
        ("winequality-red", {}, {}),
        ("AirQualityUCI", {"na": -200}, {"Date": "%d/%m/%Y"}),
        ("SeoulBikeData", {}, {"Date": "%d/%m/%Y"}),
        ("auto_imports", {}, {}),
        ("penguins-raw", {"drop": ["Individual ID", "Sample Number"]}, {"Date Egg": "%Y-%m-%d"}),
    ],
)
def test_real_files(shared, name, options, dates):
    path, facts = shared(f"csv/{name}.csv")
    frame = pd.read_csv(path, **facts["pandas_read_csv"]).drop(columns=options.get("drop", []))
    frame = frame.loc[:, frame.isna().mean() <= 0.5]
    frame = frame.assign(
        **{column: pd.to_datetime(frame[column], format=form) for column, form in dates.items()}
    )
    fit = fastgd.solve(scan(path, facts["target"], missing="drop", **options))
    expected, complete = exact_predictions(frame, facts["target"]), frame.notna().all(axis=1)
    assert fit.report["rows"] == complete.sum()
    np.testing.assert_allclose(
        fit.predict(scan(path))[complete], expected[complete], rtol=1e-6, atol=1e-6
    )


def test_folders_and_globs_match_columns_by_name(tmp_path, table):
    table[:100].to_csv(tmp_path / "a.csv", index=False)
    table[100:].iloc[:, ::-1].to_parquet(tmp_path / "b.parquet")
    table[:0].to_csv(tmp_path / "c.csv", index=False)
    for paths in (tmp_path, tmp_path / "*", [tmp_path / "b.parquet", tmp_path]):
        fit = fastgd.solve(scan(paths, "price", missing="drop"))
        np.testing.assert_allclose(fit.predict(table), exact_predictions(table, "price"))


@pytest.mark.parametrize("suffix", [".npy", ".csv"])
@pytest.mark.usefixtures("small_chunks")
def test_columns_by_position(tmp_path, suffix):
    X, y = standard(3000)
    for name, array in (("fit", np.column_stack([y, X])), ("new", X)):
        path = tmp_path / (name + suffix)
        np.save(path, array) if suffix == ".npy" else np.savetxt(path, array, delimiter=",")
    fit = fastgd.solve(scan(tmp_path / f"fit{suffix}", target=0))
    assert_same_fit(fit, fastgd.solve(X, y))
    np.testing.assert_allclose(fit.predict(scan(tmp_path / f"new{suffix}")), fit.predict(X))


@pytest.fixture
def numeric(tmp_path):
    """A file sorted by its target, with X, y and the weights in it."""
    X, y = standard(20_000, noise=5)
    X, y = X[np.argsort(y)] * 100 + 5000, np.sort(y)
    weights = np.random.default_rng(0).random(len(y))
    pd.DataFrame(X).add_prefix("x").assign(y=y, w=weights).to_parquet(
        tmp_path / "t.parquet", row_group_size=500
    )
    return tmp_path / "t.parquet", X, y, weights


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1": 50, "l2": 1},
        {"fit_intercept": False},
        {"learning_rate": 1e-9, "n_epochs": 3, "tol": None},
        {
            "learning_rate": 1e-9,
            "n_epochs": 2,
            "tol": None,
            "method": "minibatch",
            "sampling": "cyclic",
        },
    ],
)
def test_files_give_the_answer_of_arrays(numeric, options, monkeypatch):
    monkeypatch.setattr(files, "BUFFER_VALUES", 20_000)
    path, X, y, weights = numeric
    fit = fastgd.solve(scan(path, "y"), sample_weight="w", **options)
    assert_same_fit(fit, fastgd.solve(X, y, sample_weight=weights, **options), 1e-7)


@pytest.mark.parametrize("method", ["minibatch", "stochastic"])
@pytest.mark.parametrize("name", ["t.parquet", "t.csv.gz"])
def test_a_sorted_file_converges(numeric, method, name, monkeypatch):
    monkeypatch.setattr(files, "BUFFER_VALUES", 30_000)
    path, X, y, _ = numeric
    pd.read_parquet(path).to_csv(path.with_name("t.csv.gz"), index=False)
    fit = fastgd.solve(scan(path.with_name(name), "y", drop="w"), method=method, n_epochs=30)
    assert fit.loss - least_squares(X, y)[2] <= 1e-3 * y.var()


def test_a_first_row_of_levels_is_not_taken_for_a_header(tmp_path):
    (tmp_path / "fit.csv").write_text("a,1\nb,2\na,1\n")
    (tmp_path / "new.csv").write_text("b\na\n")
    fit = fastgd.solve(scan(tmp_path / "fit.csv", target=1))
    assert fit.predict(scan(tmp_path / "new.csv")) == pytest.approx([2, 1])


def test_the_default_reads_numbers_once(numeric, large_files):
    fastgd.solve(scan(numeric[0], "y"))
    assert large_files == [0, *range(40)]  # a look at the first rows, then the pass


def test_a_held_out_fraction(numeric):
    fit = fastgd.solve(scan(numeric[0], "y"), validation=0.25)
    assert (
        fit.report["rows_held_out"] == 20_000 - fit.report["rows"] == pytest.approx(5000, rel=0.05)
    )
    assert fit.validation_history[-1] == pytest.approx(25, rel=0.1)


@pytest.mark.usefixtures("small_chunks")
def test_emptiness_is_judged_on_the_whole_file(tmp_path, table):
    table = table.assign(
        late=table["size"].where(table.index > 100) ** 2,
        early=table["size"].where(table.index < 100),
    )
    table.to_csv(path := tmp_path / "t.csv", index=False)
    fit = fastgd.solve(scan(path, "price", missing="drop"))
    assert "late" in fit.feature_names
    assert list(fit.report["columns_left_out"]) == ["early"]


def test_a_level_seen_only_in_rows_left_out_is_unseen(tmp_path, table):
    table.loc[3, "city"] = "Oslo"
    table.to_csv(path := tmp_path / "t.csv", index=False)
    predictions = fastgd.solve(scan(path, "price", missing="drop")).predict(table.fillna(1))
    assert np.flatnonzero(np.isnan(predictions)).tolist() == [3]


ROWS = "".join(f"{i},{i % 7}\n" for i in range(1000))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n" + ROWS + "oops,1\n", r"t.csv, row 1000 .*'x': 'oops' is not a number"),
        ("x,y\n" + "-,1\n" * 20 + "1,1\n2,1\n3,1\n4,1\n", "'-' is not a number"),
        ("x,y\n1,2\ninf,3\n", r"row 1 .*infinite"),
        ("x,y\n" + ROWS + "1,2,3\n", "row 1000 .* more than 2 values"),
        ("x,y\n" + ROWS + '"1,2\n3,4\n', "quote"),
        ("x,why,Y1\n1,2,3\n", "no column 'y'. Did you mean 'Y1'"),
        ("x,x,y\n1,2,3\n", "more than one column named 'x'"),
        ("x,y\n" + "".join(f"id{i},{i}\n" for i in range(50)), "identifier.* drop='x'"),
        ("x;y\n1,234;1\n2,500;2\n", "decimal=','"),
        ("x,y\n01/02/2024,1\n03/04/2024,2\n", "ambiguous.*date_format="),
        ("x,z,y\n1,,1\n,1,2\n1,,3\n,2,2\n1,1,1\n", "over half.*'x' \\(2\\)"),
        ("x,y\n1,a\n2,b\n", "must be numbers"),
        ("x,y\n", "is empty"),
        ("", "is empty"),
        (",".join(map("c{}".format, range(30_000))) + ",y\n" + "1," * 30_000 + "1\n", "limit"),
    ],
    ids=lambda value: value[-25:],
)
@pytest.mark.usefixtures("small_chunks")
def test_bad_files(tmp_path, text, message):
    (path := tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        fastgd.solve(scan(path, "y", missing="drop"))


@pytest.mark.parametrize("name", ["t.parquet", "t.npy", "t.csv.gz", "t.xlsx"])
def test_damaged_files_are_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"PK\3\4\0\0 not a table")
    with pytest.raises(ValueError, match=name):
        fastgd.solve(scan(tmp_path / name, "y"))


@pytest.fixture
def large_files(monkeypatch):
    """Counts as too large to keep in memory, and returns the row groups that get read."""
    calls, read_group = [], columnar.ParquetFile._read_group
    monkeypatch.setattr(files, "BUFFER_VALUES", 2000)
    monkeypatch.setattr(
        columnar.ParquetFile,
        "_read_group",
        lambda *args: calls.append(args[2]) or read_group(*args),
    )
    return calls


@pytest.mark.parametrize("group", [hard.quick_trips, hard.powers_of_a_year, hard.odometer])
@pytest.mark.parametrize("penalty", [{}, {"l1": 1e-9}])
@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
@pytest.mark.usefixtures("large_files", "small_chunks")
def test_hard_columns_take_more_passes(tmp_path, group, penalty, name):
    table = hard.HardTable.of([group], 3000)
    frame = pd.DataFrame(table.X).add_prefix("x").assign(y=table.y)
    getattr(frame, f"to_{name[2:]}")(tmp_path / name, index=False)
    fit = fastgd.solve(scan(tmp_path / name, "y"), **penalty)
    assert fit.converged
    assert fit.loss == pytest.approx(table.objective(fit.coef, fit.intercept), rel=1e-7)
    assert table.objective(fit.coef, fit.intercept, **penalty) <= table.least(**penalty) * (
        1 + 1e-8
    )


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_collinearity_of_levels_takes_no_pass(
    tmp_path, large_files, fit_intercept, monkeypatch
):
    rng = np.random.default_rng(0)
    frame = (
        pd.DataFrame(rng.choice(list("abc"), (900, 2))).add_prefix("x").assign(y=rng.random(900))
    )
    frame.to_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr(files.FileSource, "reduce", None)
    fit = fastgd.solve(scan(tmp_path, "y"), fit_intercept=fit_intercept)
    assert len(large_files) == 2  # a look at the first rows, and the pass that parses them
    np.testing.assert_allclose(fit.predict(frame), exact_predictions(frame, "y"))


def test_float32_columns_of_a_file_are_not_fitted_to_their_rounding(tmp_path):
    a, noise = np.random.default_rng(0).random((2, 2000))
    frame = pd.DataFrame({"a": a, "b": a + 7}).astype("f4").assign(y=a + noise)
    frame.to_parquet(tmp_path / "t.parquet")
    assert fastgd.solve(scan(tmp_path, "y")).coef == pytest.approx([0.5, 0.5], abs=0.05)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def rewrite(path):
    path.write_bytes(path.read_bytes())
    os.utime(path, ns=(0, 0))


@pytest.mark.parametrize("change", [truncate, rewrite, Path.unlink])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.npy"])
@pytest.mark.parametrize("when", ["in the first pass", "between epochs", "in a prediction"])
@pytest.mark.usefixtures("small_chunks", "large_files")
def test_a_file_that_changes_is_an_error(tmp_path, monkeypatch, change, name, when):
    rows, path, changes = np.column_stack(standard(20_000)), tmp_path / name, [change]
    frame = pd.DataFrame(rows).rename(columns=str)
    if name == "t.npy":
        np.save(path, rows)
    else:
        frame.to_csv(path, index=False) if "csv" in name else frame.to_parquet(
            path, row_group_size=999
        )
    source, read = scan(path, 5), encoder.Encoder.read

    def change_once(*_):
        if changes:
            changes.pop()(path)

    call = partial(
        fastgd.solve, source, method="minibatch", callback=change_once, tol=None, n_epochs=2
    )
    if when != "between epochs":
        call = partial(
            fastgd.solve(source).predict if "prediction" in when else fastgd.solve, source
        )
        monkeypatch.setattr(encoder.Encoder, "read", lambda *args: (change_once(), read(*args))[1])
    with pytest.raises(ValueError, match=f"{name} changed while it was being read"):
        call()


@pytest.mark.parametrize("kind", ["fortran", "big-endian", "records"])
@pytest.mark.usefixtures("small_chunks")
def test_npy_in_any_layout(tmp_path, kind):
    X, y = standard(3000)
    rows = np.column_stack([X, y])
    saved = {
        "fortran": np.asfortranarray(rows),
        "big-endian": rows.astype(">f8"),
        "records": np.rec.fromarrays(rows.T),
    }
    np.save(tmp_path / "t.npy", saved[kind])
    assert_same_fit(fastgd.solve(scan(tmp_path / "t.npy", 5)), fastgd.solve(X, y))
