"""`fit` and `partial_fit`, for the regressor and the classifier alike."""

import warnings
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from fastgd.arrays import Data, Matrix, checked_weights
from fastgd.estimators.base import LinearEstimator, starting_params
from fastgd.estimators.checks import checked_rows
from fastgd.estimators.fitting import ConvergenceWarning
from fastgd.estimators.learner import Learner, Targets
from fastgd.estimators.settings import check_fit_parameters
from fastgd.old_pickles import learner_from_0_1

_NOT_CONVERGED = {
    "max_epochs": (
        "Maximum number of iteration reached before convergence. Consider increasing max_iter to "
        "improve the fit."
    ),
    "plateau": "Rounding keeps the fit from showing that it has converged: raise alpha.",
}

ReadTargets = Callable[[Matrix, Learner], Targets]


class SGDEstimator(LinearEstimator):
    _has_classes: ClassVar[bool]
    t_: float
    tol: float | None
    warm_start: bool
    early_stopping: bool

    def _fit(
        self, X: Data, read: ReadTargets, coef_init: Data, intercept_init: Data, sample_weight: Data
    ) -> None:
        with self._all_or_nothing():
            if self.warm_start and self.__sklearn_is_fitted__():
                coef_init = self._dense_coef() if coef_init is None else coef_init
                intercept_init = self.intercept_ if intercept_init is None else intercept_init
            check_fit_parameters(given := vars(self))
            learner = Learner(given, self._has_classes)
            n, d = (X := checked_rows(self, X, reset=True)).shape
            targets = read(X, learner)
            weights = None if sample_weight is None else checked_weights(sample_weight, n)
            start = starting_params(coef_init, intercept_init, targets.n_scores, d)
            states = learner.fit(given, X, targets, weights, start)
        histories, scale = [state.loss_history for state in states], learner.settings.online.scale
        self._learner, self.n_iter_ = learner, max(map(len, histories))
        self.t_ = 1.0 + self.n_iter_ * n
        self.loss_curve_ = [
            scale * sum(each[min(epoch, len(each) - 1)] for each in histories) / len(histories)
            for epoch in range(self.n_iter_)
        ]
        self.coef_, self.intercept_ = learner.publish()
        for reason in _NOT_CONVERGED.keys() & {state.stop_reason for state in states}:
            if self.tol is not None:
                warnings.warn(_NOT_CONVERGED[str(reason)], ConvergenceWarning, stacklevel=3)

    def _partial_fit(self, X: Data, read: ReadTargets, sample_weight: Data) -> None:
        if self.early_stopping:
            raise ValueError("early_stopping should be False with partial_fit")
        known, was_fitted = self.__dict__, self.__sklearn_is_fitted__()
        if (learner := known.get("_learner")) is None:
            check_fit_parameters(known)
            learner = Learner(known, self._has_classes)
        n, d = (X := checked_rows(self, X, reset=not was_fitted)).shape
        learner.follow(known)
        targets = read(X, learner)
        weights = None if sample_weight is None else checked_weights(sample_weight, n)
        if not learner.is_published(known.get("coef_"), known.get("intercept_")):
            coef, intercept = (
                self._dense_coef() if was_fitted else None,
                getattr(self, "intercept_", None),
            )
            learner.restart(starting_params(coef, intercept, targets.n_scores, d), X.dtype)
        t = known.get("t_", 1.0)
        self.t_ = t + learner.add(known, X, targets, weights, t)
        self._learner, self.n_iter_ = learner, 1
        known.pop("coef_", None)  # they are worked out if they are looked at before the next chunk
        known.pop("intercept_", None)

    def __getattr__(self, name: str) -> Data:
        if name in ("coef_", "intercept_") and "_learner" in self.__dict__:
            for key, value in zip(("coef_", "intercept_"), self._learner.publish(), strict=True):
                self.__dict__.setdefault(key, value)
            return self.__dict__[name]
        return object.__getattribute__(self, name)  # which raises the first error again

    def _models(self) -> list[tuple[np.ndarray, np.ndarray]]:
        if "coef_" in self.__dict__ or "intercept_" in self.__dict__:
            return super()._models()
        return self._learner.models()

    def __getstate__(self) -> dict[str, Data]:
        state = super().__getstate__()
        return state | {"_learner": self._learner.to_plain()} if "_learner" in state else state

    def __setstate__(self, state: dict[str, Data]) -> None:
        is_old = "_pickle_version" not in state
        super().__setstate__({"half_life": None} | state)
        if (saved := state.get("_learner")) is not None:
            plain = learner_from_0_1(saved) if is_old else saved
            self._learner = Learner.from_plain(plain, self._has_classes)
