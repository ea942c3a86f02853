"""What the encoder asks of a dataframe, whichever library made it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from fastgd.arrays import Data
from fastgd.errors import scan_option
from fastgd.scattered import ScatteredMatrix
from fastgd.tables.columns import Column
from fastgd.tables.levels import Vocabulary
from fastgd.tables.names import Header
from fastgd.tables.reading import Reading


class Frame(Header, ABC):
    title = "X"
    n_rows: int

    @abstractmethod
    def declared(self, names: Sequence[str], reading: Reading) -> list[Column]:
        """What those columns are, by their types."""

    @abstractmethod
    def in_place(self, names: Sequence[str]) -> np.ndarray | ScatteredMatrix | None:
        """Those columns as floats, with no copy if possible. None unless they all hold numbers."""

    @abstractmethod
    def numbers(self, columns: Sequence[Column], reading: Reading) -> np.ndarray:
        """As float64 in Fortran order, with NaN for gaps. Dates are days since 1970."""

    @abstractmethod
    def number_levels(self, name: str, vocabulary: Vocabulary, out: np.ndarray) -> set[str]:
        """Fill `out` with each row's number in the vocabulary. Returns the levels new to it."""

    @abstractmethod
    def series(self, name: str) -> Data: ...


def unreadable(name: str, kind: object) -> ValueError:
    return ValueError(
        f"column {name!r} holds {kind}: leave it out with {scan_option('drop', name)}"
    )
