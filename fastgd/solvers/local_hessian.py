"""The factored Hessian of a loss at one point, over all rows or a sample of them."""

from collections.abc import Callable
from copy import copy
from functools import partial

import numpy as np

from fastgd.blocks.base import Block
from fastgd.blocks.expansion import Even, Expansion
from fastgd.blocks.moments import MAX_MOMENT_ORDER
from fastgd.kernels.blas import dots, product, serial_blas
from fastgd.kernels.stream import CONSTANT_SPREAD
from fastgd.penalty import Penalty
from fastgd.solvers.lasso import lasso_step
from fastgd.solvers.problem import SQUARED, Evaluation, Problem
from fastgd.solvers.whitening import (
    PRODUCT_ROUNDING,
    Gram,
    factor,
    settle,
    with_flat,
    without_float32_noise,
)

_SUM_ROUNDING = 1e-15  # of the size of a gradient's terms, however many rows average it out
_ILL_CONDITIONED = 1e4  # below this, float32's rounding would have to be all of a column
_SAME_DIRECTION = 1e-7  # the angle within which factoring finds a flat direction
_ROUGHLY_THE_SAME = 1e-6  # the same, once saturated rows have left the Hessian ill conditioned
_WEAK = 1e6  # times less curvature than the typical one. Saturated rows have a thousandth of that.
_UNFELT = 1e-9  # of an l1 term's pull. The objective is off by about that share of itself.
_CALL_VALUES = 2**17  # that could be read in the time that Python takes over a pass
_SPARSE_VALUE = 8  # what a stored value costs, in dense ones
FEW_PARAMETERS = 512  # which are factored in milliseconds, however cheap a pass is


def can_factor_hessian(problem: Problem) -> bool:
    """Whether it is small, or small beside X."""
    order = problem.loss.n_scores * problem.source.n_columns
    return order <= MAX_MOMENT_ORDER or 4 * order**2 <= problem.source.n_values


