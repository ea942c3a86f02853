"""Which columns of a file make X, y and the weights, and which rows are fitted."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgd.tables import values
from fastgd.tables.columns import Column, expand, read_block
from fastgd.tables.formats import Chunk, File, Request
from fastgd.tables.reading import Reading

_EXPANDED_VALUES = 2**22

Rows = tuple[np.ndarray, np.ndarray, np.ndarray | None]


class Split(NamedTuple):
    """A chunk's complete rows, as numbers; and its counts of all rows and of missing values."""

    fitted: np.ndarray
    held_out: np.ndarray
    n_rows: int
    missing: dict[str, int]


@dataclass(frozen=True)
class Layout:
    """`special` is the target, then any weight."""

    features: Sequence[Column]
    special: Sequence[Column]
    reading: Reading
    held_out_share: float
    seed: int

    @property
    def columns(self) -> list[Column]:
        return [*self.features, *self.special]

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for column in self.features for name in column.feature_names)

    @property
    def request(self) -> Request:
        numbers = {column.name for column in self.columns if column.kind == "number"}
        return Request([column.name for column in self.columns], numbers)

    def split(self, file: File, chunk: Chunk) -> Split:
        frame = chunk.load()
        block, is_complete = read_block(frame, self.columns, self.reading, file.decimal)
        counts, used, held = {}, np.ones(len(block), bool), block[:0]
        if len(self.special) > 1 and (negative := block[:, -1] < 0).any():
            raise values.bad_value(
                frame[self.special[1].name], int(negative.argmax()), "is a negative weight"
            )
        for j in (
            () if is_complete else np.flatnonzero(np.isnan(np.einsum("ij->j", block))).tolist()
        ):
            missing = np.isnan(block[:, j])
            counts[self.columns[j].name] = int(missing.sum())
            used &= ~missing
        if self.held_out_share:
            rng = np.random.default_rng(
                [self.seed, zlib.crc32(file.path.name.encode()), *chunk.place]
            )
            is_held = used & (rng.random(len(block)) < self.held_out_share)
            held, used = block[is_held], used & ~is_held
        fitted = block if used.all() else block.T.compress(used, axis=1).T
        return Split(fitted, held, len(block), counts)

    def rows(self, block: np.ndarray) -> Iterator[Rows]:
        """X, y and the weights, in pieces that stay small however many levels there are."""
        d, length = len(self.features), max(1024, _EXPANDED_VALUES // len(self.feature_names))
        for start in range(0, len(block), length):
            piece = block[start : start + length]
            yield (
                expand(piece, self.features),
                piece[:, d],
                piece[:, -1] if len(self.special) > 1 else None,
            )
