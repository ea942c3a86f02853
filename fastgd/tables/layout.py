"""Which columns of a file make X, y, the offsets and the weights."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from fastgd.arrays import Matrix
from fastgd.blocks.samples import Piece
from fastgd.errors import bad_value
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

    @property
    def columns(self) -> list[Column]:
        """As they are read: labels have been turned into numbers."""
        return [Column(self.target.name, "number"), *self.offsets, *filter(None, [self.weight])]


def _key(label: Label) -> float:
    """A number that stands for a label in any chunk, before all the classes are known."""
    if not isinstance(label, str):
        return float(label)
    return float(int.from_bytes(hashlib.sha256(label.encode()).digest()[:6], "big"))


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
    held_out_encoding: Encoding | None = None
    """If it is not that of the fitted rows."""

    @property
    def n_features(self) -> int:
        return self.encoding.n_features

    @property
    def row_values(self) -> int:
        return self.encoding.row_values

    def parse(self, file: File, chunk: Chunk) -> tuple[Parsed, Labels]:
        """The slow step, which does not depend on the encoding."""
        frame, (_, offsets, weight) = file.frame(chunk), self.special
        labels = self._put_keys(frame, file)
        cells = self.encoder.read(frame)
        y, *rest = (self.encoder.values(cells, column.name) for column in self.special.columns)
        if weight and (is_negative := rest[-1] < 0).any():
            row = int(is_negative.argmax())
            raise bad_value(weight.name, row, float(rest[-1][row]), "is a negative weight")
        offset = np.array(rest[: len(offsets)]).T if offsets else None
        names = (column.name for column in self.special.columns)
        gaps = {name: cells.gaps[name] for name in names if name in cells.gaps}
        beside = Beside(y, rest[-1] if weight else None, offset)
        return Parsed(cells, beside, gaps, self._held(file, chunk, len(y))), labels

    def _held(self, file: File, chunk: Chunk, n_rows: int) -> np.ndarray | None:
        if not self.held_out_share:
            return None
        # Each folder of a partitioned table may have a file of the same name.
        name = "".join([*(str(each[0]) for each in file.partition.values()), file.path.name])
        rng = np.random.default_rng([self.seed, zlib.crc32(name.encode()), *chunk.place])
        return rng.random(n_rows) < self.held_out_share

    def _put_keys(self, frame: PolarsFrame, file: File) -> Labels:
        """Put numbers in place of text labels."""
        column = frame.series(name := self.special.target.name)
        if self.special.target.kind != "text":
            is_truth = self.target.needs_classes and values.holds_truths(column)
            return {0: False, 1: True} if is_truth else {}
        reading = self.reading
        text = values.as_text(column, ["", *reading.na] if file.is_typed else reading.markers)
        if len(labels := text.drop_nulls().unique()) > MAX_CLASSES:
            self.target.with_labels(labels.head(MAX_CLASSES + 1).to_list())
        keys = [_key(label) for label in labels]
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
            is_good = np.isin(y, [_key(label) for label in classes.tolist()])
            complaint = "is not one of the fitted classes"
        if (is_bad := ~is_good if used is None else used & ~is_good).any():
            value = float(y[row := int(is_bad.argmax())])
            raise bad_value(self.special.target.name, row, labels.get(value, value), complaint)

    def piece(self, X: Matrix, beside: Beside) -> Piece:
        """As blocks hold rows."""
        y, weights, offset = self._codes(beside.y), *beside[1:]
        if offset is not None and self.target.loss.is_squared:
            y, offset = y - offset[:, 0], None
        return X, y[None], weights, None if offset is None else np.ascontiguousarray(offset.T)

    def _codes(self, y: np.ndarray) -> np.ndarray:
        if (classes := self.target.classes) is None or self.target.takes_shares:
            return y
        order = np.argsort(keys := np.array([_key(label) for label in classes.tolist()]))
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
        return Parsed(cells, Beside(y, None, None), {}, self._held(file, chunk, len(y))), {}

    def _matrix(self, parsed: Parsed, encoding: Encoding, rows: np.ndarray | None) -> Matrix:
        X = parsed.cells.numbers
        return with_width(X if rows is None else X[rows], self.width)
