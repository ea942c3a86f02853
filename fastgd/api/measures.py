"""How good predictions are, added up a chunk at a time, in memory that does not grow with rows."""

import numpy as np

from fastgd.api.scoring import constant_loss, has_d_squared, hits
from fastgd.blocks.moments import Spread
from fastgd.kernels.blas import dots
from fastgd.losses import Quantile
from fastgd.losses.squared import r_squared
from fastgd.targets import Target

MOST_BINS = 2**20  # of all histograms together


class Histogram:
    """Sums for each distinct value. With too many, those alike in their first bits share a bin."""

    def __init__(self, most_bins: int, n_sums: int) -> None:
        self._most_bins, self._dropped_bits = most_bins, 0
        self._keys, self._sums = [np.empty(0, np.int64)], [np.empty((n_sums, 0))]

    def add(self, values: np.ndarray, sums: np.ndarray) -> None:
        bits = (values + 0.0).view(np.int64)  # which, as whole numbers, have the floats' order
        self._keys.append(
            np.where(bits < 0, bits ^ np.int64(2**63 - 1), bits) >> self._dropped_bits
        )
        self._sums.append(sums)
        if sum(map(len, self._keys)) > 2 * self._most_bins:
            self.bins()

    def bins(self) -> np.ndarray:
        """A row for each kind of sum, in the order of the values."""
        keys = np.concatenate(self._keys)
        keys = keys[order := keys.argsort()]
        while (
            len(starts := np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))) > self._most_bins
        ):
            keys, self._dropped_bits = keys >> 1, self._dropped_bits + 1
        sums = np.add.reduceat(np.hstack(self._sums)[:, order], starts, axis=1)
        self._keys, self._sums = [keys[starts]], [sums]
        return sums


class Measures:
    """Call `add` with scores and targets as blocks hold them. A class of −1 was never fitted."""

    def __init__(self, target: Target, n_targets: int, with_auc: bool) -> None:
        self.target, self._loss, self._with_auc = target, target.loss, with_auc
        self._n_classes = n_classes = 0 if target.classes is None else len(target.classes)
        self.n_rows = self.n_left_out = self.n_unknown = 0
        self._weight, self._sums = 0.0, np.zeros((3, n_targets))
        count = 1 if n_classes < 3 else n_classes
        self._histograms = [Histogram(MOST_BINS // count, 2) for _ in range(count)]
        self._spread: Spread | None = None

    def add(
        self, scores: np.ndarray, Y: np.ndarray, weights: np.ndarray | None, n_left_out: int
    ) -> None:
        self.n_rows, self.n_left_out = self.n_rows + Y.shape[1], self.n_left_out + n_left_out
        if weights is None:
            weights = np.ones(Y.shape[1])
        elif not weights.all():
            scores, Y, weights = scores[:, weights > 0], Y[:, weights > 0], weights[weights > 0]
        if len(weights):
            self._weight += weights.sum()
            (self._add_classes if self._n_classes else self._add_amounts)(scores, Y, weights)

    def _add_classes(self, scores: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> None:
        y = Y[0]
        self._sums[1] += (hits(scores, y) * weights).sum()
        if not self._with_auc:
            return
        is_known, losses = y >= 0, self._loss.value_and_derivative(scores, y.clip(0))[0]
        self.n_unknown += len(y) - int(is_known.sum())
        self._sums[0] += (losses * weights).sum() if is_known.all() else np.inf
        if self._n_classes == 2:
            ranks, shares = scores, [y * is_known]
        else:
            ranks, shares = self._loss.predict(scores), [y == c for c in range(self._n_classes)]
        for histogram, own, share in zip(self._histograms, ranks, shares, strict=True):
            histogram.add(own, np.array([1 - share, share]) * weights)

    def _add_amounts(self, scores: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> None:
        errors = self._loss.predict(scores) - Y
        terms = self._loss.value_and_derivative(scores, Y)[0], errors * errors, np.abs(errors)
        self._sums += [dots(each, weights) for each in terms]
        gaps = Y - Y[:, :1]
        mean = dots(gaps, weights) / (total := weights.sum())
        own = Spread(total, Y[:, 0] + mean, dots((gaps - mean[:, None]) ** 2, weights) / total)
        self._spread = own if self._spread is None else self._spread + own
        if has_d_squared(self._loss):
            self._histograms[0].add(Y[0], np.array([weights, weights * Y[0]]))

    def results(self) -> dict[str, float]:
        if not self._weight:
            raise ValueError("there are no rows to score, or every weight is zero")
        loss, second, third = self._sums / self._weight
        if self._n_classes:
            ranked = self._histograms if self._with_auc else ()
            areas = [area for each in ranked if (area := _area(*each.bins())) >= 0]
            auc = float(np.mean(areas)) if areas else np.nan
            return {"log_loss": float(loss[0]), "accuracy": float(second[0]), "auc": auc}
        if has_d_squared(self._loss):
            weights, sums = self._histograms[0].bins()
            name = "pinball_loss" if isinstance(self._loss, Quantile) else "deviance"
            constant = constant_loss(self._loss, sums / weights, weights)
            return {name: float(loss[0]), "d2": r_squared(loss[0], constant)}
        assert self._spread is not None
        r2 = np.array([*map(r_squared, second, self._spread.variance, strict=True)])
        return {
            "rmse": float(np.sqrt(second).mean()),
            "mae": float(third.mean()),
            "r2": float(r2.mean()),
        }


def _area(others: np.ndarray, own: np.ndarray) -> float:
    """The chance that a row of the class ranks above one of the others. NaN if either is absent."""
    pairs = own.sum() * others.sum()
    return float(dots(own, others.cumsum() - others / 2) / pairs) if pairs else np.nan
