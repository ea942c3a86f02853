"""`penalty_path`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgd.api import options, warn
from fastgd.api.fit import Fit
from fastgd.api.job import Job
from fastgd.api.objective import with_a_choice
from fastgd.api.solve import solve
from fastgd.arrays import Data, as_floats
from fastgd.solvers.paths.base import Term

MAX_VALUES = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class PenaltyPath:
    """The result of `penalty_path`. The last three are None if there were no folds.

    Attributes:
        penalty: "l1" or "l2".
        values: its strengths, from the greatest to the least.
        coefs, intercepts: for each value, those of a fit to all rows, in the data's own units.
        units: what each coefficient was multiplied by before it was penalised.
        feature_names: the names of X's columns, if it had any.
        cv_loss: for each value, the mean over the folds of their held-out loss.
        cv_error: the standard error of that mean.
        best: the `Fit` at the value whose `cv_loss` is least.
    """

    penalty: Term
    values: np.ndarray
    coefs: np.ndarray
    intercepts: np.ndarray
    units: np.ndarray
    feature_names: tuple[str, ...] | None
    cv_loss: np.ndarray | None = None
    cv_error: np.ndarray | None = None
    best: Fit | None = None

    def __repr__(self) -> str:
        first, last = self.values[[0, -1]]
        text = f"PenaltyPath: {len(self.values)} values of {self.penalty}"
        text += f", from {first:.3g} to {last:.3g}"
        if self.best is None or self.cv_loss is None or self.cv_error is None:
            return text
        at, metric = self.cv_loss.argmin(), self.best.loss_function.metric
        return (
            f"{text}\nbest: {self.penalty}={self.values[at]:.6g}, with a held-out {metric} of "
            f"{self.cv_loss[at]:.6g} ± {self.cv_error[at]:.2g}"
        )


PenaltyPath.__module__ = "fastgd"  # so that pickles give its public name


def penalty_path(
    X: Data,
    y: Data = None,
    *,
    penalty: Term = "l1",
    values: int | Data = 100,
    folds: Data = 5,
    **others: Any,
) -> PenaltyPath:
    """Fit at each of many strengths of one penalty, and cross-validate them.

    Args:
        X, y: as for `solve`.
        penalty: "l1" or "l2". The other may be given a number, as for `solve`.
        values: how many strengths to try, over a range that comes from the data and is extended if
            its edge is best; or the strengths themselves.
        folds: how many to draw; or each row's fold, as labels or a table's column; or None, for
            the path alone.
        others: any of `solve`'s options. Unless `standardize` says otherwise, strengths are for
            each standard deviation of a numeric column, or in the data's own units for sparse X.

    Warns:
        UserWarning: the best strength is the greatest or the least, and one past it may be better.
    """
    options.one_of("penalty", penalty, ("l1", "l2"))
    defaults = solve.__kwdefaults__ or {}
    if unknown := others.keys() - defaults.keys():
        raise TypeError(f"penalty_path() got an unexpected keyword argument {unknown.pop()!r}")
    given: dict[str, Any] = defaults | others | {"folds": folds}
    given[penalty] = with_a_choice(penalty, others.get(penalty))
    job, strengths = Job(X, y, **given), _checked(values)
    with job.opened() as problem:
        curve, best = job.search(problem, strengths, keeps_params=True)
    warn.issue(job.warnings)
    params = curve.params[:, 0] if curve.params.shape[1] == 1 else curve.params.swapaxes(1, 2)
    if problem.loss.n_scores > 1:
        balanced = job.ray.at(1.0).balanced
        params = np.array([balanced(each).T for each in curve.params])
    units = np.full(problem.source.n_columns, job.unit)
    path = penalty, curve.values, params[:, :-1], params[:, -1], units, problem.source.names
    if best is None:
        return PenaltyPath(*path)
    n_folds = curve.losses.shape[1]
    error = curve.losses.std(axis=1, ddof=1) / np.sqrt(n_folds)
    return PenaltyPath(*path, curve.losses.mean(axis=1), error, best)


def _checked(values: int | Data) -> int | np.ndarray:
    strengths: int | np.ndarray
    if np.ndim(values) == 0:
        count = strengths = options.whole_number("values", values, least=2)
    else:
        given = as_floats(values, "values").astype(np.float64)
        if given.ndim > 1 or not (count := len(given)) or not all(map(options.is_amount, given)):
            raise ValueError("values must be a count, or a list of finite numbers, zero or more")
        strengths = np.unique(given)[::-1].copy()
    if count > MAX_VALUES:
        raise ValueError(f"values is limited to {MAX_VALUES:,} strengths; got {count:,}")
    return strengths
