"""Dask arrays and dataframes. A pass is one round, in which workers send back sums."""

from collections.abc import Callable, Iterator
from functools import partial

import dask
import dask.array as da
import numpy as np

from fastgd.arrays import (
    NO_WEIGHT,
    Data,
    Matrix,
    as_floats,
    checked_weights,
    is_dask,
    named_columns,
)
from fastgd.blocks.base import Block
from fastgd.blocks.moments import MAX_MOMENT_ORDER
from fastgd.blocks.samples import Piece
from fastgd.errors import RowError
from fastgd.folds import drawn
from fastgd.sources import learning
from fastgd.sources.base import BATCH_ONLY, Access, Given, Source
from fastgd.sources.frames import Roles, counting_all_rows
from fastgd.sources.memory import (
    as_folds,
    block_of,
    checked_matrix,
    chunk_census,
    on_rows,
    takes_fold_moments,
    takes_moments,
)
from fastgd.sources.partitions import as_cut, as_lazy, by_rows, is_frame, recut
from fastgd.sources.totals import Census, Total
from fastgd.tables.columns import Encoding
from fastgd.tables.encoder import Encoder, as_frame
from fastgd.tables.rows import Beside, Parsed
from fastgd.tables.scan import Scan
from fastgd.targets import Target, as_labels, labels_in

_FAN_IN = 8
_FIRST_ROWS = 1000
_CHANGED = "X or y changed between two passes: persist them first"

type PartTask[T] = Callable[[Data, dict[str, Data]], T | None]
"""It gets a partition of X, and the same rows of y, and of any weights, offsets and folds."""
Read = Callable[[Data, dict[str, Data]], tuple[Matrix, Beside, np.ndarray | None, dict[str, int]]]
"""From those to the rows to fit, their flags among all rows, and the counts of gaps."""


class _Misaligned(RowError):
    """X and y are cut at different rows."""


class _Rounds:
    """They run on the current client, or else on Dask's local scheduler."""

    def __init__(self, X: Data, vectors: dict[str, Data], access: Access) -> None:
        self._X, self._vectors, self._progress = X, vectors, access.progress
        self._folds, self.has_weights = (access.n_folds, access.seed), "sample_weight" in vectors
        self._parts, self._is_aligned = as_cut(X, list(vectors.values())), False

    def opening[T](self, task: PartTask[T]) -> Total[T]:
        """The first also shows whether y must be cut again to match X."""
        self._progress.begin_pass()
        total = self.run(task) if self._parts else None
        if total is None or (isinstance(total.error, _Misaligned) and not self._is_aligned):
            self._parts = recut(self._X, self._vectors)
            total = self.run(task)
        self._is_aligned = True
        if total.error:
            raise ValueError(str(total.error))
        if not total.n_rows:
            raise ValueError("X is empty: it has no rows")
        return total

    def run[T](self, task: PartTask[T]) -> Total[T]:
        on_part = dask.delayed(partial(_on_part, task, list(self._vectors), *self._folds))
        totals = [on_part(place, part) for place, part in enumerate(self._parts)]
        while len(totals) > 1:  # a fixed tree, so that the answer does not depend on the workers
            groups = (totals[i : i + _FAN_IN] for i in range(0, len(totals), _FAN_IN))
            totals = [dask.delayed(_merge)(*group) for group in groups]
        return totals[0].compute()


class DaskSource(Source):
    def __init__(
        self, rounds: _Rounds, read: Read, total: Total[Census], n_columns: int, access: Access
    ) -> None:
        if (census := total.value) is None or census.fitted is None:
            raise ValueError(NO_WEIGHT)
        super().__init__(census.n_fitted, n_columns)
        self._rounds, self._read, self._n_all_rows = rounds, read, total.n_rows
        self.mean_weight = census.fitted.weight / self.n_rows if rounds.has_weights else None
        self.n_threads = access.n_threads
        target = access.target
        self.target = target.with_labels(census.labels) if target.needs_classes else target

    def reduce[T](self, task: Callable[[Block], T]) -> T:
        on_block = partial(on_rows, task, self.mean_weight, 1)
        total = self._rounds.run(partial(_on_block, on_block, self._read, self.target))
        if total.error and not isinstance(total.error, _Misaligned):
            raise ValueError(str(total.error))
        if total.error or total.n_rows != self._n_all_rows or total.value is None:
            raise ValueError(_CHANGED)
        return total.value


