"""The estimator's parameters, checked and put in the solvers' terms."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastgd.api import options
from fastgd.kernels import threads
from fastgd.kernels.stream import StreamPenalty
from fastgd.kernels.updates import Update
from fastgd.losses import EpsilonInsensitive, Huber, Loss, Squared
from fastgd.solvers.online import OnlineRule
from fastgd.solvers.streams import StreamRule

Parameters: TypeAlias = Mapping[str, Any]
"""An estimator's, by name, as the user set them."""

LOSSES = ("squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive")
SCHEDULES = ("auto", "constant", "optimal", "invscaling", "adaptive", "pa1", "pa2")
# Those that say how a chunk is learnt from, in the order that release 0.1.0 pickled them.
STREAM_PARAMETERS = (
    *("loss", "penalty", "alpha", "l1_ratio", "fit_intercept", "epsilon", "learning_rate"),
    *("eta0", "power_t", "average", "method", "batch_size", "n_jobs"),
)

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

    @classmethod
    def of(cls, given: Parameters) -> "Settings":
        if not isinstance(given["power_t"], float | Real) or not math.isfinite(given["power_t"]):
            raise ValueError(f"power_t must be a finite number; got {given['power_t']!r}")
        alpha = (
            _DEFAULT_ALPHA if given["alpha"] is None else options.amount("alpha", given["alpha"])
        )
        schedule, eta0 = _schedule(given, alpha)
        method = options.one_of("method", given["method"], ("auto", *options.METHODS))
        if method == "auto":
            method = "batch" if schedule == "auto" else "stochastic"
        size = options.batch_size_of(method, given["batch_size"])
        if not isinstance(given["average"], bool | np.bool_):
            options.whole_number("average", given["average"], least=0)
        loss, scale = _loss(given["loss"], options.amount("epsilon", given["epsilon"]))
        l2_share, l1_share = _penalty_shares(given["penalty"], given["l1_ratio"])
        l2, l1 = alpha * l2_share / 2 / scale, alpha * l1_share / scale
        fit_intercept = options.flag("fit_intercept", given["fit_intercept"])
        rule = {"pa1": 1, "pa2": 2}.get(schedule)
        update = Update(
            size or _ALL_ROWS,
            fit_intercept,
            l2,
            l1 or None,
            0.0,
            float(given["average"]) or math.inf,
            rule,
        )
        by_range = schedule == "auto" and given["alpha"] is None and given["penalty"] is not None
        robust = (
            loss.smoothed(_CORNER) if given["loss"] in ("huber", "epsilon_insensitive") else None
        )
        assert isinstance(robust, Huber | None)
        return cls(
            OnlineRule(loss, scale, update, schedule, eta0, float(given["power_t"]), alpha),
            StreamRule(
                StreamPenalty(l2, l1, by_range),
                robust,
                fit_intercept,
                thread_count(given["n_jobs"]),
            ),
            schedule == "auto",
            size,
        )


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


def _schedule(given: Parameters, alpha: float) -> tuple[str, float]:
    schedule = options.one_of("learning_rate", given["learning_rate"], SCHEDULES)
    if given["eta0"] is not None:
        if not options.amount("eta0", given["eta0"]):
            raise ValueError("eta0 must be above zero")
        schedule = "invscaling" if schedule == "auto" else schedule
    if schedule == "optimal" and alpha == 0:
        raise ValueError("alpha must be > 0 since learning_rate is 'optimal', which divides by it")
    if schedule in ("pa1", "pa2") and given["loss"] != "epsilon_insensitive":
        raise ValueError(f"Learning rate '{schedule}' only works with loss 'epsilon_insensitive'.")
    return schedule, float(given["eta0"] or _DEFAULT_ETA0)


def _loss(name: object, epsilon: float) -> tuple[Loss, float]:
    """fastgd's loss, and what it is multiplied by to give scikit-learn's."""
    if options.one_of("loss", name, LOSSES) == "squared_error":
        return Squared(), 0.5
    if name == "huber":
        return Huber(max(epsilon, _CORNER)), 0.5
    is_absolute = name == "epsilon_insensitive"
    return EpsilonInsensitive(epsilon) if is_absolute else Huber(math.inf, epsilon), 1.0


def _penalty_shares(penalty: object, l1_ratio: object) -> tuple[float, float]:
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
