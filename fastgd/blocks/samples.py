"""Choosing some of a block's rows to stand for all of them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgd.arrays import Matrix, is_sparse
from fastgd.blocks.moments import Spread
from fastgd.coded import CodedMatrix

_ROWS_A_FLAG = 400  # with which a flag's coefficient is known about as well as a sample needs
_FLAG_ROUNDING = 1e-6  # of its variance, which for zeros and ones follows from the mean


class Piece(NamedTuple):
    """Some rows. In all but X, they lie along the last axis."""

    X: Matrix | None
    Y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None
    folds: np.ndarray | None = None


@dataclass
class Sample:
    pieces: list[Piece]

    def __add__(self, other: Sample) -> Sample:
        return Sample(self.pieces + other.pieces)

    @property
    def n_rows(self) -> int:
        return sum(piece.Y.shape[1] for piece in self.pieces)

    def take_first(self, n_rows: int) -> Piece:
        """Remove that many rows, or all that there are, and return them."""
        taken = Sample([])
        while self.pieces and (room := n_rows - taken.n_rows):
            taken.pieces.append(piece := self.pieces.pop(0))
            if piece.Y.shape[1] > room:
                taken.pieces[-1] = _cut(piece, slice(room))
                self.pieces.insert(0, _cut(piece, slice(room, None)))
        return taken.joined()

    def joined(self) -> Piece:
        if len(self.pieces) == 1:
            return self.pieces[0]
        Xs, Ys, *optional = zip(*self.pieces, strict=True)
        rest = (None if each[0] is None else np.concatenate(each, -1) for each in optional)
        if is_sparse(Xs[0]):
            from scipy.sparse import vstack

            X = vstack(Xs, format="csr")
        elif isinstance(Xs[0], CodedMatrix):
            X = Xs[0].followed_by(Xs[1:])
        else:
            X = None if Xs[0] is None else np.concatenate(Xs)
        return Piece(X, np.concatenate(Ys, -1), *rest)


def _cut(piece: Piece, rows: slice) -> Piece:
    X, Y, *optional = piece
    rest = (None if each is None else each[..., rows] for each in optional)
    return Piece(None if X is None else X[rows], Y[:, rows], *rest)


class RareFlags(NamedTuple):
    """Columns of zeros and ones that a plain sample would miss, and their rows' chances."""

    columns: np.ndarray
    chances: np.ndarray

    @classmethod
    def among(cls, columns: Spread, n_rows: int, share: float) -> RareFlags | None:
        """They at most double the sample."""
        mean, variance = columns.mean, columns.variance
        is_flag = np.abs(variance - mean * (1 - mean)) < _FLAG_ROUNDING * variance
        rare = np.flatnonzero(is_flag & (mean * n_rows * share < _ROWS_A_FLAG))
        if share >= 1 or not len(rare):
            return None
        wanted = min(_ROWS_A_FLAG, n_rows * share / len(rare))
        return cls(rare, np.minimum(1, wanted / (mean[rare] * n_rows)))


def evenly_spread(n_rows: int, weights: np.ndarray | None, share: float) -> np.ndarray:
    """One row from each of some equal runs of those that have weight; at least one, if any has."""
    counted = None if weights is None else np.flatnonzero(weights)
    n = n_rows if counted is None else len(counted)
    size = min(n, math.ceil(share * n))
    starts = np.arange(size + 1) * n // max(size, 1)
    rows = starts[:-1] + _scrambled(starts[:-1]) % (starts[1:] - starts[:-1])
    return rows if counted is None else counted[rows]


def by_chance(
    flags: Matrix, flag_chances: np.ndarray, weights: np.ndarray | None, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Rows, each drawn by the greatest of its flags' chances and the share; and those chances."""
    chances, (rows, columns) = np.full(flags.shape[0], share), flags.nonzero()
    np.maximum.at(chances, rows, flag_chances[columns])
    is_drawn = np.random.default_rng(0).random(len(chances)) < chances
    rows = np.flatnonzero(is_drawn if weights is None else is_drawn & (weights > 0))
    return rows, chances[rows]


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    """As good as random for picking rows, and far quicker than seeding a generator."""
    mixed = (numbers + 1) * 0x1E3779B97F4A7C15
    return ((mixed ^ mixed >> 29) * 0x3F58476D1CE4E5B9) >> 33
