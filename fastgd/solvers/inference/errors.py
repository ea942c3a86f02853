"""Standard errors at the optimum, which the same pass also finds more exactly."""

from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from fastgd.blocks.expansion import DualTest, Expansion
from fastgd.blocks.information import Expected, Information, Survey
from fastgd.kernels.blas import dots, product
from fastgd.losses import Gamma, Logistic, Loss, Poisson, Softmax, Squared, Tweedie
from fastgd.solvers.inference.absorbed import Absorbed
from fastgd.solvers.inference.inverse import Inverse, factored, inverse_of
from fastgd.solvers.inference.terms import against_references
from fastgd.solvers.line_search import line_search
from fastgd.solvers.local_hessian import can_factor_hessian
from fastgd.solvers.problem import Evaluation, Problem

Kind = Literal["classic", "robust"]

DISPERSIONS: dict[type[Loss], float | None] = {
    **{Squared: None, Gamma: None, Tweedie: None},
    **{Logistic: 0.5, Softmax: 0.5, Poisson: 1.0},
}
"""Of the losses that have standard errors. None is estimated; a log loss is half a deviance."""

# Newton's gain at which errors are good to six digits. It is a share of the mean curvature, as they
# change in step with the scores; and of the squared loss, whose Hessian does not change.
_SETTLED, _SETTLED_IF_SMALL, _SETTLED_SQUARES = 2e-12, 1e-17, 1e-9
_SETTLED_IF_SEPARATED = 1e-12  # each step there gains only a factor of e
_NEAR = 1e-7  # a gain at which Newton's whole step can be trusted
_UNSEEN = 1e-20  # of the loss: a gain that is not worth changing the last bits of a fit for
_MOST_ROUNDS = 30
_TRUSTED_CONDITION = 1e9  # which leaves a product with the rows' spread seven digits


class StandardErrors(NamedTuple):
    """Arrays have a row for each target. Classes are laid end to end."""

    params: np.ndarray
    loss: float
    terms: np.ndarray
    """Positions among one target's parameters."""
    estimate: np.ndarray
    std_error: np.ndarray
    is_collinear: np.ndarray
    is_separated: np.ndarray
    n_rows: int
    rank: int


def standard_errors(
    problem: Problem, params: np.ndarray, kind: Kind, is_separated: bool
) -> StandardErrors:
    """From parameters that have converged."""
    closer, may_separate = problem.findings.closer, is_separated or not can_factor_hessian(problem)
    may_separate &= problem.loss.can_separate
    if problem.loss.is_squared:  # its means are at hand, where a centre would take a pass
        problem.centre = problem.spread.mean if problem.fit_intercept else None
    elif problem.sample and problem.sample.share == 1:
        problem = problem.sample.rows
    here = _Point(problem, problem.point(params if closer is None else closer), kind)
    for _ in range(_MOST_ROUNDS):
        if here.is_settled(may_separate):
            break
        there = here.point + here.step
        if not problem.loss.is_squared and (may_separate or here.gain > _NEAR * problem.curvature):
            start = Evaluation(here.point, here.loss, here.gradient)
            there = line_search(problem, start, here.step)[0].point
        before, here = here, _Point(problem, there, kind)
        if (here.gain >= before.gain).all():  # only rounding is left
            break
    if (here.gain > problem.rounding + _UNSEEN * here.loss).any():
        params = problem.params(here.point + here.step)
    elif closer is not None or not problem.loss.is_squared:
        params = problem.params(here.point)
    loss, is_collinear = np.maximum(here.loss - here.gain, 0), here.inverse.is_flat
    if may_separate:  # as their coefficients grow, such rows cease to tell of the others
        test = DualTest(here.expansion, here.point, here.step, 1.0)
        if problem.mean_of(test.sums)[2:].any():
            here = _Point(problem.with_blocks(test.without_settled), here.point, kind)
    terms, is_flat = here.inverse.terms, here.inverse.is_flat
    estimate = against_references(problem, params).reshape(problem.source.n_targets, -1)[:, terms]
    errors = np.full(estimate.shape, np.nan) if is_flat.all() else np.sqrt(here.variances())
    estimate, errors = (np.where(is_flat, np.nan, each) for each in (estimate, errors))
    marks = is_collinear, is_flat & ~is_collinear
    return StandardErrors(
        params,
        float(loss.mean()),
        terms,
        estimate,
        errors,
        *marks,
        here.sums.n_rows,
        here.inverse.rank,
    )


