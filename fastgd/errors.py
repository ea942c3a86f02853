"""What fastgd raises and warns."""

import numpy as np


class ConvergenceWarning(UserWarning):
    """The run ended before it reached the optimum."""


class DivergenceError(ValueError):
    """The learning rate is too large: the loss is not finite, or far above its start.

    Attributes:
        loss_history: the loss of each epoch so far.
        suggested_rate: a constant rate that is stable on this problem, if one is known.
    """

    def __init__(
        self,
        message: str,
        loss_history: np.ndarray | None = None,
        suggested_rate: float | None = None,
    ) -> None:
        super().__init__(message)
        self.loss_history = loss_history
        self.suggested_rate = suggested_rate
