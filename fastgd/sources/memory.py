"""Rows in main memory or on a GPU: one block."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from operator import add, methodcaller

import numpy as np

from fastgd.arrays import (
    Data,
    Matrix,
    as_matrix,
    as_targets,
    as_weights,
    column_names,
    is_cuda,
    is_sparse,
    named_columns,
)
from fastgd.blocks.base import Block
from fastgd.blocks.coded import Coded
from fastgd.blocks.dense import Dense
from fastgd.blocks.folds import moments_by_fold
from fastgd.blocks.host import NO_TARGETS, HostBlock
from fastgd.blocks.samples import Piece, RareFlags, Sample
from fastgd.blocks.scattered import Scattered
from fastgd.blocks.sparse import Sparse, canonical_csr
from fastgd.blocks.sparse_columns import SparseColumns
from fastgd.coded import CodedMatrix
from fastgd.errors import RowError, needs_extra
from fastgd.folds import keys_of
from fastgd.scattered import ScatteredMatrix, lies_apart
from fastgd.sources.base import Access, Given, Source
from fastgd.sources.sampling import Sampler
from fastgd.sources.totals import Census
from fastgd.tables.reading import Reading
from fastgd.tables.rows import gaps_in

_FEW_COLUMNS, _MOST_COLUMNS = 256, 2048  # whose moments take up 0.5 MB and 34 MB
_COPIED_SHARE = 0.25
_FOLD_MOMENT_VALUES, _GIVEN_FOLDS = 2**22, 64  # the first is for all folds together


class MemorySource(Source):
    block: Block

    def __init__(self, block: Block) -> None:
        super().__init__(block.n_rows, block.n_columns, block.n_targets)
        self.block, self.n_values, self.moments_cost = block, block.n_values, block.moments_cost
        self.n_threads, self.level_groups = block.n_threads, block.level_groups

    def reduce[T](self, task: Callable[[Block], T]) -> T:
        return task(self.block)

    def map(self, change: Callable[[Block], Block], n_columns: int) -> Source:
        return MemorySource(change(self.block))

    def epoch(
        self, sampler: Sampler, epoch: int, batch_size: int
    ) -> Iterator[tuple[Block, np.ndarray]]:
        length = self.block.rows_per_call(batch_size)
        orders = sampler.epoch(self.n_rows, epoch, length, self.n_threads)
        return ((self.block, rows) for rows in orders)


def open_memory(given: Given, access: Access) -> Source:
    (X, y, sample_weight, offset, folds), target = given, access.target
    named_columns(offset, None, "offset")
    named_columns(folds if isinstance(folds, str) else None, None, "folds")
    block: Block
    if access.on_gpu or is_cuda(X):
        with needs_extra("cuda", 'device="cuda"'):
            from fastgd.blocks.cuda import opening
        block, target = opening.open_block(X, y, sample_weight, offset, target)
    else:
        matrix = checked_matrix(X, access.n_threads, access.only_sums)
        n = matrix.shape[0]
        target, y = target.of(y, n)
        Y, offset = target.read(y, offset, n)
        block = block_of(matrix, Y, as_weights(sample_weight, n), access.n_threads, offset)
        block.folds = None if folds is None else as_folds(folds, n)
    if not access.held_out_share:
        source = MemorySource(block)
    elif isinstance(block, HostBlock):
        source = hold_out(block, access.held_out_share, access.seed)
    else:
        raise ValueError("on a GPU, validation must be (X, y), not a fraction")
    source.names, source.target = column_names(X), target
    if sample_weight is not None and isinstance(block, HostBlock):
        source.mean_weight = mean_weight(sample_weight, block)
    return source


def mean_weight(given: Data, block: Block) -> float:
    """What the given weights were divided by, to become the block's."""
    assert block.weights is not None
    return float(np.max(np.asarray(given, np.float64)) / block.weights.max())


def as_folds(folds: Data, n_rows: int) -> np.ndarray:
    """Each row's key."""
    if (labels := np.asarray(folds)).shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"folds must be a count, or a label for each of X's {n_rows} rows; "
            f"got shape {labels.shape}"
        )
    if (is_gap := gaps_in(labels := labels.ravel(), Reading())).any():
        raise RowError(int(is_gap.argmax()), "folds is missing at")
    return keys_of(labels)


def open_block(X: Data, y: Data, sample_weight: Data, n_threads: int) -> Block:
    """Check shapes and types. NaN is looked for later, and only if a sum is not finite."""
    X = checked_matrix(X, n_threads, only_sums=y is None)
    Y = None if y is None else as_targets(y, X.shape[0])
    return block_of(X, Y, as_weights(sample_weight, X.shape[0]), n_threads)


