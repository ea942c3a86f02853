"""The loss and its gradient over dense rows, fused into one read of X.

Each `sum_*` function adds Σ derivative·(x − centre) to `gradient`, and returns Σ derivative and
Σ loss, all weighted. Arithmetic is in the dtype of the coefficients.
"""

import numpy as np
from numba import prange

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.elementwise import CompiledLoss, is_costly, value_and_derivative
from fastgd.kernels.layouts import by_layout, column_starts, pitch
from fastgd.kernels.quads import (
    Quad,
    Vectors,
    add_combination,
    gathered,
    load_quad,
    minus,
    plus_products,
    prefetch_quad,
    scaled,
    spaced,
)
from fastgd.kernels.rows import Linear, Rows, SparseRows, of_target
from fastgd.kernels.simd import (
    Vector,
    item,
    keep_first,
    lanes,
    load,
    load_columns,
    load_first,
    pack,
    prefetch,
    store,
    total,
    totals,
    zeros_for,
)

Width = tuple[int, ...]
"""A tuple's length is known when compiling, so this makes X's width a constant."""

_STREAM_AHEAD_BYTES = 1536
_NARROW_AHEAD_BYTES = 4096
_DOT_AHEAD_BYTES = 8192
_SHORT_BYTES, _RUN = 320, 32


