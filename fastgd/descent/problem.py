"""The objective: a source's mean loss, plus penalties."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgd.descent.frames import Frame, cheap_frame, exact_frame
from fastgd.kernels.blas import dots
from fastgd.kernels.losses import Loss
from fastgd.lazy import cached_property
from fastgd.sources.base import Source


@dataclass
class Problem:
    """Minimise `mean loss + l2·‖w‖² + l1·‖w‖₁`. A penalty may differ by column."""

    source: Source
    l2: Any = 0.0
    l1: Any = 0.0
    fit_intercept: bool = True
    loss: Loss | None = None

    @cached_property
    def has_l2(self) -> bool:
        return bool(np.count_nonzero(self.l2))

    @cached_property
    def has_l1(self) -> bool:
        return bool(np.count_nonzero(self.l1))

    @cached_property
    def softness(self) -> float:
        """Roughly how many times flatter the loss is than the squared error."""
        if self.loss is None:
            return 1.0
        return max(1.0, float(np.sqrt(self.source.target_spread().variance[0])) / 2 / self.loss.cap)

    @cached_property
    def frame(self) -> Frame:
        """The best coordinates found so far."""
        return cheap_frame(self.source, self.l2 * self.softness, self.fit_intercept)

    def use_exact_frame(self) -> None:
        if not self.frame.exact:
            self.frame = exact_frame(self.source, self.l2 * self.softness, self.fit_intercept)

    def penalty(self, params: np.ndarray) -> Any:
        coef, value = params[..., :-1], 0.0
        if self.has_l2:
            value = dots(coef, self.l2 * coef) if np.ndim(self.l2) else self.l2 * dots(coef, coef)
        return value + (self.l1 * np.abs(coef)).sum(axis=-1) if self.has_l1 else value

    def mean_loss(self, params: np.ndarray) -> np.ndarray:
        return self.source.gradient(params, None, self.loss)[0]

    def with_l2(self, params: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Turn the loss's gradient, in place, into that of the objective's smooth part."""
        if self.has_l2:
            gradient[:, :-1] += 2 * self.l2 * params[:, :-1]
        if not self.fit_intercept:
            gradient[:, -1] = 0
        return gradient
