"""Dask collections, on a real cluster of worker processes."""

import os
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fastgd
from fastgd.cli.main import main
from fastgd.sources import dask as source
from tests.hard_tables import HardTable, quick_trips, trips
from tests.problems import assert_same_fit, raw

pytestmark = pytest.mark.xdist_group("cluster")

X, y = raw(3000)
X, y = X[np.argsort(y)], np.sort(y)
UNEVEN = (0, 1000, 1, 0, 1500, *[49] * 10, 9)
FRAME = pd.DataFrame(X).add_prefix("x").assign(y=y)


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def test_the_local_scheduler():
    assert_same_fit(fastgd.solve(da.from_array(X, (700, 2)), y), fastgd.solve(X, y))


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    "options", [{}, {"l1": 0.1, "l2": 0.1}, {"learning_rate": 1e-13, "tol": None}]
)
def test_uneven_and_empty_blocks(options):
    weights = np.arange(3000.0) * (np.arange(3000) > 1000)
    lazy = da.from_array(X, (UNEVEN, -1)), da.from_array(y, 777)
    fit = fastgd.solve(*lazy, sample_weight=da.from_array(weights, 500), **options)
    assert_same_fit(fit, fastgd.solve(X, y, sample_weight=weights, **options), 1e-7)
    predictions = fit.predict(lazy[0])
    assert isinstance(predictions, da.Array)
    np.testing.assert_allclose(predictions.compute(), fit.predict(X))


@pytest.mark.usefixtures("client")
def test_dataframes():
    lazy = dd.from_pandas(FRAME, npartitions=7)
    lazy, rows = lazy[lazy["y"] > y[900]], FRAME[901:]
    features = lazy.drop(columns="y")
    expected = fastgd.solve(rows.drop(columns="y"), rows["y"])
    assert_same_fit(fastgd.solve(features.to_dask_array(), rows["y"]), expected)
    assert_same_fit(fit := fastgd.solve(features, lazy["y"]), expected)
    np.testing.assert_allclose(
        fit.predict(lazy[lazy.columns[::-1]]).compute(), expected.predict(rows)
    )


def die_once(block, marker, block_id=None):
    if block_id[0] == 4 and not Path(marker).exists():
        Path(marker).touch()
        os._exit(1)
    return block


@pytest.mark.usefixtures("client")
def test_a_worker_killed_in_mid_run(tmp_path):
    lazy = da.from_array(X, (UNEVEN, -1)).map_blocks(die_once, str(tmp_path / "died"), meta=X[:0])
    assert_same_fit(fastgd.solve(lazy, y), fastgd.solve(X, y))
    assert (tmp_path / "died").exists()


def test_each_block_is_made_once():
    made = []
    lazy = da.from_array(X, (500, -1)).map_blocks(lambda block: made.append(1) or block, meta=X[:0])
    fastgd.solve(lazy, lazy.sum(axis=1))
    assert len(made) == 6


def test_files_on_a_cluster(cluster, tmp_path):
    FRAME[:2000].assign(kind="a").to_parquet(tmp_path / "a.parquet", row_group_size=100)
    FRAME[2000:].assign(kind="b").to_csv(tmp_path / "b.csv", index=False)
    flags = [
        "--target",
        "y",
        "--scheduler",
        cluster.scheduler_address,
        "--out",
        str(tmp_path / "m.json"),
    ]
    assert main(["fit", str(tmp_path), *flags]) == 0
    assert_same_fit(fastgd.load(tmp_path / "m.json"), fastgd.solve(fastgd.scan(tmp_path, "y")))


