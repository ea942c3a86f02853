"""What each column of a table is, and which features it becomes. A model remembers this.

These classes are part of the saved form of a model. Their defaults are what version 1 meant.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import accumulate, chain, pairwise, starmap
from operator import attrgetter
from typing import Literal

import numpy as np

from fastgd.storage import Json
from fastgd.tables.levels import MISSING_LEVEL, UNSEEN, level_of

ISO = "%Y-%m-%d"
Missing = Literal["fill", "drop"]

_GAP = "(missing)"
_OTHER_LEVEL = " other"  # no level of a table starts with a space


@dataclass(eq=False)
class Column:
    """Never changed. It is not frozen, as that makes the many of a wide table slow to build."""

    name: str
    kind: Literal["number", "date", "text"]
    day_format: str = ISO
    levels: Sequence[str] = ()
    shares: Sequence[float] = ()
    """Each level's share of the fitted rows' weight."""
    mean: float | None = None
    """What fills a gap in numbers."""
    has_flag: bool = False
    """Whether a second feature marks those gaps."""
    first_year: int | None = 1970
    """Of the hundred that a two-digit year can mean."""

    def as_json(self) -> dict[str, Json]:
        plain = dict(zip(_FIELDS, _values_of(self), strict=True))
        plain["levels"], plain["shares"] = list(self.levels), list(self.shares)
        return plain

    def with_mean(self, mean: float) -> Column:
        """For numbers or dates. It is many times quicker than `replace`."""
        return Column(
            self.name, self.kind, self.day_format, (), (), mean, self.has_flag, self.first_year
        )

    @property
    def n_features(self) -> int:
        return len(self.levels) if self.kind == "text" else 1 + self.has_flag

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "text":
            return [f"{self.name}={level or _GAP}" for level in self.levels]
        return [self.name, f"{self.name}={_GAP}"] if self.has_flag else [self.name]

    @cached_property
    def _codes(self) -> dict[str, int]:
        return dict(zip(self.levels, range(len(self.levels)), strict=True))

    def code_of(self, spelling: str) -> int:
        """The position of its level, or `UNSEEN`."""
        code = self._codes.get(spelling)
        return self._codes.get(level_of(spelling), UNSEEN) if code is None else code

    def gaps_among(self, markers: Sequence[str]) -> set[str]:
        """Those that mean a gap here. A table that declared its types may have NA as a level."""
        return {marker for marker in markers if marker not in self._codes} | {MISSING_LEVEL}

    @cached_property
    def _shares(self) -> np.ndarray:
        return np.array(self.shares) if self.shares else np.zeros(len(self.levels))

    def average_effect(self, effects: np.ndarray) -> np.ndarray:
        """Given a row of its levels' coefficients for each score."""
        return np.einsum("kj,j->k", effects, self._shares)


_FIELDS = [field.name for field in fields(Column)]
_values_of = attrgetter(*_FIELDS)


@dataclass(frozen=True, eq=False)
class Encoding:
    columns: Sequence[Column]
    na: Sequence[str] = ()
    target: str | None = None
    positional: int | None = None
    """The number of columns of a file that had no header."""
    missing: Missing = "drop"

    @classmethod
    def from_json(cls, saved: dict[str, Json]) -> Encoding:
        return replace(cls(**saved), columns=[Column(**each) for each in saved["columns"]])

    def as_json(self) -> dict[str, Json]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "columns": [column.as_json() for column in self.columns],
            "na": list(self.na),
        }

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def spans(self) -> list[tuple[Column, slice]]:
        """Each column, with its features."""
        edges = accumulate((column.n_features for column in self.columns), initial=0)
        return list(zip(self.columns, starmap(slice, pairwise(edges)), strict=True))

    @cached_property
    def texts(self) -> list[tuple[Column, slice]]:
        return [] if self.is_numbers else [pair for pair in self.spans if pair[0].kind == "text"]

    @cached_property
    def number_places(self) -> np.ndarray:
        """The features that are not levels."""
        spans = (span for column, span in self.spans if column.kind != "text")
        return np.array([j for span in spans for j in range(span.start, span.stop)], np.intp)

    @property
    def n_features(self) -> int:
        return len(self.columns) if self.is_numbers else self.spans[-1][1].stop

    @cached_property
    def is_numbers(self) -> bool:
        """Whether X is just the columns, as they are."""
        return all(column.kind == "number" and not column.has_flag for column in self.columns)

    @property
    def n_numbers(self) -> int:
        """Counting flags."""
        return len(self.number_places)

    @property
    def row_values(self) -> int:
        """How many an encoded row stores."""
        return self.n_numbers + len(self.texts)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """Where a level's name is taken, as by a column that is named `a=b`, it gains a number."""
        if self.is_numbers:
            return tuple(self.names)
        names = list(chain.from_iterable(column.feature_names for column in self.columns))
        if len(taken := set(names)) < len(names):
            seen: Counter[str] = Counter()
            for j, name in enumerate(names):
                seen[name] += 1
                while seen[name] > 1 and names[j] in taken:
                    names[j] += f" ({seen[name]})"
                taken.add(names[j])
        return tuple(names)

    @cached_property
    def with_other_levels(self) -> Encoding:
        """For new rows: each text column has a last level, for those that were never seen."""
        columns = [
            replace(c, levels=[*c.levels, _OTHER_LEVEL]) if c.kind == "text" else c
            for c in self.columns
        ]
        return replace(self, columns=columns) if self.texts else self

    def with_other_effects(self, params: np.ndarray) -> np.ndarray:
        """Parameters for `with_other_levels`. An unseen level has the average effect."""
        if not self.texts:
            return params
        effects = [column.average_effect(params[:, span]) for column, span in self.texts]
        return np.insert(params, [span.stop for _, span in self.texts], np.transpose(effects), 1)
