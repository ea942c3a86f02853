"""`SGDClassifier`."""

from functools import partial
from typing import Self

import numpy as np
from scipy import special
from sklearn.utils.metaestimators import available_if

from fastgd.arrays import Data, Matrix
from fastgd.estimators.labels import (
    LinearClassifier,
    checked_labels,
    class_weights,
    classes_of,
    positions,
)
from fastgd.estimators.learner import Learner, Targets
from fastgd.estimators.sgd import SGDEstimator
from fastgd.losses import Logistic


def _has_probabilities(model: SGDClassifier) -> bool:
    if model.loss not in ("log_loss", "modified_huber"):
        raise AttributeError(f"probability estimates are not available for loss={model.loss!r}")
    return True


class SGDClassifier(LinearClassifier, SGDEstimator):
    """scikit-learn's `SGDClassifier`, faster, and with no need for a scaler.

    Each of three or more classes is fitted against the rest. `learning_rate`, `eta0`, `alpha`,
    `half_life`, `method`, `batch_size`, `n_jobs` and `loss_curve_` are as in `fastgd.SGDRegressor`,
    and the other parameters and attributes are scikit-learn's.

    Under "auto", "perceptron" is fitted as "hinge", as its own optimum is a model of all zeros; and
    `partial_fit` takes `class_weight="balanced"`, by the counts so far.
    """

    _has_classes = True

    def __init__(
        self,
        loss: str = "hinge",
        *,
        penalty: str | None = "l2",
        alpha: float | None = None,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        learning_rate: str = "auto",
        eta0: float | None = None,
        power_t: float = 0.5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: dict[Data, float] | str | None = None,
        warm_start: bool = False,
        average: bool | int = False,
        half_life: float | None = None,
        method: str = "auto",
        batch_size: int = 256,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.verbose = verbose
        self.epsilon = epsilon
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.average = average
        self.half_life = half_life
        self.method = method
        self.batch_size = batch_size

    def fit(
        self,
        X: Data,
        y: Data,
        coef_init: Data = None,
        intercept_init: Data = None,
        sample_weight: Data = None,
    ) -> Self:
        """Fit from scratch, from the given start or, with `warm_start`, from the last fit."""

        def read(X: Matrix, learner: Learner) -> Targets:
            self.classes_ = classes_of(labels := checked_labels(self, X, y))
            return self._targets(labels, learner)

        self._fit(X, read, coef_init, intercept_init, sample_weight)
        return self

    def partial_fit(
        self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None
    ) -> Self:
        """Learn from one more chunk of rows. The first call needs all the `classes`.

        Under "auto" the model fits all rows seen so far, which should come in random order.
        """
        if "classes_" in self.__dict__:
            self._partial_fit(X, partial(self._read_chunk, y, classes), sample_weight)
        else:
            with self._all_or_nothing():
                self._partial_fit(X, partial(self._read_chunk, y, classes), sample_weight)
        return self

    def _read_chunk(self, y: Data, classes: Data, X: Matrix, learner: Learner) -> Targets:
        if (known := self.__dict__.get("classes_")) is None:
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            self.classes_ = classes_of(np.asarray(classes).ravel())
        elif classes is not None and set(np.asarray(classes).tolist()) != set(known.tolist()):
            raise ValueError(f"classes={classes!r} is not the same as on the last call: {known!r}")
        if isinstance(self.class_weight, str) and not learner.settings.is_auto:
            raise ValueError(
                'with a named schedule, partial_fit cannot take class_weight="balanced": pass a '
                'weight for each class, or use learning_rate="auto"'
            )
        return self._targets(checked_labels(self, X, y), learner)

    def _targets(self, y: np.ndarray, learner: Learner) -> Targets:
        codes, k = positions(y, self.classes_), len(self.classes_)
        if self.class_weight is None:
            return Targets(codes, k)
        counts = np.bincount(codes, minlength=k) + learner.class_counts
        return Targets(codes, k, class_weights(self.class_weight, self.classes_, counts))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Data) -> np.ndarray:
        """A column for each class. Those of three or more are scaled to add up to 1."""
        scores = self._scores(X)
        if self.loss == "log_loss":
            if len(scores) == 1:
                return Logistic().predict(scores).T
            return special.softmax(special.log_expit(scores), axis=0).T
        shares = (scores.clip(-1, 1) + 1) / 2
        shares = np.r_[1 - shares, shares] if len(shares) == 1 else shares + ~shares.any(axis=0)
        return (shares / shares.sum(axis=0)).T

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Data) -> np.ndarray:
        """Their logarithms. Under "log_loss" they are finite, however small the probabilities."""
        if self.loss != "log_loss":
            return np.log(self.predict_proba(X))
        scores = self._scores(X)
        logs = special.log_expit(np.r_[-scores, scores] if len(scores) == 1 else scores)
        return special.log_softmax(logs, axis=0).T


SGDClassifier.__module__ = "fastgd"  # so that pickles give its public name
