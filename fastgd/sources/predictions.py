"""Predicting on rows as files and frames hold them, with the encoding that a model remembers."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from fastgd.arrays import Data, select_columns
from fastgd.errors import RowError
from fastgd.forks import require_live_polars
from fastgd.kernels import threads
from fastgd.sources.passes import in_order
from fastgd.storage import Json
from fastgd.tables.columns import Column, read_block
from fastgd.tables.formats import Chunk, File, ParquetFile, Request
from fastgd.tables.paths import reading_from, require_columns
from fastgd.tables.reading import Reading
from fastgd.tables.scan import Scan


class Predictor:
    """A row with a missing value or an unseen level scores NaN, and both kinds are counted.

    `offsets` are columns. `finish` turns scores, with a row for each class, into what is wanted.
    """

    def __init__(
        self,
        params: np.ndarray,
        encoding: dict[str, Json] | None,
        names: Sequence[str] | None,
        offsets: Sequence[str],
        finish: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self._params, self._finish, d = params, finish, params.shape[1] - 1
        plain = [{"name": str(name), "kind": "number"} for name in names or range(d)]
        self._encoding = encoding or {
            "columns": plain,
            "na": [],
            "target": None,
            "positional": None if names else d,
        }
        self._columns = [Column(**fields) for fields in self._encoding["columns"]]
        self._offsets = [Column(name, "number") for name in offsets]
        self._names = list(dict.fromkeys(c.name for c in self._columns + self._offsets))
        self.counts: Counter[str] = Counter(rows=0, missing=0, unseen=0)

    def on_frame(self, frame: Data) -> np.ndarray:
        require_live_polars()
        names = self._names
        chosen = select_columns(frame, names)
        frame = pl.DataFrame([pl.Series(str(label), chosen[label]) for label in chosen.columns])
        try:
            return self._finish(self._scores(frame, Reading(tuple(self._encoding["na"])), ".")[0])
        except RowError as error:
            raise ValueError(f"X,{error}") from None

    def on_files(self, scan: Scan) -> Iterator[np.ndarray]:
        """The predictions for each chunk, in order."""
        names, width = self._names, self._encoding["positional"]
        reading = replace(scan.reading, na=(*scan.reading.na, *self._encoding["na"]))
        if width and reading.header is None and all(c.kind != "number" for c in self._columns):
            reading = replace(reading, header=False)  # a first row of text would pass for a header
        request = Request(
            names, {c.name for c in self._columns if c.kind == "number"}, keep_empty_rows=True
        )
        files = replace(scan, reading=reading).open(names)
        for file in files:
            if width is not None and not isinstance(file, ParquetFile):
                self._name_by_position(file, width)
            require_columns(file, names)
        for file in files:
            n_rows = 0
            with reading_from(file):
                jobs = (
                    partial(self._on_chunk, file, chunk, reading) for chunk in file.read(request)
                )
                try:
                    for scores, counts in in_order(jobs, threads.available()):
                        n_rows += counts["rows"]
                        self.counts.update(counts)
                        yield self._finish(scores)
                except RowError as error:
                    raise error.shifted(n_rows) from None

    def _name_by_position(self, file: File, width: int) -> None:
        """A file with no names holds the same columns as the fitted one, or all but the target."""
        names = [str(j) for j in range(width)]
        if len(file.names) == width - 1 and self._encoding["target"] in names:
            names.remove(self._encoding["target"])
        if len(file.names) != len(names):
            raise ValueError(
                f"{file.path} has {len(file.names)} columns, but the model expects {width}"
            )
        file.names = names

    def _on_chunk(
        self, file: File, chunk: Chunk, reading: Reading
    ) -> tuple[np.ndarray, dict[str, int]]:
        return self._scores(chunk.load(), reading, file.decimal)

    def _scores(
        self, frame: pl.DataFrame, reading: Reading, decimal: str | None
    ) -> tuple[np.ndarray, dict[str, int]]:
        block, _ = read_block(frame, self._columns, reading, decimal)
        scores, place = np.repeat(self._params[:, -1:], len(block), axis=1), 0
        for column, values in zip(self._columns, block.T, strict=True):
            coef = self._params[:, place : place + len(column.feature_names)]
            if column.kind == "text":
                effects = np.pad(coef, ((0, 0), (0, 1)), constant_values=np.nan)
                scores += effects[:, np.nan_to_num(values, nan=-1).astype(np.intp)]
            else:
                scores += coef * values
            place += coef.shape[1]
        if self._offsets:
            offsets, _ = read_block(frame, self._offsets, reading, decimal)
            scores, block = scores + offsets.T, np.hstack([block, offsets])
        empty = np.isnan(scores).any(axis=0)
        n_missing = int(np.isnan(block[empty]).any(axis=1).sum())
        return scores, {
            "rows": len(block),
            "missing": n_missing,
            "unseen": int(empty.sum()) - n_missing,
        }
