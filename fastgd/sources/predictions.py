"""Predicting on tables, and on single rows, with the encoding that a model remembers."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from fastgd.arrays import Data, require_fitted_columns
from fastgd.errors import RowError, bad_value, needs_extra, scan_option
from fastgd.kernels import threads
from fastgd.sources.memory import block_of
from fastgd.tables import objects
from fastgd.tables.columns import Column, Encoding
from fastgd.tables.encoder import Encoder, as_frame
from fastgd.tables.frames import Frame
from fastgd.tables.levels import MISSING_LEVEL, UNSEEN, level_of, trimmed
from fastgd.tables.names import Name
from fastgd.tables.reading import Reading
from fastgd.tables.scan import Scan
from fastgd.targets import Target

if TYPE_CHECKING:
    import polars as pl

    from fastgd.tables.formats import Chunk, File

Scored = tuple[np.ndarray, Counter[str]]


class Predictor:
    """Gives scores, with a row for each class. `offsets` are columns.

    It counts the rows that have a gap, and the others that have an unseen level. If the fit left
    rows with gaps out, both kinds score NaN.
    """

    def __init__(
        self,
        coef: np.ndarray,
        intercept: np.ndarray,
        encoding: Encoding,
        offsets: Sequence[str],
        reading: Reading,
    ) -> None:
        self._coef, self._intercept, self._encoding = coef, intercept, encoding
        self._offsets = offsets
        self._reading = reading.also(encoding.na)
        self.counts: Counter[str] = Counter(rows=0, missing=0, unseen=0)

    @cached_property
    def _columns(self) -> list[Column]:
        features = self._encoding.with_other_levels.columns
        others = [name for name in self._offsets if name not in self._encoding.names]
        return [*features, *(Column(name, "number") for name in others)]

    @cached_property
    def _params(self) -> np.ndarray:
        return np.column_stack([self._coef, self._intercept])

    @cached_property
    def _with_other_effects(self) -> np.ndarray:
        return self._encoding.with_other_effects(self._params)

    def on_frame(self, X: Data) -> np.ndarray:
        frame, encoding, params = as_frame(X), self._encoding, self._params
        require_fitted_columns(frame.names, [*encoding.names, *self._offsets])
        is_plain = encoding.is_numbers and not (self._offsets or self._reading.na)
        if is_plain and frame.n_rows and (numbers := frame.in_place(encoding.names)) is not None:
            scores = block_of(numbers, None, None, threads.available()).scores_at(params, None)
            if math.isfinite(np.einsum("ij->", scores)):
                return scores
        try:
            return self._scores(Encoder(self._columns, self._reading), frame)[0]
        except RowError as error:
            raise ValueError(f"X,{error}") from None

    def _scores(self, encoder: Encoder, frame: Frame, n_threads: int | None = None) -> Scored:
        cells, n = encoder.read(frame), frame.n_rows
        if n == 0:
            return np.empty((len(self._params), 0)), Counter()
        X, is_unseen = encoder.encode(cells, self._encoding.with_other_levels)
        block = block_of(X, None, None, n_threads or threads.available())
        scores = block.scores_at(self._with_other_effects, None)
        if self._offsets:
            scores += [encoder.values(cells, name) for name in self._offsets]
        has_gap = np.logical_or.reduce([np.zeros(n, bool), *cells.gaps.values()])
        is_odd = has_gap if is_unseen is None else has_gap | is_unseen
        if self._encoding.missing == "drop":
            scores[:, is_odd] = np.nan
        n_missing = int(has_gap.sum())
        return scores, Counter(rows=n, missing=n_missing, unseen=int(is_odd.sum()) - n_missing)

    def on_row(self, row: Mapping[object, object]) -> np.ndarray:
        """In plain Python, as a dataframe's overhead is many times the work."""
        encoding, coef = self._encoding, self._coef
        if not (row.keys() >= {*encoding.names, *self._offsets}):
            row = {str(name): value for name, value in row.items()}
            require_fitted_columns(map(str, row), [*encoding.names, *self._offsets])
        places, values, rest, has_gap = [], [], self._intercept, False
        markers, missing_numbers = self._reading.markers, self._reading.missing_numbers
        for column, span in encoding.spans:
            value = row[column.name]
            if column.kind == "text":
                if (code := _code_of(value, column, markers)) == UNSEEN:
                    rest, has_gap = rest + column.average_effect(coef[:, span]), True
                else:
                    places.append(span.start + code)
                    values.append(1.0)
                continue
            number = self._number_of(value, column)
            if number != number or (number in missing_numbers and column.kind == "number"):
                number, has_gap = column.mean or 0.0, True
                places += [span.start + 1] * column.has_flag
                values += [1.0] * column.has_flag
            places.append(span.start)
            values.append(number)
        scores = coef[:, places] @ np.array(values) + rest
        if self._offsets:
            scores += [self._number_of(row[name], Column(name, "number")) for name in self._offsets]
        return scores[:, None] + (math.nan if has_gap and encoding.missing == "drop" else 0)

    def _number_of(self, value: object, column: Column) -> float:
        if (number := objects.as_number(value, column)) is None:
            if isinstance(value, str) and value.strip() in self._reading.markers:
                return math.nan
            (number,) = objects.as_numbers([_single(value, column)], column, self._reading)
        if math.isinf(number):
            raise bad_value(column.name, 0, number, "is infinite")
        return number

    def on_files(
        self, scan: Scan, keep: Sequence[str] = ()
    ) -> "Iterator[tuple[np.ndarray, list[pl.Series]]]":
        """For each chunk, in order: its scores, and the columns to `keep`, as they are written."""
        return self._chunks(scan, keep, lambda _, scores, columns: (scores, columns))

    def with_targets(
        self, scan: Scan, y: Data, weight: Data, target: Target
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None, int]]:
        """For each chunk, the scores, targets and weights of the rows that have all three.

        Then how many do not.
        """
        if not all(isinstance(each, str | int | None) for each in (y, weight)):
            raise ValueError("with files, y and sample_weight must be their columns")
        if y is None and self._encoding.positional is None:
            raise ValueError(f"name the column to judge by, with {scan_option('target', 'y')}")
        with needs_extra("files", "scoring files"):
            from fastgd.tables.judging import rows_to_judge
        names = [0 if y is None else y, *[weight] * (weight is not None)]
        return self._chunks(scan, names, partial(rows_to_judge, target, self._reading))

    def _chunks[T](
        self,
        scan: Scan,
        keep: Sequence[Name],
        finish: "Callable[[File, np.ndarray, list[pl.Series]], T]",
    ) -> Iterator[T]:
        with needs_extra("files", "predicting on files"):
            from fastgd.sources.passes import in_order
            from fastgd.tables.formats import Request

        files = self._open(scan, keep)
        request = Request.of(self._columns, self._reading)._replace(keep_empty_rows=True)
        encoder = Encoder(self._columns, self._reading)
        for file in files:
            n_rows, kept = 0, file.find_all(keep)
            with file.reading():
                chunks = file.read(request.keeping(kept))
                jobs = (partial(self._on_chunk, encoder, kept, file, chunk) for chunk in chunks)
                try:
                    for (scores, counts), columns in in_order(jobs, threads.available()):
                        self.counts.update(counts)
                        yield finish(file, scores, columns)
                        n_rows += counts["rows"]
                except RowError as error:
                    raise error.shifted(n_rows) from None

    def _open(self, scan: Scan, keep: Sequence[Name]) -> "list[File]":
        from fastgd.tables.libsvm import LibsvmFile
        from fastgd.tables.opening import open_files

        encoding, reading, names = self._encoding, self._reading, [c.name for c in self._columns]
        width = encoding.positional
        if width and reading.header is None and all(c.kind != "number" for c in self._columns):
            reading = replace(reading, header=False)  # a first row of text would pass for a header
        files = open_files(replace(scan, reading=reading), names)
        for file in files:
            if isinstance(file, LibsvmFile):
                if encoding.target is not None or not encoding.is_numbers or self._offsets:
                    raise ValueError(f"{file.path} has no names, but this model goes by names")
                continue
            if width is not None and not (file.is_typed and file.has_names):
                file.names = _by_position(file, width, encoding.target)
            file.require(names)
            file.find_all(keep)
        return files

    def _on_chunk(
        self, encoder: Encoder, keep: Sequence[str], file: "File", chunk: "Chunk"
    ) -> "tuple[Scored, list[pl.Series]]":
        from fastgd.tables.libsvm import LibsvmFile

        if isinstance(file, LibsvmFile):
            X, target = file.rows(chunk, self._params.shape[1] - 1)
            scores = (
                block_of(X, None, None, 1).scores_at(self._params, None) if len(target) else None
            )
            scores = np.empty((len(self._params), 0)) if scores is None else scores
            return (scores, Counter(rows=len(target))), [target] * len(keep)
        frame = file.frame(chunk)
        return self._scores(encoder, frame, 1), [frame.series(name).alias(name) for name in keep]


def _single(value: object, column: Column) -> object:
    if not isinstance(value, str) and hasattr(value, "__len__"):
        raise ValueError(
            f"a dict is one row, but {column.name!r} has several values: pass a dataframe instead"
        )
    return value


def _code_of(value: object, column: Column, markers: Sequence[str]) -> int:
    if isinstance(value, str):
        spelling = trimmed(value)
    else:
        spelling = MISSING_LEVEL if objects.is_gap(_single(value, column)) else str(value)
    if (code := column.code_of(spelling)) == UNSEEN and level_of(spelling) in markers:
        return column.code_of(MISSING_LEVEL)
    return code


def _by_position(file: "File", width: int, target: str | None) -> list[str]:
    """A file with no names holds the same columns as the fitted one, or all but the target."""
    names = [str(j) for j in range(width)]
    if len(file.names) == width - 1 and target in names:
        names.remove(target)
    if len(file.names) != len(names):
        raise ValueError(
            f"{file.path} has {len(file.names)} columns, but the model expects {width}"
        )
    return names
