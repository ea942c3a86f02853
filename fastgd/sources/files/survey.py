"""The passes that turn files into moments: one for text levels, if there are any, and one more."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastgd.progress import Progress
from fastgd.sources.files import values
from fastgd.sources.files.checkpoint import Checkpoint
from fastgd.sources.files.columns import Column
from fastgd.sources.files.formats import Chunk, File, Request
from fastgd.sources.files.layout import Layout
from fastgd.sources.files.options import Reading
from fastgd.sources.files.passes import Cluster, Task, tally_file
from fastgd.sources.files.scan import Name, Scan, choose_columns, require_room
from fastgd.sources.files.source import FileSource
from fastgd.sources.moments import Moments
from fastgd.sources.tally import Tally

MAX_LEVELS = 1000
_FEW_LEVELS = 20  # never an identifier, however few the rows
_WIDE = 256  # features, from which the moments cost more than the reading
_MOSTLY_EMPTY = "it is more than half empty"


def survey(
    scan: Scan,
    weight: Name | None,
    held_out_share: float,
    seed: int,
    n_threads: int,
    checkpoint: Checkpoint,
    progress: bool,
) -> FileSource:
    files = scan.open([scan.target, weight])
    features, special, left_out = choose_columns(scan, files, weight)
    with ExitStack() as stack:
        cluster = None if scan.scheduler is None else Cluster(scan.scheduler, files)
        if cluster is not None:
            stack.callback(cluster.close)
        passes = _Passes(files, cluster, checkpoint, progress)
        features = _with_levels(features, left_out, scan.reading, passes, n_threads)
        while True:
            if not features:
                reasons = "".join(f"; {name!r}: {why}" for name, why in left_out.items())
                raise ValueError(f"no columns are left to fit on{reasons}")
            layout = Layout(features, special, scan.reading, held_out_share, seed)
            require_room(width := len(layout.feature_names))
            readers, kernel_threads = (n_threads, 1) if width < _WIDE or cluster else (1, n_threads)
            tally = passes.run(
                f"moments of {width}",
                layout.request,
                partial(layout.tally, kernel_threads),
                readers,
            )
            if not (sparse := [c.name for c in features if _is_mostly_empty(tally, c.name)]):
                break
            left_out |= dict.fromkeys(sparse, _MOSTLY_EMPTY)
            features = [column for column in features if column.name not in sparse]
    _require_rows(tally, layout)
    layout, tally = _without_unused_levels(layout, tally)
    return FileSource(files, layout, tally, left_out, n_threads)


@dataclass
class _Passes:
    files: Sequence[File]
    cluster: Cluster | None
    checkpoint: Checkpoint
    progress: bool

    def run(
        self,
        section: str,
        request: Request,
        task: Task,
        n_threads: int,
        check: Callable[[Tally], None] | None = None,
    ) -> Tally:
        """Tally every chunk, carrying on from the checkpoint if it holds part of this pass."""
        at: dict[str, Any] = {"file": 0, "piece": 0, "first_row": 0, "bytes": 0.0, "tally": None}
        at |= self.checkpoint.get(section) or {}
        tally = _restored(at["tally"]) if at["tally"] else Tally()

        def snapshot() -> dict[str, Any]:
            return at | {
                "tally": asdict(replace(tally, levels={}))
                | {"levels": {k: sorted(v) for k, v in tally.levels.items()}}
            }

        megabytes = -(-sum(file.path.stat().st_size for file in self.files) // 10**6)
        with Progress("reading MB", megabytes, self.progress) as progress:
            for file in self.files[at["file"] :]:
                for size, piece in tally_file(
                    file, request, task, n_threads, self.cluster, at["piece"]
                ):
                    if piece.error:
                        raise ValueError(
                            f"{file.path},{piece.error.shifted(tally.n_rows - at['first_row'])}"
                        )
                    with np.errstate(all="ignore"):
                        tally += piece
                    if check is not None:
                        check(tally)
                    at.update(piece=at["piece"] + 1, bytes=at["bytes"] + size)
                    self.checkpoint.offer(section, snapshot)
                    if (done := int(at["bytes"] / 10**6)) < megabytes - 1:
                        progress.update(done, f"{tally.n_rows:,} rows")
                at.update(file=at["file"] + 1, piece=0, first_row=tally.n_rows)
            progress.update(megabytes, f"{tally.n_rows:,} rows")
        self.checkpoint.save(section, snapshot)
        return tally


def _restored(fields: dict[str, Any]) -> Tally:
    tally = Tally(**fields)
    tally.levels = {name: set(seen) for name, seen in fields["levels"].items()}
    for name in ("fitted", "held_out"):
        if saved := fields[name]:
            setattr(
                tally,
                name,
                Moments(**saved | {key: np.array(saved[key]) for key in ("mean", "covariance")}),
            )
    return tally


def _is_mostly_empty(tally: Tally, name: str) -> bool:
    return 2 * tally.missing.get(name, 0) > tally.n_rows


def _tally_levels(names: Sequence[str], reading: Reading, file: File, chunk: Chunk) -> Tally:
    frame = chunk.load()
    tally = Tally(len(frame))
    for name in names:
        text = values.as_text(frame.get_column(name), reading)
        tally.missing[name] = text.null_count()
        tally.levels[name] = set(text.drop_nulls().unique().head(MAX_LEVELS + 1))
    return tally


def _with_levels(
    features: list[Column],
    left_out: dict[str, str],
    reading: Reading,
    passes: _Passes,
    n_threads: int,
) -> list[Column]:
    names = [column.name for column in features if column.kind == "text"]
    if not names:
        return features

    def refuse_identifiers(tally: Tally, most: int = MAX_LEVELS) -> None:
        culprits = [
            name
            for name in names
            if len(tally.levels[name]) > most and not _is_mostly_empty(tally, name)
        ]
        if culprits:
            raise ValueError(
                f"text with over {most} different values looks like an identifier. "
                f"Leave it out with {' '.join(f'--drop {name!r}' for name in culprits)}"
            )
        for name in names:  # a mostly empty column of notes must not fill memory
            tally.levels[name] = set(sorted(tally.levels[name])[: MAX_LEVELS + 1])

    numbers = {column.name for column in features if column.kind == "number"}
    task = partial(_tally_levels, names, reading)
    tally = passes.run("levels", Request(names, numbers), task, n_threads, refuse_identifiers)
    refuse_identifiers(tally, min(MAX_LEVELS, max(_FEW_LEVELS, tally.n_rows // 2)))
    left_out |= {name: _MOSTLY_EMPTY for name in names if _is_mostly_empty(tally, name)}
    kept = (column for column in features if column.name not in left_out)
    return [replace(column, levels=sorted(tally.levels.get(column.name, ()))) for column in kept]


def _require_rows(tally: Tally, layout: Layout) -> None:
    if 2 * (tally.n_fitted + tally.n_held_out) < tally.n_rows:
        worst = sorted(tally.missing.items(), key=lambda item: -item[1])[:5]
        raise ValueError(
            f"over half of the {tally.n_rows:,} rows have missing values, most often in "
            f"{', '.join(f'{name!r} ({count:,})' for name, count in worst)}. Try --drop"
        )
    if tally.fitted is None:
        raise ValueError("there are no rows to fit, or every weight is zero")
    if layout.held_out_share and tally.held_out is None:
        raise ValueError(
            f"validation={layout.held_out_share} of {tally.n_rows} rows leaves none to judge by"
        )


def _without_unused_levels(layout: Layout, tally: Tally) -> tuple[Layout, Tally]:
    """A level that only occurs in rows left out has taught the model nothing, so it is unseen."""
    assert tally.fitted is not None
    features = []
    keep: list[bool] = []
    for column in layout.features:
        if column.kind == "text":
            used = tally.fitted.mean[len(keep) :][: len(column.levels)] > 1e-14
            features.append(replace(column, levels=np.array(column.levels, object)[used].tolist()))
            keep += used.tolist()
        else:
            features.append(column)
            keep.append(True)
    if all(keep):
        return layout, tally
    fitted, held_out = (
        m and m.of_columns(np.flatnonzero(keep)) for m in (tally.fitted, tally.held_out)
    )
    return replace(layout, features=features), replace(tally, fitted=fitted, held_out=held_out)
