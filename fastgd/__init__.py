"""Linear models by gradient descent: the right answer on raw data, with no tuning, fast."""

from fastgd import reference, schedules
from fastgd.errors import ConvergenceWarning, DivergenceError
from fastgd.fit import Fit, load
from fastgd.solver import gradient, solve

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "DivergenceError",
    "Fit",
    "gradient",
    "load",
    "reference",
    "schedules",
    "solve",
]