def open_dask(given: Given, access: Access) -> Source:
    if access.by_steps:
        raise ValueError(BATCH_ONLY)
    if access.held_out_share:
        raise ValueError("on Dask, validation must be (X, y), not a fraction")
    values = {role: each for role, each in given._asdict().items() if each is not None}
    X = values.pop("X")
    if isinstance(X, Scan):
        return _open_frame(
            X, Roles.of(X, as_frame(_first_rows(X.frame)), given, access), values, access
        )
    X = by_rows(X, "X")
    _require_room(X.shape[1])
    rounds = _Rounds(X, _lazily(values, access), access)
    by_fold = takes_fold_moments(access, X.shape[1])
    total = rounds.opening(partial(_count, _as_it_is, access.target, True, by_fold))
    source = DaskSource(rounds, _as_it_is, total, X.shape[1], access)
    assert total.value is not None
    assert total.value.fitted is not None
    source.know(total.value.fitted, total.value.fold_moments(None))
    return source


def _first_rows(frame: Data) -> Data:
    """Only strings and objects need a look, to tell what they hold."""
    is_untyped = (dtype.kind in "OU" and dtype != "category" for dtype in frame.dtypes)
    return frame.partitions[0].map_partitions(_head).compute() if any(is_untyped) else frame._meta


def _head(part: Data) -> Data:
    return part.iloc[:_FIRST_ROWS]


def _require_room(n_columns: int) -> None:
    if n_columns > MAX_MOMENT_ORDER:
        raise ValueError(f"X has {n_columns} columns, and the limit on Dask is {MAX_MOMENT_ORDER}")


def _lazily(values: dict[str, Data], access: Access) -> dict[str, Data]:
    return {role: as_lazy(each, role, access.target.takes_labels) for role, each in values.items()}


def _open_frame(scan: Scan, roles: Roles, values: dict[str, Data], access: Access) -> Source:
    _require_room(len(roles.encoding.columns))
    frame, labels = scan.frame, {str(label): label for label in scan.frame.columns}
    for role, names in roles.named.items():
        values[role] = frame[[labels[name] for name in names] if names[1:] else labels[names[0]]]
    X = frame[[labels[name] for name in roles.encoding.names]]
    table = _Table(_Rounds(X, _lazily(values, access), access), roles, access)
    encoding, n_rows, census, _, kept = learnt = roles.learn(table)
    assert census.fitted is not None
    read, total = partial(_encoded, roles, encoding), Total(n_rows, census)
    source = DaskSource(table.rounds, read, total, encoding.n_features, access)
    source.n_values = source.n_rows * encoding.row_values
    moments = census.fitted if kept is None else census.fitted.of_columns(kept)
    source.know(moments, census.fold_moments(kept))
    roles.describe(source, learnt, float(census.fitted.variance[-1]))
    return source


class _Table:
    def __init__(self, rounds: _Rounds, roles: Roles, access: Access) -> None:
        self.rounds, self._roles, self._access = rounds, roles, access

    def survey(self, encoding: Encoding) -> Total[Census]:
        return self.rounds.opening(partial(_survey, self._roles, encoding))

    def count(self, encoding: Encoding) -> Total[Census]:
        is_full = not encoding.texts or takes_moments(encoding.n_features, np.inf)
        read = partial(_encoded, self._roles, encoding)
        by_fold = takes_fold_moments(self._access, encoding.n_features)
        return self.rounds.opening(partial(_count, read, self._access.target, is_full, by_fold))


def _on_part[T](
    task: PartTask[T], names: list[str], n_folds: int, seed: int, place: int, part: tuple[Data, ...]
) -> Total[T]:
    n = part[0].shape[0]
    if any(vector.shape[0] != n for vector in part):
        return Total(n, error=_Misaligned(0, "X and y changed between two passes, from"))
    if n == 0:
        return Total()
    given = dict(zip(names, part[1:], strict=True))
    if n_folds:
        given["folds"] = drawn(n, n_folds, [seed, place])
    try:
        with np.errstate(all="ignore"):
            return Total(n, task(part[0], given))
    except RowError as error:
        return Total(n, error=error)


def _as_it_is(X: Data, given: dict[str, Data]) -> tuple[Matrix, Beside, None, dict[str, int]]:
    if (weights := given.get("sample_weight")) is not None:
        weights = checked_weights(as_floats(weights, "sample_weight").ravel(), X.shape[0])
    folds = as_folds(given["folds"], X.shape[0]) if "folds" in given else None
    return checked_matrix(X), Beside(given["y"], weights, given.get("offset"), folds), None, {}


