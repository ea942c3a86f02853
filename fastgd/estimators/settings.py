"""The estimator's parameters, checked and put in the solvers' terms."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastgd.api import options
from fastgd.api.objective import as_loss
from fastgd.kernels import threads
from fastgd.kernels.updates import Update
from fastgd.losses import EpsilonInsensitive, Huber, Logistic, Loss, Quantile, Squared
from fastgd.losses.hinge import Hinge, SquaredHinge
from fastgd.solvers.online import OnlineRule
from fastgd.solvers.prior import Shares
from fastgd.solvers.streams.base import StreamRule
from fastgd.targets import Target

type Parameters = Mapping[str, Any]
"""An estimator's, by name, as the user set them."""

LOSSES = ("squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive")
SCHEDULES = ("auto", "constant", "optimal", "invscaling", "adaptive", "pa1", "pa2")
# Those that say how a chunk is learnt from.
STREAM_PARAMETERS = (
    *("loss", "penalty", "alpha", "l1_ratio", "fit_intercept", "epsilon", "learning_rate"),
    *("eta0", "power_t", "average", "method", "batch_size", "n_jobs", "half_life"),
)

_CLASS_LOSSES: dict[str, Loss] = {
    "hinge": Hinge(),
    "log_loss": Logistic(),
    "modified_huber": SquaredHinge(2.0),
    "squared_hinge": SquaredHinge(),
    "perceptron": Hinge(0.0),
}
_DEVIANCES = ("poisson", "gamma")
_UNBOUNDED = ("squared_error", "squared_epsilon_insensitive", "squared_hinge")  # in their slope
_DEFAULT_ALPHA = 1e-4
_DEFAULT_ETA0 = 0.01
_CORNER = 2.0**-100  # a quadratic zone this narrow is an absolute value
_ALL_ROWS = 2**62


class Settings(NamedTuple):
    online: OnlineRule
    stream: StreamRule
    is_auto: bool
    batch_size: int | None
    """None for batch descent."""
    has_bounded_steps: bool
    """If so, no rate can make the loss grow faster and faster."""

    @classmethod
    def of(cls, given: Parameters, has_classes: bool) -> Settings:
        if not isinstance(given["power_t"], float | Real) or not math.isfinite(given["power_t"]):
            raise ValueError(f"power_t must be a finite number; got {given['power_t']!r}")
        alpha = (
            _DEFAULT_ALPHA if given["alpha"] is None else options.amount("alpha", given["alpha"])
        )
        schedule, eta0 = _schedule(given, alpha, has_classes)
        method, is_auto = given["method"], schedule == "auto"
        if options.one_of("method", method, ("auto", *options.METHODS)) == "auto":
            method = "batch" if is_auto else "stochastic"
        size = options.batch_size_of(method, given["batch_size"])
        if not isinstance(given["average"], bool | np.bool_):
            options.whole_number("average", given["average"], least=0)
        loss, scale = _loss(given, has_classes, is_auto)
        shares = Shares(*penalty_shares(given["penalty"], given["l1_ratio"]))
        has_prior = is_auto and given["alpha"] is None and given["penalty"] is not None
        l2, l1 = (
            (0.0, 0.0) if has_prior else (alpha * shares.l2 / 2 / scale, alpha * shares.l1 / scale)
        )
        fit_intercept = options.flag("fit_intercept", given["fit_intercept"])
        average, passive = float(given["average"]) or math.inf, {"pa1": 1, "pa2": 2}.get(schedule)
        update = Update(size or _ALL_ROWS, fit_intercept, l2, l1 or None, 0.0, average, passive)
        rest = fit_intercept, has_classes, _half_life(given, is_auto), thread_count(given["n_jobs"])
        return cls(
            OnlineRule(loss, scale, update, schedule, eta0, float(given["power_t"]), alpha),
            StreamRule(loss, l2, l1, shares if has_prior else None, *rest),
            is_auto,
            size,
            given["loss"] not in _UNBOUNDED,
        )


