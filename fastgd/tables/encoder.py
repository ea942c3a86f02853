"""The one way from a frame, or a chunk of a file, to X.

It takes two steps, as a table's levels and means are only known once all of it has been read.
`read` gives cells, which are plain arrays. `encode` turns those into X.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastgd.arrays import Data, Matrix, frame_library, read_only
from fastgd.coded import CodedMatrix
from fastgd.errors import bad_value, needs_extra, scan_option
from fastgd.kernels.finite import all_finite
from fastgd.tables.columns import Column, Encoding
from fastgd.tables.frames import Frame
from fastgd.tables.levels import UNSEEN, Vocabulary, look_up
from fastgd.tables.reading import Reading

_FEW_VALUES = 2**15  # for which a kernel is not worth loading


class UnforeseenGap(Exception):
    """A number is missing, and its column's mean is not yet known."""


class Cells(NamedTuple):
    numbers: np.ndarray
    """A column for each that is not text, with NaN for gaps."""
    spellings: np.ndarray
    """A row for each text column, of numbers in its vocabulary."""
    gaps: dict[str, np.ndarray]
    """Which rows are missing, for the columns in which any are."""
    new_levels: dict[str, set[str]]


def as_frame(X: Data) -> Frame:
    if (library := frame_library(X)) == "pandas":
        from fastgd.tables.pandas_frames import PandasFrame

        return PandasFrame(X)
    with needs_extra("files", "reading an Arrow table"):
        import polars as pl

        from fastgd.tables.polars_frames import PolarsFrame

    if library == "pyarrow":
        index = (X.schema.pandas_metadata or {}).get("index_columns", ())
        frame = PolarsFrame(pl.DataFrame(X))
        frame.hidden = [name for name in frame.names if name in index]
        return frame
    return PolarsFrame(X.collect() if isinstance(X, pl.LazyFrame) else X)


class Encoder:
    """Where types are declared, only the user's own markers mean a gap in text."""

    def __init__(self, columns: Sequence[Column], reading: Reading, is_typed: bool = False) -> None:
        markers = reading.na if is_typed else reading.markers
        self._numeric, self._reading = [c for c in columns if c.kind != "text"], reading
        self._vocabularies = {
            c.name: Vocabulary(c.gaps_among(markers)) for c in columns if c.kind == "text"
        }
        self._places = {c.name: j for j, c in enumerate(self._numeric)}
        self._places |= {name: j for j, name in enumerate(self._vocabularies)}

    def values(self, cells: Cells, name: str) -> np.ndarray:
        """Of a column that is not text."""
        return cells.numbers[:, self._places[name]]

    def read(self, frame: Frame) -> Cells:
        numbers, gaps = self._without_markers(frame.numbers(self._numeric, self._reading)), {}
        flat = read_only(numbers.ravel("K"))
        if not (np.isfinite(flat).all() if flat.size < _FEW_VALUES else all_finite(flat)):
            gaps = self._gaps_in(numbers)
        spellings, new_levels = np.empty((len(self._vocabularies), frame.n_rows), np.int32), {}
        for out, (name, vocabulary) in zip(spellings, self._vocabularies.items(), strict=True):
            new_levels[name] = frame.number_levels(name, vocabulary, out)
            if not out.all():
                gaps[name] = out == 0
        return Cells(numbers, spellings, gaps, new_levels)

    def _without_markers(self, numbers: np.ndarray) -> np.ndarray:
        if not (markers := self._reading.missing_numbers):
            return numbers
        is_marked = np.isin(numbers, markers) & [c.kind == "number" for c in self._numeric]
        return np.where(is_marked.T, np.nan, numbers.T).copy().T

    def _gaps_in(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        gaps = {}
        with np.errstate(all="ignore"):
            suspects = np.flatnonzero(~np.isfinite(np.einsum("ij->j", numbers)))
        for j in suspects.tolist():
            name, values = self._numeric[j].name, numbers[:, j]
            if (is_infinite := np.isinf(values)).any():
                value = float(values[row := int(is_infinite.argmax())])
                advice = f"Correct it, or count it as missing with {scan_option('na', str(value))}"
                raise bad_value(name, row, value, f"is infinite. {advice}")
            if (is_gap := np.isnan(values)).any():
                gaps[name] = is_gap
        return gaps

    def encode(
        self, cells: Cells, encoding: Encoding, rows: np.ndarray | None = None
    ) -> tuple[Matrix, np.ndarray | None]:
        """X, for the flagged `rows` or else all; and which of them have a level that it lacks.

        Such a row gets the column's last level.
        """
        numbers = self._filled(cells, encoding, rows)
        if not encoding.texts:
            return numbers, None
        codes, is_unseen = np.empty((len(encoding.texts), len(numbers)), np.int32), None
        for out, (column, span) in zip(codes, encoding.texts, strict=True):
            own = cells.spellings[self._places[column.name]]
            table = self._vocabularies[column.name].table(column, column.code_of)
            look_up(table, own if rows is None else own[rows], out)
            if len(out) and out.min() == UNSEEN:
                is_unseen = (out == UNSEEN) if is_unseen is None else is_unseen | (out == UNSEEN)
                out[out == UNSEEN] = column.n_features - 1
            out += span.start
        groups = [span for _, span in encoding.texts]
        return CodedMatrix(numbers, codes, encoding.number_places, groups), is_unseen

    def _filled(self, cells: Cells, encoding: Encoding, rows: np.ndarray | None) -> np.ndarray:
        """The numbers, each followed by any flag."""
        columns = [column for column in encoding.columns if column.kind != "text"]
        if rows is None and not any(
            c.has_flag or c.name in cells.gaps or self._places[c.name] != j
            for j, c in enumerate(columns)
        ):
            return cells.numbers[:, : len(columns)]
        n_rows = len(cells.numbers) if rows is None else np.count_nonzero(rows)
        numbers, place = np.empty((encoding.n_numbers, n_rows)), 0
        for column in columns:
            own, values = numbers[place], self.values(cells, column.name)
            own[:] = values if rows is None else values[rows]
            is_gap = np.isnan(own) if column.name in cells.gaps else np.zeros(1, bool)
            if is_gap.any():
                if column.mean is None and encoding.missing == "fill":
                    raise UnforeseenGap
                np.copyto(own, column.mean or 0.0, where=is_gap)
            numbers[place + 1 : place + column.n_features] = is_gap
            place += column.n_features
        return numbers.T
