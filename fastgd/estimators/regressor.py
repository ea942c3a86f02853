"""`SGDRegressor`."""

from functools import partial
from typing import Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from fastgd.api.objective import as_loss
from fastgd.arrays import Data, Matrix
from fastgd.estimators.checks import checked_target
from fastgd.estimators.learner import Learner, Targets
from fastgd.estimators.settings import LOSSES
from fastgd.estimators.sgd import SGDEstimator
from fastgd.losses import Loss
from fastgd.targets import Target


class SGDRegressor(RegressorMixin, SGDEstimator):
    """scikit-learn's `SGDRegressor`, faster, and with no need for a scaler.

    It minimises the mean loss plus `alpha·[(1 − l1_ratio)/2·‖w‖² + l1_ratio·‖w‖₁]`. Parameters and
    attributes are scikit-learn's, apart from these.

    Parameters
    ----------
    loss : str or Loss, default="squared_error"
        Under "auto" it may also be "poisson", "gamma", or a regression loss from `fastgd.losses`.
    learning_rate : str, default="auto"
        "auto" reaches the objective's optimum. With "constant", "optimal", "invscaling",
        "adaptive", "pa1" or "pa2", the updates and the stopping rule are scikit-learn's.
    eta0 : float, default=None
        The first rate of a named schedule; None is 0.01. Setting it turns "auto" into "invscaling".
    alpha : float, default=None
        The penalty's strength. Under "auto", None is a weak prior that ignores the units of X and y
        and fades as rows are added. Under a named schedule it is 0.0001.
    half_life : float, default=None
        Under "auto", the number of later rows after which a row counts for half.
    method : {"auto", "batch", "minibatch", "stochastic"}, default="auto"
        "auto" is "stochastic" with a named schedule, and "batch" without.
    batch_size : int, default=256
        Rows per step, for "minibatch".
    n_jobs : int, default=None
        The most threads to use. None and -1 mean all. It never changes the answer.

    Attributes
    ----------
    loss_curve_ : list of float
        The mean loss of each epoch of the last `fit`, without the penalty.
    """

    _has_classes = False

    def __init__(
        self,
        loss: str | Loss = "squared_error",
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
        random_state: int | np.random.RandomState | None = None,
        learning_rate: str = "auto",
        eta0: float | None = None,
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = False,
        half_life: float | None = None,
        method: str = "auto",
        batch_size: int = 256,
        n_jobs: int | None = None,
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
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.average = average
        self.half_life = half_life
        self.method = method
        self.batch_size = batch_size
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Data,
        y: Data,
        coef_init: Data = None,
        intercept_init: Data = None,
        sample_weight: Data = None,
    ) -> Self:
        """Fit from scratch, from the given start or, with `warm_start`, from the last fit."""
        self._fit(X, partial(self._read, y), coef_init, intercept_init, sample_weight)
        return self

    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Learn from one more chunk of rows.

        Under "auto" the model fits all rows seen so far. To follow drift, set `half_life`.
        """
        self._partial_fit(X, partial(self._read, y), sample_weight)
        return self

    def _read(self, y: Data, X: Matrix, learner: Learner) -> Targets:
        y, loss = checked_target(self, X, y), learner.settings.online.loss
        return Targets(Target(loss).encode(y) if loss.has_link else y)

    def predict(self, X: Data) -> np.ndarray:
        """One prediction for each row."""
        (scores,) = self._scores(X)
        return scores if self.loss in LOSSES else as_loss(self.loss).predict(scores)

    def _dense_coef(self) -> np.ndarray:
        return super()._dense_coef().ravel()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        has_link = getattr(self.loss, "has_link", self.loss in ("poisson", "gamma"))
        tags.target_tags.positive_only = has_link
        return tags


SGDRegressor.__module__ = "fastgd"  # so that pickles give its public name
