"""Each loss as the textbooks write it."""

import numpy as np

from fastgd.losses import Gamma, Huber, Logistic, Loss, Poisson, Quantile, Softmax, Squared, Tweedie


def summed_loss_and_slopes(
    loss: Loss, scores: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> tuple[float, np.ndarray]:
    """The rows' summed loss, and its derivative by each score. It may write over the scores."""
    if isinstance(loss, Squared):  # in place, so that it is a fair rival
        scores -= y
        slopes = scores if weights is None else (scores.T * weights).T
        total = float(np.vdot(slopes, scores))
        slopes *= 2
        return total, slopes
    values, slopes = _by_row(loss, scores, y)
    if weights is None:
        return float(values.sum()), slopes
    return float(values @ weights), (slopes.T * weights).T


def _by_row(loss: Loss, score: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.special import expit, log_softmax, xlogy

    match loss:
        case Logistic():
            return np.logaddexp(0, score) - y * score, expit(score) - y
        case Softmax(n_classes):
            logs, is_own = log_softmax(score, axis=1), y[:, None] == np.arange(n_classes)
            return -logs[is_own], np.exp(logs) - is_own
        case Poisson():
            mean = np.exp(score)
            return 2 * (xlogy(y, y) - y * score - y + mean), 2 * (mean - y)
        case Gamma():
            ratio = y * np.exp(-score)
            return 2 * (score - np.log(y) + ratio - 1), 2 * (1 - ratio)
        case Tweedie(p):
            mean = np.exp(score)
            half = y ** (2 - p) / ((1 - p) * (2 - p)) - y * mean ** (1 - p) / (1 - p)
            return 2 * (half + mean ** (2 - p) / (2 - p)), 2 * mean ** (1 - p) * (mean - y)
        case Quantile(q):
            error = y - score
            return np.maximum(q * error, (q - 1) * error), 0.5 - q - np.sign(error) / 2
        case Huber(delta, 0.0, 1.0):
            size = np.abs(score - y)
            values = np.where(size <= delta, size**2, 2 * delta * size - delta**2)
            return values, 2 * np.clip(score - y, -delta, delta)
    return loss.value_and_derivative(score, y)
