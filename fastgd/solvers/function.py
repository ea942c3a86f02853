"""A user's function, and what differences of its values say about it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgd.arrays import Data, Matrix
from fastgd.solvers.problem import Evaluation

_EPSILON = float(np.finfo(np.float64).eps)
# Steps that balance truncation with rounding, as a share of a coordinate's scale.
_SLOPE_STEP, _CURVATURE_STEP = _EPSILON ** (1 / 3), _EPSILON ** (1 / 4)
# A step is widened until it changes the value by this share, which leaves the change some digits.
_VISIBLE_SLOPE, _VISIBLE_CURVATURE = 1e-11, 1e-9
_WIDENINGS = 12  # by a hundred each time, or by ten for curvature
_TRUSTED_CONDITION, _REMEASUREMENTS = 1e4, 3  # differences give a Hessian about seven digits
_MAX_CROSS_TERMS = 100, 500  # variables, without and with `grad`; more get only the diagonal
_SADDLE = 1e-3  # a negative curvature of this share of the largest is not rounding


class Quadratic(NamedTuple):
    """The function near a point, along directions that have no cross terms."""

    directions: Matrix
    """As columns."""
    sizes: np.ndarray
    """How far each moves x, as a share of its scale."""
    slopes: np.ndarray
    curvatures: np.ndarray
    is_saddle: bool

    def step(self, gradient: np.ndarray, _: object = None) -> np.ndarray:
        """Newton's."""
        return (self.directions @ (gradient[0] @ self.directions / -self.curvatures))[None]


class Function:
    """A function of a number or an array, as the descent sees it: of one flat row."""

    def __init__(
        self, fun: Callable[[Data], Data], grad: Callable[[Data], Data] | None, x0: np.ndarray
    ) -> None:
        self._fun, self._grad, self._shape = fun, grad, x0.shape
        start = np.abs(x0.ravel())
        self._least_scale = np.where(start > 0, np.minimum(start, 1), 1)

    def scale(self, x: np.ndarray) -> np.ndarray:
        """Of each coordinate. A start that is small says that its units are."""
        return np.maximum(np.abs(x), self._least_scale)

    def argument(self, x: np.ndarray) -> np.ndarray | float:
        return x.reshape(self._shape).copy() if self._shape else float(x[0])

    def value(self, x: np.ndarray) -> float:
        try:
            value = np.asarray(self._fun(self.argument(x)))
        except OverflowError:
            return math.inf
        if value.size != 1 or value.dtype.kind not in "fiu":
            raise ValueError(f"fun must return one real number; it returned {value!r}")
        return float(value.item())

    def gradient(self, x: np.ndarray, value: float | None = None) -> np.ndarray:
        if self._grad is None:
            value, steps = self.value(x) if value is None else value, _SLOPE_STEP * self.scale(x)
            return np.array([self._slope(x, value, j, step) for j, step in enumerate(steps)])
        try:
            gradient = np.array(self._grad(self.argument(x)), np.float64).ravel()
        except OverflowError:
            return np.full(len(x), np.inf)
        if gradient.shape != x.shape:
            raise ValueError(f"grad returned {gradient.size} values, but x0 has {x.size}")
        return gradient

    def evaluate(self, point: np.ndarray) -> Evaluation:
        value = self.value(point[0])
        gradient = self.gradient(point[0], value) if math.isfinite(value) else point[0] * np.nan
        return Evaluation(point, np.array([value]), gradient[None])

    def _slope(self, x: np.ndarray, value: float, j: int, length: float) -> float:
        step, slope = np.zeros(len(x)), math.nan
        for _ in range(_WIDENINGS):
            step[j] = (x[j] + length) - x[j]
            above, below = self.value(x + step), self.value(x - step)
            if math.isfinite(above - below) or math.isnan(slope):
                slope = (above - below) / (2 * step[j])
            if not max(abs(above - value), abs(below - value)) <= _VISIBLE_SLOPE * abs(value):
                break
            length *= 100
        return slope

    def _along(self, x: np.ndarray, value: float, step: np.ndarray) -> tuple[float, float, float]:
        """How many steps make a visible change, and the slope and curvature in that unit."""
        found = 1.0, math.nan, math.nan
        for count in 10.0 ** np.arange(2 * _WIDENINGS):
            a, b, c, d = (self.value(x + t * count * step) for t in (-2, -1, 1, 2))
            slope, curvature = (8 * (c - b) - (d - a)) / 12, b + c - 2 * value
            if not math.isfinite(slope + curvature):
                break
            found = count, slope, curvature
            if max(abs(curvature), abs(slope)) >= _VISIBLE_CURVATURE * abs(value):
                break
        return found

    def quadratic(self, x: np.ndarray, value: float) -> Quadratic:
        """Weak directions drown in the rounding of strong ones, so they are measured again."""
        from scipy.sparse import diags_array

        n, lengths = len(x), _CURVATURE_STEP * self.scale(x)
        rounding = max(_EPSILON * abs(value), np.finfo(np.float64).tiny)
        if n > _MAX_CROSS_TERMS[self._grad is not None]:
            axes = (np.where(np.arange(n) == j, lengths, 0) for j in range(n))
            counts, slopes, diagonal = np.array([self._along(x, value, a) for a in axes]).T
            is_saddle = bool((diagonal < -_VISIBLE_CURVATURE * abs(value)).any())
            curvatures = np.maximum(np.abs(diagonal), rounding)
            sizes = counts * _CURVATURE_STEP
            return Quadratic(diags_array(lengths * counts), sizes, slopes, curvatures, is_saddle)
        steps = np.diag(lengths)
        for _ in range(_REMEASUREMENTS):
            counts, slopes, diagonal = np.array([self._along(x, value, s) for s in steps.T]).T
            hessian = self._hessian(x, value, (steps * counts).T, diagonal)
            hessian[~np.isfinite(hessian)] = 0
            unit = np.maximum(np.abs(hessian.diagonal()), rounding) ** -0.5
            curvatures, turn = np.linalg.eigh(hessian * unit * unit[:, None])
            turn *= unit[:, None]
            directions, largest = (steps * counts) @ turn, np.abs(curvatures).max()
            sizes = np.abs(directions / self.scale(x)[:, None]).max(axis=0)
            if np.abs(curvatures).min() * _TRUSTED_CONDITION >= largest:
                break
            steps = directions * (_CURVATURE_STEP / sizes)
        visible = _VISIBLE_CURVATURE * abs(value) * (turn[:, 0] @ turn[:, 0]) * _SADDLE
        is_saddle = bool(-curvatures[0] > max(_SADDLE * largest, visible))
        curvatures = np.maximum(np.abs(curvatures), _EPSILON)
        return Quadratic(directions, sizes, slopes @ turn, curvatures, is_saddle)

    def _hessian(
        self, x: np.ndarray, value: float, steps: np.ndarray, diagonal: np.ndarray
    ) -> np.ndarray:
        if self._grad is not None:
            changes = [self.gradient(x + step) - self.gradient(x - step) for step in steps]
            hessian = steps @ np.transpose(changes)
            return (hessian + hessian.T) / 4
        hessian = np.diag(diagonal)
        for i, j in zip(*np.triu_indices(len(x), 1), strict=True):
            step = steps[i] + steps[j]
            both = self.value(x + step) + self.value(x - step) - 2 * value
            hessian[i, j] = hessian[j, i] = (both - diagonal[i] - diagonal[j]) / 2
        return hessian
