"""The objective, and the passes over a source that measure it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, wraps
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from fastgd.blocks.base import Block
from fastgd.blocks.expansion import Expansion
from fastgd.blocks.moments import Moments, Spread
from fastgd.kernels.blas import dots
from fastgd.losses import Loss, Squared
from fastgd.losses.base import Baseline
from fastgd.penalty import Penalty
from fastgd.progress import Progress
from fastgd.solvers.glances import baseline_of, centre_of, is_barely_correlated, sample_share
from fastgd.solvers.state import Estimate, by_target
from fastgd.sources.base import Source
from fastgd.sources.memory import sample_of

# An MSE from moments is a difference of terms that each carry 16 digits. Ten must survive,
_MOST_CANCELLATION = 1e6
# unless passes are slow: then an error of 1e-12 of y's variance will do.
_MOST_TERMS = 1e4


_TARGET_ROUNDING = 1e-14  # of a score's size: none comes closer, after a sum of many terms
_VALUE_ROUNDING = 2e-15  # of the terms that cancel in a deviance or a log loss
_LEAST_UNEXPLAINED = 1e-14  # of the constant model's loss: the least that any tolerance asks for
_SMALL = 2**20  # values, over which one more pass is not noticed

SQUARED, NO_PENALTY = Squared(), Penalty()


class Evaluation(NamedTuple):
    """A point, each target's objective, and the gradient of all but its l1 term."""

    point: np.ndarray
    objective: np.ndarray
    gradient: np.ndarray

    def unless(self, is_better: np.ndarray, other: Evaluation) -> Evaluation:
        """The other one's values for the targets where it is better, and its own elsewhere."""
        return Evaluation(*by_target(is_better, other, self))


class RowSample(NamedTuple):
    rows: Problem
    share: float


@dataclass
class Findings:
    """What solvers have learnt of a problem on the way."""

    has_optimum: bool = False
    """Whether it has been shown that no direction lets the objective fall for ever."""
    closer: np.ndarray | None = None
    """Where the step after the last would have led. No pass has been there."""
    witness: tuple[RowSample, Evaluation] | None = None
    """The rows whose Hessian has bounded the gap, and where it did."""
    collinear: np.ndarray | None = None
    """Directions of one row of parameters, as columns, that move no score and pay no l2."""


def moved(params: np.ndarray, centre: np.ndarray | None, side: int) -> np.ndarray:
    """A copy whose intercepts have gone to the centre or, if `side` is −1, come back from it."""
    params = params.copy()
    if centre is not None:
        params[:, -1] += side * dots(params[:, :-1], centre)
    return params


def _of_the_rows[T](find: Callable[[Problem], T]) -> cached_property[T]:
    """A property that is found once, for problems that differ only in their penalty."""

    @wraps(find)
    def shared(self: Problem) -> T:
        return find(self) if self._original is None else getattr(self._original, find.__name__)

    return cached_property(shared)


