"""The textbook algorithms in plain NumPy: what the kernels are tested and timed against.

It shares option checks and the row order with `fastgd.solve`, and none of its arithmetic.
"""

import warnings
from collections.abc import Callable
from typing import Literal

import numpy as np

from fastgd.api import options
from fastgd.api.fit import Fit
from fastgd.arrays import (
    Data,
    Matrix,
    as_matrix,
    as_targets,
    as_weights,
    column_names,
    is_sparse,
    require_finite,
)
from fastgd.errors import ConvergenceWarning, DivergenceError
from fastgd.schedules import LearningRate
from fastgd.solvers.state import Path, State, Tol

__all__ = ["gradient", "solve"]

_AUTO_TOL = 1e-10  # small moves can hide a long way to go, so this is well under `solve`'s
_RUNAWAY = 1e4  # times the first epoch's loss


def gradient(
    X: Data, y: Data, coef: Data, intercept: Data = 0.0
) -> tuple[float, np.ndarray, float | np.ndarray]:
    """The MSE and its derivatives by `coef` and `intercept`, in X's dtype."""
    X, y = _arrays(X, y)
    errors = X @ np.asarray(coef, X.dtype)
    errors += intercept
    errors -= y
    mse = float(np.vdot(errors, errors)) / errors.size
    return mse, (X.T @ errors) * (2 / len(y)), 2 * errors.mean(axis=0)


def solve(
    X: Data,
    y: Data,
    *,
    learning_rate: Literal["auto"] | LearningRate = "auto",
    method: str = "batch",
    n_epochs: int = 1000,
    tol: Tol = "auto",
    batch_size: int = 256,
    sampling: str = "shuffle",
    init: options.Start = "zeros",
    fit_intercept: bool = True,
    sample_weight: Data = None,
    l2: float = 0.0,
    l1: float = 0.0,
    seed: int | None = 0,
    callback: Callable[[Fit], object] | None = None,
    record_path: bool = False,
    n_threads: int | None = None,
    progress: bool = False,
) -> Fit:
    """As `fastgd.solve` with a number or a schedule. `n_threads` and `progress` are ignored.

    It stops when an epoch moves the parameters by less than `tol` of their size ("auto" is 1e-10),
    so compare the two with `tol=None`.
    """
    plan = options.make_plan(learning_rate, n_epochs, tol, method, batch_size, sampling, seed)
    if learning_rate == "auto":
        raise ValueError(
            'the reference has no "auto": pass a number or a schedule as learning_rate'
        )
    names, (X, y) = column_names(X), _arrays(X, y)
    n, d = X.shape
    weights = as_weights(sample_weight, n)
    if weights is not None and y.ndim == 2:
        weights = weights[:, None]
    params = options.starting_params(init, d, y.size // n, names, fit_intercept, plan.sampler.seed)
    state, path = State(params), Path(params) if record_path else None
    # Views, so that updating them updates the state.
    w, b = (params[0, :-1], params[0, -1:]) if y.ndim == 1 else (params[:, :-1].T, params[:, -1])
    size, t = plan.batch_size or n, 0

    def fit_so_far() -> Fit:
        squares = (X @ w.astype(X.dtype) + b - y) ** 2
        return Fit.of(
            state, float(np.mean(squares if weights is None else weights * squares)), path, names
        )

    while state.stop_reason is None:
        before, loss, order = params.copy(), 0.0, None
        if plan.batch_size and sampling != "cyclic":
            (order,) = plan.sampler.rows(n, range(state.n_epochs, state.n_epochs + 1), range(n))
        with np.errstate(all="ignore"):
            for start in range(0, n, size):
                rows = slice(start, start + size) if order is None else order[start : start + size]
                batch = X[rows] if order is None or is_sparse(X) else X.take(rows, axis=0)
                errors = (
                    batch @ w.astype(X.dtype, copy=False) + b.astype(X.dtype, copy=False) - y[rows]
                )
                slopes = errors if weights is None else errors * weights[rows]
                loss += float(np.vdot(slopes, errors))
                rate = learning_rate(t) if callable(learning_rate) else learning_rate
                if l2:
                    w *= 1 - 2 * rate * l2
                w -= (2 * rate / len(errors)) * (batch.T @ slopes)
                if l1:
                    w[:] = np.sign(w) * np.maximum(np.abs(w) - rate * l1, 0)
                if fit_intercept:
                    b -= (2 * rate / len(errors)) * slopes.sum(axis=0)
                t += 1
                if path is not None:
                    path.add(params)
        state.loss_history.append(loss / y.size)
        if not np.isfinite(loss) or loss / y.size > _RUNAWAY * state.loss_history[0] > 0:
            require_finite(X, "X")
            require_finite(y, "y")
            raise DivergenceError(
                "the descent diverged: lower learning_rate", np.array(state.loss_history)
            )
        moved = np.abs(params - before).max()
        share = _AUTO_TOL if tol == "auto" else tol
        if share is not None and moved <= share * np.abs(params).max():
            state.stop_reason = "converged"
        elif callback is not None and callback(fit_so_far()):
            state.stop_reason = "callback"
        elif state.n_epochs == n_epochs:
            state.stop_reason = "max_epochs"
    if state.stop_reason == "max_epochs" and tol is not None:
        warnings.warn(f"did not converge in {n_epochs} epochs", ConvergenceWarning, stacklevel=2)
    return fit_so_far()


def _arrays(X: Data, y: Data) -> tuple[Matrix, np.ndarray]:
    X = as_matrix(X)
    Y = as_targets(y, X.shape[0])
    return X.tocsr().astype(np.float64) if is_sparse(X) else X, Y[0] if len(Y) == 1 else Y.T
