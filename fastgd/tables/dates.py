"""Dates as people write them."""

from datetime import date

import polars as pl

from fastgd.tables.columns import ISO

DAY_FORMATS = (
    *(ISO, "%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y", "%d-%b-%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%y"),
    *("%d.%m.%y", "%Y-%m", "%Y/%m", "%YM%m", "%m/%Y", "%m-%Y", "%B %Y", "%b %Y", "%b-%Y", "%Y %b"),
    "%b-%y",
)
_TIME = (
    r"[T ]+(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))? ?(?<half>[AaPp][Mm])? ?"
    r"(?:Z|UTC|(?<sign>[-+])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?$"
)
# polars reads 70 as 1970 and 69 as 2069. Tables hold few days from this one on, and many that are a
# century earlier.
_FAR_FUTURE = (date(2040, 1, 1) - date(1970, 1, 1)).days


def has_unclear_century(days: pl.Series, day_format: str) -> pl.Series:
    return days >= _FAR_FUTURE if "%y" in day_format else pl.Series([False])


def parse_days(text: pl.Series, day_format: str, first_year: int | None = None) -> pl.Series:
    """Days since 1970, with any time of day as a fraction. Null where the text is no such date."""
    has_times = text.str.contains(":", literal=True).any()
    dates = (text.str.replace(_TIME, "") if has_times else text).str.to_date(
        day_format, strict=False
    )
    if first_year is not None and "%y" in day_format:
        years = dates.dt.year()
        shift = first_year + (years - first_year) % 100 - years
        dates = dates.dt.offset_by(shift.cast(pl.String) + "y")
    days = dates.set(dates.dt.year() < 1000, None).cast(pl.Float64)  # type: ignore[arg-type]
    return days + _time_of_day(text) if has_times else days


def _time_of_day(text: pl.Series) -> pl.Series:
    def part(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    half = pl.col("half").str.to_lowercase()
    of_twelve = part("hour") % 12 + 12 * (half == "pm")
    hour = pl.when(half.is_null()).then(part("hour")).otherwise(of_twelve)
    side = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    zone = (part("zone_hour") + part("zone_minute") / 60) * side
    hours = hour + part("minute") / 60 + part("second") / 3600 - zone
    return text.str.extract_groups(_TIME).struct.unnest().select(hours / 24).to_series()
