"""Losses, to pass as `loss`. `Loss` says what a new one must define."""

from fastgd.losses.base import Loss
from fastgd.losses.epsilon_insensitive import EpsilonInsensitive
from fastgd.losses.huber import Huber
from fastgd.losses.logistic import Logistic
from fastgd.losses.quantile import Quantile
from fastgd.losses.softmax import Softmax
from fastgd.losses.squared import Squared
from fastgd.losses.tweedie import Gamma, Poisson, Tweedie

__all__ = [
    "EpsilonInsensitive",
    "Gamma",
    "Huber",
    "Logistic",
    "Loss",
    "Poisson",
    "Quantile",
    "Softmax",
    "Squared",
    "Tweedie",
]

for _name in __all__:  # so that a pickled estimator gives its loss's public name
    globals()[_name].__module__ = __name__
