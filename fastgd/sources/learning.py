"""Learning a table's encoding, wherever the table is kept.

A *survey* finds the levels of text and the means that fill gaps. A table of complete numbers needs
none. A *count* then encodes the rows, and takes their moments.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np

from fastgd.blocks.moments import Spread
from fastgd.errors import scan_option
from fastgd.sources.totals import Census, Total
from fastgd.storage import Json
from fastgd.tables.columns import Column, Encoding
from fastgd.tables.encoder import Encoder, UnforeseenGap
from fastgd.tables.levels import MISSING_LEVEL, differing_by_case
from fastgd.tables.rows import Parsed

MAX_LEVELS = 5_000_000
EMPTY = "it is empty"

_FEW_LEVELS = 20  # never an identifier, however few the rows
_IDENTIFIER = 0.9  # levels for each row that has a value
_MOSTLY_EMPTY = "it is more than half empty"
_SHOWN_GROUPS = 10


class Table(Protocol):
    def survey(self, encoding: Encoding) -> Total[Census]:
        """The total of `survey` over its chunks."""

    def count(self, encoding: Encoding) -> Total[Census]:
        """Its numbers of rows, their gaps and labels, and at least the means of X."""


class Learnt(NamedTuple):
    encoding: Encoding
    n_rows: int
    census: Census
    left_out: dict[str, str]
    """Columns, with the reasons."""
    kept: np.ndarray | None = None
    """Of the features that were counted, unless all are."""


def survey(parsed: Parsed, encoder: Encoder, encoding: Encoding) -> Census:
    census = Census(
        missing=parsed.missing(encoding, in_all_rows=True), levels=parsed.cells.new_levels
    )
    if encoding.missing == "fill":
        (rows, _), weights = parsed.rows(encoding), parsed.beside.weights
        if rows is not None:
            weights = rows * 1.0 if weights is None else np.where(rows, weights, 0)
        numbers = [column.name for column in encoding.columns if column.kind != "text"]
        census.sums = np.zeros((len(numbers), 2))
        for sums, name in zip(census.sums, numbers, strict=True):
            values, gaps = encoder.values(parsed.cells, name), parsed.cells.gaps.get(name)
            there = slice(None) if gaps is None else ~gaps
            if weights is None:
                sums[:] = values[there].sum(), len(values[there])
            else:
                sums[:] = np.einsum("i,i->", values[there], weights[there]), weights[there].sum()
    return census


def require_room(total: Total[Census]) -> None:
    counts = {name: len(levels) for name, levels in (total.value or Census()).levels.items()}
    if sum(counts.values()) > MAX_LEVELS:
        name = max(counts, key=counts.__getitem__)
        raise ValueError(
            f"the text has more than {MAX_LEVELS:,} levels, which is the limit. Most are in "
            f"column {name!r}. If it is an identifier, use {scan_option('drop', name)}"
        )


def learn(
    table: Table, encoding: Encoding, named_as_text: Collection[str], left_out: dict[str, str]
) -> Learnt:
    """From an encoding that has only the columns' kinds."""
    is_due = bool(encoding.texts)
    while True:
        _require_columns(encoding, left_out)
        if is_due:
            encoding = _surveyed(encoding, table.survey(encoding), named_as_text, left_out)
            _require_columns(encoding, left_out)
        try:
            total, is_due = table.count(encoding), False
        except UnforeseenGap:
            is_due = True
            continue
        census = total.value or Census()
        empty = [name for name in encoding.names if _is_mostly_empty(total, name)]
        if encoding.missing == "fill" or not empty:
            require_rows(total)
            assert census.fitted is not None
            encoding, kept = with_means(encoding, census.fitted)
            return Learnt(encoding, total.n_rows, census, left_out, kept)
        left_out |= dict.fromkeys(empty, _MOSTLY_EMPTY)  # or most rows would go instead
        encoding = replace(encoding, columns=[c for c in encoding.columns if c.name not in empty])


def recall(table: Table, fitted: Encoding) -> Learnt:
    """For rows to judge a fit by."""
    require_rows(total := table.count(fitted.with_other_levels))
    return Learnt(fitted.with_other_levels, total.n_rows, total.value or Census(), {})


def require_rows(total: Total[Census]) -> None:
    census = total.value or Census()
    if census.fitted is None and census.missing and not census.n_fitted + census.n_held_out:
        raise ValueError(f"every row has a missing value, most often in {_worst(census)}")
    if census.fitted is None:
        raise ValueError("there are no rows to fit, or every weight is zero")


