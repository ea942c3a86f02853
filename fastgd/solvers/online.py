"""Stochastic descent as scikit-learn does it: its schedules, its averaging and its patience."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastgd.blocks.base import Block, new_iterate
from fastgd.kernels.updates import Iterate, Update
from fastgd.losses import Loss
from fastgd.penalty import Penalty
from fastgd.solvers.state import Epochs, Plan, Solver
from fastgd.sources.sampling import Sampler

_LEAST_ADAPTIVE_RATE = 1e-6  # scikit-learn's


@dataclass(frozen=True)
class OnlineRule:
    """Each row's objective is `scale` times fastgd's, so its rates are too."""

    loss: Loss
    scale: float
    update: Update
    schedule: str
    eta0: float
    power_t: float
    alpha: float

    def rates(self, eta: float, t: float, n_rows: int) -> np.ndarray:
        """The rate of each step over `n_rows` rows, the first of which is row `t` of the run."""
        if self.schedule not in ("invscaling", "optimal"):
            return np.array([eta * self.scale])
        if self.schedule == "invscaling" and n_rows == 1:  # NumPy would take as long as the step
            return np.array([eta * self.scale * t**-self.power_t])
        times = np.arange(t, t + n_rows, self.update.batch_size)
        if self.schedule == "optimal":
            return self.scale / (self.alpha * (times - 1) + self.alpha**0.25)
        if self.power_t == 0.25:  # square roots are several times quicker than a power
            np.sqrt(np.sqrt(times, out=times), out=times)
        else:
            times **= self.power_t  # for which NumPy takes one, at 0.5
        return np.divide(eta * self.scale, times, out=times)


@dataclass
class Stepper:
    """The coefficients and their running average, as rows go by. Its arrays are an `Iterate`'s."""

    n_columns: int
    coef: np.ndarray
    scalars: np.ndarray
    average: np.ndarray | None = None

    @classmethod
    def starting_at(cls, params: np.ndarray) -> Stepper:
        return cls(len(params) - 1, *new_iterate(params)[:2])

    def result(self, rule: OnlineRule) -> tuple[np.ndarray, float]:
        """The model: a view of the coefficients, and the intercept."""
        if self.average is not None and self.scalars["n_seen"][0] >= rule.update.average_from:
            return self.average[: self.n_columns], self.scalars["mean_intercept"][0]
        return self.coef[: self.n_columns], self.scalars["intercept"][0]

    def begin(self, rule: OnlineRule, t: float) -> Iterate:
        """Start a call to `fit` or `partial_fit` at row `t`. Each has its own l1 account."""
        intercept, mean_intercept = self.scalars.item()[:2]
        if rule.update.average_from == math.inf:
            self.average = None
        elif self.average is None:
            self.average, mean_intercept = self.coef.copy(), intercept
        self.scalars[0] = intercept, mean_intercept, t - 1, 0, 0, 0
        paid = None if rule.update.l1 is None else np.zeros(len(self.coef))
        return Iterate(self.coef, self.scalars, paid, self.average)


def visit(block: Block, order: np.ndarray, iterate: Iterate, rule: OnlineRule, eta: float) -> None:
    rates = rule.rates(eta, iterate.scalars["n_seen"][0] + 1, len(order))
    block.advance(iterate, order[None], rates, rule.loss, rule.update)


def one_epoch(
    block: Block,
    rows: np.ndarray | None,
    sampler: Sampler,
    epoch: int,
    iterate: Iterate,
    rule: OnlineRule,
    eta: float,
) -> None:
    """Visit every row of the block, or those listed, in the sampler's order."""
    n = block.n_rows if rows is None else len(rows)
    length = block.rows_per_call(rule.update.batch_size)
    for order in sampler.epoch(n, epoch, length, block.n_threads):
        visit(block, order if rows is None else rows[order], iterate, rule, eta)


def online(
    block: Block,
    rows: np.ndarray | None,
    judge: Callable[[np.ndarray], float] | None,
    stepper: Stepper,
    rule: OnlineRule,
    plan: Plan,
    patience: int,
) -> Solver:
    """Ends after `patience` epochs that each fail to beat the best by `plan.tol`.

    That is scikit-learn's rule. It measures no gap, so such a run never counts as converged.
    A `judge` scores parameters on held-out rows, in place of the objective.
    """
    n, update = block.n_rows if rows is None else len(rows), rule.update
    iterate, eta, best, n_stale = stepper.begin(rule, 1.0), rule.eta0, math.inf, 0
    for epoch in range(plan.n_epochs):
        iterate.scalars["loss"] = iterate.scalars["penalty"] = 0
        one_epoch(block, rows, plan.sampler, epoch, iterate, rule, eta)
        params, loss = np.append(*stepper.result(rule))[None], iterate.scalars["loss"] / n
        # Sparse steps do not follow the norms row by row, which would cost too much.
        penalty = iterate.scalars["penalty"][0] / n or Penalty(
            update.l2 or 0.0, update.l1 or 0.0
        ).value(params[0])
        measure = rule.scale * float(loss[0] + (0 if update.passive_aggressive else penalty))
        if judge is not None:
            measure = -judge(params)
        n_stale = n_stale + 1 if isinstance(plan.tol, float) and measure > best - plan.tol else 0
        best = min(best, measure)
        if n_stale >= patience and rule.schedule == "adaptive" and eta > _LEAST_ADAPTIVE_RATE:
            eta, n_stale = eta / 5, 0
        yield Epochs(params[None], loss[None])
        if n_stale >= patience:
            return
