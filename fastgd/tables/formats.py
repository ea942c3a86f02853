"""Files as sequences of chunks. Parquet and `.npy` are here, and delimited text in `delimited`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from numpy.lib.format import open_memmap

if TYPE_CHECKING:
    from pyarrow import parquet

CHUNK_BYTES = 2**23

Part: TypeAlias = Any
"""Names a piece of a file that can be read on its own. Only its file knows what it means."""


class Request(NamedTuple):
    """The columns to load, and those of them that are known to be numbers."""

    names: Sequence[str]
    numbers: Collection[str] = ()
    keep_empty_rows: bool = False


class Chunk(NamedTuple):
    """Some rows of a file. `load` does the slow part, and may run on any thread."""

    place: tuple[int, int]
    size: float
    """Its share of the file, in bytes on disk."""
    load: Callable[[], pl.DataFrame]


class File(ABC):
    """A table with named columns. Without names of their own, they are named by position."""

    names: list[str]
    has_names = True
    unnamed: Sequence[str] = ()
    decimal: str | None = "."

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp = _, self.size, _ = _stamp(path)

    def require_unchanged(self) -> None:
        if not self.path.exists() or _stamp(self.path) != self._stamp:
            raise ValueError(
                f"{self.path} changed while it was being read: try again once it is complete"
            )

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Wrap reading. A change is also the cause of whatever else has gone wrong."""
        try:
            yield
        except ValueError:
            self.require_unchanged()
            raise
        self.require_unchanged()

    @abstractmethod
    def parts(self) -> list[Part]:
        """In order."""

    @abstractmethod
    def read_part(self, part: Part, request: Request) -> Iterator[Chunk]: ...

    def read(self, request: Request) -> Iterator[Chunk]:
        for part in self.parts():
            yield from self.read_part(part, request)


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _chunk_rows(n_columns: int) -> int:
    return max(1024, CHUNK_BYTES // (8 * n_columns))


class ParquetFile(File):
    """A part is a row group, which is streamed, as it may be larger than memory."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._open() as file:
            index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            self.names, self._n_groups = file.schema_arrow.names, file.num_row_groups
            self._row_bytes = self.size / max(1, file.metadata.num_rows)
        self.unnamed = [name for name in self.names if name in index and name.startswith("__index")]

    def _open(self) -> "parquet.ParquetFile":
        from pyarrow import parquet

        return parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False)

    def parts(self) -> list[Part]:
        return list(range(self._n_groups))

    def read_part(self, part: Part, request: Request) -> Iterator[Chunk]:
        with self._open() as file:
            yield from self._read_group(file, part, request)

    def read(self, request: Request) -> Iterator[Chunk]:
        with self._open() as file:  # once, as its footer grows with the number of row groups
            for group in self.parts():
                yield from self._read_group(file, group, request)

    def _read_group(
        self, file: "parquet.ParquetFile", group: int, request: Request
    ) -> Iterator[Chunk]:
        batches = file.iter_batches(_chunk_rows(len(self.names)), [group], list(request.names))
        for i, batch in enumerate(batches):
            yield Chunk((group, i), len(batch) * self._row_bytes, partial(pl.DataFrame, batch))


class NpyFile(File):
    """Mapped afresh for each chunk, so that pages already read do not stay resident."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        array = open_memmap(path, "r")
        self.has_names = array.dtype.names is not None
        if array.ndim != 2 - self.has_names:
            raise ValueError(f"it holds an array of shape {array.shape}, not a table")
        self.names = list(array.dtype.names or map(str, range(array.shape[1])))
        self._n_rows, self._row_bytes = len(array), array[:1].nbytes

    def parts(self) -> list[Part]:
        return list(range(0, self._n_rows, _chunk_rows(len(self.names))))

    def read_part(self, part: Part, request: Request) -> Iterator[Chunk]:
        rows = slice(part, min(part + _chunk_rows(len(self.names)), self._n_rows))
        yield Chunk((part, 0), (rows.stop - part) * self._row_bytes, partial(self._load, rows))

    def _load(self, rows: slice) -> pl.DataFrame:
        array = open_memmap(self.path, "r")[rows]
        return pl.from_numpy(
            np.array(array, array.dtype.newbyteorder("="), order="F"), self.names, orient="row"
        )
