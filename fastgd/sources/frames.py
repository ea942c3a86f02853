"""pandas, polars and Arrow frames as a source. Partitions of a Dask frame are parsed here too."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from fastgd.arrays import NO_TARGET, Data, as_floats, as_weights, checked_weights, named_columns
from fastgd.blocks.host import HostBlock
from fastgd.blocks.moments import Spread
from fastgd.errors import RowError, not_numbers
from fastgd.folds import keys_of
from fastgd.scattered import ScatteredMatrix
from fastgd.sources import learning
from fastgd.sources.base import Access, Given, Source
from fastgd.sources.learning import Learnt
from fastgd.sources.memory import (
    MemorySource,
    block_of,
    held_out_rows,
    mean_weight,
    n_held_out,
    open_memory,
)
from fastgd.sources.totals import Census, Total
from fastgd.tables.columns import Column, Encoding
from fastgd.tables.encoder import Encoder, as_frame
from fastgd.tables.frames import Frame
from fastgd.tables.names import Name
from fastgd.tables.reading import Reading
from fastgd.tables.rows import Beside, Parsed, gaps_in
from fastgd.tables.scan import Scan

_CHEAP_MOMENTS = 5.5  # passes: up to this, least squares takes them whatever else is known


class Roles(NamedTuple):
    """What a frame's columns are for."""

    encoding: Encoding
    """With only their kinds, unless it is that of an earlier fit."""
    named: dict[str, list[str]]
    """Those that give y, sample_weight, offset or folds."""
    named_as_text: list[str]
    reading: Reading
    is_new: bool
    takes_labels: bool

    @classmethod
    def of(cls, scan: Scan, frame: Frame, given: Given, access: Access) -> Roles:
        fitted, takes_labels, y = access.encoding, access.target.takes_labels, given.y
        if scan.target is not None and y is not None:
            raise ValueError("the target is named in scan(), so y must be left out")
        y = scan.target if y is None else y
        if (y := fitted and fitted.target if y is None else y) is None:
            raise ValueError(f"{NO_TARGET}, or the name of their column")
        wanted: dict[str, Sequence[Name]] = {
            "y": [y] if isinstance(y, int) else _names_in(y, takes_labels),
            "sample_weight": _names_in(given.sample_weight, False),
            "offset": _names_in(given.offset, False),
            "folds": _names_in(given.folds, True),
        }
        named = {role: list(map(frame.find, names)) for role, names in wanted.items() if names}
        for role, names in named.items():
            for column in frame.declared(names, scan.reading):
                if column.kind != "number" and not _holds_labels(role, takes_labels):
                    raise ValueError(not_numbers(column.name, column.kind, role == "y"))
        if fitted is not None:
            frame.require(fitted.names)
            return cls(fitted, named, [], scan.reading.also(fitted.na), False, takes_labels)
        names, _ = scan.choose_features([frame], [name for each in named.values() for name in each])
        text = frame.find_all(scan.text)
        columns = frame.declared([name for name in names if name not in text], scan.reading)
        if text:
            others = iter(columns)
            columns = [Column(name, "text") if name in text else next(others) for name in names]
        target = named["y"][0] if len(named.get("y", ())) == 1 else None
        encoding = Encoding(columns, scan.reading.na, target, None, scan.missing)
        return cls(encoding, named, text, scan.reading, True, takes_labels)

    def beside(self, given: dict[str, Data], n_rows: int) -> tuple[Beside, dict[str, np.ndarray]]:
        """All but X as arrays; and their gaps."""
        beside, gaps = _as_beside(given, n_rows, self.reading, self.takes_labels)
        return beside, {", ".join(self.named.get(role, [role])): gaps[role] for role in gaps}

    def encoder(self) -> Encoder:
        return Encoder(self.encoding.columns, self.reading, is_typed=self.is_new)

    def learn(self, table: learning.Table) -> Learnt:
        if not self.is_new:
            return learning.recall(table, self.encoding)
        return learning.learn(table, self.encoding, self.named_as_text, {})

    def describe(self, source: Source, learnt: Learnt, target_variance: float) -> None:
        source.offset_names = self.named.get("offset", ())
        source.describe(learnt.encoding, None if self.is_new else self.encoding)
        source.report = learning.report(learnt, 0.0 if self.takes_labels else target_variance)


