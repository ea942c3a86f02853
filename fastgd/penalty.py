"""The penalty on the coefficients, and their bounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastgd.kernels.blas import dots

Strength = float | np.ndarray
"""One number, or one for each column."""


@dataclass(eq=False)
class Penalty:
    """`l2·‖w‖² + l1·‖w‖₁`, with w from `lower` to `upper`.

    A coefficient's *corners* are its bounds and, under l1, zero. Between them, on a *face*, the
    objective is smooth.
    """

    l2: Strength = 0.0
    l1: Strength = 0.0
    lower: Strength = -math.inf
    upper: Strength = math.inf

    def __post_init__(self) -> None:
        self.has_l2, self.has_l1 = _is_set(self.l2), _is_set(self.l1)
        self.has_bounds = _is_set(self.lower > -math.inf) or _is_set(self.upper < math.inf)
        self.has_corners = self.has_l1 or self.has_bounds

    @property
    def is_ridge(self) -> bool:
        """Whether every column has some l2, and none has a corner."""
        return self.has_l2 and not self.has_corners and bool(np.all(self.l2))

    @property
    def has_no_corner(self) -> np.ndarray | bool:
        """For each column."""
        return (self.l1 == 0) & (self.lower == -math.inf) & (self.upper == math.inf)

    def value(self, params: np.ndarray) -> np.ndarray | float:
        """For each row of parameters. Their last, the intercept, is free."""
        coef = params[..., :-1]
        value = dots(coef, self.l2 * coef) if self.has_l2 else 0.0
        return value + (self.l1 * np.abs(coef)).sum(axis=-1) if self.has_l1 else value

    def within_bounds(self, params: np.ndarray) -> np.ndarray:
        """The nearest parameters that are allowed. With no bounds, it is the same array."""
        if self.has_bounds:
            params = params.copy()
            params[..., :-1] = params[..., :-1].clip(self.lower, self.upper)
        return params

    def balanced(self, params: np.ndarray) -> np.ndarray:
        """Make each parameter sum to zero over the classes, unless it has corners."""
        is_free = np.append(np.full(params.shape[1] - 1, self.has_no_corner), True)
        return params - params.mean(axis=0) * is_free

    def _each(self, change: Callable[[Strength, float], Strength]) -> Penalty:
        """`change` gets each field, and its value for a parameter that is free."""
        fields, free = (self.l2, self.l1, self.lower, self.upper), (0, 0, -math.inf, math.inf)
        return Penalty(*map(change, fields, free, strict=True))

    def of_columns(self, columns: np.ndarray) -> Penalty:
        if np.ndarray not in map(type, (self.l2, self.l1, self.lower, self.upper)):
            return self
        return self._each(lambda s, _: s[columns] if isinstance(s, np.ndarray) else s)

    def of_parameters(self, n_columns: int, n_rows: int = 1) -> Penalty:
        """With an entry for each coefficient and each intercept, in rows laid end to end."""
        return self._each(lambda s, free: np.tile(np.append(np.full(n_columns, s), free), n_rows))

    def scaled(self, unit: np.ndarray) -> Penalty:
        """On w / unit. Where the unit is zero, nothing is left of it."""
        lower, upper = np.full(len(unit), -math.inf), np.full(len(unit), math.inf)
        if self.has_bounds:
            np.divide(self.lower, unit, out=lower, where=unit > 0)
            np.divide(self.upper, unit, out=upper, where=unit > 0)
        return Penalty(self.l2 * unit * unit, self.l1 * unit, lower, upper)

    def slopes(self, w: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The objective's just below w and just above, given the gradient without the l1 term."""
        below = gradient + np.where(w > 0, self.l1, -self.l1)
        above = gradient + np.where(w < 0, -self.l1, self.l1)
        if self.has_bounds:
            below[w <= self.lower], above[w >= self.upper] = -np.inf, np.inf
        return below, above

    def least_slope(self, w: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The subgradient that is nearest to zero."""
        if not self.has_corners:
            return gradient
        below, above = self.slopes(w, gradient)
        return np.maximum(below, 0, out=below) + np.minimum(above, 0, out=above)

    def is_on_a_face(self, w: np.ndarray) -> np.ndarray:
        return ((w != 0) | (self.l1 == 0)) & (self.lower < w) & (w < self.upper)

    def face(self, w: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The corners on either side of w. From zero, it is the face that `direction` leads to."""
        side = np.where(w == 0, direction, w)
        return (
            np.maximum(self.lower, np.where((side >= 0) & (self.l1 > 0), 0, -np.inf)),
            np.minimum(self.upper, np.where((side <= 0) & (self.l1 > 0), 0, np.inf)),
        )


def _is_set(strength: Strength) -> bool:
    return bool(np.count_nonzero(strength) if isinstance(strength, np.ndarray) else strength)
