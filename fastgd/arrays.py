"""Turning what users pass into float arrays, with errors that name the cause."""

import os
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgd.errors import RowError
from fastgd.forks import require_live_polars

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type Data = Any
"""What a user passes as X, y or weights, before it is checked: any library's array or table."""
type Matrix = "np.ndarray | csr_array"
"""Blocks also take a `CodedMatrix`."""

NO_TARGET = "y is missing: pass the values to predict"
NO_WEIGHT = "sample_weight is zero for every row: at least one weight must be above zero"

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_FRAMES = {
    "pandas": ["DataFrame"],
    "polars": ["DataFrame", "LazyFrame"],
    "pyarrow": ["Table", "RecordBatch"],
}


def is_sparse(X: object) -> bool:
    if type(X) is np.ndarray:
        return False
    sparse = sys.modules.get("scipy.sparse")  # a user who never imported it has no such matrix
    return sparse is not None and bool(sparse.issparse(X))


def is_dask(X: object) -> bool:
    return hasattr(type(X), "__dask_graph__")


def is_cuda(X: object) -> bool:
    """PyTorch will not give an array interface for a tensor that needs gradients."""
    if type(X) is np.ndarray:
        return False
    return (
        getattr(X, "is_cuda", None) is True
        or hasattr(X, "__cuda_ndarray__")
        or hasattr(X, "__cuda_array_interface__")
    )


def to_host(values: Data) -> Data:
    """A NumPy copy of a GPU array. Anything else is left as it is."""
    if type(values).__module__.startswith("pandas") or not is_cuda(values):  # it is slow to ask
        return values
    if hasattr(values, "copy_to_host"):
        return values.copy_to_host()
    return values.detach().cpu().numpy() if hasattr(values, "detach") else values.get()


def frame_library(X: object) -> str | None:
    """The name of the one whose dataframe X is, if it is one in main memory."""
    if type(X) is np.ndarray:
        return None
    for library, names in _FRAMES.items():
        if module := sys.modules.get(library):
            kinds = tuple(getattr(module, name, ()) for name in names)  # it may be half imported
            if isinstance(X, kinds):
                return library
    return None


def read_only(array: np.ndarray) -> np.ndarray:
    """A contiguous view that kernels cannot write to. It also spares Numba a second compile."""
    flags = array.flags
    if flags.forc and not flags.writeable:
        return array
    view = array.view() if flags.forc else array.copy()
    view.setflags(write=False)
    return view


def column_names(X: Data) -> tuple[str, ...] | None:
    """The labels of a dataframe, as text."""
    if not hasattr(type(X), "columns"):
        return None
    labels = X.column_names if frame_library(X) == "pyarrow" else X.columns
    names = tuple(map(str, labels.tolist() if hasattr(labels, "tolist") else labels))
    if len(set(names)) < len(names):
        raise ValueError(
            f"X has more than one column named {Counter(names).most_common(1)[0][0]!r}"
        )
    return names


def named_columns(given: Data, present: Collection[str] | None, option: str) -> list[str]:
    """The columns that an option names, or none if it holds values of its own."""
    if given is None:
        return []
    names = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) for name in names):
        return []
    if present is None:
        raise ValueError(f"{option} names the column {given!r}, but X is not a table")
    return list(names)


def select_columns(X: Data, names: Sequence[str] | None) -> Data:
    """A frame's columns, in the order of `names`. Anything else is matched by position."""
    present = column_names(X)
    if names is None or present is None or present == tuple(names):
        return X
    require_fitted_columns(present, names)
    if frame_library(X) == "pyarrow":
        return X.select(list(names))
    labels = dict(zip(present, X.columns, strict=True))
    return X[[labels[name] for name in names]]


def require_fitted_columns(present: Iterable[str], names: Sequence[str]) -> None:
    known = set(present)
    if missing := [name for name in names if name not in known]:
        raise ValueError(f"X lacks columns that the model was fitted on: {missing}")


def as_floats(values: Data, name: str) -> np.ndarray:
    """A float32 or float64 array; the same memory, if it is one already."""
    if type(values) is np.ndarray and values.dtype in _FLOATS and values.flags.aligned:
        return values
    if isinstance(values, str | os.PathLike):
        raise ValueError(f"{name} must be numbers, not {values!r}. To read files, use fastgd.scan")
    if is_sparse(values):
        raise ValueError(f"{name} must be dense, not a sparse matrix")
    values = to_host(values)
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        is_typed = hasattr(type(values), "dtypes") or hasattr(values, "dtype")
        array = (
            _from_frame(values) if is_typed and hasattr(values, "to_numpy") else np.asarray(values)
        )
        if array.dtype.kind not in "fiubO":
            raise TypeError(f"it holds {array.dtype.name}")
        return array if array.dtype in _FLOATS and array.flags.aligned else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None


