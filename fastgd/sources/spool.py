"""Keeping the rows of files as numbers, so that many passes parse them only once."""

import mmap
import shutil
import tempfile
import threading
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np

from fastgd.tables.formats import Chunk, File, Request
from fastgd.tables.layout import Layout, Split

_MOST_OF_FREE_SPACE = 0.5


class _Record(NamedTuple):
    chunk: Chunk
    start: int
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    rest: Split
    """Without its rows."""


class Spool:
    """A temporary file that has no name, so not even a crash leaves it behind.

    It only saves time: chunks that do not fit are parsed again.
    """

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        self._room = shutil.disk_usage(tempfile.gettempdir()).free * _MOST_OF_FREE_SPACE
        self.clear()

    def clear(self) -> None:
        """For when the layout changes."""
        self._records: dict[File, dict[tuple[int, int], _Record]] = {}
        self._n_chunks: dict[File, int] = {}
        self._end = 0

    def close(self) -> None:
        self._file.close()

    def chunks(self, file: File, request: Request) -> Iterator[Chunk]:
        """As `file.read`. If they are all here, the file is not touched."""
        records = self._records.get(file, {})
        if len(records) == self._n_chunks.get(file):
            yield from (records[place].chunk for place in sorted(records))
            return
        count = 0
        for count, chunk in enumerate(file.read(request), 1):  # noqa: B007
            yield chunk
        self._n_chunks[file] = count

    def split(self, layout: Layout, file: File, chunk: Chunk) -> Split:
        if record := self._records.setdefault(file, {}).get(chunk.place):
            return self._read(record)
        self._write(file, chunk, split := layout.split(file, chunk))
        return split

    def _write(self, file: File, chunk: Chunk, split: Split) -> None:
        columns = [np.ascontiguousarray(rows.T) for rows in split[:2]]
        rest = split._replace(fitted=np.empty(0), held_out=np.empty(0))
        with self._lock:
            start = -(-self._end // mmap.ALLOCATIONGRANULARITY) * mmap.ALLOCATIONGRANULARITY
            if (end := start + sum(each.nbytes for each in columns)) > self._room:
                return
            try:
                self._file.seek(start)
                self._file.writelines(each.ravel().data for each in columns)
                self._file.flush()
            except OSError:
                self._room = 0
                return
            bare = chunk._replace(load=_never)  # its own would hold on to the text
            self._records[file][chunk.place] = _Record(
                bare, start, (columns[0].shape, columns[1].shape), rest
            )
            self._end = end

    def _read(self, record: _Record) -> Split:
        """Mapped afresh each time, so that pages already read do not stay resident."""
        (width, n_fitted), (_, n_held_out) = record.shapes
        values = np.empty(0)
        if size := 8 * width * (n_fitted + n_held_out):
            options = {"access": mmap.ACCESS_READ, "offset": record.start}
            values = np.frombuffer(mmap.mmap(self._file.fileno(), size, **options))
        fitted, held_out = np.split(values, [width * n_fitted])
        return record.rest._replace(
            fitted=fitted.reshape(width, n_fitted).T, held_out=held_out.reshape(width, n_held_out).T
        )


def _never() -> NoReturn:
    raise AssertionError("a spooled chunk is never parsed")
