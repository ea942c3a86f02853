"""The peers for losses other than the squared error, each at its best.

They are given dense columns already standardised, and the loosest of their tolerances that ends
within 1e-6 of the optimum. Neither is timed.
"""

import time

import numpy as np
from scipy import sparse, special

import fastgd
from benchmarks import older_peers

_TOLERANCES = [10.0**-digits for digits in range(2, 11)]
_PATIENCE = 20  # seconds. A peer that is this slow, and not there yet, is timed where it is.
_NO_PENALTY = 1e-10  # as alpha, for those that cannot turn it off
_FREE_INTERCEPT = 10.0  # liblinear penalises its intercept, but less when it is scaled up


def mean_loss(loss, scores, y):
    if loss == "logistic":
        return np.mean(np.logaddexp(0, scores) - y * scores)
    if loss == "softmax":
        return -special.log_softmax(scores, axis=1)[np.arange(len(y)), y].mean()
    if loss in ("hinge", "classes"):  # the second is each class against the rest
        is_own = y if loss == "hinge" else y[:, None] == np.arange(scores.shape[1])
        return np.maximum(1 - (2 * is_own - 1) * scores, 0).mean()
    if loss == "huber":
        return 2 * special.huber(1.0, scores - y).mean()
    if loss == "poisson":
        return 2 * np.mean(special.xlogy(y, y) - y * scores - y + np.exp(scores))
    return np.abs(scores - y).mean() / 2


def peer(X, y, name, loss, l2=0.0, l1=0.0):
    best = fastgd.solve(X, y, loss=loss, l2=l2, l1=l1, tol=1e-8)
    mean, spread = np.zeros(X.shape[1]), 1.0
    if isinstance(X, np.ndarray):
        mean, spread = X.mean(axis=0), X.std(axis=0)
        Z = (X - mean) / spread
    else:
        Z = sparse.csr_matrix(X)  # Snap ML takes no other
    fit = _solver(name, Z, y, loss, l2, l1)

    def run(tol):
        coef, intercept = fit(tol)
        coef = (np.squeeze(coef) / spread).T
        return coef, np.squeeze(intercept) - mean @ coef

    def objective(coef, intercept):
        return mean_loss(loss, X @ coef + intercept, y) + np.sum(l2 * coef**2 + l1 * np.abs(coef))

    goal = objective(best.coef, best.intercept) * (1 + 1e-6)
    for tol in _TOLERANCES:
        start = time.perf_counter()
        if objective(*run(tol)) <= goal or time.perf_counter() - start > _PATIENCE:
            break
    return lambda: run(tol)


def _solver(name, Z, y, loss, l2, l1):
    """A function from a tolerance to the coefficients and the intercept."""
    if name == "statsmodels":
        import statsmodels.api as sm

        model = {"logistic": sm.Logit, "poisson": sm.Poisson, "median": sm.QuantReg}[loss]
        Z = sm.add_constant(Z)

        def fit_with_statsmodels(tol):
            options = {"p_tol": tol} if loss == "median" else {"tol": tol, "disp": False}
            params = model(y, Z).fit(**options).params
            return params[1:], params[0]

        return fit_with_statsmodels
    alpha = len(y) * (2 * l2 + l1)
    if name == "Snap ML":
        options = {"dual": alpha > 0, "regularizer": max(alpha, 1e-4)}
        return older_peers.remote(older_peers.snap_ml, Z, y, options)
    if name == "intelex":
        return older_peers.remote(older_peers.intelex, Z, y, {"C": 1 / (alpha or _NO_PENALTY)})

    def fit(tol):
        model = _estimator(name, loss, alpha, l1 > 0, tol).fit(Z, y)
        return model.coef_, model.intercept_

    return fit


def _estimator(name, loss, alpha, is_l1, tol):
    if name == "glum":
        from glum import GeneralizedLinearRegressor

        family = "binomial" if loss == "logistic" else loss
        return GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=tol)
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    options = {"solver": name, "tol": tol, "max_iter": 1000}
    if loss == "poisson":
        return PoissonRegressor(alpha=0, **options)
    if name == "liblinear":
        alpha, options = alpha or _NO_PENALTY, options | {"intercept_scaling": _FREE_INTERCEPT}
    return LogisticRegression(alpha=alpha, l1_ratio=float(is_l1), **options)