class _Point:
    """All that one pass tells of a point."""

    def __init__(self, problem: Problem, point: np.ndarray, kind: Kind) -> None:
        self._problem, self.point, self._kind = problem, point, kind
        loss, centre, n = problem.loss, problem.centre, problem.source.n_rows
        self._dispersion, self._is_factored = DISPERSIONS[type(loss)], can_factor_hessian(problem)
        self.expansion = Expansion(loss, point[:1], centre, 1.0, 1.0)
        self._expected: Expansion | None = None
        if not loss.is_squared:
            self.expansion = problem.expansion(point, centre)
            if kind == "classic" and self._dispersion is None:
                self._expected = Expected(**vars(self.expansion))
        self._moments = problem.known_moments if loss.is_squared else None
        known, is_robust = self._gradient_by_moments(), kind == "robust"
        self._survey = Survey(
            *(loss, point, centre),
            self.expansion if self._is_factored and not self._moments else None,
            self._expected if self._is_factored else None,
            with_gradient=known is None,
            with_pearson=self._expected is not None,
            with_spread=self._is_factored and is_robust,
        )
        needs_rows = known is None or is_robust or problem.source.mean_weight is not None
        self.sums = problem.total_of(self._survey.sums) if needs_rows else Information(n)
        means = self.sums.gradient / n if known is None else known
        self.loss = means[: problem.source.n_targets, -1]
        self.gradient = problem.with_l2(point, means[:, :-1], 0)
        if self._is_factored:
            matrix = (
                self._moments.products(centre) * (n / self._moments.weight)
                if self._moments
                else self.sums.hessian
            )
            self._hessian = factored(problem, self.expansion, matrix / n)
            slopes = self.gradient.reshape(len(self.loss), -1)
            self.step = np.array([*map(self._hessian.step, slopes)]).reshape(point.shape)
        else:
            self._absorbed = Absorbed(problem, self.expansion)
            self.step = self._absorbed.step(self.gradient)
        self.gain = dots(self.gradient, self.step).reshape(len(self.loss), -1).sum(axis=1) / -2

    def _gradient_by_moments(self) -> np.ndarray | None:
        """With the loss beside it, if they have the digits."""
        if not self._moments:
            return None
        mse, gradient = self._moments.gradient(self.point, self._problem.centre)
        is_enough = self._problem.moments_suffice(self.point, mse, is_exact=True)
        return np.column_stack([gradient, mse]) if is_enough else None

    def is_settled(self, may_separate: bool) -> bool:
        problem = self._problem
        if problem.loss.is_squared:
            share = _SETTLED_SQUARES if self._is_factored else _SETTLED
            return bool((self.gain <= share * self.loss + problem.rounding).all())
        share = _SETTLED_IF_SMALL if problem.is_small else _SETTLED
        return (
            self.gain[0] <= (_SETTLED_IF_SEPARATED if may_separate else share) * problem.curvature
        )

    @cached_property
    def inverse(self) -> Inverse:
        problem, expected = self._problem, self._expected
        if not self._is_factored:
            return (Absorbed(problem, expected) if expected else self._absorbed).inverse()
        matrix = self.sums.expected / problem.source.n_rows
        return inverse_of(factored(problem, expected, matrix) if expected else self._hessian)

    def variances(self) -> np.ndarray:
        source, sums, inverse = self._problem.source, self.sums, self.inverse
        n, loadings, n_free = source.n_rows, inverse.loadings, self._degrees_of_freedom()
        if self._kind == "classic":
            if self._problem.loss.is_squared:
                dispersion = np.maximum(self.loss - self.gain, 0) * (n / n_free)
            elif self._dispersion is None:
                dispersion = sums.pearson / n_free
            else:  # blocks' weights have a mean of 1, but here their size tells how much is known
                dispersion = np.array([self._dispersion / (source.mean_weight or 1)])
            return np.outer(dispersion, dots(loadings, loadings) / n)
        directions = product(loadings, inverse.basis.T)
        if inverse.condition < _TRUSTED_CONDITION:
            spreads = np.array([dots(product(directions, own), directions) for own in sums.spread])
        else:
            shaped = directions.reshape(len(directions), self._problem.loss.n_scores, -1)
            spreads = self._problem.total_of(partial(self._survey.spread_along, shaped))
        return np.maximum(spreads, 0) * (sums.n_rows / n_free / (2 * n) ** 2)

    def _degrees_of_freedom(self) -> int:
        n_rows, rank = self.sums.n_rows, self.inverse.rank
        if n_rows <= rank and (self._kind == "robust" or self._dispersion is None):
            raise ValueError(
                f"standard errors need more rows than coefficients, but {n_rows:,} rows are fitted "
                f"with {rank:,}"
            )
        return n_rows - rank
