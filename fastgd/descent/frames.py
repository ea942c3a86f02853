"""Coordinates in which the loss is nearly a round bowl. X itself is never transformed."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgd.descent import whitening
from fastgd.kernels.blas import dots, product
from fastgd.lazy import cached_property
from fastgd.sources.base import MAX_MOMENT_COLUMNS, Source
from fastgd.sources.dense import Dense
from fastgd.sources.moments import Moments, Spread
from fastgd.sources.sparse import Sparse
from fastgd.sources.summary import Summary

_CHEAP_PASSES = 15
_MAX_SVD_VALUES = 2**20


@dataclass
class Frame:
    """A centre, a scale for each column and, if it can be afforded, their correlations undone.

    A *point* is parameters whose intercept is the prediction at the centre. `moments` are those of
    all rows if `exact`, or else of a sample.
    """

    source: Source
    l2: Any
    fit_intercept: bool
    spread: Spread
    target_spread: Spread
    moments: Moments | None = None
    exact: bool = False

    def __post_init__(self) -> None:
        mean, variance = self.spread
        if not np.isfinite(variance.sum() + self.target_spread.variance.sum()):
            self.source.require_finite()
            raise ValueError("X or y holds values too large to square (about 1e150): rescale them")
        self.centre = mean if self.fit_intercept else None
        self.size = np.sqrt(variance + mean**2)
        # A spread within the rounding of the values themselves is no spread.
        energy = variance * (variance > (1e-15 * mean) ** 2) if self.fit_intercept else self.size**2
        if ((np.abs(mean) > 0) & (np.abs(mean) < 1e-145) & (energy < 1e-290)).any():
            raise ValueError("X holds a column too small to square (about 1e-150): rescale it")
        self.varies = energy > 0
        self.scale = self.varies / np.sqrt(np.where(self.varies, energy + self.l2, 1))

    def point(self, params: np.ndarray) -> np.ndarray:
        point = params.copy()
        if self.centre is not None:
            point[:, -1] += dots(params[:, :-1], self.centre)
        if self.exact or self.moments is None:
            point[:, :-1] *= self.varies
        return point

    def params(self, point: np.ndarray) -> np.ndarray:
        params = point.copy()
        for twins in self._twins:
            params[:, twins] = params[:, twins].mean(axis=1, keepdims=True)
        if self.centre is not None:
            params[:, -1] -= dots(point[:, :-1], self.centre)
        return params

    @cached_property
    def _twins(self) -> list[list[int]]:
        """Groups of identical columns, which get identical coefficients as under plain descent."""
        means = self.spread.mean
        if self.moments is None or not self.exact or len(set(means.tolist())) == len(means):
            return []
        groups = defaultdict(list)
        for j in np.flatnonzero(self.varies).tolist():
            groups[means[j], self.moments.covariance[j].tobytes()].append(j)
        return [group for group in groups.values() if len(group) > 1]

    def correlation(self) -> np.ndarray:
        """Half the objective's Hessian, in scaled columns."""
        assert self.moments is not None
        d, mean = self.source.n_columns, self.spread.mean
        matrix = self.moments.covariance[:d, :d]
        matrix = (matrix if self.fit_intercept else matrix + mean[:, None] * mean) * self.scale
        matrix *= self.scale[:, None]
        matrix.flat[:: d + 1] = self.varies
        return matrix

    @cached_property
    def basis(self) -> whitening.Basis | None:
        if self.moments is not None:
            return whitening.from_moments(self)
        return whitening.from_rows(self) if self.exact else None

    def newton_step(self, gradient: np.ndarray) -> np.ndarray:
        """The step to the minimum, if the frame were perfect."""
        if self.basis is None:
            return gradient * self._diagonal_step
        step = gradient * -0.5
        step[:, :-1] = product(product(step[:, :-1], self.basis.matrix), self.basis.matrix.T)
        return step

    @cached_property
    def _diagonal_step(self) -> np.ndarray:
        return np.append(self.scale**2, 1) * -0.5

    def rounding(self, point: np.ndarray) -> Any:
        """The MSE that rounding each prediction could cause by itself."""
        return (1e-15 * (dots(np.abs(point[:, :-1]), self.size) + np.abs(point[:, -1]))) ** 2


def can_be_exact(source: Source) -> bool:
    return source.n_columns <= MAX_MOMENT_COLUMNS or isinstance(source, Summary)


def exact_frame(source: Source, l2: Any, fit_intercept: bool) -> Frame:
    return _moment_frame(source, l2, fit_intercept, source.moments(), exact=True)


def cheap_frame(source: Source, l2: Any, fit_intercept: bool) -> Frame:
    """The frame that should reach the optimum soonest."""
    n, d = source.n_rows, source.n_columns
    by_rows = isinstance(source, Dense) and 64 < d >= n and n * d <= _MAX_SVD_VALUES
    by_rows = by_rows and not np.count_nonzero(l2)
    if can_be_exact(source) and not by_rows:
        if (sample := source.sample_moments()) is not None:
            frame = _moment_frame(source, l2, fit_intercept, sample, exact=False)
            return frame if frame.basis else exact_frame(source, l2, fit_intercept)
        if not isinstance(source, Sparse) or source.moments_cost < _CHEAP_PASSES:
            return exact_frame(source, l2, fit_intercept)
    return Frame(source, l2, fit_intercept, source.spread(), source.target_spread(), None, by_rows)


def _moment_frame(
    source: Source, l2: Any, fit_intercept: bool, moments: Moments, exact: bool
) -> Frame:
    d, (mean, variance) = source.n_columns, moments.spread
    spreads = Spread(mean[:d], variance[:d]), Spread(mean[d:], variance[d:])
    return Frame(source, l2, fit_intercept, *spreads, moments, exact)
