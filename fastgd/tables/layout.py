"""Which columns of a file make X, y, the offsets and the weights."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from fastgd.arrays import Matrix
from fastgd.blocks.samples import Piece
from fastgd.errors import bad_value
from fastgd.folds import drawn, key_of, require_few
from fastgd.tables import values
from fastgd.tables.columns import Column, Encoding
from fastgd.tables.encoder import Cells, Encoder
from fastgd.tables.formats import Chunk, File, Request
from fastgd.tables.libsvm import with_width
from fastgd.tables.polars_frames import PolarsFrame
from fastgd.tables.reading import Reading
from fastgd.tables.rows import Beside, Parsed
from fastgd.targets import MAX_CLASSES, Label, Target, labels_in

Labels = dict[Label, Label]
"""The label for each number that stands for one."""


class Split(NamedTuple):
    """A chunk's rows, encoded; and its counts of all rows and of missing values."""

    fitted: tuple[Matrix, Beside]
    held_out: tuple[Matrix, Beside] | None
    n_rows: int
    missing: dict[str, int]
    labels: set[Label]
    """Of the target, while its classes are not known."""


class Special(NamedTuple):
    """The columns that are not features."""

    target: Column
    offsets: Sequence[Column]
    weight: Column | None
    folds: Column | None = None

    @property
    def columns(self) -> list[Column]:
        """As they are read: labels have been turned into numbers."""
        columns = filter(None, [self.target, *self.offsets, self.weight, self.folds])
        return [Column(each.name, "number") if each.kind == "text" else each for each in columns]


