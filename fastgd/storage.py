"""Versioned JSON documents, and files that are replaced whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1


def writable(path: str | os.PathLike[str]) -> Path:
    """The real path of a file that may be created or replaced."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: its folder is read-only")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block succeeds."""
    target = writable(path)
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary.touch()
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def to_json(value: Any) -> str:
    """Floats are written as their shortest exact decimal."""
    return json.dumps(value, default=lambda array: array.tolist())


def write(path: str | os.PathLike[str], kind: str, fields: dict[str, Any]) -> None:
    text = to_json({"format": f"fastgd {kind}", "version": FORMAT_VERSION, **fields})
    with replacing(path) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")


@contextmanager
def read(path: str | os.PathLike[str], kind: str) -> Iterator[dict[str, Any]]:
    """Yield a document's fields. Trouble with them in the block is blamed on the file."""
    content = Path(path).expanduser().read_bytes()
    try:
        fields = json.loads(content)
        if not isinstance(fields, dict) or fields.pop("format", None) != f"fastgd {kind}":
            raise ValueError("it is some other kind of file")
        if (version := fields.pop("version")) != FORMAT_VERSION:
            raise ValueError(f"it has format version {version}, which needs a newer fastgd")
        yield fields
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot read {path} as a fastgd {kind}: {cause}") from None
