"""A source's folds: what each holds, and the source without each one."""

from functools import cached_property, partial, reduce
from itertools import accumulate
from operator import add

import numpy as np

from fastgd.blocks.folds import moments_by_fold, weights_by_fold, without_fold
from fastgd.blocks.moments import Moments
from fastgd.folds import drawn, stratified
from fastgd.sources.base import Source

_FOLD_SEED = 1  # beside the user's, so that folds owe nothing to held-out rows or a random start


class Folds:
    """Rows in memory are dealt into `n_folds` here, unless they came with their own.

    Other sources have dealt theirs, a chunk at a time.
    """

    def __init__(self, source: Source, n_folds: int, seed: int) -> None:
        if n_folds > source.n_rows:
            raise ValueError(f"folds={n_folds} needs as many rows, but there are {source.n_rows}")
        self.source, block, classes = source, source.block, source.target.classes
        self._n_folds, self._never_held = n_folds, list[float]()
        if block is not None and n_folds:
            if classes is not None and not (block.target % 1).any():
                labels = block.target.astype(np.int16)
                block.folds, self._never_held = (
                    stratified(labels, n_folds, [seed, _FOLD_SEED]),
                    [-1],
                )
            else:
                block.folds = drawn(block.n_rows, n_folds, [seed, _FOLD_SEED])

    def of(self, source: Source) -> Folds:
        """The same folds, of the same rows with other columns."""
        other = Folds(source, 0, 0)
        other.keys = self.keys
        return other

    @property
    def count(self) -> int:
        """With no pass, if they were drawn."""
        return self._n_folds or len(self.keys)

    @cached_property
    def _weights(self) -> dict[float, np.ndarray]:
        source, classes = self.source, self.source.target.classes
        if source.fold_moments is not None:
            return {key: np.array([own.weight]) for key, own in source.fold_moments.items()}
        return source.reduce(partial(weights_by_fold, 0 if classes is None else len(classes)))

    @cached_property
    def keys(self) -> list[float]:
        """Of those that have weight."""
        keys = sorted(key for key in self._weights if key not in self._never_held)
        if len(keys) < 2:
            raise ValueError("cross-validation needs rows with weight in at least two folds")
        if (classes := self.source.target.classes) is not None:
            in_folds = sum(self._weights[key] > 0 for key in keys)
            elsewhere = sum(self._weights.get(key, 0) for key in self._never_held)
            if len(lonely := np.flatnonzero((in_folds == 1) & (elsewhere == 0))):
                raise ValueError(
                    f"all rows of the class {classes.tolist()[lonely[0]]!r} are in one fold, so "
                    "the other folds cannot learn it: change the folds, or leave those rows out"
                )
        return keys

    def weight_of(self, key: float) -> float:
        """As blocks count it."""
        return float(self._weights[key].sum()) * self.source.n_rows / self._total

    @cached_property
    def _total(self) -> float:
        return float(sum(each.sum() for each in self._weights.values()))

    def without(self, key: float) -> Source:
        """It has the same rows, with no weight on that fold's."""
        rest = sum(own.sum() for other, own in self._weights.items() if other != key)
        change = partial(without_fold, key, self._total / float(rest))
        return self.source.map(change, self.source.n_columns)

    def take_moments(self) -> Moments:
        """Of each fold, in at most one pass. Returns those of all rows."""
        source = self.source
        if source.fold_moments is None:
            with np.errstate(all="ignore"):
                source.fold_moments = source.reduce(moments_by_fold)
        return source.moments or reduce(add, source.fold_moments.values())

    @cached_property
    def moments(self) -> list[tuple[Moments, Moments]]:
        """For each fold, after `take_moments`: those of the other rows, and its own.

        They are sums, never differences, so that a fold's outliers leave no rounding in the others.
        """
        assert self.source.fold_moments is not None
        own = [self.source.fold_moments[key] for key in self.keys]
        before, after = list(accumulate(own[:-1])), list(accumulate(own[:0:-1]))[::-1]
        between = map(add, before[:-1], after[1:], strict=True)
        return list(zip([after[0], *between, before[-1]], own, strict=True))
