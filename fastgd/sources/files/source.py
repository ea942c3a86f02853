"""Files as a source. Batch descent needs only their moments; the other methods stream the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from fastgd.sources.dense import Dense
from fastgd.sources.files.formats import Chunk, File
from fastgd.sources.files.layout import Layout, Rows
from fastgd.sources.files.passes import in_order
from fastgd.sources.sampling import Sampler
from fastgd.sources.summary import Summary
from fastgd.sources.table import Table
from fastgd.sources.tally import Tally

BUFFER_VALUES = 12 * 2**20
_OPEN_PARTS = 2  # an open row group of Parquet holds some tens of MB


class FileSource(Summary):
    """Made by `survey`."""

    def __init__(
        self,
        files: Sequence[File],
        layout: Layout,
        tally: Tally,
        left_out: dict[str, str],
        n_threads: int,
    ) -> None:
        assert tally.fitted is not None
        super().__init__(tally.fitted, tally.n_fitted)
        self.layout = layout
        self.held_out = Summary(tally.held_out, tally.n_held_out) if tally.held_out else None
        self._files, self._n_threads = files, n_threads
        self._mean_weight = tally.fitted.weight / tally.n_fitted
        self._whole: Table | None = None
        self.encoding: dict[str, Any] = {
            "columns": [asdict(column) for column in layout.features],
            "na": list(layout.reading.na),
            "target": layout.special[0].name,
            "positional": None if files[0].has_names else len(files[0].names),
        }
        self.report: dict[str, Any] = {
            "rows": tally.n_fitted,
            "rows_held_out": tally.n_held_out,
            "rows_left_out": tally.n_rows - tally.n_fitted - tally.n_held_out,
            "missing": tally.missing,
            "columns_left_out": left_out,
            "one_hot": {c.name: len(c.levels) for c in layout.features if c.kind == "text"},
            "dates": [column.name for column in layout.features if column.kind == "date"],
            "target_variance": float(self.target_spread().variance[0]),
        }

    def largest_row(self) -> float:
        return max(table.largest_row() for table in self._buffers(None, 1))

    def stretches(
        self, sampler: Sampler, epoch: int, batch_size: int
    ) -> Iterator[tuple[Table, np.ndarray]]:
        if self.n_rows * (self.n_columns + 2) <= BUFFER_VALUES:
            self._whole = self._whole or next(self._buffers(None, self.n_rows))
            yield from self._whole.stretches(sampler, epoch, batch_size)
            return
        rng = np.random.default_rng([sampler.seed, epoch])
        for table in self._buffers(None if sampler.sampling == "cyclic" else rng, batch_size):
            yield from table.stretches(sampler, int(rng.integers(2**62)), batch_size)

    def _buffers(self, rng: np.random.Generator | None, batch_size: int) -> Iterator[Table]:
        """Tables of whole batches. Each overwrites the last."""
        # Equal sizes, so that the last is not a sliver of a few blocks.
        n_buffers = -(-self.n_rows * (self.n_columns + 2) // BUFFER_VALUES)
        size = min(self.n_rows, -(-self.n_rows // (n_buffers * batch_size)) * batch_size)
        X, Y, weights = np.empty((size, self.n_columns)), np.empty((1, size)), np.empty(size)
        filled, n_seen = 0, 0
        for new_X, new_y, new_weights in self._rows(rng):
            start = 0
            while count := min(size - filled, len(new_y) - start):
                here, there = slice(filled, filled + count), slice(start, start + count)
                X[here], Y[0, here] = new_X[there], new_y[there]
                if new_weights is not None:
                    weights[here] = new_weights[there] / self._mean_weight
                start, filled, n_seen = there.stop, here.stop, n_seen + count
                if filled == size or n_seen == self.n_rows:
                    yield Dense(
                        X[:filled],
                        Y[:, :filled],
                        None if new_weights is None else weights[:filled],
                        self._n_threads,
                    )
                    filled = 0
        if n_seen != self.n_rows:
            raise ValueError("the files changed while they were being read")

    def _rows(self, rng: np.random.Generator | None) -> Iterator[Rows]:
        jobs = (partial(self.layout.split, file, chunk) for file, chunk in self._chunks(rng))
        for fitted, _, _ in in_order(jobs, self._n_threads):
            yield from self.layout.rows(fitted)

    def _chunks(self, rng: np.random.Generator | None) -> Iterator[tuple[File, Chunk]]:
        request = self.layout.request
        if rng is None:
            yield from ((file, chunk) for file in self._files for chunk in file.read(request))
            return
        parts = [(file, part) for file in self._files for part in file.parts()]
        order = rng.permutation(len(parts))
        for start in range(0, len(order), _OPEN_PARTS):  # long parts take turns, to mix better
            group = [parts[i] for i in order[start : start + _OPEN_PARTS]]
            for chunks in zip_longest(*(file.read_part(part, request) for file, part in group)):
                yield from ((file, c) for (file, _), c in zip(group, chunks, strict=True) if c)
