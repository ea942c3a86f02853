"""A fitted linear model, and the story of its descent."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from fastgd import storage
from fastgd.api import display, saved, scoring
from fastgd.arrays import (
    Data,
    column_names,
    is_cuda,
    is_dask,
    is_scan,
    require_finite,
    select_columns,
)
from fastgd.errors import needs_extra
from fastgd.kernels import threads
from fastgd.losses import Loss, Squared
from fastgd.solvers.state import Path, State, StopReason
from fastgd.sources.memory import open_block, predict
from fastgd.storage import Json
from fastgd.targets import Target, as_offsets

if TYPE_CHECKING:
    from fastgd.sources.predictions import Predictor


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of `solve`.

    Attributes:
        coef: shape (columns,), or (columns, targets), in the units of X and y. Three or more
            classes have a column each. With two, it is for the log odds of the second.
        intercept: a float, or shape (targets,).
        loss: the mean loss of exactly these parameters, without the penalty, averaged over targets.
        loss_history: one entry for each epoch.
        stop_reason: "converged", "max_epochs", "plateau", "validation" or "callback"; None while
            the run goes on.
        feature_names: the names of X's columns, if it had any.
        validation_history: the held-out loss after each epoch, if `validation` was given.
        path: with `record_path`, the parameters from start to end, one row for each recorded
            update: the coefficients, then the intercept.
        encoding: for files, how their columns became X's, so that `predict` can do the same.
        report: for files, the rows and columns that were used, and those left out.
        loss_function: the loss that was minimised, from `fastgd.losses`.
        classes: the sorted labels, under the logistic loss.
        offset: whether it was fitted with one or, for files, its columns.
    """

    coef: np.ndarray
    intercept: float | np.ndarray
    loss: float
    loss_history: np.ndarray
    stop_reason: StopReason | None
    feature_names: tuple[str, ...] | None = None
    validation_history: np.ndarray | None = None
    path: np.ndarray | None = None
    encoding: dict[str, Json] | None = None
    report: dict[str, Json] | None = None
    loss_function: Loss = Squared()  # noqa: RUF009  (it is frozen)
    classes: np.ndarray | None = None
    offset: bool | tuple[str, ...] = False

    @classmethod
    def of(
        cls,
        state: State,
        loss: float,
        path: Path | None,
        names: tuple[str, ...] | None,
        **more: Json,
    ) -> "Fit":
        """A copy of what a run has reached."""
        points = None if path is None else path.ending_at(state.params)
        if points is not None:
            points = points[:, 0] if len(state.params) == 1 else points.swapaxes(1, 2)
        validation = np.array(state.validation_history) if state.validation_history else None
        (coef, intercept), history = split(state.params), np.array(state.loss_history)
        return cls(
            coef, intercept, loss, history, state.stop_reason, names, validation, points, **more
        )

    @property
    def n_epochs(self) -> int:
        return len(self.loss_history)

    @property
    def converged(self) -> bool:
        """Whether the objective is within `tol` of its minimum."""
        return self.stop_reason == "converged"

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
        """Each row's score, `intercept + coef·x + offset`: with three or more classes, each one's."""
        return self._apply(_by_row, X, offset)

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return _by_row(self.loss_function.predict(scores))
        labels = self.classes[scoring.likeliest(scores)]
        if (is_unknown := np.isnan(scores).any(axis=0)).any():
            return np.where(is_unknown, None, labels.astype(object))  # type: ignore[call-overload]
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
        names = offset if isinstance(offset, list | tuple) else [offset]
        if not all(isinstance(name, str) for name in names):
            return []
        if present is None:
            raise ValueError(f"offset names the column {offset!r}, but X is not a table")
        return list(names)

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
        """Accuracy for classes, D² for a deviance or a quantile, and else R², averaged over targets."""
        scores = np.asarray(self.decision_function(X, offset))
        require_finite(scores, "the prediction")
        scores = scores.reshape(len(scores), -1).T
        if self.classes is None:
            return scoring.explained(self.loss_function, scores, y, sample_weight)
        return scoring.accuracy(Target(self.loss_function, self.classes), scores, y, sample_weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON that is exact to the bit. An earlier file is replaced whole or not at all."""
        saved.FORMAT.write(path, vars(self) | {"loss_function": saved.of_loss(self.loss_function)})

    def __getstate__(self) -> dict[str, object]:
        """A loss of fastgd's own becomes plain values, so that a pickle names no internal class."""
        loss = self.loss_function
        return vars(self) | {"loss_function": saved.of_loss(loss) if saved.can_hold(loss) else loss}

    def __setstate__(self, state: dict[str, Json]) -> None:
        if isinstance(loss := state.get("loss_function"), dict):
            state = state | {"loss_function": saved.as_loss(loss)}
        vars(self).update(state)

    def _summary(self) -> tuple[str, list[list[str]]]:
        title = display.headline(
            self.stop_reason, self.n_epochs, self.loss_function.metric, self.loss
        )
        return title, display.terms(self.coef, self.intercept, self.feature_names, self.classes)

    def __repr__(self) -> str:
        return display.as_text(*self._summary())

    def _repr_html_(self) -> str:
        return display.as_html(*self._summary())


Fit.__module__ = "fastgd"  # so that pickles give its public name


def _by_row(values: np.ndarray) -> np.ndarray:
    return values[0] if len(values) == 1 else values.T


def split(params: np.ndarray) -> tuple[np.ndarray, float | np.ndarray]:
    """Coefficients and intercept, in the shapes that users see."""
    if len(params) == 1:
        return params[0, :-1].copy(), float(params[0, -1])
    return params[:, :-1].T.copy(), params[:, -1].copy()


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a file that `Fit.save` wrote."""
    model = saved.FORMAT.read(path)
    fields = vars(model) | {
        name: storage.to_json(getattr(model, name)) for name in ("encoding", "report")
    }
    if model.coef.ndim > 1:
        fields["intercept"] = np.array(model.intercept)
    fields["loss_function"] = saved.as_loss(model.loss_function)
    fields["classes"] = model.classes and np.array(model.classes)
    return Fit(**fields)
