"""Linear models by gradient descent: the right answer on raw data, with no tuning, fast."""

from importlib import import_module
from typing import TYPE_CHECKING

from fastgd import losses, old_pickles, reference, schedules
from fastgd.api.fit import Fit, load
from fastgd.api.gradient import gradient
from fastgd.api.minimize import Minimum, minimize
from fastgd.api.path import PenaltyPath, penalty_path
from fastgd.api.solve import solve
from fastgd.api.summary import Summary
from fastgd.errors import (
    ConvergenceWarning,
    DataWarning,
    DivergenceError,
    SeparationWarning,
    needs_extra,
)
from fastgd.tables.scan import scan

if TYPE_CHECKING:
    from fastgd import plot as plot
    from fastgd.estimators.classifier import SGDClassifier as SGDClassifier
    from fastgd.estimators.logistic import LogisticRegression as LogisticRegression
    from fastgd.estimators.regressor import SGDRegressor as SGDRegressor

__version__ = "0.2.0"

__all__ = [
    "ConvergenceWarning",
    "DataWarning",
    "DivergenceError",
    "Fit",
    "Minimum",
    "PenaltyPath",
    "SeparationWarning",
    "Summary",
    "gradient",
    "load",
    "losses",
    "minimize",
    "penalty_path",
    "reference",
    "scan",
    "schedules",
    "solve",
]

old_pickles.register()

# Names that need an extra are imported on first use: their module, and the extra.
_OPTIONAL = {
    "plot": ("fastgd.plot", "plot"),
    "LogisticRegression": ("fastgd.estimators.logistic", "sklearn"),
    "SGDClassifier": ("fastgd.estimators.classifier", "sklearn"),
    "SGDRegressor": ("fastgd.estimators.regressor", "sklearn"),
}


def __getattr__(name: str) -> object:
    if name not in _OPTIONAL:
        raise AttributeError(f"module 'fastgd' has no attribute {name!r}")
    path, extra = _OPTIONAL[name]
    with needs_extra(extra, f"fastgd.{name}"):
        module = import_module(path)
    globals()[name] = module if path == f"fastgd.{name}" else getattr(module, name)
    return globals()[name]
