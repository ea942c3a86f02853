"""What solvers and kernels ask of a loss.

Outside kernels, scores and offsets have shape (scores, rows). Only softmax has several to a row.
"""

import inspect
import re
from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from fastgd.kernels.elementwise import CompiledLoss, Values

_PROBE = 1.5  # times the move that would change a slope as asked, if the curvature stayed the same
_ROUNDING = 1e-15  # of a score or a derivative


class Baseline(NamedTuple):
    """The constant model, which sets the scale of tolerances and of first steps."""

    scores: np.ndarray
    loss: float
    curvature: float
    """How many times more curved the loss is there than the squared error."""
    score_scale: float
    """About how far a score can move before its curvature is quite different."""


@dataclass(frozen=True)
class Loss(ABC):
    """A convex function of a row's score and target, never below zero. Its fields are numbers."""

    metric: ClassVar[str] = "loss"
    """What its mean is called."""
    domain: ClassVar[str] = "finite"
    """What `allows` asks of y, in words."""
    is_squared: ClassVar[bool] = False
    """Whether it is the squared error, for which the moments of the rows tell everything."""
    has_link: ClassVar[bool] = False
    """Whether `predict` makes something else of a score."""
    can_separate: ClassVar[bool] = False
    """Whether a row's loss can fall for ever, so that a problem may have no optimum."""
    least_damping: ClassVar[float] = 0.0
    """Above zero if it has straight parts, where Newton's method needs some other curvature."""
    has_corner: ClassVar[bool] = False
    _Compiled: ClassVar[type]

    @abstractmethod
    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        """The loss, and its derivative by the score.

        Kernels compile this for numbers and for vectors, so it may use only the fields, `+`, `-`,
        `*`, `/`, and the functions in `fastgd.kernels.elementwise`.
        """

    @abstractmethod
    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The second derivative by the score, in NumPy."""

    @property
    def n_scores(self) -> int:
        return 1

    def allows(self, y: np.ndarray) -> np.ndarray:
        """Whether each target is in its domain, which is an interval."""
        return np.isfinite(y)

    def predict(self, score: np.ndarray) -> np.ndarray:
        """What a score says of the target."""
        return score

    def best_constant(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """The score with the least loss on all rows. Beside an offset it may be a rough one."""
        return (y - offset) @ weights / weights.sum()

    def baseline(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Baseline:
        constant = self.best_constant(y, weights, offset)
        scores, shares = (
            constant[:, None] + (offset if offset.any() else 0),
            weights / weights.sum(),
        )
        loss = (self.value_and_derivative(scores, y)[0] * shares).sum()
        curvature = (self.curvature(scores, y) * shares).sum() / len(scores) / 2
        return Baseline(constant, float(loss), float(curvature) or 1.0, 1.0)

    def reach(self, score: np.ndarray, y: np.ndarray, score_scale: float) -> np.ndarray | float:
        """How far each score may have to go, at about its present slope."""
        return score_scale

    def smoothed(self, width: float) -> Loss:
        """With each corner rounded over `width`; or itself, if it has none.

        The result must be a convex function of the score and the width together.
        """
        return self

    def hessian_terms(self, curvature: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each row's Hessian is the sum over these of `weights[row] · outer(vector, vector)`."""
        yield np.ones(1), curvature[0]

    def hessian_times(self, curvature: np.ndarray, moves: np.ndarray) -> np.ndarray:
        return curvature * moves

    def conjugate_gap(
        self, score: np.ndarray, y: np.ndarray, change: np.ndarray, curvature: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """How much a row could gain, if its derivative were offset by `change`: Fenchel's gap.

        Returns a bound on that, and the part of the change that the loss's own derivative was not
        seen to make up for. Convexity bounds the gain by the change times the distance to any
        score at which it has.
        """
        distance = _PROBE * change / curvature
        distance += np.copysign(_ROUNDING * score, distance)
        here, there = (self.value_and_derivative(s, y)[1] for s in (score, score + distance))
        unmet = np.abs(change) - np.abs(there - here) - _ROUNDING * np.abs(here)
        return change * distance, np.maximum(unmet, 0)

    def without(
        self, is_dropped: np.ndarray, y: np.ndarray, weights: np.ndarray, offset: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The weights and offsets under which some scores cost nothing."""
        return weights * ~is_dropped[0], offset

    def counts(self, score: np.ndarray) -> np.ndarray | bool:
        """Which scores still do, after `without`."""
        return True

    @cached_property
    def compiled(self) -> CompiledLoss:
        """As an argument for kernels. Numba compiles them once for each class of named tuple."""
        return self._Compiled(*(float(getattr(self, field.name)) for field in fields(self)))

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __init_subclass__(cls) -> None:
        names = [*(field.name for field in fields(cls)), *inspect.get_annotations(cls)]
        # Numba tells named tuples apart by their names, and its cache looks them up by name too.
        name = re.sub(r"\W", "_", f"Compiled_{cls.__module__}_{cls.__qualname__}")
        namespace = {
            "__module__": cls.__module__,
            "__qualname__": f"{cls.__qualname__}._Compiled",
            "is_costly": cls.has_link,
            "formula": cls.value_and_derivative,
        }
        cls._Compiled = type(name, (namedtuple(name, names),), namespace)
