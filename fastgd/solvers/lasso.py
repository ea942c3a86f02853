"""The minimum of a quadratic with an l1 penalty or bounds, given its matrix.

Coordinate descent finds which coefficients are off their corners. It crawls on correlated columns,
so Newton steps then minimise over those. The two take turns until no other coefficient wants to
move.
"""

import numpy as np

from fastgd.kernels.blas import dots, serial_blas
from fastgd.kernels.quadratic import coordinate_sweeps
from fastgd.penalty import Penalty
from fastgd.solvers.whitening import Gram

_SWEEPS = 20
_MAX_ROUNDS = 500  # it takes a handful; this only bounds a fault
_GRADIENT_ROUNDING = 1e-14  # of the largest term of the gradient
_WELL_CONDITIONED = 10  # for each column, so that a slope's rounding moves no coefficient far
_FLAT_ROUNDING = 1e-12  # of a flat direction's largest entry
_MISLED = 1e-6  # of the terms: from an allowed start, a rise that no rounding explains
_DROPS_PER_FACTORING = 20  # dropping this many coefficients costs as much as factoring again

Face = tuple[np.ndarray, np.ndarray]


def lasso_step(
    gram: Gram, start: np.ndarray, gradient: np.ndarray, penalty: Penalty, scale: np.ndarray
) -> tuple[np.ndarray, float]:
    """The coefficients at the minimum, and what they gain: infinity, if it was not found.

    `gram` is half the Hessian by `coef / scale`, with the l2 term. Where the scale is zero, the
    column has no effect.
    """
    own, is_used = penalty.scaled(scale), scale > 0
    first = start / np.where(is_used, scale, np.inf)
    coef, gain = _minimum(gram, first, gradient * scale, own)
    end = np.where(coef == first, start * is_used, coef * scale)
    if penalty.has_bounds:  # to the bit, which scaling back would miss
        end = np.select([coef <= own.lower, coef >= own.upper], [penalty.lower, penalty.upper], end)
        end = end.clip(penalty.lower, penalty.upper)
    return end, gain + float(dots(penalty.l1 * ~is_used, np.abs(start) - np.abs(end)))


def _minimum(
    gram: Gram, start: np.ndarray, gradient: np.ndarray, penalty: Penalty
) -> tuple[np.ndarray, float]:
    flat, l1 = gram.whitening.flat, np.asarray(penalty.l1)
    limits = np.array([l1, penalty.lower, penalty.upper])
    with serial_blas(len(start)):
        gradient = gradient - flat @ (flat.T @ gradient)  # there it is only rounding
        coef, slope, seen = start.copy(), gradient.copy(), set()
        rounding = _GRADIENT_ROUNDING * (l1 + np.abs(gradient).max())
        for _ in range(_MAX_ROUNDS):
            coordinate_sweeps(gram.matrix, limits, _SWEEPS, coef, slope)
            is_minimum = _has_settled(gram, penalty, coef, slope, rounding)
            is_minimum = is_minimum or _minimise_on_face(gram, penalty, coef, slope)
            slope, is_free = gradient + 2 * gram.times(coef - start), penalty.is_on_a_face(coef)
            face = np.where(is_free, np.copysign(np.inf, coef * (l1 > 0) + 0.0), coef).tobytes()
            is_held = np.abs(penalty.least_slope(coef, slope)) <= rounding
            # Each round gains, so only rounding can bring the same face back.
            if is_minimum and (face in seen or (is_held | is_free).all()):
                step = coef - start
                gain = l1 @ (np.abs(start) - np.abs(coef)) - (gradient + slope) @ step / 2
                terms = start @ start + gradient @ gradient + l1 @ np.abs(start)
                if gain < -_MISLED * terms and np.array_equal(start, start.clip(*limits[1:])):
                    return start, np.inf
                return coef, max(float(gain), 0.0)
            seen |= {face} if is_minimum else set()
    return coef, np.inf


