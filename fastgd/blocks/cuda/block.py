"""A block's arithmetic, as kernel launches. Passes over all rows bring back only their sums.

What solvers work out row by row in NumPy, such as curvatures, needs a value for each row on the
host. On a tall table that is done for a sample, which stays on the GPU.
"""

from functools import cached_property

import numpy as np

from fastgd.arrays import checked_weights, require_finite
from fastgd.blocks.base import Block, Transform
from fastgd.blocks.cuda.device import Device
from fastgd.blocks.dense import Dense
from fastgd.blocks.moments import Moments, Spread, about_a_row
from fastgd.blocks.samples import evenly_spread
from fastgd.errors import RowError
from fastgd.kernels.cuda import gradient, tables
from fastgd.kernels.cuda.gradient import Model, Rule
from fastgd.kernels.cuda.runtime import IS_SIMULATED, SIDE, DeviceArray
from fastgd.kernels.cuda.tiles import Rows, Tiling
from fastgd.kernels.updates import Iterate, Update, by_column
from fastgd.losses import Loss, Squared

_STEPS_A_CALL = 2**13
_VALUES_A_CALL = 2**28
_SQUARED = Squared()


class CudaBlock(Block):
    """One target. Weights stay as they were given, so sums are divided by their mean, `unit`."""

    n_targets = 1
    transform_values = 2**24

    def __init__(self, device: Device, rows: Rows, unit: float = 1.0, heaviest: int = 0) -> None:
        self.device, self._rows, self._unit, self._heaviest_row = device, rows, unit, heaviest
        self.n_rows, self.n_columns = rows.X.shape
        self.n_values, self.moments_cost = rows.X.size, 4 + self.n_columns / 32
        self._tiling = Tiling.of(rows.X, False, self.n_rows)
        self._n_blocks = min(device.n_blocks, -(-self.n_rows // int(self._tiling.height)))

    def _on_host(self, values: DeviceArray) -> np.ndarray:
        return self.device.download(difference(self.device, values, self.device.nothing))

    @cached_property
    def Y(self) -> np.ndarray:  # type: ignore[override]
        return self._on_host(self._rows.y)[None]

    @cached_property
    def weights(self) -> np.ndarray | None:  # type: ignore[override]
        return self._on_host(self._rows.weights) / self._unit if self._rows.weights.size else None

    @cached_property
    def offset(self) -> np.ndarray | None:  # type: ignore[override]
        return self._on_host(self._rows.offset)[None] if self._rows.offset.size else None

    def with_weights(self, weights: np.ndarray | None) -> CudaBlock:
        own = self.device.nothing if weights is None else self.device.upload(weights)
        heaviest = 0 if weights is None else int(weights.argmax())
        other = CudaBlock(self.device, self._rows._replace(weights=own), 1.0, heaviest)
        vars(other).update({k: v for k, v in vars(self).items() if k in ("Y", "offset")})
        other.weights = weights
        return other

    def _model(self, params: np.ndarray, centre: np.ndarray | None) -> Model:
        device = self.device
        origin = device.nothing if centre is None else device.put("centre", centre)
        return Model(device.put("params", params), origin)

    def _add_parts(self, parts: DeviceArray) -> np.ndarray:
        sums = self.device.scratch("sums", width := parts.shape[1])
        self.device.launch(gradient.add_parts, -(-width // SIDE), parts, sums)
        return self.device.download(sums) / self._unit

    def _sums(
        self, rows: Rows, loss: Loss, point: np.ndarray, centre: np.ndarray | None
    ) -> np.ndarray:
        parts = self.device.scratch("parts", self._n_blocks, self.n_columns + 2)
        arguments = rows, self._tiling, self._model(point, centre), loss.compiled, parts
        self.device.launch(gradient.sum_parts, self._n_blocks, *arguments)
        return self._add_parts(parts)

    def gradient(self, loss: Loss, point: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        return self._sums(self._rows, loss, point[0], centre)[None]

    def _against(self, y: DeviceArray, point: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        """Half the squared error's gradient, for other targets."""
        rows = self._rows._replace(y=y, offset=self.device.nothing)
        return self._sums(rows, _SQUARED, point, centre)[:-1] / 2

    def hessian_product(self, directions: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        return np.array([self._against(self.device.nothing, row, centre) for row in directions])

    def combination(self, factors: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
        zeros = np.zeros(self.n_columns + 1)
        return -np.array([self._against(self.device.upload(row), zeros, centre) for row in factors])

    def _scores(
        self, rows: Rows, params: np.ndarray, centre: np.ndarray | None
    ) -> tuple[DeviceArray, bool]:
        """And whether they are all finite."""
        device, model = self.device, self._model(params, centre)
        out, bad = device.empty(self.n_rows), device.put("bad", np.zeros(1))
        device.launch(gradient.score_rows, self._n_blocks, rows, self._tiling, model, out, bad)
        return out, not device.download(bad)[0]

    def scores(self, coef: np.ndarray, intercept: np.ndarray) -> DeviceArray:
        """They stay on the GPU, and include any offset."""
        if len(coef) > 1:
            raise ValueError("on a GPU, a model must have one target, and at most two classes")
        out, is_finite = self._scores(self._rows, np.append(coef, intercept), None)
        if not is_finite:
            self.require_finite()
        return [out]

    def scores_at(
        self, point: np.ndarray, centre: np.ndarray | None, with_offset: bool = False
    ) -> np.ndarray:
        rows = self._rows if with_offset else self._rows._replace(offset=self.device.nothing)
        return np.array([self.device.download(self._scores(rows, row, centre)[0]) for row in point])

    def moments(self) -> Moments:
        return self._moments(self.n_columns)

    def target_spread(self) -> Spread:
        return self._moments(0)[:]

    def _moments(self, d: int) -> Moments:
        """Of the first d columns and the target."""
        device, n_panels = self.device, -(-(d + 2) // tables.PANEL)
        width, data = n_panels * tables.PANEL, self._rows[:3]
        n_parts = max(1, min(2 * device.n_blocks // n_panels**2, self.n_rows // 64))

        def about(shift: np.ndarray) -> Moments:
            grams, blocks = device.empty(n_parts, width * width), (n_parts, n_panels, n_panels)
            device.launch(tables.gram_parts, blocks, *data, device.put("shift", shift), grams)
            lower = self._add_parts(grams).reshape(width, width)
            return Moments.from_products(lower, lower[d + 1, d + 1 : d + 2], shift)

        (row,), (y,) = (
            self.take(heaviest := np.array([self._heaviest_row])),
            self._beside_rows(heaviest)[0],
        )
        return about_a_row(about, np.append(row[:d], y))

    def _gathered(self, rows: np.ndarray, with_x: bool) -> Rows:
        """A copy on the GPU, whose weights have been divided by `unit`."""
        device, m, own = self.device, len(rows), self._rows
        y, weights, offset = (device.empty(m) if each.size else device.nothing for each in own[1:4])
        out = Rows(device.empty(m * with_x, self.n_columns), y, weights, offset, device.no_order)
        source, n_blocks = (
            own._replace(order=device.upload(rows)),
            device.blocks_for(out.X.size + m),
        )
        device.launch(tables.copy_rows, n_blocks, source, self._unit, out)
        return out

    def take(self, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.empty((0, self.n_columns))
        return self.device.download(self._gathered(rows, with_x=True).X)

    def _beside_rows(
        self, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        y, weights, offset = (
            self.device.download(each) if each.size else None
            for each in self._gathered(rows, False)[1:4]
        )
        y = np.zeros(len(rows)) if y is None else y
        return y[None], weights, None if offset is None else offset[None]

    def sample_in_place(self, share: float) -> CudaBlock:
        rows = evenly_spread(self.n_rows, self.weights, share)
        heaviest = 0 if self.weights is None else int(self.weights[rows].argmax())
        unit = 1.0 if self.weights is None else share * self.n_rows / len(rows)
        return CudaBlock(self.device, self._gathered(rows, with_x=True), unit, heaviest)

    def with_columns(self, columns: np.ndarray) -> Block:
        """Only tables with fewer rows than columns are asked, and those are small."""
        return Dense(
            self.take(np.arange(self.n_rows))[:, columns], self.Y, self.weights, 1, self.offset
        )

    def inspect(self, n_columns: int) -> np.ndarray:
        """Check the first columns, and all that is beside them. Returns the kernel's findings."""
        device, n_blocks = self.device, self.device.blocks_for(self.n_rows)
        out = device.empty(n_blocks, tables.N_FINDINGS)
        device.launch(tables.inspect_rows, n_blocks, self._rows, n_columns, out)
        findings = device.download(out)
        if (bad := -findings[:, tables.MINUS_FIRST_BAD_ROW].max()) < np.inf:
            Y, weights, offset = self._beside_rows(row := np.array([int(bad)]))
            try:
                for name, values in (("X", self.take(row)), ("y", Y[0])):
                    require_finite(values, name)
                require_finite(Y[0] if offset is None else offset[0], "offset")
                checked_weights(1.0 if weights is None else weights, 1)
            except RowError as error:
                raise error.shifted(int(bad)) from None
        return findings

    def require_finite(self) -> None:
        self.inspect(self.n_columns)

    def largest_row(self) -> list[float]:
        return [float(self.inspect(self.n_columns)[:, tables.LARGEST_ROW].max()) / self._unit]

    def _squared_norms(self) -> np.ndarray:
        device, out = self.device, self.device.empty(self.n_rows)
        device.launch(tables.squared_norms, device.blocks_for(self.n_rows), self._rows.X, out)
        return device.download(out)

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
        if trail is None:
            raise self._refusal("make any steps but textbook ones")
        device, d, size = self.device, self.n_columns, min(update.batch_size, order.shape[1])
        tiling, n_steps = Tiling.of(self._rows.X, True, size), -(-order.shape[1] // size)
        parts = device.empty(min(device.n_processors, -(-size // int(tiling.height))), d + 2)
        penalty = device.upload(by_column(update, d))
        params = np.append(iterate.coef[:d], iterate.scalars["intercept"])
        # The simulator runs its blocks one after another, so they cannot wait for each other.
        length = 1 if IS_SIMULATED and len(parts) > 1 else 2 * n_steps
        for run, positions in enumerate(order):
            rows = self._rows._replace(order=device.upload(positions))
            model = self._model(np.append(params, 0), None)
            own_rates = rates[np.minimum(np.arange(n_steps) + run * n_steps, len(rates) - 1)]
            rule = Rule(size, self._unit, update.fit_intercept, device.upload(own_rates), penalty)
            for first in range(0, 2 * n_steps, length):
                arguments = rows, tiling, model, loss.compiled, rule, (first, first + length), parts
                device.launch(gradient.steps, len(parts), *arguments)
            trail[run] = device.download(model.params)
            params = trail[run, :-1]
        iterate.coef[:d], iterate.scalars["intercept"] = params[:-1], params[-1]

    def transformed(self, rows: np.ndarray, transform: Transform, cap: float) -> Block:
        device, (centre, scale, columns, basis, _) = self.device, transform
        if 0 < len(columns) < self.n_columns:
            raise self._refusal("whiten only some of its columns")
        Z, change = (
            device.empty(len(rows), self.n_columns),
            map(device.upload, (centre, scale, basis)),
        )
        X, order = self._rows.X, device.upload(rows)
        device.launch(tables.transform_rows, device.blocks_for(Z.size), X, order, *change, Z)
        block = CudaBlock(device, self._gathered(rows, with_x=False)._replace(X=Z))
        return block if cap == np.inf else block.capped(cap)


def difference(device: Device, values: DeviceArray, others: DeviceArray) -> DeviceArray:
    """As contiguous float64, whatever their types and strides. `others` may be empty."""
    out = device.empty(len(values))
    device.launch(tables.subtract, device.blocks_for(len(values)), values, others, out)
    return out
