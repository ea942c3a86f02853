"""The passes that a run has made over files, so that it can be resumed without repeating them.

Solvers are deterministic, so one that starts again asks for the same passes, and is answered from
here. A position counts chunks, so the sizes of chunks are part of the saved format.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgd.blocks.moments import Moments
from fastgd.sources.totals import Census, Total


@dataclass
class Pass:
    """How far a pass has got, and its total so far, which is of one of three types."""

    file: int = 0
    piece: int = 0
    first_row: int = 0
    """Of that file, among all files' rows."""
    bytes: float = 0.0
    n_rows: int = 0
    census: Census | None = None
    moments: Moments | None = None
    sums: np.ndarray | None = None

    @property
    def total(self) -> Total[Any]:
        return Total(self.n_rows, self.census or self.moments or self.sums)

    def keep(self, total: Total[Any]) -> bool:
        """Whether it could be kept. Passes with other results are rare, and are made again."""
        name = {Census: "census", Moments: "moments", np.ndarray: "sums"}.get(type(total.value))
        self.n_rows = total.n_rows
        if name is not None:
            setattr(self, name, total.value)
        return name is not None


@dataclass
class Journal:
    """`changed` is called after each chunk, with whether its pass has just begun or ended."""

    passes: dict[str, Pass]
    changed: Callable[[bool], None]
