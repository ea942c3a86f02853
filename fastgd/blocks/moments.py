"""Means and covariances: all that the squared loss needs to know about the rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fastgd.kernels.blas import dots, product

MAX_MOMENT_ORDER = 4096  # columns whose moments, at 134 MB, are affordable however small X is
_STRIP_VALUES = 2**15
_MIRRORED_ROWS = 64
_IS_UPPER = ~np.tri(_MIRRORED_ROWS, dtype=bool)
_FAR_ORIGIN = 100  # standard deviations, which cost a variance four of its sixteen digits


@dataclass
class Spread:
    """The rows' total weight, and each column's weighted mean and variance."""

    weight: float
    mean: np.ndarray
    variance: np.ndarray

    def __add__(self, other: Spread) -> Spread:
        """Of both sets of rows together."""
        weight = self.weight + other.weight
        share, gap = other.weight / weight, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap * gap) + share * other.variance
        return Spread(weight, self.mean + share * gap, variance)

    def __getitem__(self, columns: slice | np.ndarray) -> Spread:
        return Spread(self.weight, self.mean[columns], self.variance[columns])

    def beside(self, other: Spread) -> Spread:
        """With the other's columns after its own."""
        mean, variance = np.append(self.mean, other.mean), np.append(self.variance, other.variance)
        return Spread(self.weight, mean, variance)

    def without_covariances(self) -> Moments:
        """As moments in which every column counts as a target."""
        return Moments(self.weight, self.mean, self.variance, np.empty((len(self.mean), 0)))


@dataclass
class Moments(Spread):
    """Of the columns of X followed by the targets. `covariance` is of each with those of X."""

    covariance: np.ndarray

    @classmethod
    def from_products(cls, lower: np.ndarray, squares: np.ndarray, shift: np.ndarray) -> Moments:
        """From the summed products of [x − shift, 1, y − shift], and each target's with itself.

        `lower` is their lower triangle, as far as the column of 1.
        """
        d, size = len(shift) - len(squares), len(shift)
        weight = float(lower[d, d])
        offset = np.concatenate([lower[d, :d], lower[d + 1 : size + 1, d]]) / weight
        covariance = np.empty((size, d))
        np.divide(lower[:d, :d], weight, out=covariance[:d])
        np.divide(lower[d + 1 : size + 1, :d], weight, out=covariance[d:])
        variance = np.concatenate([covariance.diagonal(), squares / weight]) - offset * offset
        for rows in in_strips(0, size, d):
            covariance[rows, : rows.stop] -= offset[rows, None] * offset[: min(d, rows.stop)]
        mirror(covariance[:d])
        return cls(weight, shift + offset, np.maximum(variance, 0), covariance)

    @property
    def n_columns(self) -> int:
        return self.covariance.shape[1]

    def __add__(self, other: Spread) -> Moments:
        assert isinstance(other, Moments)
        both, gap = super().__add__(other), other.mean - self.mean
        share, covariance = other.weight / both.weight, np.empty_like(self.covariance)
        for rows in in_strips(0, len(gap), self.n_columns):
            between = share * gap[rows, None] * gap[: self.n_columns]
            covariance[rows] = (1 - share) * (self.covariance[rows] + between)
            covariance[rows] += share * other.covariance[rows]
        return Moments(both.weight, both.mean, both.variance, covariance)

    def of_columns(self, columns: np.ndarray) -> Moments:
        """With only some of X's columns, and every target."""
        if not self.n_columns:  # then the one target is last
            return self[np.append(columns, -1)].without_covariances()
        keep = np.append(columns, np.arange(self.n_columns, len(self.mean)))
        covariance = self.covariance[np.ix_(keep, columns)]
        return Moments(self.weight, self.mean[keep], self.variance[keep], covariance)

    def products(self, centre: np.ndarray | None) -> np.ndarray:
        """As `Block.products`."""
        d = self.n_columns
        mean = np.append(self.mean[:d] if centre is None else self.mean[:d] - centre, 1)
        products = np.outer(mean, mean)
        products[:d, :d] += self.covariance[:d]
        return products * self.weight

    def hessian_product(self, directions: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """Half the MSE's Hessian times each direction, at no pass over the rows."""
        d = self.n_columns
        offset = self.mean[:d] if centre is None else self.mean[:d] - centre
        result = np.empty_like(directions)
        result[:, d] = dots(directions[:, :d], offset) + directions[:, d]
        result[:, :d] = product(directions[:, :d], self.covariance[:d]) + result[:, d:] * offset
        return result

    def mean_squared_errors(self, params: np.ndarray) -> np.ndarray:
        """For several sets of parameters, each with a row for each target."""
        d, coef = self.n_columns, params[..., :-1]
        with_x = product(coef.reshape(-1, d), self.covariance[:d]).reshape(coef.shape)
        variance = dots(coef, with_x - 2 * self.covariance[d:]) + self.variance[d:]
        bias = dots(coef, self.mean[:d]) + params[..., d] - self.mean[d:]
        return np.maximum(variance, 0) + bias * bias

    def gradient(
        self, point: np.ndarray, centre: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each target's MSE and its gradient, at no pass over the rows."""
        d = self.n_columns
        coef, with_y, gradient = point[:, :d], self.covariance[d:], np.empty_like(point)
        with_x = np.subtract(product(coef, self.covariance[:d]), with_y, out=gradient[:, :d])
        variance = dots(coef, with_x - with_y) + self.variance[d:]
        bias = point[:, d] - self.mean[d:]
        offset = self.mean[:d] if centre is None else self.mean[:d] - centre
        if np.count_nonzero(offset):  # solvers mostly work about the mean
            bias += dots(coef, offset)
            with_x += bias[:, None] * offset
        gradient[:, d] = bias
        return np.maximum(variance, 0) + bias * bias, gradient + gradient


def in_strips(start: int, stop: int, width: int) -> Iterator[slice]:
    """Rows of a matrix, few enough at a time for NumPy's temporaries to stay in cache."""
    height = max(1, _STRIP_VALUES // width) if width else stop
    return (slice(first, min(first + height, stop)) for first in range(start, stop, height))


def mirror(matrix: np.ndarray) -> np.ndarray:
    """Copy its lower triangle to the upper one, in place, by strips that stay in cache."""
    for start in range(0, len(matrix), _MIRRORED_ROWS):
        rows = slice(start, start + _MIRRORED_ROWS)
        corner = matrix[rows, rows]
        np.copyto(corner, corner.T, where=_IS_UPPER[: len(corner), : len(corner)])
        matrix[:start, rows] = matrix[rows, :start].T
    return matrix


def about_a_row(measure: Callable[[np.ndarray], Moments], row: np.ndarray) -> Moments:
    """Measure from a row that has weight, so that large offsets do not cancel.

    If that row turns out to be a far outlier, measure again from the mean.
    """
    moments = measure(row)
    is_far = (moments.mean - row) ** 2 > _FAR_ORIGIN**2 * moments.variance
    return measure(moments.mean) if is_far.any() else moments
