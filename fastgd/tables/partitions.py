"""Columns that folders give, as in `year=2024/city=Oslo/part-0.parquet`."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from fastgd.tables.columns import ISO
from fastgd.tables.formats import File

_NULL = "__HIVE_DEFAULT_PARTITION__"
_NUMBER = (
    r"^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$"  # a number is never written with a leading zero
)
_TEXT_IN_PANDAS = ("unicode", "object", "categorical")


def add_partitions(files: Sequence[File]) -> None:
    """One that all the files share says nothing about their rows, so it is hidden."""
    found = [_keys_in(file.path.parent) for file in files]
    if not any(found):
        return
    shared = _keys_in(Path(os.path.commonpath([file.path.parent for file in files])))
    for name in dict.fromkeys(name for keys in found for name in keys):
        values = pl.Series(name, [keys.get(name) for keys in found], pl.String)
        if (files[0].pandas_types or {}).get(name) not in _TEXT_IN_PANDAS:
            values = _typed(values)
        for i, file in enumerate(files):
            if file.has_names and name not in file.names:
                file.names, file.partition[name] = [*file.names, name], values[i : i + 1]
                file.hidden = [*file.hidden, *[name] * (name in shared)]


def _keys_in(folder: Path) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in folder.parts if "=" in part[1:])
    return {unquote(key): None if value == _NULL else unquote(value) for key, value in pairs}


def _typed(text: pl.Series) -> pl.Series:
    present = text.drop_nulls()
    if present.str.contains(_NUMBER).all():
        whole = text.cast(pl.Int64, strict=False)
        return whole if whole.count() == len(present) else text.cast(pl.Float64)
    if present.str.to_lowercase().is_in(["true", "false"]).all():
        return text.str.to_lowercase() == "true"
    for form in (ISO, f"{ISO} %H:%M:%S%.f"):
        if (times := text.str.to_datetime(form, strict=False)).count() == len(present):
            return times.dt.date() if form == ISO else times
    return text
