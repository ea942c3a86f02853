"""Opening files. Their first bytes tell their format, whatever their names."""

import codecs
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from fastgd.errors import scan_option
from fastgd.forks import require_live_polars
from fastgd.tables.columnar import FeatherFile, NpyFile, ParquetFile
from fastgd.tables.delimited import DelimitedFile
from fastgd.tables.formats import File, blaming
from fastgd.tables.json_lines import JsonLinesFile
from fastgd.tables.libsvm import LibsvmFile
from fastgd.tables.lines import LineFile, Stream
from fastgd.tables.names import Name
from fastgd.tables.partitions import add_partitions
from fastgd.tables.reading import Reading
from fastgd.tables.scan import Scan

MAX_COLUMNS = 20_480

_COLUMNAR: dict[bytes, Callable[[Path], File]] = {
    b"PAR1\x15": ParquetFile,
    b"ARROW1\0": FeatherFile,
    b"\x93NUMPY": NpyFile,
}
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_JSON_LINES = re.compile(rb"\s*\{.*\}[ \t]*(\r?\n\s*(\{|\Z)|\Z)")
_LIBSVM = re.compile(
    rb"(\s*(#.*|[-+]?\d[\d.]* *\r?)\n)*"
    rb"[-+]?\d[\d.eE+-]*([ \t]+qid:\d+)?([ \t]+\d+:[-+.\deE]+)+[ \t]*(#.*)?\r?(\n|\Z)"
)
_OTHER_FORMATS = {
    rb"PAR1\x15|ARROW1\0|\x93NUMPY": "a packed Parquet, Feather or .npy file: unpack it",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a packed workbook or archive: unpack it",
    rb"(?s:.{257})ustar": "a tar archive: unpack it",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": "a 7z, RAR or LZ4 archive: unpack it",
    rb"SQLite format 3\0": "an SQLite database",
    rb"(?s:.{8})DUCK": "a DuckDB database",
    rb"\x89HDF": "an HDF5 file",
    rb"CDF[\x01\x02\x05]": "a NetCDF file",
    rb"MATLAB \d": "a MATLAB file",
    rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\0": "a Stata file",
    rb"\$FL[23]@": "an SPSS file",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*": "a SAS file",
    rb"RD[XAB][23]\n|X\n\0\0\0": "an R data file",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"ORC[\0-\x20]": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"FEA1\0|\xff\xff\xff\xff": "an Arrow stream or a Feather file of version 1",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "a picture",
    rb"\s*(?i:<\?xml|<!doctype html|<html|<table)": "an XML or HTML document",
    rb"\s*(\[\s*[\[{]|\{\s*\")": "a JSON document, not JSON lines with an object for each row",
}
_ADVICE = "Read it into a dataframe, or save it as CSV or Parquet"


def open_files(scan: Scan, expected: Iterable[Name | None]) -> list[File]:
    require_live_polars()
    names = [name for name in expected if isinstance(name, str)]
    files = [_open_file(path, scan.reading, names) for path in scan.paths]
    if len({isinstance(file, LibsvmFile) for file in files}) > 1:
        raise ValueError("LIBSVM files cannot be read together with files of other formats")
    add_partitions(files)
    return files


def _open_file(path: Path, reading: Reading, expected: Collection[str]) -> File:
    with blaming(path):
        file = _by_format(path, reading, expected)
        if len(file.names) > MAX_COLUMNS:
            raise ValueError(f"it has {len(file.names)} columns, and the limit is {MAX_COLUMNS}")
        if len(set(file.names)) < len(file.names):
            raise ValueError(
                f"it has more than one column named {Counter(file.names).most_common(1)[0][0]!r}"
            )
    return file


def _by_format(path: Path, reading: Reading, expected: Collection[str]) -> File:
    with path.open("rb") as file:
        start = file.read(8)
    for mark, kind in _COLUMNAR.items():
        if start.startswith(mark):
            return kind(path)
    members = set(zipfile.ZipFile(path).namelist()) if start.startswith(b"PK\3\4") else set()
    if members & {"xl/workbook.xml", "xl/workbook.bin", "content.xml"} or start[:4] == _OLD_OFFICE:
        from fastgd.tables.workbooks import WorkbookFile

        return WorkbookFile(path, reading, expected)
    if members and all(name.endswith(".npy") for name in members):
        raise ValueError(f"it is a NumPy .npz archive. {_ADVICE}")
    return _as_lines(Stream(path, reading.encoding), reading, expected)


def _as_lines(stream: Stream, reading: Reading, expected: Collection[str]) -> LineFile:
    head = stream.first_lines()
    text, suffixes = head.removeprefix(codecs.BOM_UTF8), stream.path.suffixes
    if _JSON_LINES.match(text) and not _is_one_document(text):
        return JsonLinesFile(stream, head)
    if {".svm", ".libsvm", ".svmlight"} & set(suffixes) or _LIBSVM.match(text):
        return LibsvmFile(stream, head)
    for pattern, what in _OTHER_FORMATS.items():
        if re.match(pattern, text):
            raise ValueError(f"it is {what}" if ":" in what else f"it is {what}. {_ADVICE}")
    if b"\0" in head or head[:4] == b"PAR1":
        raise ValueError(_not_text(head, stream.path))
    return DelimitedFile(stream, head, reading, expected)


def _is_one_document(text: bytes) -> bool:
    """As pandas writes by default: one line, with an object or a list for each column."""
    return b"\n" not in text.strip() and re.match(rb'\s*\{\s*"[^"]*"\s*:\s*[\[{]', text) is not None


def _not_text(head: bytes, path: Path) -> str:
    """UTF-16 with no mark shows as a zero in every other byte."""
    for encoding, zeros, letters in (("le", head[1::2], head[::2]), ("be", head[::2], head[1::2])):
        if 2 * zeros.count(0) > len(zeros) and 0 not in letters[:1000]:
            return f"it looks like UTF-16: pass {scan_option('encoding', f'utf-16-{encoding}')}"
    return f"it is a binary {path.suffix or 'data'} file, damaged or of another format. {_ADVICE}"
