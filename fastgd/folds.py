"""Which fold of a cross-validation each row is in. A fold is known by a number, its *key*."""

import hashlib
from collections.abc import Sequence, Sized

import numpy as np

MAX_FOLDS = 1000


def require_few(folds: Sized) -> None:
    if len(folds) > MAX_FOLDS:
        raise ValueError(
            f"folds has more than {MAX_FOLDS:,} different values, which is the limit: "
            "put several groups in each fold"
        )


class ByFold[T](dict[float, T]):
    """A result for each fold that has rows. Those of two sets of rows add up."""

    def __add__(self, other: ByFold[T]) -> ByFold[T]:
        both = ByFold(self)
        for key, value in other.items():
            both[key] = both[key] + value if key in both else value  # type: ignore[operator]
        require_few(both)
        return both


def key_of(label: bool | float | str) -> float:
    """A number that stands for a label in any chunk of rows, whatever other labels there are."""
    if not isinstance(label, str):
        return float(label)
    return float(int.from_bytes(hashlib.sha256(label.encode()).digest()[:6], "big"))


def keys_of(labels: np.ndarray) -> np.ndarray:
    """From numbers, dates or text. Small whole numbers stay small, to sort ten times faster."""
    if labels.dtype.kind in "iub" and (small := labels.astype(np.int16)).size:
        return small if (small == labels).all() else labels.astype(np.float64)
    if labels.dtype.kind in "fiubMm":
        return labels.astype(np.float64)
    values = labels.tolist()
    keys = {label: key_of(str(label)) for label in set(values)}
    return np.fromiter(map(keys.__getitem__, values), np.float64, len(values))


def drawn(n_rows: int, n_folds: int, seed: Sequence[int]) -> np.ndarray:
    """At random, and as even in size as they can be."""
    rng = np.random.default_rng(seed)
    return ((rng.permutation(n_rows) + rng.integers(n_folds)) % n_folds).astype(np.int16)


def stratified(classes: np.ndarray, n_folds: int, seed: Sequence[int]) -> np.ndarray:
    """Each with the same share of every class. A class's only row is in none: its key is −1."""
    order = np.random.default_rng(seed).permutation(len(classes))
    folds = np.empty(len(classes), np.int16)
    folds[order[np.argsort(classes[order], kind="stable")]] = np.arange(len(classes)) % n_folds
    folds[np.bincount(classes)[classes] == 1] = -1
    return folds


def rows_by_fold(keys: np.ndarray) -> ByFold[np.ndarray]:
    """Each fold's, in order."""
    order = np.argsort(keys, kind="stable")
    ranked = keys[order]
    cuts = np.flatnonzero(ranked[1:] != ranked[:-1]) + 1
    require_few(range(len(cuts) + 1))
    return ByFold({float(keys[rows[0]]): rows for rows in np.split(order, cuts) if len(rows)})
