"""Finding the columns along which the objective falls for ever, so that it has no optimum.

That takes a direction which moves only rows whose loss is running away to zero. So it is a
direction that is flat without those rows, but not with them.
"""

from dataclasses import replace

import numpy as np

from fastgd.blocks.expansion import DualTest, Even
from fastgd.kernels.blas import product
from fastgd.solvers.local_hessian import LocalHessian, can_factor_hessian
from fastgd.solvers.problem import Problem, RowSample

_NAMED = 0.1  # of the largest part that any column has in the direction
_SETTLED = 1e-7  # of the constant model's loss: a gain at which only runaway rows still move far
_FAR = 1e3  # times the direction: where any row that it harms would show
_PERFECT_FIT = 3e-3  # of the constant model's loss


def separated_columns(problem: Problem, params: np.ndarray) -> list[int] | None:
    """Those with most part in it first, or [] for the intercept. None if there is none."""
    penalty, d = problem.penalty, problem.source.n_columns
    if not problem.loss.can_separate or problem.findings.has_optimum:
        return None
    is_free = np.where(params[:, :-1] > 0, penalty.upper, -penalty.lower) == np.inf
    is_free = is_free.any(axis=0) & (np.full(d, penalty.l2 + penalty.l1) == 0)
    if not is_free.any():
        return None
    if not can_factor_hessian(problem):
        return _among_many(problem, params, is_free)
    (rows, share), here = problem.findings.witness or (
        RowSample(problem, 1.0),
        problem.evaluate(problem.point(params), problem.centre),
    )
    hessian, point = LocalHessian(rows, share, problem.expansion_at(here)), here.point
    hessian.covers(here.gradient)
    step, gain = hessian.newton_step(here)
    test = DualTest(hessian.expansion, point, step, 1.0)
    if not rows.mean_of(test.sums)[2:].any() or not (
        pair := _with_and_without(rows, test, is_free)
    ):
        return None
    with_all, with_rest = pair
    for vector in (point, step):
        direction = _flat_part(with_rest, vector.ravel())
        direction -= _flat_part(with_all, direction)
        # Short of the optimum, rows may only seem to be running away: so see if the loss ever
        # rises.
        far = point + _FAR * direction.reshape(params.shape)
        is_settled = gain <= _SETTLED * problem.baseline.loss
        if is_settled or problem.evaluate(far, problem.centre).objective <= here.objective:
            parts = np.abs(direction / np.where(with_all.scale > 0, with_all.scale, np.inf))
            return _largest(parts.reshape(params.shape).max(axis=0), d)
    return None


def _with_and_without(
    rows: Problem, test: DualTest, is_free: np.ndarray
) -> tuple[LocalHessian, LocalHessian] | None:
    """Hessians with the settled scores and without them, unless they have the same rank."""
    # A penalty on the other columns keeps them out of any flat direction.
    held = replace(rows.penalty, l2=0.0 if is_free.all() else ~is_free * (1 + rows.spread.variance))
    even, ranks = Even.like(rows.loss, test.expansion), []
    with_all, with_rest = (
        LocalHessian(each.changed(penalty=held), 1.0, even)
        for each in (rows, rows.with_blocks(test.without_settled))
    )
    for hessian in (with_all, with_rest):
        hessian.settle()
        ranks.append(hessian.gram.whitening.basis.shape[1])
    return (with_all, with_rest) if ranks[1] < ranks[0] else None


def _flat_part(hessian: LocalHessian, vector: np.ndarray) -> np.ndarray:
    flat, scale = hessian.gram.whitening.flat, hessian.scale
    scaled = vector / np.where(scale > 0, scale, np.inf)
    return np.where(scale > 0, product(flat, product(scaled, flat)) * scale, vector)


def _largest(parts: np.ndarray, n_columns: int) -> list[int]:
    """Of the columns, unless the intercept has nearly all of it."""
    order = np.argsort(-parts[:n_columns], kind="stable")
    least = max(_NAMED * parts[order[0]], _NAMED**3 * parts.max())
    return order[parts[order] > least].tolist()


def _among_many(problem: Problem, params: np.ndarray, is_free: np.ndarray) -> list[int] | None:
    """With no Hessian, it finds a perfect fit, and single columns that only settled rows store."""
    parts = np.abs(params[:, :-1]).max(axis=0) * np.sqrt(problem.spread.variance) * is_free
    if problem.mean_loss(params)[0] > _PERFECT_FIT * problem.baseline.loss or not is_free.all():
        test = DualTest(problem.expansion(params, None), params, 0 * params, 1.0)
        parts *= problem.with_blocks(test.without_settled).reduce("stored_weight") == 0
    return _largest(parts, len(parts)) if parts.any() else None
