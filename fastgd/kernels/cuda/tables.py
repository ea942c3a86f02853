"""The set-up passes: moments, checks, and rewriting rows in other coordinates."""

import math

from numpy import float64

from fastgd.kernels.cuda.runtime import SIDE, THREADS, DeviceArray, cuda, on_device
from fastgd.kernels.cuda.tiles import Rows

PANEL = 4 * SIDE
_DEPTH = 16
N_FINDINGS = 7
WEIGHT_SUM, HEAVIEST_ROW, HEAVIEST, LARGEST_ROW = range(4)
MINUS_FIRST_BAD_ROW, MINUS_LEAST_Y, GREATEST_Y = range(4, N_FINDINGS)


@on_device
def _augmented(X: DeviceArray, y: DeviceArray, shift: DeviceArray, row: int, j: int) -> float:
    """Column j of [x − shift, 1, y − shift, 0, ...], where `shift` says how much of x is wanted."""
    d = len(shift) - 1
    if j < d:
        return X[row, j] - shift[j]
    return 1.0 if j == d else y[row] - shift[d] if j == d + 1 else 0.0


def gram_parts(
    X: DeviceArray, y: DeviceArray, weights: DeviceArray, shift: DeviceArray, grams: DeviceArray
) -> None:
    """Block (part, a, b) multiplies panels a and b over its share of the rows, 4×4 to a thread."""
    left = cuda.shared.array((_DEPTH, PANEL), float64)
    right = cuda.shared.array((_DEPTH, PANEL), float64)
    sums = cuda.local.array((4, 4), float64)
    part, a, b = cuda.blockIdx.x, cuda.blockIdx.y * PANEL, cuda.blockIdx.z * PANEL
    down, across = cuda.threadIdx.x // SIDE, cuda.threadIdx.x % SIDE
    share = (len(y) + len(grams) - 1) // len(grams)
    stop = min(len(y), (part + 1) * share) if b <= a else 0  # only the lower triangle
    for r in range(4):
        for c in range(4):
            sums[r, c] = 0.0
    for start in range(part * share, stop, _DEPTH):
        m = min(_DEPTH, stop - start)
        for index in range(cuda.threadIdx.x, m * PANEL, THREADS):
            i, j = index // PANEL, index % PANEL
            weight = weights[start + i] if len(weights) else 1.0
            left[i, j] = weight * _augmented(X, y, shift, start + i, a + j)
            right[i, j] = _augmented(X, y, shift, start + i, b + j)
        cuda.syncthreads()
        for i in range(m):
            for r in range(4):
                for c in range(4):
                    sums[r, c] += left[i, down + r * SIDE] * right[i, across + c * SIDE]
        cuda.syncthreads()
    width = cuda.gridDim.y * PANEL
    for r in range(4):
        for c in range(4):
            grams[part, (a + down + r * SIDE) * width + b + across + c * SIDE] = sums[r, c]


@on_device
def _squared_norm(X: DeviceArray, row: int, n_columns: int) -> tuple[float, bool]:
    """And whether the values are finite, which their squares may not be."""
    norm, is_finite = 0.0, True
    for j in range(n_columns):
        x = float64(X[row, j])
        norm, is_finite = norm + x * x, is_finite and math.isfinite(x)
    return norm, is_finite


def squared_norms(X: DeviceArray, out: DeviceArray) -> None:
    for row in range(cuda.grid(1), len(out), cuda.gridsize(1)):
        out[row] = _squared_norm(X, row, X.shape[1])[0]


def inspect_rows(rows: Rows, n_columns: int, findings: DeviceArray) -> None:
    """Each block fills a row of `findings`. From `HEAVIEST` on, each is the greatest of any row.

    A row is bad if it is not finite, or weighs under 0.
    """
    X, y, weights, offset, _ = rows
    found, thread = cuda.shared.array((THREADS, N_FINDINGS), float64), cuda.threadIdx.x
    own = found[thread]
    for k in range(N_FINDINGS):
        own[k] = 0.0 if k <= LARGEST_ROW else -math.inf
    for row in range(cuda.grid(1), X.shape[0], cuda.gridsize(1)):
        weight = float64(weights[row]) if len(weights) else 1.0
        target, (norm, good) = float64(y[row]) if len(y) else 0.0, _squared_norm(X, row, n_columns)
        good = good and 0 <= weight < math.inf and math.isfinite(target)
        if not (good and (len(offset) == 0 or math.isfinite(offset[row]))):
            own[MINUS_FIRST_BAD_ROW] = max(own[MINUS_FIRST_BAD_ROW], -float64(row))
        if weight > own[HEAVIEST]:
            own[HEAVIEST], own[HEAVIEST_ROW] = weight, row
        own[WEIGHT_SUM] += weight
        own[LARGEST_ROW] = max(own[LARGEST_ROW], weight * (norm + 1))
        own[MINUS_LEAST_Y] = max(own[MINUS_LEAST_Y], -target)
        own[GREATEST_Y] = max(own[GREATEST_Y], target)
    cuda.syncthreads()
    if thread == 0:
        for other in range(1, THREADS):
            own[WEIGHT_SUM] += found[other, WEIGHT_SUM]
            if found[other, HEAVIEST] > own[HEAVIEST]:
                own[HEAVIEST_ROW] = found[other, HEAVIEST_ROW]
            for k in range(HEAVIEST, N_FINDINGS):
                own[k] = max(own[k], found[other, k])
        for k in range(N_FINDINGS):
            findings[cuda.blockIdx.x, k] = own[k]


def copy_rows(rows: Rows, unit: float, out: Rows) -> None:
    """The rows in `rows.order`, to those of `out`'s arrays that are not empty."""
    d, order = rows.X.shape[1], rows.order
    for index in range(cuda.grid(1), out.X.size, cuda.gridsize(1)):
        out.X[index // d, index % d] = rows.X[order[index // d], index % d]
    for i in range(cuda.grid(1), len(order), cuda.gridsize(1)):
        if len(out.y):
            out.y[i] = rows.y[order[i]]
        if len(out.weights):
            out.weights[i] = float64(rows.weights[order[i]]) / unit
        if len(out.offset):
            out.offset[i] = rows.offset[order[i]]


def subtract(values: DeviceArray, others: DeviceArray, out: DeviceArray) -> None:
    for i in range(cuda.grid(1), len(out), cuda.gridsize(1)):
        out[i] = float64(values[i]) - (float64(others[i]) if len(others) else 0.0)


def transform_rows(
    X: DeviceArray,
    order: DeviceArray,
    centre: DeviceArray,
    scale: DeviceArray,
    basis: DeviceArray,
    out: DeviceArray,
) -> None:
    """`(X[order] − centre) @ basis`, or times `scale` if `basis` is empty."""
    width = out.shape[1]
    for index in range(cuda.grid(1), len(order) * width, cuda.gridsize(1)):
        i, j = index // width, index % width
        row, value = order[i], 0.0
        if basis.shape[0] == 0:
            value = (X[row, j] - centre[j]) * scale[j]
        for k in range(basis.shape[0]):
            value += (X[row, k] - centre[k]) * basis[k, j]
        out[i, j] = value
