"""The passes that cross-validation makes over blocks whose rows have `folds`."""

import numpy as np

from fastgd.blocks.base import Block
from fastgd.blocks.moments import Moments
from fastgd.folds import ByFold, rows_by_fold
from fastgd.losses import Loss

_COPIED_VALUES = 2**18  # of held-out rows at a time, which then stay in cache for every model


def _weighted_rows(block: Block) -> ByFold[np.ndarray]:
    assert block.folds is not None
    groups, weights = rows_by_fold(block.folds), block.weights
    if weights is not None:
        counted = {key: rows[weights[rows] > 0] for key, rows in groups.items()}
        return ByFold({key: rows for key, rows in counted.items() if len(rows)})
    return groups


def weights_by_fold(n_classes: int, block: Block) -> ByFold[np.ndarray]:
    """Each fold's weight, in each class if there are any."""
    sums, y = ByFold[np.ndarray](), block.target
    for key, rows in _weighted_rows(block).items():
        weights = np.ones(len(rows)) if block.weights is None else block.weights[rows]
        if n_classes > 2:
            sums[key] = np.bincount(y[rows].astype(np.intp), weights, n_classes)
        else:
            shares = [1 - y[rows], y[rows]] if n_classes else [1]
            sums[key] = np.array([(weights * share).sum() for share in shares])
    return sums


def moments_by_fold(block: Block) -> ByFold[Moments]:
    groups = _weighted_rows(block)
    return ByFold(zip(groups, block.moments_of_groups(list(groups.values())), strict=True))


def without_fold(key: float, factor: float, block: Block) -> Block:
    """Its rows get no weight, so X is not copied. The others' weights are multiplied."""
    return block.reweighted(np.where(block.folds == key, 0, factor))


def fold_losses(
    key: float, loss: Loss, points: np.ndarray, centre: np.ndarray | None, block: Block
) -> np.ndarray:
    """Each point's summed loss on the rows of one fold."""
    rows, sums = np.flatnonzero(block.folds == key), np.zeros(len(points))
    row_values = len(points) * block.n_targets + block.n_values // block.n_rows
    length = max(256, max(_COPIED_VALUES, 4 * block.n_columns) // row_values)
    for start in range(0, len(rows), length):
        sums += block.with_rows(rows[start : start + length]).losses(loss, points, centre)
    return sums
