"""The lasso at each of some penalties in turn, exactly, by keeping a factor of the active columns.

It minimises `Σ weight·(y − b − x·w)² + l2·‖w‖² + l1·‖w‖₁`. From one penalty to the next only a few
columns come and go, and each costs an update of the Cholesky factor instead of a new one. The time
does not depend on how correlated the columns are, as that of coordinate descent does.
"""

from typing import NamedTuple

import numpy as np

from fastgd.kernels.compiling import Kernel, inlined

_COLLINEAR = 1e-11  # of a column's squared length: what rounding may leave of it beside the others
_PULL_ROUNDING = 1e-11  # of the greatest pull that a column of its length could have
_MOST_ROUNDS = 200  # at one penalty. It takes two or three, so this only bounds a fault.
_FEWEST_ADDED = 16  # in a round, or a quarter of the active columns: most of any more would leave


class Columns(NamedTuple):
    """`X` has a row for each column. Those whose `means` are not zeros are fitted about them."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    squares: np.ndarray
    """Each one's weighted squared length. One with none stays at zero."""


class Terms(NamedTuple):
    """At a value v, the l1 penalty is `l1 + v·direction`."""

    l2: np.ndarray
    l1: np.ndarray
    direction: np.ndarray


class Active(NamedTuple):
    """The columns that are not at zero come first. `root` is upper triangular."""

    columns: np.ndarray
    coef: np.ndarray
    signs: np.ndarray
    root: np.ndarray


@inlined
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inlined
def _add_multiple(out: np.ndarray, factor: float, values: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] += factor * values[i]


@inlined
def _solve_transposed(root: np.ndarray, size: int, values: np.ndarray) -> None:
    for i in range(size):
        values[i] /= root[i, i]
        _add_multiple(values[i + 1 : size], -values[i], root[i][i + 1 : size])


@inlined
def _solve(root: np.ndarray, size: int, values: np.ndarray) -> None:
    for i in range(size - 1, -1, -1):
        values[i] = (values[i] - _dot(root[i][i + 1 : size], values[i + 1 : size])) / root[i, i]


@inlined
def _remove(active: Active, size: int, place: int, beside: np.ndarray) -> None:
    """Rotations make the factor triangular again. `beside` loses the same entry."""
    columns, coef, signs, root = active
    for i in range(size):
        row = root[i][max(place, i - 1) : size]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(place, size - 1):
        columns[i], coef[i], signs[i] = columns[i + 1], coef[i + 1], signs[i + 1]
        beside[i], upper, lower = beside[i + 1], root[i][i : size - 1], root[i + 1][i : size - 1]
        length = np.hypot(upper[0], lower[0])
        cos, sin = upper[0] / length, lower[0] / length
        for j in range(len(upper)):
            upper[j], lower[j] = cos * upper[j] + sin * lower[j], cos * lower[j] - sin * upper[j]


@inlined
def _overlap(
    data: Columns, active: Active, size: int, j: int, weighted: np.ndarray, out: np.ndarray
) -> float:
    """Column j's entries in the factor. Returns the squared length that they account for."""
    column, mean = data.X[j], data.means[j]
    for i in range(len(weighted)):
        weighted[i] = data.weights[i] * (column[i] - mean)
    for place in range(size):
        out[place] = _dot(data.X[active.columns[place]], weighted)
    _solve_transposed(active.root, size, out)
    return _dot(out[:size], out[:size])


@inlined
def _first_zero(active: Active, size: int, step: np.ndarray, l1: np.ndarray) -> tuple[int, float]:
    """The coefficient that a step brings to its corner first, and how far along; or −1."""
    first, least = -1, np.inf
    for place in range(size):
        if step[place] * active.signs[place] < 0 and l1[active.columns[place]] > 0:
            length = max(0.0, -active.coef[place] / step[place])
            if length < least:
                first, least = place, length
    return first, least


@inlined
def _minimise(
    active: Active, size: int, l1: np.ndarray, slope: np.ndarray, step: np.ndarray
) -> int:
    """Over the active columns, dropping each that reaches zero. Returns how many are left."""
    while size:
        for place in range(size):
            step[place] = slope[place] / -2
        _solve_transposed(active.root, size, step)
        _solve(active.root, size, step)
        first, length = _first_zero(active, size, step, l1)
        _add_multiple(active.coef[:size], min(length, 1.0), step)
        if length >= 1:
            break
        _add_multiple(slope[:size], -length, slope)
        _remove(active, size, first, slope)
        size -= 1
    return size


@inlined
def _residuals(data: Columns, active: Active, size: int, out: np.ndarray) -> None:
    shift = 0.0
    for place in range(size):
        shift += active.coef[place] * data.means[active.columns[place]]
    for i in range(len(out)):
        out[i] = data.y[i] + shift
    for place in range(size):
        _add_multiple(out, -active.coef[place], data.X[active.columns[place]])


