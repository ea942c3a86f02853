"""JSON lines: an object for each row."""

import io

import polars as pl

from fastgd.tables.formats import Request
from fastgd.tables.lines import LineFile, Stream, as_utf8


class JsonLinesFile(LineFile):
    """A row may lack any key, so finding the columns takes a pass."""

    spells_dates = True

    def __init__(self, stream: Stream, head: bytes) -> None:
        super().__init__(stream, head)
        found = (name for _, _, block in self._blocks() for name in _read(block).columns)
        self.names = list(dict.fromkeys(found))

    def _parse(self, block: bytes, request: Request) -> pl.DataFrame:
        frame = _read(block)
        absent = set(self.stored_names).intersection(request.names).difference(frame.columns)
        return frame.hstack([pl.Series(name).extend_constant(None, len(frame)) for name in absent])


def _read(block: bytes) -> pl.DataFrame:
    if block.isspace():
        return pl.DataFrame()
    return pl.read_ndjson(io.BytesIO(as_utf8(block)), infer_schema_length=None)
