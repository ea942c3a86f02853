"""Scores of predictions: accuracy for labels, and else the share of the loss that is explained."""

import numpy as np

from fastgd.arrays import Data, as_targets, as_weights, require_finite
from fastgd.losses import Gamma, Loss, Poisson, Quantile, Tweedie
from fastgd.losses.squared import r_squared
from fastgd.targets import Target, as_labels


def accuracy(target: Target, scores: np.ndarray, y: Data, sample_weight: Data) -> float:
    """A share counts as that many rows of the second class. A label never seen is a miss."""
    labels = as_labels(y, scores.shape[1])
    chosen = likeliest(scores)
    if labels.dtype.kind == "f":
        require_finite(labels, "y")
    if labels.dtype.kind == "f" and target.takes_shares and (labels % 1).any():
        shares = target.encode(labels)
        hits = np.where(chosen, shares, 1 - shares)
    else:
        codes, is_known = target.positions(labels)
        if not is_known.any():  # such as text for numbers, which no accuracy would make plain
            target.encode(labels)
        hits = is_known & (codes == chosen)
    return float(np.average(hits, weights=as_weights(sample_weight, len(labels))))


def likeliest(scores: np.ndarray) -> np.ndarray:
    """Each row's class, by its position."""
    return (scores[0] > 0).astype(np.intp) if len(scores) == 1 else scores.argmax(axis=0)


def explained(loss: Loss, scores: np.ndarray, y: Data, sample_weight: Data) -> float:
    """D² for a deviance or a quantile, and else R², averaged over targets."""
    Y = as_targets(y, scores.shape[1])
    if len(Y) != len(scores):
        raise ValueError(f"y has {len(Y)} target(s) but the model has {len(scores)}")
    require_finite(Y[0] if len(Y) == 1 else Y.T, "y")
    weights = as_weights(sample_weight, Y.shape[1])
    if isinstance(loss, Poisson | Gamma | Tweedie | Quantile):
        y = Target(loss).encode(Y[0].astype(np.float64))
        weights = np.ones(len(y)) if weights is None else weights
        constant = loss.best_constant(y, weights, np.zeros((1, len(y))))
        ours, theirs = (loss.value_and_derivative(s, y)[0] @ weights for s in (scores[0], constant))
        return float(r_squared(ours, theirs if np.ptp(y) else 0.0))
    gaps = np.subtract(Y, Y[:, :1], dtype=np.float64)
    gaps -= np.average(gaps, 1, weights)[:, None]
    mse = np.average((Y - scores) ** 2, 1, weights)
    return float(np.mean(r_squared(mse, np.average(gaps**2, 1, weights))))
