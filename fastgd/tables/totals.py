"""Telling whether a table's last row is a total of the others."""

import math
import re

_LABEL = re.compile(
    r"(grand |sub)?(totals?|sum|summe|gesamt|totale?s?|totaal|итого|合计|合計)\b.{0,20}",
    re.IGNORECASE,
)
_FEWEST_ROWS = 3  # the sum of fewer may well be a value of its own
_DISPLAY_ROUNDING = 5e-3  # a sheet adds up values that are more exact than it shows
_EXACT = 1e-9


def is_a_total(
    last: list[str], above: list[list[str]], is_whole: bool, decimal: str | None
) -> bool:
    """It takes a label and a column that adds up, or else every column adding up exactly.

    If the rows `above` are not the `whole` table, a sum can only be seen to be at least theirs.
    """
    if len(above) < _FEWEST_ROWS:
        return False

    def column(j: int) -> list[str]:
        return [row[j] if j < len(row) else "" for row in above]

    def adds_up(j: int, tolerance: float) -> bool:
        parts = [number for cell in column(j) if (number := _number(cell, decimal)) is not None]
        total, found = numbers[j], math.fsum(parts)
        if not is_whole:
            return min(parts, default=-1) >= 0 and 0 < found <= total
        return sum(map(bool, parts)) > 1 and math.isclose(total, found, rel_tol=tolerance)

    numbers = {j: n for j, cell in enumerate(last) if (n := _number(cell, decimal))}
    if any(_LABEL.fullmatch(cell) and cell not in column(j) for j, cell in enumerate(last)):
        return not is_whole or any(adds_up(j, _DISPLAY_ROUNDING) for j in numbers)
    is_marked = any(not cell and all(column(j)) for j, cell in enumerate(last))
    is_enough = len(numbers) > 1 or (is_marked and len(numbers) > 0)
    return is_enough and all(adds_up(j, _EXACT) for j in numbers)


def _number(cell: str, decimal: str | None) -> float | None:
    if not (match := re.fullmatch(r"([-(]?)[^\w(-]{0,3}([-(]?)(\d[\d.,\s']*)\W{0,3}", cell)):
        return None
    whole, _, fraction = match[3].partition(decimal or ".")
    digits = (re.sub(r"\D", "", part) for part in (whole, fraction))
    return float(".".join(digits)) * (-1 if match[1] or match[2] else 1)
