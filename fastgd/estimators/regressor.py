"""The estimator class."""

import warnings

import numpy as np
from scipy import sparse
from sklearn import exceptions
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags

from fastgd.arrays import Data, as_floats, checked_weights, is_sparse, require_finite
from fastgd.blocks.host import NO_TARGETS
from fastgd.estimators.checks import checked_rows, checked_target
from fastgd.estimators.fitting import ConvergenceWarning
from fastgd.estimators.learner import Learner
from fastgd.estimators.settings import STREAM_PARAMETERS, check_fit_parameters, thread_count
from fastgd.old_pickles import learner_from_0_1
from fastgd.sources import memory

_NOT_CONVERGED = {
    "max_epochs": "Maximum number of iteration reached before convergence: raise max_iter.",
    "plateau": "Rounding keeps the fit from showing that it has converged: raise alpha.",
}
_PICKLE_VERSION = 2  # release 0.1.0's had no number


class SGDRegressor(RegressorMixin, BaseEstimator):
    """scikit-learn's `SGDRegressor`, faster, and with no need for a scaler.

    It minimises the mean loss plus `alpha·[(1 − l1_ratio)/2·‖w‖² + l1_ratio·‖w‖₁]`. Parameters and
    attributes are scikit-learn's, apart from these.

    Parameters
    ----------
    learning_rate : str, default="auto"
        "auto" reaches the objective's optimum. With "constant", "optimal", "invscaling",
        "adaptive", "pa1" or "pa2", the updates and the stopping rule are scikit-learn's.
    eta0 : float, default=None
        The first rate of a named schedule; None is 0.01. Setting it turns "auto" into "invscaling".
    alpha : float, default=None
        The penalty's strength. None is 0.0001 and, under "auto", penalises a column whose range is
        under 1 as if it were stretched to 1, so that small units cannot ruin the fit.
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

    coef_: Data
    intercept_: np.ndarray
    t_: float

    def __init__(
        self,
        loss: str = "squared_error",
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
    ) -> "SGDRegressor":
        """Fit from scratch, from the given start or, with `warm_start`, from the last fit."""
        before = vars(self).copy()
        try:
            if self.warm_start and self.__sklearn_is_fitted__():
                coef_init = self._dense_coef() if coef_init is None else coef_init
                intercept_init = self.intercept_ if intercept_init is None else intercept_init
            check_fit_parameters(before)
            learner = Learner(before)
            X = checked_rows(self, X, reset=True)
            y = checked_target(X, y)
            state = learner.fit(
                before, X, y, sample_weight, _start(coef_init, intercept_init, X.shape[1])
            )
        except BaseException:
            self.__dict__ = before  # a failed fit leaves the last one whole
            raise
        self._learner = learner
        self.n_iter_, self.t_ = state.n_epochs, 1.0 + state.n_epochs * len(y)
        self.loss_curve_ = [loss * learner.settings.online.scale for loss in state.loss_history]
        self.coef_, self.intercept_ = learner.publish()
        if self.tol is not None and state.stop_reason in _NOT_CONVERGED:
            warnings.warn(_NOT_CONVERGED[state.stop_reason], ConvergenceWarning, stacklevel=2)
        if self.power_t < 0:
            message = "Negative values for `power_t` are deprecated: use zero or more."
            warnings.warn(message, FutureWarning, stacklevel=2)
        return self

    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> "SGDRegressor":
        """Learn from one more chunk of rows.

        Under "auto" the model fits all rows seen so far. To follow drift, set a constant rate.
        """
        if self.early_stopping:
            raise ValueError("early_stopping should be False with partial_fit")
        known = self.__dict__
        if (learner := known.get("_learner")) is None:
            check_fit_parameters(known)
            learner = Learner(known)
        X = checked_rows(self, X, reset=not self.__sklearn_is_fitted__())
        y = checked_target(X, y)
        weights = None if sample_weight is None else checked_weights(sample_weight, len(y))
        if not learner.is_published(known.get("coef_"), known.get("intercept_")):
            coef = self._dense_coef() if self.__sklearn_is_fitted__() else None
            learner.restart(_start(coef, getattr(self, "intercept_", None), X.shape[1]), X.dtype)
        t = known.get("t_", 1.0)
        self.t_ = t + learner.add(known, X, y, weights, t)
        self._learner, self.n_iter_ = learner, 1
        if learner.is_slow_to_publish:  # solve only if the model is looked at before the next chunk
            known.pop("coef_", None)
            known.pop("intercept_", None)
        else:
            self.coef_, self.intercept_ = learner.publish()
        return self

    def __getattr__(self, name: str) -> Data:
        if name in ("coef_", "intercept_") and "_learner" in self.__dict__:
            for key, value in zip(("coef_", "intercept_"), self._learner.publish(), strict=True):
                self.__dict__.setdefault(key, value)
            return self.__dict__[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def predict(self, X: Data) -> np.ndarray:
        """One prediction for each row."""
        coef = self._dense_coef()
        block = memory.block_of(
            checked_rows(self, X, reset=False), NO_TARGETS, None, thread_count(self.n_jobs)
        )
        return memory.predict(block, coef[None], np.asarray(self.intercept_).ravel())[0]

    def sparsify(self) -> "SGDRegressor":
        """Store `coef_` as a sparse matrix."""
        self.coef_ = sparse.csr_matrix(sparse.csr_array(self._dense_coef()))
        return self

    def densify(self) -> "SGDRegressor":
        """Store `coef_` as an array again."""
        self.coef_ = self._dense_coef()
        return self

    def _dense_coef(self) -> np.ndarray:
        if not self.__sklearn_is_fitted__():
            raise exceptions.NotFittedError(
                f"This {type(self).__name__} is not fitted yet: call fit first."
            )
        return np.asarray(self.coef_.toarray() if is_sparse(self.coef_) else self.coef_).ravel()

    def __getstate__(self) -> dict[str, Data]:
        state = vars(self) | {"_pickle_version": _PICKLE_VERSION}
        return state | {"_learner": self._learner.to_plain()} if "_learner" in state else state

    def __setstate__(self, state: dict[str, Data]) -> None:
        self.__dict__.update(state)
        if (version := self.__dict__.pop("_pickle_version", 1)) > _PICKLE_VERSION:
            raise ValueError(
                f"this estimator was pickled in version {version}, which needs a newer fastgd"
            )
        if (saved := state.get("_learner")) is not None:
            self._learner = Learner.from_plain(
                saved if version > 1 else learner_from_0_1(saved, STREAM_PARAMETERS)
            )

    def __sklearn_is_fitted__(self) -> bool:
        return "_learner" in self.__dict__ or "coef_" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


SGDRegressor.__module__ = "fastgd"  # so that pickles give its public name


def _start(coef: Data, intercept: Data, n_columns: int) -> np.ndarray:
    params = np.zeros(n_columns + 1)
    for name, given, place in (
        ("coef_init", coef, params[:-1]),
        ("intercept_init", intercept, params[-1:]),
    ):
        if given is not None:
            values = as_floats(given, name).ravel()
            if values.shape != place.shape:
                raise ValueError(
                    f"Provided {name} does not match dataset: it needs {len(place)} values"
                )
            require_finite(values, name)
            place[:] = values
    return params
