"""What an algorithm may ask of the data.

Parameters are always a float64 array with one row per target: the coefficients, then the
intercept. Weights have a mean of 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastgd.kernels.losses import Loss
from fastgd.sources.moments import Moments, Spread
from fastgd.sources.sampling import Sampler

MAX_MOMENT_COLUMNS = 2048


class Rule(NamedTuple):
    """The update that each step makes. A penalty is one number, or one for each column."""

    batch_size: int
    l2: Any
    l1: Any
    fit_intercept: bool
    loss: Loss | None = None


class Transform(NamedTuple):
    """Rows become `(x − centre) @ basis` or, with no basis, `(x − centre)·scale`."""

    centre: np.ndarray
    scale: np.ndarray
    basis: np.ndarray | None = None
    stays_sparse: bool = False


class Rows(Protocol):
    """Rows that can be visited in any order."""

    block_values: int
    """How many values to transform at a time."""

    def steps(
        self, params: np.ndarray, runs: np.ndarray, rates: np.ndarray, rule: Rule
    ) -> tuple[np.ndarray, np.ndarray]:
        """Descend over each row of `runs` in turn; `rates` has one entry, or one for each step.

        Returns the parameters after each run, and each run's summed loss.
        """

    def transformed(self, rows: np.ndarray, transform: Transform, reach: float) -> "Rows":
        """A copy of some rows, with each weight capped at `reach` over the row's ‖x‖² + 1."""


class Source(ABC):
    """Rows, targets and weights, wherever they are kept."""

    n_rows: int
    n_columns: int
    n_targets: int

    @abstractmethod
    def gradient(
        self, params: np.ndarray, centre: np.ndarray | None = None, loss: Loss | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each target's mean loss, and its gradient, for the model `b + w·(x − centre)`."""

    @abstractmethod
    def curvature(self, directions: np.ndarray, centre: np.ndarray | None = None) -> np.ndarray:
        """Half the MSE's Hessian, times each row of `directions`."""

    def noise(self, spread: Spread) -> np.ndarray:
        """For each column, the least variation that `curvature` can tell from rounding."""
        return 3e-14 * np.sqrt(spread.variance + spread.mean**2)

    @abstractmethod
    def moments(self) -> Moments:
        """The moments of all rows."""

    def sample_moments(self) -> Moments | None:
        """The moments of a sample of the rows, if those of all rows would cost much more."""
        return None

    @property
    def moments_cost(self) -> float:
        """Roughly how many gradient passes it costs to take the moments and factor them."""
        return 0.0

    @abstractmethod
    def spread(self) -> Spread:
        """The mean and variance of each column of X."""

    @abstractmethod
    def target_spread(self) -> Spread:
        """The mean and variance of each target."""

    @abstractmethod
    def largest_row(self) -> float:
        """The greatest weight·(‖x‖² + 1) of any row."""

    @abstractmethod
    def stretches(
        self, sampler: Sampler, epoch: int, batch_size: int
    ) -> Iterator[tuple[Rows, np.ndarray]]:
        """An epoch in pieces of some tens of milliseconds: a table, and its rows to visit.

        Every piece but the last is a whole number of batches.
        """

    @abstractmethod
    def require_finite(self) -> None:
        """Raise a ValueError that locates the first NaN or infinity, if there is one."""
