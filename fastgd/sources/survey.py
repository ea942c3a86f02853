"""Opening files: a pass for text levels, if there are any, and one for counts and moments."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from fastgd.sources.base import BATCH_ONLY, Access, Given, Source
from fastgd.sources.files import FileSource, share_threads
from fastgd.sources.memory import chunk_moments
from fastgd.sources.passes import Passes, Splitter
from fastgd.sources.totals import Census, Total, add
from fastgd.tables import values
from fastgd.tables.columns import Column
from fastgd.tables.formats import Chunk, File, Request
from fastgd.tables.layout import Layout
from fastgd.tables.reading import Reading
from fastgd.tables.scan import choose_columns, require_room
from fastgd.targets import MAX_CLASSES, Label

MAX_LEVELS = 1000
_FEW_LEVELS = 20  # never an identifier, however few the rows
_UNUSED_LEVEL = 1e-14  # a share of the weight that is only rounding in the mean
_MOSTLY_EMPTY = "it is more than half empty"


def open_files(given: Given, access: Access) -> Source:
    (scan, y, weight, offset), target = given, access.target
    offsets = offset if isinstance(offset, list | tuple) else [offset] * (offset is not None)
    if y is not None or not all(isinstance(name, str | int | None) for name in (weight, *offsets)):
        raise ValueError(
            "with scan, name the target in scan(), and give sample_weight and offset as columns"
        )
    if scan.scheduler is not None and access.by_steps:
        raise ValueError(BATCH_ONLY)
    files = scan.open([scan.target, *offsets, weight])
    features, special, left_out = choose_columns(scan, files, offsets, weight, target.takes_labels)
    passes = Passes(files, scan.scheduler, access)
    with ExitStack() as on_failure:
        on_failure.callback(passes.close)
        features = _with_levels(features, left_out, scan.reading, passes)
        layout = Layout(features, special, target, scan.reading, access.held_out_share, access.seed)
        source = _source(passes, *_count(layout, left_out, passes), left_out)
        if len(offsets) not in (0, n_scores := source.target.loss.n_scores):
            wanted = "one column" if n_scores == 1 else f"a column for each of {n_scores} classes"
            raise ValueError(f"offset must be {wanted}; got {offset!r}")
        on_failure.pop_all()
    return source


def _count(layout: Layout, left_out: dict[str, str], passes: Passes) -> tuple[Layout, int, Census]:
    """A column that turns out to be mostly empty is left out, and the pass is made again."""

    def limit_classes(total: Total[Census]) -> None:
        if total.value and len(total.value.labels) > MAX_CLASSES:
            layout.target.with_labels(total.value.labels)

    while True:
        if not layout.features:
            reasons = "".join(f"; {name!r}: {why}" for name, why in left_out.items())
            raise ValueError(f"no columns are left to fit on{reasons}")
        require_room(width := len(layout.feature_names))
        n_readers, n_threads = share_threads(passes, width)
        passes.access.progress.begin_pass()
        passes.forget()
        task = partial(_count_chunk, passes.splitter(layout), layout, n_threads)
        total = passes.run(f"moments of {width}", layout.request, task, n_readers, limit_classes)
        if not (empty := [c.name for c in layout.features if _is_mostly_empty(total, c.name)]):
            return layout, total.n_rows, total.value or Census()
        left_out |= dict.fromkeys(empty, _MOSTLY_EMPTY)
        layout = replace(layout, features=[c for c in layout.features if c.name not in empty])


def _count_chunk(
    splitter: Splitter, layout: Layout, n_threads: int, file: File, chunk: Chunk
) -> Total[Census]:
    fitted, held_out, n_rows, missing, labels = splitter(file, chunk)
    census = Census(len(fitted), len(held_out), missing=missing, labels=labels)
    for X, y, weights, _ in layout.rows(fitted):
        census.fitted = add(census.fitted, chunk_moments(X, y, weights, n_threads))
    for X, y, weights, _ in layout.rows(held_out):
        census.held_out = add(census.held_out, chunk_moments(X, y, weights, n_threads))
    return Total(n_rows, census)


def _is_mostly_empty(total: Total[Census], name: str) -> bool:
    return total.value is not None and 2 * total.value.missing.get(name, 0) > total.n_rows


def _find_levels(names: Sequence[str], reading: Reading, file: File, chunk: Chunk) -> Total[Census]:
    frame, census = chunk.load(), Census()
    for name in names:
        text = values.as_text(frame.get_column(name), reading)
        census.missing[name] = text.null_count()
        census.levels[name] = set(text.drop_nulls().unique().head(MAX_LEVELS + 1))
    return Total(len(frame), census)


def _with_levels(
    features: list[Column], left_out: dict[str, str], reading: Reading, passes: Passes
) -> list[Column]:
    names = [column.name for column in features if column.kind == "text"]
    if not names:
        return features

    def refuse_identifiers(total: Total[Census], most: int = MAX_LEVELS) -> None:
        levels = (total.value or Census()).levels
        if culprits := [
            n for n in levels if len(levels[n]) > most and not _is_mostly_empty(total, n)
        ]:
            raise ValueError(
                f"text with over {most} different values looks like an identifier. "
                f"Leave it out with {' '.join(f'--drop {name!r}' for name in culprits)}"
            )
        for name in levels:  # a mostly empty column of notes must not fill memory
            levels[name] = set(sorted(levels[name])[: MAX_LEVELS + 1])

    request = Request(names, {column.name for column in features if column.kind == "number"})
    passes.access.progress.begin_pass()
    task = partial(_find_levels, names, reading)
    total = passes.run("levels", request, task, passes.access.n_threads, refuse_identifiers)
    refuse_identifiers(total, min(MAX_LEVELS, max(_FEW_LEVELS, total.n_rows // 2)))
    left_out |= {name: _MOSTLY_EMPTY for name in names if _is_mostly_empty(total, name)}
    levels = (total.value or Census()).levels
    return [
        replace(c, levels=sorted(levels.get(c.name, ())))
        for c in features
        if c.name not in left_out
    ]


def _source(
    passes: Passes, layout: Layout, n_rows: int, census: Census, left_out: dict[str, str]
) -> Source:
    if 2 * (census.n_fitted + census.n_held_out) < n_rows:
        worst = sorted(census.missing.items(), key=lambda item: -item[1])[:5]
        raise ValueError(
            f"over half of the {n_rows:,} rows have missing values, most often in "
            f"{', '.join(f'{name!r} ({count:,})' for name, count in worst)}. Try --drop"
        )
    if census.fitted is None:
        raise ValueError("there are no rows to fit, or every weight is zero")
    if layout.held_out_share and census.held_out is None:
        raise ValueError(
            f"validation={layout.held_out_share} of {n_rows} rows leaves none to judge by"
        )
    if layout.target.needs_classes:
        layout = _with_classes(layout, census.labels, passes)
    layout, used = _without_unused_levels(layout, census.fitted.mean)
    if len(used) < census.fitted.n_columns:
        passes.forget()
    source = FileSource(passes, layout, census.n_fitted, census.fitted.of_columns(used), False)
    if census.held_out is not None:
        source.held_out = FileSource(
            passes, layout, census.n_held_out, census.held_out.of_columns(used), True
        )
    source.encoding = {
        "columns": [asdict(column) for column in layout.features],
        "na": list(layout.reading.na),
        "target": layout.special.target.name,
        "positional": None if passes.files[0].has_names else len(passes.files[0].names),
    }
    source.offset_names = [column.name for column in layout.special.offsets]
    source.report = {
        "rows": census.n_fitted,
        "rows_held_out": census.n_held_out,
        "rows_left_out": n_rows - census.n_fitted - census.n_held_out,
        "missing": census.missing,
        "columns_left_out": left_out,
        "one_hot": {c.name: len(c.levels) for c in layout.features if c.kind == "text"},
        "dates": [column.name for column in layout.features if column.kind == "date"],
        "target_variance": 0.0 if layout.target.takes_labels else float(census.fitted.variance[-1]),
    }
    return source


def _with_classes(layout: Layout, labels: set[Label], passes: Passes) -> Layout:
    """Whole numbers were read as floats, and are given back as they were written."""
    are_truths = all(isinstance(each, bool) for each in labels)
    whole = [
        each if are_truths or isinstance(each, str) or each % 1 else int(each) for each in labels
    ]
    layout = replace(layout, target=layout.target.with_labels(whole))
    if layout.target.takes_shares and not layout.target.loss.allows(np.array(whole)).all():
        passes.forget()  # a pass that knows that they are shares names the row that is not one
        task = partial(_count_chunk, layout.split, layout, 1)
        passes.run("shares", layout.request, task, passes.access.n_threads)
    return layout


def _without_unused_levels(layout: Layout, means: np.ndarray) -> tuple[Layout, np.ndarray]:
    """A level that only occurs in rows left out has taught the model nothing, so it is unseen."""
    features = []
    keep: list[bool] = []
    for column in layout.features:
        used = (means[len(keep) :][: len(column.levels)] > _UNUSED_LEVEL).tolist()
        features.append(
            replace(column, levels=[a for a, b in zip(column.levels, used, strict=True) if b])
        )
        keep += used if column.kind == "text" else [True]
    return replace(layout, features=features), np.flatnonzero(keep)
