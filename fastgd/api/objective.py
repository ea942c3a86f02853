"""From the options that say what to minimise, to a loss and a penalty."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from fastgd.arrays import Data
from fastgd.kernels.stream import CONSTANT_SPREAD
from fastgd.losses import Gamma, Huber, Logistic, Loss, Poisson, Quantile, Softmax, Squared, Tweedie
from fastgd.penalty import Penalty, Strength
from fastgd.solvers.paths.base import Ray, Term
from fastgd.solvers.problem import NO_PENALTY, Problem
from fastgd.storage import Json
from fastgd.targets import Target

type _Value = float | Literal["cv"]
type ByColumn = _Value | Sequence[float | None] | np.ndarray | Mapping[Any, _Value] | None
"""One value, one for each column, or some by name or position, with `...` for the rest."""


@dataclass(frozen=True)
class FittedHuber(Huber):
    """Stands in until its delta has been chosen from the data."""


_BY_NAME: dict[str, Loss] = {
    "squared": Squared(),
    "logistic": Logistic(),
    "softmax": Logistic(),
    "poisson": Poisson(),
    "gamma": Gamma(),
    "median": Quantile(0.5),
    "huber": FittedHuber(math.inf),
}
_WITH_A_NUMBER = {"tweedie": Tweedie, "quantile": Quantile, "huber": Huber}
LOSS_NAMES = ", ".join([*_BY_NAME, "tweedie:POWER", "quantile:Q", "huber:DELTA"])


def as_loss(loss: str | Loss) -> Loss:
    """Labels decide between two classes and more, so either loss stands for both."""
    if isinstance(loss, str):
        name, _, number = loss.partition(":")
        if loss in _BY_NAME:
            return _BY_NAME[loss]
        if name in _WITH_A_NUMBER and is_a_number(number):
            loss = _WITH_A_NUMBER[name](float(number))
    if not isinstance(loss, Loss):
        raise ValueError(f"loss must be from fastgd.losses, or one of {LOSS_NAMES}; got {loss!r}")
    if isinstance(loss, Tweedie):  # whose formula divides by zero at the ends
        return {1.0: Poisson(), 2.0: Gamma()}.get(loss.power, loss)
    return Logistic() if isinstance(loss, Softmax) else loss


def as_fixed_loss(loss: str | Loss) -> Loss:
    """For callers that make no fit to choose a delta by."""
    if isinstance(chosen := as_loss(loss), FittedHuber):
        raise ValueError(
            'only solve can choose a delta for "huber": pass fastgd.losses.Huber(delta)'
        )
    return chosen


def for_coef[T](
    read: Callable[[Target], T], loss: Loss, coef: Data, trusts_shares: bool = False
) -> T:
    """Read labels as positions among the classes that `coef` has, if they can be."""
    if isinstance(loss, Logistic):
        k = max(2, np.shape(coef)[1] if np.ndim(coef) == 2 else 1)
        for trusts in (True, False) if trusts_shares and k == 2 else (False,):
            with suppress(ValueError):  # a fault that is not in the labels comes up again
                return read(Target(Softmax(k) if k > 2 else loss, np.arange(k), trusts))
    return read(Target(loss))


def is_a_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


class PenaltyOptions(NamedTuple):
    l2: ByColumn
    l1: ByColumn
    lower: ByColumn
    upper: ByColumn

    def before_columns(self) -> Penalty | None:
        """If it is the same for all, so that a bad value is refused before any file is read."""
        l2, l1, lower, upper = self
        if type(l2) is type(l1) is float and l2 == l1 == 0 and lower is upper is None:
            return NO_PENALTY  # the default, whose checks would be felt on a small table
        is_uniform = all(isinstance(each, str) or not hasattr(each, "__len__") for each in self)
        return self.on(1, None) if is_uniform else None

    @property
    def chosen_term(self) -> Term | None:
        """The one that cross-validation is to choose."""
        in_l2, in_l1 = _has_a_choice(self.l2), _has_a_choice(self.l1)
        if in_l2 and in_l1:
            raise ValueError('only one of l1 and l2 can be chosen by "cv": give the other a number')
        return "l2" if in_l2 else "l1" if in_l1 else None

    def ray(
        self, fixed: Penalty, unit: Strength, n_columns: int, names: Sequence[str] | None
    ) -> Ray:
        term = self.chosen_term
        assert term is not None
        flags = _mapped(getattr(self, term), lambda value: float(_is_cv(value)))
        direction = _by_column(term, flags, 0.0, n_columns, names)
        return Ray(fixed, term, direction * (unit if term == "l1" else unit * unit))

    def on(self, n_columns: int, names: Sequence[str] | None) -> Penalty:
        """What is to be chosen counts as zero."""
        l2, l1, lower, upper = (
            _by_column("l2", _mapped(self.l2, _zero_if_cv), 0.0, n_columns, names),
            _by_column("l1", _mapped(self.l1, _zero_if_cv), 0.0, n_columns, names),
            _by_column("lower", self.lower, -math.inf, n_columns, names),
            _by_column("upper", self.upper, math.inf, n_columns, names),
        )
        penalty = Penalty(l2, l1, lower, upper)
        if penalty.has_bounds and (is_empty := np.full(n_columns, lower > upper)).any():
            j = int(is_empty.argmax())
            raise ValueError(f"lower is above upper for column {names[j] if names else j!r}")
        return penalty


def _is_cv(value: object) -> bool:
    return isinstance(value, str) and value == "cv"


def _zero_if_cv(value: object) -> object:
    return 0.0 if _is_cv(value) else value


def _has_a_choice(given: ByColumn) -> bool:
    return any(map(_is_cv, given.values())) if isinstance(given, dict) else _is_cv(given)


def _mapped(given: ByColumn, change: Callable[[object], object]) -> Data:
    return {k: change(v) for k, v in given.items()} if isinstance(given, dict) else change(given)


def with_a_choice(term: Term, given: ByColumn) -> ByColumn:
    """The option for a path's own penalty. A dict may fix it for some columns."""
    if isinstance(given, dict):
        return given if _has_a_choice(given) else given | {...: "cv"}
    if given is not None and not _is_cv(given):
        raise ValueError(f"{term} is the path's own penalty, so give its strengths as values")
    return "cv"


