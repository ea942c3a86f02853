"""The stepping loop for dense rows in C order. `updates` describes a step and the arguments."""

import numpy as np
from numba import prange

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.elementwise import CompiledLoss, clamp, soft_threshold, value_and_derivative
from fastgd.kernels.gradient import last_lane, rows_ahead, sum_rows
from fastgd.kernels.rows import Linear, Rows, offset_of, peek, prefetch_target, weight_of
from fastgd.kernels.simd import (
    Vector,
    item,
    lanes,
    load,
    load_first,
    prefetch,
    store,
    total,
    zeros_for,
)
from fastgd.kernels.updates import (
    Iterate,
    Strength,
    Update,
    cumulative_cut,
    passive_derivative,
    rate_at,
    record,
    share_of_average,
    uniform,
)


@inlined
def _decay(l2: Strength, j: int, rate: float, least: float, like: Vector) -> Vector:
    return like + 1 if l2 is None else clamp(1 - 2 * rate * load(l2, j, like), least, np.inf)


@inlined
def _shrunk(
    w: Vector, j: int, l1: Strength, rate: float, owed: float, paid: np.ndarray | None
) -> Vector:
    if paid is not None:
        cut = cumulative_cut(w, owed, load(paid, j, w))
        store(paid, j, load(paid, j, w) - cut)
        return w - cut
    return w if l1 is None else soft_threshold(w, rate * load(l1, j, w))


@inlined
def _bounded(w: Vector, j: int, bounds: np.ndarray | None) -> Vector:
    if bounds is None:
        return w
    return clamp(w, load(bounds, j, w), load(bounds, bounds.shape[1] + j, w))


@inlined
def _is_linear(l1: Strength, paid: np.ndarray | None, bounds: np.ndarray | None) -> bool:
    """Whether a step only decays the coefficients and adds a multiple of the row."""
    return l1 is None and paid is None and bounds is None


@inlined
def _add_to_average(average: np.ndarray | None, j: int, w: Vector, share: float) -> None:
    if average is not None:
        store(average, j, load(average, j, w) + (w - load(average, j, w)) * share)


@inlined
def _sum_batch(
    rows: Rows,
    order: np.ndarray,
    span: tuple[int, int],
    model: Linear,
    loss: CompiledLoss,
    passive: int | None,
    rate: float,
    sums: np.ndarray,
    skip: int,
) -> tuple[float, float]:
    """As `sum_rows`. A passive-aggressive step also needs each row's length."""
    if passive is None:
        return sum_rows(rows, order, span, model, loss, sums, skip)
    X, d, zero = rows.X, rows.X.shape[1], zeros_for(sums)
    derivative_sum = loss_sum = 0.0
    for position in range(span[0], span[1]):
        row, later, dot, norm = item(order, position), peek(order, position + 8), zero, zero
        prefetch_target(rows, later)
        for j in range(0, d, lanes(zero)):
            prefetch(X, later * d + j)
            x = load_first(X, row * d + j, zero, d - j)
            dot, norm = dot + x * load(model.coef, j, zero), norm + x * x
        score = total(dot) + model.intercept + offset_of(rows.offset, row)
        value, derivative = value_and_derivative(loss, score, item(rows.y, row))
        derivative = passive_derivative(passive, value, derivative, total(norm), rate)
        derivative *= weight_of(rows.weights, row)
        for j in range(0, d, lanes(zero)):
            x = load_first(X, row * d + j, zero, d - j)
            store(sums, j, load(sums, j, zero) + x * derivative)
        derivative_sum, loss_sum = derivative_sum + derivative, loss_sum + value
    return derivative_sum, loss_sum


@inlined
def _take_parts(partials: np.ndarray, j: int, like: Vector) -> Vector:
    """The parts' summed gradient at j, which is then cleared."""
    gradient = like
    for p in range(len(partials)):
        gradient += load(partials, p * partials.shape[1] + j, like)
        store(partials, p * partials.shape[1] + j, like)
    return gradient


