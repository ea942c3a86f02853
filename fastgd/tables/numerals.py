"""Numbers as people write them: grouped, in a currency, as percentages, or in brackets."""

import polars as pl

TRUTHS = {
    spelling: digit
    for word, digit in (("true", "1"), ("false", "0"))
    for spelling in (word, word.title(), word.upper())
}

_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK|kr|zł|Kč"
_UNIT = rf"[A-Z]{{0,3}}\p{{Sc}}|\b(?:{_CODES})\b|%"
_EITHER = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"


def units_of(text: pl.Series) -> pl.Series | None:
    """Each value's currency or percent sign, or None if none has any."""
    if not text.str.contains(r"[\p{Sc}%A-DF-Zkz]").any() or not text.str.contains(_UNIT).any():
        return None
    return text.str.extract(_UNIT, 0)


def parse_numbers(text: pl.Series, decimal: str | None) -> pl.Series:
    """Null where the text is not a number. True is 1, 5% is 0.05, and (5) is −5.

    With no `decimal` mark, 1,234 and 1.234 are not numbers.
    """
    if decimal == ".":
        plain = text.cast(pl.Float64, strict=False)
        if plain.null_count() == text.null_count():
            return plain
    text = text.str.replace("−", "-", literal=True).replace(TRUTHS)
    if (units := units_of(text)) is not None:
        text = text.str.replace(rf"^(?:{_UNIT})\s*-$", "0")  # how accounts show a zero
        text = text.str.replace(rf"^([-+(]?)\s*(?:{_UNIT})\s*", "${1}")
        text = text.str.replace(rf"\s*(?:{_UNIT})(\)?)$", "${1}")
    text = text.str.replace(r"^\(\s*([\d.,].*?)\s*\)$", "-${1}")
    if decimal is None:
        text = text.set(text.str.contains(_EITHER).fill_null(False), None)  # type: ignore[arg-type]
    mark = {",": r"[.\s'’]", ".": r"[,\s'’]", None: r"[\s'’]"}[decimal]
    point = "," if decimal == "," else r"\."
    lakhs = r"(,\d\d)*" if decimal == "." else ""  # India groups by twos above a thousand
    grouped = rf"^[-+]?[1-9]\d{{0,2}}{lakhs}({mark}\d{{3}})+({point}\d*)?$"
    is_grouped = text.str.contains(grouped).fill_null(False)
    text = text.str.replace_all(mark, "").zip_with(is_grouped, text)
    text = text.str.replace(",", ".", literal=True) if decimal == "," else text
    numbers = text.cast(pl.Float64, strict=False)
    return numbers if units is None else (numbers / 100).zip_with(units.eq_missing("%"), numbers)
