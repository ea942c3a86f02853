"""scikit-learn's update rules, over dense and CSR rows.

Coefficients shrink by the l2 penalty, move along the row, and then pay what they owe of the
cumulative l1 penalty (Tsuruoka, Tsujii and Ananiadou, 2009). `paid` is None if there is no l1,
`average` if there is no averaging, and `batch` if each row is a step. `running` holds the scalars
named below.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd.kernels import sparse_steps, steps
from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.gradient import rows_ahead
from fastgd.kernels.losses import Loss, value_and_slope
from fastgd.kernels.simd import (
    clamp,
    item,
    lanes,
    load,
    load_first,
    prefetch,
    store,
    total,
    zeros_for,
)
from fastgd.kernels.sparse import Csr, dot_row, entries, entry
from fastgd.kernels.steps import peek, rate_at

INTERCEPT, MEAN_INTERCEPT, OWED, N_SEEN, LOSS_SUM, PENALTY_SUM = range(6)


class OnlineRule(NamedTuple):
    """Each row's objective is `loss_scale·loss + l2/2·‖w‖² + l1·‖w‖₁`."""

    loss_scale: float
    l2: float
    l1: float
    passive: int
    """0, or which of the two passive-aggressive rules sets the step."""
    fit_intercept: bool
    average_from: float
    batch_size: int


@inlined
def _respond(
    error: float, norm: float, rate: float, rule: OnlineRule, loss: Loss | None
) -> tuple[float, float]:
    """A row's loss, and the multiple of the row to add."""
    value, slope = value_and_slope(error, 1.0, loss)
    if rule.passive == 0:
        return value, -2 * rule.loss_scale * rate * slope
    size = rule.loss_scale * value / (norm if rule.passive == 1 else norm + 0.5 / rate)
    if rule.passive == 1:
        size = min(rate, size) if norm > 0 else 0.0
    return value, -size if error > 0 else size


@inlined
def _share_of_average(m: int, n_seen: float, rule: OnlineRule) -> float:
    """How much of the running average a step of m rows makes up."""
    return min(1.0, m / (n_seen - rule.average_from + 1)) if n_seen >= rule.average_from else 0.0


@inlined
def _truncation(w: Any, owed: float, paid: Any) -> Any:
    return clamp(w, paid - owed, paid + owed)


@inlined
def _magnitude(w: Any) -> Any:
    return clamp(w, 0 - w, np.inf)


@Kernel
def dense_online_steps(
    X: np.ndarray,
    y: np.ndarray,
    weights: Any,
    order: np.ndarray,
    rates: np.ndarray,
    rule: OnlineRule,
    loss: Loss | None,
    coef: np.ndarray,
    paid: Any,
    average: Any,
    batch: Any,
    running: np.ndarray,
) -> None:
    """The vectors are padded. As in scikit-learn, the penalty is summed as each row finds it."""
    d, zero, ahead = X.shape[1], zeros_for(coef), rows_ahead(X)
    size = 1 if batch is None else rule.batch_size
    half = (d + 15) // 16 * 8
    intercept, mean_intercept, owed = running[INTERCEPT], running[MEAN_INTERCEPT], running[OWED]
    n_seen, loss_sum, squares, sizes, penalties = running[N_SEEN], 0.0, zero, zero, zero
    for j in range(0, d, lanes(zero)):
        w = load(coef, j, zero)
        squares, sizes = squares + w * w, sizes + _magnitude(w)
    for step, start in enumerate(range(0, len(order), size)):
        m, rate = min(size, len(order) - start), rate_at(rates, step)
        moved, offset, upcoming = 0.0, 0, 0
        for i in range(start, start + m):
            row, dot, norm = item(order, i), zero, zero
            offset, upcoming = (
                row * d,
                steps.fetch_ahead(X, y, weights, peek(order, i + ahead), zero),
            )
            for j in range(0, d, lanes(zero)):
                prefetch(X, upcoming + (j >> 1))
                x = load_first(X, offset + j, zero, d - j)
                dot, norm = dot + x * load(coef, j, zero), norm + x * x
            error = total(dot) + (intercept - item(y, row))
            value, update = _respond(error, total(norm) if rule.passive else 0.0, rate, rule, loss)
            if weights is not None:
                update *= item(weights, row)
            loss_sum += value
            penalties += squares * (rule.l2 / 2) + sizes * rule.l1
            if batch is not None:
                update /= m
                for j in range(0, d, lanes(zero)):
                    prefetch(X, upcoming + half + (j >> 1))
                    store(
                        batch,
                        j,
                        load(batch, j, zero) + load_first(X, offset + j, zero, d - j) * update,
                    )
            moved += update
        n_seen += m
        shrink, owed = max(0.0, 1 - rate * rule.l2), owed + rate * rule.l1
        share = _share_of_average(m, n_seen, rule)
        intercept += moved * rule.fit_intercept
        mean_intercept += (intercept - mean_intercept) * share
        old_sizes, squares, sizes = sizes, zero, zero
        for j in range(0, d, lanes(zero)):
            prefetch(X, upcoming + half + (j >> 1))
            w = load(coef, j, zero) * shrink
            if batch is None:
                w += load_first(X, offset + j, zero, d - j) * moved
            else:
                w += load(batch, j, zero)
                store(batch, j, zero)
            squares += w * w
            if paid is not None:
                sizes += _magnitude(w)
                cut = _truncation(w, owed, load(paid, j, zero))
                store(paid, j, load(paid, j, zero) - cut)
                w -= cut
            store(coef, j, w)
            if average is not None:
                store(average, j, load(average, j, zero) + (w - load(average, j, zero)) * share)
        if moved == 0:
            sizes = old_sizes * shrink
    running[INTERCEPT], running[MEAN_INTERCEPT], running[OWED] = intercept, mean_intercept, owed
    running[N_SEEN] = n_seen
    running[LOSS_SUM] += loss_sum
    running[PENALTY_SUM] += total(penalties)


