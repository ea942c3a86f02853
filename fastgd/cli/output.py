"""Writing predictions and pictures, without ever writing over an input."""

import gzip
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

import fastgd
from fastgd import storage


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


def write_predictions(chunks: Iterable[np.ndarray], name: str | None) -> None:
    from fastgd.tables.paths import PARQUET_SUFFIXES

    if name is None:
        _write_csv(chunks, sys.stdout.buffer)
        return
    suffix = Path(name).suffix.lower()
    if suffix == ".npy":
        raise ValueError("predictions are written as CSV or Parquet, not .npy")
    with storage.replacing(name) as temporary, temporary.open("wb") as file:
        if suffix == ".gz":
            with gzip.GzipFile("", "wb", 1, file) as zipped:
                _write_csv(chunks, zipped)
        else:
            (_write_parquet if suffix in PARQUET_SUFFIXES else _write_csv)(chunks, file)


def _write_csv(chunks: Iterable[np.ndarray], file: BinaryIO | gzip.GzipFile) -> None:
    import polars as pl

    file.write(b"prediction\n")
    for chunk in chunks:  # "" keeps an empty prediction from being a blank line, which readers skip
        frame = pl.DataFrame({"prediction": chunk}, nan_to_null=True)
        file.write(
            frame.write_csv(include_header=False, null_value='""', quote_style="never").encode()
        )


def _write_parquet(chunks: Iterable[np.ndarray], file: BinaryIO) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    with parquet.ParquetWriter(file, pa.schema({"prediction": pa.float64()})) as writer:
        for chunk in chunks:
            writer.write_table(pa.table({"prediction": pa.array(chunk, mask=np.isnan(chunk))}))
