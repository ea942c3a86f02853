"""Means and covariances: all that the squared loss needs to know about the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgd.kernels.blas import dots, product


class Spread(NamedTuple):
    """Weighted means and variances, by column."""

    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class Moments:
    """The total weight, mean and covariance of the columns of X followed by the targets."""

    weight: float
    mean: np.ndarray
    covariance: np.ndarray
    n_columns: int

    @classmethod
    def from_gram(cls, lower: np.ndarray, shift: np.ndarray, n_columns: int) -> "Moments":
        """From the lower triangle of the summed products of [columns − shift, 1]."""
        size = len(shift)
        weight = float(lower[size, size])
        offset = lower[size, :size] / weight
        products, order = lower[:size, :size], np.arange(size)
        covariance = np.where(order[:, None] >= order, products, products.T)
        covariance /= weight
        covariance -= offset[:, None] * offset
        return cls(weight, shift + offset, covariance, n_columns)

    def __add__(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows together."""
        weight = self.weight + other.weight
        share, gap = other.weight / weight, other.mean - self.mean
        covariance = (1 - share) * (self.covariance + share * gap[:, None] * gap)
        covariance += share * other.covariance
        return Moments(weight, self.mean + share * gap, covariance, self.n_columns)

    def of_columns(self, columns: np.ndarray) -> "Moments":
        """With only some of X's columns, and every target."""
        keep = np.append(columns, np.arange(self.n_columns, len(self.mean)))
        return Moments(
            self.weight, self.mean[keep], self.covariance[np.ix_(keep, keep)], len(columns)
        )

    @property
    def spread(self) -> Spread:
        return Spread(self.mean, np.maximum(self.covariance.diagonal(), 0))

    def curvature(self, directions: np.ndarray, centre: np.ndarray | None = None) -> np.ndarray:
        """As `Source.curvature`."""
        d = self.n_columns
        offset = self.mean[:d] if centre is None else self.mean[:d] - centre
        result = np.empty_like(directions)
        result[:, d] = dots(directions[:, :d], offset) + directions[:, d]
        result[:, :d] = product(directions[:, :d], self.covariance[:d, :d]) + result[:, d:] * offset
        return result

    def gradient(
        self, params: np.ndarray, centre: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `Source.gradient`, for the squared loss, at no pass over the rows."""
        d = self.n_columns
        coef, offset = params[:, :d], self.mean[:d] if centre is None else self.mean[:d] - centre
        with_x = product(coef, self.covariance[:d, :d]) - self.covariance[d:, :d]
        with_y = dots(coef, self.covariance[d:, :d]) - self.covariance.diagonal()[d:]
        bias = dots(coef, offset) + params[:, d] - self.mean[d:]
        gradient = np.empty_like(params)
        gradient[:, :d], gradient[:, d] = with_x + bias[:, None] * offset, bias
        return np.maximum(dots(coef, with_x) - with_y, 0) + bias**2, 2 * gradient


def recentred(measure: Callable[[np.ndarray], Moments], row: np.ndarray) -> Moments:
    """Measure about a row that has weight, so that large offsets do not cancel.

    If that row turns out to be a far outlier, measure again about the mean.
    """
    moments = measure(row)
    far_out = (moments.mean - row) ** 2 > 1e4 * moments.covariance.diagonal()
    return measure(moments.mean) if far_out.any() else moments
