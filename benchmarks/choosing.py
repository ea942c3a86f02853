"""Contenders for cross-validation and for standard errors.

Paths have the same 100 values and the same 5 folds, and answer with their least held-out loss.
Peers get columns that are already standardised.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import fastgd

_ADELIE = Path(__file__).parents[1] / ".venv" / "adelie" / "bin" / "python"
_ADELIE_SCRIPT = """
import sys, adelie, numpy as np
table = np.load(sys.argv[1])
X, y, ratio = np.asfortranarray(table["X"]), table["y"], float(table["ratio"])
options = {"lmda_path_size": 100, "min_ratio": ratio, "n_threads": 2, "progress_bar": False}
for _ in sys.stdin:
    glm = adelie.glm.gaussian(y)
    adelie.cv.cv_grpnet(X, glm, n_folds=5, seed=0, **options).fit(X, glm, progress_bar=False)
    print(flush=True)
"""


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

    strengths = 1 / (2 * 0.8 * len(y) * _values(X, y, loss="logistic", penalty="l2"))
    options = {"scoring": "neg_log_loss", "l1_ratios": (0,), "use_legacy_attributes": False}
    model = LogisticRegressionCV(Cs=strengths, cv=PredefinedSplit(_folds(y)), **options)
    Z = _standardised(X)
    return lambda: -model.fit(Z, y).scores_.mean(axis=0).max()


def adelie(X, y):
    """It needs NumPy 1, so it has an environment of its own. It draws its own folds, too."""
    folder, values = tempfile.TemporaryDirectory(), _values(X, y)
    table = Path(folder.name, "table.npz")
    np.savez(table, X=_standardised(X), y=y, ratio=values[-1] / values[0])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([_ADELIE, "-c", _ADELIE_SCRIPT, table], **pipes)

    def run():
        print(file=process.stdin, flush=True)
        if not process.stdout.readline():
            raise RuntimeError("adelie failed")
        return np.inf

    run.close = lambda: (process.communicate(), folder.cleanup())
    return run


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
