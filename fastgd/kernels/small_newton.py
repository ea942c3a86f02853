"""Plain Newton steps on a table that fits in cache, all in one call.

On so few rows, Python would take longer over a step than the arithmetic does. This gives up on
anything hard, which `solvers.newton` then solves.
"""

import numpy as np

from fastgd.kernels.compiling import Kernel, inlined
from fastgd.kernels.elementwise import CompiledLoss, clamp, value_and_derivative
from fastgd.kernels.quads import load_quad, plus_products, scaled, spaced
from fastgd.kernels.rows import Rows
from fastgd.kernels.simd import (
    item,
    lanes,
    largest,
    load,
    store,
    total,
    totals,
    zeros_for,
)

_NUDGE = 1e-6  # of a score. The change in the derivative gives six digits of the curvature.
_TRUSTED_PIVOT = 1e-7  # of its diagonal, which those digits resolve
_LOCAL = 0.25  # a move of a score over which its curvature changes by no more than a third
_MAX_HALVINGS = 8


@inlined
def _largest_score(Z: np.ndarray, w: np.ndarray, out: np.ndarray) -> float:
    """Also writes them all."""
    top = zero = zeros_for(out)
    for i in range(0, len(out), lanes(zero)):
        score = zero
        for j in range(len(Z)):
            score += load(Z, j * len(out) + i, zero) * item(w, j)
        store(out, i, score)
        top = clamp(clamp(score, 0 - score, np.inf), top, np.inf)
    return largest(top)


@inlined
def _measure(rows: Rows, loss: CompiledLoss, slopes: np.ndarray, bends: np.ndarray) -> float:
    """Given scores in `slopes`, write the weighted derivatives, and return the weighted loss."""
    sums = zero = zeros_for(slopes)
    for i in range(0, len(slopes), lanes(zero)):
        score, y = load(slopes, i, zero) + load(rows.offset, i, zero), load(rows.y, i, zero)
        (value, slope), weight = value_and_derivative(loss, score, y), load(rows.weights, i, zero)
        nudged = value_and_derivative(loss, score + _NUDGE, y)[1]
        store(bends, i, (nudged - slope) * weight * (1 / _NUDGE))
        store(slopes, i, slope * weight)
        sums += value * weight
    return total(sums)


@inlined
def _dots(Z: np.ndarray, count: int, vector: np.ndarray, out: np.ndarray) -> None:
    """Of the first `count` rows of Z, and up to three more."""
    zero, n = zeros_for(Z), len(vector)
    for j in range(0, count, 4):
        quad, sums = scaled(spaced(j, 1, len(Z) - 1), n, 0), (zero, zero, zero, zero)
        for i in range(0, n, lanes(zero)):
            sums = plus_products(sums, load_quad(Z, quad, i, n, zero), load(vector, i, zero))
        store(out, j, totals(sums))


@inlined
def _solve(hessian: np.ndarray, gradient: np.ndarray, step: np.ndarray) -> float:
    """By Cholesky, in place. Returns the step's gain, or NaN if a pivot cannot be trusted."""
    size, gain = len(hessian) - 2, 0.0
    for j in range(size):
        row, rest = hessian[j], -gradient[j]
        for i in range(j + 1):
            value = row[i]
            for t in range(i):
                value -= row[t] * hessian[i, t]
            if i == j and not value > _TRUSTED_PIVOT * row[j]:
                return np.nan
            row[i] = np.sqrt(value) if i == j else value / hessian[i, i]
        for i in range(j):
            rest -= row[i] * step[i]
        step[j] = rest / row[j]
        gain += step[j] ** 2 / 2
    for j in range(size - 1, -1, -1):
        step[j] /= hessian[j, j]
        for i in range(j):
            step[i] -= hessian[j, i] * step[j]
    return gain


@Kernel
def small_newton(
    rows: Rows,
    loss: CompiledLoss,
    l2: np.ndarray,
    enough: float,
    w: np.ndarray,
    work: np.ndarray,
    hessian: np.ndarray,
    trail: np.ndarray,
) -> tuple[int, float]:
    """Step from `w` until a step moves no score far, and gains under `enough` of the objective.

    `rows.X` has a row for each parameter. All are padded to whole vectors, and the weights add up
    to 1. `trail` gets each step's parameters and loss. Returns their number, or 0 if it gave up;
    and that last gain.
    """
    Z, size = rows.X, len(w)
    gradient, step = hessian[size], hessian[size + 1]
    slopes, bends, scratch = work[0], work[1], work[2]
    objective, gain, length, count, is_last = np.inf, 0.0, 1.0, -1, False
    while count < len(trail) and length > 0.5**_MAX_HALVINGS:
        _largest_score(Z, w, slopes)
        value = trial = _measure(rows, loss, slopes, bends)
        for j in range(size):
            trial += l2[j] * w[j] ** 2
        if not (is_last or trial <= objective):
            length /= 2
            for j in range(size):
                w[j] -= length * step[j]
            continue
        for j in range(size * (count >= 0)):
            trail[count, j], trail[count, size] = w[j], value
        if is_last:
            return count + 1, gain
        objective, length, count = trial, 1.0, count + 1
        _dots(Z, size, slopes, gradient)
        for j in range(size):
            for i in range(len(scratch)):
                scratch[i] = Z[j, i] * bends[i]
            _dots(Z, j + 1, scratch, hessian[j])
            gradient[j] += 2 * l2[j] * w[j]
            hessian[j, j] += 2 * l2[j]
        gain = _solve(hessian, gradient, step)
        if not gain >= 0:
            break
        is_last = gain <= enough * objective and _largest_score(Z, step, scratch) <= _LOCAL
        for j in range(size):
            w[j] += step[j]
    return 0, gain
