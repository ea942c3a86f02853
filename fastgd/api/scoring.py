"""Scores of predictions: accuracy for labels, and else the share of the loss that is explained."""

from functools import partial

import numpy as np

from fastgd.blocks.base import Block
from fastgd.kernels.blas import dots, serial_blas
from fastgd.losses import Gamma, Loss, Poisson, Quantile, Tweedie
from fastgd.losses.squared import r_squared
from fastgd.solvers.problem import SQUARED, Problem
from fastgd.storage import Json
from fastgd.targets import Target

_EXACT_VALUES = 2**21  # past these, one more pass over all rows would be felt
_MOST_TARGETS = 2**20  # to gather in memory, for the constant model's loss


def has_d_squared(loss: Loss) -> bool:
    return isinstance(loss, Poisson | Gamma | Tweedie | Quantile)


def score_name(loss: Loss) -> str:
    """That of the measure which `score` returns."""
    return "accuracy" if Target(loss).takes_labels else "d2" if has_d_squared(loss) else "r2"


def likeliest(scores: np.ndarray) -> np.ndarray:
    """Each row's class, by its position."""
    return (scores[0] > 0).astype(np.intp) if len(scores) == 1 else scores.argmax(axis=0)


def hits(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A share counts as that many rows of the second class."""
    if len(scores) > 1:
        return likeliest(scores) == y
    return np.where(scores[0] > 0, y, 1 - y) * (y >= 0)


def constant_loss(loss: Loss, y: np.ndarray, weights: np.ndarray) -> float:
    """The least mean loss of one prediction for all rows."""
    with serial_blas(len(y)):
        constant = loss.best_constant(y, weights, np.zeros((1, len(y))))
    losses = loss.value_and_derivative(constant, y)[0]
    return float(dots(losses, weights) / weights.sum()) if np.ptp(y) else 0.0


def on_fitted_rows(
    problem: Problem, params: np.ndarray, mean_loss: float, has_offset: bool
) -> dict[str, Json]:
    """What `score` would return. Where that would take long, a sample of the rows tells it."""
    loss, rows, name = problem.loss, problem, score_name(problem.loss)
    if loss.is_squared:  # its blocks hold only what the offsets leave of y
        errors = mean_loss if len(params) == 1 else problem.mean_loss(params)
        value = r_squared(errors, problem.constant_loss).mean()
        return {
            "name": "r2_beyond_offset" if has_offset else name,
            "value": float(value),
            "is_estimate": False,
        }
    is_slow = problem.source.n_values > _EXACT_VALUES or problem.source.block is None
    rows, share = problem.sample if is_slow and problem.sample else (problem, 1.0)
    if name == "accuracy":
        (value,) = rows.mean_of(partial(_summed_hits, params))
    else:
        glance = min(1.0, _MOST_TARGETS / rows.source.n_rows)
        _, (y,), weights, *_ = rows.reduce("sample", glance, False).joined()
        judged, weights = (
            loss if name == "d2" else SQUARED,
            np.ones(len(y)) if weights is None else weights,
        )
        if share < 1 or judged is not loss:
            (mean_loss,) = rows.changed(loss=judged).measure(params)[0]
        value, share = r_squared(mean_loss, constant_loss(judged, y, weights)), share * glance
    return {"name": name, "value": float(value), "is_estimate": bool(share < 1)}


def _summed_hits(params: np.ndarray, block: Block) -> np.ndarray:
    scores = block.scores_at(params, None, with_offset=True)
    return np.array([block.weighted_sum(hits(scores, block.target))])
