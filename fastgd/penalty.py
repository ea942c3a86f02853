"""The penalty on the coefficients."""

from dataclasses import dataclass

import numpy as np

from fastgd.kernels.blas import dots

Strength = float | np.ndarray
"""One number, or one for each column."""


@dataclass(eq=False)
class Penalty:
    """`l2·‖w‖² + l1·‖w‖₁`."""

    l2: Strength = 0.0
    l1: Strength = 0.0

    def __post_init__(self) -> None:
        self.has_l2, self.has_l1 = _is_set(self.l2), _is_set(self.l1)

    def value(self, params: np.ndarray) -> np.ndarray | float:
        """For each row of parameters. Their last, the intercept, is free."""
        coef = params[..., :-1]
        value = dots(coef, self.l2 * coef) if self.has_l2 else 0.0
        return value + (self.l1 * np.abs(coef)).sum(axis=-1) if self.has_l1 else value

    def of_columns(self, columns: np.ndarray) -> "Penalty":
        return Penalty(
            *(s[columns] if isinstance(s, np.ndarray) else s for s in (self.l2, self.l1))
        )


def _is_set(strength: Strength) -> bool:
    return bool(strength.any() if isinstance(strength, np.ndarray) else strength)