def predict(block: Block, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    if block.n_columns != coef.shape[1]:
        raise ValueError(f"X has {block.n_columns} columns but the model has {coef.shape[1]}")
    return block.scores(coef, intercept)


def checked_matrix(
    X: Data, n_threads: int = 1, only_sums: bool = False
) -> Matrix | ScatteredMatrix:
    """An array of floats, or a matrix from `canonical_csr`."""
    if isinstance(X, ScatteredMatrix):
        return X
    X = as_matrix(X)
    return canonical_csr(X, n_threads, only_sums) if is_sparse(X) else X


def block_of(
    X: Matrix | CodedMatrix | ScatteredMatrix,
    Y: np.ndarray | None,
    weights: np.ndarray | None,
    n_threads: int,
    offset: np.ndarray | None = None,
    folds: np.ndarray | None = None,
) -> HostBlock:
    """Of arrays that have been checked."""
    block: HostBlock
    rest = NO_TARGETS if Y is None else Y, weights, n_threads, offset
    if isinstance(X, np.ndarray):
        block = Scattered(ScatteredMatrix(X.T), *rest) if lies_apart(X) else Dense(X, *rest)
    elif isinstance(X, ScatteredMatrix):
        block = Scattered(X, *rest)
    elif isinstance(X, CodedMatrix):
        block = Coded(X, *rest)
    else:
        block = SparseColumns(X, *rest) if X.format == "csc" else Sparse(X, *rest)
    block.folds = folds
    return block


def sample_of(source: Source, share: float) -> Source:
    """A copy in memory of that share of the rows. Its means are estimates of the source's."""
    if source.block is not None and (block := source.block.sample_in_place(share)):
        sample = MemorySource(block)
        sample.origin = source.origin or source
        return sample
    spread = source.spread
    rare = spread and RareFlags.among(spread[: source.n_columns], source.n_rows, share)
    return in_memory(source.reduce(methodcaller("sample", share, True, rare)), source, share)


def in_memory(rows: Sample, source: Source, share: float) -> Source:
    """From rows that stand for that share of the source."""
    X, Y, weights, offset, _ = rows.joined()
    factor = Y.shape[1] / (min(share, 1) * source.n_rows)
    weights = None if weights is None else weights * factor
    sample = MemorySource(block_of(X, Y, weights, source.n_threads, offset))
    sample.mean_weight = source.mean_weight and source.mean_weight / factor
    sample.origin = source.origin or source
    return sample


def with_other_columns(block: Block, X: np.ndarray) -> Source:
    """The same targets, weights and folds."""
    assert isinstance(block, HostBlock)
    return MemorySource(block_of(X, block.Y, block.weights, block.n_threads, None, block.folds))


def n_held_out(n_rows: int, share: float) -> int:
    return max(1, round(share * n_rows)) if share else 0


def _drawn_rows(n_rows: int, share: float, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).choice(n_rows, n_held_out(n_rows, share), replace=False)


def held_out_rows(n_rows: int, share: float, seed: int) -> np.ndarray:
    held = np.zeros(n_rows, bool)
    held[_drawn_rows(n_rows, share, seed)] = True
    return held


def hold_out(block: HostBlock, share: float, seed: int) -> MemorySource:
    """Random rows are judged by, and the rest fitted.

    Weights split them, so nothing is copied; except a small share, which is then quick to judge by.
    """
    rows = np.sort(_drawn_rows(n := block.n_rows, share, seed))
    weights = None if block.weights is None else block.weights[rows]
    fitted = np.ones(n) if block.weights is None else block.weights.copy()
    fitted[rows] = 0
    total = n - len(rows) if weights is None else fitted.sum()
    if not total or (weights is not None and not weights.any()):
        raise ValueError(f"validation={share} of {n} rows leaves none to fit, or none to judge by")
    fitted *= n / total
    source = MemorySource(block.with_weights(fitted))
    if share <= _COPIED_SHARE:
        judged = block.with_rows(rows).with_weights(as_weights(weights, len(rows)))
    else:
        judged = block.with_weights(as_weights(block.reweighted((fitted == 0) * 1.0).weights, n))
    source.held_out = MemorySource(judged)
    return source


def on_rows[T](
    task: Callable[[Block], T], mean_weight: float | None, n_threads: int, piece: Piece
) -> T | None:
    """A task's result on one chunk of a larger source. None if nothing has weight."""
    X, Y, weights, offset, folds = piece
    if Y.shape[1] == 0 or (weights is not None and not weights.any()):
        return None
    weights = None if weights is None else weights / mean_weight
    return task(block_of(X, Y, weights, n_threads, offset, folds))


def takes_moments(n_columns: int, n_bytes: float) -> bool:
    """Whether the pass that opens a table should: they must be small, and not dwarf the table."""
    return n_columns <= _FEW_COLUMNS or (n_columns <= _MOST_COLUMNS and 4 * n_columns**2 < n_bytes)


def chunk_census(piece: Piece, n_threads: int, is_full: bool, by_fold: bool = False) -> Census:
    """The rows' number and their moments, in the weights' own scale so that chunks add up."""
    (X, Y, weights, _, folds), census = piece, Census(n := piece.Y.shape[1])
    if n == 0 or (weights is not None and not weights.any()):
        return census
    unit = 1.0 if weights is None else float(weights.mean())  # so that no product overflows
    block = block_of(X, Y, None if weights is None else weights / unit, n_threads, None, folds)
    with np.errstate(all="ignore"):
        if not is_full:
            census.fitted = block.spread().beside(block.target_spread()).without_covariances()
        elif by_fold and folds is not None:
            census.by_fold = moments_by_fold(block)
            for own in census.by_fold.values():
                own.weight *= unit
            census.fitted = replace(reduce(add, census.by_fold.values()))
        else:
            census.fitted = block.moments()
    census.fitted.weight = n * unit
    return census


def takes_fold_moments(access: Access, n_columns: int) -> bool:
    """Whether the pass that opens a table should. Folds that are given may be many."""
    is_small = (access.n_folds or _GIVEN_FOLDS) * n_columns**2 <= _FOLD_MOMENT_VALUES
    return is_small and access.target.loss.is_squared
