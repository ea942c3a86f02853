"""How the user wants a table read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

# Text that stands for a missing value, unless the table declares that it is text.
MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?")


@dataclass(frozen=True)
class Reading:
    """Whatever is None is worked out from each file."""

    na: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    date_format: str | None = None
    encoding: str | None = None
    first_year: int | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ','; got {self.decimal!r}")
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise ValueError(f"separator must be a single character; got {self.separator!r}")
        if self.first_year is not None and self.first_year not in range(1000, 9900):
            raise ValueError(f"first_year must be a year, such as 1950; got {self.first_year!r}")

    def also(self, markers: Sequence[str]) -> Reading:
        return replace(self, na=(*self.na, *markers)) if markers else self

    @property
    def markers(self) -> list[str]:
        return [*MISSING, *self.na]

    @property
    def missing_numbers(self) -> list[float]:
        """Markers such as -99.9 match by value, also once they have been rounded to float32."""
        numbers = []
        for marker in self.na:
            with suppress(ValueError), np.errstate(over="ignore"):
                number = float(marker.replace(",", "."))
                numbers += [
                    number,
                    float(single) if np.isfinite(single := np.float32(number)) else number,
                ]
        return numbers
