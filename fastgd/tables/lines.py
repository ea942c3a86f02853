"""What the formats that are lines of text share: unpacking, decoding, and cutting between rows."""

import bz2
import codecs
import gzip
import lzma
import zipfile
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from fastgd.tables.formats import Chunk, File, Part, Request

CHUNK_BYTES = 2**24
HEAD_BYTES = 2**20
_MAX_ROW_BYTES = 2**25
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]


def _open_zstd(file: IO[bytes]) -> IO[bytes]:
    import pyarrow as pa

    return pa.CompressedInputStream(file, "zstd")


def _open_zip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [m for m in archive.infolist() if not (m.is_dir() or "__MACOSX/" in m.filename)]
    if len(members) != 1:
        raise ValueError(f"it is a zip archive of {len(members)} files, not of one: unpack it")
    if members[0].flag_bits & 1:
        raise ValueError("it is a zip archive with a password: unpack it")
    return archive.open(members[0])


_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
    b"PK\3\4": _open_zip,
}


def _decoded(data: bytes) -> Any:
    from bs4 import UnicodeDammit

    return UnicodeDammit(data, user_encodings=_ENCODINGS)


def as_utf8(data: bytes) -> bytes:
    return data if data.isascii() else _decoded(data).unicode_markup.encode()


class Stream:
    """A file's bytes, unpacked. UTF-16, or an `encoding` that the user gave, comes as UTF-8."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        with path.open("rb") as file:
            start = file.read(16)
        self.path, self._encoding = path, encoding
        self._unpack = next((f for mark, f in _UNPACKERS.items() if start.startswith(mark)), None)
        if encoding is None and not (start := self._read(4))[:2].isascii():
            marked = _decoded(start).original_encoding
            self._encoding = None if marked in _ENCODINGS else marked

    def _read(self, size: int) -> bytes:
        with self.open() as (stream, _):
            return stream.read(size)

    def first_lines(self) -> bytes:
        head = self._read(HEAD_BYTES)
        end = max(head.rfind(b"\n"), head.rfind(b"\r")) + 1
        return head if len(head) < HEAD_BYTES else head[: end or None]

    @property
    def can_seek(self) -> bool:
        return self._unpack is None and self._encoding is None

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The stream, and the file under it."""
        with self.path.open("rb") as file:
            stream: Any = file if self._unpack is None else self._unpack(file)
            if self._encoding is not None:
                stream = codecs.EncodedFile(stream, "utf-8", self._encoding)
            yield stream, file


class LineFile(File):
    """A part is a range of bytes, or the whole file if it can only be read from the start."""

    def __init__(self, stream: Stream, head: bytes) -> None:
        super().__init__(stream.path)
        self._stream, self._start = stream, 3 * head.startswith(codecs.BOM_UTF8)
        self._newline = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
        self._offsets: list[Part] | None = None

    @abstractmethod
    def _parse(self, block: bytes, request: Request) -> Any: ...

    def _last_row_end(self, block: bytes) -> int:
        return block.rfind(self._newline) + 1

    def _last_rows(self, block: bytes, is_whole: bool) -> bytes:
        """The last block, without any lines at its end that are not rows."""
        return block

    def _blocks(self) -> Iterator[tuple[int, int, bytes]]:
        """Whole rows: their offset, their size on disk, and their bytes."""
        with self._stream.open() as (stream, file):
            offset, position, rest = self._start, 0, stream.read(self._start)[self._start :]
            while True:
                size = _next_size(file) if stream is file else CHUNK_BYTES
                block = rest + (new := stream.read(size))
                is_last = len(new) < size or (stream is file and file.tell() == self.size)
                block = self._last_rows(block, offset == self._start) if is_last else block
                if end := self._last_row_end(block):
                    yield offset, file.tell() - position, block[:end]
                    position = file.tell()
                elif len(block) > _MAX_ROW_BYTES:
                    raise ValueError("a row is over 32 MB long, or a quote is never closed")
                offset, rest = offset + end, block[end:]
                if is_last:
                    break
            if rest:
                yield offset, file.tell() - position, rest

    def parts(self) -> list[Part]:
        if not self._stream.can_seek:
            return [None]
        if self._offsets is None:
            self._offsets = [(offset, len(block)) for offset, _, block in self._blocks()]
        return self._offsets

    def read(self, request: Request) -> Iterator[Chunk]:
        for offset, size, block in self._blocks():
            yield Chunk((offset, 0), size, partial(self._parse, block, request))

    def read_part(self, part: Part, request: Request) -> Iterator[Chunk]:
        if part is None:
            yield from self.read(request)
            return
        offset, size = part
        with self.path.open("rb") as file:
            file.seek(offset)
            yield Chunk((offset, 0), size, partial(self._parse, file.read(size), request))


def _next_size(file: IO[bytes]) -> int:
    """Enough to end on a line break, which saves copying the block to cut it."""
    start = file.tell()
    file.seek(CHUNK_BYTES, 1)
    size = CHUNK_BYTES + len(file.readline(2**16))
    file.seek(start)
    return size
