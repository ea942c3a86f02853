"""Telling from a file's first values whether a column holds numbers, dates or text."""

from collections.abc import Sequence

import polars as pl

from fastgd.errors import scan_option
from fastgd.tables import values
from fastgd.tables.columns import Column
from fastgd.tables.dates import DAY_FORMATS, parse_days
from fastgd.tables.formats import File, Request
from fastgd.tables.numerals import parse_numbers
from fastgd.tables.reading import Reading

_SAMPLE = 5000


def kinds_of(files: Sequence[File], names: list[str], reading: Reading) -> dict[str, Column]:
    """Reads only as far as it takes to tell what each column is. Empty ones are left out."""
    options: dict[str, list[Column]] = {name: [] for name in names}
    for file in files:
        with file.reading():
            for chunk in file.read(Request(names, file.plain_numbers)):
                frame = file.frame(chunk)
                for name in names:
                    if len(options[name]) != 1:
                        found = _interpretations(name, frame.series(name), reading, file)
                        options[name] = found or options[name]
                if all(len(columns) == 1 for columns in options.values()):
                    return {name: columns[0] for name, columns in options.items()}
    for name, columns in options.items():
        if len(columns) > 1:
            forms = " or ".join(scan_option("date_format", each.day_format) for each in columns)
            raise ValueError(
                f"{files[0].path}: the dates in column {name!r} are ambiguous: pass {forms}"
            )
    return {name: columns[0] for name, columns in options.items() if columns}


def _interpretations(name: str, column: pl.Series, reading: Reading, file: File) -> list[Column]:
    """What some of a column's values could be: nothing if all are missing, several if unclear."""
    is_declared = file.declares(name)
    if column.null_count() == len(column):
        return []
    if column.dtype != pl.String or (
        is_declared and not (file.spells_dates or reading.date_format)
    ):
        return [Column(name, values.declared_kind(column))]
    text = values.as_text(column, reading.markers).drop_nulls()
    if not len(text):
        return [Column(name, "text")] * is_declared
    sample = text.gather_every(1 + len(text) // _SAMPLE)
    # By distinct values too, as one unknown marker such as "-" may fill most of a column.
    parsed = parse_numbers(sample, file.decimal or ".")
    is_number = not is_declared and (
        _is_mostly(parsed)
        or parsed.drop_nulls().n_unique() > 3 * sample.filter(parsed.is_null()).n_unique()
    )
    if (reading.date_format or not is_number) and (forms := _day_formats(text, sample, reading)):
        return [Column(name, "date", form, first_year=reading.first_year) for form in forms]
    other_mark = not (is_number or is_declared) and _is_mostly(parse_numbers(sample, ","))
    return [Column(name, "number" if is_number or other_mark else "text")]


def _is_mostly(parsed: pl.Series) -> bool:
    """A few strays must not turn numbers into text: they are reported when they are read."""
    return 2 * parsed.null_count() <= len(parsed)


def _day_formats(text: pl.Series, sample: pl.Series, reading: Reading) -> list[str]:
    """Those that suit it best. There are two if days and months could be swapped."""
    first = sample.gather_every(1 + len(sample) // 50)
    if not first.str.contains(r"\d\d").any():
        return []
    formats = [reading.date_format] if reading.date_format else DAY_FORMATS
    if not (formats := [form for form in formats if parse_days(first, form).count()]):
        return []
    distinct = text.unique()
    failures = {form: parse_days(distinct, form).null_count() for form in formats}
    best = [form for form, count in failures.items() if count == min(failures.values())]
    if not _is_mostly(parse_days(sample, best[0])):
        return []
    return [form for form in best if "%m" in form] or best[:1]