@dataclass(frozen=True)
class Layout:
    encoder: Encoder
    request: Request
    encoding: Encoding
    special: Special
    reading: Reading
    target: Target
    held_out_share: float
    seed: int
    n_folds: int
    """How many to draw."""
    held_out_encoding: Encoding | None = None
    """If it is not that of the fitted rows."""

    @property
    def n_features(self) -> int:
        return self.encoding.n_features

    @property
    def row_values(self) -> int:
        return self.encoding.row_values

    @property
    def has_folds(self) -> bool:
        return bool(self.n_folds or self.special.folds)

    def parse(self, file: File, chunk: Chunk) -> tuple[Parsed, Labels]:
        """The slow step, which does not depend on the encoding."""
        frame, (_, offsets, weight, fold) = file.frame(chunk), self.special
        labels = self._labels(frame, file)
        if fold and fold.kind == "text":
            self._put_keys(frame, file, fold.name, require_few)
        cells = self.encoder.read(frame)
        y, *rest = (self.encoder.values(cells, column.name) for column in self.special.columns)
        folds = rest.pop() if fold else self._drawn(file, chunk, len(y))
        if weight and (is_negative := rest[-1] < 0).any():
            row = int(is_negative.argmax())
            raise bad_value(weight.name, row, float(rest[-1][row]), "is a negative weight")
        offset = np.array(rest[: len(offsets)]).T if offsets else None
        names = (column.name for column in self.special.columns)
        gaps = {name: cells.gaps[name] for name in names if name in cells.gaps}
        beside = Beside(y, rest[-1] if weight else None, offset, folds)
        return Parsed(cells, beside, gaps, self._held(file, chunk, len(y))), labels

    def _seed_for(self, file: File, chunk: Chunk) -> list[int]:
        # Each folder of a partitioned table may have a file of the same name.
        name = "".join([*(str(each[0]) for each in file.partition.values()), file.path.name])
        return [self.seed, zlib.crc32(name.encode()), *chunk.place]

    def _held(self, file: File, chunk: Chunk, n_rows: int) -> np.ndarray | None:
        if not self.held_out_share:
            return None
        rng = np.random.default_rng(self._seed_for(file, chunk))
        return rng.random(n_rows) < self.held_out_share

    def _drawn(self, file: File, chunk: Chunk, n_rows: int) -> np.ndarray | None:
        return drawn(n_rows, self.n_folds, self._seed_for(file, chunk)) if self.n_folds else None

    def _labels(self, frame: PolarsFrame, file: File) -> Labels:
        """The target's. Text is replaced by keys."""
        if (target := self.special.target).kind != "text":
            is_truth = self.target.needs_classes and values.holds_truths(frame.series(target.name))
            return {0: False, 1: True} if is_truth else {}
        return self._put_keys(frame, file, target.name, self.target.with_labels)

    def _put_keys(
        self, frame: PolarsFrame, file: File, name: str, refuse: Callable[[list[str]], object]
    ) -> Labels:
        """Put numbers in place of a column's text. `refuse` raises if it has too many labels."""
        markers = ["", *self.reading.na] if file.is_typed else self.reading.markers
        text = values.as_text(frame.series(name), markers)
        if len(labels := text.drop_nulls().unique()) > MAX_CLASSES:
            refuse(labels.head(MAX_CLASSES + 1).to_list())
        keys = [key_of(label) for label in labels]
        frame.put(name, text.replace_strict(labels, keys, default=None, return_dtype=pl.Float64))
        return dict(zip(keys, labels, strict=True))

    def split(self, parsed: Parsed, labels_by_key: Labels) -> Split:
        (fitted, held), y = parsed.rows(self.encoding), parsed.beside.y
        used = fitted if held is None or fitted is None else fitted | held
        labels: set[Label] = set()
        if self.target.needs_classes:
            keys = labels_in(y if used is None else y[used])
            labels = {labels_by_key.get(key, key) for key in keys}
        elif not self.target.loss.is_squared:
            self._check_targets(y, used, labels_by_key)
        own, held_out = (
            (self._matrix(parsed, self.encoding, fitted), parsed.beside.of(fitted)),
            None,
        )
        if held is not None:
            X = self._matrix(parsed, self.held_out_encoding or self.encoding, held)
            held_out = X, parsed.beside.of(held)
        return Split(own, held_out, len(y), parsed.missing(self.encoding), labels)

    def _matrix(self, parsed: Parsed, encoding: Encoding, rows: np.ndarray | None) -> Matrix:
        return self.encoder.encode(parsed.cells, encoding, rows)[0]

    def _check_targets(self, y: np.ndarray, used: np.ndarray | None, labels: Labels) -> None:
        loss, classes = self.target.loss, self.target.classes
        if classes is None or self.target.takes_shares:
            is_good, complaint = loss.allows(y), f"is out of range: it must be {loss.domain}"
        else:
            is_good = np.isin(y, [key_of(label) for label in classes.tolist()])
            complaint = "is not one of the fitted classes"
        if (is_bad := ~is_good if used is None else used & ~is_good).any():
            value = float(y[row := int(is_bad.argmax())])
            raise bad_value(self.special.target.name, row, labels.get(value, value), complaint)

    def piece(self, X: Matrix, beside: Beside) -> Piece:
        """As blocks hold rows."""
        y, weights, offset, folds = self._codes(beside.y), *beside[1:]
        if offset is not None and self.target.loss.is_squared:
            y, offset = y - offset[:, 0], None
        offset = None if offset is None else np.ascontiguousarray(offset.T)
        return Piece(X, y[None], weights, offset, folds)

    def _codes(self, y: np.ndarray) -> np.ndarray:
        if (classes := self.target.classes) is None or self.target.takes_shares:
            return y
        order = np.argsort(keys := np.array([key_of(label) for label in classes.tolist()]))
        if len(keys) == 2:
            return (y == keys[1]).astype(np.float64)
        return order.astype(np.float64)[np.searchsorted(keys[order], y)]


@dataclass(frozen=True)
class SparseLayout(Layout):
    """For LIBSVM files. Their cells are a sparse matrix, which needs no encoding."""

    width: int = 0
    mean_entries: int = 0

    @property
    def n_features(self) -> int:
        return self.width

    @property
    def row_values(self) -> int:
        return self.mean_entries

    def parse(self, file: File, chunk: Chunk) -> tuple[Parsed, Labels]:
        X, y = chunk.load()
        cells = Cells(X, np.empty((0, len(y))), {}, {})
        beside = Beside(y, None, None, self._drawn(file, chunk, len(y)))
        return Parsed(cells, beside, {}, self._held(file, chunk, len(y))), {}

    def _matrix(self, parsed: Parsed, encoding: Encoding, rows: np.ndarray | None) -> Matrix:
        X = parsed.cells.numbers
        return with_width(X if rows is None else X[rows], self.width)