@inlined
def rows_ahead(X: np.ndarray) -> int:
    """How many shuffled rows to fetch early: enough to hide memory's latency, and fit in L1."""
    return max(4, min(64, 8192 // X.strides[0]))


@inlined
def last_lane(d: int, like: Vector) -> int:
    """Where a row's last vector ends. Its masked lanes wait for their cache line like the rest."""
    return (d - 1) | (lanes(like) - 1)


@inlined
def load_rows(
    X: np.ndarray, quad: Quad, j: int, centre: np.ndarray | None, like: Vector
) -> Vectors:
    rows = load_quad(X, quad, j, X.shape[1], like)
    if centre is None:
        return rows
    middle = load(centre, j, like)
    return minus(rows, (middle, middle, middle, middle))


@inlined
def _quad_of(
    values: np.ndarray | None, default: int, quad: Quad, later: Quad, coef: np.ndarray
) -> Vector:
    if values is None:
        return pack(coef, (default, default, default, default))
    prefetch_quad(values, later, 0)
    return pack(coef, gathered(values, quad))


@inlined
def _run_of(
    values: np.ndarray | None, default: int, start: int, count: int, zero: Vector
) -> Vector:
    return zero + default if values is None else load_first(values, start, zero, count)


@inlined
def sum_rows(
    rows: Rows,
    order: np.ndarray | None,
    span: tuple[int, int],
    model: Linear,
    loss: CompiledLoss,
    gradient: np.ndarray,
    skip: int,
) -> tuple[float, float]:
    """A span of the rows of C-ordered X, or of the positions in `order` if there is one.

    The caller's next span starts `skip` positions after this one ends, and is fetched early.
    """
    (X, y, weights, offset), (coef, intercept, centre), (start, stop) = rows, model, span
    d, gap, zero, ahead = X.shape[1], pitch(X), zeros_for(coef), rows_ahead(X)
    derivatives = derivative_sums = loss_sums = pack(coef, (0, 0, 0, 0))
    quarter = (stop - start + 3) // 4
    # Four far-apart streams draw more from memory than one. The last ones may overlap a little.
    streams = spaced(start, quarter, stop - quarter)
    first_row = min(start, stop - 1) if order is None else item(order, min(start, stop - 1))
    previous = scaled((0, 0, 0, 0), 0, first_row * gap)
    for step in range(quarter):
        if order is None:
            quad, n_real = scaled(streams, 1, step), 4
            if step < 3:
                n_real = (stop - start - quarter + step) // quarter + 1
            later, upcoming = quad, scaled(quad, gap, _STREAM_AHEAD_BYTES // X.itemsize)
        else:
            first, last = start + 4 * step, order.size - 1
            quad, n_real = gathered(order, spaced(first, 1, stop - 1)), stop - first
            first += ahead + skip * (first + ahead >= stop)
            later = gathered(order, spaced(min(first, last), 1, last))
            upcoming = scaled(later, gap, 0)
            prefetch_quad(X, upcoming, last_lane(d, zero))
            prefetch_quad(y, later, 0)
        current = scaled(quad, gap, 0)
        # The last four rows join the gradient while these four arrive, so memory never idles.
        dots = (zero, zero, zero, zero)
        for j in range(0, d, lanes(zero)):
            prefetch_quad(X, upcoming, j)
            add_combination(gradient, j, load_rows(X, previous, j, centre, zero), derivatives)
            dots = plus_products(dots, load_rows(X, current, j, centre, zero), load(coef, j, zero))
        scores = totals(dots) + intercept + _quad_of(offset, 0, quad, later, coef)
        weight = _quad_of(weights, 1, quad, later, coef)
        values, derivatives = value_and_derivative(loss, scores, pack(coef, gathered(y, quad)))
        derivatives = keep_first(weight * derivatives, n_real)
        derivative_sums += derivatives
        loss_sums += keep_first(weight * values, n_real)
        previous = current
    for j in range(0, d, lanes(zero)):
        add_combination(gradient, j, load_rows(X, previous, j, centre, zero), derivatives)
    return total(derivative_sums), total(loss_sums)


def _sum_c_order(
    rows: Rows,
    width: Width | None,
    span: tuple[int, int],
    model: Linear,
    loss: CompiledLoss,
    gradient: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, float]:
    """With a `width`, rows go one to a lane, and their count is a multiple of the lanes."""
    if width is None:
        if is_costly(loss) and rows.X.shape[1] * model.coef.itemsize <= _SHORT_BYTES:
            return _sum_runs(rows, span, model, loss, gradient, scratch)
        return sum_rows(rows, None, span, model, loss, gradient, 0)
    (X, y, weights, offset), (coef, intercept, centre), d = rows, model, len(width)
    derivative_sums = loss_sums = zero = zeros_for(coef)
    step, ahead = lanes(zero), _NARROW_AHEAD_BYTES // X.itemsize
    for j in range(d):
        store(scratch, j * step, zero)
    for i in range(span[0], span[1], step):
        columns = load_columns(X, i * d, zero, width)
        scores = _run_of(offset, 0, i, step, zero) + intercept
        prefetch(y, i + ahead)
        for j in range(d):
            prefetch(X, i * d + j * step + ahead)
            scores += _centred(columns[j], centre, j) * item(coef, j)
        values, derivatives = value_and_derivative(loss, scores, load(y, i, zero))
        weight = _run_of(weights, 1, i, step, zero)
        derivatives *= weight
        derivative_sums += derivatives
        loss_sums += weight * values
        for j in range(d):
            sums = load(scratch, j * step, zero)
            store(scratch, j * step, sums + _centred(columns[j], centre, j) * derivatives)
    for j in range(d):
        gradient[j] += total(load(scratch, j * step, zero))
    return total(derivative_sums), total(loss_sums)


@inlined
def _centred(column: Vector, centre: np.ndarray | None, j: int) -> Vector:
    return column if centre is None else column - item(centre, j)


@inlined
def _less_centres(runs: Vectors, centre: np.ndarray | None, columns: Quad) -> Vectors:
    return runs if centre is None else minus(runs, gathered(centre, columns))


@inlined
def dot_columns(X: np.ndarray, start: int, m: int, model: Linear, out: np.ndarray) -> None:
    """coef·(x − centre) for m rows of Fortran-ordered X."""
    d, zero = X.shape[1], zeros_for(model.coef)
    for i in range(0, m, lanes(zero)):
        store(out, i, zero)
    for j in range(0, d, 4):
        columns, factors = spaced(j, 1, d - 1), gathered(model.coef, (j, j + 1, j + 2, j + 3))
        following, row = (j + 4, start) if j + 4 < d else (0, start + m)
        starts = column_starts(X, columns, start)
        upcoming = column_starts(X, spaced(following, 1, d - 1), row)
        for i in range(0, m, lanes(zero)):
            prefetch_quad(X, upcoming, i)
            runs = _less_centres(load_quad(X, starts, i, m, zero), model.centre, columns)
            add_combination(out, i, runs, factors)


@inlined
def combine_columns(
    X: np.ndarray,
    start: int,
    m: int,
    centre: np.ndarray | None,
    factors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Σ factor·(x − centre) over m rows of Fortran-ordered X."""
    d, zero = X.shape[1], zeros_for(factors)
    for j in range(0, d, 4):
        columns, dots = spaced(j, 1, d - 1), (zero, zero, zero, zero)
        starts = column_starts(X, columns, start)
        for i in range(0, m, lanes(zero)):
            prefetch(X, starts[0] + m + i)  # half the next tile now, so that memory never idles
            prefetch(X, starts[1] + m + i)
            runs = _less_centres(load_quad(X, starts, i, m, zero), centre, columns)
            dots = plus_products(dots, runs, load(factors, i, zero))
        store(out, j, totals(dots))


@inlined
def to_derivatives(
    rows: Rows | SparseRows,
    start: int,
    m: int,
    intercept: np.ndarray | float,
    loss: CompiledLoss,
    dots: np.ndarray,
) -> tuple[Vector, Vector]:
    """Turn m rows' dot products into weighted derivatives. Returns their sums, and the losses'."""
    derivative_sums = loss_sums = zero = zeros_for(dots)
    for i in range(0, m, lanes(zero)):
        prefetch(rows.y, start + m + i)
        scores = load(dots, i, zero) + _run_of(rows.offset, 0, start + i, m - i, zero) + intercept
        targets = load_first(rows.y, start + i, zero, m - i)
        values, derivatives = value_and_derivative(loss, scores, targets)
        weight = _run_of(rows.weights, 1, start + i, m - i, zero)
        derivatives = keep_first(weight * derivatives, m - i)
        store(dots, i, derivatives)
        derivative_sums += derivatives
        loss_sums += keep_first(weight * values, m - i)
    return derivative_sums, loss_sums


@inlined
def dot_rows(X: np.ndarray, start: int, m: int, model: Linear, out: np.ndarray) -> None:
    """As `dot_columns`, for C order."""
    d, zero = X.shape[1], zeros_for(model.coef)
    gap = pitch(X)
    ahead = max(4 * gap, _DOT_AHEAD_BYTES // X.itemsize)
    for i in range(0, m, 4):
        rows, dots = scaled(spaced(i, 1, m - 1), gap, start * gap), (zero, zero, zero, zero)
        for j in range(0, d, lanes(zero)):
            prefetch_quad(X, rows, j + ahead)
            runs = load_rows(X, rows, j, model.centre, zero)
            dots = plus_products(dots, runs, load(model.coef, j, zero))
        store(out, i, totals(dots))


@inlined
def _sum_runs(
    rows: Rows,
    span: tuple[int, int],
    model: Linear,
    loss: CompiledLoss,
    gradient: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, float]:
    """Short rows under a costly loss, which then gets whole vectors of scores instead of four."""
    X, d, zero = rows.X, rows.X.shape[1], zeros_for(model.coef)
    derivative_sums = loss_sums = zero
    ahead = _DOT_AHEAD_BYTES // X.itemsize + _RUN * pitch(X)
    for start in range(span[0], span[1], _RUN):
        m = min(_RUN, span[1] - start)
        dot_rows(X, start, m, model, scratch)
        derivatives, values = to_derivatives(rows, start, m, model.intercept, loss, scratch)
        derivative_sums, loss_sums = derivative_sums + derivatives, loss_sums + values
        for j in range(0, d, lanes(zero)):
            first = second = zero
            for i in range(0, m, 4):
                quad = scaled(spaced(i, 1, m - 1), pitch(X), start * pitch(X))
                prefetch(X, quad[0] + j + ahead)  # half of a later run, so that memory never idles
                prefetch(X, quad[1] + j + ahead)
                a, b, c, e = load_rows(X, quad, j, model.centre, zero)
                first += a * item(scratch, i) + b * item(scratch, i + 1)
                second += c * item(scratch, i + 2) + e * item(scratch, i + 3)
            store(gradient, j, load(gradient, j, zero) + first + second)
    return total(derivative_sums), total(loss_sums)


def _sum_fortran_order(
    rows: Rows,
    width: Width | None,
    span: tuple[int, int],
    model: Linear,
    loss: CompiledLoss,
    gradient: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, float]:
    """The scores come from memory, and then the gradient from cache."""
    X, start, m = rows.X, span[0], span[1] - span[0]
    dot_columns(X, start, m, model, scratch)
    sums = to_derivatives(rows, start, m, model.intercept, loss, scratch)
    combine_columns(X, start, m, model.centre, scratch, gradient)
    return total(sums[0]), total(sums[1])


_sum_tile = by_layout(_sum_c_order, _sum_fortran_order)


@inlined
def _sum_part(
    rows: Rows,
    width: Width | None,
    starts: tuple[int, int, int],
    models: Linear,
    loss: CompiledLoss,
    work: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Every target visits a tile of rows while it is in cache. Tiles are added up in float64."""
    (first, last, height), d, padded = starts, rows.X.shape[1], models.coef.shape[1]
    gradient, scratch = work[:padded], work[padded:]
    for start in range(first, last, height):
        for k in range(len(sums)):
            target, span = of_target(rows, k), (start, min(start + height, last))
            model = Linear(models.coef[k], item(models.intercept, k), models.centre)
            derivative, value = _sum_tile(target, width, span, model, loss, gradient, scratch)
            for j in range(d):
                sums[k, j] += gradient[j]
                gradient[j] = 0
            sums[k, d] += derivative
            sums[k, d + 1] += value


@Kernel
def sum_parts(
    rows: Rows,
    width: Width | None,
    bounds: np.ndarray,
    height: int,
    models: Linear,
    loss: CompiledLoss,
    work: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the gradient and the loss of the rows between `bounds` to `sums[part, target]`."""
    for p in prange(len(bounds) - 1):
        _sum_part(rows, width, (bounds[p], bounds[p + 1], height), models, loss, work[p], sums[p])


@Kernel
def derivative_parts(
    scores: np.ndarray, y: np.ndarray, bounds: np.ndarray, loss: CompiledLoss, out: np.ndarray
) -> None:
    """Each row's, unweighted. `out` is padded, and `bounds` fall between vectors."""
    for p in prange(len(bounds) - 1):
        zero = zeros_for(out)
        for i in range(bounds[p], bounds[p + 1], lanes(zero)):
            count = bounds[p + 1] - i
            pair = load_first(scores, i, zero, count), load_first(y, i, zero, count)
            store(out, i, value_and_derivative(loss, pair[0], pair[1])[1])
