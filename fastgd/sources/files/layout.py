"""Which columns of a file make X, y and the weights, and which rows are fitted."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fastgd.sources.files import values
from fastgd.sources.files.columns import Column, expand, read_block
from fastgd.sources.files.formats import Chunk, File, Request
from fastgd.sources.files.options import Reading
from fastgd.sources.tally import Tally, chunk_moments

_EXPANDED_VALUES = 2**22

Rows = tuple[np.ndarray, np.ndarray, np.ndarray | None]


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

    def split(self, file: File, chunk: Chunk) -> tuple[np.ndarray, np.ndarray, Tally]:
        """A chunk's complete rows, as blocks to fit and to hold out, and its counts."""
        frame = chunk.load()
        block, is_complete = read_block(frame, self.columns, self.reading, file.decimal)
        tally, used, held = Tally(len(block)), np.ones(len(block), bool), block[:0]
        if len(self.special) > 1 and (negative := block[:, -1] < 0).any():
            raise values.bad_value(
                frame[self.special[1].name], int(negative.argmax()), "is a negative weight"
            )
        for j in (
            () if is_complete else np.flatnonzero(np.isnan(np.einsum("ij->j", block))).tolist()
        ):
            missing = np.isnan(block[:, j])
            tally.missing[self.columns[j].name] = int(missing.sum())
            used &= ~missing
        for j, column in enumerate(self.features):
            if column.kind == "text":
                used &= block[:, j] >= 0
        if self.held_out_share:
            rng = np.random.default_rng(
                [self.seed, zlib.crc32(file.path.name.encode()), *chunk.place]
            )
            is_held = used & (rng.random(len(block)) < self.held_out_share)
            held, used = block[is_held], used & ~is_held
        fitted = block if used.all() else block.T.compress(used, axis=1).T
        tally.n_fitted, tally.n_held_out = len(fitted), len(held)
        return fitted, held, tally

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

    def tally(self, n_threads: int, file: File, chunk: Chunk) -> Tally:
        fitted, held, tally = self.split(file, chunk)
        for rows in self.rows(fitted):
            tally += Tally(fitted=chunk_moments(*rows, n_threads))
        for rows in self.rows(held):
            tally += Tally(held_out=chunk_moments(*rows, n_threads))
        return tally
