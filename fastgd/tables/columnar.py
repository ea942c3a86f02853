"""The formats that declare their types: Parquet, Feather and `.npy`."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.lib.format import open_memmap

from fastgd.tables.formats import Chunk, File, Part, Request
from fastgd.tables.polars_frames import categories_for

if TYPE_CHECKING:
    import pyarrow as pa
    from pyarrow import parquet

CHUNK_BYTES = 2**23


def _rows_a_chunk(n_columns: int) -> int:
    return max(1024, CHUNK_BYTES // (8 * n_columns))


class _ArrowFile(File):
    def _describe(self, schema: "pa.Schema", n_rows: int) -> None:
        import pyarrow as pa

        notes = schema.pandas_metadata or {}
        self.names = schema.names
        self.hidden = [name for name in self.names if name in notes.get("index_columns", ())]
        self.pandas_types = {each["name"]: each["pandas_type"] for each in notes.get("columns", ())}
        self._strings = {f.name for f in schema if f.type in (pa.string(), pa.large_string())}
        self._row_bytes = self.size / max(1, n_rows)
        self._chunk_rows = _rows_a_chunk(len(self.names))

    def _wanted(self, request: Request) -> list[str]:
        """At least one, which tells how many rows there are."""
        return [name for name in request.names if name not in self.partition] or self.names[:1]

    def _chunks(
        self, part: int, batches: "Iterable[pa.RecordBatch]", request: Request
    ) -> Iterator[Chunk]:
        dictionaries = {name: _Dictionary(name) for name in request.texts}
        for i, batch in enumerate(batches):
            levels = {
                name: dictionary.levels(batch[name].dictionary)
                for name, dictionary in dictionaries.items()
                if name not in self.partition and hasattr(batch[name], "dictionary")
            }
            size = len(batch) * self._row_bytes
            yield Chunk((part, i), size, partial(_from_arrow, batch, levels))


class _Dictionary:
    """Each batch of a part repeats the last one's, and may add to it. Only that is hashed."""

    def __init__(self, name: str) -> None:
        self._known: pa.Array | None = None
        self._levels = pl.Series(name, [], categories_for(name))

    def levels(self, values: "pa.Array") -> pl.Series:
        n_known, name = len(self._levels), self._levels.name
        if self._known is None or not values[:n_known].equals(self._known):
            n_known = 0
        if (new := pl.Series(name, values[n_known:])).dtype != pl.String:
            return pl.Series(name, values)
        if len(new) or not n_known:
            self._levels = pl.concat(
                [self._levels[:n_known], new.cast(self._levels.dtype)], rechunk=True
            )
        self._known = values
        return self._levels


def _from_arrow(batch: "pa.RecordBatch", levels: dict[str, pl.Series]) -> pl.DataFrame:
    if not levels:
        return pl.DataFrame(batch)
    texts = [own.gather(pl.Series(batch[name].indices)) for name, own in levels.items()]
    return pl.DataFrame([*pl.DataFrame(batch.drop_columns(list(levels))).get_columns(), *texts])


class ParquetFile(_ArrowFile):
    """A part is a row group, which is streamed, as it may be larger than memory."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._open([]) as file:
            self._describe(file.schema_arrow, file.metadata.num_rows)
            self._n_groups = file.num_row_groups

    def _open(self, as_dictionaries: list[str]) -> "parquet.ParquetFile":
        from pyarrow import parquet

        # Spark's timestamps reach the year 9999, which overflows nanoseconds.
        return parquet.ParquetFile(
            self.path,
            buffer_size=2**16,
            pre_buffer=False,
            read_dictionary=as_dictionaries,
            coerce_int96_timestamp_unit="us",
        )

    def parts(self) -> list[Part]:
        return list(range(self._n_groups))

    def read_part(self, part: Part, request: Request) -> Iterator[Chunk]:
        return self._read_groups([part], request)

    def read(self, request: Request) -> Iterator[Chunk]:
        return self._read_groups(self.parts(), request)

    def _read_groups(self, groups: list[int], request: Request) -> Iterator[Chunk]:
        """It is opened once for them all, as its footer grows with their number."""
        with self._open([name for name in request.texts if name in self._strings]) as file:
            for group in groups:
                yield from self._read_group(file, group, request)

    def _read_group(
        self, file: "parquet.ParquetFile", group: int, request: Request
    ) -> Iterator[Chunk]:
        batches = file.iter_batches(self._chunk_rows, [group], self._wanted(request))
        return self._chunks(group, batches, request)


class FeatherFile(_ArrowFile):
    """A part is a record batch."""

    def __init__(self, path: Path) -> None:
        import pyarrow as pa

        super().__init__(path)
        with pa.ipc.open_file(path) as file:
            self._describe(file.schema, 0)
            self._n_batches = file.num_record_batches

    def parts(self) -> list[Part]:
        return list(range(self._n_batches))

    def read_part(self, part: Part, request: Request) -> Iterator[Chunk]:
        import pyarrow as pa

        with pa.ipc.open_file(self.path) as file:
            batch = file.get_batch(part).select(self._wanted(request))
        self._row_bytes = self.size / self._n_batches / max(1, len(batch))
        starts = range(0, len(batch), self._chunk_rows)
        return self._chunks(part, (batch.slice(at, self._chunk_rows) for at in starts), request)


class NpyFile(File):
    """Read, never mapped: touching a mapped page of a file that has shrunk kills the process."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        array = open_memmap(path, "r")  # only for its header
        self._dtype, self._start = array.dtype, array.offset
        self._by_columns = not array.flags.c_contiguous
        self.has_names = array.dtype.names is not None
        if array.ndim != 2 - self.has_names:
            raise ValueError(f"it holds an array of shape {array.shape}, not a table")
        self.names = list(array.dtype.names or map(str, range(array.shape[1])))
        self._n_rows, self._row_bytes = len(array), array[:1].nbytes
        self._chunk_rows = _rows_a_chunk(len(self.names))

    def parts(self) -> list[Part]:
        return list(range(0, self._n_rows, self._chunk_rows))

    def read_part(self, part: Part, request: Request) -> Iterator[Chunk]:
        rows = slice(part, min(part + self._chunk_rows, self._n_rows))
        yield Chunk((part, 0), (rows.stop - part) * self._row_bytes, partial(self._load, rows))

    def _load(self, rows: slice) -> pl.DataFrame:
        n_runs = len(self.stored_names) if self._by_columns else 1
        width = self._row_bytes // n_runs
        runs = np.empty((n_runs, (rows.stop - rows.start) * width), np.uint8)
        with self.path.open("rb") as file:
            for j, run in enumerate(runs):
                file.seek(self._start + (j * self._n_rows + rows.start) * width)
                if file.readinto(run) < len(run):
                    raise ValueError("it is cut short")
        shape = (rows.stop - rows.start, -1)[: 2 - self.has_names]
        array = runs.ravel().view(self._dtype).reshape(shape, order="F" if n_runs > 1 else "C")
        values = np.asfortranarray(array, self._dtype.newbyteorder("="))
        return pl.from_numpy(values, self.stored_names, orient="row")
