"""Opening files: choosing their columns, and making the passes that learn their encoding."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from fastgd.blocks.samples import Sample
from fastgd.errors import not_numbers, scan_option
from fastgd.sources import learning
from fastgd.sources.base import BATCH_ONLY, Access, Given, Source
from fastgd.sources.files import FileSource, rows_to_gather, share_threads
from fastgd.sources.learning import Learnt
from fastgd.sources.memory import chunk_census, takes_fold_moments, takes_moments
from fastgd.sources.passes import Gather, Parser, Passes
from fastgd.sources.totals import Census, Total
from fastgd.tables.columns import Column, Encoding
from fastgd.tables.encoder import Encoder
from fastgd.tables.formats import Chunk, File, Request
from fastgd.tables.kinds import kinds_of
from fastgd.tables.layout import Layout, SparseLayout, Special, Split
from fastgd.tables.libsvm import LibsvmFile
from fastgd.tables.names import Name
from fastgd.tables.opening import open_files
from fastgd.tables.scan import Scan
from fastgd.targets import MAX_CLASSES, Label, Target

_SMALL_MEGABYTES = 160  # the most that one buffer of rows takes up as text


def open_scan(scan: Scan, given: Given, access: Access) -> Source:
    _, y, weight, offset, folds = given
    offsets = offset if isinstance(offset, list | tuple) else [offset] * (offset is not None)
    if isinstance(y, Name) and scan.target is None:
        scan, y = replace(scan, target=y), None
    others = [*offsets, weight, folds]
    if y is not None or not all(isinstance(name, str | int | None) for name in others):
        raise ValueError(
            "with files, the target, sample_weight, offset and any folds must be their columns"
        )
    if scan.scheduler is not None and access.by_steps:
        raise ValueError(BATCH_ONLY)
    if fitted := access.encoding:
        target = fitted.target if scan.target is None else scan.target
        scan = replace(scan, target=target, reading=scan.reading.also(fitted.na))
    files = open_files(scan, [scan.target, *others])
    passes = Passes(files, scan.scheduler, access)
    with ExitStack() as on_failure:
        on_failure.callback(passes.close)
        if isinstance(files[0], LibsvmFile):
            source = _open_sparse(scan, others, passes)
        else:
            source = _open_table(scan, offsets, weight, folds, passes)
        if len(offsets) not in (0, n_scores := source.target.loss.n_scores):
            wanted = "one column" if n_scores == 1 else f"a column for each of {n_scores} classes"
            raise ValueError(f"offset must be {wanted}; got {offset!r}")
        on_failure.pop_all()
    return source


def _open_table(
    scan: Scan, offsets: Sequence[Name], weight: Name | None, folds: Name | None, passes: Passes
) -> Source:
    files, first, access = passes.files, passes.files[0], passes.access
    if scan.target is None:
        raise ValueError(
            f"name the column to predict, with {scan_option('target', first.names[-1])}"
        )
    wanted = scan.target, *offsets, weight, folds
    special = [first.find(name) for name in wanted if name is not None]
    if (fitted := access.encoding) is None:
        (names, left_out), text = scan.choose_features(files, special), {*first.find_all(scan.text)}
    else:
        names, left_out, text = [], {}, set()
        for file in files:
            file.require([*fitted.names, *special])
    kinds = kinds_of(files, [name for name in names if name not in text] + special, scan.reading)
    kinds |= {name: Column(name, "text") for name in text}
    for name in special:
        kind, is_target = kinds[name].kind if name in kinds else None, name == special[0]
        is_labels = kind == "text" and is_target and access.target.takes_labels
        if kind != "number" and not (is_labels or (kind and folds and name == special[-1])):
            raise ValueError(f"{first.path}: {not_numbers(name, kind, is_target)}")
    left_out |= {name: learning.EMPTY for name in names if name not in kinds}
    target, *others = (kinds[name] for name in special)
    fold = others.pop() if folds else None
    roles = Special(target, others[: len(offsets)], None if weight is None else others[-1], fold)
    features, width = [kinds[name] for name in names if name in kinds], len(first.names)
    encoding = fitted or Encoding(
        features, scan.reading.na, target.name, None if first.has_names else width, scan.missing
    )
    is_typed = not fitted and all(file.is_typed for file in files)
    encoder = Encoder([*encoding.columns, *roles.columns], scan.reading, is_typed)
    request = Request.of([*encoding.columns, *others], scan.reading)
    labelled = [target, *filter(None, [fold])]
    request = request._replace(
        names=[*request.names, *(each.name for each in labelled)],
        numbers={*request.numbers, *(each.name for each in labelled if each.kind == "number")},
    )
    table = _Table(passes, Layout(encoder, request, encoding, roles, scan.reading, *_how(access)))
    if fitted:
        return table.source(learning.recall(table, fitted))
    return table.source(learning.learn(table, encoding, text, left_out))


def _how(access: Access) -> tuple[Target, float, int, int]:
    return access.target, access.held_out_share, access.seed, access.n_folds


def _open_sparse(scan: Scan, others: Sequence[Name | None], passes: Passes) -> Source:
    if any(others) or scan.features is not None or scan.drop or scan.text or scan.reading.na:
        raise ValueError("a LIBSVM file has a target and numbered features, and no other columns")
    target = Column(passes.files[0].find(scan.target or 0), "number")
    nothing = Encoder([], scan.reading), Request([]), Encoding([]), Special(target, [], None)
    layout = SparseLayout(*nothing, scan.reading, *_how(passes.access))
    passes.keep_parsed()
    passes.access.progress.begin_pass()
    task = partial(_measure_chunk, passes.parser(layout))
    total = passes.run("width", layout.request, task, passes.access.n_threads)
    found = total.value or Census()
    width, entries = passes.access.n_columns or found.width, found.n_values // (total.n_rows or 1)
    table = _Table(passes, replace(layout, width=width, mean_entries=min(1 + entries, width)))
    learning.require_rows(total := table.count(layout.encoding))
    return table.source(Learnt(layout.encoding, total.n_rows, total.value or Census(), {}))


def _measure_chunk(parse: Parser, file: File, chunk: Chunk) -> Total[Census]:
    X = parse(file, chunk)[0].cells.numbers
    return Total(X.shape[0], Census(width=X.shape[1], n_values=X.size))


def _survey_chunk(parse: Parser, layout: Layout, file: File, chunk: Chunk) -> Total[Census]:
    parsed, _ = parse(file, chunk)
    return Total(parsed.n_rows, learning.survey(parsed, layout.encoder, layout.encoding))


def _count_chunks(
    layout: Layout, n_threads: int, is_full: bool, by_fold: bool, splits: list[Split]
) -> Census:
    census = sum((Census(missing=each.missing, labels=each.labels) for each in splits), Census())
    fitted = Sample([layout.piece(*each.fitted) for each in splits]).joined()
    census += chunk_census(fitted, n_threads, is_full, by_fold)
    if pieces := [layout.piece(*each.held_out) for each in splits if each.held_out]:
        held = chunk_census(Sample(pieces).joined(), n_threads, is_full)
        census.n_held_out, census.held_out = held.n_fitted, held.fitted
    return census


class _Table:
    def __init__(self, passes: Passes, layout: Layout) -> None:
        self._passes, self._layout = passes, layout

    def survey(self, encoding: Encoding) -> Total[Census]:
        passes, layout = self._passes, replace(self._layout, encoding=encoding)
        passes.keep_parsed()
        passes.keep_encoded(False)
        passes.access.progress.begin_pass()
        task, n_readers = (
            partial(_survey_chunk, passes.parser(layout), layout),
            passes.access.n_threads,
        )
        return passes.run("levels", layout.request, task, n_readers, learning.require_room)

    def count(self, encoding: Encoding) -> Total[Census]:
        passes, layout = self._passes, replace(self._layout, encoding=encoding)

        def limit_classes(total: Total[Census]) -> None:
            if total.value and len(total.value.labels) > MAX_CLASSES:
                layout.target.with_labels(total.value.labels)

        is_full = takes_moments(layout.n_features, sum(file.size for file in passes.files))
        by_fold = takes_fold_moments(passes.access, layout.n_features)
        is_enough = is_full and layout.target.loss.is_squared
        if layout.has_folds:  # and small files go to memory next
            is_enough = is_enough and by_fold and passes.megabytes > _SMALL_MEGABYTES
        is_as_parsed = isinstance(layout, SparseLayout) and not layout.held_out_share
        passes.keep_encoded(not (is_enough or is_as_parsed))
        n_readers, n_threads = share_threads(passes, layout)
        work = Gather(
            rows_to_gather(layout), partial(_count_chunks, layout, n_threads, is_full, by_fold)
        )
        name = f"{'moments' if is_full else 'spread'} of {layout.n_features}"
        passes.access.progress.begin_pass()
        return passes.run_on_splits(name, layout, work, n_readers, limit_classes)

    def source(self, learnt: Learnt) -> Source:
        (encoding, n_rows, census, _, kept), passes = learnt, self._passes
        layout, moments, held = (
            replace(self._layout, encoding=encoding),
            census.fitted,
            census.held_out,
        )
        assert moments is not None
        if layout.held_out_share and held is None:
            raise ValueError(
                f"validation={layout.held_out_share} of {n_rows} rows leaves none to judge by"
            )
        if layout.target.needs_classes:
            layout = self._with_classes(layout, census.labels)
        if kept is not None:
            layout = replace(layout, held_out_encoding=encoding.with_other_levels)
            moments = moments.of_columns(kept)
            passes.keep_encoded(passes.keeps_encoded)
        by_fold = census.fold_moments(kept)
        source = FileSource.open(passes, layout, census.n_fitted, moments, by_fold=by_fold)
        if held is not None:
            own = held if kept is None else held.weight
            source.held_out = FileSource.open(passes, layout, census.n_held_out, own, True)
            if kept is not None:
                source.held_out.describe(encoding.with_other_levels, encoding)
        if encoding.columns:
            source.describe(encoding, passes.access.encoding)
        source.target = layout.target
        source.offset_names = [column.name for column in layout.special.offsets]
        variance = 0.0 if layout.target.takes_labels else float(moments.variance[-1])
        n_totals = sum(file.ends_in_a_total for file in passes.files)
        source.report = learning.report(learnt, variance, n_totals)
        return source

    def _with_classes(self, layout: Layout, labels: set[Label]) -> Layout:
        """Whole numbers were read as floats, and are given back as they were written."""
        are_truths = all(isinstance(each, bool) for each in labels)
        whole = [
            each if are_truths or isinstance(each, str) or each % 1 else int(each)
            for each in labels
        ]
        layout = replace(layout, target=layout.target.with_labels(whole))
        if layout.target.takes_shares and not layout.target.loss.allows(np.array(whole)).all():
            self._passes.keep_encoded(
                False
            )  # a pass that knows of shares names the row that is not
            self._passes.run_on_splits(
                "shares", layout, Gather(0, len), self._passes.access.n_threads
            )
        return layout
