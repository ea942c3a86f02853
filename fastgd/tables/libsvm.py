"""LIBSVM's format: on each line a target, and then `index:value` for what is not zero."""

import io
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from fastgd.arrays import require_finite
from fastgd.errors import needs_extra
from fastgd.tables.formats import Chunk, Request
from fastgd.tables.lines import LineFile, Stream

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TARGET = "target"
MAX_INDEX = 2**26  # half a gigabyte of coefficients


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

        with needs_extra("sklearn", "reading LIBSVM files"):
            from sklearn.datasets import load_svmlight_file

        try:
            X, y = load_svmlight_file(io.BytesIO(block), zero_based=True)
        except OverflowError:
            X = None
        if X is None or X.shape[1] > MAX_INDEX + 1:
            raise ValueError(f"it has an index over {MAX_INDEX:,}, which is the limit")
        require_finite(X, "X")
        require_finite(y, "the target")
        indices, starts = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return csr_array((X.data, indices, starts), X.shape), y


def with_width(X: "csr_array", width: int) -> "csr_array":
    """Columns past it are dropped, as no model has a coefficient for them."""
    if X.shape[1] > width:
        return X[:, :width]
    return type(X)((X.data, X.indices, X.indptr), (X.shape[0], width))
