"""Pairing the rows of Dask collections by position, whatever their index or partitions.

The result is a list of delayed tuples: a partition of X, and the same rows of each vector.
"""

from collections.abc import Sequence

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastgd.arrays import Data, as_floats

# The tasks that feed a shuffle in which rows keep whatever order they happen to arrive in.
_SHUFFLES = ("shuffle-partition-", "shuffle-transfer-", "hash-join-transfer-")


def is_frame(values: Data) -> bool:
    return hasattr(values, "map_partitions")


def by_rows(array: Data, name: str) -> da.Array:
    """A 2-D array whose blocks hold whole rows."""
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have 1 or 2 dimensions, but has shape {array.shape}")
    return array[:, None] if array.ndim == 1 else array.rechunk({1: -1})


def as_lazy(vector: Data, name: str, takes_labels: bool) -> Data:
    """Only an offset may have several columns."""
    if not is_frame(vector):
        if not isinstance(vector, da.Array):
            is_labels = name == "folds" or (takes_labels and name == "y")
            values = np.asarray(vector) if is_labels else as_floats(vector, name)
            vector = da.from_array(values, (-1,) * values.ndim if is_labels else "auto", name=False)
        vector = by_rows(vector, name)
    width = _width(vector)
    if width != 1 and name != "offset":
        raise ValueError(f"{name} has {width} columns, but on Dask it must have one")
    return vector


def _width(vector: Data) -> int:
    return 1 if vector.ndim == 1 else len(vector.columns) if is_frame(vector) else vector.shape[1]


def _partitions(values: Data) -> list[Delayed]:
    """Not optimised, so that collections with a common ancestor still share its tasks."""
    parts = values.to_delayed(optimize_graph=False)
    return parts if is_frame(values) else list(parts.ravel())


def _together(*partitions: Data) -> tuple[Data, ...]:
    return partitions


def as_cut(X: Data, vectors: Sequence[Data]) -> list[Delayed]:
    """Partitions side by side, in the hope that their lengths match; or none, if they cannot."""
    everything = [X, *vectors]
    known = {
        each.chunks[0] for each in everything if not is_frame(each) and not np.isnan(each.shape[0])
    }
    if len(known) > 1 or len({each.npartitions for each in everything}) > 1:
        return []
    if not all(map(is_frame, everything)):
        return _zipped([_partitions(each) for each in everything])
    # One expression, so that it is optimised as a whole and reads each partition once.
    options = {"align_dataframes": False, "enforce_metadata": False, "meta": X._meta}
    parts: list[Delayed] = X.map_partitions(_together, *vectors, **options).to_delayed()
    if shuffles := _shuffles(parts):
        _require_one_order(shuffles, [_partitions(each) for each in everything])
    return parts


def recut(X: Data, vectors: dict[str, Data]) -> list[Delayed]:
    """Cut the vectors at X's rows. Lengths that are not known take a round to count."""
    everything = [X, *vectors.values()]
    parts = [_partitions(each) for each in everything]
    _zipped(parts)  # refuses an unknown order before any work is done
    wanted, *lengths = dask.compute(*map(_lengths, everything, parts, strict=True))
    for i, (name, own) in enumerate(zip(vectors, lengths, strict=True), 1):
        if sum(own) != sum(wanted):
            raise ValueError(f"X has {sum(wanted)} rows but {name} has {sum(own)}")
        if own != wanted:
            width, columns = _width(vectors[name]), map(dask.delayed(_as_table), parts[i])
            # Its true type is only known once it is computed, and pieces of one type are not cast.
            pieces = [
                da.from_delayed(c, (n, width), float) for c, n in zip(columns, own, strict=True)
            ]
            parts[i] = _partitions(da.concatenate(pieces).rechunk((tuple(wanted), width)))
    return _zipped(parts)


def _lengths(values: Data, parts: list[Delayed]) -> list[int | Delayed]:
    if is_frame(values) or np.isnan(values.shape[0]):
        return [part.shape[0] for part in parts]
    return list(values.chunks[0])


def _as_table(part: Data) -> np.ndarray:
    return np.asarray(part).reshape(len(part), *part.shape[1:] or (1,))


def _zipped(parts: list[list[Delayed]]) -> list[Delayed]:
    _require_one_order(set().union(*map(_shuffles, parts)), parts)
    return [dask.delayed(_together)(*row) for row in zip(*parts, strict=False)]


def _shuffles(parts: Sequence[Delayed]) -> set[str]:
    names = {key[0] for key in parts[0].dask if isinstance(key, tuple)}
    return {name for name in names if any(kind in name for kind in _SHUFFLES)}


def _require_one_order(shuffles: set[str], parts: Sequence[Sequence[Delayed]]) -> None:
    """Positions only mean something if X and y come out of the very same shuffles."""
    if any(len(_shuffles(each)) != len(shuffles) for each in parts):
        raise ValueError(
            "the rows of X cannot be paired with their targets or weights: a merge, sort or "
            "shuffle gives rows in another order each time it is computed, and they do not share "
            "it. Take them all as columns of one dataframe, or persist that dataframe first"
        )
