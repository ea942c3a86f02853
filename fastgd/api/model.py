"""What fitted parameters say about new rows."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from fastgd.api import scoring
from fastgd.arrays import (
    Data,
    column_names,
    is_cuda,
    is_dask,
    is_scan,
    named_columns,
    require_finite,
    select_columns,
)
from fastgd.errors import needs_extra
from fastgd.kernels import threads
from fastgd.losses import Loss
from fastgd.sources.memory import open_block, predict
from fastgd.storage import Json
from fastgd.targets import Target, as_offsets

if TYPE_CHECKING:
    from fastgd.sources.predictions import Predictor


class Model:
    """The part of a `Fit` that predicts and scores."""

    coef: np.ndarray
    intercept: float | np.ndarray
    feature_names: tuple[str, ...] | None
    encoding: dict[str, Json] | None
    loss_function: Loss
    classes: np.ndarray | None
    offset: bool | tuple[str, ...]

    @property
    def _params(self) -> np.ndarray:
        params = np.empty((np.size(self.intercept), len(self.coef) + 1))
        params[:, :-1], params[:, -1] = self.coef.T, self.intercept
        return params

    def predict(self, X: Data, offset: Data = None) -> Data:
        """A label for classes, and else a float64. A frame's columns are matched by name.

        A model that was fitted with an offset needs one: an array, or for a table its column.
        Dask input gives a lazy result, and GPU input a GPU array. A `scan`, or a frame given to a
        model fitted on files, gives NaN or None for rows with a missing value or an unseen level.
        """
        return self._apply(self._predictions, X, offset)

    def predict_proba(self, X: Data, offset: Data = None) -> Data:
        """A column of probabilities for each of `classes`."""
        if self.classes is None:
            raise ValueError("only a model fitted with the logistic loss has probabilities")
        return self._apply(lambda scores: self.loss_function.predict(scores).T, X, offset)

    def decision_function(self, X: Data, offset: Data = None) -> Data:
        """`intercept + coef·x + offset` for each row, and for each of three or more classes."""
        return self._apply(_by_row, X, offset)

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return _by_row(self.loss_function.predict(scores))
        labels = self.classes[scoring.likeliest(scores)]
        if (is_unknown := np.isnan(scores).any(axis=0)).any():
            labels = labels.astype(object)
            labels[is_unknown] = None
        return labels

    def _apply(self, finish: Callable[[np.ndarray], np.ndarray], X: Data, offset: Data) -> Data:
        """`finish` is given scores with a row for each class or target."""
        if is_dask(X) or is_scan(X):
            nothing = finish(np.empty((np.size(self.intercept), 0)))
            if is_scan(X):
                return np.concatenate([nothing, *self.predictor(offset, finish).on_files(X)])
            from fastgd.sources.dask import predict_lazily

            self._offset_columns(column_names(X), offset)
            return predict_lazily(X, offset, partial(self._apply, finish), nothing)
        if (offset is not None or self.loss_function.has_link) and is_cuda(X):
            raise ValueError("on a GPU, a model can predict only with no link and no offset")
        if columns := self._offset_columns(column_names(X), offset):
            offset = select_columns(X, columns)
        if self.encoding is not None and hasattr(X, "columns"):
            scores = self._predictor(columns, np.asarray).on_frame(X)
            offset = None if columns else offset
        else:
            X = select_columns(X, self.feature_names)
            block = open_block(X, None, None, threads.available())
            coef = self.coef[None] if self.coef.ndim == 1 else self.coef.T
            scores = predict(block, coef, np.atleast_1d(self.intercept))
        if offset is not None:
            n_scores = self.loss_function.n_scores
            scores += as_offsets(offset, scores.shape[1], n_scores, len(scores) // n_scores)
        return finish(scores)

    def _offset_columns(self, present: Sequence[str] | None, offset: Data) -> list[str]:
        """Those of a table to take it from, if it is not given as numbers."""
        if offset is None and self.offset:
            if self.offset is True or not set(self.offset) <= set(present or ()):
                raise ValueError(
                    "this model was fitted with an offset, so it needs one to predict: "
                    "pass offset, or offset=0 to predict without it"
                )
            return list(self.offset)
        return named_columns(offset, present, "offset")

    def predictor(
        self, offset: Data = None, finish: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> "Predictor":
        """For files too large to predict at once: its `on_files(scan)` yields a chunk at a time."""
        if self.coef.ndim > 1 and self.classes is None:
            raise ValueError("a model of several targets cannot predict on files")
        finish = finish or self._predictions
        if isinstance(offset, Real):
            return self._predictor([], lambda scores: finish(scores + offset))
        columns = self._offset_columns(() if isinstance(self.offset, bool) else self.offset, offset)
        if offset is not None and len(columns) != self.loss_function.n_scores:
            raise ValueError(
                "with scan, offset must be a column, or one for each of 3 or more classes"
            )
        return self._predictor(columns, finish)

    def _predictor(
        self, offsets: list[str], finish: Callable[[np.ndarray], np.ndarray]
    ) -> "Predictor":
        with needs_extra("files", "predicting on files"):
            from fastgd.sources.predictions import Predictor
        return Predictor(self._params, self.encoding, self.feature_names, offsets, finish)

    def score(self, X: Data, y: Data, sample_weight: Data = None, offset: Data = None) -> float:
        """Accuracy for classes, D² for a deviance or a quantile, and else the targets' mean R²."""
        scores = np.asarray(self.decision_function(X, offset))
        require_finite(scores, "the prediction")
        scores = scores.reshape(len(scores), -1).T
        if self.classes is None:
            return scoring.explained(self.loss_function, scores, y, sample_weight)
        return scoring.accuracy(Target(self.loss_function, self.classes), scores, y, sample_weight)


def _by_row(values: np.ndarray) -> np.ndarray:
    return values[0] if len(values) == 1 else values.T
