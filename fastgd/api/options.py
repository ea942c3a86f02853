"""Checking the options that the front ends share."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Literal, cast

import numpy as np

from fastgd.arrays import Data, as_floats, require_finite
from fastgd.schedules import LearningRate
from fastgd.solvers.state import Plan, Tol
from fastgd.sources.sampling import Sampler

METHODS = ("batch", "minibatch", "stochastic")
SAMPLINGS = ("shuffle", "replacement", "cyclic")


def one_of[Choice: str | None](name: str, value: object, choices: Sequence[Choice]) -> Choice:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return cast(Choice, value)


def whole_number(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}")
    return int(value)


def is_amount(value: object) -> bool:
    """Whether it is a finite number, zero or more."""
    is_number = isinstance(value, float | Real) and not isinstance(value, bool)
    return is_number and 0 <= cast(float, value) < math.inf


def is_share(value: object) -> bool:
    return is_amount(value) and 0 < cast(float, value) < 1


def amount(name: str, value: object) -> float:
    if not is_amount(value):
        raise ValueError(f"{name} must be a finite number, zero or more; got {value!r}")
    return float(cast(float, value))


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def batch_size_of(method: object, batch_size: object) -> int | None:
    sizes = {"batch": None, "minibatch": whole_number("batch_size", batch_size), "stochastic": 1}
    return sizes[one_of("method", method, METHODS)]


def make_plan(
    learning_rate: Literal["auto"] | LearningRate,
    n_epochs: int,
    tol: Tol,
    method: str = "batch",
    batch_size: int = 1,
    sampling: str = "shuffle",
    seed: int | None = 0,
    watched: bool = False,
) -> Plan:
    if not (callable(learning_rate) or _is_auto(learning_rate)):
        if not (is_amount(learning_rate) and learning_rate):
            raise ValueError(
                'learning_rate must be "auto", a number above 0 or a schedule; '
                f"got {learning_rate!r}"
            )
        learning_rate = amount("learning_rate", learning_rate)
    if not (tol is None or _is_auto(tol) or is_amount(tol)):
        raise ValueError(f'tol must be "auto", None or a number, zero or more; got {tol!r}')
    seed = int(np.random.default_rng().integers(2**63)) if seed is None else seed
    sampler = Sampler(one_of("sampling", sampling, SAMPLINGS), whole_number("seed", seed, least=0))
    size = batch_size_of(method, batch_size)
    return Plan(learning_rate, whole_number("n_epochs", n_epochs), tol, size, sampler, watched)


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def as_params(coef: Data, intercept: Data, n_columns: int, n_targets: int) -> np.ndarray:
    """One row for each target: the coefficients, then the intercept."""
    coef, intercept = as_floats(coef, "coef"), as_floats(intercept, "intercept")
    if coef.shape != (n_columns, n_targets) and not (
        n_targets == 1 and coef.ndim < 2 and coef.size == n_columns
    ):
        wanted = (n_columns,) if n_targets == 1 else (n_columns, n_targets)
        raise ValueError(f"coef has shape {coef.shape}, but X and y call for {wanted}")
    if intercept.shape not in ((), (n_targets,)):
        raise ValueError(f"intercept has shape {intercept.shape}, but y calls for {n_targets}")
    params = np.empty((n_targets, n_columns + 1))
    params[:, :-1], params[:, -1] = coef.T, intercept
    if not np.isfinite(params).all():
        require_finite(np.atleast_1d(coef), "coef")
        require_finite(np.atleast_1d(intercept), "intercept")
    return params