def _from_frame(frame: Data) -> np.ndarray:
    if type(frame).__module__.startswith("polars"):
        require_live_polars()
    dtypes = list(frame.dtypes) if hasattr(type(frame), "columns") else [frame.dtype]
    for dtype in set(dtypes):
        if not _is_numeric(dtype):
            where = (
                f"column {frame.columns[dtypes.index(dtype)]!r}"
                if hasattr(frame, "columns")
                else "it"
            )
            raise TypeError(f"{where} holds {dtype}")
    if hasattr(frame, "iloc") and not all(
        dtype in (np.float32, np.float64) for dtype in set(dtypes)
    ):
        return np.asarray(frame.to_numpy(np.float64, na_value=np.nan))
    return np.asarray(frame.to_numpy())


def _is_numeric(dtype: Data) -> bool:
    if hasattr(dtype, "is_numeric"):  # polars
        return bool(dtype.is_numeric() or dtype.to_python() is bool)
    return dtype.kind in "fiub" or dtype == np.dtype(object)


def as_matrix(X: Data) -> Matrix:
    """A 2-D float array or a sparse matrix. A 1-D X is one column."""
    if not is_sparse(X):
        X = as_floats(X, "X")
    elif X.dtype.kind not in "fiub":
        raise ValueError(f"X must hold real numbers, not {X.dtype.name}")
    if X.ndim == 1:
        X = X.reshape(X.shape[0], 1)
    if X.ndim != 2:
        raise ValueError(f"X must have 1 or 2 dimensions, but has shape {X.shape}")
    if 0 in X.shape:
        raise ValueError(f"X is empty: it has shape {X.shape}")
    return X


def as_targets(y: Data, n_rows: int) -> np.ndarray:
    """The targets, one to a row."""
    if y is None:
        raise ValueError(NO_TARGET)
    y = as_floats(y, "y")
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(f"y must have shape (rows,) or (rows, targets), but has shape {y.shape}")
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows but y has {len(y)}")
    by_target = y.reshape(n_rows, -1).T
    if len(by_target) == 1 or by_target.flags.c_contiguous:
        return np.ascontiguousarray(by_target)
    copy = np.empty(by_target.shape, y.dtype)
    step = max(128, 2**15 // len(copy))  # blocks that stay in cache are far quicker
    for start in range(0, n_rows, step):
        copy[:, start : start + step] = by_target[:, start : start + step]
    return copy


def as_weights(sample_weight: Data, n_rows: int) -> np.ndarray | None:
    """Weights with a mean of 1."""
    if sample_weight is None:
        return None
    weights = checked_weights(sample_weight, n_rows)
    if not weights.any():
        raise ValueError(NO_WEIGHT)
    weights = weights / weights.max()  # first, so that the sum cannot overflow
    weights /= weights.mean()
    return weights


def checked_weights(sample_weight: Data, n_rows: int) -> np.ndarray:
    """One finite float64 for each row, none of them negative."""
    weights = as_floats(sample_weight, "sample_weight").astype(np.float64, copy=False)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"X has {n_rows} rows but sample_weight has shape {weights.shape}")
    require_finite(weights, "sample_weight")
    if weights.min() < 0:
        row = int(np.argmax(weights < 0))
        raise RowError(row, "sample_weight is negative at", f": {weights[row]}")
    return weights


def require_finite(values: Matrix, name: str) -> None:
    """Raise a ValueError that locates the first NaN or infinity, if there is one."""
    flat_rows = values if isinstance(values, np.ndarray) else values.data
    step = max(1, 2**20 * len(flat_rows) // max(1, flat_rows.size))
    for start in range(0, len(flat_rows), step):
        finite = np.isfinite(flat_rows[start : start + step])
        if finite.all():
            continue
        place = np.argwhere(~finite)[0]
        place[0] += start
        word = "NaN" if np.isnan(flat_rows[tuple(place)]) else "infinity"
        if not isinstance(values, np.ndarray):
            row = np.searchsorted(values.indptr, place[0], side="right") - 1
            place = np.array([row, values.indices[place[0]]])[
                :: -1 if values.format == "csc" else 1
            ]
        raise RowError(
            int(place[0]), f"{name} contains {word} at", "".join(f", column {j}" for j in place[1:])
        )
