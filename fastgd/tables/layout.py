"""Which columns of a file make X, y, the offsets and the weights, and which rows are fitted."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from fastgd.tables import values
from fastgd.tables.columns import Column, expand, read_block
from fastgd.tables.formats import Chunk, File, Request
from fastgd.tables.reading import Reading
from fastgd.targets import MAX_CLASSES, Label, Target, labels_in

_EXPANDED_VALUES = 2**22


class Rows(NamedTuple):
    """`offset` has a row for each score."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None


class Split(NamedTuple):
    """A chunk's complete rows, as numbers; and its counts of all rows and of missing values."""

    fitted: np.ndarray
    held_out: np.ndarray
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
        return [self.target, *self.offsets, *filter(None, [self.weight])]


def _key(label: Label) -> float:
    """A number that stands for a label in any chunk, before all the classes are known."""
    if not isinstance(label, str):
        return float(label)
    return float(int.from_bytes(hashlib.sha256(label.encode()).digest()[:6], "big"))


@dataclass(frozen=True)
class Layout:
    features: Sequence[Column]
    special: Special
    target: Target
    reading: Reading
    held_out_share: float
    seed: int

    @property
    def columns(self) -> list[Column]:
        return [*self.features, *self.special.columns]

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for column in self.features for name in column.feature_names)

    @property
    def request(self) -> Request:
        numbers = {column.name for column in self.columns if column.kind == "number"}
        return Request([column.name for column in self.columns], numbers)

    def split(self, file: File, chunk: Chunk) -> Split:
        frame, columns, d = chunk.load(), self.columns, len(self.features)
        keyed, labels_by_key = self._with_keys(frame)
        columns[d] = Column(columns[d].name, "number")
        block, is_complete = read_block(keyed, columns, self.reading, file.decimal)
        counts, used, held = {}, np.ones(len(block), bool), block[:0]
        if (weight := self.special.weight) and (negative := block[:, -1] < 0).any():
            raise values.bad_value(
                frame[weight.name], int(negative.argmax()), "is a negative weight"
            )
        for j in (
            () if is_complete else np.flatnonzero(np.isnan(np.einsum("ij->j", block))).tolist()
        ):
            missing = np.isnan(block[:, j])
            counts[columns[j].name] = int(missing.sum())
            used &= ~missing
        labels: set[Label] = set()
        if self.target.needs_classes:
            labels = {labels_by_key.get(key, key) for key in labels_in(block[:, d][used])}
        elif not self.target.loss.is_squared:
            self._check_targets(frame[columns[d].name], block[:, d], used)
        if self.held_out_share:
            rng = np.random.default_rng(
                [self.seed, zlib.crc32(file.path.name.encode()), *chunk.place]
            )
            is_held = used & (rng.random(len(block)) < self.held_out_share)
            held, used = block[is_held], used & ~is_held
        fitted = block if used.all() else block.T.compress(used, axis=1).T
        return Split(fitted, held, len(block), counts, labels)

    def _with_keys(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, dict[Label, Label]]:
        """With numbers in place of text labels; and the label for each such number."""
        column = frame[self.special.target.name]
        if self.special.target.kind != "text":
            is_truth = self.target.needs_classes and values.holds_truths(column, self.reading)
            return frame, {0: False, 1: True} if is_truth else {}
        text = values.as_text(column, self.reading)
        if len(labels := text.drop_nulls().unique()) > MAX_CLASSES:
            self.target.with_labels(labels.head(MAX_CLASSES + 1).to_list())
        keys = [_key(label) for label in labels]
        numbers = text.replace_strict(labels, keys, default=None, return_dtype=pl.Float64)
        return frame.with_columns(numbers), dict(zip(keys, labels, strict=True))

    def _check_targets(self, column: pl.Series, y: np.ndarray, used: np.ndarray) -> None:
        loss, classes = self.target.loss, self.target.classes
        if classes is None or self.target.takes_shares:
            is_good, complaint = loss.allows(y), f"is out of range: it must be {loss.domain}"
        else:
            is_good = np.isin(y, [_key(label) for label in classes.tolist()])
            complaint = "is not one of the fitted classes"
        if (is_bad := used & ~is_good).any():
            raise values.bad_value(column, int(is_bad.argmax()), complaint)

    def rows(self, block: np.ndarray) -> Iterator[Rows]:
        """In pieces that stay small however many levels there are."""
        d, length = len(self.features), max(1024, _EXPANDED_VALUES // len(self.feature_names))
        for start in range(0, len(block), length):
            piece, n_offsets = block[start : start + length], len(self.special.offsets)
            y, offset = self._codes(piece[:, d]), None
            if n_offsets and self.target.loss.is_squared:
                y = y - piece[:, d + 1]
            elif n_offsets:
                offset = np.ascontiguousarray(piece[:, d + 1 : d + 1 + n_offsets].T)
            weights = piece[:, -1] if self.special.weight else None
            yield Rows(expand(piece, self.features), y, weights, offset)

    def _codes(self, y: np.ndarray) -> np.ndarray:
        if (classes := self.target.classes) is None or self.target.takes_shares:
            return y
        order = np.argsort(keys := np.array([_key(label) for label in classes.tolist()]))
        if len(keys) == 2:
            return (y == keys[1]).astype(np.float64)
        return order.astype(np.float64)[np.searchsorted(keys[order], y)]
