"""The minimum of a quadratic with an l1 penalty, given its matrix.

Coordinate descent finds which coefficients are not zero. It crawls on correlated columns, so Newton
steps then minimise over those. The two take turns until no zero coefficient wants to move.
"""

import numpy as np

from fastgd.kernels.blas import serial_blas
from fastgd.kernels.quadratic import coordinate_sweeps
from fastgd.solvers.whitening import Gram

_SWEEPS = 20
_MAX_ROUNDS = 500  # it takes a handful; this only bounds a fault
_GRADIENT_ROUNDING = 1e-14  # of the largest term of the gradient
_FLAT_ROUNDING = 1e-12  # of a flat direction's largest entry
_DROPS_PER_FACTORING = 20  # dropping this many coefficients costs as much as factoring again


def lasso_step(
    gram: Gram, start: np.ndarray, gradient: np.ndarray, l1: np.ndarray
) -> tuple[np.ndarray, float]:
    """The step s that minimises `gradient·s + s·gram·s + l1·|start + s|`, and what it gains.

    The gain is infinite if the minimum was not found.
    """
    flat = gram.whitening.flat
    with serial_blas(len(start)):
        gradient = gradient - flat @ (flat.T @ gradient)  # there it is only rounding
        coef, slope, seen = start.copy(), gradient.copy(), set()
        limit = l1 + _GRADIENT_ROUNDING * (l1 + np.abs(gradient).max())
        for _ in range(_MAX_ROUNDS):
            coordinate_sweeps(gram.matrix, l1, _SWEEPS, coef, slope)
            is_minimum = _minimise_on_support(gram, l1, coef, slope)
            slope = gradient + 2 * gram.times(coef - start)
            signs = np.sign(coef).tobytes()
            # Each round gains, so only rounding can bring the same signs back.
            if is_minimum and (signs in seen or (np.abs(slope) <= limit)[coef == 0].all()):
                step = coef - start
                gain = l1 @ (np.abs(start) - np.abs(coef)) - (gradient + slope) @ step / 2
                return step, max(float(gain), 0.0)
            seen |= {signs} if is_minimum else set()
    return coef - start, np.inf


def _first_zero(w: np.ndarray, direction: np.ndarray, l1: np.ndarray) -> tuple[int, np.ndarray]:
    """The penalised coefficient that reaches zero first, and how far along each one does."""
    lengths = np.where((direction * w < 0) & (l1 > 0), -w / direction, np.inf)
    return int(lengths.argmin()), lengths


def _drop_collinear(flat: np.ndarray, l1: np.ndarray, w: np.ndarray) -> None:
    """Along a flat direction only the penalty changes, so follow each to a zero."""
    from scipy.linalg.blas import dger

    flat = np.array(flat, order="F")
    while flat.size:
        direction = flat[:, -1] * (np.abs(flat[:, -1]) > _FLAT_ROUNDING * np.abs(flat[:, -1]).max())
        direction *= -1 if direction @ (l1 * np.sign(w)) > 0 else 1
        j, lengths = _first_zero(w, direction, l1)
        if lengths[j] < np.inf:
            w += lengths[j] * direction
            # Use up the direction that moves it most, to keep the others from moving it.
            pivot = np.abs(flat[j]).argmax()
            flat[:, [pivot, -1]] = flat[:, [-1, pivot]]
            flat = dger(-1, flat[:, -1].copy(), flat[j] / flat[j, -1], a=flat, overwrite_a=True)
            w[j] = flat[j] = 0
        flat = flat[:, :-1]


def _minimise_on_support(gram: Gram, l1: np.ndarray, coef: np.ndarray, slope: np.ndarray) -> bool:
    """Move the non-zero coefficients in place, dropping each that reaches zero.

    Returns False if it dropped many at once, and so has not reached their minimum.
    """
    if len(support := np.flatnonzero(coef)):
        _drop_collinear(gram.whitening_of(support).flat, l1[support], w := coef[support])
        coef[support] = w
    if not len(support := np.flatnonzero(coef)):
        return True
    basis, w, l1 = gram.whitening_of(support).basis, coef[support], l1[support]
    # The step in whitened coordinates, which must stay at right angles to those of the dropped.
    pull = slope[support] + l1 * np.sign(w)
    step, held = pull @ basis / -2, np.empty((basis.shape[1], basis.shape[1]))
    for n_held in range(len(held)):
        j, lengths = _first_zero(w, direction := (basis @ step) * (w != 0), l1)
        if lengths[j] >= 1:
            w += direction
            break
        if n_held == 0 and (lengths < 1).sum() > _DROPS_PER_FACTORING:
            clipped = np.zeros(len(coef))
            clipped[support] = np.where(lengths < 1, -w, direction)
            change = clipped[support] @ pull + clipped @ gram.times(clipped)
            if change < lengths[j] * (lengths[j] - 2) * (step @ step):
                coef += clipped
                return False
        w += lengths[j] * direction
        w[j], unit = 0, basis[j]
        for _ in range(2):  # once loses orthogonality
            unit = unit - (held[:n_held] @ unit) @ held[:n_held]
        held[n_held] = unit = unit / np.linalg.norm(unit)
        step = (1 - lengths[j]) * (step - unit * (unit @ step))
    coef[support] = w
    return True
