"""Which rows of a table are fitted, and which are held out or left out."""

import sys
from typing import NamedTuple

import numpy as np

from fastgd.tables.columns import Encoding
from fastgd.tables.encoder import Cells
from fastgd.tables.reading import Reading


class Beside(NamedTuple):
    """What rows have beside their features. Rows are along the first axis."""

    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None
    folds: np.ndarray | None = None

    def of(self, rows: np.ndarray | None) -> Beside:
        return self if rows is None else Beside(*(a if a is None else a[rows] for a in self))  # type: ignore[arg-type]


class Parsed(NamedTuple):
    """A frame, or a chunk of a file."""

    cells: Cells
    beside: Beside
    gaps: dict[str, np.ndarray]
    """In what is beside the features."""
    is_held: np.ndarray | None

    @property
    def n_rows(self) -> int:
        return len(self.beside.y)

    def missing(self, encoding: Encoding, in_all_rows: bool = False) -> dict[str, int]:
        """Each column's gaps. Those to fill count only in the rows that are used."""
        gaps = self._own_gaps(encoding)
        if self.gaps and encoding.missing == "fill" and not in_all_rows:
            used = ~np.logical_or.reduce(list(self.gaps.values()))
            gaps = {name: rows & used for name, rows in gaps.items()}
        counts = {name: int(np.count_nonzero(rows)) for name, rows in (gaps | self.gaps).items()}
        return {name: count for name, count in counts.items() if count}

    def _own_gaps(self, encoding: Encoding) -> dict[str, np.ndarray]:
        gaps = self.cells.gaps
        return {name: gaps[name] for name in encoding.names if name in gaps} if gaps else {}

    def rows(self, encoding: Encoding) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Flags for those to fit, or None for all; and for those held out, or None for none."""
        gaps = list(self.gaps.values())
        if encoding.missing == "drop":
            gaps += self._own_gaps(encoding).values()
        used = ~np.logical_or.reduce(gaps) if gaps else None
        if self.is_held is None:
            return used, None
        used = np.ones(self.n_rows, bool) if used is None else used
        return used & ~self.is_held, used & self.is_held


def gaps_in(values: np.ndarray, reading: Reading) -> np.ndarray:
    """Of numbers or labels that were given beside a table."""
    if values.dtype.kind in "fiub":
        is_gap = np.isnan(values) if values.dtype.kind == "f" else np.zeros(values.shape, bool)
        return is_gap | np.isin(values, markers) if (markers := reading.missing_numbers) else is_gap
    if values.dtype.kind in "Mm":
        return np.isnat(values)
    pandas = sys.modules.get("pandas")  # only it has gaps other than None
    is_gap = pandas.isna(values) if pandas else np.equal(values, np.array(None))
    if values.dtype.kind in "OU":
        there = np.where(is_gap, "", values) if is_gap.any() else values
        is_gap = np.logical_or.reduce([there == marker for marker in ("", *reading.na)])
    return is_gap
