"""Dask collections, on a real cluster of worker processes."""

import os
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fastgd
from fastgd.cli.main import main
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
