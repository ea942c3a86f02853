"""Contenders for wide tables, sparse products, and the forms in which people hold their data."""

from functools import partial
from importlib import import_module

import numpy as np
from threadpoolctl import ThreadpoolController

import fastgd

_LASSO_TOLS = {"skglm": 1e-6, "celer": 1e-8, "sklearn.linear_model": 1e-6}
"""The loosest with which each ends within 1e-7 of the optimum, on the benchmarks' tables."""
_NEWTON_CD_TOL = 1e-4  # likewise


def lasso(X, y, l1, library, loss="squared"):
    """Stored by columns, which the peers prefer. They halve the squared error."""
    X = np.asfortranarray(X) if isinstance(X, np.ndarray) else X.tocsc()
    module, options = import_module(library), {"tol": _LASSO_TOLS[library], "max_iter": 100_000}
    if loss == "squared":
        model = module.Lasso(alpha=l1 / 2, **options)
    elif library != "skglm":
        kind = module.LogisticRegression if loss == "logistic" else module.PoissonRegressor
        alpha = l1 * X.shape[0] if loss == "logistic" else l1 / 2
        model = kind(alpha=alpha, l1_ratio=1, solver="newton-cd", tol=_NEWTON_CD_TOL)
    elif loss == "logistic":
        model = module.SparseLogisticRegression(alpha=l1, **options)
    else:
        from skglm import datafits, penalties, solvers

        datafit, solver = {
            "poisson": (datafits.Poisson(), solvers.ProxNewton),
            "huber": (datafits.Huber(1.0), solvers.AndersonCD),
        }[loss]
        model = module.GeneralizedLinearEstimator(datafit, penalties.L1(l1 / 2), solver(**options))

    def run():
        model.fit(X, y)
        return model.coef_.ravel(), model.intercept_

    return run


def at_its_best(X, y, name, solver, **options):
    """L-BFGS gets one BLAS thread, as with two, NumPy's and SciPy's pools slow it many times."""
    kind = getattr(import_module("sklearn.linear_model"), name)
    model, pools = kind(solver=solver, tol=1e-6, max_iter=1000, **options), ThreadpoolController()

    def run():
        with pools.limit(limits=1 if solver == "lbfgs" else None, user_api="blas"):
            model.fit(X, y)
        return model.coef_.T.squeeze(), model.intercept_

    return run


def non_negative(X, y):
    nnls = import_module("scipy.optimize").nnls

    def run():
        mean = X.mean(axis=0)
        coef = nnls(X - mean, y - y.mean())[0]
        return coef, y.mean() - mean @ coef

    return run


def minimize(X, y, by_scipy=False):
    """The squared error as a plain function, with its gradient."""

    def fun(w):
        return np.mean((X @ w - y) ** 2)

    def grad(w):
        return (X @ w - y) @ X * (2 / len(y))

    start = np.zeros(X.shape[1])
    if by_scipy:
        solve = partial(import_module("scipy.optimize").minimize, method="L-BFGS-B", tol=1e-10)
        return lambda: float(solve(fun, start, jac=grad).fun)
    return lambda: fastgd.minimize(fun, start, grad=grad).fun


def scipy_gradient(X, y):
    coef = np.full(X.shape[1], 0.01)

    def run():
        errors = X @ coef + 1.0 - y
        slopes = errors @ X * (2 / len(y)), 2 * errors.mean()
        return errors @ errors / len(y), slopes

    return lambda: run()[0]


def sparse_predict(X, y, by_scipy=False):
    fit = fastgd.solve(X[:2000], y[:2000], l2=1e-3)
    if by_scipy:
        return lambda: float((X @ fit.coef + fit.intercept)[-1])
    return lambda: float(fit.predict(X)[-1])


def in_form(X, y, form):
    """The same fit, of the same numbers held in another way. Its loss is not compared."""
    options = {"validation": 0.1} if form == "validation" else {}
    if form == "polars":
        X = import_module("polars").DataFrame({f"x{j}": column for j, column in enumerate(X.T)})
    elif form == "mixed pandas":
        X = import_module("pandas").DataFrame(X).add_prefix("x")
        X = X.astype(dict.fromkeys(X.columns[1::4], np.float32))
        X[X.columns[0]] = (X.iloc[:, 0] * 1000).astype(np.int64)
    elif form == "view":
        X = np.column_stack([y, X])[:, 1:]
    return lambda: fastgd.solve(X, y, **options).n_epochs * 0.0
