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

if TYPE_CHECKING:
    import polars as pl

_FORMULA = r"^[=+\-@\t\r](?s:.)"  # how a spreadsheet knows one. A lone sign is only text.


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


def write_predictions(chunks: Iterable[np.ndarray], fit: fastgd.Fit, name: str | None) -> int:
    """From chunks of scores. Returns how many labels had to be kept from passing for formulas."""
    from fastgd.tables.paths import PARQUET_SUFFIXES

    nothing = np.empty((np.size(fit.intercept), 0))
    frames = (_as_frame(scores, fit) for scores in chain([nothing], chunks))
    if name is None:
        return _write_csv(frames, sys.stdout.buffer)
    suffix = Path(name).suffix.lower()
    if suffix == ".npy":
        raise ValueError("predictions are written as CSV or Parquet, not .npy")
    with storage.replacing(name) as temporary, temporary.open("wb") as file:
        if suffix == ".gz":
            with gzip.GzipFile("", "wb", 1, file) as zipped:
                return _write_csv(frames, zipped)
        return (_write_parquet if suffix in PARQUET_SUFFIXES else _write_csv)(frames, file)


def _as_frame(scores: np.ndarray, fit: fastgd.Fit) -> "pl.DataFrame":
    import polars as pl

    predicted = fit.loss_function.predict(scores)
    if fit.classes is None:
        return pl.DataFrame({"prediction": predicted[0]}, nan_to_null=True)
    names = [f"probability_{label}" for label in fit.classes.tolist()]
    frame = pl.DataFrame(dict(zip(names, predicted, strict=True)), nan_to_null=True)
    labels = pl.Series("prediction", fit.classes.tolist()).gather(likeliest(scores))
    return frame.insert_column(0, labels.set(frame[names[0]].is_null(), None))


def _write_csv(frames: Iterable["pl.DataFrame"], file: BinaryIO | gzip.GzipFile) -> int:
    import polars as pl

    n_escaped = 0
    for i, frame in enumerate(frames):
        if (labels := frame["prediction"]).dtype == pl.String:
            n_escaped += int(labels.str.contains(_FORMULA).sum())
            frame = frame.with_columns(labels.str.replace(_FORMULA, "'$0"))
        # "" keeps an empty prediction from being a blank line, which readers skip.
        text = frame.write_csv(include_header=i == 0, null_value='""')
        file.write(text.encode())
    return n_escaped


def _write_parquet(frames: Iterator["pl.DataFrame"], file: BinaryIO) -> int:
    from pyarrow import parquet

    with parquet.ParquetWriter(file, next(frames).to_arrow().schema) as writer:
        for frame in frames:
            writer.write_table(frame.to_arrow())
    return 0