def hessian_cost(problem: Problem) -> float:
    """Roughly how many passes it costs to take the Hessian of all rows, and to factor it."""
    source, k = problem.source, problem.loss.n_scores
    if source.block is None:
        return 1 + k * source.n_columns / 200  # reading is most of a pass
    one_pass = source.n_values * (_SPARSE_VALUE if source.is_sparse else 1)
    each_term = (1 + source.moments_cost) * one_pass + 20 * source.n_rows + _CALL_VALUES
    work = max(1, k * (k - 1) // 2) * each_term + (k**3 - 1) * source.n_columns**3 / 24
    return 2 + work / (one_pass * (1 + k // 4) + _CALL_VALUES)


def _gauge(scale: np.ndarray, penalty: Penalty) -> np.ndarray | None:
    """For each column with no penalty, the unit vector that moves all classes alike.

    That changes nothing, so no gradient has a part in it, and any curvature will do for it.
    """
    if len(scale) == 1:
        return None
    is_free = np.reshape((penalty.l2 == 0) & penalty.has_no_corner, scale.shape)
    vectors = is_free / np.where(scale > 0, scale, np.inf)
    lengths = np.linalg.norm(vectors, axis=0)
    return vectors / np.where(lengths > 0, lengths, 1)


class LocalHessian:
    """Of the parameters laid end to end, intercepts too. `rows` is a `share` of the problem's.

    Directions that it leaves in doubt count as flat until a gradient is seen to have a part in
    them.
    """

    def __init__(
        self,
        rows: Problem,
        share: float,
        expansion: Expansion,
        of_loss: np.ndarray | None = None,
        is_held: np.ndarray | None = None,
    ) -> None:
        """`of_loss` is the rows' mean Hessian, if it is known. Parameters may be held still."""
        self.rows, self.share, self.expansion = rows, share, expansion
        (k, size), penalty, centre = expansion.point.shape, rows.parameter_penalty, expansion.centre
        matrix = rows.mean_of(expansion.hessian) if of_loss is None else of_loss.copy()
        self._of_loss, self._holds_some = of_loss, is_held is not None
        rows.require_finite(own := matrix.diagonal().copy())
        # What a column that never leaves its centre would seem to have, from rounding.
        self._constant = np.zeros((k, size))
        if centre is not None:
            self._constant[:, :-1] = own[size - 1 :: size, None] ** 0.5 * np.abs(centre)
        self._constant = CONSTANT_SPREAD * self._constant.ravel()
        varies = (own > self._constant**2) | (penalty.l2 > 0)
        varies[size - 1 :: size] &= rows.fit_intercept
        varies &= True if is_held is None else ~is_held.ravel()
        self.scale = scale = varies / np.sqrt(np.where(varies, own + penalty.l2, 1))
        self._spread = np.sqrt(own)
        matrix *= scale
        matrix *= scale[:, None]
        matrix.flat[:: len(scale) + 1] = varies
        self._gauge = None if self._holds_some else _gauge(scale.reshape(k, size), penalty)
        if self._gauge is not None:
            columns = np.arange(size)
            pairs = self._gauge.T[:, :, None] * self._gauge.T[:, None]
            matrix.reshape(k, size, k, size)[:, columns, :, columns] += pairs
        self._basis, doubtful = factor(matrix, rows.source.n_threads)
        self._doubtful = doubtful[:, doubtful[varies].any(axis=0)] if doubtful.size else doubtful
        self.gram = Gram(matrix, with_flat(self._basis, self._doubtful))
        self.is_settled = not self._doubtful.size
        if self.gram.condition > _ILL_CONDITIONED:
            self._drop_float32_noise()

    def with_penalty(self, penalty: Penalty) -> LocalHessian:
        """With no pass, if it was given `of_loss`. Only a new l2 term needs a new factor."""
        rows, old = self.rows.with_penalty(penalty), self.rows.penalty
        if penalty.has_corners == old.has_corners and np.array_equal(penalty.l2, old.l2):
            other = copy(self)
            other.rows = rows
            return other
        return LocalHessian(rows, self.share, self.expansion, self._of_loss)

    def times(self, move: np.ndarray) -> np.ndarray:
        """The Hessian without the penalty, given as `of_loss`, times a move of the point."""
        assert self._of_loss is not None
        return product(self._of_loss, move.ravel()).reshape(move.shape)

    @property
    def _noise(self) -> np.ndarray:
        """Each column's rounding, in its own units."""
        return PRODUCT_ROUNDING * self._spread + self._constant

    def settle(self) -> None:
        """Measure the directions in doubt against the rows."""
        if not self.is_settled:
            known, doubtful = self._known_and_new()
            found = settle(self._basis, doubtful, self._multiply, self._noise * self.scale)
            found = with_flat(found.basis, np.hstack([known, found.flat]), found.was_remeasured)
            self.gram = Gram(self.gram.matrix, found)
            self._drop_float32_noise()
        self.is_settled = True

    def _known_and_new(self) -> tuple[np.ndarray, np.ndarray]:
        """The directions in doubt that collinear columns explain at no pass; and the rest."""
        from scipy.linalg import block_diag, orth

        rows, (k, size), doubtful = self.rows, self.expansion.point.shape, self._doubtful
        if rows.loss.is_squared or self._holds_some:
            return doubtful[:, :0], doubtful
        if rows.findings.collinear is None:
            own = LocalHessian(rows.changed(loss=SQUARED), 1.0, Even.like(SQUARED, self.expansion))
            own.settle()
            rows.findings.collinear = own.gram.whitening.flat * own.scale[:, None]
        is_free = rows.parameter_penalty.l2[:size] == 0  # type: ignore[index]
        alike = np.tile(np.eye(size)[:, is_free], (k, 1))[:, : size * (k > 1)]
        known = np.hstack([block_diag(*[rows.findings.collinear] * k), alike])
        known /= np.where(self.scale > 0, self.scale, np.inf)[:, None]
        if not known.any():
            return doubtful[:, :0], doubtful
        with serial_blas(len(known)):
            known = orth(
                known / np.linalg.norm(known, axis=0).clip(np.finfo(float).tiny), _SAME_DIRECTION
            )
            doubtful = np.linalg.qr(doubtful)[0]
            _, angles, turn = np.linalg.svd(
                doubtful - known @ (known.T @ doubtful), full_matrices=False
            )
            doubtful, is_known = doubtful @ turn.T, angles < _ROUGHLY_THE_SAME
            return known @ (known.T @ doubtful[:, is_known]), doubtful[:, ~is_known]

    def _drop_float32_noise(self) -> None:
        (k, size), rows = self.expansion.point.shape, self.rows
        root = np.repeat(self._spread[size - 1 :: size], size)  # of the mean curvature
        sizes = (self._spread + self._constant / CONSTANT_SPREAD) * self.scale
        found = without_float32_noise(
            self.gram.whitening,
            sizes,
            lambda: np.tile(np.append(rows.float32_rounding, 0), k) * root * self.scale,
        )
        if found is not self.gram.whitening:
            self.gram = Gram(self.gram.matrix, found)

    def _multiply(self, vectors: np.ndarray) -> np.ndarray:
        directions = vectors.T * self.scale
        shaped = directions.reshape(-1, *self.expansion.point.shape)
        task: Callable[[Block], np.ndarray] = partial(self.expansion.hessian_times, shaped)
        products = self.rows.mean_of(task).reshape(directions.shape)
        products = (products + self.rows.parameter_penalty.l2 * directions) * self.scale
        if self._gauge is not None:
            along = (vectors.T.reshape(shaped.shape) * self._gauge).sum(axis=1, keepdims=True)
            products += (along * self._gauge).reshape(products.shape)
        return products.T

    def covers(self, gradient: np.ndarray) -> bool:
        """Whether the gradient's part in flat directions is only rounding.

        A sample fails if it has missed a rare level. All rows never do, once they have been asked.
        """
        if self._may_outweigh_l1(gradient.ravel()) or not self._is_rounding(gradient.ravel()):
            self.settle()
            return self.share == 1 or self._is_rounding(gradient.ravel())
        return True

    def _may_outweigh_l1(self, gradient: np.ndarray) -> bool:
        """On huge values, such as times, the penalty's pull is itself as small as rounding."""
        penalty, flat = self.rows.parameter_penalty, self.gram.whitening.flat
        if self.is_settled or not penalty.has_l1:
            return False
        part, pull = product(flat, product(gradient * self.scale, flat)), penalty.l1 * self.scale
        return bool((np.abs(part) > _UNFELT * pull)[pull > 0].any())

    def _is_rounding(self, gradient: np.ndarray) -> bool:
        basis, flat, _ = self.gram.whitening
        if basis.shape[1] == len(gradient):
            return True
        rows, slope = self.rows, gradient * self.scale
        noise = self._noise / rows.source.n_rows**0.5 + _SUM_ROUNDING * self._spread
        noise *= 2 * rows.baseline.loss**0.5
        if (np.abs(gradient) > noise)[self.scale == 0].any():
            return False
        # The flat directions are themselves a little off, so they pick up some of the others.
        leak = _SUM_ROUNDING * self.gram.condition**0.5 * np.abs(product(slope, basis)).sum()
        allowed = product(noise * self.scale + leak, np.abs(flat))
        return bool((np.abs(product(slope, flat)) <= allowed).all())

    def has_weak_direction(self) -> bool:
        """Whether some direction moves scores far at next to no curvature, by two random probes."""
        basis, flat, _ = self.gram.whitening
        directions = np.hstack([basis, _WEAK * flat])
        mix = np.random.default_rng(0).standard_normal((2, directions.shape[1]))
        probes = product(mix, directions.T) * self.scale
        task = partial(self.expansion.squared_moves, probes.reshape(2, *self.expansion.point.shape))
        return bool(self.rows.mean_of(task)[0] * self.expansion.curvature > _WEAK)

    def step(self, gradient: np.ndarray, _: object = None) -> np.ndarray:
        """Newton's, if the penalty has no corners."""
        basis = self.gram.whitening.basis
        along = product(gradient.ravel() * self.scale, basis)
        return (product(basis, along) * (-0.5 * self.scale)).reshape(gradient.shape)

    def newton_step(self, here: Evaluation) -> tuple[np.ndarray, float]:
        """The step to the minimum of the expansion and the penalty, and what it gains."""
        point, gradient, penalty = (
            here.point.ravel(),
            here.gradient.ravel(),
            self.rows.parameter_penalty,
        )
        if not penalty.has_corners:
            step = self.step(gradient)
            return step.reshape(here.point.shape), -0.5 * float(dots(gradient, step))
        end, gain = lasso_step(self.gram, point, gradient, penalty, self.scale)
        return (end - point).reshape(here.point.shape), gain
