"""What fastgd raises and warns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


class ConvergenceWarning(UserWarning):
    """The run ended before it reached the optimum."""


class DataWarning(UserWarning):
    """Some rows or columns of a table were left out of a fit."""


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
        result: from `solve` or `minimize`, the run as far as it got, for `fastgd.plot` to draw.
    """

    result: Any = None

    def __init__(
        self,
        message: str,
        loss_history: np.ndarray | None = None,
        suggested_rate: float | None = None,
    ) -> None:
        super().__init__(message)
        self.loss_history = loss_history
        self.suggested_rate = suggested_rate

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Without the result, which may hold a function that cannot be pickled."""
        return type(self), (*self.args, self.loss_history, self.suggested_rate)

    @property
    def path(self) -> np.ndarray | None:
        """The points that it went through. `solve` keeps them only with `record_path=True`."""
        return None if self.result is None else self.result.path


@contextmanager
def keeping_result(result: Callable[[], object]) -> Iterator[None]:
    """Give a `DivergenceError` what the run has reached."""
    try:
        yield
    except DivergenceError as error:
        with np.errstate(all="ignore"):
            error.result = result()
        raise


class RowError(ValueError):
    """A bad value. Its row can be shifted once the rows before its chunk have been counted."""

    def __init__(self, row: int, before: str, after: str = "") -> None:
        super().__init__(row, before, after)

    def shifted(self, n_rows: int) -> RowError:
        row, before, after = self.args
        return type(self)(row + n_rows, before, after)

    def among(self, is_kept: np.ndarray) -> RowError:
        """Counting all rows, where it counted only those that were kept."""
        return self.shifted(int(np.flatnonzero(is_kept)[self.args[0]]) - self.args[0])

    def __str__(self) -> str:
        row, before, after = self.args
        return f"{before} row {row}{after}"


def bad_value(name: str, row: int, value: object, complaint: str) -> RowError:
    return RowError(row, "", f" (counting from 0), column {name!r}: {repr(value)[:80]} {complaint}")


def not_numbers(name: str, kind: str | None, is_target: bool) -> str:
    holds = "is empty" if kind is None else f"holds {kind} values"
    advice = ". For labels, use the logistic loss" * (is_target and kind == "text")
    return f"column {name!r} {holds}, but a target, offset or weight must be numbers{advice}"


def scan_option(name: str, value: object) -> str:
    """How a message names an option of `scan`. The command line shows a flag in its place."""
    return f"scan(..., {name}={value!r})"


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
