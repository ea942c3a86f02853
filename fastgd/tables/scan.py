"""`scan`: naming files, and choosing their columns."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from fastgd.blocks.moments import MAX_MOMENT_ORDER
from fastgd.forks import require_live_polars
from fastgd.tables.columns import Column, interpretations
from fastgd.tables.formats import File, Request
from fastgd.tables.layout import Special
from fastgd.tables.paths import (
    Paths,
    find_column,
    find_columns,
    find_files,
    open_file,
    reading_from,
    require_columns,
)
from fastgd.tables.reading import Reading

Name = str | int
_Value = TypeVar("_Value", bound=str | float)


@dataclass(frozen=True)
class Scan:
    """Files to fit or to predict on. Nothing is read until then."""

    paths: Sequence[Path]
    target: Name | None
    features: Sequence[Name] | None
    drop: Sequence[Name]
    text: Sequence[Name]
    reading: Reading
    scheduler: str | None

    def open(self, expected: Iterable[Name | None]) -> list[File]:
        require_live_polars()
        names = [name for name in expected if isinstance(name, str)]
        return [open_file(path, self.reading, names) for path in self.paths]

    @property
    def identity(self) -> dict[str, object]:
        """Changes if the options or any file do."""
        files = "".join(
            f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}\n" for path in self.paths
        )
        digest = hashlib.sha256(os.fsencode(files)).hexdigest()
        return asdict(self) | {"paths": digest, "scheduler": self.scheduler is not None}


def scan(
    paths: Paths,
    target: Name | None = None,
    *,
    features: Sequence[Name] | None = None,
    drop: Sequence[Name] = (),
    text: Sequence[Name] = (),
    na: Sequence[str | float] = (),
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    scheduler: str | None = None,
) -> Scan:
    """Parquet, CSV, TSV or `.npy` files, for `solve` or `Fit.predict` to stream.

    Columns are given by name, or by position from 0. Options left as None are worked out.

    Args:
        paths: a file, a glob or a folder, or a list of them.
        target: the column to predict. It is not needed for `Fit.predict`.
        features: the columns to use; by default, all others.
        drop: columns to leave out.
        text: columns to one-hot encode although they look like numbers or dates.
        na: more markers of a missing value.
        separator: the character between values.
        decimal: "." or ",".
        header: whether the first row names the columns.
        date_format: how days are written, such as "%d/%m/%Y". A time may follow them.
        encoding: the text encoding, if it is not UTF-8 or Latin-1.
        scheduler: the address of a Dask scheduler, whose workers are to read the files.
    """
    markers = tuple(str(marker).strip() for marker in _several(na))
    reading = Reading(markers, separator, decimal, header, date_format, encoding)
    chosen = None if features is None else _several(features)
    return Scan(
        find_files(paths), target, chosen, _several(drop), _several(text), reading, scheduler
    )


def _several(values: _Value | Sequence[_Value]) -> tuple[_Value, ...]:
    return (values,) if isinstance(values, str | int | float) else tuple(values)


def choose_columns(
    scan: Scan,
    files: Sequence[File],
    offsets: Sequence[Name],
    weight: Name | None,
    takes_labels: bool,
) -> tuple[list[Column], Special, dict[str, str]]:
    """The features; the others that are used; and the columns left out, with the reasons."""
    first = files[0]
    if scan.target is None:
        raise ValueError("scan needs a target: the column to predict")
    given = scan.target, *offsets, weight
    special = [find_column(first, name) for name in given if name is not None]
    if len(set(special)) < len(special):
        raise ValueError(
            f"{max(special, key=special.count)!r} can be only one of the target, an offset and "
            "the weight"
        )
    dropped, text = (set(find_columns(first, names)) for names in (scan.drop, scan.text))
    left_out = {}
    if scan.features is None:
        left_out = {
            name: "it has no name" for name in first.unnamed if name not in {*special, *dropped}
        }
        names = [name for name in first.names if name not in special]
        for file in files[1:]:  # the model must not depend on which file comes first
            require_columns(
                first, [n for n in file.names if n not in file.unnamed and n not in dropped]
            )
    else:
        names = list(dict.fromkeys(find_columns(first, scan.features)))
        if clash := set(names) & set(special):
            raise ValueError(
                f"{clash.pop()!r} cannot be a feature, as it is the target, an offset or the weight"
            )
    names = [name for name in names if name not in dropped and name not in left_out]
    require_room(len(names))
    for file in files:
        require_columns(file, names + special)

    kinds = _kinds(files, [name for name in names if name not in text] + special, scan.reading)
    kinds |= {name: Column(name, "text") for name in text}
    for name in special:
        is_text = name == special[0] and name in kinds and kinds[name].kind == "text"
        if not (is_text and takes_labels) and (name not in kinds or kinds[name].kind != "number"):
            holds = f"holds {kinds[name].kind} values" if name in kinds else "is empty"
            raise ValueError(
                f"{first.path}: column {name!r} {holds}, but a target, offset or weight must "
                f"be numbers{'. For labels, use the logistic loss' * is_text}"
            )
    left_out |= {name: "it is empty" for name in names if name not in kinds}
    target, *others = (kinds[name] for name in special)
    return (
        [kinds[name] for name in names if name in kinds],
        Special(target, others[: len(offsets)], None if weight is None else others[-1]),
        left_out,
    )


def require_room(n_features: int) -> None:
    if n_features > MAX_MOMENT_ORDER:
        raise ValueError(
            f"there are {n_features} features, counting text levels, and the limit for files "
            f"is {MAX_MOMENT_ORDER}: choose fewer with --features or --drop"
        )


def _kinds(files: Sequence[File], names: list[str], reading: Reading) -> dict[str, Column]:
    """Reads only as far as it takes to tell what each column is. Empty ones are left out."""
    options: dict[str, list[Column]] = {name: [] for name in names}
    for file in files:
        with reading_from(file):
            for chunk in file.read(Request(names)):
                frame = chunk.load()
                for name in names:
                    if len(options[name]) != 1:
                        options[name] = (
                            interpretations(frame.get_column(name), reading, file.decimal)
                            or options[name]
                        )
                if all(len(columns) == 1 for columns in options.values()):
                    return {name: columns[0] for name, columns in options.items()}
    for name, columns in options.items():
        if len(columns) > 1:
            forms = " or ".join(f"--date-format {column.day_format}" for column in columns)
            raise ValueError(
                f"{files[0].path}: the dates in column {name!r} are ambiguous: pass {forms}"
            )
    return {name: columns[0] for name, columns in options.items() if columns}
