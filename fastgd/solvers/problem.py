"""The objective, and the passes over a source that measure it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from fastgd.blocks.moments import Moments, Spread
from fastgd.kernels.blas import dots
from fastgd.lazy import cached_property
from fastgd.losses import Loss, Squared
from fastgd.penalty import Penalty
from fastgd.progress import Progress
from fastgd.solvers.state import Estimate, by_target
from fastgd.sources.base import Source

# An MSE from moments is a difference of terms that each carry 16 digits. Ten must survive,
_MOST_CANCELLATION = 1e6
# unless passes are slow: then an error of 1e-12 of y's variance will do.
_MOST_TERMS = 1e4

SQUARED, NO_PENALTY = Squared(), Penalty()


class Evaluation(NamedTuple):
    """A point, each target's objective, and the gradient of all but its l1 term."""

    point: np.ndarray
    objective: np.ndarray
    gradient: np.ndarray

    def unless(self, is_better: np.ndarray, other: "Evaluation") -> "Evaluation":
        """The other one's values for the targets where it is better, and its own elsewhere."""
        return Evaluation(*by_target(is_better, other, self))


@dataclass
class Problem:
    """Minimise a source's mean loss plus a penalty."""

    source: Source
    loss: Loss = SQUARED
    penalty: Penalty = NO_PENALTY
    fit_intercept: bool = True
    progress: Progress = Progress()  # noqa: RUF009  (a silent one has no state)

    def __post_init__(self) -> None:
        self.known_moments = self.source.moments
        self.is_quadratic = self.loss.is_squared and not self.penalty.has_l1
        if self.source.n_targets > 1 and not self.loss.is_squared:
            raise ValueError("only the squared loss can fit several targets at once")

    def reduce(self, method: str, *args: object) -> Any:
        """One pass, which adds up that method of `Block`."""
        self.progress.begin_pass()
        return self.source.reduce(methodcaller(method, *args))

    def moments(self) -> Moments:
        if self.known_moments is None:
            self.known_moments = self.reduce("moments")
        return self.known_moments

    @cached_property
    def spread(self) -> Spread:
        """Of the columns of X."""
        moments = self.known_moments
        return self.reduce("spread") if moments is None else moments[: moments.n_columns]

    @cached_property
    def target_spread(self) -> Spread:
        moments = self.known_moments
        return self.reduce("target_spread") if moments is None else moments[moments.n_columns :]

    @cached_property
    def density(self) -> np.ndarray:
        """The share of the weight that stores each column."""
        return self.reduce("stored_weight") / self.spread.weight

    def float32_rounding(self) -> np.ndarray:
        """Each column's, as a root mean square."""
        return np.sqrt(self.reduce("float32_rounding") / self.source.n_rows)

    def constant_model(self) -> np.ndarray:
        """Parameters that predict each target's mean, or zeros if there is no intercept."""
        params = np.zeros((self.source.n_targets, self.source.n_columns + 1))
        params[:, -1] = self.loss.link(self.target_spread.mean) if self.fit_intercept else 0
        return params

    @cached_property
    def _constant_means(self) -> np.ndarray:
        constant = self.loss.link(self.target_spread.mean)
        means = self.reduce("constant_sums", self.loss, constant) / self.source.n_rows
        self.require_finite(means)
        return means

    @property
    def constant_loss(self) -> np.ndarray:
        """The loss of predicting each target's mean, which sets the scale of tolerances."""
        return self.target_spread.variance if self.loss.is_squared else self._constant_means[0]

    @cached_property
    def curvature(self) -> float:
        """Roughly how many times more curved the loss is than the squared error."""
        if self.loss.is_squared:
            return 1.0
        (loss,), (squared_derivative,) = self._constant_means
        return float(squared_derivative / loss / 4) if loss * squared_derivative > 0 else 1.0

    @property
    def score_scale(self) -> float:
        """About the size of the constant model's errors."""
        return float(np.sqrt(self.constant_loss[0] / self.curvature)) or 1.0

    def moments_suffice(self, params: np.ndarray, mse: np.ndarray) -> bool:
        """Whether rounding leaves the moments enough digits of this MSE."""
        variance = self.target_spread.variance
        terms = dots(np.abs(params[:, :-1]), np.sqrt(self.spread.variance)) ** 2 + variance
        limit = _MOST_CANCELLATION * mse
        if self.source.block is None:
            limit = np.maximum(limit, _MOST_TERMS * variance)
        return bool((terms <= limit).all())

    def measure(
        self, point: np.ndarray, centre: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each target's mean loss and its gradient, by a pass."""
        means = self.reduce("gradient", self.loss, point, centre) / self.source.n_rows
        return means[:, -1], means[:, :-1]

    def loss_and_gradient(self, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `measure`, but with no pass if moments are known and suffice."""
        if self.known_moments is not None and self.loss.is_squared:
            mse, gradient = self.known_moments.gradient(params, None)
            if self.moments_suffice(params, mse):
                return mse, gradient
        return self.measure(params)

    def mean_loss(self, params: np.ndarray) -> np.ndarray:
        return self.loss_and_gradient(params)[0]

    def evaluate(
        self, point: np.ndarray, centre: np.ndarray | None, moments: Moments | None = None
    ) -> Evaluation:
        """By a pass, or from the moments if they are given."""
        loss, gradient = (moments.gradient if moments else self.measure)(point, centre)
        return Evaluation(point, loss + self.penalty.value(point), self.with_l2(point, gradient, 2))

    def evaluate_start(self, point: np.ndarray, centre: np.ndarray | None) -> Evaluation:
        """A start that is worse than the constant model, such as a random one, gives way to it."""
        here, constant = self.evaluate(point, centre), self.constant_model()
        self.require_finite(here.objective)
        is_good = self.fit_intercept and (here.objective <= self.constant_loss).all()
        if point[:, :-1].any() and not is_good:
            there = self.evaluate(constant, centre)
            return here.unless(there.objective < here.objective, there)
        return here

    def estimate(
        self,
        params: np.ndarray,
        objective: np.ndarray,
        gap: np.ndarray,
        decrement: np.ndarray,
        is_measured: bool = True,
    ) -> Estimate:
        """No objective is below zero, which also bounds the gap."""
        loss = np.maximum(objective - self.penalty.value(params), 0)
        return Estimate(params, loss, objective, np.fmin(gap, objective), decrement, is_measured)

    def estimate_at(self, params: np.ndarray, loss: np.ndarray | None = None) -> Estimate:
        """With nothing known of the optimum."""
        loss = self.mean_loss(params) if loss is None else loss
        objective = loss + self.penalty.value(params)
        return Estimate(params, loss, objective, objective, objective)

    def with_columns(self, columns: np.ndarray) -> "Problem":
        source = self.source.map(methodcaller("with_columns", columns), len(columns))
        return replace(self, source=source, penalty=self.penalty.of_columns(columns))

    def hessian_product(self, directions: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """Half the Hessian of the squared error, times each direction."""
        products = self.reduce("hessian_product", directions, centre)
        products /= self.source.n_rows
        return products

    def with_l2(self, point: np.ndarray, gradient: np.ndarray, factor: float) -> np.ndarray:
        """Add `factor·l2·w` in place, and hold the intercept still if it is not fitted."""
        if self.penalty.has_l2:
            gradient[:, :-1] += factor * self.penalty.l2 * point[:, :-1]
        if not self.fit_intercept:
            gradient[:, -1] = 0
        return gradient

    def require_finite(self, values: np.ndarray) -> None:
        """No pass looks for NaN. A sum that is not finite starts the search."""
        if not np.isfinite(values.sum()):
            self.find_bad_values()
            raise ValueError(
                "X, y or init holds values too large to square (about 1e150): rescale them"
            )

    def find_bad_values(self) -> None:
        if self.source.block is not None:  # other sources check their rows as they open
            self.source.block.require_finite()


Solve = Callable[[Problem, np.ndarray], Iterator[Estimate]]
"""A batch solver, given a problem and where to start."""
