"""What fitted parameters say about new rows."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np

from fastgd.api import scoring
from fastgd.api.measures import Measures
from fastgd.arrays import (
    Data,
    checked_weights,
    column_names,
    frame_library,
    is_cuda,
    is_dask,
    is_sparse,
    named_columns,
    require_finite,
    select_columns,
    to_host,
)
from fastgd.errors import needs_extra
from fastgd.kernels import threads
from fastgd.losses import Loss
from fastgd.sources.frames import targets_in
from fastgd.sources.memory import open_block, predict
from fastgd.sources.predictions import Predictor
from fastgd.storage import Json
from fastgd.tables.columns import Column, Encoding
from fastgd.tables.reading import Reading
from fastgd.tables.scan import Scan, is_files, is_frame
from fastgd.targets import Target, as_offsets

_AS_FITTED = Reading()


class Model:
    """The part of a `Fit` that predicts and scores."""

    __slots__ = ("_known_encoding",)  # which keeps it out of what is saved
    _known_encoding: Encoding

    coef: np.ndarray
    intercept: float | np.ndarray
    feature_names: tuple[str, ...] | None
    encoding: dict[str, Json] | None
    loss_function: Loss
    classes: np.ndarray | None
    offset: bool | tuple[str, ...]

    @property
    def _by_score(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, with a row for each class or target; and the intercepts."""
        return self.coef[None] if self.coef.ndim == 1 else self.coef.T, np.atleast_1d(
            self.intercept
        )

    def predict(self, X: Data, offset: Data = None) -> Data:
        """For each row, a label for classes, and else a float64.

        A table's columns are matched by name, and a dict is a table of one row. An unseen level or
        a new gap has the average effect, or under `missing="drop"` gives NaN or None. A model that
        was fitted with an offset needs one: an array, or for a table its column. Dask input gives
        a lazy result, and GPU input a GPU array.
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
        reading = _AS_FITTED
        if isinstance(X, Scan) and X.frame is not None:
            X, reading = X.frame, X.reading
        if is_dask(X) or isinstance(X, Scan):
            nothing = finish(np.empty((np.size(self.intercept), 0)))
            if isinstance(X, Scan):
                chunks = self.predictor(X, offset).on_files(X)
                return np.concatenate([nothing, *(finish(scores) for scores, _ in chunks)])
            from fastgd.sources.dask import predict_lazily

            columns = self._offset_columns(column_names(X), offset)
            predict_part = partial(self._on_partition, finish, reading, columns)
            return predict_lazily(X, None if columns else offset, predict_part, nothing)
        if is_cuda(X):
            with needs_extra("cuda", "predicting on a GPU"):
                from fastgd.blocks.cuda import opening
            self._offset_columns(None, offset)
            is_plain = finish is _by_row or not self.loss_function.has_link
            return opening.predict(X, *self._by_score, offset, None if is_plain else finish)
        is_row = isinstance(X, Mapping) and not is_sparse(X)
        present = (X if is_row else column_names(X)) if self.offset or offset is not None else None
        columns = self._offset_columns(present, offset)
        if is_row or (self.encoding is not None and frame_library(X)):
            predictor = Predictor(*self._by_score, self._encoder(), columns, reading)
            scores = predictor.on_row(X) if is_row else predictor.on_frame(X)
            offset = None if columns else offset
        else:
            offset = select_columns(X, columns) if columns else offset
            block = open_block(
                select_columns(X, self.feature_names), None, None, threads.available()
            )
            scores = predict(block, *self._by_score)
        if offset is not None:
            n_scores = self.loss_function.n_scores
            scores += as_offsets(offset, scores.shape[1], n_scores, len(scores) // n_scores)
        return finish(scores)

    def _on_partition(
        self,
        finish: Callable[[np.ndarray], np.ndarray],
        reading: Reading,
        columns: list[str],
        X: Data,
        offset: Data,
    ) -> np.ndarray:
        return self._apply(finish, Scan(frame=X, reading=reading), columns or offset)

    def _encoder(self) -> Encoding:
        """A model that was fitted on an array takes its columns as numbers, by their positions."""
        if not hasattr(self, "_known_encoding"):
            if self.encoding is not None:
                known = Encoding.from_json(self.encoding)
            else:
                names, d = self.feature_names, len(self.coef)
                columns = [Column(str(name), "number") for name in names or range(d)]
                known = Encoding(columns, positional=None if names else d)
            object.__setattr__(self, "_known_encoding", known)
        return self._known_encoding

    def _offset_columns(self, present: Collection[str] | None, offset: Data) -> list[str]:
        """Those of a table to take it from, if it is not given as numbers."""
        if offset is None and self.offset:
            if self.offset is True or not set(self.offset) <= set(present or ()):
                raise ValueError(
                    "this model was fitted with an offset, so it needs one to predict: "
                    "pass offset, or offset=0 to predict without it"
                )
            return list(self.offset)
        return named_columns(offset, present, "offset")

    def predictor(self, files: Scan, offset: Data = None) -> Predictor:
        """For files too large to predict at once: its `on_files` yields a chunk at a time."""
        if self.coef.ndim > 1 and self.classes is None:
            raise ValueError("a model of several targets cannot predict on files")
        coef, intercept = self._by_score
        if isinstance(offset, Real):
            return Predictor(coef, intercept + offset, self._encoder(), [], files.reading)
        columns = self._offset_columns(() if isinstance(self.offset, bool) else self.offset, offset)
        if offset is not None and len(columns) != self.loss_function.n_scores:
            raise ValueError(
                "with scan, offset must be a column, or one for each of 3 or more classes"
            )
        return Predictor(coef, intercept, self._encoder(), columns, files.reading)

    def score(
        self, X: Data, y: Data = None, sample_weight: Data = None, offset: Data = None
    ) -> float:
        """Accuracy for classes, D² for a deviance or a quantile, and else the targets' mean R².

        It takes what `evaluate` does.
        """
        name = scoring.score_name(self.loss_function)
        return self._measures(X, y, sample_weight, offset, with_auc=False).results()[name]

    def evaluate(
        self, X: Data, y: Data = None, sample_weight: Data = None, offset: Data = None
    ) -> dict[str, float]:
        """The measures that suit the loss, and the numbers of `rows` and of `rows_left_out`.

        They are `log_loss`, `accuracy` and `auc` for classes; `deviance` or `pinball_loss`, and
        `d2`; or else `rmse`, `mae` and `r2`. `unknown_labels` counts rows of no fitted class.

        For a table, y and `sample_weight` may be columns, and y is by default the fitted one. Rows
        that lack them, or that get no prediction, are left out. Files are streamed.
        """
        measures = self._measures(X, y, sample_weight, offset, with_auc=True)
        counts = {"rows": measures.n_rows, "rows_left_out": measures.n_left_out}
        counts |= {} if self.classes is None else {"unknown_labels": measures.n_unknown}
        return measures.results() | counts

    def _measures(
        self, X: Data, y: Data, sample_weight: Data, offset: Data, with_auc: bool
    ) -> Measures:
        target, k = Target(self.loss_function, self.classes), np.size(self.intercept)
        measures = Measures(target, k // self.loss_function.n_scores, with_auc)
        table, encoding = X.frame if isinstance(X, Scan) else X, self.encoding or {}
        if isinstance(X, Scan) and X.target is not None and y is None:
            y = X.target
        elif y is None and (isinstance(X, Scan) or is_frame(X)):
            y = encoding.get("target")
        if is_files(X):
            chunks = self.predictor(X, offset).with_targets(X, y, sample_weight, target)
            for chunk in chunks:
                measures.add(*chunk)
        elif is_dask(table):
            from fastgd.sources.dask import in_partitions

            lazy = {"y": y, "sample_weight": sample_weight, "offset": offset}
            for part, own in in_partitions(table, lazy, target.takes_labels):
                part = replace(X, frame=part) if isinstance(X, Scan) else part
                self._measure(measures, part, **own)
        else:
            self._measure(measures, X, y, sample_weight, offset)
        return measures

    def _measure(
        self, measures: Measures, X: Data, y: Data, sample_weight: Data, offset: Data
    ) -> None:
        scores = to_host(self.decision_function(X, offset))
        scores, n_left_out = scores.reshape(len(scores), -1), 0
        if frame_library(frame := X.frame if isinstance(X, Scan) else X):
            has_score = ~np.isnan(scores[:, 0])
            y, sample_weight, used = targets_in(
                frame, y, sample_weight, self.classes is not None, has_score
            )
            if used is not None:
                scores, n_left_out = scores[used], len(used) - int(used.sum())
        require_finite(scores, "the prediction")
        weights = None if sample_weight is None else checked_weights(sample_weight, len(scores))
        measures.add(scores.T, measures.target.to_judge(y, scores.T), weights, n_left_out)


def _by_row(values: np.ndarray) -> np.ndarray:
    return values[0] if len(values) == 1 else values.T
