"""Finding the files that make up a table."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_TABLE = re.compile(
    r"\.(parquet|pq|parq|npy|feather|arrow)$"
    r"|\.(csv|tsv|jsonl|ndjson|svm|libsvm|svmlight)(\.(gz|bz2|xz|zst|zip))?$"
    r"|^(part-[^.]*|\d{6}_\d+)$",  # as Hadoop and Hive name them
    re.IGNORECASE,
)
_WORKBOOK = re.compile(r"^[^~].*\.(xlsx|xlsm|xlsb|xls|ods)$", re.IGNORECASE)
_BOOKKEEPING = re.compile(
    r"_(SUCCESS|temporary|(common_|spark_)?metadata|(started|committed)_\w+)|\..*\.crc"
)
# These keep files that are no longer part of the table, and only their logs say which.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}


def find_files(patterns: Paths) -> list[Path]:
    """Files, globs and folders, as a list of files with each one once."""
    patterns = [patterns] if isinstance(patterns, str | os.PathLike) else patterns
    found: list[Path] = []
    for pattern in patterns:
        if not isinstance(pattern, str | os.PathLike):
            raise ValueError(f"scan takes paths or a dataframe, not {type(pattern).__name__}")
        path = Path(pattern).expanduser()
        if _BOOKKEEPING.fullmatch(path.name):  # a shell has expanded the glob
            continue
        matches = [path] if path.exists() else _matches(path)
        if path.is_dir() or matches != [path] or found:
            for folder in {each if each.is_dir() else each.parent for each in matches}:
                _refuse_logged_tables(folder)
        files = [
            file for match in matches for file in (_tables_in(match) if match.is_dir() else [match])
        ]
        if not files:
            raise FileNotFoundError(f"no table matches {str(pattern)!r}")
        if special := [file for file in files if not file.is_file()]:
            raise ValueError(
                f"{special[0]} is not a regular file: save it first, as it may be read twice"
            )
        found += files
    if not found:
        raise ValueError("no files were given")
    found = list(dict.fromkeys(path.resolve() for path in found))
    return [path for path in found if path.stat().st_size] or found[:1]


def _is_hidden(parts: Iterable[str]) -> bool:
    """Names that start with . or _ are other tools' bookkeeping, unless they are a partition's."""
    return any(name.startswith((".", "_")) and "=" not in name for name in parts)


def _matches(pattern: Path) -> list[Path]:
    names = glob.glob(str(pattern), recursive=True)  # noqa: PTH207  (the pattern may be absolute)
    if any(part.startswith("_") and glob.escape(part) != part for part in pattern.parts):
        return sorted(map(Path, names))
    return sorted(p for p in map(Path, names) if not _is_hidden({*p.parts} - {*pattern.parts}))


def _tables_in(folder: Path) -> list[Path]:
    """A workbook beside other tables is taken to be notes on them."""
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.is_file() and not _is_hidden(path.relative_to(folder).parts)
    )
    tables = [path for path in files if _TABLE.search(path.name)]
    for parent in {path.parent for path in tables}:
        _refuse_logged_tables(parent)
    return tables or [path for path in files if _WORKBOOK.match(path.name)]


def _refuse_logged_tables(folder: Path) -> None:
    folder = folder.resolve()
    while "=" in folder.name:
        folder = folder.parent
    for root in [folder, folder.parent][: 1 + (folder.name == "data")]:
        for log, kind in _LOGS.items():
            if any(root.glob(log)):
                raise ValueError(
                    f"{root} is {kind} table, whose files include deleted rows: read it into a "
                    "dataframe with its own library, or export it to plain Parquet"
                )
