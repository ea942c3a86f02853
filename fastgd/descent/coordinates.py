"""Rewriting a few rows at a time in coordinates where stochastic steps work well."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fastgd.descent.problem import Problem
from fastgd.kernels.blas import dots, product, serial_blas
from fastgd.sources.sparse import Sparse
from fastgd.sources.table import Table

_DENSIFY_COLUMNS = 256
_DENSIFY_VALUES = 2**22


class Coordinates(ABC):
    """An invertible map of the coefficients, with the penalties and rows that go with it."""

    centre: np.ndarray | None
    l2: np.ndarray
    l1: np.ndarray
    row_size: int

    @abstractmethod
    def rows(self, table: Table, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        """The rewritten rows, and their squared lengths."""

    @abstractmethod
    def _to_coef(self, values: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _from_coef(self, coef: np.ndarray) -> np.ndarray: ...

    def point(self, params: np.ndarray) -> np.ndarray:
        coef = params[:, :-1]
        intercept = params[:, -1] + (0 if self.centre is None else dots(coef, self.centre))
        return np.column_stack([self._from_coef(coef), intercept])

    def params(self, point: np.ndarray) -> np.ndarray:
        coef = self._to_coef(point[:, :-1])
        intercept = point[:, -1] - (0 if self.centre is None else dots(coef, self.centre))
        return np.column_stack([coef, intercept])


def coordinates_for(problem: Problem) -> Coordinates:
    source = problem.source
    n, d = source.n_rows, source.n_columns
    if isinstance(source, Sparse) and d > _DENSIFY_COLUMNS and n * d > _DENSIFY_VALUES:
        return _ScaledSparse(problem, source)
    basis = None if problem.has_l1 else problem.frame.basis  # l1 needs the columns' own axes
    return _Whitened(problem, basis.matrix) if basis and basis.matrix.size else _Scaled(problem)


class _Scaled(Coordinates):
    """Standardised columns."""

    def __init__(self, problem: Problem) -> None:
        self.centre, self._scale = problem.frame.centre, problem.frame.scale
        self.l2, self.l1 = problem.l2 * self._scale**2, problem.l1 * self._scale
        self.row_size = len(self._scale)

    def rows(self, table: Table, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        block = table.X[rows].toarray() if isinstance(table, Sparse) else table.X[rows]
        block = self._transform(block if self.centre is None else block - self.centre)
        return block, np.einsum("ij,ij->i", block, block)

    def _transform(self, centred: np.ndarray) -> np.ndarray:
        return centred * self._scale

    def _to_coef(self, values: np.ndarray) -> np.ndarray:
        return values * self._scale

    def _from_coef(self, coef: np.ndarray) -> np.ndarray:
        return coef / np.where(self._scale > 0, self._scale, np.inf)


class _Whitened(_Scaled):
    """Uncorrelated columns, turned so that the l2 penalty has no cross terms either."""

    def __init__(self, problem: Problem, basis: np.ndarray) -> None:
        super().__init__(problem)
        self.l2 = self.l1 = np.zeros(basis.shape[1])
        if problem.has_l2:
            with serial_blas(len(basis)):
                self.l2, turn = np.linalg.eigh((basis.T * problem.l2) @ basis)
                basis = basis @ turn
        self._basis = basis

    def _transform(self, centred: np.ndarray) -> np.ndarray:
        return product(centred, self._basis)

    def _to_coef(self, values: np.ndarray) -> np.ndarray:
        return product(values, self._basis.T)

    def _from_coef(self, coef: np.ndarray) -> np.ndarray:
        if not coef.any():
            return np.zeros((len(coef), self._basis.shape[1]))
        scaled = super()._from_coef
        with serial_blas(len(self._basis)):
            return np.linalg.lstsq(scaled(self._basis.T).T, scaled(coef).T)[0].T


class _ScaledSparse(_Scaled):
    """Only full columns are centred, so rows keep their non-zeros, which carry the penalties."""

    def __init__(self, problem: Problem, table: Sparse) -> None:
        mean, variance = table.spread()
        self._shift = mean * table.is_full * problem.fit_intercept
        self.centre = self._shift if problem.fit_intercept else None
        energy = (variance + (mean - self._shift) ** 2) * problem.frame.varies
        self._scale = (energy > 0) / np.sqrt(np.where(energy > 0, energy + problem.frame.l2, 1))
        share = self._scale * table.n_rows / np.maximum(table.column_counts(), 1)
        self.l2, self.l1 = problem.l2 * self._scale * share, problem.l1 * share
        self.row_size = max(1, table.X.nnz // table.n_rows)

    def rows(self, table: Table, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        block = table.X[rows]
        block.data = (block.data - self._shift[block.indices]) * self._scale[block.indices]
        return block, block.power(2) @ np.ones(table.n_columns)
