"""Writing predictions and pictures, without ever writing over an input."""

import gzip
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

import fastgd
from fastgd import storage
from fastgd.api.scoring import likeliest
from fastgd.tables.paths import PARQUET_SUFFIXES

if TYPE_CHECKING:
    import polars as pl

_FORMULA = r"^[=+\-@\t\r](?s:.)"  # how a spreadsheet knows one. A lone sign is only text.
_SIGNED_NUMBER = r"^[-+][\d.,]+([eE][-+]?\d+)?%?$"
_OTHER_SUFFIXES = (
    ".npy",
    ".xlsx",
    ".xls",
    ".ods",
    ".feather",
    ".jsonl",
    ".bz2",
    ".xz",
    ".zst",
    ".zip",
)


def require_distinct(outputs: dict[str, str], inputs: Sequence[Path]) -> None:
    """Fail before the work starts if an output cannot be written, or would destroy something."""
    taken = dict.fromkeys(inputs, "an input")
    for flag, name in outputs.items():
        path = storage.writable(name)
        for other, role in taken.items():
            if path == other.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ValueError(f"--{flag} {name} is also {role}: choose another file")
        taken[path] = f"--{flag}"


def loss_plotter(name: str) -> Callable[[fastgd.Fit], None]:
    """Checks now that the picture can be made, and returns what saves it."""
    plot = fastgd.plot
    from matplotlib.figure import Figure

    figure, kind = Figure(layout="constrained"), Path(name).suffix[1:].lower()
    if kind not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"--plot {name} must end in a picture format, such as .png, .svg or .pdf")

    def save(fit: fastgd.Fit) -> None:
        plot.loss(fit, ax=figure.subplots())
        with storage.replacing(name) as temporary:
            figure.savefig(temporary, format=kind, dpi=150)

    return save


def write_predictions(
    chunks: "Iterator[tuple[np.ndarray, list[pl.Series]]]", fit: fastgd.Fit, name: str | None
) -> int:
    """From scores, and columns to keep. Returns how many cells were kept from being formulas."""
    nothing: tuple[np.ndarray, list[pl.Series]] = np.empty((np.size(fit.intercept), 0)), []
    suffix = Path(name or "").suffix.lower()
    if suffix in _OTHER_SUFFIXES:
        raise ValueError(f"predictions are written as CSV or Parquet, not {suffix}")
    frames = (_as_frame(*chunk, fit) for chunk in chain([next(chunks, nothing)], chunks))
    if name is None:
        return _write_csv(frames, sys.stdout.buffer)
    with storage.replacing(name) as temporary, temporary.open("wb") as file:
        if suffix == ".gz":
            with gzip.GzipFile("", "wb", 1, file) as zipped:
                return _write_csv(frames, zipped)
        return (_write_parquet if suffix in PARQUET_SUFFIXES else _write_csv)(frames, file)


def _as_frame(scores: np.ndarray, kept: "list[pl.Series]", fit: fastgd.Fit) -> "pl.DataFrame":
    import polars as pl

    predicted = fit.loss_function.predict(scores)
    if fit.classes is None:
        own = [pl.Series("prediction", predicted[0], nan_to_null=True)]
    else:
        names = [f"probability_{label}" for label in fit.classes.tolist()]
        own = [pl.Series(*pair, nan_to_null=True) for pair in zip(names, predicted, strict=True)]
        labels = pl.Series("prediction", fit.classes.tolist()).gather(likeliest(scores))
        own.insert(0, labels.set(own[0].is_null(), None))
    if clash := {each.name for each in kept} & {each.name for each in own}:
        raise ValueError(f"cannot keep the column {clash.pop()!r}: the output has one of that name")
    return pl.DataFrame([*{each.name: each for each in kept}.values(), *own])


def _escaped(column: "pl.Series") -> "tuple[pl.Series, int]":
    """A quote in front makes a spreadsheet take a cell as text. A signed number needs none."""
    import polars as pl

    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        raise ValueError(f"CSV cannot hold the {column.dtype} in {column.name!r}: write Parquet")
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column, 0
    text = column.alias("").cast(pl.String)
    is_formula = (text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)).fill_null(False)
    return text.str.replace("^", "'").zip_with(is_formula, text), int(is_formula.sum())


def _write_csv(frames: Iterable["pl.DataFrame"], file: BinaryIO | gzip.GzipFile) -> int:
    import polars as pl

    n_escaped = 0
    for i, frame in enumerate(frames):
        columns, counts = zip(*map(_escaped, frame.get_columns()), strict=True)
        names, n_names = _escaped(pl.Series(frame.columns))
        n_escaped += sum(counts) + n_names * (i == 0)
        frame = pl.DataFrame([each.alias(name) for each, name in zip(columns, names, strict=True)])
        # "" keeps an empty prediction from being a blank line, which readers skip.
        text = frame.write_csv(include_header=i == 0, null_value='""' * (frame.width == 1))
        file.write(text.encode())
    return n_escaped


def _write_parquet(frames: Iterator["pl.DataFrame"], file: BinaryIO) -> int:
    from pyarrow import parquet

    first = next(frames)
    with parquet.ParquetWriter(file, schema := first.to_arrow().schema) as writer:
        for frame in chain([first], frames):
            if (table := frame.to_arrow()).schema != schema:
                raise ValueError("a kept column has different types in different files: write CSV")
            writer.write_table(table)
    return 0
