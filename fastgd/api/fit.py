"""A fitted linear model, and the story of its descent."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastgd import storage
from fastgd.api import display, saved
from fastgd.arrays import (
    Data,
    as_targets,
    as_weights,
    is_dask,
    is_scan,
    require_finite,
    select_columns,
)
from fastgd.errors import needs_extra
from fastgd.kernels import threads
from fastgd.losses.squared import r_squared
from fastgd.solvers.state import Path, State, StopReason
from fastgd.sources.memory import open_block, predict
from fastgd.storage import Json

if TYPE_CHECKING:
    from fastgd.sources.predictions import Predictor


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of `solve`.

    Attributes:
        coef: shape (columns,), or (columns, targets), in the units of X and y.
        intercept: a float, or shape (targets,).
        loss: the MSE of exactly these parameters, without the penalty, averaged over targets.
        loss_history: one entry for each epoch.
        stop_reason: "converged", "max_epochs", "plateau", "validation" or "callback"; None while
            the run goes on.
        feature_names: the names of X's columns, if it had any.
        validation_history: the held-out MSE after each epoch, if `validation` was given.
        path: with `record_path`, the parameters from start to end, one row for each recorded
            update: the coefficients, then the intercept.
        encoding: for files, how their columns became X's, so that `predict` can do the same.
        report: for files, the rows and columns that were used, and those left out.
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

    @classmethod
    def of(
        cls, state: State, loss: float, path: Path | None, names: tuple[str, ...] | None
    ) -> "Fit":
        """A copy of what a run has reached."""
        points = None if path is None else path.ending_at(state.params)
        if points is not None:
            points = points[:, 0] if len(state.params) == 1 else points.swapaxes(1, 2)
        validation = np.array(state.validation_history) if state.validation_history else None
        (coef, intercept), history = split(state.params), np.array(state.loss_history)
        return cls(coef, intercept, loss, history, state.stop_reason, names, validation, points)

    @property
    def n_epochs(self) -> int:
        return len(self.loss_history)

    @property
    def converged(self) -> bool:
        """Whether the objective is within `tol` of its minimum."""
        return self.stop_reason == "converged"

    def predict(self, X: Data) -> Data:
        """Predictions in float64. A frame's columns are matched by name, and others ignored.

        Dask input gives a lazy result, and GPU input a GPU array.
        A `scan`, or a frame given to a model fitted on files, gives
        NaN for rows with a missing value or an unseen level.
        """
        coef = self.coef[None] if self.coef.ndim == 1 else self.coef.T
        if is_dask(X):
            from fastgd.sources.dask import predict_lazily

            return predict_lazily(X, self.predict, len(coef))
        if is_scan(X):
            return np.concatenate([np.empty(0), *self.predictor().on_files(X)])
        if self.encoding is not None and hasattr(X, "columns"):
            return self.predictor().on_frame(X)
        block = open_block(select_columns(X, self.feature_names), None, None, threads.available())
        scores = predict(block, coef, np.atleast_1d(self.intercept))
        return scores[0] if self.coef.ndim == 1 else scores.T

    def predictor(self) -> "Predictor":
        """For files too large to predict at once: its `on_files(scan)` yields a chunk at a time."""
        with needs_extra("files", "predicting on files"):
            from fastgd.sources.predictions import Predictor
        params = np.column_stack([np.atleast_2d(self.coef.T), self.intercept])
        return Predictor(params, self.encoding, self.feature_names)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """R², averaged over targets."""
        predictions = np.asarray(self.predict(X))
        require_finite(predictions, "the prediction")
        predictions = predictions.reshape(len(predictions), -1).T
        Y = as_targets(y, predictions.shape[1])
        if len(Y) != len(predictions):
            raise ValueError(f"y has {len(Y)} target(s) but the model has {len(predictions)}")
        require_finite(Y[0] if len(Y) == 1 else Y.T, "y")
        weights = as_weights(sample_weight, Y.shape[1])
        gaps = np.subtract(Y, Y[:, :1], dtype=np.float64)
        gaps -= np.average(gaps, 1, weights)[:, None]
        mse = np.average((Y - predictions) ** 2, 1, weights)
        return float(np.mean(r_squared(mse, np.average(gaps**2, 1, weights))))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON that is exact to the bit. An earlier file is replaced whole or not at all."""
        saved.FORMAT.write(path, vars(self))

    def _summary(self) -> tuple[str, list[list[str]]]:
        title = display.headline(self.stop_reason, self.n_epochs, self.loss)
        return title, display.terms(self.coef, self.intercept, self.feature_names)

    def __repr__(self) -> str:
        return display.as_text(*self._summary())

    def _repr_html_(self) -> str:
        return display.as_html(*self._summary())


Fit.__module__ = "fastgd"  # so that pickles give its public name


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
    return Fit(**fields)
