"""Running a task on every chunk of some files, on threads here or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from operator import methodcaller
from typing import Any, TypeVar

from fastgd.errors import RowError, needs_extra
from fastgd.sources.files.formats import Chunk, File, Request
from fastgd.sources.files.paths import blaming
from fastgd.sources.tally import Tally

T = TypeVar("T")
Task = Callable[[File, Chunk], Tally]

_MAX_READERS = 4  # each holds a chunk in memory, and polars has threads of its own
_PARTS_A_TASK = 8


def in_order(jobs: Iterable[Callable[[], T]], n_threads: int) -> Iterator[T]:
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


def tally_file(
    file: File, request: Request, task: Task, n_threads: int, client: Any, skip: int = 0
) -> Iterator[tuple[float, Tally]]:
    """Yield the size and tally of each piece of the file, in order, after the first `skip`."""
    with blaming(file.path):
        if client is None:
            chunks = islice(file.read(request), skip, None)
            yield from in_order(
                (partial(_tally_chunks, file, [c], task) for c in chunks), n_threads
            )
        else:
            yield from (
                future.result() for future in client.futures_for(file, request, task)[skip:]
            )


def _tally_chunks(file: File, chunks: Iterable[Chunk], task: Task) -> tuple[float, Tally]:
    size, tally = 0.0, Tally()
    for chunk in chunks:
        try:
            size, tally = size + chunk.size, tally + task(file, chunk)
        except RowError as error:
            return size, tally + Tally(error=error)
    return size, tally


def _tally_parts(
    parts: Sequence[Any], file: File, request: Request, task: Task
) -> tuple[float, Tally]:
    return _tally_chunks(file, (c for part in parts for c in file.read_part(part, request)), task)


class Cluster:
    """A Dask cluster whose workers see the files at the same paths."""

    def __init__(self, address: str, files: Sequence[File]) -> None:
        with needs_extra("dask", "a scheduler"):
            from distributed import Client

        self._client, self._files = Client(address, set_as_default=False, timeout=10), files
        self._parts: list[list[Any]] = []
        self._task: Task | None = None
        self._futures: dict[Any, list[Any]] = {}

    def futures_for(self, file: File, request: Request, task: Task) -> list[Any]:
        """The first call for a task submits it for every file, so that all workers are busy."""
        client = self._client
        self._parts = self._parts or client.gather(
            client.map(methodcaller("parts"), self._files, pure=False)
        )
        if task is not self._task:
            self._task = task
            for each, parts in zip(self._files, self._parts, strict=True):
                groups = [parts[i : i + _PARTS_A_TASK] for i in range(0, len(parts), _PARTS_A_TASK)]
                run = partial(_tally_parts, file=each, request=request, task=task)
                self._futures[each.path] = client.map(run, groups, pure=False)
        return self._futures.pop(file.path)

    def close(self) -> None:
        self._client.close()