def test_refusals():
    bad, lazy = X.copy(), da.from_array(X, (UNEVEN, -1))
    bad[2600, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2600, column 3"):
        fastgd.solve(da.from_array(bad, (UNEVEN, -1)), y)
    with pytest.raises(ValueError, match="round trip"):
        fastgd.solve(lazy, y, method="minibatch")
    with pytest.raises(ValueError, match="3000 rows but y has 2999"):
        fastgd.solve(lazy, y[1:])
    with pytest.raises(ValueError, match="must have one"):
        fastgd.solve(lazy, X)


def merged(table):
    return table.merge(dd.from_pandas(pd.DataFrame({"k": range(17)}), 4), on="k", broadcast=False)


@pytest.fixture
def read(tmp_path):
    """Reads files whose indexes all start from 0, as those of CSV files do."""
    rows = np.random.default_rng(0).standard_normal((1200, 2))
    table = pd.DataFrame(rows, columns=["a", "b"]).assign(
        y=rows @ [2, 10] + 1, k=np.arange(1200) % 17
    )
    for i in range(6):
        table[200 * i : 200 * i + 200].to_csv(tmp_path / f"{i}.csv", index=False)
    return lambda **options: dd.read_csv(f"{tmp_path}/*.csv", **options)


def both(table):
    return table[["a", "b"]], table["y"]


def targets_of(read):
    return read()["y"].compute().to_numpy()


PAIRINGS = {
    "persisted": lambda read: dask.persist(*both(read())),
    "read apart": lambda read: (read()[["a", "b"]], read(usecols=["y"])),
    "fewer partitions": lambda read: (both(read())[0].repartition(npartitions=4), read()["y"]),
    "cut elsewhere": lambda read: (both(read())[0], dd.from_array(targets_of(read), 230)),
    "in memory": lambda read: (both(read())[0], pd.Series(targets_of(read), range(1200, 0, -1))),
    "an array": lambda read: (both(read())[0], read()["y"].to_dask_array(lengths=True).rechunk(77)),
    "filtered": lambda read: both((table := read())[table["a"] > 0]),
    "merged": lambda read: both(merged(read())),
    "sorted": lambda read: both(read().sort_values("k")),
    "merged and persisted": lambda read: (
        (table := merged(read()).persist())[["a", "b"]],
        table["y"].compute(),
    ),
}


@pytest.mark.parametrize("pairing", PAIRINGS)
@pytest.mark.parametrize("on_cluster", [False, True])
def test_rows_are_paired_by_position(read, pairing, on_cluster, request):
    if on_cluster:
        request.getfixturevalue("client")
    fit = fastgd.solve(*PAIRINGS[pairing](read))
    assert (*fit.coef, fit.intercept) == pytest.approx((2, 10, 1))


def test_weights_are_paired_by_position(read):
    weights = np.arange(1200) % 3 == 0
    features, y = both(read())
    spoilt = da.from_array(y.compute().to_numpy() + 100 * ~weights, 500)
    assert fastgd.solve(features, spoilt, sample_weight=weights).intercept == pytest.approx(1)


@pytest.mark.parametrize(
    "targets",
    [
        lambda read: merged(read(usecols=["k", "y"]))["y"],
        lambda read: merged(read())["y"].to_dask_array(),
        lambda read: merged(read())["y"].compute(),
    ],
)
@pytest.mark.parametrize("on_cluster", [False, True])
def test_an_order_that_cannot_be_known_is_refused(read, targets, on_cluster, request):
    if on_cluster:
        request.getfixturevalue("client")
    with pytest.raises(ValueError, match=r"another order each time.*persist"):
        fastgd.solve(merged(read())[["a", "b"]], targets(read))


@pytest.mark.parametrize(("seconds", "n_passes"), [(1e7, 1), (1, 4)])
@pytest.mark.parametrize("as_frame", [False, True])
def test_each_partition_is_read_once_a_pass(seconds, n_passes, as_frame, monkeypatch):
    table = HardTable.of([partial(trips, seconds=seconds)], 3000)
    reads, rounds, run = [], [], source._Rounds.run
    monkeypatch.setattr(source._Rounds, "run", lambda *args: rounds.append(1) or run(*args))

    def read_part(i):
        reads.append(i)
        return pd.DataFrame(table.X).add_prefix("x").assign(y=table.y)[i::3]

    frame = dd.from_map(read_part, range(3), meta=read_part(0)[:0])
    array = frame.to_dask_array(lengths=[1000] * 3)
    reads.clear()
    fit = fastgd.solve(
        *((frame[["x0", "x1"]], frame["y"]) if as_frame else (array[:, :2], array[:, 2]))
    )
    assert table.objective(fit.coef, fit.intercept) == pytest.approx(table.least(), rel=1e-8)
    assert len(reads) == 3 * len(rounds) <= 3 * n_passes


def test_hard_columns_in_files_on_a_cluster(cluster, tmp_path):
    table = HardTable.of([quick_trips], 3000)
    pd.DataFrame(table.X).add_prefix("x").assign(y=table.y).to_parquet(tmp_path / "t.parquet")
    fit = fastgd.solve(fastgd.scan(tmp_path, "y", scheduler=cluster.scheduler_address))
    assert table.objective(fit.coef, fit.intercept) == pytest.approx(table.least(), rel=1e-8)
