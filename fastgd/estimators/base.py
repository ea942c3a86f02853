"""What the three estimators share: coefficients, scores, and a plain pickled form."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np
from scipy import sparse
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from fastgd.arrays import Data, as_floats, is_sparse, require_finite
from fastgd.estimators.checks import checked_rows
from fastgd.estimators.settings import thread_count
from fastgd.sources import memory

_PICKLE_VERSION = 2  # release 0.1.0's had no number


class LinearEstimator(BaseEstimator):
    coef_: Data
    intercept_: np.ndarray
    n_jobs: int | None

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A failed fit leaves the last one whole."""
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _scores(self, X: Data) -> np.ndarray:
        """A row for each row of coefficients."""
        self._require_fitted()
        X = checked_rows(self, X, reset=False, only_sums=True)
        block = memory.block_of(X, None, None, thread_count(self.n_jobs))
        scores = [memory.predict(block, *each) for each in self._models()]
        return scores[0] if len(scores) == 1 else np.concatenate(scores)

    def _models(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Rows of coefficients with their intercepts, in as many pieces as saves a copy."""
        coef = self._dense_coef()
        return [(coef[None] if coef.ndim == 1 else coef, np.asarray(self.intercept_).ravel())]

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        self.coef_ = sparse.csr_matrix(sparse.csr_array(self._dense_coef()))
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        self.coef_ = self._dense_coef()
        return self

    def _dense_coef(self) -> np.ndarray:
        self._require_fitted()
        return np.asarray(self.coef_.toarray() if is_sparse(self.coef_) else self.coef_)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise exceptions.NotFittedError(
                f"This {type(self).__name__} is not fitted yet: call fit first."
            )

    def __sklearn_is_fitted__(self) -> bool:
        return "_learner" in self.__dict__ or "coef_" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Data]:
        return vars(self) | {"_pickle_version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Data]) -> None:
        self.__dict__.update(state)
        if (version := self.__dict__.pop("_pickle_version", 1)) > _PICKLE_VERSION:
            raise ValueError(
                f"this estimator was pickled in version {version}, which needs a newer fastgd"
            )


def starting_params(coef: Data, intercept: Data, n_scores: int, n_columns: int) -> np.ndarray:
    params = np.zeros((n_scores, n_columns + 1))
    for name, given, place in (
        ("coef_init", coef, params[:, :-1]),
        ("intercept_init", intercept, params[:, -1]),
    ):
        if given is not None:
            values = as_floats(given, name)
            if values.size != place.size or (n_scores > 1 and values.shape != place.shape):
                shape = place.shape if n_scores > 1 else (place.size,)
                raise ValueError(
                    f"Provided {name} does not match dataset: it needs the shape {shape}"
                )
            require_finite(values.ravel(), name)
            place[:] = values.reshape(place.shape)
    return params
