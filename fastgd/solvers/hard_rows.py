"""A sample that has all of the *hard* rows: those near a boundary between classes, or far out.

If classes are rare or all but separated, or a column has a heavy tail, a few such rows decide the
fit. A plain sample misses most of them, and each step on all rows would then meet some more.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastgd.blocks.base import Block
from fastgd.blocks.samples import Sample
from fastgd.kernels.blas import dots
from fastgd.losses import Loss
from fastgd.progress import Progress
from fastgd.solvers.problem import Problem, RowSample
from fastgd.sources.memory import in_memory

_WIDEST_SCORE = 10.0  # at which a derivative still has most of its digits
_UNEVEN = 20  # the kurtosis of derivatives or of columns. That of a normal variable is 3.


@dataclass(frozen=True, eq=False)
class _Hardness:
    loss: Loss
    point: np.ndarray
    centre: np.ndarray | None
    probe: np.ndarray
    """A direction in which every column has the same part."""
    shrinkage: float = 1.0
    """Of the scores, so that no derivative vanishes."""

    def of(self, block: Block) -> np.ndarray:
        """The size of each score's derivative, and then how far out the row is."""
        scores = block.scores_at(self.point, self.centre, with_offset=True)
        derivatives = block.derivatives(self.loss, scores * self.shrinkage)
        return np.abs(np.vstack([derivatives, block.scores_at(self.probe, self.centre)]))

    def rows(self, limits: np.ndarray, weights: tuple[float, float], block: Block) -> Sample:
        """Hard rows, and then the others, have their weights multiplied. Zero leaves them out."""
        is_hard = (self.of(block) > limits).any(axis=0)
        return block.reweighted(np.where(is_hard, *weights)).sample(1, with_x=True)


def with_hard_rows(problem: Problem, sample: RowSample, point: np.ndarray) -> RowSample | None:
    """By one pass, given the sample's optimum. None if a plain sample is as good.

    It at most about doubles the sample.
    """
    source, block = problem.source, sample.rows.source.block
    assert block is not None
    if source.n_rows * point.size > block.n_rows**2:  # it would misjudge more rows than it has
        return None
    hardness = _Hardness(problem.loss, point, problem.centre, _probe(sample.rows))
    parts = hardness.of(block) ** 2 * block.shares()
    is_uneven = (_UNEVEN * parts.sum(axis=1) ** 2 < block.n_rows * dots(parts, parts)).any()
    if not is_uneven and (sample.rows.findings.has_optimum or not problem.loss.can_separate):
        return None
    widest = np.abs(block.scores_at(point, problem.centre, with_offset=True)).max()
    hardness = replace(hardness, shrinkage=min(1, _WIDEST_SCORE / widest))
    own = hardness.of(block)
    rows = partial(hardness.rows, np.quantile(own, 1 - sample.share / len(own), 1, keepdims=True))
    hard = problem.total_of(partial(rows, (1.0, 0.0)))
    others = rows((0.0, source.n_rows / block.n_rows), block)
    both = replace(problem, source=in_memory(hard + others, source, 1.0), progress=Progress())
    both.centre, both.baseline, both.sample = problem.centre, problem.baseline, None
    return RowSample(both, sample.share)


def _probe(rows: Problem) -> np.ndarray:
    variance = rows.spread.variance
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(variance))
    return np.append(signs / np.sqrt(np.where(variance > 0, variance, np.inf)), 0)[None]
