"""Choosing Huber's delta from the data."""

from dataclasses import replace

import numpy as np

from fastgd.losses import Huber
from fastgd.losses.robust import typical_size, weighted_quantile
from fastgd.progress import Progress
from fastgd.solvers.batch import solved
from fastgd.solvers.glances import MOST_SAMPLED_VALUES
from fastgd.solvers.problem import Problem
from fastgd.sources.memory import sample_of

# 1.345 standard deviations keep 95% of least squares' efficiency on normal errors, whose median
# size is 0.6745 of theirs.
_DELTA_PER_MEDIAN = 1.345 / 0.6744897501960817
_ROWS, _ROWS_A_COLUMN = 2**14, 50  # these pin a median to 1%, and leave little to overfit
_SETTLED, _MAX_ROUNDS = 1e-3, 30
_ROUGH_TOL = 1e-6
_NEAR_ZERO = 1e-9  # of y's spread: a median error at which most rows are fitted exactly


def with_fitted_delta(problem: Problem) -> Problem:
    """Fit a sample and measure its residuals, by turns, until delta stays where it is."""
    source = problem.source
    size = max(_ROWS, _ROWS_A_COLUMN * source.n_columns)
    if source.block is None:
        size = min(size, 2 * MOST_SAMPLED_VALUES // source.row_values)
    if source.block is None or 2 * size < source.n_rows:
        source = sample_of(source, size / source.n_rows)
    rows, block = replace(problem, source=source, progress=Progress()), source.block
    assert block is not None
    _, (y,), weights, offset, _ = block.sample(1, with_x=False).joined()
    weights = np.ones(len(y)) if weights is None else weights
    rest = y if offset is None else y - offset[0]
    spread = typical_size(rest - weighted_quantile(rest, weights, 0.5), weights)
    delta, params = _DELTA_PER_MEDIAN * spread, np.zeros((1, source.n_columns + 1))
    for _ in range(_MAX_ROUNDS):
        params = solved(replace(rows, loss=Huber(delta)), params, _ROUGH_TOL).params
        sizes = np.abs(block.scores_at(params, None, with_offset=True)[0] - y)
        before, delta = delta, _DELTA_PER_MEDIAN * weighted_quantile(sizes, weights, 0.5)
        if (delta := max(delta, _NEAR_ZERO * spread)) and abs(delta / before - 1) <= _SETTLED:
            break
    return replace(problem, loss=Huber(delta))