def _worst(census: Census) -> str:
    worst = sorted(census.missing.items(), key=lambda item: -item[1])[:5]
    return ", ".join(f"{name!r} ({count:,})" for name, count in worst)


def _require_columns(encoding: Encoding, left_out: dict[str, str]) -> None:
    if not encoding.columns:
        reasons = "".join(f"; {name!r}: {why}" for name, why in left_out.items())
        raise ValueError(f"no columns are left to fit on{reasons}")


def _is_mostly_empty(total: Total[Census], name: str) -> bool:
    return total.value is not None and 2 * total.value.missing.get(name, 0) > total.n_rows


def _surveyed(
    encoding: Encoding,
    total: Total[Census],
    named_as_text: Collection[str],
    left_out: dict[str, str],
) -> Encoding:
    require_room(total)
    census, fills = total.value or Census(), encoding.missing == "fill"
    columns, identifiers, sums = [], [], iter(() if census.sums is None else census.sums.tolist())
    for column in encoding.columns:
        name, n_missing = column.name, census.missing.get(column.name, 0)
        levels, is_empty = census.levels.get(name, ()), n_missing == total.n_rows
        is_identifier = name not in named_as_text and len(levels) > max(
            _FEW_LEVELS, _IDENTIFIER * (total.n_rows - n_missing)
        )
        if column.kind == "text":
            gap = [MISSING_LEVEL] * (fills and n_missing > 0)
            column = replace(column, levels=[*sorted(levels), *gap])
        elif fills:
            value, weight = next(sums, (0, 0))
            column = replace(column, mean=value / weight if weight else 0.0, has_flag=n_missing > 0)
        if is_empty or (_is_mostly_empty(total, name) and (is_identifier or not fills)):
            left_out[name] = EMPTY if is_empty else _MOSTLY_EMPTY
        elif is_identifier:
            identifiers.append(name)
        else:
            columns.append(column)
    if identifiers:
        names = identifiers if len(identifiers) > 1 else identifiers[0]
        raise ValueError(
            f"the text in {', '.join(map(repr, identifiers))} has nearly a level for each row, "
            f"as an identifier does. Leave it out with {scan_option('drop', names)}. If it holds "
            "numbers or dates, give it that type"
        )
    return replace(encoding, columns=columns)


def with_means(encoding: Encoding, spread: Spread) -> tuple[Encoding, np.ndarray | None]:
    """A level or flag that no fitted row has would teach the model nothing, so it goes."""
    columns: list[Column] = []
    is_kept = np.ones(encoding.n_features, bool)
    for column, span in encoding.spans:
        if column.kind == "text":
            is_kept[span] = own = spread.mean[span] > 0
            levels = column.levels if own.all() else list(compress(column.levels, own))
            columns.append(replace(column, levels=levels, shares=spread.mean[span][own].tolist()))
        elif column.mean is None:
            columns.append(column.with_mean(float(spread.mean[span.start])))
        else:
            has_flag = column.has_flag and bool(spread.mean[span.stop - 1] > 0)
            is_kept[span.start + 1 : span.stop] = has_flag
            columns.append(replace(column, has_flag=has_flag))
    return replace(encoding, columns=columns), None if is_kept.all() else np.flatnonzero(is_kept)


def report(learnt: Learnt, target_variance: float, n_totals: int = 0) -> dict[str, Json]:
    encoding, n_rows, census, left_out, _ = learnt
    n_used, texts = census.n_fitted + census.n_held_out, [column for column, _ in encoding.texts]
    if encoding.missing == "drop" and 2 * n_used < n_rows:
        raise ValueError(
            f"over half of the {n_rows:,} rows have missing values, most often in "
            f"{_worst(census)}. Drop those columns, or use {scan_option('missing', 'fill')}"
        )
    features = set(encoding.names if encoding.missing == "fill" and census.missing else ())
    alike = {column.name: differing_by_case(column.levels)[:_SHOWN_GROUPS] for column in texts}
    return {
        "rows": census.n_fitted,
        "rows_held_out": census.n_held_out,
        "rows_left_out": n_rows - n_used,
        "totals_left_out": n_totals,
        "missing": census.missing,
        "filled": {name: count for name, count in census.missing.items() if name in features},
        "columns_left_out": left_out,
        "one_hot": {column.name: len(column.levels) for column in texts},
        "differ_by_case": {name: groups for name, groups in alike.items() if groups},
        "dates": [column.name for column in encoding.columns if column.kind == "date"],
        "target_variance": target_variance,
    }