@Kernel
def measure_columns(data: Columns, candidates: np.ndarray, is_centred: bool, least: float) -> None:
    """Fill in their means and squares, by weights that add up to 1. Under `least`, it is 0."""
    for j in candidates:
        column, mean, square = data.X[j], _dot(data.X[j], data.weights) * is_centred, 0.0
        for i in range(len(column)):
            square += data.weights[i] * (column[i] - mean) ** 2
        data.means[j], data.squares[j] = mean, square if square > least else 0.0


@Kernel
def lasso_path(
    data: Columns,
    terms: Terms,
    candidates: np.ndarray,
    values: np.ndarray,
    active: Active,
    size: int,
    coefs: np.ndarray,
    residuals: np.ndarray,
) -> tuple[int, int]:
    """Fill a row of `coefs` and of `residuals` for each value, using only the `candidates`.

    Returns how many values it solved, and how many columns are then active.
    """
    (n_columns, n), columns, root = data.X.shape, active.columns, active.root
    slope, step = np.empty(len(columns)), np.empty(len(columns))
    weighted, scratch, before = np.empty(n), np.empty(n), np.empty(n)
    pulls, is_active = np.zeros(n_columns), np.zeros(n_columns, np.bool_)
    # A pull changes by at most its column's `reach` times the distance that the residuals travel.
    reach, measured_at, travel = 2 * np.sqrt(data.squares), np.full(n_columns, -np.inf), 0.0
    rounding = _PULL_ROUNDING * np.sqrt(_dot(data.y * data.weights, data.y))
    waiting, urgency = np.empty(len(candidates), np.intp), np.empty(len(candidates))
    _residuals(data, active, size, before)
    for v in range(len(values)):
        l1, residual = terms.l1 + values[v] * terms.direction, residuals[v]
        for n_rounds in range(_MOST_ROUNDS + 1):
            if n_rounds:
                size = _minimise(active, size, l1, slope, step)
            _residuals(data, active, size, residual)
            moved = 0.0
            for i in range(n):
                moved += data.weights[i] * (residual[i] - before[i]) ** 2
                before[i], weighted[i] = residual[i], 2 * data.weights[i] * residual[i]
            travel += np.sqrt(moved)
            is_active[:], is_level, n_waiting = False, True, 0
            for place in range(size):
                j, coef = columns[place], active.coef[place]
                slope[place] = 2 * terms.l2[j] * coef + l1[j] * active.signs[place]
                slope[place] -= _dot(data.X[j], weighted)
                is_active[j] = True
                is_level &= abs(slope[place]) <= rounding * reach[j]
            if not is_level and not n_rounds:
                continue
            for j in candidates:
                limit = l1[j] + rounding * reach[j]
                if is_active[j] or reach[j] == 0:
                    continue
                if abs(pulls[j]) + reach[j] * (travel - measured_at[j]) > limit:
                    pulls[j], measured_at[j] = _dot(data.X[j], weighted), travel
                    if abs(pulls[j]) > limit:
                        waiting[n_waiting] = j
                        urgency[n_waiting] = (abs(pulls[j]) - l1[j]) / reach[j]
                        n_waiting += 1
            if not n_waiting:
                break
            if n_rounds == _MOST_ROUNDS:
                return v, size
            for n_added in range(min(n_waiting, max(_FEWEST_ADDED, size // 4))):
                worst = urgency[:n_waiting].argmax()
                j, urgency[worst] = waiting[worst], 0.0
                sign, coef, own = np.sign(pulls[j]), 0.0, data.squares[j] + terms.l2[j]
                rest = own - _overlap(data, active, size, j, scratch, step)
                if rest <= _COLLINEAR * own:
                    if n_added:
                        continue
                    # It can stand in for active columns at a lower penalty, until one is at zero.
                    _solve(root, size, step)
                    step[:size] *= -sign
                    first, length = _first_zero(active, size, step, l1)
                    if first < 0:
                        return v, size
                    _add_multiple(active.coef[:size], length, step)
                    _remove(active, size, first, slope)
                    size, coef = size - 1, sign * length
                    rest = own - _overlap(data, active, size, j, scratch, step)
                if size == len(columns) or not rest > 0:
                    return v, size
                for place in range(size):
                    root[place, size] = step[place]
                root[size, size], slope[size] = np.sqrt(rest), sign * l1[j] - pulls[j]
                columns[size], active.coef[size], active.signs[size] = j, coef, sign
                size += 1
        for place in range(size):
            coefs[v, columns[place]] = active.coef[place]
    return len(values), size