def targets_in(
    X: Data, y: Data, sample_weight: Data, takes_labels: bool, among: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """A frame's y and weights, for the rows that have both; and flags for those, unless all do."""
    frame, given = as_frame(X), {"y": y, "sample_weight": sample_weight}
    for role, value in given.items():
        if names := _names_in(value, takes_labels and role == "y"):
            given[role] = _columns(frame, [frame.find(name) for name in names])
    if y is None:
        raise ValueError(NO_TARGET)
    beside, gaps = _as_beside(given, frame.n_rows, Reading(), takes_labels)
    if among is not None and not among.all():
        gaps["X"] = ~among
    rows = ~np.logical_or.reduce(list(gaps.values())) if gaps else None
    return *beside.of(rows)[:2], rows


def _holds_labels(role: str, takes_labels: bool) -> bool:
    return role == "folds" or (takes_labels and role == "y")


def _names_in(given: Data, is_labels: bool) -> list[str]:
    """A list of text is the labels themselves, if labels are wanted."""
    return [] if is_labels and not isinstance(given, str) else named_columns(given, (), "")


def _as_beside(
    given: dict[str, Data], n_rows: int, reading: Reading, takes_labels: bool
) -> tuple[Beside, dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}
    gaps: dict[str, Data] = {}
    for role, values in given.items():
        if values is None:
            continue
        is_labels = _holds_labels(role, takes_labels) and not isinstance(values, np.ma.MaskedArray)
        array = np.asarray(values) if is_labels else as_floats(values, role)
        array = np.full(n_rows, array) if array.ndim == 0 and role != "y" else array
        if array.shape[:1] != (n_rows,):
            has = len(array) if array.ndim else "none"
            raise ValueError(f"X has {n_rows} rows but {role} has {has}")
        if (is_gap := gaps_in(array, reading)).any():
            gaps[role] = is_gap.reshape(n_rows, -1).any(axis=1)
        if role == "sample_weight":
            array = np.where(is_gap, 0, array) if role in gaps else array
            array = checked_weights(array[:, 0] if array.shape[1:] == (1,) else array, n_rows)
        arrays[role] = keys_of(array.ravel()) if role == "folds" else array
    return Beside(arrays["y"], *map(arrays.get, ("sample_weight", "offset", "folds"))), gaps


@contextmanager
def counting_all_rows(is_kept: np.ndarray | None) -> Iterator[None]:
    """An error names its row in the table, not among those that were kept."""
    try:
        yield
    except RowError as error:
        raise (error if is_kept is None else error.among(is_kept)) from None


def open_frame(scan: Scan, given: Given, access: Access) -> Source:
    frame = as_frame(scan.frame)
    if not frame.n_rows:
        raise ValueError("X is empty: it has no rows")
    roles = Roles.of(scan, frame, given, access)
    values = {role: each for role, each in given._asdict().items() if each is not None}
    values |= {role: _columns(frame, names) for role, names in roles.named.items()}
    del values["X"]
    X = _numbers_in_place(frame, roles)
    if access.on_gpu:
        if X is None:
            raise ValueError('device="cuda" takes only a frame of numbers, with no text or dates')
        X = X.toarray() if isinstance(X, ScatteredMatrix) else X
        source = open_memory(Given(X, **values), access)
        source.names = roles.encoding.feature_names
        return source
    beside, gaps = roles.beside(values, frame.n_rows)
    if X is not None and not gaps and (complete := _if_complete(X, beside, roles, access)):
        return complete
    encoder, share = roles.encoder(), access.held_out_share
    is_held = held_out_rows(frame.n_rows, share, access.seed) if share else None
    table = _Table(encoder, Parsed(encoder.read(frame), beside, gaps, is_held), access)
    learnt = roles.learn(table)
    source = table.source(learnt)
    assert learnt.census.fitted is not None
    roles.describe(source, learnt, float(learnt.census.fitted.variance[-source.n_targets :].mean()))
    return source


def _columns(frame: Frame, names: Sequence[str]) -> Data:
    if len(names) == 1:
        return frame.series(names[0])
    return np.column_stack([as_floats(frame.series(name), name) for name in names])


def _numbers_in_place(frame: Frame, roles: Roles) -> np.ndarray | ScatteredMatrix | None:
    is_plain = roles.encoding.columns and roles.encoding.is_numbers and not roles.reading.na
    return frame.in_place(roles.encoding.names) if is_plain else None


def _if_complete(
    X: np.ndarray | ScatteredMatrix, beside: Beside, roles: Roles, access: Access
) -> Source | None:
    """The pass that finds the means, for later gaps, also shows whether there are any now."""
    source = open_memory(Given(X, *beside), access)
    block, source.names = source.block, roles.encoding.feature_names
    if not access.needs_encoding:
        return source
    assert block is not None
    with np.errstate(all="ignore"):
        takes_its_own = access.n_folds or block.folds is not None
        is_cheap = source.moments_cost <= _CHEAP_MOMENTS and not takes_its_own
        if source.target.loss.is_squared and is_cheap:
            source.moments = block.moments()
            spread: Spread = source.moments
        else:
            (sums,) = block.combination(np.ones((1, block.n_rows)), None)
            spread = Spread(sums[-1], sums[:-1] / sums[-1], 0 * sums[:-1])
            spread = spread.beside(block.target_spread())
    if not np.isfinite(spread.mean[: source.n_columns]).all():
        return None
    n_held = n_held_out(n := X.shape[0], access.held_out_share)
    encoding = learning.with_means(roles.encoding, spread)[0]
    learnt = Learnt(encoding, n, Census(n - n_held, n_held), {})
    roles.describe(source, learnt, float(spread.variance[source.n_columns :].mean()))
    return source


class _Table:
    def __init__(self, encoder: Encoder, parsed: Parsed, access: Access) -> None:
        self._encoder, self._parsed, self._access = encoder, parsed, access

    def survey(self, encoding: Encoding) -> Total[Census]:
        return Total(self._parsed.n_rows, learning.survey(self._parsed, self._encoder, encoding))

    def count(self, encoding: Encoding) -> Total[Census]:
        parsed, (fitted, held) = self._parsed, self._parsed.rows(encoding)
        n_fitted = parsed.n_rows if fitted is None else int(fitted.sum())
        n_held = 0 if held is None else int(held.sum())
        census = Census(n_fitted, n_held, missing=parsed.missing(encoding))
        if n_fitted:
            used = fitted if fitted is None or held is None else fitted | held
            with counting_all_rows(used):
                self._target, _ = self._access.target.of(
                    parsed.beside.of(used).y, n_fitted + n_held
                )
            self._block = self._block_of(encoding, fitted)
            with np.errstate(all="ignore"):
                spread = self._block.spread().beside(self._block.target_spread())
            census.fitted = spread.without_covariances()
        return Total(parsed.n_rows, census)

    def _block_of(self, encoding: Encoding, rows: np.ndarray | None) -> HostBlock:
        X, _ = self._encoder.encode(self._parsed.cells, encoding, rows)
        (y, weights, offset, folds), n = self._parsed.beside.of(rows), X.shape[0]
        with counting_all_rows(rows):
            Y, offset = self._target.read(y, offset, n)
            block = block_of(X, Y, as_weights(weights, n), self._access.n_threads, offset, folds)
            if rows is not None:
                block.require_finite()
        return block

    def source(self, learnt: Learnt) -> Source:
        encoding, (fitted, held) = learnt.encoding, self._parsed.rows(learnt.encoding)
        source = MemorySource(
            self._block if learnt.kept is None else self._block_of(encoding, fitted)
        )
        source.target, weights = self._target, self._parsed.beside.weights
        if weights is not None:
            source.mean_weight = mean_weight(
                weights[... if fitted is None else fitted], source.block
            )
        if held is not None:
            if not held.any():
                raise ValueError(
                    f"validation={self._access.held_out_share} leaves no rows to judge by"
                )
            source.held_out = MemorySource(self._block_of(encoding.with_other_levels, held))
            source.held_out.describe(encoding.with_other_levels, encoding)
        return source
