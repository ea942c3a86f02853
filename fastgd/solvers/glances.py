"""What a few of the rows tell about all of them: a sample to work on, a centre, and scales."""

from operator import methodcaller

import numpy as np

from fastgd.blocks.base import Block
from fastgd.blocks.moments import MAX_MOMENT_ORDER
from fastgd.blocks.samples import Piece
from fastgd.kernels.blas import product
from fastgd.losses import Loss
from fastgd.losses.base import Baseline
from fastgd.sources.base import Source

MOST_SAMPLED_VALUES = 2**22  # of rows that are not in memory
_IF_WIDE = 4  # times as many, if its parameters need them
_AMPLE_ROWS = 400  # for each parameter. Each pass shrinks the gap about that many times.
_FEWEST_SAMPLED, _ROWS_A_PARAMETER = 2048, 8
_MANY_LEVELS = 512  # from here, a Hessian costs more to factor than to take from all rows
_CENTRE_ROWS, BASELINE_ROWS = 31, 8192
_CROWDING_ROWS = 24
_UNCROWDED = 3  # independent columns have 1, and neighbours that are correlated by 0.7 have this


def sample_share(source: Source, n_parameters: int) -> float | None:
    """None if there would be too few rows for each parameter, or no time to save."""
    n = source.n_rows
    if source.block is not None and source.level_groups and n_parameters > _MANY_LEVELS:
        return None
    if source.block is None:
        usual = MOST_SAMPLED_VALUES // (source.row_values + 3)
        wanted = _AMPLE_ROWS * n_parameters * (n_parameters <= MAX_MOMENT_ORDER)
        size = min(n, max(usual, wanted), _IF_WIDE * usual)
    else:
        ample = _AMPLE_ROWS * n_parameters
        size = min(n // 8, max(n // 16, ample // 2), max(2**16, ample))
    is_enough = size == n or size >= max(_FEWEST_SAMPLED, _ROWS_A_PARAMETER * n_parameters)
    return size / n if is_enough else None


def _glance(source: Source, n_rows: int, with_x: bool) -> Piece:
    return source.reduce(methodcaller("sample", n_rows / source.n_rows, with_x)).joined()


def centre_of(source: Source) -> np.ndarray:
    """Medians. No outlier moves them, and a constant column is left as zeros."""
    if source.is_sparse and source.n_columns > MAX_MOMENT_ORDER:
        return np.zeros(source.n_columns)
    X, *_ = _glance(source, _CENTRE_ROWS, with_x=True)
    assert X is not None
    X = np.sort(X if isinstance(X, np.ndarray) else X.toarray(), axis=0)
    return np.nan_to_num(X[len(X) // 2], posinf=0, neginf=0).astype(np.float64)


def is_barely_correlated(block: Block) -> bool:
    """A guess, for choosing a solver: whether cheap steps on dense columns will do.

    A column's *crowding* is the sum of its squared correlations with all columns. Its mean is also
    the variance of the product of two standardised rows, for each column.
    """
    if block.n_rows < _CROWDING_ROWS:
        return True
    rows = block.take(np.arange(_CROWDING_ROWS) * block.n_rows // _CROWDING_ROWS)
    rows -= rows.mean(axis=0)
    squares = np.einsum("ij,ij->j", rows, rows) / len(rows)
    products = product(rows / np.where(squares > 0, squares, np.inf), rows.T)
    apart = products[~np.eye(len(rows), dtype=bool)]
    return bool(apart.var() < _UNCROWDED * np.count_nonzero(squares))


def baseline_of(source: Source, loss: Loss) -> Baseline:
    _, (y,), weights, offset, _ = _glance(source, BASELINE_ROWS, with_x=False)
    weights = np.ones(len(y)) if weights is None else weights
    offset = np.zeros((loss.n_scores, len(y))) if offset is None else offset
    return loss.baseline(y.astype(np.float64, copy=False), weights, offset)
