"""How the user wants files read."""

from dataclasses import dataclass

# Text that stands for a missing value in any column.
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

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ','; got {self.decimal!r}")
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise ValueError(f"separator must be a single character; got {self.separator!r}")

    @property
    def markers(self) -> list[str]:
        return [*MISSING, *self.na]

    @property
    def missing_numbers(self) -> list[float]:
        """Markers such as -200 match by value, so also as -200.0."""
        numbers = []
        for marker in self.na:
            try:
                numbers.append(float(marker.replace(",", ".")))
            except ValueError:
                continue
        return numbers
