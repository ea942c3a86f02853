"""A model's saved form. A change to it needs a migration, and a sample in `tests/stored`."""

from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np

from fastgd.solvers.state import StopReason
from fastgd.storage import Format


@dataclass
class SavedColumn:
    name: str
    kind: Literal["number", "date", "text"]
    day_format: str
    levels: list[str]


@dataclass
class SavedEncoding:
    columns: list[SavedColumn]
    na: list[str]
    target: str
    positional: int | None
    """The number of columns of a file that had no header."""

    @property
    def feature_names(self) -> tuple[str, ...]:
        names = (
            [f"{c.name}={level}" for level in c.levels] if c.kind == "text" else [c.name]
            for c in self.columns
        )
        return tuple(chain.from_iterable(names))


@dataclass
class SavedReport:
    rows: int
    rows_held_out: int
    rows_left_out: int
    missing: dict[str, int]
    columns_left_out: dict[str, str]
    one_hot: dict[str, int]
    dates: list[str]
    target_variance: float


@dataclass
class SavedModel:
    """The fields of `Fit`."""

    coef: np.ndarray
    intercept: float | list[float]
    loss: float
    loss_history: np.ndarray
    stop_reason: StopReason | None
    feature_names: tuple[str, ...] | None
    validation_history: np.ndarray | None
    path: np.ndarray | None
    encoding: SavedEncoding | None
    report: SavedReport | None

    def __post_init__(self) -> None:
        coef, names = self.coef, self.feature_names
        if coef.ndim not in (1, 2) or not coef.size or np.shape(self.intercept) != coef.shape[1:]:
            raise ValueError("its coefficients and its intercept do not have matching shapes")
        if not (np.isfinite(coef).all() and np.isfinite(self.intercept).all()):
            raise ValueError("its coefficients are not finite")
        if names is not None and len(names) != len(coef):
            raise ValueError("its coefficients do not match its column names")
        if any(
            each is not None and each.ndim != 1
            for each in (self.loss_history, self.validation_history)
        ):
            raise ValueError("its history is not a list of numbers")
        if self.path is not None and self.path.shape[1:] != (len(coef) + 1, *coef.shape[1:]):
            raise ValueError("its path does not match its coefficients")
        if self.encoding is not None and names != self.encoding.feature_names:
            raise ValueError("its encoding does not match its column names")


FORMAT = Format("model", SavedModel)
