"""Files as people save them. In each, `y = 3·x − 7·g + 2` exactly."""

import datetime
import gzip
import json
import pickle
import sqlite3
import tracemalloc
import zipfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import fastgd
from fastgd import scan
from fastgd.cli.main import main
from fastgd.sources import files
from fastgd.tables import lines

N = 300
X, G = np.random.default_rng(1).integers(-4000, 9000, N), np.arange(N) % 4
NUMBERS = pd.DataFrame({"x": X, "g": G, "y": 3 * X - 7 * G + 2})
LEVELS = NUMBERS.assign(g=np.array(["Åre", "Big Sur", "Cölbe", "€ 5"])[G])


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def csv(frame=NUMBERS, **options):
    return frame.to_csv(index=False, **options)


def spelt(spell, **options):
    return csv(NUMBERS.assign(x=NUMBERS["x"].map(spell)), **options)


def fitted(text, name="t.txt", target="y", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return fastgd.solve(scan(name, target, **options))


def in_accounts(amount):
    return f" $ ({-amount:,.2f})" if amount < 0 else f" $ {amount:,.2f} "


TEXTS = {
    "dollars": spelt(lambda x: f"{'-' * (x < 0)}${abs(x):,}"),
    "accounts": spelt(in_accounts),
    "euros": spelt(lambda x: f"{x:_.2f} €".replace(".", ",").replace("_", "."), sep=";"),
    "codes": spelt("CHF {:_}".format).replace("_", "'"),
    "percent": spelt("{}00 %".format),
    "spaces": NUMBERS.to_string(index=False),
    "spaces and row names": NUMBERS.to_string(),
    "spaces and tabs": csv(sep=" ").replace(" ", "\t", 2).replace(" ", "   ").replace("\n", "\r\n"),
    "R": NUMBERS.to_csv(sep=" ", index_label=False, quoting=2),
    "R with a title": "A survey\n" + NUMBERS.to_csv(index_label=False),
    "a separator at the end": csv().replace("\n", ",\n").replace("y,", "y"),
    "space before quotes": csv(quoting=1).replace(",", ", "),
    "an unlabelled total": csv() + ",".join(map(str, NUMBERS.sum())),
    "a total of one column": csv() + f",,{NUMBERS['y'].sum()}\n\n",
    "a total in place of x": csv() + f"Grand Total:,,{NUMBERS['y'].sum()}\n",
    "UTF-16": csv(sep="\t").encode("utf-16"),
    "packed UTF-16": gzip.compress(b"\xfe\xff" + csv().encode("utf-16-be")),
    "zstd": pa.compress(csv().encode(), "zstd", asbytes=True),
    "JSON lines": NUMBERS.to_json(orient="records", lines=True),
    "Parquet": NUMBERS.set_axis(pd.Index(X**2, name="key")).to_parquet(),
}


@pytest.mark.filterwarnings("ignore:columns left out. unnamed")
@pytest.mark.parametrize("name", TEXTS)
def test_numbers_however_they_are_saved(name):
    fit = fitted(TEXTS[name])
    assert (fit.report["rows"], fit.report["rows_left_out"]) == (N, 0)
    assert fit.report["totals_left_out"] == ("total" in name)
    assert [*fit.coef, fit.intercept] == pytest.approx([3, -7, 2])
    assert fit.predict(scan("t.txt")) == pytest.approx(NUMBERS["y"])


@pytest.mark.parametrize("chunk_bytes", [2**24, 700])
@pytest.mark.parametrize(
    "text",
    [
        csv(LEVELS).encode("cp1252"),
        csv(LEVELS).encode("utf-16"),
        csv(LEVELS, sep=" ", quoting=2),
        csv(LEVELS) + f"{X.sum()},TOTAL,{NUMBERS['y'].sum()}\n",
        LEVELS.to_json(orient="records", lines=True, force_ascii=False),
    ],
    ids=["Windows", "UTF-16", "spaces", "total", "JSON lines"],
)
def test_text_however_it_is_saved(text, chunk_bytes, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
    fit = fitted(text)
    assert (fit.report["rows"], len(fit.coef)) == (N, 5)
    assert fit.predict(LEVELS) == pytest.approx(LEVELS["y"])


@pytest.mark.parametrize("chunk_bytes", [2**24, 700])
def test_stray_quotes_beside_real_ones(chunk_bytes, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
    written, meant = ['6"', '"a,\nb"', '"Big" Al', "5'"], ['6"', "a,\nb", '"Big" Al', "5'"]
    fit = fitted("x,g,y\n" + "".join(f"{x},{written[g]},{y}\n" for x, g, y in NUMBERS.to_numpy()))
    assert fit.report["rows"] == N
    assert fit.predict(NUMBERS.assign(g=np.array(meant)[G])) == pytest.approx(NUMBERS["y"])


def test_a_last_row_that_only_looks_like_a_total():
    fit = fitted(csv(LEVELS) + "10,Total,32\n")
    assert (fit.report["rows"], fit.feature_names[3]) == (N + 1, "g=Total")


@pytest.mark.parametrize("form", ["%Y-%m", "%b %Y", "%B %Y", "%m/%Y", "%YM%m", "%b-%y"])
def test_months_are_dates(form):
    months = pd.date_range("1995-01", periods=120, freq="MS")
    table = pd.DataFrame({"t": months.strftime(form), "y": (months - months[0]).days})
    fit = fitted(csv(table))
    assert fit.coef == pytest.approx([1])
    assert fit.predict({"t": table["t"][50]}) == pytest.approx([table["y"][50]])


def test_a_header_of_years_needs_no_name():
    text = "Source:,A bank,\n\n" + csv(NUMBERS.set_axis(["2018", "2019", "2020"], axis=1))
    assert fitted(text, target="2020").coef == pytest.approx([3, -7])
    assert fitted(text.split("\n\n")[1], target=2).feature_names == ("2018", "2019")


DAYS = pd.date_range("1945-01-15", periods=N, freq="70D")
AMBIGUOUS = {
    "--decimal ,": spelt(lambda x: f"{x:_}".replace("_", "."), sep=";"),
    "--first-year 1945": csv(
        NUMBERS.assign(x=DAYS.strftime("%d/%m/%y"), y=3 * (DAYS - DAYS[0]).days - 7 * G)
    ),
}


@pytest.mark.parametrize("flag", AMBIGUOUS)
def test_what_is_ambiguous_names_the_flag_that_settles_it(flag, capsys):
    name, keyword = flag.split()[0], flag.split()[0][2:].replace("-", "_")
    with pytest.raises(ValueError, match=rf"column 'x'.*scan\(\.\.\., {keyword}="):
        fitted(AMBIGUOUS[flag])
    assert main(["fit", "t.txt", "--target", "y"]) == 1
    assert f" {name} " in capsys.readouterr().err
    assert main(["fit", "t.txt", "--target", "y", "--out", "m.json", *flag.split()]) == 0
    assert fastgd.load("m.json").coef == pytest.approx([3, -7])


def test_a_model_remembers_its_century():
    fit = fitted(AMBIGUOUS["--first-year 1945"], first_year=1945)
    assert fit.predict(scan("t.txt")) == pytest.approx(3 * (DAYS - DAYS[0]).days - 7 * G, abs=1e-6)


def zipped(**members):
    with zipfile.ZipFile("made.zip", "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return Path("made.zip").read_bytes()


def database():
    NUMBERS.to_sql("t", connection := sqlite3.connect("made.db"))
    connection.close()
    return Path("made.db").read_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: "x,y\n$1,1\n€2,2\n$3,3\n", r"'€2' is not in \$"),
        (lambda: "x,y\n1%,1\n0.5,2\n3%,3\n", r"'0.5' is not in %"),
        (lambda: "x,y\n" + "1,1\n2,1\n3+,1\n" * 9, "na='3\\+'.* text='x'"),
        (lambda: csv() + "n.d.,1,1\n", r"na='n.d.'\)$"),
        (lambda: "x g y\n" + "1 2 3\n" * 30 + "4 5\n", "row 30 .* fewer than 3 values"),
        (lambda: zipped(a=csv(), b=csv()), "zip archive of 2 files"),
        (lambda: gzip.compress(NUMBERS.to_parquet()), "packed Parquet"),
        (database, "SQLite database"),
        (lambda: pickle.dumps(NUMBERS), "Python pickle"),
        (lambda: NUMBERS.to_json(orient="records"), "JSON document"),
        (NUMBERS.to_json, "JSON document"),
        (NUMBERS.to_html, "HTML"),
        (lambda: NUMBERS.to_stata("made.dta") or Path("made.dta").read_bytes(), "Stata"),
        (lambda: csv().encode("utf-16-le"), "encoding='utf-16-le'"),
        (lambda: bytes(range(256)) * 9, r"binary \.txt file(?!.*UTF-16)"),
        (lambda: pa.compress(csv().encode(), "zstd", asbytes=True)[:-40], "t.txt"),
        (lambda: "1 99999999999:1\n", "limit"),
    ],
)
def test_refusals_name_the_cause(content, message):
    with pytest.raises(ValueError, match=message):
        fitted(content(), target=-1)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_packed_files_in_a_folder(suffix):
    Path("t").mkdir()
    NUMBERS[:100].to_csv(f"t/a.csv.{suffix}", index=False)
    NUMBERS[100:].to_json(f"t/b.jsonl.{suffix}", orient="records", lines=True)
    fit = fastgd.solve(scan("t", "y"))
    assert (fit.report["rows"], fit.coef.tolist()) == (N, pytest.approx([3, -7]))


@pytest.mark.parametrize("table", [NUMBERS, LEVELS, NUMBERS.astype({"g": str})], ids=range(3))
@pytest.mark.parametrize("writer", ["pandas", "Dask"])
def test_partition_columns_are_columns(table, writer):
    if writer == "Dask":
        dd.from_pandas(table, 2).to_parquet("t", partition_on=["g"])
    else:
        table.to_parquet("t", partition_cols=["g"])
    Path("t/_SUCCESS").touch()
    expected = fastgd.solve(table, "y")
    for paths in ("t", "t/*", "t/*/*.parquet", sorted(Path("t").iterdir())):
        fit = fastgd.solve(scan(paths, "y"))
        assert fit.predict(table) == pytest.approx(table["y"])
        assert fit.feature_names == expected.feature_names or (writer, table.g[0]) == ("Dask", "0")
    one = scan(sorted(Path("t").glob("g=*"))[0])
    assert np.isin(fit.predict(one).round(), table["y"]).all()
    assert fastgd.solve(one, "y").feature_names == ("x",)


@pytest.mark.parametrize(("log", "kind"), [("_delta_log/0.json", "Delta"), (".hoodie/a", "Hudi")])
@pytest.mark.parametrize("paths", ["t", "t/*/*.parquet"])
def test_tables_with_a_log_are_refused(log, kind, paths):
    NUMBERS.to_parquet("t", partition_cols=["g"])
    Path("t", log).parent.mkdir()
    Path("t", log).touch()
    with pytest.raises(ValueError, match=kind):
        scan(paths)


def test_sparks_timestamps_reach_the_year_9999():
    table = pa.table({"t": [datetime.datetime(year, 1, 1) for year in (2000, 9600)], "y": [0, 19]})
    parquet.write_table(table, "t.pq", use_deprecated_int96_timestamps=True, store_schema=False)
    assert fastgd.solve(scan("t.pq", "y")).coef == pytest.approx([1 / 146_097])  # days in 400 years


def test_a_workbook_with_a_title_a_total_and_notes():
    table = NUMBERS.assign(x=X * 1e-15, g=np.array(["0123", "4567", "89", "00"])[G])
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"About": ["Made up"]}).to_excel(book, sheet_name="Notes")
        pd.concat([table, pd.DataFrame([{"g": "Total", "y": table["y"].sum()}])]).to_excel(
            book, sheet_name="2023", index=False, startrow=2
        )
        book.sheets["2023"]["A1"] = "A survey"
    fit = fastgd.solve(scan("t.xlsx", "y"))
    assert (fit.report["rows"], fit.coef[0], len(fit.coef)) == (N, pytest.approx(3e15), 5)
    with pd.ExcelWriter("t.xlsx", mode="a") as book:
        NUMBERS.to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(ValueError, match=r"'Notes', '2023', '2024'.*sheet='2023'"):
        fastgd.solve(scan("t.xlsx", "y"))
    assert fastgd.solve(scan("t.xlsx", "y", sheet="2024")).coef == pytest.approx([3, -7])


