"""The passes of a source, as kernel launches. Only sums and parameters come back to the host."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgd.arrays import checked_weights, require_finite
from fastgd.errors import RowError
from fastgd.kernels.cuda import gradient, tables
from fastgd.kernels.cuda.runtime import THREADS
from fastgd.kernels.losses import Loss
from fastgd.lazy import cached_property
from fastgd.sources.base import Rule, Source, Transform
from fastgd.sources.cuda.memory import Device, like
from fastgd.sources.moments import Moments, Spread, recentred
from fastgd.sources.sampling import Sampler

SMALL_BATCH_VALUES = 2**16  # up to here, one block is quicker than three launches
_STEPS_A_CALL = 2**13
_VALUES_A_CALL = 2**26


class CudaTable(Source):
    """One target. Weights stay as they were given, so sums are divided by their mean, `unit`."""

    n_targets = 1
    block_values = 2**24

    def __init__(self, device: Device, X: Any, y: Any = None, weights: Any = None) -> None:
        self._device, self._X, self._unit = device, X, 1.0
        self._nothing, self._no_order = device.empty(0), device.empty(0, dtype=np.intp)
        self._y = self._nothing if y is None else y
        self._weights = self._nothing if weights is None else weights
        self.n_rows, self.n_columns = X.shape
        self._zeros = device.upload(np.zeros(self.n_columns))
        self._heaviest_row = 0

    @classmethod
    def of(cls, X: Any, y: Any, sample_weight: Any = None) -> "CudaTable":
        if y is None:
            raise ValueError("y is missing: pass the values to predict")
        device = Device(X)
        X = _matrix(device, X)
        weights = (
            None
            if sample_weight is None
            else _vector(device, sample_weight, "sample_weight", X.shape[0])
        )
        table = cls(device, X, _vector(device, y, "y", X.shape[0]), weights)
        if weights is not None:
            findings = table._inspect(0)
            table._unit = float(findings[:, tables.WEIGHT_SUM].sum()) / table.n_rows
            table._heaviest_row = int(
                findings[findings[:, tables.HEAVIEST].argmax(), tables.HEAVIEST_ROW]
            )
            if table._unit == 0:
                raise ValueError("sample_weight is zero for every row")
        return table

    def _add_parts(self, parts: Any, sums: Any) -> Any:
        self._device.launch(gradient.add_parts, -(-len(sums) // THREADS), parts, sums)
        return sums

    def _summing(self, n_rows: int) -> tuple[Any, Any]:
        """Room for each block's sums over this many rows, and their total."""
        width = self.n_columns + 2
        n_blocks = min(self._device.n_blocks, -(-n_rows * width // gradient.TILE_VALUES))
        return self._device.empty(n_blocks, width), self._device.empty(width)

    def _means(self, y: Any, params: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        device, (parts, sums) = self._device, self._summing(self.n_rows)
        centre = self._zeros if centre is None else device.upload(centre)
        device.launch(
            gradient.sum_parts, len(parts), self._X, y, self._weights, self._no_order,
            0, self.n_rows, device.upload(params), centre, parts,
        )  # fmt: skip
        return device.download(self._add_parts(parts, sums)) / (self.n_rows * self._unit)

    def gradient(
        self, params: np.ndarray, centre: np.ndarray | None = None, loss: Loss | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        means = self._means(self._y, params[0], centre)
        return means[-1:], 2 * means[None, :-1]

    def curvature(self, directions: np.ndarray, centre: np.ndarray | None = None) -> np.ndarray:
        return np.array([self._means(self._nothing, row, centre)[:-1] for row in directions])

    @property
    def moments_cost(self) -> float:
        return 4 + self.n_columns / 16

    def moments(self) -> Moments:
        return self._moments(self.n_columns)

    def _moments(self, d: int) -> Moments:
        """Of the first d columns and the target."""
        device, n_panels = self._device, -(-(d + 2) // tables.PANEL)
        width = n_panels * tables.PANEL
        n_parts = max(1, min(2 * device.n_blocks // n_panels**2, self.n_rows // 64))

        def about(shift: np.ndarray) -> Moments:
            grams, blocks = device.empty(n_parts, width * width), (n_parts, n_panels, n_panels)
            device.launch(
                tables.gram_parts,
                blocks,
                self._X,
                self._y,
                self._weights,
                device.upload(shift),
                grams,
            )
            gram = device.download(self._add_parts(grams, device.empty(width * width)))
            return Moments.from_gram(gram.reshape(width, width) / self._unit, shift, d)

        row = self._row(self._heaviest_row)
        return recentred(about, np.append(row[:d], row[-2]))

    def spread(self) -> Spread:
        return Spread(*(values[:-1] for values in self.moments().spread))

    def target_spread(self) -> Spread:
        return self._target_spread

    @cached_property
    def _target_spread(self) -> Spread:
        return self._moments(0).spread

    def _row(self, row: int) -> np.ndarray:
        out = self._device.empty(self.n_columns + 2)
        self._device.launch(
            tables.copy_row,
            -(-self.n_columns // THREADS),
            self._X,
            self._y,
            self._weights,
            row,
            out,
        )
        return self._device.download(out)

    def _inspect(self, n_columns: int) -> np.ndarray:
        """Check the first columns, the target and the weights."""
        n_blocks = self._device.blocks_for(self.n_rows)
        findings = self._device.empty(n_blocks * THREADS, 5)
        self._device.launch(
            tables.inspect_rows, n_blocks, self._X, n_columns, self._y, self._weights, findings
        )
        findings = self._device.download(findings)
        if (bad := findings[:, tables.FIRST_BAD_ROW].min()) < np.inf:
            row = self._row(int(bad))
            try:
                require_finite(row[None, :-2], "X")
                require_finite(row[-2:-1], "y")
                checked_weights(row[-1:], 1)
            except RowError as error:
                raise error.shifted(int(bad)) from None
        return findings

    def require_finite(self) -> None:
        self._inspect(self.n_columns)

    def largest_row(self) -> float:
        return float(self._inspect(self.n_columns)[:, tables.LARGEST_ROW].max()) / self._unit

    def stretches(
        self, sampler: Sampler, epoch: int, batch_size: int
    ) -> Iterator[tuple["CudaTable", np.ndarray]]:
        n_steps = max(1, min(_STEPS_A_CALL, _VALUES_A_CALL // (batch_size * (self.n_columns + 16))))
        return (
            (self, rows) for rows in sampler.stretches(self.n_rows, epoch, n_steps * batch_size)
        )

    def steps(
        self, params: np.ndarray, runs: np.ndarray, rates: np.ndarray, rule: Rule
    ) -> tuple[np.ndarray, np.ndarray]:
        device, size, (rows,) = self._device, rule.batch_size, runs
        order, state = device.upload(rows), device.upload(np.append(params, 0))
        penalty = device.upload(
            np.array([np.full(self.n_columns, p, np.float64) for p in (rule.l2, rule.l1)])
        )
        data, (parts, sums) = (self._X, self._y, self._weights), self._summing(size)
        if size * self.n_columns <= SMALL_BATCH_VALUES:
            device.launch(
                gradient.small_steps, 1, *data, self._unit, order, size, device.upload(rates),
                penalty, rule.fit_intercept, self._zeros, sums, state,
            )  # fmt: skip
        else:
            for step, start in enumerate(range(0, len(rows), size)):
                stop, rate = min(start + size, len(rows)), rates[min(step, len(rates) - 1)]
                device.launch(
                    gradient.sum_parts,
                    len(parts),
                    *data,
                    order,
                    start,
                    stop,
                    state,
                    self._zeros,
                    parts,
                )
                m = (stop - start) * self._unit
                device.launch(
                    gradient.large_step,
                    1,
                    self._add_parts(parts, sums),
                    m,
                    rate,
                    penalty,
                    rule.fit_intercept,
                    state,
                )
        result = device.download(state)[None, None]
        return result[:, :, :-1], result[:, :, -1] / self._unit

    def transformed(self, rows: np.ndarray, transform: Transform, reach: float) -> "CudaTable":
        device, m, (centre, scale, basis, _) = self._device, len(rows), transform
        Z = device.empty(m, len(scale) if basis is None else basis.shape[1])
        order, y, weights = device.upload(rows), device.empty(m), device.empty(m)
        device.launch(
            tables.transform_rows, device.blocks_for(Z.size), self._X, order, device.upload(centre),
            device.upload(scale), device.empty(0, 0) if basis is None else device.upload(basis), Z,
        )  # fmt: skip
        device.launch(
            tables.gather_capped,
            device.blocks_for(m),
            Z,
            self._y,
            self._weights,
            self._unit,
            order,
            reach,
            y,
            weights,
        )
        return CudaTable(device, Z, y, weights)

    def predict(self, params: np.ndarray) -> Any:
        device = self._device
        out, bad = device.empty(self.n_rows), device.upload(np.zeros(1))
        device.launch(
            gradient.predict_rows, device.n_blocks, self._X, self._nothing, self._no_order,
            device.upload(params), self._zeros, out, bad,
        )  # fmt: skip
        if device.download(bad)[0]:
            self.require_finite()
        return out


def predict(X: Any, params: np.ndarray) -> Any:
    """Predictions that stay on the GPU, in X's own library."""
    device = Device(X)
    table = CudaTable(device, _matrix(device, X))
    if params.shape != (1, table.n_columns + 1):
        raise ValueError(
            f"X has {table.n_columns} columns and the GPU predicts one target, but the model has "
            f"{params.shape[1] - 1} and {len(params)}"
        )
    return like(X, table.predict(params[0]))


def _matrix(device: Device, X: Any) -> Any:
    X = device.borrow(X, "X")
    X = X.reshape(X.shape[0], 1) if X.ndim == 1 else X
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must have 1 or 2 dimensions and not be empty, but has shape {X.shape}")
    if X.shape[1] > gradient.MAX_COLUMNS:
        raise ValueError(
            f"X has {X.shape[1]} columns, and the limit on the GPU is {gradient.MAX_COLUMNS}"
        )
    return X


def _vector(device: Device, values: Any, name: str, n_rows: int) -> Any:
    values = device.borrow(values, name)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"on the GPU, {name} must be one column of {n_rows} rows; it has shape {values.shape}"
        )
    return values if values.ndim == 1 else values[:, 0]
