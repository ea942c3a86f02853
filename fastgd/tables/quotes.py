"""Quotes and spaces that polars cannot read, rewritten so that it can."""

import re

import numpy as np
import polars as pl

ALIGNED = " "
"""As a separator, it means any run of spaces and tabs."""
HIDDEN_SEPARATOR, HIDDEN_QUOTE = "\x1f", "\x1e"

_QUOTE = ord('"')


def without_strays(block: bytes, separator: str) -> bytes:
    """Of the same length. A quote that neither opens nor closes a value becomes `HIDDEN_QUOTE`."""
    if b'"' not in block or _is_well_quoted(block, separator):
        return block
    inside = rb"[^%s\r\n]" % re.escape(separator.encode())
    quoted = rb'(?<!%s)( *)"([^"]*(?:""[^"]*)*)(?:"( *)(?!%s)|\Z)' % (inside, inside)

    def mend(match: re.Match[bytes]) -> bytes:
        before, value, after = match.groups()
        if value is None:
            return HIDDEN_QUOTE.encode()
        return b'"' + before + value + (b"" if after is None else after + b'"')

    return re.sub(quoted + b'|"', mend, block)


def _is_well_quoted(block: bytes, separator: str) -> bool:
    data, is_edge = np.frombuffer(block, np.uint8), np.zeros(256, bool)
    is_edge[list(f'{separator}\r\n"'.encode())] = True
    quotes = np.flatnonzero(data == _QUOTE)
    before, after = (
        data.take(quotes[::2] - 1, mode="clip"),
        data.take(quotes[1::2] + 1, mode="clip"),
    )
    return bool(is_edge[before].all() and is_edge[after].all())


def separated(block: bytes, separator: str, newline: bytes) -> tuple[bytes, str]:
    """From UTF-8: well-quoted rows, and the one character that is now between their values."""
    if separator == ALIGNED:
        lines = pl.Series([block.decode()]).str.split(newline.decode()).explode()
        values = lines.str.extract_all(r'"(?:[^"]|"")*"|[^ \t\r]+')
        block = values.list.join(HIDDEN_SEPARATOR).str.join(newline.decode())[0].encode()
        separator = HIDDEN_SEPARATOR
    return without_strays(block, separator), separator