@dataclass
class Problem:
    """Minimise a source's mean loss plus a penalty."""

    source: Source
    loss: Loss = SQUARED
    penalty: Penalty = NO_PENALTY
    fit_intercept: bool = True
    progress: Progress = Progress()  # noqa: RUF009  (a silent one has no state)

    def __post_init__(self) -> None:
        self.known_moments, self.findings = self.source.moments, Findings()
        self._original: Problem | None = None
        self.is_quadratic = self.loss.is_squared and not self.penalty.has_corners
        self.is_small = self.source.block is not None and self.source.n_values <= _SMALL
        if self.source.n_targets > 1 and not self.loss.is_squared:
            raise ValueError("only the squared loss can fit several targets at once")

    def changed(self, **changes: Any) -> Problem:
        """One like it, which keeps its centre and its scales."""
        other = replace(self, **changes)
        other.centre, other.baseline = self.centre, self.baseline
        return other

    def with_loss(self, loss: Loss) -> Problem:
        """A smoothed form of its own. It keeps the sample too."""
        if loss is self.loss:
            return self
        other, sample = self.changed(loss=loss), self.sample
        other.findings = self.findings
        other.sample = sample and sample._replace(rows=sample.rows.with_loss(loss))
        return other

    def with_penalty(self, penalty: Penalty) -> Problem:
        """It keeps all that is known of the rows, and shares what either one learns of them."""
        other = replace(self, penalty=penalty)
        other.known_moments, other._original = self.known_moments, self._original or self
        return other

    def with_blocks(self, change: Callable[[Block], Block]) -> Problem:
        return self.changed(source=self.source.map(change, self.source.n_columns))

    def reduce[T](self, method: str, *args: object) -> Any:
        """One pass, which adds up that method of `Block`."""
        return self.total_of(methodcaller(method, *args))

    def total_of[T](self, task: Callable[[Block], T]) -> T:
        """One pass."""
        self.progress.begin_pass()
        return self.source.reduce(task)

    def mean_of(self, task: Callable[[Block], np.ndarray]) -> np.ndarray:
        sums = self.total_of(task)
        sums /= self.source.n_rows
        return sums

    @cached_property
    def sample(self) -> RowSample | None:
        """A copy of some of the rows."""
        source = self.source
        if self._original is not None:
            own = self._original.sample
            return own and own._replace(rows=own.rows.with_penalty(self.penalty))
        if (share := sample_share(source, self.loss.n_scores * (source.n_columns + 1))) is None:
            return None
        self.progress.begin_pass()
        return RowSample(replace(self, source=sample_of(source, share), progress=Progress()), share)

    @_of_the_rows
    def centre(self) -> np.ndarray | None:
        if self.sample:
            return self.sample.rows.centre
        return centre_of(self.source) if self.fit_intercept else None

    @_of_the_rows
    def baseline(self) -> Baseline:
        """From a few thousand rows, as it only sets scales."""
        baseline = self.sample.rows.baseline if self.sample else baseline_of(self.source, self.loss)
        self.require_finite(np.array(baseline[1:]))
        return baseline

    @_of_the_rows
    def is_barely_correlated(self) -> bool:
        source = self.source
        return (
            source.block is not None and not source.is_sparse and is_barely_correlated(source.block)
        )

    def point(self, params: np.ndarray) -> np.ndarray:
        """The same scores, about the centre."""
        return moved(params, self.centre, 1)

    def params(self, point: np.ndarray) -> np.ndarray:
        return moved(point, self.centre, -1)

    def expansion(
        self, point: np.ndarray, centre: np.ndarray | None, damping: float = 0.0
    ) -> Expansion:
        _, _, curvature, scale = self.baseline
        return Expansion(self.loss, point, centre, curvature, scale, damping)

    def expansion_at(self, here: Evaluation, damping: float = 0.0) -> Expansion:
        """About the problem's own centre."""
        _, loss, curvature, scale = self.baseline
        left = min(1.0, max(float(here.objective[0]) / (loss or 1), _LEAST_UNEXPLAINED))
        damping = max(damping, self.loss.least_damping)
        return Expansion(self.loss, here.point, self.centre, curvature, scale, damping, left)

    def quadratic_at(
        self, params: np.ndarray, damping: float, scores: slice = slice(None)
    ) -> Problem:
        """Least squares that has the loss's Hessian there, or a bound on some classes' Hessians."""
        expansion, source = self.expansion(params, None, damping), self.source
        (mean,) = self.mean_of(partial(expansion.summed_steepest, scores))
        self.require_finite(mean)
        rows = source.map(partial(expansion.reweighted, scores, mean), source.n_columns)
        quadratic = replace(self, source=rows, loss=SQUARED)
        quadratic.curvature = float(mean)
        return quadratic

    @cached_property
    def parameter_penalty(self) -> Penalty:
        return self.penalty.of_parameters(self.source.n_columns, self.loss.n_scores)

    def penalty_of(self, params: np.ndarray) -> np.ndarray | float:
        """For each target. Classes share one objective."""
        value = self.penalty.value(params)
        if self.loss.n_scores > 1 and isinstance(value, np.ndarray):
            return value.sum(axis=-1, keepdims=True)
        return value

    def moments(self) -> Moments:
        if self.known_moments is None:
            first = self._original
            self.known_moments = first.moments() if first else self.reduce("moments")
        return self.known_moments

    @_of_the_rows
    def spread(self) -> Spread:
        """Of the columns of X."""
        known = self.known_moments or self.source.spread
        return self.reduce("spread") if known is None else known[: self.source.n_columns]

    @_of_the_rows
    def target_spread(self) -> Spread:
        known = self.known_moments or self.source.spread
        return self.reduce("target_spread") if known is None else known[self.source.n_columns :]

    @_of_the_rows
    def density(self) -> np.ndarray:
        """The share of the weight that stores each column."""
        if not self.source.level_groups:
            return self.reduce("stored_weight") / self.spread.weight
        density = np.ones(self.source.n_columns)
        for group in self.source.level_groups:
            density[group] = self.spread.mean[group]
        return density

    @_of_the_rows
    def float32_rounding(self) -> np.ndarray:
        """Each column's, as a root mean square."""
        return np.sqrt(self.reduce("float32_rounding") / self.source.n_rows)

    def constant_model(self) -> np.ndarray:
        """A point with the best constant score, or zero if there is no intercept."""
        shape = self.source.n_targets * self.loss.n_scores, self.source.n_columns + 1
        point = np.zeros(shape)
        if self.fit_intercept:
            point[:, -1] = self.target_spread.mean if self.loss.is_squared else self.baseline.scores
        return self.penalty.within_bounds(point)

    @property
    def constant_loss(self) -> np.ndarray:
        """That of the best constant score, which sets the scale of tolerances."""
        if self.loss.is_squared:
            return self.target_spread.variance
        return np.array([self.baseline.loss])

    @cached_property
    def curvature(self) -> float:
        """Roughly how many times more curved the loss is than the squared error."""
        return 1.0 if self.loss.is_squared else self.baseline.curvature

    @cached_property
    def rounding(self) -> np.ndarray | float:
        """The loss that is left when each score is as close as rounding lets it come."""
        if self.loss.is_squared:
            return (_TARGET_ROUNDING * self.target_spread.mean) ** 2
        scores, _, curvature, scale = self.baseline
        if self.loss.has_link:
            return _VALUE_ROUNDING * curvature * (1 + np.abs(scores).max())
        error = _TARGET_ROUNDING * np.abs(scores).max()
        return curvature * error * (error if self.loss.smoothed(scale) is self.loss else scale)

    def moments_suffice(self, params: np.ndarray, mse: np.ndarray, is_exact: bool = False) -> bool:
        """Whether rounding leaves the moments enough digits of this MSE."""
        variance = self.target_spread.variance
        terms = dots(np.abs(params[:, :-1]), np.sqrt(self.spread.variance)) ** 2 + variance
        limit = _MOST_CANCELLATION * mse
        if self.source.block is None and not is_exact:
            limit = np.maximum(limit, _MOST_TERMS * variance)
        return bool((terms <= limit).all())

    def measure(
        self, point: np.ndarray, centre: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each target's mean loss and its gradient, by a pass."""
        means = self.reduce("gradient", self.loss, point, centre) / self.source.n_rows
        return means[: self.source.n_targets, -1], means[:, :-1]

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
        return Evaluation(point, loss + self.penalty_of(point), self.with_l2(point, gradient, 2))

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
        loss = np.maximum(objective - self.penalty_of(params), 0)
        return Estimate(params, loss, objective, np.fmin(gap, objective), decrement, is_measured)

    def estimate_at(self, params: np.ndarray, loss: np.ndarray | None = None) -> Estimate:
        """With nothing known of the optimum."""
        loss = self.mean_loss(params) if loss is None else loss
        objective = loss + self.penalty_of(params)
        return Estimate(params, loss, objective, objective, objective)

    def with_columns(self, columns: np.ndarray) -> Problem:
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
        if (block := (self.source.origin or self.source).block) is not None:
            block.require_finite()  # other sources check their rows as they open


Solve = Callable[[Problem, np.ndarray], Iterator[Estimate]]
"""A batch solver, given a problem and where to start."""
