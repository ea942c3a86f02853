"""Preconditioners that whiten columns: from their moments, or from the rows of a wide table."""

from dataclasses import replace
from functools import partial

import numpy as np

from fastgd.blocks.moments import Moments
from fastgd.kernels.blas import serial_blas
from fastgd.kernels.stream import CONSTANT_SPREAD
from fastgd.solvers.preconditioner import Preconditioner
from fastgd.solvers.problem import SQUARED, Problem
from fastgd.solvers.whitening import (
    PRODUCT_ROUNDING,
    Gram,
    Whitening,
    factor,
    settle,
    with_flat,
    without_float32_noise,
)

_ROUGH_CONDITION = 1e9  # past this, a sample's rounding could pass for curvature


def exact(problem: Problem) -> Preconditioner:
    """From the moments of all rows."""
    moments = problem.moments()
    hessian, matrix = _scaled(problem, moments, moments.weight / problem.source.n_rows)
    basis, doubtful = factor(matrix, problem.source.n_threads)
    doubtful = doubtful[:, doubtful[hessian.varies].any(axis=0)] if doubtful.size else doubtful
    # Sets of one-hot columns add up to the same constant, which needs no pass to confirm.
    n_known = len(problem.source.level_groups) - (not problem.fit_intercept)
    is_known = doubtful.shape[1] == n_known and hessian.varies.all() and not problem.penalty.has_l2
    if is_known or not doubtful.size:
        found = with_flat(basis, doubtful)
    else:
        found = settle(basis, doubtful, partial(_multiply, hessian), _noise(hessian))
    hessian.gram, hessian.share = Gram(matrix, _without_float32_noise(hessian, found)), 1.0
    return hessian


def sampled(size: int, problem: Problem) -> Preconditioner | None:
    """From a sample of rows; or None, if it leaves too much in doubt.

    The rows that it leaves out can only add curvature, which is what bounds the gap.
    """
    moments, source = problem.reduce("sample_moments", size), problem.source
    if moments.weight > source.n_rows / 2:  # the block had no use for a sample
        problem.known_moments = moments
        return None
    hessian, matrix = _scaled(problem, moments, 1.0)
    basis, doubtful = factor(matrix, problem.source.n_threads)
    if doubtful.shape[1] > source.moments_cost / 2:
        return None
    # A column that is constant in the sample may vary elsewhere.
    size_of_constant = np.where(hessian.mean != 0, np.abs(hessian.mean), 1)
    hessian.scale = np.where(hessian.varies, hessian.scale, 1 / size_of_constant)
    found = settle(basis, doubtful, partial(_multiply, hessian), _noise(hessian), sampled=True)
    if found.condition > _ROUGH_CONDITION:
        return None
    hessian.varies, hessian.share = found.basis.any(axis=1), moments.weight / source.n_rows
    hessian.gram = Gram(matrix, _without_float32_noise(hessian, found))
    return hessian


def of_columns(problem: Problem, columns: np.ndarray) -> Preconditioner:
    """Whitens some columns, and only scales the others."""
    hessian = Preconditioner(problem, problem.spread, problem.curvature)
    problem.require_finite(problem.constant_loss)
    if len(columns := np.sort(columns)) > 1:
        part = replace(problem.with_columns(columns), loss=SQUARED)
        part.curvature = problem.curvature
        own = exact(part)
        hessian.whitened, hessian.gram, hessian.scale[columns] = columns, own.gram, own.scale
    return hessian


def row_space(problem: Problem) -> Preconditioner:
    """With more columns than rows, the optimum of the squared loss is a combination of the rows."""
    from scipy.linalg import qr

    hessian, has_l2 = Preconditioner(problem, problem.spread, 1.0), problem.penalty.has_l2
    ((rows, weights),), d = problem.reduce("weighted_rows"), problem.source.n_columns
    if hessian.centre is not None:
        rows -= hessian.centre
        rows -= np.average(rows, 0, weights)  # what the centre misses would pass for a direction
    unit = hessian.varies / np.sqrt(problem.penalty.l2) if has_l2 else hessian.scale
    rows *= unit / problem.source.n_rows**0.5
    noise = 0.0 if has_l2 else float(np.linalg.norm(_noise(hessian)))
    # Pivoting, with the largest columns first, keeps the small ones out of their rounding.
    order, basis = np.argsort(-hessian.spread * unit, kind="stable"), np.zeros((d, 0))
    with serial_blas(d):
        span, root, pivots = qr(rows.T[order], mode="economic", pivoting=True, check_finite=False)
        root *= np.sqrt(weights[pivots])
        size = np.sqrt(np.einsum("ij,ij->i", root, root) + has_l2)[:, None]
        if (used := size[:, 0] > noise).any():
            root, size, ridge = root[used] / size[used], size[used], has_l2 / size[used] ** 2
            factors = factor(root @ root.T + np.diagflat(ridge))
            found = settle(*factors, lambda v: root @ (root.T @ v) + ridge * v, noise / size[:, 0])
            basis = (span[:, used] @ (found.basis / size))[np.argsort(order)]
    basis *= (unit / np.where(hessian.varies, hessian.scale, 1))[:, None]
    found = _without_float32_noise(hessian, Whitening(basis, basis[:, :0], was_remeasured=True))
    hessian.whitened, hessian.gram, hessian.share = np.arange(d), Gram(np.eye(0), found), 1.0
    return hessian


def _scaled(problem: Problem, moments: Moments, weight: float) -> tuple[Preconditioner, np.ndarray]:
    """The Hessian with a unit diagonal. `weight` is the rows' mean, which may stand for a loss."""
    problem.require_finite(moments.variance)
    hessian = Preconditioner(problem, moments[: moments.n_columns], weight * problem.curvature)
    hessian.whitened, hessian.moments = np.arange(moments.n_columns), moments
    matrix, mean = moments.covariance[: moments.n_columns], hessian.mean
    matrix = (matrix if problem.fit_intercept else matrix + mean[:, None] * mean) * hessian.scale
    matrix *= (hessian.curvature * hessian.scale)[:, None]
    matrix.flat[:: len(mean) + 1] = hessian.varies
    return hessian, matrix


def _multiply(hessian: Preconditioner, vectors: np.ndarray) -> np.ndarray:
    problem, directions = hessian.problem, np.zeros((vectors.shape[1], len(vectors) + 1))
    directions[:, :-1] = vectors.T * hessian.scale
    products = problem.hessian_product(directions, hessian.centre) * problem.curvature
    problem.require_finite(products)
    return (problem.with_l2(directions, products, 1)[:, :-1] * hessian.scale).T


def _noise(hessian: Preconditioner) -> np.ndarray:
    """Each scaled column's rounding."""
    spread = PRODUCT_ROUNDING * hessian.spread + CONSTANT_SPREAD * np.abs(hessian.mean)
    return spread * hessian.scale * hessian.curvature**0.5


def _without_float32_noise(hessian: Preconditioner, found: Whitening) -> Whitening:
    unit, problem = hessian.scale * hessian.curvature**0.5, hessian.problem
    sizes = (hessian.spread + np.abs(hessian.mean)) * unit
    return without_float32_noise(found, sizes, lambda: problem.float32_rounding * unit)
