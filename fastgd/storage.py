"""Versioned JSON documents, and files that are replaced whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

type Json = Any
"""What `json` reads, before it has been checked against a schema."""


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


def to_json(value: object) -> Json:
    """Arrays become lists, and dataclasses become objects."""
    import msgspec

    return msgspec.to_builtins(value, enc_hook=lambda array: array.tolist())


def from_json[T](value: Json, schema: type[T]) -> T:
    """Check JSON against a type, and convert it. A mismatch is a ValueError that says where."""
    import msgspec

    try:
        return msgspec.convert(value, schema, dec_hook=lambda _, lists: np.array(lists, np.float64))
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


@dataclass(frozen=True)
class Format[T]:
    """A kind of document. `schema` is the newest version's. Migrations start at version 1."""

    kind: str
    schema: type[T]
    migrations: Sequence[Callable[[Json], Json]] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def write(self, path: str | os.PathLike[str], content: T | dict[str, object]) -> None:
        """From the schema or its fields. Floats are written as their shortest exact decimal."""
        text = json.dumps(
            {"format": f"fastgd {self.kind}", "version": self.version, **to_json(content)}
        )
        with replacing(path) as temporary:
            temporary.write_text(text + "\n", encoding="utf-8")

    def read(self, path: str | os.PathLike[str]) -> T:
        content = Path(path).expanduser().read_bytes()
        try:
            fields = json.loads(content)
            if not isinstance(fields, dict) or fields.pop("format", None) != f"fastgd {self.kind}":
                raise ValueError("it is some other kind of file")
            if (version := fields.pop("version")) not in range(1, self.version + 1):
                raise ValueError(f"it has format version {version!r}, which needs a newer fastgd")
            for migrate in self.migrations[version - 1 :]:
                fields = migrate(fields)
            return from_json(fields, self.schema)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot read {path} as a fastgd {self.kind}: {cause}") from None
