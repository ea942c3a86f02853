"""Keeping what was made of each chunk of some files, so that many passes parse them only once."""

import mmap
import pickle
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple, NoReturn

from fastgd.tables.formats import Chunk, File

_MOST_OF_FREE_SPACE = 0.5
_ALIGNMENT = 64  # of each array, for vector loads


class _Record(NamedTuple):
    chunk: Chunk
    start: int
    sizes: list[int]
    """Of each array, and then of the pickle that holds them."""


class Spool[T]:
    """A temporary file that has no name, so not even a crash leaves it behind.

    It only saves time: chunks that do not fit are made again.
    """

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        self._room = shutil.disk_usage(tempfile.gettempdir()).free * _MOST_OF_FREE_SPACE
        self._records: dict[File, dict[tuple[int, int], _Record]] = {}
        self._end = 0

    def close(self) -> None:
        self._file.close()

    def chunks(self, file: File, n_chunks: int | None) -> Iterator[Chunk] | None:
        """If it has all of them, so that the file need not be touched."""
        records = self._records.get(file, {})
        if len(records) != n_chunks:
            return None
        return (records[place].chunk for place in sorted(records))

    def get(self, make: Callable[[File, Chunk], T], file: File, chunk: Chunk) -> T:
        if record := self._records.setdefault(file, {}).get(chunk.place):
            return self._read(record)
        self._write(file, chunk, made := make(file, chunk))
        return made

    def _write(self, file: File, chunk: Chunk, made: T) -> None:
        arrays: list[pickle.PickleBuffer] = []
        skeleton = pickle.dumps(made, 5, buffer_callback=arrays.append)
        parts = [*(array.raw() for array in arrays), memoryview(skeleton)]
        sizes = [part.nbytes for part in parts]
        with self._lock:
            start = _rounded_up(self._end, mmap.ALLOCATIONGRANULARITY)
            if (end := start + _offsets(sizes)[-1]) > self._room:
                return
            try:
                for part, offset in zip(parts, _offsets(sizes), strict=False):
                    self._file.seek(start + offset)
                    self._file.write(part)
                self._file.flush()
            except OSError:
                self._room = 0
                return
            bare = chunk._replace(load=_never)  # its own would hold on to the text
            self._records[file][chunk.place], self._end = _Record(bare, start, sizes), end

    def _read(self, record: _Record) -> T:
        """Mapped afresh each time, so that pages already read do not stay resident."""
        offsets = _offsets(record.sizes)
        size, file = offsets[-2] + record.sizes[-1], self._file.fileno()
        data = memoryview(mmap.mmap(file, size, offset=record.start, access=mmap.ACCESS_READ))
        *arrays, skeleton = (
            data[at : at + n] for at, n in zip(offsets, record.sizes, strict=False)
        )
        return pickle.loads(skeleton, buffers=arrays)


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _offsets(sizes: list[int]) -> list[int]:
    return [0, *accumulate(_rounded_up(size, _ALIGNMENT) for size in sizes)]


def _never() -> NoReturn:
    raise AssertionError("a spooled chunk is never parsed")
