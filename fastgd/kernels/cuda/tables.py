"""The set-up passes: moments, checks, and rewriting rows in other coordinates."""

import math

from numpy import float64

from fastgd.kernels.cuda.runtime import SIDE, THREADS, DeviceArray, cuda

PANEL = 4 * SIDE
_DEPTH = 16
WEIGHT_SUM, LARGEST_ROW, FIRST_BAD_ROW, HEAVIEST, HEAVIEST_ROW = range(5)


@cuda.jit(device=True)
def _augmented(X: DeviceArray, y: DeviceArray, shift: DeviceArray, row: int, j: int) -> float:
    """Column j of [x − shift, 1, y − shift, 0, ...], where `shift` says how much of x is wanted."""
    d = len(shift) - 1
    if j < d:
        return X[row, j] - shift[j]
    return 1.0 if j == d else y[row] - shift[d] if j == d + 1 else 0.0


@cuda.jit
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


@cuda.jit
def inspect_rows(
    X: DeviceArray, n_columns: int, y: DeviceArray, weights: DeviceArray, findings: DeviceArray
) -> None:
    """Each thread fills a row of `findings`. A row is bad if it is not finite or weighs under 0."""
    weight_sum, largest, first_bad, heaviest, heaviest_row = 0.0, 0.0, math.inf, 0.0, 0.0
    for row in range(cuda.grid(1), X.shape[0], cuda.gridsize(1)):
        weight = float64(weights[row]) if len(weights) else 1.0
        norm, good = 1.0, 0 <= weight < math.inf and (len(y) == 0 or math.isfinite(y[row]))
        for j in range(n_columns):
            x = float64(X[row, j])
            norm, good = norm + x * x, good and math.isfinite(x)
        weight_sum, largest = weight_sum + weight, max(largest, weight * norm)
        if weight > heaviest:
            heaviest, heaviest_row = weight, float64(row)
        if not good:
            first_bad = min(first_bad, float64(row))
    own = findings[cuda.grid(1)]
    own[WEIGHT_SUM], own[LARGEST_ROW], own[FIRST_BAD_ROW] = weight_sum, largest, first_bad
    own[HEAVIEST], own[HEAVIEST_ROW] = heaviest, heaviest_row


@cuda.jit
def copy_rows(
    X: DeviceArray, y: DeviceArray, weights: DeviceArray, order: DeviceArray, out: DeviceArray
) -> None:
    """Some rows' values, target and weight."""
    d = X.shape[1]
    for i in range(cuda.grid(1), len(order), cuda.gridsize(1)):
        for j in range(d):
            out[i, j] = X[order[i], j]
        out[i, d] = y[order[i]] if len(y) else 0.0
        out[i, d + 1] = weights[order[i]] if len(weights) else 1.0


@cuda.jit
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


@cuda.jit
def gather_capped(
    Z: DeviceArray,
    y: DeviceArray,
    weights: DeviceArray,
    unit: float,
    order: DeviceArray,
    cap: float,
    new_y: DeviceArray,
    new_weights: DeviceArray,
) -> None:
    """The targets and weights that go with transformed rows Z, each weight capped by its length."""
    for i in range(cuda.grid(1), len(order), cuda.gridsize(1)):
        norm = 1.0
        for j in range(Z.shape[1]):
            norm += Z[i, j] * Z[i, j]
        new_y[i] = y[order[i]]
        new_weights[i] = min(cap / norm, weights[order[i]] / unit if len(weights) else 1.0)