@inlined
def _settle(coef: np.ndarray, scale: float, average: Any, keep: float, blend: float) -> None:
    if average is not None:
        for j in range(len(coef)):
            average[j] = keep * average[j] + keep * blend * coef[j]
    if scale != 1:
        for j in range(len(coef)):
            coef[j] *= scale


@Kernel
def sparse_online_steps(
    X: Csr,
    y: np.ndarray,
    weights: Any,
    order: np.ndarray,
    rates: np.ndarray,
    rule: OnlineRule,
    loss: Loss | None,
    coef: np.ndarray,
    paid: Any,
    average: Any,
    batch: np.ndarray,
    running: np.ndarray,
) -> None:
    """The coefficients are `scale·coef`, and their average is `keep·(average + blend·coef)`."""
    intercept, mean_intercept, owed = running[INTERCEPT], running[MEAN_INTERCEPT], running[OWED]
    n_seen, loss_sum, scale, keep, blend = running[N_SEEN], 0.0, 1.0, 1.0, 0.0
    for step, start in enumerate(range(0, len(order), len(batch))):
        m, rate = min(len(batch), len(order) - start), rate_at(rates, step)
        for i in range(m):
            sparse_steps.fetch_ahead(X, y, weights, order, start + i)
            row, norm = item(order, start + i), 0.0
            if rule.passive:
                for position in entries(X, row):
                    norm += entry(X, position)[1] ** 2
            error = scale * dot_row(X, row, coef) + intercept - item(y, row)
            value, update = _respond(error, norm, rate, rule, loss)
            batch[i] = update / m if weights is None else update / m * item(weights, row)
            loss_sum += value
        n_seen += m
        scale, owed = scale * max(0.0, 1 - rate * rule.l2), owed + rate * rule.l1
        share = _share_of_average(m, n_seen, rule)
        if scale < 1e-4 or share == 1:
            _settle(coef, scale, average, keep * (share < 1), blend)
            scale, keep, blend = 1.0, 1.0, 0.0
        inverse = 1 / scale
        for i in range(m):
            intercept += batch[i] * rule.fit_intercept
            for position in entries(X, item(order, start + i)):
                j, x = entry(X, position)
                old = coef[j]
                new = old + batch[i] * inverse * x
                if paid is not None:
                    cut = _truncation(new, owed * inverse, paid[j] * inverse)
                    new, paid[j] = new - cut, paid[j] - cut * scale
                coef[j] = new
                if average is not None:
                    average[j] -= blend * (new - old)
        if average is not None:
            keep *= 1 - share if share < 1 else 1.0
            blend += share * scale / keep
            mean_intercept += (intercept - mean_intercept) * share
    _settle(coef, scale, average, keep, blend)
    running[INTERCEPT], running[MEAN_INTERCEPT], running[OWED] = intercept, mean_intercept, owed
    running[N_SEEN] = n_seen
    running[LOSS_SUM] += loss_sum
