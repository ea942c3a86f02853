"""The classifiers' labels, and their weights."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from fastgd.api import options
from fastgd.arrays import Data, Matrix
from fastgd.estimators.base import LinearEstimator
from fastgd.estimators.checks import checked_column
from fastgd.targets import Target, as_labels, labels_in

_FEW_LABELS = 16  # which are quicker to look up one by one


def checked_labels(model: BaseEstimator, X: Matrix, y: Data) -> np.ndarray:
    y = checked_column(model, X, y)
    if y.dtype.kind not in "iubfU":
        as_labels(y, len(y))
        if not isinstance(y[0], str):
            check_classification_targets(y)
    return y


def classes_of(y: np.ndarray) -> np.ndarray:
    """Sorted, and of y's own type."""
    labels = labels_in(as_labels(y, len(y)))
    if any(isinstance(label, float) and not label.is_integer() for label in labels):
        check_classification_targets(y)
    Target().with_labels(labels)  # which refuses too few or too many
    return np.array(sorted(labels), y.dtype)


def positions(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    if len(y) <= _FEW_LABELS and set(labels := y.tolist()).issubset(known := classes.tolist()):
        return np.array([known.index(label) for label in labels])
    codes, is_known = Target(classes=classes).positions(y)
    if not is_known.all():
        raise ValueError(
            f"y has the label {y[~is_known][:1].tolist()[0]!r}, which is not in classes"
        )
    return codes.astype(np.intp)


def class_weights(given: Data, classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A class with no rows yet is balanced as if it had one."""
    if isinstance(given, dict):
        for weight in given.values():
            options.amount("each class_weight", weight)
        return compute_class_weight(given, classes=classes, y=classes)
    if options.one_of("class_weight", given, ("balanced", None)) is None:
        return np.ones(len(classes))
    return counts.sum() / len(counts) / np.where(counts > 0, counts, 1)


class LinearClassifier(ClassifierMixin, LinearEstimator):
    classes_: np.ndarray

    def decision_function(self, X: Data) -> np.ndarray:
        """A score for each row and class. With two classes there is one, for the second."""
        scores = self._scores(X)
        return scores[0] if len(scores) == 1 else scores.T

    def predict(self, X: Data) -> np.ndarray:
        """The class with the highest score."""
        scores = self._scores(X)
        return self.classes_[
            (scores[0] > 0).view(np.int8) if len(scores) == 1 else scores.argmax(0)
        ]
