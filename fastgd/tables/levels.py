"""Which spellings are one level, and numbering them as they are met."""

import re
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

import numpy as np

from fastgd.arrays import read_only
from fastgd.kernels import coded

MISSING_LEVEL = ""
UNSEEN = -1

_NEEDLESS_ZEROS = re.compile(r"(-?\d+)\.0*|(\d{4}-\d\d-\d\d)[ T]00:00:00")
_FEW_KEYS = 2**15  # for which a kernel is not worth loading


def level_of(spelling: str) -> str:
    """Unicode's two forms of an accent are one level, and so are 5 and 5.0."""
    if not spelling.isascii():
        spelling = unicodedata.normalize("NFC", spelling)
    if spelling.endswith(("0", ".")) and (match := _NEEDLESS_ZEROS.fullmatch(spelling)):
        return match[1] or match[2]
    return spelling


def trimmed(text: str) -> str:
    return text.strip().replace("\xa0", " ")


def differing_by_case(levels: Sequence[str]) -> list[list[str]]:
    if len(set(map(str.casefold, levels))) == len(levels):
        return []
    groups = defaultdict(list)
    for level in levels:
        groups[level.casefold()].append(level)
    return [group for group in groups.values() if len(group) > 1]


def look_up(table: np.ndarray, keys: np.ndarray, out: np.ndarray) -> None:
    """A key of −1 takes the last entry."""
    if len(keys) < _FEW_KEYS:
        table.take(keys, out=out, mode="wrap")
    else:
        coded.look_up(read_only(table), read_only(keys), out)


class Vocabulary:
    """The spellings of one column, which many chunks and threads share. Number 0 is a gap.

    The numbers depend on which thread comes first, so they never leave the process.
    """

    def __init__(self, markers: Collection[str]) -> None:
        self._markers, self._spellings = markers, [MISSING_LEVEL]
        self._tables: dict[Hashable, np.ndarray] = {}
        self.lock = threading.Lock()
        self.known: dict[Hashable, tuple[np.ndarray, object]] = {}
        """For a library's own numbering: the number here of each of its own."""

    def __reduce__(self) -> tuple[type, tuple[Collection[str]]]:
        return Vocabulary, (self._markers,)

    def add(self, texts: Iterable[str]) -> tuple[np.ndarray, set[str]]:
        """The numbers of some new spellings, and their levels."""
        spellings, first = list(map(trimmed, texts)), len(self._spellings)
        numbers = np.arange(first, first + len(spellings), dtype=np.int32)
        levels = list(map(level_of, spellings))
        self._spellings += spellings
        found = set(levels)
        if markers := found & {level_of(marker) for marker in self._markers}:
            numbers[[level in markers for level in levels]] = 0
        return numbers, found - markers

    def table(self, key: Hashable, code_of: Callable[[str], int]) -> np.ndarray:
        """`code_of` each number's spelling. For one `key`, no spelling is looked up twice."""
        with self.lock:
            table = self._tables.get(key, np.empty(0, np.int32))
            if new := self._spellings[len(table) :]:
                codes = np.fromiter(map(code_of, new), np.int32, len(new))
                table = self._tables[key] = np.concatenate([table, codes])
            return table