def units(problem: Problem) -> np.ndarray:
    """Each numeric column's standard deviation. It is 1 for levels, gap flags and constants."""
    spread, encoding = problem.spread, problem.source.encoding
    problem.require_finite(spread.variance)
    is_numeric = spread.variance > (CONSTANT_SPREAD * spread.mean) ** 2
    for column, span in encoding.spans if encoding else ():
        is_numeric[span.start + (column.kind != "text") : span.stop] = False
    return np.where(is_numeric, np.sqrt(spread.variance), 1)


def as_plain(given: Data) -> Json:
    """A penalty or bound in a form that JSON can hold."""
    if hasattr(given, "keys"):
        return {str(name): as_plain(value) for name, value in given.items()}
    return np.asarray(given).tolist()


def _by_column(
    option: str, given: Data, default: float, n_columns: int, names: Sequence[str] | None
) -> Strength:
    if not hasattr(given, "__len__") or isinstance(given, str) or getattr(given, "ndim", 1) == 0:
        return _number(option, given, default)
    if hasattr(given, "keys") and (names or isinstance(given, Mapping)):
        named, positions = dict(given.items()), _positions(names or ())
        values = np.full(n_columns, _number(option, named.pop(..., default), default))
        for key, value in named.items():
            if str(key) in positions:
                values[positions[str(key)]] = _number(option, value, default)
            elif isinstance(key, int | np.integer) and 0 <= key < n_columns:
                values[key] = _number(option, value, default)
            else:
                raise ValueError(f"{option} names {key!r}, which is not a column of X")
        return values
    if np.shape(given) != (n_columns,):
        raise ValueError(f"{option} has shape {np.shape(given)}, but X has {n_columns} columns")
    values = np.asarray(given)
    if values.dtype.kind not in "fiu":
        return np.array([_number(option, value, default) for value in given])
    for extreme in (values.min(), values.max()):
        _number(option, float(extreme), default)
    return values.astype(np.float64)


def _positions(names: Sequence[str]) -> dict[str, list[int]]:
    """A text column's name stands for all its levels, which are named `column=level`."""
    positions: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        if "=" in name:
            positions.setdefault(name.partition("=")[0], []).append(j)
    return positions | {name: [j] for j, name in enumerate(names)}


def _number(option: str, value: Data, default: float) -> float:
    """A penalty has a default of zero, and a bound has an infinite one."""
    value = value.item() if isinstance(value, np.ndarray) else value
    if value is None and default:
        return default
    is_number = isinstance(value, float | Real) and not isinstance(value, bool)
    if is_number and (value == default or (math.isfinite(value) and (default or value >= 0))):
        return float(value)
    wanted = "a finite number or None" if default else 'a finite number, zero or more, or "cv"'
    raise ValueError(f"{option} must be {wanted}; got {value!r}")
