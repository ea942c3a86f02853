"""Files as a source. They are read again for each pass, unless their rows fit in one buffer."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cached_property, partial
from itertools import zip_longest

import numpy as np

from fastgd.blocks import coded
from fastgd.blocks.base import Block
from fastgd.blocks.moments import MAX_MOMENT_ORDER, Moments
from fastgd.blocks.samples import Piece, Sample
from fastgd.folds import ByFold
from fastgd.sources.base import BATCH_ONLY, Source
from fastgd.sources.memory import MemorySource, block_of, on_rows
from fastgd.sources.passes import Gather, Passes, in_order
from fastgd.sources.sampling import Sampler
from fastgd.tables.formats import Chunk, File
from fastgd.tables.layout import Layout, Split

BUFFER_VALUES = 2**23
_OPEN_PARTS = 2  # an open row group of Parquet holds some tens of MB
_WIDE = 256  # features, from which arithmetic costs more than reading


def share_threads(passes: Passes, layout: Layout) -> tuple[int, int]:
    """How many threads read chunks, and how many work on each."""
    n_threads = passes.access.n_threads
    if passes.cluster is None and rows_to_gather(layout):
        return n_threads, n_threads
    is_wide = layout.encoding.n_numbers >= _WIDE and passes.cluster is None
    return (1, n_threads) if is_wide else (n_threads, 1)


def rows_to_gather(layout: Layout) -> int:
    """With many levels, a result is larger than a chunk, so each must come from many chunks."""
    d, row_values = layout.n_features, layout.row_values
    result_values = d * d if d <= MAX_MOMENT_ORDER else d
    if d < _WIDE or d == row_values or result_values < BUFFER_VALUES // 64:
        return 0
    enough = (8 if d <= MAX_MOMENT_ORDER else 4) * result_values
    return min(enough, BUFFER_VALUES * 3 // 4) // (row_values + 2)


class FileSource(Source):
    """The rows to fit or, if `is_held_out`, the others."""

    @classmethod
    def open(
        cls,
        passes: Passes,
        layout: Layout,
        n_rows: int,
        known: Moments | float,
        is_held_out: bool = False,
        by_fold: ByFold[Moments] | None = None,
    ) -> Source:
        """`known` is at least their weight. Rows that fit in memory go there, if needed."""
        weight = known.weight if isinstance(known, Moments) else known
        source = cls(passes, layout, n_rows, weight, is_held_out)
        if isinstance(known, Moments):
            source.know(known, by_fold)
        if (source.moments is None or layout.has_folds) and source._is_small and not is_held_out:
            return _Loaded(source)
        return source

    def __init__(
        self, passes: Passes, layout: Layout, n_rows: int, weight: float, is_held_out: bool
    ) -> None:
        encoding = layout.held_out_encoding if is_held_out else None
        super().__init__(n_rows, encoding.n_features if encoding else layout.n_features)
        self._passes, self._layout, self._is_held_out = passes, layout, is_held_out
        self.n_values, self.n_threads = n_rows * layout.row_values, passes.access.n_threads
        if self.is_sparse:
            texts = max(len(layout.encoding.texts), layout.row_values - layout.encoding.n_numbers)
            shape = n_rows, self.n_columns, layout.encoding.n_numbers, texts
            self.moments_cost = coded.moments_cost(*shape)
        self.mean_weight = weight / n_rows if layout.special.weight else None
        self._n_buffers = -(-n_rows * (layout.row_values + 2) // BUFFER_VALUES)
        self._is_small = self._n_buffers == 1 and passes.cluster is None

    @cached_property
    def _in_memory(self) -> MemorySource:
        (block,) = self._buffers(None, self.n_rows)
        return MemorySource(block)

    def reduce[T](self, task: Callable[[Block], T]) -> T:
        if self._is_small:
            return self._in_memory.reduce(task)
        passes, layout = self._passes, self._layout
        n_readers, n_threads = share_threads(passes, layout)
        on_piece = partial(on_rows, task, self.mean_weight, n_threads)
        work = Gather(
            rows_to_gather(layout), partial(_on_chunks, on_piece, layout, self._is_held_out)
        )
        identity = pickle.dumps((task, self._is_held_out)) if passes.access.journal else b""
        name = hashlib.sha256(identity).hexdigest()
        value = passes.run_on_splits(name, layout, work, n_readers).value
        assert value is not None
        return deepcopy(value) if identity else value  # the journal keeps it, and callers change it

    def epoch(
        self, sampler: Sampler, epoch: int, batch_size: int
    ) -> Iterator[tuple[Block, np.ndarray]]:
        if self._passes.cluster is not None:
            raise ValueError(BATCH_ONLY)
        if self._is_small:
            yield from self._in_memory.epoch(sampler, epoch, batch_size)
            return
        rng = np.random.default_rng([sampler.seed, epoch])
        self._passes.access.progress.begin_pass()
        for block in self._buffers(None if sampler.sampling == "cyclic" else rng, batch_size):
            yield from MemorySource(block).epoch(sampler, int(rng.integers(2**62)), batch_size)

    def close(self) -> None:
        self._passes.close()
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        for file in self._passes.files:
            file.require_unchanged()

    def _buffers(self, rng: np.random.Generator | None, batch_size: int) -> Iterator[Block]:
        """Blocks of whole batches. Equal sizes leave no sliver."""
        size = min(self.n_rows, -(-self.n_rows // (self._n_buffers * batch_size)) * batch_size)
        waiting, n_seen, passes = Sample([]), 0, self._passes
        for piece in self._pieces(rng):
            waiting.pieces.append(piece)
            n_seen += piece.Y.shape[1]
            while waiting.n_rows >= size or (waiting.n_rows and n_seen == self.n_rows):
                X, Y, weights, offset, folds = waiting.take_first(size)
                assert X is not None
                weights = None if weights is None else weights / self.mean_weight
                yield block_of(X, Y, weights, self.n_threads, offset, folds)
            passes.access.progress.read(
                passes.megabytes * n_seen // self.n_rows, passes.megabytes, n_seen
            )
        self._require_unchanged()
        if n_seen != self.n_rows:
            raise ValueError("the files changed while they were being read")

    def _pieces(self, rng: np.random.Generator | None) -> Iterator[Piece]:
        split = self._passes.splitter(self._layout)

        def read(file: File, chunk: Chunk) -> Piece:
            with file.reading():
                return _piece(self._layout, self._is_held_out, split(file, chunk))

        jobs = (partial(read, file, chunk) for file, chunk in self._chunks(rng))
        return in_order(jobs, self.n_threads)

    def _chunks(self, rng: np.random.Generator | None) -> Iterator[tuple[File, Chunk]]:
        def chunks_of(file: File, chunks: Iterator[Chunk]) -> Iterator[tuple[File, Chunk]]:
            with file.reading():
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


class _Loaded(MemorySource):
    """The files stay open, for any rows that are held out."""

    def __init__(self, files: FileSource) -> None:
        files._passes.access.progress.begin_pass()
        super().__init__(files._in_memory.block)
        self._files, self.mean_weight = files, files.mean_weight
        if files._layout.n_folds:  # they are drawn again, as they would be for a frame
            self.block.folds = None

    def close(self) -> None:
        self._files.close()


def _piece(layout: Layout, is_held_out: bool, split: Split) -> Piece:
    rows = split.held_out if is_held_out else split.fitted
    assert rows is not None
    return layout.piece(*rows)


def _on_chunks[T](
    task: Callable[..., T | None], layout: Layout, is_held_out: bool, splits: list[Split]
) -> T | None:
    return task(Sample([_piece(layout, is_held_out, split) for split in splits]).joined())
