"""Fitting with a named schedule: scikit-learn's updates and its stopping rule."""

import math
from typing import Any

import numpy as np

from fastgd.descent.state import Epochs, Method, Plan
from fastgd.estimator.settings import Settings
from fastgd.fit import r_squared
from fastgd.kernels import online
from fastgd.kernels.simd import aligned_zeros, padded
from fastgd.sources.dense import Dense
from fastgd.sources.sampling import Sampler
from fastgd.sources.sparse import Sparse
from fastgd.sources.table import Table


class Stepper:
    """The coefficients and their running average, as rows go by."""

    def __init__(self, coef: np.ndarray, intercept: float) -> None:
        self.n_columns = len(coef)
        self._coef = self._new_vector()
        self._coef[: len(coef)] = coef
        self._average: np.ndarray | None = None
        self._paid: np.ndarray | None = None
        self.running = np.zeros(6)
        self.running[online.INTERCEPT] = intercept

    def _new_vector(self) -> np.ndarray:
        return aligned_zeros((padded(self.n_columns),))

    def result(self, settings: Settings) -> tuple[np.ndarray, float]:
        """The model: a view of the coefficients, and the intercept."""
        if self._average is not None and self.running[online.N_SEEN] >= settings.rule.average_from:
            return self._average[: self.n_columns], self.running[online.MEAN_INTERCEPT]
        return self._coef[: self.n_columns], self.running[online.INTERCEPT]

    def begin(self, settings: Settings, t: float) -> None:
        """Start a call to `fit` or `partial_fit`, each of which has its own l1 account."""
        self.running[online.OWED :] = 0, t - 1, 0, 0
        self._paid = np.zeros(len(self._coef)) if settings.rule.l1 else None
        if settings.rule.average_from == math.inf:
            self._average = None
        elif self._average is None:
            self._average = self._coef.copy()
            self.running[online.MEAN_INTERCEPT] = self.running[online.INTERCEPT]

    def end(self) -> None:
        self._paid = None

    def step(
        self, X: Any, y: np.ndarray, weights: Any, rows: np.ndarray, settings: Settings, eta: float
    ) -> None:
        """Visit `rows` of a C-ordered array, or of a CSR triple."""
        rule, rates = settings.rule, settings.rates(eta, self.running[online.N_SEEN] + 1, len(rows))
        batch: np.ndarray | None
        if type(X) is tuple:
            kernel, batch = online.sparse_online_steps, np.empty(min(rule.batch_size, len(rows)))
        else:
            kernel, batch = (
                online.dense_online_steps,
                None if rule.batch_size == 1 else self._new_vector(),
            )
        kernel(
            X,
            y,
            weights,
            rows,
            rates,
            rule,
            settings.loss,
            self._coef,
            self._paid,
            self._average,
            batch,
            self.running,
        )

    def epoch(
        self, table: Table, rows: Any, sampler: Sampler, epoch: int, settings: Settings, eta: float
    ) -> None:
        """Visit every row of the table, or those listed, in the sampler's order."""
        assert isinstance(table, Dense | Sparse)
        X = table.csr if isinstance(table, Sparse) else table.by_row
        n = table.n_rows if rows is None else len(rows)
        for order in sampler.stretches(n, epoch, table.stretch_length(settings.rule.batch_size)):
            self.step(
                X, table.Y[0], table.weights, order if rows is None else rows[order], settings, eta
            )


def scheduled_descent(
    table: Table,
    rows: np.ndarray | None,
    held_out: Table | None,
    stepper: Stepper,
    settings: Settings,
    plan: Plan,
    patience: int,
) -> Method:
    """Stops after `patience` epochs that each fail to beat the best by `plan.tol`."""
    n, rule = table.n_rows if rows is None else len(rows), settings.rule
    eta, best, stale = settings.eta0, math.inf, 0
    for epoch in range(plan.n_epochs):
        stepper.running[online.LOSS_SUM :] = 0
        stepper.epoch(table, rows, plan.sampler, epoch, settings, eta)
        loss, penalty = stepper.running[online.LOSS_SUM :] / n
        coef, intercept = stepper.result(settings)
        params = np.append(coef, intercept)[None]
        if isinstance(table, Sparse):  # following the norms row by row would cost too much
            penalty = rule.l2 / 2 * np.square(coef).sum() + (
                rule.l1 and rule.l1 * np.abs(coef).sum()
            )
        measure = rule.loss_scale * loss + (0 if rule.passive else penalty)
        if held_out is not None:
            measure = -r_squared(held_out.gradient(params)[0], held_out.target_spread().variance)[0]
        stale = stale + 1 if plan.tol is not None and measure > best - plan.tol else 0
        best = min(best, measure)
        if stale >= patience and settings.schedule == "adaptive" and eta > 1e-6:
            eta, stale = eta / 5, 0
        yield Epochs.single(params, np.array([loss]), stale >= patience, exact=False)
