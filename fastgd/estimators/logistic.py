"""`LogisticRegression`."""

import math
from typing import Self

import numpy as np
from scipy import special

from fastgd.api import options
from fastgd.api.solve import solve
from fastgd.api.starts import Start
from fastgd.arrays import Data, checked_weights
from fastgd.estimators.base import starting_params
from fastgd.estimators.checks import checked_rows
from fastgd.estimators.labels import (
    LinearClassifier,
    checked_labels,
    class_weights,
    classes_of,
    positions,
)
from fastgd.estimators.rounding import centre_for_rounding, intercept_for_float32
from fastgd.estimators.settings import penalty_shares, thread_count
from fastgd.losses import Logistic, Softmax
from fastgd.solvers.stopping import BATCH_TOL

_SOLVERS = (
    *("auto", "lbfgs", "liblinear", "sag", "saga"),
    *("newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"),
)
_MOST_EPOCHS = 100_000  # so that no problem is cut short


class LogisticRegression(LinearClassifier):
    """scikit-learn's `LogisticRegression`, which always reaches the optimum and needs no scaler.

    It minimises `Σ weight·log loss + alpha·((1 − l1_ratio)/2·‖w‖² + l1_ratio·‖w‖₁)`, by softmax for
    three or more classes. The intercept is never penalised. `C` may be given instead, as 1/alpha.

    Parameters are scikit-learn's. `solver`, `dual`, `intercept_scaling`, `max_iter` and
    `random_state` are accepted and have no effect. `tol` is relative to the objective, and can only
    tighten the fit. `n_jobs` is the most threads to use.
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        C: float | str = "deprecated",
        l1_ratio: float = 0.0,
        dual: bool | str = "deprecated",
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float | str = "deprecated",
        class_weight: dict[Data, float] | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit from scratch or, with `warm_start`, from the last fit."""
        with self._all_or_nothing():
            l2, l1 = self._strengths()
            n, d = (X := checked_rows(self, X, reset=True)).shape
            self.classes_ = classes = classes_of(y := checked_labels(self, X, y))
            codes, k = positions(y, classes), len(classes)
            weights = None if sample_weight is None else checked_weights(sample_weight, n)
            if self.class_weight is not None:
                own = class_weights(self.class_weight, classes, np.bincount(codes, weights, k))
                weights = own[codes] * (1 if weights is None else weights)
            init: Start = "zeros"
            if options.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__():
                start = starting_params(self._dense_coef(), self.intercept_, k if k > 2 else 1, d)
                init = start[:, :-1].T, start[:, -1] * bool(self.fit_intercept)
            total = n if weights is None else float(weights.sum()) or 1
            fit = solve(
                X,
                codes,
                loss="logistic",
                n_epochs=_MOST_EPOCHS,
                tol=self.tol if options.amount("tol", self.tol) < BATCH_TOL else "auto",
                init=init,
                fit_intercept=self.fit_intercept,
                sample_weight=weights,
                l2=l2 / total,
                l1=l1 / total,
                n_threads=thread_count(self.n_jobs),
                progress=bool(self.verbose),
            )
        coef, intercept = np.array(fit.coef.T, order="C", ndmin=2), fit.intercept
        if self.fit_intercept and (centre := centre_for_rounding(X)) is not None:
            intercept = intercept_for_float32(coef, intercept, centre)
        self.coef_, self.intercept_ = coef.astype(X.dtype), np.array(intercept, ndmin=1)
        self.n_iter_ = np.array([fit.n_epochs])
        return self

    def _strengths(self) -> tuple[float, float]:
        """Of l2 and l1, beside the summed loss."""
        options.one_of("solver", self.solver, _SOLVERS)
        alpha = options.amount("alpha", self.alpha)
        if self.C != "deprecated":
            if alpha != 1:
                raise ValueError("set either alpha or C, which is 1/alpha, but not both")
            if not (inverse := math.inf if math.inf == self.C else options.amount("C", self.C)):
                raise ValueError("C must be above zero")
            alpha = 1 / inverse
        l2, l1 = penalty_shares("elasticnet", self.l1_ratio)
        return alpha * l2 / 2, alpha * l1

    def predict_proba(self, X: Data) -> np.ndarray:
        """A column of probabilities for each class."""
        scores = self._scores(X)
        return (Logistic() if len(scores) == 1 else Softmax(len(scores))).predict(scores).T

    def predict_log_proba(self, X: Data) -> np.ndarray:
        """Their logarithms, which are finite however small the probabilities are."""
        scores = self._scores(X)
        return special.log_softmax(np.r_[0 * scores, scores] if len(scores) == 1 else scores, 0).T


LogisticRegression.__module__ = "fastgd"  # so that pickles give its public name
