"""pandas dataframes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from fastgd.arrays import Data, as_floats, column_names
from fastgd.errors import RowError
from fastgd.scattered import ScatteredMatrix, is_worth_leaving_apart
from fastgd.tables import objects
from fastgd.tables.columns import Column
from fastgd.tables.frames import Frame, unreadable
from fastgd.tables.levels import Vocabulary, look_up
from fastgd.tables.reading import Reading

_NUMBERS = "fiub"  # kinds of dtype


def _as_slice(places: list[int]) -> slice | list[int]:
    """If they are a run."""
    is_a_run = places == list(range(places[0], places[-1] + 1))
    return slice(places[0], places[-1] + 1) if is_a_run else places


class PandasFrame(Frame):
    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame, self.n_rows = frame, len(frame)
        self.names = list(column_names(frame) or ())
        self._places = {name: j for j, name in enumerate(self.names)}

    @cached_property
    def _dtypes(self) -> dict[str, Data]:
        return dict(zip(self.names, self._frame.dtypes.tolist(), strict=True))

    def series(self, name: str) -> pd.Series:
        return self._frame[self._frame.columns[self._places[name]]]

    def declared(self, names: Sequence[str], reading: Reading) -> list[Column]:
        return [Column(name, self._kind(name, reading)) for name in names]

    def _kind(self, name: str, reading: Reading) -> objects.Kind:
        dtype = self._dtypes[name]
        if isinstance(dtype, pd.CategoricalDtype):
            return "text"
        if dtype.kind in _NUMBERS + "m":
            return "number"
        if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
            return "date"
        if dtype.kind == "c":
            raise unreadable(name, dtype)
        series = self.series(name)
        if not pd.api.types.is_string_dtype(series):
            kind = objects.kind_of(self._factorized(name)[1].tolist(), reading)
            if kind != "text":
                return kind
        first = series.iloc[: objects.FIRST_VALUES]
        first = first if first.notna().any() else series.dropna().iloc[: objects.FIRST_VALUES]
        return objects.kind_of_strings(first.tolist(), reading)

    def _factorized(self, name: str) -> tuple[np.ndarray, pd.Index]:
        """Each row's position among the distinct values, with −1 for a gap; and those values."""
        series = self.series(name)
        # Categories that no row has are dropped later, but must not pass for an identifier.
        if isinstance(series.dtype, pd.CategoricalDtype):
            values = series.array
            if 2 * len(values.categories) > self.n_rows:
                values = values.remove_unused_categories()
            return values.codes, values.categories
        try:
            return series.factorize()
        except TypeError, NotImplementedError:
            raise unreadable(name, "lists or other nested values") from None

    def in_place(self, names: Sequence[str]) -> np.ndarray | ScatteredMatrix | None:
        if not all(self._dtypes[name].kind in _NUMBERS for name in names):
            return None
        places, frame = [self._places[name] for name in names], self._frame
        if is_worth_leaving_apart(self.n_rows, len(names)) and self._would_be_copied(places):
            numbers = (self._values(Column(name, "number"), Reading()) for name in names)
            return ScatteredMatrix(list(numbers))
        if places != list(range(len(self.names))):
            frame = frame.iloc[:, _as_slice(places)]
        return as_floats(frame, "X")

    def _would_be_copied(self, places: list[int]) -> bool:
        """Into one float64 array. Columns are not, if they lie side by side in one block."""
        first = self._frame.iloc[:2, _as_slice(places)].to_numpy()
        is_a_view = np.may_share_memory(first, self.series(self.names[places[0]]).to_numpy())
        return first.dtype != np.float32 and not (is_a_view and first.dtype == np.float64)

    def numbers(self, columns: Sequence[Column], reading: Reading) -> np.ndarray:
        out = np.empty((len(columns), self.n_rows))
        for row, column in zip(out, columns, strict=True):
            row[:] = self._values(column, reading)
        return out.T

    def _values(self, column: Column, reading: Reading) -> np.ndarray:
        series = self.series(column.name)
        if isinstance(series.dtype, pd.DatetimeTZDtype):
            series = series.dt.tz_convert(None)
        dtype, is_date = series.dtype, column.kind == "date"
        if dtype.kind in _NUMBERS and not is_date:
            is_plain = isinstance(dtype, np.dtype)
            return series.to_numpy() if is_plain else series.to_numpy(np.float64, na_value=np.nan)
        if isinstance(dtype, np.dtype) and dtype.kind == "mM"[is_date]:
            return objects.in_days(series.to_numpy())
        codes, distinct = self._factorized(column.name)
        try:
            return np.append(objects.as_numbers(distinct.tolist(), column, reading), np.nan)[codes]
        except RowError as error:
            first = error.args[0]
            raise error.shifted(int(np.argmax(codes == first)) - first) from None

    def number_levels(self, name: str, vocabulary: Vocabulary, out: np.ndarray) -> set[str]:
        codes, distinct = self._factorized(name)
        is_single = distinct.dtype == np.float32  # which a Python float would spell at length
        texts = map(str, distinct.to_numpy() if is_single else distinct.tolist())
        numbers, levels = vocabulary.add(texts)
        look_up(np.append(numbers, np.int32(0)), codes, out)
        return levels
