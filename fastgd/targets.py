"""From the y that a user gives to the numbers that a loss takes: labels, and checks of range."""

from collections.abc import Collection
from dataclasses import dataclass
from numbers import Real

import numpy as np

from fastgd.arrays import NO_TARGET, Data, as_floats, as_targets, is_sparse, require_finite, to_host
from fastgd.errors import RowError
from fastgd.losses import Logistic, Loss, Softmax, Squared

MAX_CLASSES = 1000
_GLANCE = 256  # rows that show nearly all labels, so that a million need not be sorted

Label = bool | int | float | str


@dataclass(frozen=True, eq=False)
class Target:
    """A loss and, once they are known, its sorted classes. Shares have the classes 0 and 1."""

    loss: Loss = Squared()  # noqa: RUF009  (it is frozen)
    classes: np.ndarray | None = None
    trusts_shares: bool = False
    """Whether to leave their range unchecked. One outside it makes the loss NaN."""

    @property
    def takes_labels(self) -> bool:
        return isinstance(self.loss, Logistic | Softmax)

    @property
    def needs_classes(self) -> bool:
        return self.takes_labels and self.classes is None

    @property
    def takes_shares(self) -> bool:
        return (
            self.classes is not None and len(self.classes) == 2 and self.classes.tolist() == [0, 1]
        )

    def positions(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.classes is not None
        return _positions(labels, self.classes)

    def with_labels(self, labels: Collection[Label]) -> Target:
        """Given all that `labels_in` found."""
        if any(map(_is_fraction, labels)):
            return Target(Logistic(), np.arange(2))
        if len(labels) > MAX_CLASSES:
            raise ValueError(
                f"y has more than {MAX_CLASSES:,} different labels, which is the limit. "
                "If they are amounts or counts, choose another loss"
            )
        if len(labels) < 2:
            raise ValueError(
                f"y has only one class, {next(iter(labels))!r}: a classifier needs two"
            )
        classes = np.array(sorted(labels))
        return Target(Logistic() if len(classes) == 2 else Softmax(len(classes)), classes)

    def of(self, y: Data, n_rows: int) -> tuple[Target, Data]:
        """With the classes of y, if it needs any; and y, in a form that is quick to read."""
        if not self.needs_classes:
            return self, y
        labels = as_labels(y, n_rows)
        return self.with_labels(labels_in(labels)), labels

    def read(self, y: Data, offset: Data, n_rows: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The targets and the offsets, as blocks hold them."""
        if self.takes_labels:
            Y = self.encode(as_labels(y, n_rows))[None]
        else:
            Y = as_targets(y, n_rows)
            if not self.loss.is_squared:
                if len(Y) > 1:
                    raise ValueError("only the squared loss can fit several targets at once")
                self.encode(Y[0])
        if offset is None:
            return Y, None
        offsets = as_offsets(offset, n_rows, self.loss.n_scores, len(Y))
        return (Y - offsets, None) if self.loss.is_squared else (Y, offsets)

    def to_judge(self, y: Data, scores: np.ndarray) -> np.ndarray:
        """As blocks hold them, beside a model's scores. A label that was never fitted is −1."""
        if not (n_rows := scores.shape[1]):
            return scores
        if self.classes is None:
            Y = as_targets(y, n_rows).astype(np.float64, copy=False)
            if len(Y) != len(scores):
                raise ValueError(f"y has {len(Y)} target(s) but the model has {len(scores)}")
            require_finite(Y[0] if len(Y) == 1 else Y.T, "y")
            return Y if self.loss.is_squared else self.encode(Y[0])[None]
        if (labels := as_labels(y, n_rows)).dtype.kind == "f":
            require_finite(labels, "y")
            if self.takes_shares and (labels % 1).any():
                return self.encode(labels)[None]
        codes, is_known = self.positions(labels)
        if not is_known.any():  # such as text for numbers, which no accuracy would make plain
            self.encode(labels)
        return np.where(is_known, codes, -1.0)[None]

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Each label's position among the classes, or the numbers themselves once checked."""
        classes = self.classes
        if classes is None or (y.dtype.kind == "f" and self.takes_shares):
            if not self.trusts_shares and not self.loss.allows(np.array([y.min(), y.max()])).all():
                require_finite(y, "y")
                _refuse(y, self.loss.allows(y), f"but it must be {self.loss.domain}")
            return y
        codes, is_known = _positions(y, classes)
        if not is_known.all():
            _refuse(y, is_known, "which is not one of the fitted classes")
        return codes.astype(np.float64)


def _refuse(y: np.ndarray, is_good: np.ndarray, complaint: str) -> None:
    row = int(is_good.argmin())
    raise RowError(row, f"y is {y[row : row + 1].tolist()[0]!r} at", f", {complaint}")


def _is_fraction(label: Label) -> bool:
    return isinstance(label, float) and not label.is_integer()


def _is_text(labels: np.ndarray) -> bool:
    return isinstance(labels[0], str)


def _positions(y: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each label's among the classes, and whether it is there at all."""
    if _is_text(y) != _is_text(classes):
        return np.zeros(len(y)), np.zeros(len(y), bool)
    if len(classes) <= 2:
        is_last = y == classes[-1]
        return is_last, is_last | (y == classes[0])
    codes = np.searchsorted(classes[:-1].astype(object) if y.dtype == object else classes[:-1], y)
    return codes, classes[codes] == y


def as_labels(y: Data, n_rows: int) -> np.ndarray:
    """One number, boolean or string for each row."""
    if y is None:
        raise ValueError(NO_TARGET)
    if is_sparse(y) or isinstance(y, str | np.ma.MaskedArray):
        y = as_floats(y, "y")
    labels = np.asarray(to_host(y))
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"X has {n_rows} rows, each needing one label, but y has shape {labels.shape}"
        )
    labels = labels.ravel()
    if labels.dtype.kind in "fiubU":
        return as_floats(labels, "y") if labels.dtype.kind == "f" else labels
    values = labels.astype(str).tolist() if labels.dtype.kind in "SM" else labels.tolist()
    kinds = set(map(type, values))
    if all(issubclass(kind, str) for kind in kinds):
        return labels if labels.dtype == object else np.array(values, object)
    if all(issubclass(kind, Real | np.bool_) for kind in kinds):
        return np.array(values)
    wanted = str if any(issubclass(kind, str) for kind in kinds) else Real
    is_good = np.array([isinstance(value, wanted) for value in values])
    _refuse(labels, is_good, "but labels must be all text or all numbers, with none missing")
    raise AssertionError


def labels_in(y: np.ndarray) -> set[Label]:
    """Up to one more than is allowed. For shares, it is one fraction and the extremes."""
    labels: set[Label] = set()
    rest, glance = y, _GLANCE
    while len(rest) and len(labels) <= MAX_CLASSES:
        seen, glance = np.unique(rest[:: 1 + len(rest) // glance]), 16 * glance
        if seen.dtype.kind == "f":
            if not np.isfinite(seen).all():
                require_finite(y, "y")
            if len(fractions := seen[seen % 1 != 0]):
                require_finite(y, "y")
                return {float(each) for each in (y.min(), fractions[0], y.max())}
        labels.update(seen.tolist())
        is_known = _positions(rest, seen)[1]
        rest = rest[:0] if is_known.all() else rest[~is_known]
    return labels


def as_offsets(offset: Data, n_rows: int, n_scores: int, n_targets: int = 1) -> np.ndarray:
    """A row of float64 for each score."""
    values = as_floats(offset, "offset").astype(np.float64, copy=False)
    values = np.full(n_rows, values) if values.ndim == 0 else values
    is_shared = values.shape in ((n_rows,), (n_rows, 1))
    if is_shared and n_scores > 1:
        raise ValueError(
            f"offset needs a column for each of the {n_scores} classes, as one that they all "
            "share has no effect"
        )
    if not is_shared and values.shape != (n_rows, n_scores * n_targets):
        wanted = (n_rows,) if n_scores * n_targets == 1 else (n_rows, n_scores * n_targets)
        raise ValueError(f"offset has shape {values.shape}, but X and y call for {wanted}")
    require_finite(values, "offset")
    return np.ascontiguousarray(values.reshape(n_rows, -1).T)