def test_a_key_that_first_comes_late(monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 700)
    rows = [{k: v for k, v in row.items() if k != "g" or i > 200} for i, row in NUMBERS.iterrows()]
    fit = fitted("".join(json.dumps(row, default=int) + "\n" for row in rows))
    assert fit.report["filled"] == {"g": 201}


@pytest.mark.parametrize("width", [30, 50_000])
@pytest.mark.parametrize("options", [{}, {"loss": "logistic"}, {"method": "minibatch"}], ids=str)
@pytest.mark.parametrize("is_large", [False, True])
def test_libsvm_gives_the_model_of_its_sparse_rows(width, options, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(lines, "CHUNK_BYTES", 20_000)
        monkeypatch.setattr(files, "BUFFER_VALUES", 4000)
    rng = np.random.default_rng(0)
    rows = sparse.random_array((N * 3, width), density=8 / width, rng=rng, format="csr")
    y = np.where(rows @ rng.standard_normal(width) > 0, 1, -1)
    dump_svmlight_file(rows, y, "t", comment="made up")
    fit = fastgd.solve(scan("t"), l2=1e-3, **options)
    expected = fastgd.solve(rows, y, l2=1e-3, loss=options.get("loss", "squared"))
    scores = fit.decision_function(scan("t"))
    assert scores == pytest.approx(
        expected.decision_function(rows), abs=0.2 if "method" in options else 0.01
    )
    assert main(["fit", "t", "--l2", "1", "--validation", "0.2", "--out", "m.json"]) == 0
    assert main(["predict", "m.json", "t", "--keep", "target", "--out", "p.csv"]) == 0
    assert pd.read_csv("p.csv")["target"].tolist() == y.tolist()


LIBSVM = "1 1:2 3:0.5\n-1 2:1e-3\n0\n2.5 1:-1 2:4 3:7\n"


@pytest.mark.parametrize(
    "text",
    [
        LIBSVM.replace("\n", "\r\n"),
        LIBSVM.replace("\n", "\r"),
        LIBSVM.replace(" ", " \t ").replace("\n", " \n\n  "),
        "\ufeff# made up\n+" + LIBSVM.replace("\n", " # é 9:9\n").strip(),
        LIBSVM.replace(" 1:", " qid:7 1:"),
        LIBSVM.replace("1:2 3:0.5", "3:.5 1:2."),
    ],
    ids=["Windows", "old Mac", "spaces", "comments", "queries", "any order"],
)
def test_libsvm_as_people_save_it(text):
    Path("t.svm").write_bytes(text.encode())
    X = np.array([[0, 2, 0, 0.5], [0, 0, 1e-3, 0], [0, 0, 0, 0], [0, -1, 4, 7]])
    fit = fastgd.solve(scan("t.svm"), l2=0.1)
    assert fit.coef == pytest.approx(fastgd.solve(X, [1, -1, 0, 2.5], l2=0.1).coef)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *((f"1 1:1 {word} 9:1", f"row 4 .*'{word}' in place of index:value") for word in
          ("4", "4:", ":4", "-1:3", "-2:3", "2.5:1", "2:3:4", "2:1,5", "size:3")),
        ("2:1 3:1", "row 4 .*'2:1' in place of one number"),
        ("1,2 3:1", "row 4 .*'1,2' in place of one number"),
        ("1 3:1 2:1 3:2", "repeated in row 4"),
        ("1 3:nan", "NaN at row 4"),
        ("1 70000000:1", "limit"),
    ],
)  # fmt: skip
def test_a_bad_line_of_libsvm_is_named(line, message, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 20)
    Path("t.svm").write_text(f"{LIBSVM}{line}\n{LIBSVM}")
    with pytest.raises(ValueError, match=message):
        fastgd.solve(scan("t.svm"))


def test_a_short_wide_file_takes_no_moments():
    rows = np.random.default_rng(0).integers(99, size=(50, 4097))
    text = csv(pd.DataFrame(rows).add_prefix("x"))
    fitted(text, target="x0")  # compile
    tracemalloc.start()
    fit = fitted(text, target="x0")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4096**2 / 3
    assert fit.coef == pytest.approx(fastgd.solve(rows[:, 1:], rows[:, 0]).coef)
