"""The stepping loop for CSR rows. A step costs only its rows' non-zeros: see `updates`."""

import numpy as np

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.elementwise import CompiledLoss, soft_threshold, value_and_derivative
from fastgd.kernels.rows import Csr, SparseRows, offset_of, weight_of
from fastgd.kernels.simd import item
from fastgd.kernels.sparse import dot_row, entries, entry, fetch_ahead
from fastgd.kernels.updates import (
    Iterate,
    Update,
    cumulative_cut,
    entry_penalty,
    passive_derivative,
    proximal,
    rate_at,
    record,
    share_of_average,
    uniform,
)

_LEAST_SCALE = 1e-4  # the lazy average loses as many digits as the scale has shrunk by


@inlined
def _step_derivative(
    X: Csr, row: int, value: float, derivative: float, rate: float, passive: int | None
) -> float:
    if passive is None:
        return derivative
    norm = 0.0
    for position in entries(X, row):
        norm += entry(X, position)[1] ** 2
    return passive_derivative(passive, value, derivative, norm, rate)


@inlined
def _settle_average(
    average: np.ndarray | None, coef: np.ndarray, keep: float, blend: float
) -> None:
    if average is not None:
        for j in range(len(coef)):
            average[j] = keep * average[j] + keep * blend * coef[j]


@inlined
def _settle(coef: np.ndarray, scale: float, due: float, applied: np.ndarray | None) -> None:
    """Bring every coefficient up to date with the lazy penalties."""
    if applied is not None:
        for j in range(len(applied)):
            coef[j], applied[j] = soft_threshold(coef[j], due - applied[j]), 0.0
    if scale != 1:
        for j in range(len(coef)):
            coef[j] *= scale


@inlined
def _after_cut(w: float, j: np.uintp, paid: np.ndarray | None, owed: float, scale: float) -> float:
    if paid is None:
        return w
    cut = cumulative_cut(w, owed * (1 / scale), paid[j] * (1 / scale))
    paid[j] -= cut * scale
    return w - cut


@inlined
def _keep_average(average: np.ndarray | None, j: np.uintp, change: float) -> None:
    if average is not None:
        average[j] -= change


@inlined
def _penalise(
    X: Csr,
    order: np.ndarray,
    batch: range,
    rate: float,
    update: Update,
    table: np.ndarray,
    coef: np.ndarray,
) -> None:
    if update.by_entry:
        for place in batch:
            for position in entries(X, item(order, place)):
                j, _ = entry(X, position)
                coef[j] = entry_penalty(coef[j], j, rate / len(batch), table)
    else:
        for column in range(table.shape[1]):
            coef[column] = proximal(coef[column], column, rate, table)


@Kernel
def sparse_steps(
    rows: SparseRows,
    order: np.ndarray,
    rates: np.ndarray,
    loss: CompiledLoss,
    update: Update,
    iterate: Iterate,
    moves: np.ndarray,
    applied: np.ndarray | None,
    table: np.ndarray | None,
    trail: np.ndarray | None,
) -> None:
    """`moves` has room for a batch.

    Penalties and averaging are lazy, and exact. The true coefficients are
    `scale·soft_threshold(coef, due − applied)`, and their average is `keep·(average + blend·coef)`.
    Bounds, and penalties that differ by column, are instead in a `table` from `by_column`. Unless
    they go by entry, each step then sweeps all columns. With no `trail`, the unweighted loss is
    summed in `iterate`.
    """
    X, coef, average, scalars = rows.X, iterate.coef, iterate.average, iterate.scalars[0]
    intercept, mean_intercept = scalars.intercept, scalars.mean_intercept
    n_seen, owed, step, length = scalars.n_seen, scalars.l1_owed, 0, order.shape[1]
    l2, l1, passive = uniform(update.l2), uniform(update.l1), update.passive_aggressive
    for run in range(len(order)):
        end, run_loss = (run + 1) * length, 0.0
        scale, due, keep, blend = 1.0, 0.0, 1.0, 0.0
        for start in range(run * length, end, len(moves)):
            m, rate = min(len(moves), end - start), rate_at(rates, step)
            for i in range(m):
                fetch_ahead(rows, order, start + i)
                row = item(order, start + i)
                if applied is not None:
                    for position in entries(X, row):
                        j, _ = entry(X, position)
                        coef[j], applied[j] = soft_threshold(coef[j], due - applied[j]), due
                score = scale * dot_row(X, row, coef) + intercept + offset_of(rows.offset, row)
                weight = weight_of(rows.weights, row)
                value, derivative = value_and_derivative(loss, score, item(rows.y, row))
                derivative = _step_derivative(X, row, value, derivative, rate, passive)
                moves[i] = rate / m * weight * derivative
                run_loss += value if trail is None else value * weight
            n_seen, owed, step = n_seen + m, owed + rate * l1, step + 1
            scale *= max(update.least_decay, 1 - 2 * rate * l2)
            share = share_of_average(average, update, n_seen, m)
            if share == 1 or not _LEAST_SCALE < abs(scale) < 1 / _LEAST_SCALE:
                _settle_average(average, coef, keep * (share < 1), blend)
                _settle(coef, scale, due, applied)
                scale, due, keep, blend = 1.0, 0.0, 1.0, 0.0
            if table is not None and not update.by_entry:
                for column in range(table.shape[1]):
                    coef[column] *= 1 - 2 * rate * table[0, column]
            for i in range(m):
                intercept -= moves[i] * update.fit_intercept
                move = moves[i] * (1 / scale)
                for position in entries(X, item(order, start + i)):
                    j, x = entry(X, position)
                    w = _after_cut(coef[j] - move * x, j, iterate.l1_paid, owed, scale)
                    _keep_average(average, j, blend * (w - coef[j]))
                    coef[j] = w
            if table is not None:
                _penalise(X, order, range(start, start + m), rate, update, table, coef)
            due += rate * l1 / abs(scale)
            keep *= 1 - share if share < 1 else 1.0
            blend += share * scale / keep
            mean_intercept += (intercept - mean_intercept) * share
        _settle_average(average, coef, keep, blend)
        _settle(coef, scale, due, applied)
        if trail is not None:
            record(trail[run], coef, intercept, run_loss)
        else:
            scalars.loss += run_loss
    scalars.intercept = intercept
    if trail is None:
        scalars.mean_intercept, scalars.n_seen, scalars.l1_owed = mean_intercept, n_seen, owed
