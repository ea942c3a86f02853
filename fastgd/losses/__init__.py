"""Losses, one to a file. `Loss` says what a new one must define."""

from fastgd.losses.base import Loss
from fastgd.losses.epsilon_insensitive import EpsilonInsensitive
from fastgd.losses.huber import Huber
from fastgd.losses.squared import Squared

__all__ = ["EpsilonInsensitive", "Huber", "Loss", "Squared"]
