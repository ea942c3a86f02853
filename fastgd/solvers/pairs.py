"""What L-BFGS remembers of the curvature: recent moves, each with its change of gradient."""

from collections.abc import Callable

import numpy as np

from fastgd.kernels.blas import dots
from fastgd.kernels.two_loop import one_loop
from fastgd.solvers.problem import Evaluation

MEMORY = 10

Step = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
"""A guess at Newton's step for a gradient, over the parameters that are free, or else all."""


class Pairs:
    """A point has a row for each objective, however it is shaped. New pairs replace the oldest."""

    def __init__(self, like: Evaluation, memory: int = MEMORY) -> None:
        n_rows = len(like.objective)
        self._moves, self._changes = np.empty((2, memory, n_rows, like.point.size // n_rows))
        self._curvatures, self._count = np.ones((memory, n_rows)), 0

    def __len__(self) -> int:
        return min(self._count, len(self._moves))

    def clear(self) -> None:
        self._count = 0

    def add(self, before: Evaluation, after: Evaluation) -> None:
        place, self._count = self._count % len(self._moves), self._count + 1
        move, change, shape = self._moves[place], self._changes[place], after.point.shape
        np.subtract(after.point, before.point, out=move.reshape(shape))
        np.subtract(after.gradient, before.gradient, out=change.reshape(shape))
        self._curvatures[place] = dots(move, change)

    def corrected(self, slope: np.ndarray, step: Step, free: np.ndarray | None) -> np.ndarray:
        """`step`, as the pairs correct it."""
        moves, changes = self._moves[: len(self)], self._changes[: len(self)]
        if free is None:
            return self._two_loop(
                slope.copy(), moves, changes, self._curvatures, lambda each: step(each, None)
            )
        # Under l1 the free parameters may be few, and the rest are then not worth reading.
        used = np.flatnonzero(free.any(axis=0))
        is_free = free.take(used, axis=1)

        def within(vectors: np.ndarray) -> np.ndarray:
            return vectors.take(used, axis=-1) * is_free

        def whole(vector: np.ndarray) -> np.ndarray:
            full = np.zeros_like(slope)
            full[:, used] = vector
            return full

        moves, changes = within(moves), within(changes)
        arguments = within(slope), moves, changes, dots(moves, changes)
        return whole(self._two_loop(*arguments, lambda each: within(step(whole(each), free))))

    def _two_loop(
        self,
        slope: np.ndarray,
        moves: np.ndarray,
        changes: np.ndarray,
        curvatures: np.ndarray,
        step: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """The slope is used up."""
        if not len(moves):
            return step(slope)
        order = np.arange(self._count - 1, self._count - 1 - len(moves), -1) % len(self._moves)
        inverses, shares = np.where(curvatures > 0, 1 / curvatures, 0), np.zeros(curvatures.shape)
        scaling = -curvatures[order[0]] / dots(changes[order[0]], step(changes[order[0]]))
        one_loop(moves, changes, order, inverses, shares, slope)
        result = step(slope) * np.where((scaling > 0) & (scaling < np.inf), scaling, 1)[:, None]
        one_loop(changes, moves, order[::-1].copy(), inverses, shares, result)
        return result
