"""The estimator's parameters, checked and put in the solver's terms."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from fastgd import options
from fastgd.kernels import threads
from fastgd.kernels.losses import Loss
from fastgd.kernels.online import OnlineRule

LOSSES = ("squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive")
SCHEDULES = ("auto", "constant", "optimal", "invscaling", "adaptive", "pa1", "pa2")

_DEFAULT_ALPHA = 1e-4
_DEFAULT_ETA0 = 0.01
_CORNER = 2.0**-100  # a quadratic zone this narrow is an absolute value


@dataclass(frozen=True)
class Settings:
    """What a fit needs to know."""

    loss: Loss | None
    rule: OnlineRule
    schedule: str
    eta0: float
    alpha: float
    power_t: float
    stretch: bool
    """Whether a column with a range under 1 is penalised as if it were stretched to 1."""
    method: str
    n_threads: int

    @classmethod
    def of(cls, model: Any) -> "Settings":
        for name in ("fit_intercept", "shuffle", "early_stopping", "warm_start"):
            options.flag(name, getattr(model, name))
        for name in ("max_iter", "n_iter_no_change", "batch_size"):
            options.whole_number(name, getattr(model, name))
        if model.tol is not None:
            options.amount("tol", model.tol)
        if not (options.is_amount(model.validation_fraction) and 0 < model.validation_fraction < 1):
            raise ValueError(
                f"validation_fraction must be between 0 and 1; got {model.validation_fraction!r}"
            )
        if not isinstance(model.power_t, float | Real) or not math.isfinite(model.power_t):
            raise ValueError(f"power_t must be a finite number; got {model.power_t!r}")

        alpha = _DEFAULT_ALPHA if model.alpha is None else options.amount("alpha", model.alpha)
        schedule, eta0 = _schedule(model, alpha)
        method = options.one_of("method", model.method, ("auto", *options.METHODS))
        if method == "auto":
            method = "batch" if schedule == "auto" else "stochastic"
        average = model.average
        if not isinstance(average, bool | np.bool_):
            options.whole_number("average", average, least=0)
        loss, loss_scale = _loss(model.loss, options.amount("epsilon", model.epsilon))
        l2_share, l1_share = _penalty_shares(model.penalty, model.l1_ratio)
        rule = OnlineRule(
            loss_scale,
            alpha * l2_share,
            alpha * l1_share,
            {"pa1": 1, "pa2": 2}.get(schedule, 0),
            bool(model.fit_intercept),
            float(average) or math.inf,
            {"batch": 2**62, "minibatch": int(model.batch_size), "stochastic": 1}[method],
        )
        stretch = schedule == "auto" and model.alpha is None and model.penalty is not None
        return cls(
            loss,
            rule,
            schedule,
            eta0,
            alpha,
            float(model.power_t),
            stretch,
            method,
            thread_count(model.n_jobs),
        )

    def penalties(
        self, low: np.ndarray | None = None, high: np.ndarray | None = None
    ) -> tuple[Any, Any]:
        """`l2` and `l1` beside the unscaled loss. Columns with bounds are stretched."""
        l2, l1 = self.rule.l2 / 2 / self.rule.loss_scale, self.rule.l1 / self.rule.loss_scale
        if low is None or high is None:
            return l2, l1
        span = np.minimum(high - low, 1)
        span[span <= 0] = 1
        return l2 * span * span, l1 and l1 * span

    def rates(self, eta: float, t: float, n_rows: int) -> np.ndarray:
        """The rate of each step over `n_rows` rows, the first of which is row `t` of the run."""
        if self.schedule not in ("invscaling", "optimal"):
            return np.array([eta])
        times = np.arange(t, t + n_rows, self.rule.batch_size)
        if self.schedule == "invscaling":
            times **= -self.power_t
            times *= eta
            return times
        return 1 / (self.alpha * (times - 1) + self.alpha**0.25)


def _schedule(model: Any, alpha: float) -> tuple[str, float]:
    schedule = options.one_of("learning_rate", model.learning_rate, SCHEDULES)
    if model.eta0 is not None:
        if not options.amount("eta0", model.eta0):
            raise ValueError("eta0 must be above zero")
        schedule = "invscaling" if schedule == "auto" else schedule
    if schedule == "optimal" and alpha == 0:
        raise ValueError("alpha must be > 0 since learning_rate is 'optimal', which divides by it")
    if schedule in ("pa1", "pa2") and model.loss != "epsilon_insensitive":
        raise ValueError(f"Learning rate '{schedule}' only works with loss 'epsilon_insensitive'.")
    return schedule, float(model.eta0 or _DEFAULT_ETA0)


def _loss(name: Any, epsilon: float) -> tuple[Loss | None, float]:
    """The kernels' loss, and what it is multiplied by to give scikit-learn's."""
    if options.one_of("loss", name, LOSSES) == "squared_error":
        return None, 0.5
    if name == "huber":
        return Loss(0.0, max(epsilon, _CORNER)), 0.5
    if name == "epsilon_insensitive":
        return Loss(epsilon, _CORNER), 0.5 / _CORNER
    return Loss(epsilon, math.inf), 1.0


def _penalty_shares(penalty: Any, l1_ratio: Any) -> tuple[float, float]:
    if l1_ratio is not None and options.amount("l1_ratio", l1_ratio) > 1:
        raise ValueError(f"l1_ratio must be between 0 and 1; got {l1_ratio!r}")
    if options.one_of("penalty", penalty, ("l2", "l1", "elasticnet", None)) != "elasticnet":
        return float(penalty == "l2"), float(penalty == "l1")
    if l1_ratio is None:
        raise ValueError("l1_ratio must be set when penalty is 'elasticnet'")
    return 1 - float(l1_ratio), float(l1_ratio)


def thread_count(n_jobs: Any) -> int:
    if n_jobs is None:
        return threads.available()
    if options.whole_number("n_jobs", n_jobs, least=-(2**16)) == 0:
        raise ValueError("n_jobs must not be zero")
    return int(n_jobs) if n_jobs > 0 else max(1, threads.available() + 1 + n_jobs)