def _half_life(given: Parameters, is_auto: bool) -> float | None:
    if (half_life := given["half_life"]) is None:
        return None
    if not is_auto:
        raise ValueError('half_life needs learning_rate="auto", with eta0 unset')
    if not options.amount("half_life", half_life):
        raise ValueError("half_life must be above zero")
    return float(half_life)


def check_fit_parameters(given: Parameters) -> None:
    """Those that `Settings` has no use for."""
    for name in ("shuffle", "early_stopping", "warm_start"):
        options.flag(name, given[name])
    for name in ("max_iter", "n_iter_no_change"):
        options.whole_number(name, given[name])
    if given["tol"] is not None:
        options.amount("tol", given["tol"])
    if not options.is_share(given["validation_fraction"]):
        raise ValueError(
            f"validation_fraction must be between 0 and 1; got {given['validation_fraction']!r}"
        )


def _schedule(given: Parameters, alpha: float, has_classes: bool) -> tuple[str, float]:
    schedule = options.one_of("learning_rate", given["learning_rate"], SCHEDULES)
    if given["eta0"] is not None:
        if not options.amount("eta0", given["eta0"]):
            raise ValueError("eta0 must be above zero")
        schedule = "invscaling" if schedule == "auto" else schedule
    if schedule == "optimal" and alpha == 0:
        raise ValueError("alpha must be > 0 since learning_rate is 'optimal', which divides by it")
    wanted = "hinge" if has_classes else "epsilon_insensitive"
    if schedule in ("pa1", "pa2") and given["loss"] != wanted:
        raise ValueError(f"Learning rate '{schedule}' only works with loss '{wanted}'.")
    return schedule, float(given["eta0"] or _DEFAULT_ETA0)


def _loss(given: Parameters, has_classes: bool, is_auto: bool) -> tuple[Loss, float]:
    """fastgd's loss, and what it is multiplied by to give scikit-learn's."""
    name, epsilon = given["loss"], options.amount("epsilon", given["epsilon"])
    if not has_classes and (isinstance(name, Loss) or name in _DEVIANCES):
        if not is_auto:
            raise ValueError(f'loss={name!r} needs learning_rate="auto", with eta0 unset')
        if Target(loss := as_loss(name)).takes_labels:
            raise ValueError(f"{name!r} is a loss for classes: use SGDClassifier")
        return loss, 1.0 if isinstance(loss, Quantile | EpsilonInsensitive) else 0.5
    options.one_of("loss", name, (*(_CLASS_LOSSES if has_classes else _DEVIANCES), *LOSSES))
    if name in _CLASS_LOSSES:
        return _CLASS_LOSSES["hinge" if is_auto and name == "perceptron" else name], 1.0
    if name == "squared_error":
        return Squared(), 0.5
    if name == "huber":
        return Huber(max(epsilon, _CORNER)), 0.5
    is_absolute = name == "epsilon_insensitive"
    return EpsilonInsensitive(epsilon) if is_absolute else Huber(math.inf, epsilon), 1.0


def penalty_shares(penalty: object, l1_ratio: object) -> tuple[float, float]:
    if (ratio := None if l1_ratio is None else options.amount("l1_ratio", l1_ratio)) and ratio > 1:
        raise ValueError(f"l1_ratio must be between 0 and 1; got {l1_ratio!r}")
    if options.one_of("penalty", penalty, ("l2", "l1", "elasticnet", None)) != "elasticnet":
        return float(penalty == "l2"), float(penalty == "l1")
    if ratio is None:
        raise ValueError("l1_ratio must be set when penalty is 'elasticnet'")
    return 1 - ratio, ratio


def thread_count(n_jobs: object) -> int:
    if n_jobs is None:
        return threads.available()
    if (count := options.whole_number("n_jobs", n_jobs, least=-(2**16))) == 0:
        raise ValueError("n_jobs must not be zero")
    return count if count > 0 else max(1, threads.available() + 1 + count)
