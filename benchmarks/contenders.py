"""The work that is timed, as fastgd and each of its peers would do it.

Each function takes the data, prepares outside the clock, and returns the call to time. That call
returns a loss or `(coef, intercept)`, so that answers can be compared.
"""

import os
import subprocess
import sys
import tempfile
from importlib import import_module

import numpy as np

import fastgd

RATE = 1e-4
EPOCHS = 3


def _params(model):
    if isinstance(model, fastgd.Fit):
        return model.coef, model.intercept
    coef = np.atleast_2d(model.coef_)
    return coef[0] if len(coef) == 1 else coef.T, model.intercept_


def gradient(X, y, module=fastgd, **options):
    coef = np.full(X.shape[1], 0.01, X.dtype)
    return lambda: module.gradient(X, y, coef, 1.0, **options)[0]


def jax_gradient(X, y):
    import jax

    jax.config.update("jax_enable_x64", True)
    X, y, coef = map(jax.numpy.asarray, (X, y, np.full(X.shape[1], 0.01, X.dtype)))

    @jax.jit
    def compute(X, y, coef):
        errors = X @ coef + 1.0 - y
        return (errors**2).mean(), errors @ X * (2 / len(y)), 2 * errors.mean()

    return lambda: float(jax.block_until_ready(compute(X, y, coef))[0])


def read_once(X, y):
    """The memory limit: add up the same bytes, on every thread."""
    from benchmarks.bandwidth import add_up

    return lambda: add_up(X) + add_up(y)


def epochs(X, y, module=fastgd, n_epochs=EPOCHS, **options):
    options = {"learning_rate": RATE, "n_epochs": n_epochs, "tol": None, **options}
    return lambda: _params(module.solve(X, y, **options))


def jax_epochs(X, y, batch_size):
    import jax

    jax.config.update("jax_enable_x64", True)
    n, d = X.shape
    X, y, rng = jax.numpy.asarray(X), jax.numpy.asarray(y), np.random.default_rng(0)

    @jax.jit
    def epoch(params, batches, X, y):
        def step(params, rows):
            (w, b), batch = params, X[rows]
            errors = (batch @ w + b - y[rows]) * (2 * RATE / batch_size)
            return (w - errors @ batch, b - errors.sum()), None

        return jax.lax.scan(step, params, batches)[0]

    def run():
        params = jax.numpy.zeros(d, X.dtype), jax.numpy.zeros((), X.dtype)
        for _ in range(EPOCHS):  # NumPy shuffles far faster than JAX does on a CPU
            order = rng.permutation(n)[: n - n % batch_size]
            params = epoch(params, order.reshape(-1, batch_size), X, y)
        return tuple(map(np.asarray, params))

    return run


def solve(X, y, **options):
    return lambda: _params(fastgd.solve(X, y, **options))


def normal_equations(X, y):
    """With the intercept, and without a centred copy of X."""

    def run():
        n = len(X)
        mean, y_mean = np.ones(n, X.dtype) @ X / n, y.mean(axis=0)
        gram, moment = (
            X.T @ X / n - np.outer(mean, mean),
            X.T @ y / n - np.multiply.outer(mean, y_mean),
        )
        coef = np.linalg.solve(gram, moment)
        return coef, y_mean - mean @ coef

    return run


def _class(path):
    module, name = path.rsplit(".", 1)
    return getattr(import_module(module), name)


def estimator(X, y, path, weighted=False, **options):
    """Any class with scikit-learn's interface, by its dotted path."""
    make, weights = _class(path), {"sample_weight": row_weights(y)} if weighted else {}
    return lambda: _params(make(**options).fit(X, y, **weights))


def row_weights(y):
    return np.random.default_rng(1).uniform(0.5, 1.5, len(y))


def weighted_solve(X, y):
    return solve(X, y, sample_weight=row_weights(y))


def stream(X, y, path, chunk, classes=None, **options):
    """`partial_fit` on each chunk; single rows are predicted too."""
    make, more = _class(path), {} if classes is None else {"classes": np.array(classes)}
    chunks = [(X[i : i + chunk], y[i : i + chunk]) for i in range(0, len(y), chunk)]

    def run():
        model = make(**options)
        for rows, targets in chunks:
            model.partial_fit(rows, targets, **more)
            if chunk == 1:
                model.predict(rows)
        return _params(model)

    return run


def script(*arguments, code, cold=False):
    """A whole process, which prints a loss. A cold one starts with no compiled kernels."""

    def run():
        with tempfile.TemporaryDirectory() as cache:
            settings = os.environ | ({"NUMBA_CACHE_DIR": cache} if cold else {})
            settings.pop("PYTHONDONTWRITEBYTECODE", None)  # installed packages have their bytecode
            command = [sys.executable, "-c", code, *map(str, arguments)]
            return float(subprocess.check_output(command, env=settings))

    return run


def on_cluster(X, y, fit):
    """Blocks already in the memory of two worker processes."""
    import dask.array as da
    from distributed import Client, wait

    client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    X, y = (
        da.from_array(array, (len(y) // 16, -1)[: array.ndim], name=False).persist()
        for array in (X, y)
    )
    wait([X, y])

    def run():
        with client.as_current():
            return fit(X, y)()

    run.close = client.shutdown
    return run


def predict(X, y):
    fit = fastgd.solve(X[:5000], y[:5000])
    return lambda: float(fit.predict(X)[-1].sum())


def sklearn_predict(X, y):
    from sklearn.linear_model import LinearRegression

    model = LinearRegression().fit(X[:5000], y[:5000])
    return lambda: float(model.predict(X)[-1].sum())
