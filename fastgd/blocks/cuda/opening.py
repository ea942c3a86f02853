"""From what a user passed, on the host or on a GPU, to a block; and from its scores to a result."""

from collections.abc import Callable

import numpy as np

from fastgd.arrays import NO_TARGET, NO_WEIGHT, Data, checked_weights, is_cuda, to_host
from fastgd.blocks.cuda.block import CudaBlock, difference
from fastgd.blocks.cuda.device import Device, like, view
from fastgd.kernels.cuda import tables
from fastgd.kernels.cuda.runtime import DeviceArray
from fastgd.kernels.cuda.tiles import MAX_COLUMNS, Rows
from fastgd.targets import Target

_FLOATS = np.float32, np.float64


def open_block(
    X: Data, y: Data, sample_weight: Data, offset: Data, target: Target
) -> tuple[CudaBlock, Target]:
    """With the classes of y, if it has any."""
    if y is None:
        raise ValueError(NO_TARGET)
    device = Device.of(X)
    n = len(matrix := _matrix(device, X))
    if target.takes_labels and not is_cuda(y):
        target, y = _read_on_the_host(target, y, n)
    if sample_weight is not None and np.shape(sample_weight) == ():
        if not checked_weights(sample_weight, 1).any():
            raise ValueError(NO_WEIGHT)
        sample_weight = None  # only ratios matter
    given = {"y": y, "sample_weight": sample_weight, "offset": offset}
    rows = Rows._make(
        [matrix, *(_vector(device, *pair, n) for pair in given.items()), device.no_order]
    )
    if target.loss.is_squared and sample_weight is None and offset is None:
        return CudaBlock(device, rows), target
    findings = CudaBlock(device, rows).inspect(0)
    if not (unit := float(findings[:, tables.WEIGHT_SUM].sum()) / n):
        raise ValueError(NO_WEIGHT)
    if target.loss.is_squared:
        if offset is not None:
            rows = rows._replace(y=difference(device, rows.y, rows.offset), offset=device.nothing)
    else:
        target, rows = _with_targets(device, rows, target, findings.max(axis=0), is_cuda(y))
    heaviest = int(findings[findings[:, tables.HEAVIEST].argmax(), tables.HEAVIEST_ROW])
    return CudaBlock(device, rows, unit, heaviest), target


def _read_on_the_host(target: Target, y: Data, n_rows: int) -> tuple[Target, np.ndarray]:
    target, y = target.of(y, n_rows)
    if target.loss.n_scores > 1:
        raise ValueError(f"on a GPU, y may have two classes, but it has {target.loss.n_scores}")
    return target, target.read(y, None, n_rows)[0][0]


def _with_targets(
    device: Device, rows: Rows, target: Target, greatest: np.ndarray, is_raw: bool
) -> tuple[Target, Rows]:
    """Targets that are in the loss's range stay where they are. The host reads any others."""
    ends = np.array([-greatest[tables.MINUS_LEAST_Y], greatest[tables.GREATEST_Y]])
    is_allowed = bool(target.loss.allows(ends).all())
    if target.takes_labels and is_raw:
        if target.classes is None and is_allowed and ends[0] < ends[1]:
            target = target.with_labels([0, 1])
        is_allowed = is_allowed and target.takes_shares
    if is_allowed:
        return target, rows
    y = device.download(difference(device, rows.y, device.nothing))
    target, y = _read_on_the_host(target, y, len(y))
    return target, rows._replace(y=device.upload(y))


def predict(
    X: Data,
    coef: np.ndarray,
    intercept: np.ndarray,
    offset: Data,
    finish: Callable[[np.ndarray], np.ndarray] | None,
) -> Data:
    """The scores, in X's own library. If they need to be finished, that is done on the host."""
    device = Device.of(X)
    n, d = (matrix := _matrix(device, X)).shape
    if d != coef.shape[1]:
        raise ValueError(f"X has {d} columns but the model has {coef.shape[1]}")
    nothing, shift = device.nothing, _vector(device, "offset", offset, n)
    block = CudaBlock(device, Rows(matrix, nothing, nothing, shift, device.no_order))
    (scores,) = block.scores(coef, intercept)
    if finish is not None:
        if (result := finish(device.download(scores)[None])).dtype.kind not in "fiub":
            return result  # a GPU cannot hold text
        scores = device.upload(result)
        device.stream.synchronize()
    return like(X, scores)


def _matrix(device: Device, X: Data) -> DeviceArray:
    X = device.borrow(X, "X")
    if X.dtype not in _FLOATS:
        raise ValueError(f"on the GPU, X must be float32 or float64, not {X.dtype}")
    X = view(X, (X.shape[0], 1), (X.strides[0], X.dtype.itemsize)) if X.ndim == 1 else X
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must have 1 or 2 dimensions and not be empty, but has shape {X.shape}")
    if X.shape[1] > MAX_COLUMNS:
        raise ValueError(f"X has {X.shape[1]} columns, and the limit on the GPU is {MAX_COLUMNS}")
    return X


def _vector(device: Device, name: str, values: Data, n_rows: int) -> DeviceArray:
    if values is None:
        return device.nothing
    if name == "offset" and np.shape(values) == ():
        return view(device.upload(np.array([to_host(values)], np.float64)), (n_rows,), (0,))
    values = device.borrow(values, name)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"on the GPU, {name} must be one column of {n_rows} rows; it has shape {values.shape}"
        )
    if values.dtype.kind not in "fiub":
        raise ValueError(f"{name} must be real numbers, not {values.dtype}")
    values = view(values, (n_rows,), (values.strides[0],))
    return values if values.dtype in _FLOATS else difference(device, values, device.nothing)
