"""A matrix of numbers and levels, in which a row costs its columns and not their levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class CodedMatrix:
    """It stands for the X that has a column of zeros and ones for each level."""

    numbers: np.ndarray
    """Finite float64 values, in Fortran order."""
    codes: np.ndarray
    """`codes[j, row]` is the column of X that is 1 for text column j, as an int32."""
    places: np.ndarray
    """The numbers' columns in X."""
    groups: Sequence[slice]
    """Each text column's columns in X."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), len(self.places) + int(sum(g.stop - g.start for g in self.groups))

    def __getitem__(self, rows: np.ndarray | slice) -> CodedMatrix:
        rows = np.arange(len(self.numbers))[rows] if isinstance(rows, slice) else rows
        numbers, codes = (each.take(rows, axis=1) for each in (self.numbers.T, self.codes))
        return replace(self, numbers=numbers.T, codes=codes)

    def followed_by(self, others: Sequence[CodedMatrix]) -> CodedMatrix:
        """With their rows after its own."""
        numbers = np.concatenate([each.numbers.T for each in (self, *others)], axis=1)
        codes = np.concatenate([each.codes for each in (self, *others)], axis=1)
        return replace(self, numbers=np.ascontiguousarray(numbers).T, codes=codes)

    def tocsr(self) -> "csr_array":
        """Every number is stored, so that a timestamp can be centred in place."""
        from scipy.sparse import csr_array

        (n, p), firsts = self.numbers.shape, [*self.places, *(g.start for g in self.groups)]
        width, rank = len(firsts), np.argsort(np.argsort(firsts))
        kind = np.int32 if n * width < 2**31 else np.int64
        data, indices = np.ones((n, width)), np.empty((n, width), kind)
        data[:, rank[:p]], indices[:, rank[:p]] = self.numbers, self.places
        indices[:, rank[p:]] = self.codes.T
        starts = np.arange(n + 1, dtype=kind) * width
        return csr_array((data.ravel(), indices.ravel(), starts), self.shape)

    def toarray(self) -> np.ndarray:
        X = np.zeros(self.shape)
        X[:, self.places] = self.numbers
        X[np.arange(len(X)), self.codes] = 1
        return X
