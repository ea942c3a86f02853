"""Running a task on every chunk of some files, on threads here or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgd.errors import RowError, needs_extra
from fastgd.sources.base import Access
from fastgd.sources.journal import Pass
from fastgd.sources.spool import Spool
from fastgd.sources.totals import Total
from fastgd.tables.formats import Chunk, File, Part, Request
from fastgd.tables.layout import Labels, Layout, Split
from fastgd.tables.rows import Parsed

if TYPE_CHECKING:
    import distributed

type ChunkTask[T] = Callable[[File, Chunk], Total[T]]
Parser = Callable[[File, Chunk], tuple[Parsed, Labels]]
Splitter = Callable[[File, Chunk], Split]
type Piece[T] = tuple[float, Total[T]]
"""Some chunks' size in bytes on disk, and their total."""

_MAX_READERS = 4  # each holds a chunk in memory, and polars has threads of its own
_PARTS_A_TASK = 8


def in_order[T](jobs: Iterable[Callable[[], T]], n_threads: int) -> Iterator[T]:
    """Run jobs on threads, only a few ahead of the caller."""
    n_threads = min(n_threads, _MAX_READERS)
    with ThreadPoolExecutor(n_threads) as pool:
        running: deque[Future[T]] = deque()
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@dataclass(frozen=True)
class Gather[T]:
    """Work on encoded chunks. They wait for each other until they have that many rows."""

    n_rows: int
    work: Callable[[list[Split]], T | None]


