"""What fastgd raises and warns."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


class ConvergenceWarning(UserWarning):
    """The run ended before it reached the optimum."""


class SeparationWarning(UserWarning):
    """Some rows can be fitted perfectly, so the objective has no optimum.

    Attributes:
        columns: the names, or else the positions, of those whose coefficients could grow for ever.
    """

    def __init__(self, message: str, columns: tuple[str | int, ...] = ()) -> None:
        super().__init__(message)
        self.columns = columns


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


class RowError(ValueError):
    """A bad value. Its row can be shifted once the rows before its chunk have been counted."""

    def __init__(self, row: int, before: str, after: str = "") -> None:
        super().__init__(row, before, after)

    def shifted(self, n_rows: int) -> "RowError":
        row, before, after = self.args
        return type(self)(row + n_rows, before, after)

    def __str__(self) -> str:
        row, before, after = self.args
        return f"{before} row {row}{after}"


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a missing optional package into advice on what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = (
            f"{feature} needs the {error.name} package: install fastgd with its [{extra}] extra"
        )
        raise ModuleNotFoundError(message, name=error.name) from None
