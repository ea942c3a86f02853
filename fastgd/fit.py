"""A fitted linear model, and the story of its descent."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgd import display, storage
from fastgd.arrays import (
    as_targets,
    as_weights,
    is_cuda,
    is_dask,
    is_scan,
    require_finite,
    select_columns,
)
from fastgd.descent.state import State, StopReason
from fastgd.errors import needs_extra
from fastgd.sources import memory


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
    intercept: Any
    loss: float
    loss_history: np.ndarray
    stop_reason: StopReason | None
    feature_names: tuple[str, ...] | None = None
    validation_history: np.ndarray | None = None
    path: np.ndarray | None = None
    encoding: dict[str, Any] | None = None
    report: dict[str, Any] | None = None

    @classmethod
    def of(
        cls, state: State, loss: float, feature_names: tuple[str, ...] | None, *about_files: Any
    ) -> "Fit":
        """A copy of what a run has reached."""
        path = None if state.path is None else state.path.ending_at(state.params)
        if path is not None:
            path = path[:, 0] if len(state.params) == 1 else path.swapaxes(1, 2)
        validation = np.array(state.validation_history) if state.validation_history else None
        history = np.array(state.loss_history)
        return cls(
            *split(state.params),
            loss,
            history,
            state.stop_reason,
            feature_names,
            validation,
            path,
            *about_files,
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
        return np.column_stack([np.atleast_2d(self.coef.T), self.intercept])

    def predict(self, X: Any) -> Any:
        """Predictions in float64. A frame's columns are matched by name, and others ignored.

        Dask input gives a lazy result, and GPU input a GPU array.
        A `scan`, or a frame given to a model fitted on files, gives
        NaN for rows with a missing value or an unseen level.
        """
        if is_dask(X):
            from fastgd.sources.distributed import predict_lazily

            return predict_lazily(X, self.predict, len(self._params))
        if is_cuda(X):
            from fastgd.sources.cuda import table

            return table.predict(X, self._params)
        if is_scan(X):
            return np.concatenate([np.empty(0), *self.predictor().on_files(X)])
        if self.encoding is not None and hasattr(X, "columns"):
            return self.predictor().on_frame(X)
        X = memory.checked_matrix(select_columns(X, self.feature_names))
        predictions = memory.predict(X, self._params)
        return predictions[0] if self.coef.ndim == 1 else predictions.T

    def predictor(self) -> Any:
        """For files too large to predict at once: its `on_files(scan)` yields a chunk at a time."""
        with needs_extra("files", "predicting on files"):
            from fastgd.sources.files.predictions import Predictor
        return Predictor(self._params, self.encoding, self.feature_names)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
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
        error, variance = (
            np.average((Y - predictions) ** 2, 1, weights),
            np.average(gaps**2, 1, weights),
        )
        return float(np.mean(r_squared(error, variance)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON that is exact to the bit. An earlier file is replaced whole or not at all."""
        storage.write(path, "model", vars(self))

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)


def r_squared(mse: Any, variance: Any) -> Any:
    """A constant target scores 1 if it is matched and 0 if not, as in scikit-learn."""
    return np.where(variance > 0, 1 - mse / np.where(variance > 0, variance, 1), mse == 0)


def split(params: np.ndarray) -> tuple[np.ndarray, Any]:
    """Coefficients and intercept, in the shapes that users see."""
    if len(params) == 1:
        return params[0, :-1].copy(), float(params[0, -1])
    return params[:, :-1].T.copy(), params[:, -1].copy()


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a file that `Fit.save` wrote."""
    with storage.read(path, "model") as fields:
        for name in ("coef", "intercept", "loss_history", "validation_history", "path"):
            if isinstance(fields[name], list):
                fields[name] = np.array(fields[name], np.float64)
        if (names := fields["feature_names"]) is not None:
            fields["feature_names"] = tuple(names)
        fit = Fit(**fields)
        if not np.isfinite(fit._params).all() or len(names or fit.coef) != len(fit.coef):
            raise ValueError("its coefficients are not finite, or do not match its column names")
        return fit
