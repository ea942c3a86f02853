"""Each of `solve`'s losses with all its options, on every source and by every method."""

from functools import cache

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastgd
from fastgd import losses, reference
from fastgd.sources import files
from tests import exact

N, D = 403, 5
_rng = np.random.default_rng(0)
UNITS = np.array([1e3, 1, 1e-2, 1, 1])
EASY = _rng.standard_normal((N, D)) + _rng.standard_normal((N, 1))
EASY[:, 4] = _rng.random(N) < 0.2
X = EASY * UNITS
_signal = EASY @ [0.6, -0.5, 0.3, 0.02, 1]
_order = np.argsort(_signal + _rng.logistic(size=N))  # so that rows come sorted by class
X, EASY, _signal = X[_order], EASY[_order], _signal[_order]
_counts = _rng.poisson(np.exp(_signal))
CASES = {
    "squared": (losses.Squared(), _signal + _rng.standard_normal(N)),
    "logistic": (losses.Logistic(), np.arange(N) * 2 // N),
    "softmax": (losses.Softmax(3), np.arange(N) * 3 // N),
    "poisson": (losses.Poisson(), _counts),
    "gamma": (losses.Gamma(), _rng.gamma(2, np.exp(_signal))),
    "tweedie": (losses.Tweedie(1.5), _counts * _rng.gamma(2, 1, N)),
    "quantile": (losses.Quantile(0.8), _signal + _rng.standard_t(3, N)),
    "huber": (losses.Huber(0.7), _signal + _rng.standard_t(2, N)),
}
WEIGHTS, OFFSETS = _rng.uniform(0, 2, N), _rng.normal(0, 0.3, (N, 3))
TERMS = {
    "l2": np.array([1e-2, 0, 1e-2, 0, 0.1]) * UNITS**2,
    "l1": np.array([0, 1e-2, 1e-2, 0.3, 0]) * UNITS,
    "lower": np.array([-np.inf, -0.2, -np.inf, -np.inf, 0.05]) / UNITS,
    "upper": np.array([0.3, np.inf, np.inf, np.inf, np.inf]) / UNITS,
}
METHODS = ["batch", "minibatch", "stochastic"]


def offset_for(name):
    return OFFSETS if name == "softmax" else OFFSETS[:, 0]


def rows_loss(name, scores):
    """As cvxpy writes it."""
    loss, y = CASES[name]
    match loss:
        case losses.Softmax():
            return cp.log_sum_exp(scores, axis=1) - cp.sum(
                cp.multiply(np.eye(3)[y], scores), axis=1
            )
        case losses.Logistic():
            return cp.logistic(scores) - cp.multiply(y, scores)
        case losses.Poisson():
            return 2 * (cp.exp(scores) + cp.multiply(y, np.log(np.maximum(y, 1)) - 1 - scores))
        case losses.Gamma():
            return 2 * (scores - np.log(y) + cp.multiply(y, cp.exp(-scores)) - 1)
        case losses.Tweedie():
            return 4 * (cp.exp(scores / 2) + cp.multiply(y, cp.exp(-scores / 2)) - 2 * y**0.5)
        case losses.Quantile(q):
            return cp.maximum(q * (y - scores), (1 - q) * (scores - y))
        case losses.Huber(delta):
            return cp.huber(scores - y, delta)
    return cp.square(scores - y)


def objective(name, w, intercept):
    """Of coefficients on the easy columns, with a column for each score."""
    scores = EASY @ w + np.ones((N, 1)) @ intercept
    scores = (scores if name == "softmax" else scores[:, 0]) + offset_for(name)
    mean = WEIGHTS / WEIGHTS.sum() @ rows_loss(name, scores)
    return mean + cp.sum(TERMS["l2"] / UNITS**2 @ cp.square(w) + TERMS["l1"] / UNITS @ cp.abs(w))


@cache
def least(name, is_constant=False):
    k = CASES[name][0].n_scores
    w, intercept = cp.Variable((D, k)), cp.Variable((1, k))
    lower, upper = ((TERMS[side] * UNITS).clip(-99, 99)[:, None] for side in ("lower", "upper"))
    limits = [w == 0] if is_constant else [w >= lower, w <= upper]
    problem = cp.Problem(cp.Minimize(objective(name, w, intercept)), limits)
    return problem.solve("CLARABEL", tol_gap_rel=1e-10, tol_gap_abs=1e-11)


@pytest.fixture(params=["C", "F", "csr", "file", "large file", "Dask"])
def source(request, tmp_path, monkeypatch):
    """Given a case, the arguments that fit it from that kind of source."""

    def arguments(name):
        (loss, y), offset, kind = CASES[name], offset_for(name), request.param
        if "file" not in kind:
            convert = {"F": np.asfortranarray, "csr": sparse.csr_array}.get(kind, np.asarray)
            rows = da.from_array(X, 150) if kind == "Dask" else convert(X)
            return {"X": rows, "y": y, "loss": loss, "sample_weight": WEIGHTS, "offset": offset}
        offsets = pd.DataFrame(offset).add_prefix("offset")
        frame = pd.DataFrame(X).add_prefix("x").assign(y=y, w=WEIGHTS).join(offsets)
        frame.to_parquet(tmp_path / "t.parquet", row_group_size=150)
        scan = fastgd.scan(tmp_path / "t.parquet", "y")
        return {"X": scan, "loss": loss, "sample_weight": "w", "offset": list(offsets)}

    if request.param in ("large file", "Dask"):
        monkeypatch.setattr(files, "BUFFER_VALUES", 1500)
        monkeypatch.setattr("fastgd.solvers.glances.MOST_SAMPLED_VALUES", 1200)
        monkeypatch.setattr("fastgd.solvers.glances._FEWEST_SAMPLED", 100)
    arguments.kind = request.param
    return arguments


# Each loss compiles kernels of its own, so its tests share a process.
NAMES = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in CASES]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", NAMES)
def test_auto_reaches_the_optimum(source, name, method):
    if source.kind == "Dask" and method != "batch":
        with pytest.raises(ValueError, match='method="batch"'):
            fastgd.solve(**source(name), method=method)
        return
    fit = fastgd.solve(**source(name), method=method, **TERMS)
    coef = fit.coef.reshape(D, -1)
    reached = objective(
        name, cp.Constant(coef * UNITS[:, None]), np.atleast_2d(fit.intercept)
    ).value
    allowed = 1e-6 if name == "quantile" else 2e-8
    allowed = allowed * least(name) if method == "batch" else 3e-3 * least(name, is_constant=True)
    assert fit.converged
    assert abs(reached - least(name)) <= allowed
    assert ((TERMS["lower"] <= coef.T) & (TERMS["upper"] >= coef.T)).all()
    penalty = (TERMS["l2"] @ coef**2 + TERMS["l1"] @ np.abs(coef)).sum()
    assert fit.loss == pytest.approx(reached - penalty, rel=1e-10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", NAMES)
def test_a_rate_makes_the_textbook_update(source, name, method):
    options = {"method": "batch" if source.kind == "Dask" else method, "sampling": "cyclic"}
    options |= {"learning_rate": 1e-8, "n_epochs": 2, "tol": None, "batch_size": 16}
    options |= TERMS | {"l1": [0, 50, 1, 1e4, 0], "upper": {0: 1e-6}}
    fit, (loss, y) = fastgd.solve(**source(name), **options), CASES[name]
    theirs = reference.solve(
        X, y, loss=loss, sample_weight=WEIGHTS, offset=offset_for(name), **options
    )
    for field in ("coef", "intercept", "loss", "loss_history"):
        np.testing.assert_allclose(getattr(fit, field), getattr(theirs, field), 1e-8, 1e-20)


@pytest.mark.parametrize("name", NAMES)
def test_the_gradient_is_the_reference_s(source, name):
    (loss, y), arguments = CASES[name], {"y": None} | source(name)
    coef = np.squeeze(np.random.default_rng(1).normal(0, 0.2, (loss.n_scores, D)) / UNITS).T
    options = {"loss": loss, "sample_weight": WEIGHTS, "offset": offset_for(name)}
    ours = fastgd.gradient(coef=coef, intercept=0.1, **arguments)
    for mine, theirs in zip(ours, reference.gradient(X, y, coef, 0.1, **options), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-9)
    if name != "squared":
        scores = X @ coef + 0.1 + offset_for(name)
        assert ours[0] == pytest.approx(exact.mean_loss(loss, scores, y, WEIGHTS), rel=1e-10)
