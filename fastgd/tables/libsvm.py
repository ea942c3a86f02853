"""LIBSVM's format: on each line a target, and then `index:value` for what is not zero."""

import re
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from fastgd.arrays import require_finite
from fastgd.errors import RowError
from fastgd.tables.formats import Chunk, Request
from fastgd.tables.lines import LineFile, Stream

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TARGET = "target"
MAX_INDEX = 2**26  # half a gigabyte of coefficients

_QUERY = re.compile(rb"[ \t]qid:\d+")  # which only rankers use
_TARGET = re.compile(rb"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_PAIR = re.compile(rb"\+?\d+:" + _TARGET.pattern, re.IGNORECASE)
_NEW_ROW = b" -1:"
_ENTRY = pl.Schema({"index": pl.Int32, "value": pl.Float64})


class LibsvmFile(LineFile):
    """Index j is column j. If the file counts from 1, column 0 is empty."""

    def __init__(self, stream: Stream, head: bytes) -> None:
        super().__init__(stream, head)
        self.names = [TARGET]

    def rows(self, chunk: Chunk, width: int) -> tuple["csr_array", pl.Series]:
        X, y = chunk.load()
        return with_width(X, width), pl.Series(TARGET, y)

    def _parse(self, block: bytes, request: Request) -> tuple["csr_array", np.ndarray]:
        from scipy.sparse import csr_array

        if (entries := _entries(block.strip(), self._newline)) is None:
            uncommented = (line.partition(b"#")[0] for line in block.split(self._newline))
            lines = [row for line in uncommented if (row := _QUERY.sub(b"", line).strip())]
            if (entries := _entries(b"\n".join(lines), b"\n")) is None:
                raise _first_fault(lines)
        indices, values = entries
        starts = np.flatnonzero(is_target := indices < 0)
        indptr = np.append(starts, len(indices)) - np.arange(len(starts) + 1)
        stored = values[~is_target], indices[~is_target], indptr.astype(np.int32)
        X = csr_array(stored, (len(starts), int(indices.max(initial=0)) + 1))
        if not X.has_canonical_format:
            X.sum_duplicates()
            if (is_short := X.indptr != indptr).any():
                raise RowError(int(is_short.argmax()) - 1, "an index is repeated in")
        require_finite(X, "X")
        require_finite(y := values[starts], "the target")
        return X, y


def _entries(text: bytes, newline: bytes) -> tuple[np.ndarray, np.ndarray] | None:
    """Indices and values, where a target has the index −1. None if the text holds anything else."""
    marked = text.replace(newline, _NEW_ROW).replace(b"\t", b" ")
    n_rows = bool(text) + (len(marked) - len(text)) // (len(_NEW_ROW) - len(newline))
    marked = b"".join([b"index:value", _NEW_ROW * bool(text), marked])
    try:
        table = pl.read_csv(marked, separator=":", eol_char=" ", quote_char=None, schema=_ENTRY)
    except pl.exceptions.ComputeError:
        return None
    if any(table.null_count().row(0)):  # two spaces in a row leave an entry that is all empty
        if not table["index"].is_null().equals(table["value"].is_null()):
            return None
        table = table.drop_nulls()
    indices, values = (column.to_numpy() for column in table)
    is_sound = np.count_nonzero(indices < 0) == n_rows and indices.max(initial=0) <= MAX_INDEX
    return (indices, values) if is_sound else None


def _first_fault(lines: list[bytes]) -> ValueError:
    for row, line in enumerate(lines):
        for place, word in enumerate(line.split()):
            if not (_PAIR if place else _TARGET).fullmatch(word):
                wanted = "index:value" if place else "one number as the target"
                shown = word[:40].decode(errors="replace")
                return RowError(row, "", f" (counting from 0) has {shown!r} in place of {wanted}")
    return ValueError(f"it has an index over {MAX_INDEX:,}, which is the limit")


def with_width(X: "csr_array", width: int) -> "csr_array":
    """Columns past it are dropped, as no model has a coefficient for them."""
    if X.shape[1] > width:
        return X[:, :width]
    return type(X)((X.data, X.indices, X.indptr), (X.shape[0], width))
