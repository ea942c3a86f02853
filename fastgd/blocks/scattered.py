"""Dense rows whose columns lie apart in memory."""

from functools import cached_property

import numpy as np

from fastgd.blocks.dense import Dense
from fastgd.blocks.host import HostBlock
from fastgd.scattered import ScatteredMatrix


class Scattered(Dense):
    """Kernels read the columns where they are. Only what NumPy must do brings them together."""

    def __init__(
        self,
        X: ScatteredMatrix,
        Y: np.ndarray,
        weights: np.ndarray | None,
        n_threads: int,
        offset: np.ndarray | None = None,
    ) -> None:
        self._matrix = X
        super().__init__(X.table(), Y, weights, n_threads, offset)
        del self.X

    def __reduce__(self) -> tuple[type, tuple[object, ...], dict[str, object]]:
        """A copy of its table would point at nothing."""
        arguments = self._matrix, self.Y, self.weights, self.n_threads, self.offset
        return Scattered, arguments, {"folds": self.folds}

    @cached_property
    def X(self) -> np.ndarray:  # type: ignore[override]
        return self._matrix.toarray()

    @property
    def _kind_of_copies(self) -> type[HostBlock]:
        return Dense

    def with_weights(self, weights: np.ndarray | None) -> HostBlock:
        return Scattered(self._matrix, self.Y, weights, self.n_threads, self.offset)

    def with_columns(self, columns: np.ndarray) -> HostBlock:
        X = np.array([self._matrix.columns[j] for j in columns]).reshape(-1, self.n_rows).T
        return Dense(X, self.Y, self.weights, self.n_threads, self.offset)

    def _row(self, row: int) -> np.ndarray:
        return np.array([column[row] for column in self._matrix.columns])

    def require_finite(self) -> None:
        if not all(np.isfinite(each).all() for each in (*self._matrix.columns, self.Y)):
            super().require_finite()

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self._copy_rows(rows)
