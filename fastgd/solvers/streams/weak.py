"""Keeping a stream exact on columns that are too alike for their moments to tell apart."""

import numpy as np

from fastgd.arrays import Matrix
from fastgd.blocks.samples import Piece
from fastgd.kernels.blas import product
from fastgd.kernels.stream import CONSTANT_SPREAD
from fastgd.solvers.whitening import PRODUCT_ROUNDING, factor
from fastgd.sources.memory import chunk_census

_ROWS, _ROWS_A_COLUMN = 512, 3  # which are enough to see whether a direction varies
_FLOAT32_ROUNDING = 2.0**-23
_MOST_ROUNDS = 3  # each finds directions up to 1e9 times weaker than the last


def weak_turn(
    covariance: np.ndarray, X: Matrix, weights: np.ndarray | None, turn: np.ndarray | None
) -> np.ndarray | None:
    """A matrix that replaces each such column by what the others leave of it; or None for none.

    `covariance` is of the rows so far, after any earlier `turn`. X tells a weak direction, which
    is worth that, from one that is only rounding.
    """
    if not _doubtful(covariance)[1].size:
        return None
    rows = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
    sample = X[rows[:: 1 + len(rows) // max(_ROWS, _ROWS_A_COLUMN * X.shape[1])]]
    sample = sample if isinstance(sample, np.ndarray) else sample.toarray()
    rounding = _FLOAT32_ROUNDING if X.dtype == np.float32 else CONSTANT_SPREAD
    noise = rounding * np.abs(sample).mean(axis=0) + PRODUCT_ROUNDING * sample.std(axis=0)
    first, more = np.eye(len(noise)) if turn is None else turn, None
    for _ in range(_MOST_ROUNDS):
        whole = first if more is None else product(first, more)
        turned = product(sample.astype(np.float64), whole)
        moments = chunk_census(
            Piece(turned, np.zeros((1, len(turned))), None, None), 1, True
        ).fitted
        assert moments is not None
        basis, doubtful, columns = _doubtful(moments.covariance[:-1])
        turned -= moments.mean[:-1]
        left, white = product(turned, doubtful), product(turned, basis)
        left -= product(white, product(white.T, left)) / len(left)
        is_real = left.std(axis=0) > noise @ np.abs(product(whole, doubtful))
        if not is_real.any():
            break
        step = np.eye(len(noise))
        step[:, columns[is_real]] = doubtful[:, is_real]
        more = step if more is None else product(more, step)
    return more


def _doubtful(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `factor`, in the columns' own units; and the column that each doubtful direction is of."""
    varies = covariance.diagonal() > 0
    scale = np.where(varies, covariance.diagonal(), 1) ** -0.5
    basis, doubtful = factor(covariance * scale * scale[:, None])
    columns = np.flatnonzero(~basis.any(axis=1))
    doubtful = doubtful @ doubtful[columns].T * scale[:, None] / scale[columns]
    return basis * scale[:, None], doubtful[:, varies[columns]], columns[varies[columns]]
