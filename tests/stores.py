"""One table, kept in each of the ways that fastgd takes."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastgd
from fastgd.sources import files, passes
from fastgd.tables import lines

STORES = ["pandas", "polars", "csv", "large csv", "large parquet", "Dask"]


@pytest.fixture(params=STORES)
def store(request, tmp_path, monkeypatch):
    """Turns a pandas frame into that kind of X."""

    def stored(frame):
        if "large" in request.param:
            monkeypatch.setattr(files, "BUFFER_VALUES", 500)
            monkeypatch.setattr(lines, "CHUNK_BYTES", 20_000)
        if "csv" in request.param:
            frame.to_csv(tmp_path / "t.csv", index=False)
            return fastgd.scan(tmp_path / "t.csv")
        if "parquet" in request.param:
            frame.to_parquet(tmp_path / "t.parquet", row_group_size=250)
            return fastgd.scan(tmp_path / "t.parquet")
        converters = {"polars": pl.from_pandas, "Dask": lambda each: dd.from_pandas(each, 2)}
        return converters.get(request.param, pd.DataFrame)(frame)

    return stored


@pytest.fixture
def file_passes(monkeypatch):
    """Files count as large. It lists the passes that are made over them."""
    names, run = [], passes.Passes.run
    monkeypatch.setattr(files, "BUFFER_VALUES", 500)
    monkeypatch.setattr(
        passes.Passes,
        "run",
        lambda self, name, *rest: (names.append(name), run(self, name, *rest))[1],
    )
    return names


def shop(n=600, seed=0):
    """Raw numbers and text, and a target for each loss."""
    rng = np.random.default_rng(seed)
    z, town = rng.standard_normal((2, n)), rng.integers(4, size=n)
    score = 0.6 * z[0] - 0.3 * z[1] + 0.2 * town
    amount = rng.gamma(2, np.exp(score) / 2)
    targets = {
        "squared": score + rng.standard_normal(n) * (1 + town),
        "logistic": np.where(score + rng.logistic(size=n) > 0, "yes", "no"),
        "softmax": (np.outer(score, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(axis=1),
        "poisson": rng.poisson(np.exp(score)),
        "gamma": amount,
        "tweedie:1.5": amount * (rng.random(n) < 0.7),
    }
    columns = {
        "area": 5e4 + 1e3 * z[0],
        "town": np.array(list("abcd"))[town],
        "rate": 1e-3 * (z[1] + z[0]),
    }
    return pd.DataFrame(columns), targets | dict.fromkeys(["median", "huber"], targets["squared"])
