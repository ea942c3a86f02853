"""Every loss, on every source, by every method, against an exact solver."""

from contextlib import closing
from dataclasses import dataclass
from functools import cache

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastgd
from fastgd.blocks.dense import Dense
from fastgd.kernels.elementwise import clamp
from fastgd.losses import EpsilonInsensitive, Huber, Loss, Squared
from fastgd.penalty import Penalty
from fastgd.solvers.methods import finish
from fastgd.solvers.problem import Problem
from fastgd.solvers.run import Run
from fastgd.solvers.state import Plan, State
from fastgd.sources import files
from fastgd.sources.base import Access, Given, Source
from fastgd.sources.opening import open_source
from fastgd.sources.sampling import Sampler
from tests import hard_tables as hard


@dataclass(frozen=True)
class SquaredHinge(Loss):
    """A loss from outside the package. It is no function of the error, and is not zero at zero."""

    def value_and_derivative(self, score, y):
        shortfall = clamp(1 - y * score, 0.0, np.inf)
        return shortfall * shortfall, -2 * y * shortfall

    def curvature(self, score, y):
        return 2.0 * (y * score < 1)


class Halves(Source):
    """A source from outside the package, which can only make passes."""

    def __init__(self, X, y, weights):
        super().__init__(*X.shape)
        weights = weights / weights.mean()
        self._blocks = [Dense(X[i::2], y[None, i::2], weights[i::2], 1) for i in (0, 1)]

    def reduce(self, task):
        return task(self._blocks[0]) + task(self._blocks[1])


N = 403  # which fills no vector
TABLE = hard.HardTable.of([hard.trips, hard.units, hard.levels], N)
TABLE = TABLE._replace(y=np.where(TABLE.y > np.median(TABLE.y), 1.0, -1.0))
WEIGHTS = np.random.default_rng(0).uniform(0, 2, N)
# Each with the same loss as cvxpy writes it, of the errors.
LOSSES = {
    "squared": (Squared(), cp.square),
    "huber": (Huber(0.05), lambda e: cp.huber(e, 0.05)),
    "epsilon": (EpsilonInsensitive(0.1), lambda e: cp.pos(cp.abs(e) - 0.1)),
    "squared epsilon": (Huber(np.inf, 0.3), lambda e: cp.square(cp.pos(cp.abs(e) - 0.3))),
    "hinge": (SquaredHinge(), lambda e: cp.square(cp.pos(-cp.multiply(TABLE.y, e)))),
}
PENALTIES = {"none": {}, "both": {"l2": 1e-3, "l1": 1e-3}}
BATCH_ONLY = ("Dask", "passes")


@pytest.fixture(params=["C", "F", "csr", "file", "large file", *BATCH_ONLY])
def data(request, tmp_path, monkeypatch):
    """A kind of source, and the X, y and weights that open it."""
    X, y, kind = TABLE.X, TABLE.y, request.param
    if "file" in kind:
        if kind == "large file":
            monkeypatch.setattr(files, "BUFFER_VALUES", 2000)
        frame = pd.DataFrame(X).add_prefix("x").assign(y=y, w=WEIGHTS)
        frame.to_parquet(tmp_path / "t.parquet", row_group_size=150)
        return kind, (fastgd.scan(tmp_path / "t.parquet", "y"), None, "w")
    if kind == "passes":
        return kind, (Halves(X, y, WEIGHTS), None, None)
    convert = {
        "F": np.asfortranarray,
        "csr": sparse.csr_array,
        "Dask": lambda X: da.from_array(X, 250),
    }
    return kind, (convert.get(kind, np.asarray)(X), y, WEIGHTS)


@cache
def least(loss, penalty):
    return TABLE.least(weights=WEIGHTS, loss=LOSSES[loss][1], **PENALTIES[penalty])


def fitted(arguments, loss, penalty, plan):
    access = Access(2, by_steps=plan.batch_size is not None)
    with closing(open_source(Given(*arguments), access)) as source:
        state = State(np.zeros((1, source.n_columns + 1)))
        finish(run := Run(Problem(source, loss, Penalty(**penalty)), plan, state))
    return run


@pytest.mark.parametrize("batch_size", [None, 16, 1], ids=["batch", "minibatch", "stochastic"])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_auto_reaches_the_optimum(data, loss, penalty, batch_size):
    (kind, arguments), (ours, theirs) = data, LOSSES[loss]
    tol = 1e-7 if loss != "epsilon" else 1e-4
    plan = Plan(tol=tol if batch_size is None else "auto", batch_size=batch_size)
    if batch_size and kind in BATCH_ONLY:
        with pytest.raises(ValueError, match='method="batch"'):
            fitted(arguments, ours, PENALTIES[penalty], plan)
        return
    run = fitted(arguments, ours, PENALTIES[penalty], plan)
    (params,), best = run.state.params, least(loss, penalty)

    def losses(errors):
        return theirs(cp.Constant(errors)).value

    options = {"weights": WEIGHTS, "loss": losses}
    reached = TABLE.objective(params[:-1], params[-1], **options, **PENALTIES[penalty])
    constant = TABLE.objective(0 * params[:-1], np.average(TABLE.y, weights=WEIGHTS), **options)
    assert run.state.stop_reason == "converged"
    assert reached - best <= 1.01 * (tol * best if batch_size is None else 3e-3 * constant)


@pytest.mark.parametrize("batch_size", [None, 16, 1], ids=["batch", "minibatch", "stochastic"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_rate_makes_the_textbook_update(data, loss, batch_size):
    (kind, arguments), ours = data, LOSSES[loss][0]
    batch_size = None if kind in BATCH_ONLY else batch_size
    rate, size, penalty = 1e-20, batch_size or N, {"l2": 1e17, "l1": 1e5}
    plan = Plan(rate, 2, None, batch_size, Sampler("cyclic", 0))
    w, b, weights = np.zeros(TABLE.X.shape[1]), 0.0, WEIGHTS / WEIGHTS.mean()
    for rows in 2 * np.split(np.arange(N), range(size, N, size)):
        slopes = weights[rows] * ours.value_and_derivative(TABLE.X[rows] @ w + b, TABLE.y[rows])[1]
        w = w - rate * (slopes @ TABLE.X[rows] / len(rows) + 2 * penalty["l2"] * w)
        w, b = w - w.clip(-rate * penalty["l1"], rate * penalty["l1"]), b - rate * slopes.mean()
    (params,) = fitted(arguments, ours, penalty, plan).state.params
    np.testing.assert_allclose(params, [*w, b], rtol=1e-8)


@pytest.mark.parametrize("loss", LOSSES)
def test_derivatives_agree_with_values(loss):
    ours, y, step = LOSSES[loss][0], TABLE.y, 1e-7
    score = np.random.default_rng(0).normal(0, 2, N)
    (low, down), (high, up) = (ours.value_and_derivative(score + h, y) for h in (-step, step))
    derivative = ours.value_and_derivative(score, y)[1]
    np.testing.assert_allclose(derivative, (high - low) / (2 * step), atol=1e-6)
    np.testing.assert_allclose(ours.curvature(score, y), (up - down) / (2 * step), atol=1e-6)
