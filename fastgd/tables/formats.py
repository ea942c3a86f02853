"""A file as a sequence of chunks, whatever its format."""

import lzma
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from fastgd.tables.columns import Column
from fastgd.tables.names import Header
from fastgd.tables.polars_frames import PolarsFrame
from fastgd.tables.reading import Reading

type Part = Any
"""Names a piece of a file that can be read on its own. Only its file knows what it means."""

_DAMAGE = (
    *(ValueError, EOFError, OSError, LookupError, NotImplementedError),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile, pl.exceptions.PolarsError),
)


class Request(NamedTuple):
    """The columns to load. A format may use `numbers` and `texts` to parse them faster."""

    names: Sequence[str]
    numbers: Collection[str] = ()
    texts: Collection[str] = ()
    keep_empty_rows: bool = False
    keep_markers: bool = False
    """Whether text such as NA must stay as it is written."""

    @classmethod
    def of(cls, columns: Sequence[Column], reading: Reading) -> Request:
        numbers, texts = (
            {c.name for c in columns if c.kind == kind} for kind in ("number", "text")
        )
        markers = set(reading.markers)
        has_own = any(not markers <= c.gaps_among(reading.markers) for c in columns if c.levels)
        return cls([column.name for column in columns], numbers, texts, keep_markers=has_own)

    def keeping(self, names: Sequence[str]) -> Request:
        """With those columns too, as they are written."""
        return self._replace(
            names=list(dict.fromkeys([*self.names, *names])),
            numbers=set(self.numbers).difference(names),
            texts=set(self.texts).difference(names),
            keep_markers=self.keep_markers or bool(names),
        )


class Chunk(NamedTuple):
    """Some rows of a file. `load` does the slow part, and may run on any thread."""

    place: tuple[int, int]
    size: float
    """Its share of the file, in bytes on disk."""
    load: Callable[[], Any]


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong with it."""
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{path}: {str(error).strip()}") from None


class File(Header, ABC):
    decimal: str | None = "."
    is_typed = True
    """Whether it declares which columns are text, whatever they spell."""
    spells_dates = False
    """Whether it has no type for dates."""
    plain_numbers: Collection[str] = ()
    """Columns whose first values are all plain numbers."""
    pandas_types: Mapping[str, str] | None = None
    """What pandas noted of the columns, if it wrote the file."""
    ends_in_a_total = False
    """It is known once the file has been read."""

    def __init__(self, path: Path) -> None:
        self.path, self.title = path, str(path)
        self._stamp = _, self.size, _ = _stamp(path)
        self.partition: dict[str, pl.Series] = {}
        """Columns that have one value, which the file's folder gives."""

    @property
    def stored_names(self) -> list[str]:
        return [name for name in self.names if name not in self.partition]

    def declares(self, name: str) -> bool:
        return self.is_typed or name in self.partition

    def require_unchanged(self) -> None:
        if not self.path.exists() or _stamp(self.path) != self._stamp:
            raise ValueError(
                f"{self.path} changed while it was being read: try again once it is complete"
            )

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Errors name the file. A change to it is an error, and the cause of any other."""
        try:
            with blaming(self.path):
                yield
        except ValueError:
            self.require_unchanged()
            raise
        self.require_unchanged()

    def frame(self, chunk: Chunk) -> PolarsFrame:
        frame = PolarsFrame(chunk.load(), self.decimal)
        for name, value in self.partition.items():
            frame.put(name, value.new_from_index(0, frame.n_rows))
        return frame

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
