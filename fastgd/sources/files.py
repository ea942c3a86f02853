"""Files as a source. They are read again for each pass, unless their rows fit in one buffer."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from fastgd.blocks.base import Block
from fastgd.blocks.dense import Dense
from fastgd.blocks.moments import Moments
from fastgd.lazy import cached_property
from fastgd.sources.base import BATCH_ONLY, Source, T
from fastgd.sources.memory import MemorySource, on_rows
from fastgd.sources.passes import Passes, Splitter, in_order
from fastgd.sources.sampling import Sampler
from fastgd.sources.totals import Total, add
from fastgd.tables.formats import Chunk, File
from fastgd.tables.layout import Layout, Rows
from fastgd.tables.paths import reading_from

BUFFER_VALUES = 12 * 2**20
_OPEN_PARTS = 2  # an open row group of Parquet holds some tens of MB
_WIDE = 256  # features, from which arithmetic costs more than reading


def share_threads(passes: Passes, n_columns: int) -> tuple[int, int]:
    """How many threads read chunks, and how many work on each."""
    n_threads = passes.access.n_threads
    return (n_threads, 1) if n_columns < _WIDE or passes.cluster else (1, n_threads)


class FileSource(Source):
    """The rows to fit or, if `is_held_out`, the others. `survey.open_files` makes it."""

    def __init__(
        self, passes: Passes, layout: Layout, n_rows: int, moments: Moments, is_held_out: bool
    ) -> None:
        super().__init__(n_rows, moments.n_columns)
        self.moments, self.names = replace(moments, weight=n_rows), layout.feature_names
        self.n_one_hot_groups = sum(column.kind == "text" for column in layout.features)
        self._passes, self._layout, self._is_held_out = passes, layout, is_held_out
        self.target, self.n_threads = layout.target, passes.access.n_threads
        self._split = passes.splitter(layout)
        self._mean_weight = moments.weight / n_rows
        self._n_buffers = -(-n_rows * (self.n_columns + 2) // BUFFER_VALUES)

    @cached_property
    def _in_memory(self) -> Source:
        (block,) = self._buffers(None, self.n_rows)
        return MemorySource(block)

    def reduce(self, task: Callable[[Block], T]) -> T:
        if self._n_buffers == 1 and self._passes.cluster is None:
            return self._in_memory.reduce(task)
        n_readers, n_threads = share_threads(self._passes, self.n_columns)
        on_chunk = partial(
            _on_chunk,
            partial(on_rows, task, self._mean_weight, n_threads),
            self._split,
            self._layout,
            self._is_held_out,
        )
        name = hashlib.sha256(pickle.dumps((task, self._is_held_out))).hexdigest()
        value = self._passes.run(name, self._layout.request, on_chunk, n_readers).value
        assert value is not None
        return deepcopy(value)  # the caller may change it, and the journal keeps it

    def epoch(
        self, sampler: Sampler, epoch: int, batch_size: int
    ) -> Iterator[tuple[Block, np.ndarray]]:
        if self._passes.cluster is not None:
            raise ValueError(BATCH_ONLY)
        if self._n_buffers == 1:
            yield from self._in_memory.epoch(sampler, epoch, batch_size)
            return
        rng = np.random.default_rng([sampler.seed, epoch])
        for block in self._buffers(None if sampler.sampling == "cyclic" else rng, batch_size):
            yield from MemorySource(block).epoch(sampler, int(rng.integers(2**62)), batch_size)

    def close(self) -> None:
        self._passes.close()
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        for file in self._passes.files:
            file.require_unchanged()

    def _buffers(self, rng: np.random.Generator | None, batch_size: int) -> Iterator[Block]:
        """Blocks of whole batches, each in place of the last. Equal sizes leave no sliver."""
        size = min(self.n_rows, -(-self.n_rows // (self._n_buffers * batch_size)) * batch_size)
        # The last axis of each is the rows: X, y, and any weights and offsets.
        arrays: list[np.ndarray | None] = []
        filled, n_seen, access, megabytes = 0, 0, self._passes.access, self._passes.megabytes
        access.progress.begin_pass()
        for X, y, weights, offset in self._rows(rng):
            new = X.T, y[None], None if weights is None else weights / self._mean_weight, offset
            arrays = arrays or [
                np.empty((size, self.n_columns)).T,
                *(each if each is None else np.empty((*each.shape[:-1], size)) for each in new[1:]),
            ]
            start = 0
            while count := min(size - filled, len(y) - start):
                here, there = slice(filled, filled + count), slice(start, start + count)
                for array, values in zip(arrays, new, strict=True):
                    if array is not None and values is not None:
                        array[..., here] = values[..., there]
                start, filled, n_seen = there.stop, here.stop, n_seen + count
                if filled == size or n_seen == self.n_rows:
                    own: list[Any] = [a if a is None else a[..., :filled] for a in arrays]
                    yield Dense(own[0].T, own[1], own[2], access.n_threads, own[3])
                    filled = 0
            access.progress.read(megabytes * n_seen // self.n_rows, megabytes, n_seen)
        self._require_unchanged()
        if n_seen != self.n_rows:
            raise ValueError("the files changed while they were being read")

    def _rows(self, rng: np.random.Generator | None) -> Iterator[Rows]:
        def split(file: File, chunk: Chunk) -> np.ndarray:
            with reading_from(file):
                rows = self._split(file, chunk)
            return rows.held_out if self._is_held_out else rows.fitted

        jobs = (partial(split, file, chunk) for file, chunk in self._chunks(rng))
        for numbers in in_order(jobs, self._passes.access.n_threads):
            yield from self._layout.rows(numbers)

    def _chunks(self, rng: np.random.Generator | None) -> Iterator[tuple[File, Chunk]]:
        def chunks_of(file: File, chunks: Iterator[Chunk]) -> Iterator[tuple[File, Chunk]]:
            with reading_from(file):
                yield from ((file, chunk) for chunk in chunks)

        files, request = self._passes.files, self._layout.request
        if rng is None:
            for file in files:
                yield from chunks_of(file, self._passes.chunks(file, request))
            return
        self._require_unchanged()
        parts = [(file, part) for file in files for part in file.parts()]
        order = rng.permutation(len(parts))
        for start in range(0, len(order), _OPEN_PARTS):  # long parts take turns, to mix better
            group = [parts[i] for i in order[start : start + _OPEN_PARTS]]
            for turn in zip_longest(
                *(chunks_of(file, file.read_part(p, request)) for file, p in group)
            ):
                yield from filter(None, turn)


def _on_chunk(
    task: Callable[..., T | None],
    splitter: Splitter,
    layout: Layout,
    is_held_out: bool,
    file: File,
    chunk: Chunk,
) -> Total[T]:
    split, value = splitter(file, chunk), None
    for rows in layout.rows(split.held_out if is_held_out else split.fitted):
        value = add(value, task(*rows))
    return Total(split.n_rows, value)
