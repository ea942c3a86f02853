"""A block's arithmetic, as kernel launches. Only sums and parameters come back to the host."""

import numpy as np

from fastgd.arrays import NO_WEIGHT, Data, checked_weights, require_finite
from fastgd.blocks.base import Block, Transform
from fastgd.blocks.cuda.device import Device, like
from fastgd.blocks.moments import Moments, Spread, about_a_row
from fastgd.errors import RowError
from fastgd.kernels.cuda import gradient, tables
from fastgd.kernels.cuda.runtime import THREADS, DeviceArray
from fastgd.kernels.updates import Iterate, Update, by_column
from fastgd.losses import Loss

SMALL_BATCH_VALUES = 2**16  # up to here, one block is quicker than three launches
_STEPS_A_CALL = 2**13
_VALUES_A_CALL = 2**26


class CudaBlock(Block):
    """One target. Weights stay as they were given, so sums are divided by their mean, `unit`."""

    n_targets = 1
    transform_values = 2**24

    def __init__(
        self, device: Device, X: DeviceArray, y: DeviceArray, weights: DeviceArray
    ) -> None:
        self._device, self._X, self._unit = device, X, 1.0
        self._nothing, self._no_order = device.empty(0), device.empty(0, dtype=np.intp)
        self._y = self._nothing if y is None else y
        self._weights = self._nothing if weights is None else weights
        self.n_rows, self.n_columns = X.shape
        self.n_values, self.moments_cost = X.size, 4 + self.n_columns / 16
        self._zeros = device.upload(np.zeros(self.n_columns))
        self._heaviest_row = 0
        self._given: Data = None

    @classmethod
    def of(cls, X: Data, y: Data, sample_weight: Data) -> "CudaBlock":
        device = Device(X)
        matrix = _matrix(device, X)
        vectors = {"y": y, "sample_weight": sample_weight}
        block = cls(
            device, matrix, *(_vector(device, v, name, len(matrix)) for name, v in vectors.items())
        )
        block._given = X
        if sample_weight is not None:
            findings = block._inspect(0)
            block._unit = float(findings[:, tables.WEIGHT_SUM].sum()) / block.n_rows
            block._heaviest_row = int(
                findings[findings[:, tables.HEAVIEST].argmax(), tables.HEAVIEST_ROW]
            )
            if block._unit == 0:
                raise ValueError(NO_WEIGHT)
        return block

    def _add_parts(self, parts: DeviceArray, sums: DeviceArray) -> DeviceArray:
        self._device.launch(gradient.add_parts, -(-len(sums) // THREADS), parts, sums)
        return sums

    def _room_for_sums(self, n_rows: int) -> tuple[DeviceArray, DeviceArray]:
        """For each block's sums over this many rows, and for their total."""
        width = self.n_columns + 2
        n_blocks = min(self._device.n_blocks, -(-n_rows * width // gradient.TILE_VALUES))
        return self._device.empty(n_blocks, width), self._device.empty(width)

    def _sums(self, y: DeviceArray, point: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        device, (parts, sums) = self._device, self._room_for_sums(self.n_rows)
        data = self._X, y, self._weights, self._no_order
        model = device.upload(point), self._zeros if centre is None else device.upload(centre)
        device.launch(gradient.sum_parts, len(parts), *data, 0, self.n_rows, *model, parts)
        return device.download(self._add_parts(parts, sums)) / self._unit

    def scores(self, coef: np.ndarray, intercept: np.ndarray) -> Data:
        """They stay on the GPU, in X's own library."""
        if len(coef) > 1:
            raise self._refusal("predict several targets")
        device = self._device
        out, bad = device.empty(self.n_rows), device.upload(np.zeros(1))
        data = (self._X, self._nothing, self._no_order)
        params = device.upload(np.append(coef, intercept))
        device.launch(gradient.predict_rows, device.n_blocks, *data, params, self._zeros, out, bad)
        if device.download(bad)[0]:
            self.require_finite()
        return [like(self._given, out)]

    def gradient(self, loss: Loss, point: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        if not loss.is_squared:
            raise self._refusal("fit any loss but the squared error")
        sums = self._sums(self._y, point[0], centre)
        return np.append(2 * sums[:-1], sums[-1])[None]

    def hessian_product(self, directions: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        return np.array([self._sums(self._nothing, row, centre)[:-1] for row in directions])

    def moments(self) -> Moments:
        return self._moments(self.n_columns)

    def target_spread(self) -> Spread:
        return self._moments(0)[:]

    def _moments(self, d: int) -> Moments:
        """Of the first d columns and the target."""
        device, n_panels = self._device, -(-(d + 2) // tables.PANEL)
        width, data = n_panels * tables.PANEL, (self._X, self._y, self._weights)
        n_parts = max(1, min(2 * device.n_blocks // n_panels**2, self.n_rows // 64))

        def about(shift: np.ndarray) -> Moments:
            grams, blocks = device.empty(n_parts, width * width), (n_parts, n_panels, n_panels)
            device.launch(tables.gram_parts, blocks, *data, device.upload(shift), grams)
            lower = device.download(self._add_parts(grams, device.empty(width * width)))
            lower = lower.reshape(width, width) / self._unit
            return Moments.from_products(lower, lower[d + 1, d + 1 : d + 2], shift)

        (row,) = self._whole_rows(np.array([self._heaviest_row]))
        return about_a_row(about, np.append(row[:d], row[-2]))

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self._whole_rows(rows)[:, :-2]

    def _whole_rows(self, rows: np.ndarray) -> np.ndarray:
        """With the target and the weight."""
        device, data = self._device, (self._X, self._y, self._weights)
        out = device.empty(len(rows), self.n_columns + 2)
        device.launch(
            tables.copy_rows, device.blocks_for(len(rows)), *data, device.upload(rows), out
        )
        return device.download(out)

    def _inspect(self, n_columns: int) -> np.ndarray:
        """Check the first columns, the target and the weights."""
        device, n_blocks = self._device, self._device.blocks_for(self.n_rows)
        out = device.empty(n_blocks * THREADS, 5)
        device.launch(
            tables.inspect_rows, n_blocks, self._X, n_columns, self._y, self._weights, out
        )
        findings = device.download(out)
        if (bad := findings[:, tables.FIRST_BAD_ROW].min()) < np.inf:
            row = self._whole_rows(np.array([int(bad)]))
            try:
                require_finite(row[:, :-2], "X")
                require_finite(row[:, -2], "y")
                checked_weights(row[:, -1], 1)
            except RowError as error:
                raise error.shifted(int(bad)) from None
        return findings

    def require_finite(self) -> None:
        self._inspect(self.n_columns)

    def largest_row(self) -> list[float]:
        return [float(self._inspect(self.n_columns)[:, tables.LARGEST_ROW].max()) / self._unit]

    def rows_per_call(self, batch_size: int) -> int:
        n_steps = _VALUES_A_CALL // (batch_size * (self.n_columns + 16))
        return max(1, min(_STEPS_A_CALL, n_steps)) * batch_size

    def advance(
        self,
        iterate: Iterate,
        order: np.ndarray,
        rates: np.ndarray,
        loss: Loss,
        update: Update,
        target: int = 0,
        trail: np.ndarray | None = None,
    ) -> None:
        if trail is None or not loss.is_squared:
            raise self._refusal("make any steps but textbook ones on the squared error")
        if update.bounds is not None:
            raise self._refusal("keep its steps within bounds")
        device, d, size = self._device, self.n_columns, update.batch_size
        rule = device.upload(by_column(update, d)), update.fit_intercept
        data, (parts, sums) = (self._X, self._y, self._weights), self._room_for_sums(size)
        params = np.append(iterate.coef[:d], iterate.scalars["intercept"])
        n_steps = -(-order.shape[1] // size)
        for run, rows in enumerate(order):
            positions, state = device.upload(rows), device.upload(np.append(params, 0))
            own_rates = rates[np.minimum(np.arange(n_steps) + run * n_steps, len(rates) - 1)]
            if size * d <= SMALL_BATCH_VALUES:
                steps = self._unit, positions, size, device.upload(own_rates)
                device.launch(
                    gradient.small_steps, 1, *data, *steps, *rule, self._zeros, sums, state
                )
            else:
                for start, rate in zip(range(0, len(rows), size), own_rates, strict=True):
                    batch = positions, start, (stop := min(start + size, len(rows)))
                    device.launch(
                        gradient.sum_parts, len(parts), *data, *batch, state, self._zeros, parts
                    )
                    step = self._add_parts(parts, sums), (stop - start) * self._unit, rate
                    device.launch(gradient.large_step, 1, *step, *rule, state)
            trail[run] = device.download(state)
            params, trail[run, -1] = trail[run, :-1], trail[run, -1] / self._unit
        iterate.coef[:d], iterate.scalars["intercept"] = params[:-1], params[-1]

    def transformed(self, rows: np.ndarray, transform: Transform, cap: float) -> "CudaBlock":
        device, m, (centre, scale, columns, basis, _) = self._device, len(rows), transform
        if 0 < len(columns) < self.n_columns:
            raise self._refusal("whiten only some of its columns")
        Z = device.empty(m, self.n_columns)
        order = device.upload(rows)
        y = device.empty(m)
        weights = device.empty(m)
        change = map(device.upload, (centre, scale, basis))
        device.launch(tables.transform_rows, device.blocks_for(Z.size), self._X, order, *change, Z)
        old = self._y, self._weights, self._unit
        device.launch(tables.gather_capped, device.blocks_for(m), Z, *old, order, cap, y, weights)
        return CudaBlock(device, Z, y, weights)


def _matrix(device: Device, X: Data) -> DeviceArray:
    X = device.borrow(X, "X")
    X = X.reshape(X.shape[0], 1) if X.ndim == 1 else X
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must have 1 or 2 dimensions and not be empty, but has shape {X.shape}")
    if X.shape[1] > gradient.MAX_COLUMNS:
        raise ValueError(
            f"X has {X.shape[1]} columns, and the limit on the GPU is {gradient.MAX_COLUMNS}"
        )
    return X


def _vector(device: Device, values: Data, name: str, n_rows: int) -> DeviceArray:
    if values is None:
        return None
    values = device.borrow(values, name)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"on the GPU, {name} must be one column of {n_rows} rows; it has shape {values.shape}"
        )
    return values if values.ndim == 1 else values[:, 0]
