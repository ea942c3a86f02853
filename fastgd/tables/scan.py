"""`scan`: naming a table, and choosing its columns."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import get_args

from fastgd.arrays import Data, frame_library, is_dask
from fastgd.tables.columns import Missing
from fastgd.tables.names import Header, Name
from fastgd.tables.paths import Paths, find_files
from fastgd.tables.reading import Reading


@dataclass(frozen=True, eq=False)
class Scan:
    """Files, or else a frame, to fit or to predict on. Nothing is read until then."""

    paths: Sequence[Path] = ()
    frame: Data = None
    target: Name | None = None
    features: Sequence[Name] | None = None
    drop: Sequence[Name] = ()
    text: Sequence[Name] = ()
    missing: Missing = "fill"
    reading: Reading = Reading()  # noqa: RUF009  (it is frozen)
    scheduler: str | None = None

    @property
    def identity(self) -> dict[str, object]:
        """Of files. It changes if the options or any file do."""
        files = "".join(
            f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}\n" for path in self.paths
        )
        digest, options = hashlib.sha256(os.fsencode(files)).hexdigest(), asdict(self)
        del options["frame"]
        return options | {"paths": digest, "scheduler": self.scheduler is not None}

    def choose_features(
        self, headers: Sequence[Header], special: Sequence[str]
    ) -> tuple[list[str], dict[str, str]]:
        """Given the columns that have other uses. Also those left out unasked, with the reasons."""
        first, left_out = headers[0], {}
        if len(set(special)) < len(special):
            raise ValueError(
                f"{max(special, key=special.count)!r} can be only one of the target, an offset, "
                "the weight and the folds"
            )
        dropped = set(first.find_all(self.drop))
        if self.features is None:
            asked = set(first.find_all(self.text))
            dropped |= {*special, *(name for name in first.hidden if name not in asked)}
            left_out = {name: "it has no name" for name in first.unnamed if name not in dropped}
            names = first.names
            for other in headers[1:]:  # the model must not depend on which file comes first
                unused = {*other.unnamed, *other.hidden, *dropped}
                first.require([name for name in other.names if name not in unused])
        else:
            names = list(dict.fromkeys(first.find_all(self.features)))
            if clash := set(names) & set(special):
                raise ValueError(
                    f"{clash.pop()!r} cannot be a feature, as it is the target, an offset, the "
                    "weight or the folds"
                )
        names = [name for name in names if name not in dropped and name not in left_out]
        for header in headers[1:]:
            header.require([*names, *special])
        return names, left_out


def is_frame(X: object) -> bool:
    return frame_library(X) is not None or (is_dask(X) and hasattr(type(X), "columns"))


def is_files(X: object) -> bool:
    return isinstance(X, Scan) and X.frame is None


def scan(
    paths: Paths | Data,
    target: Name | None = None,
    *,
    features: Sequence[Name] | None = None,
    drop: Sequence[Name] = (),
    text: Sequence[Name] = (),
    missing: Missing = "fill",
    na: Sequence[str | float] = (),
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    date_format: str | None = None,
    first_year: int | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    scheduler: str | None = None,
) -> Scan:
    """A table, for `solve` or `Fit.predict`. Files are streamed.

    Columns are given by name, or by position from 0. Options left as None are worked out.

    Args:
        paths: a file, a glob or a folder, or a list of them; or a pandas, polars, Arrow or Dask
            frame.
        target: the column to predict. It is not needed for `Fit.predict`, or for LIBSVM files.
        features: the columns to use; by default, all others.
        drop: columns to leave out.
        text: columns to take as levels, although they look like numbers, dates or identifiers.
        missing: "fill" gives a gap in text a level, and a gap in numbers the mean and a flag.
            "drop" leaves such rows out.
        na: more markers of a missing value.
        separator: the character between values. A space means any run of spaces and tabs.
        decimal: "." or ",".
        header: whether the first row names the columns.
        date_format: how days are written, such as "%d/%m/%Y". A time may follow them.
        first_year: the earliest that a two-digit year can mean.
        encoding: the text encoding, if it is not UTF-8, Latin-1, or UTF-16 with its mark.
        sheet: the name of the sheet to read from a workbook.
        scheduler: the address of a Dask scheduler, whose workers are to read the files.
    """
    if missing not in get_args(Missing):
        raise ValueError(f"missing must be 'fill' or 'drop'; got {missing!r}")
    markers = tuple(str(marker).strip() for marker in _several(na))
    reading = Reading(markers, separator, decimal, header, date_format, encoding, first_year, sheet)
    chosen = None if features is None else _several(features)
    columns = target, chosen, _several(drop), _several(text)
    if not is_frame(paths):
        return Scan(find_files(paths), None, *columns, missing, reading, scheduler)
    if reading != Reading(markers) or scheduler is not None:
        raise ValueError(
            "a frame declares its own types, so it takes only target, features, drop, text, "
            "missing and na"
        )
    return Scan((), paths, *columns, missing, reading)


def _several[Value: str | float](values: Value | Sequence[Value]) -> tuple[Value, ...]:
    return (values,) if isinstance(values, str | int | float) else tuple(values)
