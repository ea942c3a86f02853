"""What a solver may ask of the data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastgd.arrays import Data
from fastgd.blocks.base import Block
from fastgd.blocks.moments import Moments, Spread
from fastgd.folds import ByFold
from fastgd.progress import Progress
from fastgd.sources.journal import Journal
from fastgd.sources.sampling import Sampler
from fastgd.storage import Json
from fastgd.tables.columns import Encoding
from fastgd.targets import Target

BATCH_ONLY = (
    'only method="batch" runs on Dask: each smaller step would wait for a round trip to the '
    "workers, and batch needs just one"
)


class Given(NamedTuple):
    """What a user passed, before it is checked. For a table, all but X may be columns."""

    X: Data
    y: Data = None
    sample_weight: Data = None
    offset: Data = None
    folds: Data = None


class Access(NamedTuple):
    """How a run means to use its source. One that cannot oblige refuses before it reads a row."""

    n_threads: int
    on_gpu: bool = False
    by_steps: bool = False
    held_out_share: float = 0.0
    seed: int = 0
    journal: Journal | None = None
    progress: Progress = Progress()
    target: Target = Target()
    needs_encoding: bool = True
    """Whether a frame of numbers is worth a pass, to find its means and any gaps."""
    encoding: Encoding | None = None
    n_columns: int | None = None
    """These two are those of a fit, if the rows are to judge it."""
    n_folds: int = 0
    """How many to draw, for cross-validation, if rows are not given their own."""
    only_sums: bool = False
    """Whether it takes only one gradient, for which sparse rows need not be sorted."""


class Source(ABC):
    """Blocks of rows, wherever they are kept. Over all of them, weights have a mean of 1."""

    block: Block | None = None
    """The one block of all rows, if they are in memory. Otherwise passes are slow."""
    moments: Moments | None = None
    """Of all rows, if opening the source took a pass anyway."""
    spread: Spread | None = None
    """Of X and then y, if that pass could not afford the moments."""
    fold_moments: ByFold[Moments] | None = None
    """If that pass took them."""
    mean_weight: float | None = None
    """Of the weights as they were given, if any were."""
    held_out: Source | None = None
    origin: Source | None = None
    """That it is a sample of. Errors must name the rows there."""
    names: tuple[str, ...] | None = None
    target = Target()
    """The loss that its y has been read for, with any classes that were found."""
    offset_names: Sequence[str] = ()
    n_threads = 1
    level_groups: Sequence[slice] = ()
    """As a block's."""
    encoding: Encoding | None = None
    _fitted: Encoding | None = None
    report: dict[str, Json] | None = None

    def __init__(self, n_rows: int, n_columns: int, n_targets: int = 1) -> None:
        self.n_rows, self.n_columns, self.n_targets = n_rows, n_columns, n_targets
        self.n_values = n_rows * n_columns
        self.moments_cost = 0.0
        """In passes. Beside reading rows that are not in memory, their arithmetic is free."""

    @property
    def is_sparse(self) -> bool:
        return self.n_values < self.n_rows * self.n_columns

    @property
    def is_in_main_memory(self) -> bool:
        return self.block is not None and self.block.is_in_main_memory

    @property
    def row_values(self) -> int:
        """How many values a row stores, on average."""
        return -(-self.n_values // self.n_rows)

    def know(self, moments: Moments, by_fold: ByFold[Moments] | None = None) -> None:
        """Keep what opening it has found, which may lack covariances."""
        self.fold_moments = by_fold
        self.spread = moments = replace(moments, weight=self.n_rows)
        self.moments = moments if moments.n_columns else None

    def describe(self, encoding: Encoding, fitted: Encoding | None = None) -> None:
        """Say how it was made from a table. If it is to judge a fit, `fitted` is that fit's."""
        self.encoding, self.names, self._fitted = encoding, encoding.feature_names, fitted
        self.level_groups = [span for _, span in encoding.texts]

    def own_params(self, fitted: np.ndarray) -> np.ndarray:
        """Rows that judge a fit may have levels that it never saw."""
        return fitted if self._fitted is None else self._fitted.with_other_effects(fitted)

    @abstractmethod
    def reduce[T](self, task: Callable[[Block], T]) -> T:
        """Make a pass: run the task on every block, and add up the results in a fixed order."""

    def map(self, change: Callable[[Block], Block], n_columns: int) -> Source:
        """The same rows, in blocks that have been changed to have `n_columns` columns."""
        return _Mapped(self, change, n_columns)

    def epoch(
        self, sampler: Sampler, epoch: int, batch_size: int
    ) -> Iterator[tuple[Block, np.ndarray]]:
        """Blocks, each with rows to visit. All but the last visit a whole number of batches."""
        raise ValueError(f'{type(self).__name__} cannot step through its rows: use method="batch"')

    def close(self) -> None:  # noqa: B027  (most sources hold nothing)
        """Let go of what it holds, and raise if the rows have changed since it was opened."""


class _Mapped(Source):
    def __init__(self, source: Source, change: Callable[[Block], Block], n_columns: int) -> None:
        super().__init__(source.n_rows, n_columns, source.n_targets)
        self.n_values = source.n_rows * min(n_columns, source.row_values)
        self.level_groups = source.level_groups if n_columns == source.n_columns else ()
        self._source, self._change, self.n_threads = source, change, source.n_threads

    def reduce[T](self, task: Callable[[Block], T]) -> T:
        return self._source.reduce(partial(_composed, task, self._change))


def _composed[T](task: Callable[[Block], T], change: Callable[[Block], Block], block: Block) -> T:
    return task(change(block))