def _has_settled(
    gram: Gram, penalty: Penalty, coef: np.ndarray, slope: np.ndarray, rounding: np.ndarray
) -> bool:
    """On barely correlated columns, the sweeps leave nothing for Newton's step to do."""
    if gram.whitening.flat.size or gram.condition > _WELL_CONDITIONED * len(coef):
        return False
    return bool((np.abs(penalty.least_slope(coef, slope)) <= rounding).all())


def _first_corner(
    w: np.ndarray, direction: np.ndarray, face: Face
) -> tuple[int, np.ndarray, np.ndarray]:
    """The coefficient that meets a corner first, how far along each one does, and those corners."""
    corners = np.where(direction > 0, face[1], face[0])
    lengths = np.where(direction != 0, np.maximum((corners - w) / direction, 0), np.inf)
    return int(lengths.argmin()), lengths, corners


def _drop_collinear(flat: np.ndarray, penalty: Penalty, w: np.ndarray) -> None:
    """Along a flat direction only the l1 term changes, so follow each to a corner."""
    from scipy.linalg.blas import dger

    flat, face, pull = np.array(flat, order="F"), penalty.face(w, w), penalty.l1 * np.sign(w)
    while flat.size:
        direction = flat[:, -1] * (np.abs(flat[:, -1]) > _FLAT_ROUNDING * np.abs(flat[:, -1]).max())
        direction *= -1 if direction @ pull > 0 else 1
        j, lengths, corners = _first_corner(w, direction, face)
        if lengths[j] < np.inf and (direction * pull).any():
            w += lengths[j] * direction
            # Use up the direction that moves it most, to keep the others from moving it.
            pivot = np.abs(flat[j]).argmax()
            flat[:, [pivot, -1]] = flat[:, [-1, pivot]]
            flat = dger(-1, flat[:, -1].copy(), flat[j] / flat[j, -1], a=flat, overwrite_a=True)
            w[j], flat[j] = corners[j], 0
        flat = flat[:, :-1]
    np.clip(w, *face, out=w)


def _minimise_on_face(gram: Gram, penalty: Penalty, coef: np.ndarray, slope: np.ndarray) -> bool:
    """Move the free coefficients in place, dropping each that meets a corner.

    Returns False if it dropped many at once, and so has not reached their minimum.
    """
    if len(support := np.flatnonzero(penalty.is_on_a_face(coef))) and penalty.has_l1:
        flat = gram.whitening_of(support).flat
        if flat.size:
            _drop_collinear(flat, penalty.of_columns(support), w := coef[support])
            coef[support] = w
    if not len(support := np.flatnonzero(penalty.is_on_a_face(coef))):
        return True
    basis, w, own = gram.whitening_of(support).basis, coef[support], penalty.of_columns(support)
    # The step in whitened coordinates, which must stay at right angles to those of the dropped.
    pull, face, is_free = (
        slope[support] + own.l1 * np.sign(w),
        own.face(w, w),
        np.ones(len(w), bool),
    )
    step, held = pull @ basis / -2, np.empty((basis.shape[1], basis.shape[1]))
    for n_held in range(len(held)):
        j, lengths, corners = _first_corner(w, direction := (basis @ step) * is_free, face)
        if lengths[j] >= 1:
            w += direction
            break
        if n_held == 0 and (lengths < 1).sum() > _DROPS_PER_FACTORING:
            end, clipped = np.where(lengths < 1, corners, w + direction), np.zeros(len(coef))
            clipped[support] = end - w
            change = clipped[support] @ pull + clipped @ gram.times(clipped)
            if change < lengths[j] * (lengths[j] - 2) * (step @ step):
                coef[support] = end
                return False
        w += lengths[j] * direction
        w[j], is_free[j], unit = corners[j], False, basis[j]
        for _ in range(2):  # once loses orthogonality
            unit = unit - (held[:n_held] @ unit) @ held[:n_held]
        held[n_held] = unit = unit / np.linalg.norm(unit)
        step = (1 - lengths[j]) * (step - unit * (unit @ step))
    coef[support] = w.clip(*face)
    return True
