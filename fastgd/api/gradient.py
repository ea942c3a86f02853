"""`gradient`."""

from contextlib import closing

import numpy as np

from fastgd.api import options
from fastgd.api.fit import split
from fastgd.api.objective import as_fixed_loss, for_coef
from fastgd.arrays import Data
from fastgd.blocks.dense import Dense
from fastgd.kernels import threads
from fastgd.losses import Loss
from fastgd.solvers.problem import Problem
from fastgd.sources.base import Access, Given
from fastgd.sources.opening import open_source
from fastgd.targets import Target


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
    """The mean loss and its derivatives by `coef` and `intercept`, in one pass over X.

    Dense float32 rows are multiplied in float32, and summed across blocks in float64. With several
    targets the loss is their mean, and each target gets the gradient of its own. Labels may be
    positions among the classes, and then not every class has to be there.
    """

    def measure(target: Target, may_have_gaps: bool = False) -> tuple[np.ndarray, np.ndarray]:
        access = Access(
            threads.available(), target=target, needs_encoding=may_have_gaps, only_sums=True
        )
        with closing(open_source(Given(X, y, sample_weight, offset), access)) as source:
            try:
                return _measure(Problem(source, source.target.loss), coef, intercept)
            except ValueError:  # a frame of numbers is taken to be complete until that fails
                if may_have_gaps or source.names is None or source.encoding is not None:
                    raise
        return measure(target, may_have_gaps=True)

    with np.errstate(all="ignore"):
        value, slope = for_coef(measure, as_fixed_loss(loss), coef, trusts_shares=True)
    return float(value.sum()) / len(value), *split(slope)


def _measure(problem: Problem, coef: Data, intercept: Data) -> tuple[np.ndarray, np.ndarray]:
    source = problem.source
    n_rows = source.n_targets * problem.loss.n_scores
    params = options.as_params(coef, intercept, source.n_columns, n_rows)
    if isinstance(dense := source.block, Dense):
        dense.arithmetic = dense.dtype
    value, slope = problem.loss_and_gradient(params)
    if not np.isfinite(value.sum()):
        if source.target.trusts_shares:
            raise ValueError("y may hold labels that are not shares")
        problem.find_bad_values()
        if isinstance(dense, Dense):  # float32 may have overflowed where float64 does not
            dense.arithmetic = np.float64
            value, slope = problem.measure(params)
    return value, slope
