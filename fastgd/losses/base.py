"""What solvers and kernels ask of a loss."""

import inspect
import re
from abc import ABC, abstractmethod
from collections import namedtuple
from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np

from fastgd.kernels.elementwise import CompiledLoss, Values
from fastgd.lazy import cached_property


@dataclass(frozen=True)
class Loss(ABC):
    """A convex function of a row's score and target, never below zero. Its fields are numbers."""

    is_squared: ClassVar[bool] = False
    """Whether it is the squared error, for which the moments of the rows tell everything."""
    _Compiled: ClassVar[type]

    @abstractmethod
    def value_and_derivative(self, score: Values, y: Values) -> tuple[Values, Values]:
        """The loss, and its derivative by the score.

        Kernels compile this for numbers and for vectors, so it may use only the fields, `+`, `-`,
        `*`, and the functions in `fastgd.kernels.elementwise`.
        """

    @abstractmethod
    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The second derivative by the score, in NumPy."""

    def link(self, mean: np.ndarray) -> np.ndarray:
        """The score that predicts this mean of the target."""
        return mean

    def smoothed(self, width: float) -> "Loss":
        """Its Moreau envelope, which rounds each corner over `width`; or itself, if it has none."""
        return self

    @cached_property
    def compiled(self) -> CompiledLoss:
        """As an argument for kernels. Numba compiles them once for each class of named tuple."""
        return self._Compiled(*(float(getattr(self, field.name)) for field in fields(self)))

    def __init_subclass__(cls) -> None:
        names = [*(field.name for field in fields(cls)), *inspect.get_annotations(cls)]
        # Numba tells named tuples apart by their names, and its cache looks them up by name too.
        name = re.sub(r"\W", "_", f"Compiled_{cls.__module__}_{cls.__qualname__}")
        namespace = {
            "__module__": cls.__module__,
            "__qualname__": f"{cls.__qualname__}._Compiled",
            "formula": cls.value_and_derivative,
        }
        cls._Compiled = type(name, (namedtuple(name, names),), namespace)
