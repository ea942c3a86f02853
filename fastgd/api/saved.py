"""A model's saved form. A change to it needs a migration, and a sample in `tests/stored`."""

from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np

from fastgd.api.summary import SavedInference
from fastgd.losses import (
    EpsilonInsensitive,
    Gamma,
    Huber,
    Logistic,
    Loss,
    Poisson,
    Quantile,
    Softmax,
    Squared,
    Tweedie,
)
from fastgd.solvers.state import StopReason
from fastgd.storage import Format, Json
from fastgd.tables.columns import Encoding
from fastgd.targets import Label, Target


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
    totals_left_out: int
    filled: dict[str, int]
    differ_by_case: dict[str, list[list[str]]]


@dataclass
class SavedScore:
    name: Literal["r2", "r2_beyond_offset", "accuracy", "d2"]
    value: float
    is_estimate: bool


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
    encoding: Encoding | None
    report: SavedReport | None
    loss_function: dict[str, str | int | float]
    """Its `name`, and its fields."""
    classes: list[Label] | None
    offset: bool | tuple[str, ...]
    l2: float | list[float] | None
    l1: float | list[float] | None
    standardize: bool
    training_score: SavedScore | None
    inference: SavedInference | None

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
        if self.encoding is not None and not _matches(self.encoding, names or ()):
            raise ValueError("its encoding does not match its column names")
        loss, n_classes = as_loss(self.loss_function), len(self.classes or ())
        wanted = max(2, loss.n_scores) if Target(loss).takes_labels else 0
        if n_classes != wanted or not (loss.is_squared or np.size(self.intercept) == loss.n_scores):
            raise ValueError("its loss does not match its classes and coefficients")


def _matches(encoding: Encoding, names: tuple[str, ...]) -> bool:
    """A name may have gained a number, to keep it apart from another."""
    own = [name for column in encoding.columns for name in column.feature_names]
    if encoding.missing == "fill" and not all(
        len(c.shares) == len(c.levels) if c.kind == "text" else c.mean is not None
        for c in encoding.columns
    ):
        return False
    return len(own) == len(names) and all(map(str.startswith, names, own, strict=True))


_LOSSES = {
    kind.__name__: kind
    for kind in (
        Squared,
        Logistic,
        Softmax,
        Poisson,
        Gamma,
        Tweedie,
        Quantile,
        Huber,
        EpsilonInsensitive,
    )
}


def can_hold(loss: Loss) -> bool:
    return type(loss) in _LOSSES.values()


def of_loss(loss: Loss) -> dict[str, Json]:
    if not can_hold(loss):
        raise ValueError(f"a model with a loss of your own, {loss!r}, can be pickled but not saved")
    return {"name": type(loss).__name__, **asdict(loss)}


def as_loss(saved: dict[str, Json]) -> Loss:
    fields = dict(saved)
    if (name := fields.pop("name")) not in _LOSSES:
        raise ValueError(f"its loss, {name!r}, is not known")
    return _LOSSES[name](**fields)


def with_new_counts(report: Json) -> Json:
    """Version 1 filled no gaps, and looked for no totals."""
    return report and {"totals_left_out": 0, "filled": {}, "differ_by_case": {}} | report


def _from_version_1(old: Json) -> Json:
    """It knew only the squared loss."""
    new = {"loss_function": {"name": "Squared"}, "classes": None, "offset": False}
    new |= dict.fromkeys(["l2", "l1", "training_score", "inference"]) | {"standardize": False}
    return old | new | {"report": with_new_counts(old["report"])}


FORMAT = Format("model", SavedModel, [_from_version_1])
