"""Every benchmark, defined once for asv, pytest-benchmark and the comparison with peers."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from benchmarks import contenders as run
from benchmarks import data
from fastgd import reference

# CI sets this to run each benchmark once at a small size.
SHRINK = int(os.environ.get("FASTGD_BENCH_SHRINK", "1"))


@dataclass(frozen=True)
class Case:
    """A job, on a table of `n` rows, and who does it. fastgd comes first."""

    group: str
    label: str
    n: int
    make: Callable
    contenders: dict[str, Callable]
    penalty: dict[str, float] = field(default_factory=dict)
    agreement: float = 1e-6
    """How far fastgd's objective may exceed a peer's, relative to it."""

    def data(self, shrink=1):
        return self.make(max(min(self.n, 2000), self.n // (shrink * SHRINK)))


def sklearn(name, **options):
    return partial(run.estimator, path=f"sklearn.linear_model.{name}", **options)


def _label(n, d, *notes):
    rows = f"{n / 1e6:g}M" if n >= 1e6 else f"{n / 1e3:g}k" if n >= 1e4 else n
    return " ".join([f"{rows}x{d}", *(str(note) for note in notes if note not in ("float64", "C"))])


def _dense(group, make, n, d, contenders, dtype="float64", order="C", note="C", **rest):
    table = partial(make, d=d, dtype=dtype, order=order)
    return Case(group, _label(n, d, dtype, order, note), n, table, contenders, **rest)


def _rows(d, dtype, most):
    """Enough rows for about 300 MB, far more than a CPU cache."""
    n = min(most, 300_000_000 // ((d + 1) * (8 if dtype == "float64" else 4)))
    return int(float(f"{n:.1g}"))


def _gradients():
    contenders = {
        "fastgd": run.gradient,
        "reference": partial(run.gradient, module=reference),
        "JAX": run.jax_gradient,
        "read": run.read_once,
    }
    for dtype in ("float64", "float32"):
        for d in (1, 3, 8, 17, 33, 130, 1000):
            n = _rows(d, dtype, 40_000_000)
            yield _dense("gradient", data.standard, n, d, contenders, dtype, agreement=1e-2)
    for d in (7, 130):
        n = _rows(d, "float64", 40_000_000)
        yield _dense("gradient", data.standard, n, d, contenders, order="F")


def _sgd(**options):
    """scikit-learn halves the squared loss, so the same step takes twice the rate."""
    shared = {
        "learning_rate": "constant",
        "eta0": 2 * run.RATE,
        "max_iter": run.EPOCHS,
        "tol": None,
    }
    return sklearn("SGDRegressor", **shared, **options)


def _stochastic():
    ours = partial(run.epochs, method="stochastic")
    contenders = {"fastgd": ours, "SGDRegressor": _sgd(penalty=None)}
    for dtype in ("float64", "float32"):
        for d in (1, 7, 33, 130, 1000):
            n = _rows(d, dtype, 5_000_000)
            yield _dense("stochastic", data.standard, n, d, contenders, dtype, agreement=0.05)
    contenders = {"fastgd": partial(ours, l2=1e-4), "SGDRegressor": _sgd(alpha=1e-4)}
    for d in (10_000, 1_000_000):
        table, n = partial(data.sparse, d=d), 1_000_000
        yield Case("stochastic", _label(n, d, "sparse"), n, table, contenders, {"l2": 1e-4}, 0.05)


def _minibatches():
    for dtype in ("float64", "float32"):
        for d in (1, 17, 130, 1000):
            for size in (16, 128, 1024):
                ours = partial(run.epochs, method="minibatch", batch_size=size)
                contenders = {
                    "fastgd": ours,
                    "reference": partial(ours, module=reference),
                    "JAX": partial(run.jax_epochs, batch_size=size),
                }
                n, note = _rows(d, dtype, 4_000_000), f"by {size}"
                yield _dense(
                    "minibatch", data.standard, n, d, contenders, dtype, note=note, agreement=0.05
                )


def _batches():
    for n, d, n_epochs in (
        (50, 1, 1000),
        (2000, 12, 1000),
        (1_000_000, 33, 3),
        (1_000_000, 33, 30),
    ):
        ours = partial(run.epochs, learning_rate=0.01, n_epochs=n_epochs)
        contenders = {"fastgd": ours, "reference": partial(ours, module=reference)}
        yield _dense("batch", data.standard, n, d, contenders, note=f"{n_epochs} epochs")


def _optima():
    contenders = {
        "fastgd": run.solve,
        "normal equations": run.normal_equations,
        "Ridge": sklearn("Ridge", alpha=1e-9),
        "intelex": partial(run.estimator, path="sklearnex.linear_model.LinearRegression"),
        "glum": partial(run.estimator, path="glum.GeneralizedLinearRegressor", alpha=0),
    }
    shapes = (10_000_000, 3), (2_000_000, 20), (1_000_000, 50), (1_000_000, 100), (300_000, 300)
    for n, d in (*shapes, (100_000, 1000)):
        yield _dense("optimum", data.raw, n, d, contenders, agreement=1e-7)
    for n, d in ((2_000_000, 20), (1_000_000, 100)):
        yield _dense("optimum", data.raw, n, d, contenders, order="F", agreement=1e-7)
    yield _dense("optimum", data.raw, 1_000_000, 100, contenders, "float32", agreement=1e-7)
    several = {name: call for name, call in contenders.items() if name != "glum"}
    yield _dense(
        "optimum", partial(data.raw, n_targets=8), 1_000_000, 33, several, note="8 targets"
    )
    small = {"fastgd": run.solve, "LinearRegression": sklearn("LinearRegression")}
    yield _dense("optimum", data.raw, 2000, 12, small)


def _penalised():
    for n, d in ((1_000_000, 20), (200_000, 300)):
        contenders = {"fastgd": partial(run.solve, l1=0.02), "Lasso": sklearn("Lasso", alpha=0.01)}
        yield _dense("lasso", data.standard, n, d, contenders, penalty={"l1": 0.02})

    def ridge(X, y, solver):
        return sklearn("Ridge", alpha=1e-5 * len(y), solver=solver, tol=1e-5)(X, y)

    contenders = {"fastgd": partial(run.solve, l2=1e-5)}
    contenders |= {solver: partial(ridge, solver=solver) for solver in ("sparse_cg", "lsqr", "sag")}
    for n, d in ((500_000, 1000), (500_000, 50_000), (500_000, 1_000_000)):
        yield Case(
            "sparse optimum", _label(n, d), n, partial(data.sparse, d=d), contenders, {"l2": 1e-5}
        )


def _predictions():
    contenders = {"fastgd": run.predict, "LinearRegression": run.sklearn_predict}
    for n, d in ((2000, 12), (2_000_000, 17), (300_000, 130)):
        yield _dense("predict", data.standard, n, d, contenders)


CASES = [
    case
    for cases in (
        _gradients,
        _batches,
        _stochastic,
        _minibatches,
        _optima,
        _penalised,
        _predictions,
    )
    for case in cases()
]
