"""Other losses on rows that are not in memory: few passes, whichever rows decide the fit."""

import warnings

import dask.array as da
import numpy as np
import pytest

import fastgd
from fastgd.sources import dask as dask_source

N_ROWS = 120_000


@pytest.fixture
def rounds(monkeypatch):
    monkeypatch.setattr("fastgd.solvers.glances.MOST_SAMPLED_VALUES", 2**17)
    made, run = [], dask_source._Rounds.run
    monkeypatch.setattr(dask_source._Rounds, "run", lambda *a: made.append(1) or run(*a))
    return made


def table(kind):
    """X, y, and the columns that separate its classes."""
    rng = np.random.default_rng(0)
    X, noise = rng.standard_normal((N_ROWS, 6)), rng.logistic(size=N_ROWS)
    y, columns = X[:, 0] + noise > 0, None
    match kind:
        case "rare levels":
            X[:, 3:] = np.arange(N_ROWS)[:, None] // 20 == [3, 400, 5000]
        case "strong":
            y = 30 * X[:, 0] + noise > 0
        case "rare class":
            y = X[:, 0] + noise > 7
        case "heavy tail":
            X[:, 1] = np.exp(3 * X[:, 1])
        case "separated":
            y, columns = X[:, 0] > X[:, 2], {0, 2}
        case "separated but for two rows":
            y = (X[:, 0] > X[:, 2]) ^ np.isin(np.arange(N_ROWS), [5, 77_777])
        case "a flag" | "a flag but for one row":
            X[:, 4] = is_flagged = X[:, 4] > 2
            y, columns = y | is_flagged, {4}
            if kind != "a flag":
                y[np.flatnonzero(is_flagged)[99]], columns = False, None
        case "an amount":
            X[:, 4] = (X[:, 4] > 1) * rng.random(N_ROWS)
            y, columns = y | (X[:, 4] > 0), {4}
        case "one class of three":
            y, columns = np.where(X[:, 3] > 1, 2, y), {3}
    return X, y, columns


def fit_and_separation(X, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fastgd.SeparationWarning)
        fit = fastgd.solve(X, y, loss="logistic")
    return fit, set(caught[0].message.columns) if caught else None


@pytest.mark.parametrize(
    "kind",
    [
        *("plain", "rare levels", "strong", "rare class", "heavy tail", "one class of three"),
        *("separated", "separated but for two rows", "a flag", "a flag but for one row"),
        "an amount",
    ],
)
def test_dask_takes_at_most_ten_rounds(kind, rounds, monkeypatch):
    X, y, columns = table(kind)
    fits = [fit_and_separation(rows, y) for rows in (da.from_array(X, 30_000), X)]
    assert len(rounds) <= 10
    monkeypatch.setattr("fastgd.solvers.problem.sample_share", lambda *_: None)
    without_a_sample, _ = fit_and_separation(X, y)
    for fit, named in fits:
        assert (fit.converged, named) == (True, columns)
        assert fit.loss == pytest.approx(without_a_sample.loss, rel=1e-8, abs=1e-14)