class Passes:
    """Passes over some files, each under the progress bar and the checkpoint."""

    def __init__(self, files: Sequence[File], scheduler: str | None, access: Access) -> None:
        self.files, self.access = files, access
        self.cluster = None if scheduler is None else _Cluster(scheduler, files)
        self.megabytes = -(-sum(file.size for file in files) // 10**6)
        self._parsed: Spool[tuple[Parsed, Labels]] | None = None
        self._encoded: Spool[Split] | None = None
        self._n_chunks: dict[File, int] = {}

    def run_on_splits[T](
        self,
        name: str,
        layout: Layout,
        gather: Gather[T],
        n_readers: int,
        check: Callable[[Total[T]], None] | None = None,
    ) -> Total[T]:
        split = self.splitter(layout)
        if gather.n_rows and self.cluster is None:
            task = partial(_on_split, list, split)
            return self.run(name, layout.request, task, n_readers, check, gather)  # type: ignore[arg-type]
        return self.run(
            name, layout.request, partial(_on_split, gather.work, split), n_readers, check
        )

    def run[T](
        self,
        name: str,
        request: Request,
        task: ChunkTask[T],
        n_readers: int,
        check: Callable[[Total[T]], None] | None = None,
        gather: Gather[T] | None = None,
    ) -> Total[T]:
        """Total every chunk, carrying on from the journal if it knows a pass by this name."""
        journal = self.access.journal
        at = replace(journal.passes.get(name, Pass())) if journal else Pass()
        total: Total[T] = at.total
        waiting: Total[Any] = Total()

        def add_waiting(is_last: bool) -> None:
            nonlocal total, waiting
            with np.errstate(all="ignore"):
                if gather is not None and waiting.value:
                    waiting.value = gather.work(waiting.value)
                total, waiting = total + waiting, Total()
            if check is not None:
                check(total)
            if journal and at.keep(total):
                is_new, journal.passes[name] = name not in journal.passes, replace(at)
                journal.changed(is_last or is_new)

        for file in self.files[at.file :]:
            for size, piece in self._pieces(file, request, task, n_readers, at.piece):
                if piece.error:
                    file.require_unchanged()
                    n_before = total.n_rows + waiting.n_rows - at.first_row
                    raise ValueError(f"{file.path},{piece.error.shifted(n_before)}")
                waiting += piece
                at.piece, at.bytes = at.piece + 1, at.bytes + size
                if gather is None or waiting.n_rows >= gather.n_rows:
                    add_waiting(is_last=False)
                if (done := int(at.bytes / 10**6)) < self.megabytes - 1:
                    self.access.progress.read(done, self.megabytes, total.n_rows + waiting.n_rows)
            at.file, at.piece, at.first_row = at.file + 1, 0, total.n_rows + waiting.n_rows
        add_waiting(is_last=True)
        self.access.progress.read(self.megabytes, self.megabytes, total.n_rows)
        return total

    def _pieces[T](
        self, file: File, request: Request, task: ChunkTask[T], n_readers: int, skip: int
    ) -> Iterator[Piece[T]]:
        with file.reading():
            if self.cluster is not None:
                yield from (f.result() for f in self.cluster.futures(file, request, task)[skip:])
            else:
                chunks = islice(self.chunks(file, request), skip, None)
                yield from in_order((partial(_total, file, [c], task) for c in chunks), n_readers)

    def chunks(self, file: File, request: Request) -> Iterator[Chunk]:
        """As `file.read`. If a spool has them all, the file is not touched."""
        for spool in filter(None, [self._encoded, self._parsed]):
            if (kept := spool.chunks(file, self._n_chunks.get(file))) is not None:
                yield from kept
                return
        count = 0
        for count, chunk in enumerate(file.read(request), 1):  # noqa: B007
            yield chunk
        self._n_chunks[file] = count

    def keep_parsed(self) -> None:
        if self.cluster is None and self._parsed is None:
            self._parsed = Spool()

    @property
    def keeps_encoded(self) -> bool:
        return self._encoded is not None

    def keep_encoded(self, is_wanted: bool) -> None:
        """From now on. Those kept so far are dropped, as the encoding has changed."""
        if self._encoded is not None:
            self._encoded.close()
        self._encoded = Spool() if is_wanted and self.cluster is None else None

    def parser(self, layout: Layout) -> Parser:
        return layout.parse if self._parsed is None else partial(self._parsed.get, layout.parse)

    def splitter(self, layout: Layout) -> Splitter:
        split = partial(_split, self.parser(layout), layout)
        return split if self._encoded is None else partial(self._encoded.get, split)

    def close(self) -> None:
        for spool in filter(None, [self._encoded, self._parsed]):
            spool.close()
        if self.cluster is not None:
            self.cluster.client.close()


def _split(parse: Parser, layout: Layout, file: File, chunk: Chunk) -> Split:
    return layout.split(*parse(file, chunk))


def _on_split[T](
    work: Callable[[list[Split]], T | None], splitter: Splitter, file: File, chunk: Chunk
) -> Total[T]:
    split = splitter(file, chunk)
    return Total(split.n_rows, work([split]))


def _total[T](file: File, chunks: Iterable[Chunk], task: ChunkTask[T]) -> Piece[T]:
    size, total = 0.0, Total[T]()
    for chunk in chunks:
        try:
            with np.errstate(all="ignore"):
                size, total = size + chunk.size, total + task(file, chunk)
        except RowError as error:
            return size, total + Total(error=error)
    return size, total


def _total_parts[T](
    parts: Sequence[Part], file: File, request: Request, task: ChunkTask[T]
) -> Piece[T]:
    return _total(file, (c for part in parts for c in file.read_part(part, request)), task)


class _Cluster:
    """A Dask cluster whose workers see the files at the same paths."""

    def __init__(self, address: str, files: Sequence[File]) -> None:
        with needs_extra("dask", "a scheduler"):
            from distributed import Client

        self.client, self._files = Client(address, set_as_default=False, timeout=10), files
        self._parts: list[list[Part]] = []
        self._task: object = None
        self._futures: dict[File, list[distributed.Future]] = {}

    def futures[T](
        self, file: File, request: Request, task: ChunkTask[T]
    ) -> "list[distributed.Future]":
        """The first call for a task submits it for every file, so that all workers are busy."""
        client = self.client
        self._parts = self._parts or client.gather(
            client.map(methodcaller("parts"), self._files, pure=False)
        )
        if task is not self._task:
            self._task = task
            for each, parts in zip(self._files, self._parts, strict=True):
                groups = [parts[i : i + _PARTS_A_TASK] for i in range(0, len(parts), _PARTS_A_TASK)]
                run = partial(_total_parts, file=each, request=request, task=task)
                self._futures[each] = client.map(run, groups, pure=False)
        return self._futures.pop(file)
