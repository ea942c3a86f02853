"""Turning a column, as a file holds it, into numbers or clean text. Missing values become null."""

import polars as pl

from fastgd.errors import RowError
from fastgd.tables.reading import Reading

ISO = "%Y-%m-%d"
DAY_FORMATS = (
    *(ISO, "%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y", "%d-%b-%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%y"),
)
_TIME = (
    r"[T ]+(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))? ?(?<half>[AaPp][Mm])? ?"
    r"(?:Z|UTC|(?<sign>[-+])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?$"
)
_MICROSECONDS_A_DAY = 86_400e6
_TRUTHS = {
    spelling: digit
    for word, digit in (("true", "1"), ("false", "0"))
    for spelling in (word, word.title(), word.upper())
}


def as_text(column: pl.Series, reading: Reading) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise ValueError(f"column {column.name!r} holds {column.dtype}: leave it out with --drop")
    text = column.cast(pl.String).str.strip_chars().str.replace_all("\xa0", " ", literal=True)
    return text.set(text.is_in(reading.markers), None)  # type: ignore[arg-type]


def holds_truths(column: pl.Series, reading: Reading) -> bool:
    """Whether its values are true and false, which become 1 and 0."""
    if column.dtype != pl.String:
        return column.dtype == pl.Boolean
    return bool(as_text(column.head(1000), reading).is_in(list(_TRUTHS)).any())


def parse_numbers(text: pl.Series, decimal: str | None) -> pl.Series:
    """Null where the text is not a number. Thousands may be grouped, and true is 1."""
    if decimal != ",":
        plain = text.cast(pl.Float64, strict=False)
        if plain.null_count() == text.null_count():
            return plain
    text = text.str.replace("−", "-", literal=True).replace(_TRUTHS)
    mark = {",": r"[.\s']", ".": r"[,\s']", None: r"[\s']"}[decimal]
    is_grouped = text.str.contains(
        rf"^[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+(\{decimal or '.'}\d*)?$".replace(r"\,", ",")
    )
    text = text.str.replace_all(mark, "").zip_with(is_grouped.fill_null(False), text)
    return (text.str.replace(",", ".", literal=True) if decimal == "," else text).cast(
        pl.Float64, strict=False
    )


def as_numbers(column: pl.Series, reading: Reading, decimal: str | None) -> pl.Series:
    """Float64. NaN counts as missing too, and is left for the caller to find."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        numbers = column.cast(pl.Float64)
    elif column.dtype == pl.Duration:
        numbers = column.dt.total_microseconds() / _MICROSECONDS_A_DAY
    else:
        text = as_text(column, reading)
        numbers = parse_numbers(text, decimal)
        if (row := _first_failure(text, numbers)) is not None:
            advice = "Correct it, pass it to --na, or pass the column to --text or --drop"
            if parse_numbers(text[row : row + 1], ",")[0] is not None:
                advice = "Say which is the decimal mark, with --decimal , or --decimal ."
            raise bad_value(text, row, f"is not a number. {advice}")
    if markers := reading.missing_numbers:
        markers = (
            pl.Series(markers)
            .cast(column.dtype if column.dtype.is_float() else pl.Float64)
            .to_list()
        )
        numbers = numbers.set(numbers.is_in(markers), None)
    return numbers


def parse_days(text: pl.Series, day_format: str) -> pl.Series:
    """Days since 1970, with any time of day as a fraction. Null where the text is no such date."""
    has_times = text.str.contains(":", literal=True).any()
    dates = (text.str.replace(_TIME, "") if has_times else text).str.to_date(
        day_format, strict=False
    )
    days = dates.set(dates.dt.year() < 1000, None).cast(pl.Float64)  # type: ignore[arg-type]
    if not has_times:
        return days

    def part(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    half = pl.col("half").str.to_lowercase()
    hour = (
        pl.when(half.is_null())
        .then(part("hour"))
        .otherwise(part("hour") % 12 + 12 * (half == "pm"))
    )
    zone = (part("zone_hour") + part("zone_minute") / 60) * pl.when(pl.col("sign") == "-").then(
        -1
    ).otherwise(1)
    hours = hour + part("minute") / 60 + part("second") / 3600 - zone
    return days + text.str.extract_groups(_TIME).struct.unnest().select(hours / 24).to_series()


def as_days(column: pl.Series, reading: Reading, day_format: str) -> pl.Series:
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us") / _MICROSECONDS_A_DAY
    text = as_text(column, reading)
    days = parse_days(text, day_format := reading.date_format or day_format)
    if days.null_count() > text.null_count():
        days = days.fill_null(parse_days(text, ISO))
    if (row := _first_failure(text, days)) is not None:
        raise bad_value(
            text, row, f"is not a date like {day_format}. Correct it, or use --na or --date-format"
        )
    return days


def _first_failure(text: pl.Series, parsed: pl.Series) -> int | None:
    if parsed.null_count() == text.null_count():
        return None
    return int((parsed.is_null() & text.is_not_null()).arg_true()[0])


def bad_value(column: pl.Series, row: int, complaint: str) -> RowError:
    value = repr(column[row])[:80]
    return RowError(row, "", f" (counting from 0), column {column.name!r}: {value} {complaint}")
