"""Finding files, opening them, and finding columns in them."""

import difflib
import glob
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from zlib import error as ZlibError

from polars.exceptions import PolarsError

from fastgd.blocks.moments import MAX_MOMENT_ORDER
from fastgd.tables.delimited import DelimitedFile
from fastgd.tables.formats import File, NpyFile, ParquetFile
from fastgd.tables.reading import Reading

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_TABLES = (*PARQUET_SUFFIXES, ".npy", ".csv", ".tsv", ".csv.gz", ".tsv.gz")
_MAX_FILE_COLUMNS = 5 * MAX_MOMENT_ORDER


def find_files(patterns: Paths) -> list[Path]:
    """Files, globs and folders, as a list of files with each one once."""
    found: list[Path] = []
    for pattern in [patterns] if isinstance(patterns, str | os.PathLike) else patterns:
        path = Path(pattern).expanduser()
        matches = [path] if path.exists() else _matches(path)
        files = [
            file for match in matches for file in (_tables_in(match) if match.is_dir() else [match])
        ]
        if not files:
            raise FileNotFoundError(f"no Parquet, CSV, TSV or .npy file matches {str(pattern)!r}")
        if special := [file for file in files if not file.is_file()]:
            raise ValueError(
                f"{special[0]} is not a regular file: save it first, as it may be read twice"
            )
        found += files
    if not found:
        raise ValueError("no files were given")
    return list(dict.fromkeys(path.resolve() for path in found))


def _matches(pattern: Path) -> list[Path]:
    names = glob.glob(str(pattern), recursive=True)  # noqa: PTH207  (the pattern may be absolute)
    return sorted(map(Path, names))


def _tables_in(folder: Path) -> list[Path]:
    """Names that start with . or _ are other tools' bookkeeping."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.name.lower().endswith(_TABLES)
        and path.is_file()
        and not any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
    )


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong with it."""
    try:
        yield
    except (ValueError, EOFError, OSError, LookupError, ZlibError, PolarsError) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from None


@contextmanager
def reading_from(file: File) -> Iterator[None]:
    """Errors name the file, and it must not change meanwhile."""
    with file.unchanged(), blaming(file.path):
        yield


def open_file(path: Path, reading: Reading, expected: Collection[str]) -> File:
    file: File
    with blaming(path):
        if path.suffix.lower() in PARQUET_SUFFIXES:
            file = ParquetFile(path)
        else:
            file = (
                NpyFile(path)
                if path.suffix.lower() == ".npy"
                else DelimitedFile(path, reading, expected)
            )
        if len(file.names) > _MAX_FILE_COLUMNS:
            raise ValueError(
                f"it has {len(file.names)} columns, and the limit is {_MAX_FILE_COLUMNS}"
            )
        if len(set(file.names)) < len(file.names):
            raise ValueError(
                f"it has more than one column named {Counter(file.names).most_common(1)[0][0]!r}"
            )
    return file


def find_column(file: File, wanted: str | int) -> str:
    """A column by its name, or else by its position from 0."""
    names, text = file.names, str(wanted).strip()
    if isinstance(wanted, str) and (wanted in names or text in names):
        return wanted if wanted in names else text
    if len(alike := [name for name in names if name.lower() == text.lower()]) == 1:
        return alike[0]
    if text.removeprefix("-").isdecimal() and -len(names) <= int(text) < len(names):
        return names[int(text)]
    raise ValueError(no_such_column(file, text))


def find_columns(file: File, wanted: Sequence[str | int]) -> list[str]:
    """Several names may be joined by commas, unless a column has just that name."""
    names = (
        name
        for each in wanted
        for name in (
            each.split(",") if isinstance(each, str) and each not in file.names else [each]
        )
    )
    return [find_column(file, name) for name in names]


def require_columns(file: File, names: Sequence[str]) -> None:
    present = set(file.names)
    if missing := [name for name in names if name not in present]:
        raise ValueError(no_such_column(file, missing[0]))


def no_such_column(file: File, name: str) -> str:
    if not file.has_names:
        advice = f"It has no header, so its columns are 0 to {len(file.names) - 1}"
    else:
        lowered = {column.lower(): column for column in file.names}
        nearest = difflib.get_close_matches(name.lower(), lowered, n=3, cutoff=0.5)
        shown = ", ".join(map(repr, [lowered[each] for each in nearest] or file.names[:8]))
        advice = f"Did you mean {shown}?" if nearest else f"Its first columns are {shown}"
    return f"{file.path} has no column {name!r}. {advice}"
