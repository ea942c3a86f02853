"""Contenders for cross-validation and for standard errors.

Paths have the same 100 values and the same 5 folds, and answer with their least held-out loss.
Peers get columns that are already standardised.
"""

import numpy as np

import fastgd
from benchmarks import older_peers


def _standardised(X):
    return (X - X.mean(axis=0)) / X.std(axis=0) if isinstance(X, np.ndarray) else X


def _folds(y):
    return np.random.default_rng(0).permutation(len(y)) % 5


def _values(X, y, **options):
    return fastgd.penalty_path(X, y, folds=None, **options).values


def path(X, y, **options):
    folds = _folds(y)
    return lambda: fastgd.penalty_path(X, y, folds=folds, **options).cv_loss[:100].min()


def lasso_cv(X, y):
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    model, Z = LassoCV(alphas=_values(X, y) / 2, cv=PredefinedSplit(_folds(y))), _standardised(X)
    return lambda: model.fit(Z, y).mse_path_.mean(axis=1).min()


def ridge_cv(X, y):
    """It leaves out one row at a time, which is its quick way, so its loss is not comparable."""
    from sklearn.linear_model import RidgeCV

    model, Z = RidgeCV(_values(X, y, penalty="l2") * len(y)), _standardised(X)
    return lambda: model.fit(Z, y) and np.inf


def logistic_cv(X, y):
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import PredefinedSplit

    strengths = 2 * 0.8 * len(y) * _values(X, y, loss="logistic", penalty="l2")
    folds = PredefinedSplit(_folds(y))
    model = LogisticRegressionCV(alphas=strengths, cv=folds, scoring="neg_log_loss")
    Z = _standardised(X)
    return lambda: -model.fit(Z, y).scores_.mean(axis=0).max()


def adelie(X, y):
    values = _values(X, y)
    return older_peers.remote(older_peers.adelie, _standardised(X), y, values[-1] / values[0])


def errors(X, y, **options):
    """The answer is the first column's statistic, which no change of units moves."""
    return lambda: abs(fastgd.solve(X, y, **options).summary().statistic[1])


def statsmodels_errors(X, y, loss, inference):
    import statsmodels.api as sm

    model = {"squared": sm.OLS, "logistic": sm.Logit, "poisson": sm.Poisson}[loss]
    options = {} if loss == "squared" else {"disp": False}
    options |= {"cov_type": "HC1"} if inference == "robust" else {}
    Z = sm.add_constant(_standardised(X))
    return lambda: abs(model(y, Z).fit(**options).tvalues[1])
