"""`gradient` and `solve`."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from fastgd.api import options, starts
from fastgd.api.fit import Fit
from fastgd.api.objective import ByColumn, PenaltyOptions, as_fixed_loss, for_coef
from fastgd.arrays import (
    Data,
    Matrix,
    as_matrix,
    as_weights,
    column_names,
    is_sparse,
    require_finite,
)
from fastgd.errors import ConvergenceWarning, DivergenceError
from fastgd.losses import Loss
from fastgd.reference.formulas import summed_loss_and_slopes
from fastgd.schedules import LearningRate
from fastgd.solvers.state import Path, State, Tol
from fastgd.targets import Target

_AUTO_TOL = 1e-10  # small moves can hide a long way to go, so this is well under `solve`'s
_RUNAWAY = 1e4  # times the first epoch's loss


def gradient(
    X: Data,
    y: Data,
    coef: Data,
    intercept: Data = 0.0,
    *,
    loss: str | Loss = "squared",
    sample_weight: Data = None,
    offset: Data = None,
) -> tuple[float, np.ndarray, float | np.ndarray]:
    """The mean loss and its derivatives by `coef` and `intercept`, in X's dtype."""
    X, y, offset, target = for_coef(partial(_arrays, X, y, offset), as_fixed_loss(loss), coef)
    scores = X @ np.asarray(coef, X.dtype)
    scores += intercept
    if offset is not None:
        scores += offset
    weights = as_weights(sample_weight, len(y))
    total, slopes = summed_loss_and_slopes(target.loss, scores, y, weights)
    return total / y.size, (X.T @ slopes) / len(y), slopes.mean(axis=0)


def solve(
    X: Data,
    y: Data,
    *,
    loss: str | Loss = "squared",
    learning_rate: Literal["auto"] | LearningRate = "auto",
    method: str = "batch",
    n_epochs: int = 1000,
    tol: Tol = "auto",
    batch_size: int = 256,
    sampling: str = "shuffle",
    init: starts.Start = "zeros",
    fit_intercept: bool = True,
    sample_weight: Data = None,
    offset: Data = None,
    l2: ByColumn = 0.0,
    l1: ByColumn = 0.0,
    lower: ByColumn = None,
    upper: ByColumn = None,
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
    names, (X, y, shift, target) = (
        column_names(X),
        _arrays(X, y, offset, Target(as_fixed_loss(loss))),
    )
    (n, d), k = X.shape, y.size // len(y) * target.loss.n_scores
    weights, penalty = (
        as_weights(sample_weight, n),
        PenaltyOptions(l2, l1, lower, upper).on(d, names),
    )
    if isinstance(init, Fit):
        init = starts.by_name(init, names, None, target.classes, fit_intercept)
    params = starts.first_params(init, d, k, fit_intercept, plan.sampler.seed)
    params = penalty.within_bounds(params)
    state, path = State(params), Path(params) if record_path else None
    # Views, so that updating them updates the state.
    coef, b = params[0, :-1] if k == 1 else params[:, :-1], params[:, -1]
    size, t, w = plan.batch_size or n, 0, coef.T

    def measure(batch: Matrix, rows: slice | np.ndarray) -> tuple[float, np.ndarray]:
        scores = batch @ w.astype(X.dtype, copy=False) + b.astype(X.dtype, copy=False)
        if shift is not None:
            scores += shift[rows]
        own_weights = None if weights is None else weights[rows]
        return summed_loss_and_slopes(target.loss, scores, y[rows], own_weights)

    def fit_so_far() -> Fit:
        facts = {
            "loss_function": target.loss,
            "classes": target.classes,
            "offset": offset is not None,
        }
        return Fit.of(state, measure(X, slice(None))[0] / y.size, path, names, **facts)

    while state.stop_reason is None:
        before, total, order = params.copy(), 0.0, None
        if plan.batch_size and sampling != "cyclic":
            (order,) = plan.sampler.rows(n, range(state.n_epochs, state.n_epochs + 1), range(n))
        with np.errstate(all="ignore"):
            for start in range(0, n, size):
                rows = slice(start, start + size) if order is None else order[start : start + size]
                batch = X[rows] if order is None or is_sparse(X) else X.take(rows, axis=0)
                summed, slopes = measure(batch, rows)
                total += summed
                rate = learning_rate(t) if callable(learning_rate) else learning_rate
                if penalty.has_l2:
                    coef *= 1 - 2 * rate * penalty.l2
                w -= (rate / len(slopes)) * (batch.T @ slopes)
                if penalty.has_l1:
                    coef[:] = np.sign(coef) * np.maximum(np.abs(coef) - rate * penalty.l1, 0)
                if penalty.has_bounds:
                    coef[:] = np.clip(coef, penalty.lower, penalty.upper)
                if fit_intercept:
                    b -= (rate / len(slopes)) * slopes.sum(axis=0)
                t += 1
                if path is not None:
                    path.add(params)
        state.loss_history.append(total / y.size)
        if not np.isfinite(total) or total / y.size > _RUNAWAY * state.loss_history[0] > 0:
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


def _arrays(
    X: Data, y: Data, offset: Data, target: Target
) -> tuple[Matrix, np.ndarray, np.ndarray | None, Target]:
    """With rows first, and a second axis only where there are several targets or scores."""
    X = as_matrix(X)
    target, y = target.of(y, X.shape[0])
    Y, offsets = target.read(y, offset, X.shape[0])
    if offsets is not None:
        offsets = offsets[0] if len(offsets) == 1 else offsets.T
    X = X.tocsr().astype(np.float64) if is_sparse(X) else X
    return X, Y[0] if len(Y) == 1 else Y.T, offsets, target
