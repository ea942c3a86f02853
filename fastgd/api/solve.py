"""`solve`."""

import os
from collections.abc import Callable
from typing import Literal

from fastgd.api import warn
from fastgd.api.fit import Fit
from fastgd.api.job import Job
from fastgd.api.objective import ByColumn
from fastgd.api.starts import Start
from fastgd.arrays import Data
from fastgd.losses import Loss
from fastgd.schedules import LearningRate
from fastgd.solvers.state import Tol


def solve(
    X: Data,
    y: Data = None,
    *,
    loss: str | Loss = "squared",
    method: Literal["batch", "minibatch", "stochastic"] = "batch",
    learning_rate: Literal["auto"] | LearningRate = "auto",
    n_epochs: int = 1000,
    tol: Tol = "auto",
    batch_size: int = 256,
    sampling: Literal["shuffle", "replacement", "cyclic"] = "shuffle",
    init: Start = "zeros",
    fit_intercept: bool = True,
    sample_weight: Data = None,
    offset: Data = None,
    l2: ByColumn = 0.0,
    l1: ByColumn = 0.0,
    lower: ByColumn = None,
    upper: ByColumn = None,
    standardize: bool | Literal["auto"] = "auto",
    folds: Data = 5,
    inference: Literal["classic", "robust"] | None = None,
    validation: Data = None,
    seed: int | None = 0,
    n_threads: int | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
    callback: Callable[[Fit], object] | None = None,
    progress: bool = False,
    record_path: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Fit:
    """Fit the scores `intercept + X·coef` by minimising `mean loss + l2·‖coef‖² + l1·‖coef‖₁`.

    Args:
        X: an array, a sparse matrix, a Dask array, or a table: a dataframe or a `scan`. A table may
            have text, dates and gaps. X may be in any units, and is never changed.
        y: the target, or its column in a table: numbers, or labels of any type for the logistic
            loss. The squared loss also takes a column for each of several targets.
        loss: "squared", "logistic" (softmax for three or more labels), "poisson", "gamma",
            "median", "huber", or an object from `fastgd.losses`, such as `Quantile(0.9)`.
        method: how many rows make a step: all of them, `batch_size`, or one.
        learning_rate: "auto" reaches the optimum with no tuning. A number, or a schedule
            `rate(t)`, makes exactly the textbook update.
        n_epochs: the most passes to make.
        tol: the excess objective that may remain, relative to the objective. "auto" is 1e-8 for
            batch (1e-6 for a quantile). Otherwise it is 1e-3 of the constant model's squared
            error, or 3e-3 of its other losses. None makes every pass.
        batch_size: rows per step, for "minibatch".
        sampling: a new order each epoch, draws with replacement, or the rows' own order.
        init: "zeros", "random", `(coef, intercept)` or an earlier fit, which is matched by name.
        fit_intercept: whether to fit an intercept, which is never penalised.
        sample_weight: a weight for each row, or their column in a table. Only ratios move
            the fit.
        offset: added to each row's score, such as the log of its exposure; or a table's column.
            Three or more classes take one for each class.
        l2: the ridge penalty. This and the next three take a number, one for each column, or a dict
            of some by name. Either penalty may instead be "cv", to choose it by cross-validation.
        l1: the lasso penalty.
        lower: the least that coefficients may be.
        upper: the most that coefficients may be.
        standardize: whether penalties are for each standard deviation of a numeric column, instead
            of in its own units. "auto" means only under "cv", and not for sparse X.
        folds: under "cv", how many to draw; or each row's fold, as labels or a table's column.
        inference: the kind of standard errors to find, for `Fit.summary`. "robust" is HC1.
        validation: held-out `(X, y)`, `(X, y, offset)` or `scan`, or a fraction of the rows to hold
            out. The run stops after ten epochs with no gain on them, and returns the best epoch's
            parameters.
        seed: fixes the row order, a random start, folds and held-out rows. None draws a fresh one.
        n_threads: the most threads to use. It never changes the answer.
        device: "cuda" copies X to the GPU and descends there. X already on a GPU stays there.
        callback: gets the fit so far after each epoch; a true result stops the run.
        progress: whether to show a progress bar.
        record_path: whether to keep the parameters after each update, in `Fit.path`.
        checkpoint: for files, where to save progress, so that the same call can resume.

    Raises:
        DivergenceError: the learning rate is too large.
        ValueError: the data or an option is bad.

    Warns:
        ConvergenceWarning: the run ended short of the optimum.
        DataWarning: some rows or columns of a table were left out.
        SeparationWarning: there is no optimum, as some columns predict some rows perfectly.
    """
    job = Job(**locals())
    with job.opened() as problem:
        fit = job.fit(problem)
    warn.issue(job.warnings)
    return fit