@Kernel
def dense_steps(
    rows: Rows,
    order: np.ndarray,
    rates: np.ndarray,
    loss: CompiledLoss,
    update: Update,
    iterate: Iterate,
    partials: np.ndarray | None,
    trail: np.ndarray | None,
) -> None:
    """A batch is summed in `len(partials)` fixed parts, which threads may share out.

    With no `partials` a step is one row, and one sweep both applies it and scores the next row.
    If the step is linear, that score is taken without it and mended by the two rows' `overlap`, so
    that the sums need not wait for the derivative.
    With no `trail`, the unweighted loss and the penalty that each row finds are summed in
    `iterate`, as scikit-learn's stopping rule wants them.
    """
    (X, y, weights, offset), coef, scalars = rows, iterate.coef, iterate.scalars[0]
    d, zero, ahead = X.shape[1], zeros_for(coef), rows_ahead(X)
    size, length = 1 if partials is None else update.batch_size, order.shape[1]
    l2, l1, passive = uniform(update.l2), uniform(update.l1), update.passive_aggressive
    intercept, mean_intercept = scalars.intercept, scalars.mean_intercept
    n_seen, owed, step, row = scalars.n_seen, scalars.l1_owed, 0, item(order, 0)
    dot = overlap = squares = sizes = penalties = zero
    is_linear, factor = _is_linear(update.l1, iterate.l1_paid, update.bounds), 0.0
    for j in range(0, d, lanes(zero)):
        w = load(coef, j, zero)
        dot += load_first(X, row * d + j, zero, d - j) * w
        squares, sizes = squares + w * w, sizes + clamp(w, 0 - w, np.inf)
    for run in range(len(order)):
        end, run_loss = (run + 1) * length, 0.0
        for start in range(run * length, end, size):
            m, rate = min(size, end - start), rate_at(rates, step)
            if partials is None:
                later, following = peek(order, start + ahead), peek(order, start + 1)
                prefetch(X, later * d + last_lane(d, zero))
                prefetch_target(rows, later)
                score = total(dot) + offset_of(offset, row) + (intercept - factor * total(overlap))
                value, derivative = value_and_derivative(loss, score, item(y, row))
                run_loss += value if trail is None else value * weight_of(weights, row)
                factor = move = derivative * (rate * weight_of(weights, row))
            else:
                n_parts, model = len(partials), Linear(coef, intercept, None)
                part_size = m if n_parts == 1 else (m + n_parts - 1) // n_parts
                for p in prange(n_parts):
                    first, sums = start + int(np.intp(p)) * part_size, partials[p]
                    span = first, min(first + part_size, start + m)
                    sums[-2], sums[-1] = _sum_batch(
                        rows, order, span, model, loss, passive, rate, sums, m - part_size
                    )
                factor, move = rate / m, 0.0
                for part in range(n_parts):
                    move = move + factor * partials[part, -2]
                    run_loss = run_loss + partials[part, -1]
            intercept -= move * update.fit_intercept
            n_seen, owed, step = n_seen + m, owed + rate * l1, step + 1
            share = share_of_average(iterate.average, update, n_seen, m)
            mean_intercept += (intercept - mean_intercept) * share
            penalties += (squares * l2 + sizes * l1) * m
            old_sizes, dot, overlap, squares, sizes = sizes, zero, zero, zero, zero
            for j in range(0, d, lanes(zero)):
                if partials is None:
                    prefetch(X, later * d + j)
                    gradient = load_first(X, row * d + j, zero, d - j)
                else:
                    gradient = _take_parts(partials, j, zero)
                kept = load(coef, j, zero) * _decay(update.l2, j, rate, update.least_decay, zero)
                w = kept - gradient * factor
                squares, sizes = squares + w * w, sizes + clamp(w, 0 - w, np.inf)
                w = _shrunk(w, j, update.l1, rate, owed, iterate.l1_paid)
                w = _bounded(w, j, update.bounds)
                store(coef, j, w)
                _add_to_average(iterate.average, j, w, share)
                if partials is None:
                    x = load_first(X, following * d + j, zero, d - j)
                    if is_linear:
                        dot, overlap = dot + x * kept, overlap + x * gradient
                    else:
                        dot += x * w
            if move == 0:  # scikit-learn then only rescales the l1 norm that it last measured
                sizes = old_sizes * max(0.0, 1 - 2 * rate * l2)
            if partials is None:
                row = following
        if trail is not None:
            record(trail[run], coef, intercept, run_loss)
        else:
            scalars.loss += run_loss
    scalars.intercept = intercept
    if trail is None:
        scalars.mean_intercept, scalars.n_seen, scalars.l1_owed = mean_intercept, n_seen, owed
        scalars.penalty += total(penalties)
