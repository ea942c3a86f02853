"""The library's messages name keywords. Here they name flags."""

import ast
import re
import shlex

from fastgd.cli.arguments import SOLVE_FLAGS

_STRING = r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\""
_VALUE = rf"{_STRING}|\[(?:(?:{_STRING})(?:, )?)*\]|\d+(?:\.\d+)?"
_KEYWORD = re.compile(
    rf"scan\(\.\.\., (?P<name>\w+)=(?P<value>{_VALUE})\)"
    rf"|(?<= )(?P<own>{'|'.join(SOLVE_FLAGS)})=(?P<own_value>{_VALUE})"
    r"|(?<= )(?P<bare>n_epochs|date_format|first_year)\b"
)


def with_flags(message: str) -> str:
    """Values are quoted for a shell, so that advice can be pasted into one."""
    return _KEYWORD.sub(_as_flag, message.replace("offset=0", "--no-offset"))


def _as_flag(match: re.Match[str]) -> str:
    flag = "--" + (match["name"] or match["own"] or match["bare"]).replace("_", "-")
    if match["bare"]:
        return flag
    value = ast.literal_eval(match["value"] or match["own_value"])
    words = [shlex.quote(str(each)) for each in (value if isinstance(value, list) else [value])]
    return " ".join(
        f"{flag}{'=' if word.strip(chr(39))[:1] == '-' else ' '}{word}" for word in words
    )
