"""Peers that need an older Python, NumPy or scikit-learn, and so an environment of their own.

That process runs this file. It is sent the data once, and then the arguments of each timed call.
"""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

_PYTHON = Path(__file__).parents[1] / ".venv" / "older" / "bin" / "python"


def adelie(X, y, ratio):
    import adelie

    X = np.asfortranarray(X)
    options = {"lmda_path_size": 100, "min_ratio": ratio, "n_threads": 2, "progress_bar": False}

    def cross_validate():
        glm = adelie.glm.gaussian(y)
        adelie.cv.cv_grpnet(X, glm, n_folds=5, seed=0, **options).fit(X, glm, progress_bar=False)
        return np.inf  # it draws its own folds, so its loss is not comparable

    return cross_validate


def snap_ml(X, y, options):
    import snapml

    def fit(tol):
        model = snapml.LogisticRegression(fit_intercept=True, n_jobs=2, tol=tol, **options)
        model.fit(X, y)
        return model.coef_, model.intercept_

    return fit


def intelex(X, y, options):
    from sklearnex.linear_model import LogisticRegression

    def fit(tol):
        model = LogisticRegression(tol=tol, max_iter=1000, **options).fit(X, y)
        return model.coef_, model.intercept_

    return fit


def remote(peer, *data):
    """As `peer(*data)`, in the other process. That ends when this one does."""
    process = subprocess.Popen(
        [_PYTHON, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    _send((peer.__name__, data), process.stdin)

    def call(*arguments):
        _send(arguments, process.stdin)
        return pickle.load(process.stdout)

    return call


def _send(value, pipe):
    pickle.dump(value, pipe, protocol=4)  # NumPy 1 cannot read NumPy 2's arrays in later ones
    pipe.flush()


if __name__ == "__main__":
    name, data = pickle.load(requests := sys.stdin.buffer)
    call = globals()[name](*data)
    while requests.peek(1):
        _send(call(*pickle.load(requests)), sys.stdout.buffer)