def _parsed(roles: Roles, part: Data, given: dict[str, Data]) -> tuple[Parsed, Encoder]:
    encoder, frame = roles.encoder(), as_frame(part)
    return Parsed(encoder.read(frame), *roles.beside(given, frame.n_rows), None), encoder


def _survey(roles: Roles, encoding: Encoding, part: Data, given: dict[str, Data]) -> Census:
    return learning.survey(*_parsed(roles, part, given), encoding)


def _encoded(
    roles: Roles, encoding: Encoding, part: Data, given: dict[str, Data]
) -> tuple[Matrix, Beside, np.ndarray | None, dict[str, int]]:
    parsed, encoder = _parsed(roles, part, given)
    rows, _ = parsed.rows(encoding)
    (X, is_unseen), beside = encoder.encode(parsed.cells, encoding, rows), parsed.beside.of(rows)
    has_unseen = is_unseen is not None and (
        beside.weights is None or beside.weights[is_unseen].any()
    )
    if has_unseen and roles.is_new:
        raise ValueError(_CHANGED)
    return X, beside, rows, parsed.missing(encoding)


def _on_block[T](
    task: Callable[..., T | None], read: Read, target: Target, part: Data, given: dict[str, Data]
) -> T | None:
    X, (y, weights, offset, folds), rows, _ = read(part, given)
    if X.shape[0] == 0:
        return None
    with counting_all_rows(rows):
        Y, offset = target.read(y, offset, X.shape[0])
    return task(Piece(X, Y, weights, offset, folds))


def _count(
    read: Read, target: Target, is_full: bool, by_fold: bool, part: Data, given: dict[str, Data]
) -> Census:
    X, (y, weights, offset, folds), rows, missing = read(part, given)
    census = Census(missing=missing)
    if (n := X.shape[0]) == 0:
        return census
    with counting_all_rows(rows):
        if target.needs_classes:
            census.labels, y = labels_in(as_labels(y, n)), np.zeros(n)
        else:
            (y,), _ = target.read(y, offset, n)
        census += chunk_census(Piece(X, y[None], weights, None, folds), 1, is_full, by_fold)
        if census.fitted is None or not np.isfinite(census.fitted.mean).all():
            block_of(X, y[None], None, 1).require_finite()
    return census


def _merge[T](*totals: Total[T]) -> Total[T]:
    with np.errstate(all="ignore"):
        return sum(totals, Total())


def in_partitions(
    X: Data, given: dict[str, Data], takes_labels: bool
) -> Iterator[tuple[Data, dict[str, Data]]]:
    """Each partition of X, brought here in turn, with the same rows of whatever has rows."""
    lazy = {
        role: as_lazy(each, role, takes_labels)
        for role, each in given.items()
        if not (
            each is None
            or np.isscalar(each)
            or (role == "offset" and named_columns(each, (), role))
        )
    }
    X = X if is_frame(X) else by_rows(X, "X")
    for part in recut(X, lazy) if lazy else as_cut(X, []):
        rows, *values = part.compute()
        if rows.shape[0]:
            yield rows, given | dict(zip(lazy, values, strict=True))


def predict_lazily(
    X: Data, offset: Data, predict: Callable[[Data, Data], np.ndarray], like: np.ndarray
) -> Data:
    """A series or a dataframe for a dataframe, and else an array. `like` is a result of no rows."""

    def predict_part(part: Data, own_offset: Data) -> Data:
        values = predict(part, own_offset) if part.shape[0] else like
        if not hasattr(part, "index"):
            return values
        import pandas as pd

        if values.ndim > 1:
            return pd.DataFrame(values, part.index)
        return pd.Series(values, part.index, name="prediction")

    if offset is not None and not np.isscalar(offset):
        offset = as_lazy(offset, "offset", False)
        if is_frame(X) != is_frame(offset) or (is_frame(X) and X.npartitions != offset.npartitions):
            raise ValueError(
                "on Dask, offset must be an array for an array, or a column of the frame"
            )
    if is_frame(X):
        meta = predict_part(X._meta, None)
        return X.map_partitions(predict_part, offset, meta=meta, align_dataframes=False)
    X, axes = by_rows(X, "X"), "ik"[: like.ndim]
    if is_dask(offset):
        offset = offset if np.isnan(X.shape[0]) else offset.rechunk({0: X.chunks[0]})
    return da.blockwise(
        predict_part,
        axes,
        *(X, "ij", offset, "io" if is_dask(offset) else None),
        new_axes=dict(zip(axes[1:], like.shape[1:], strict=True)),
        concatenate=True,
        align_arrays=False,
        meta=like,
    )
