"""polars dataframes. Arrow tables, and every chunk of a file, are read as these."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from fastgd.forks import require_live_polars
from fastgd.scattered import ScatteredMatrix, is_worth_leaving_apart
from fastgd.tables import objects, values
from fastgd.tables.columns import Column
from fastgd.tables.frames import Frame
from fastgd.tables.levels import Vocabulary, look_up
from fastgd.tables.reading import Reading

_UNKNOWN = -1


def categories_for(name: str) -> pl.Categorical:
    """A numbering that all chunks of a column share, apart from that of the user's own columns."""
    return pl.Categorical(pl.Categories(f"column {name}", "fastgd"))


def _safely_named(column: pl.Series) -> pl.Series:
    """polars takes some names for patterns, even in the methods of a series."""
    is_a_pattern = column.name == "*" or column.name.startswith("^")
    return column.alias(f" {column.name}") if is_a_pattern else column


class PolarsFrame(Frame):
    def __init__(self, frame: pl.DataFrame, decimal: str | None = ".") -> None:
        require_live_polars()
        self.names, self.n_rows, self._decimal = frame.columns, frame.height, decimal
        self._frame, self._is_changed = frame, False

    @cached_property
    def _columns(self) -> dict[str, pl.Series]:
        columns = map(_safely_named, self._frame.get_columns())
        return dict(zip(self._frame.columns, columns, strict=True))

    def series(self, name: str) -> pl.Series:
        return self._columns[name]

    def put(self, name: str, column: pl.Series) -> None:
        self._columns[name], self._is_changed = _safely_named(column), True

    def declared(self, names: Sequence[str], reading: Reading) -> list[Column]:
        def kind(column: pl.Series) -> objects.Kind:
            if column.dtype != pl.String:
                return values.declared_kind(column)
            return objects.kind_of_strings(column.drop_nulls().head(objects.FIRST_VALUES), reading)

        return [Column(name, kind(self._columns[name])) for name in names]

    def in_place(self, names: Sequence[str]) -> np.ndarray | ScatteredMatrix | None:
        columns = [self._columns[name] for name in names]
        dtypes = {each.dtype for each in columns}
        if not all(dtype.is_numeric() or dtype == pl.Boolean for dtype in dtypes):
            return None
        if dtypes not in ({pl.Float32()}, {pl.Float64()}):
            columns = [each.cast(pl.Float64) for each in columns]
        if dtypes != {pl.Float32()} and is_worth_leaving_apart(self.n_rows, len(columns)):
            return ScatteredMatrix([each.to_numpy() for each in columns])
        return pl.DataFrame(columns).to_numpy()

    def numbers(self, columns: Sequence[Column], reading: Reading) -> np.ndarray:
        if not columns:
            return np.empty((self.n_rows, 0))
        if self._are_all_floats(columns):  # on wide rows, a series for each costs more than parsing
            places = {name: j for j, name in enumerate(self._frame.columns)}
            wanted, numbers = [places[c.name] for c in columns], self._frame.to_numpy()
            return np.asfortranarray(numbers if wanted == sorted(wanted) else numbers.T[wanted].T)
        read = [
            values.read_column(self._columns[c.name], c, reading, self._decimal) for c in columns
        ]
        return np.asfortranarray(pl.DataFrame(read).to_numpy())

    def _are_all_floats(self, columns: Sequence[Column]) -> bool:
        """Whether those are all of its columns, and need no reading."""
        return (
            not self._is_changed
            and len({c.name for c in columns if c.kind == "number"})
            == len(columns)
            == self._frame.width
            and set(self._frame.dtypes) == {pl.Float64()}
        )

    def number_levels(self, name: str, vocabulary: Vocabulary, out: np.ndarray) -> set[str]:
        column = self._columns[name]
        if not isinstance(column.dtype, pl.Categorical | pl.Enum):
            column = values.as_strings(column).cast(categories_for(name))
        physical = column.to_physical()
        size = 1 + int(physical.max() or 0)  # type: ignore[arg-type]
        keys = (
            physical.cast(pl.Int32).fill_null(-1) if physical.has_nulls() else physical
        ).to_numpy()
        with vocabulary.lock:
            # The last entry is for gaps. An empty column keeps polars' numbering alive.
            table, _ = vocabulary.known.get(column.dtype, (np.zeros(1, np.int32), None))
            if size >= len(table):
                table = np.insert(table, -1, np.full(size + size // 4 - len(table) + 1, _UNKNOWN))
                vocabulary.known[column.dtype] = table, column.clear()
            look_up(table, keys, out)
            if not len(out) or out.min() != _UNKNOWN:
                return set()
            new = column.filter(out == _UNKNOWN).unique()
            table[new.to_physical().to_numpy()], levels = vocabulary.add(new.to_list())
            look_up(table, keys, out)
            return levels
