"""Scores of predictions: accuracy for labels, and else the share of the loss that is explained."""

from functools import partial

import numpy as np

from fastgd.blocks.base import Block
from fastgd.kernels.blas import dots, serial_blas
from fastgd.losses import Gamma, Loss, Poisson, Quantile, Tweedie
from fastgd.losses.squared import r_squared
from fastgd.solvers.glances import BASELINE_ROWS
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
    return np.abs(y - (scores[0] <= 0)) * (y >= 0)


def constant_loss(loss: Loss, y: np.ndarray, weights: np.ndarray) -> float:
    """The least mean loss of one prediction for all rows."""
    with serial_blas(len(y)):
        constant = loss.best_constant(y, weights, np.zeros((1, len(y))))
    losses = loss.value_and_derivative(constant, y)[0]
    return float(dots(losses, weights) / weights.sum()) if np.ptp(y) else 0.0


def on_fitted_rows(
    problem: Problem, params: np.ndarray, losses: np.ndarray, has_offset: bool
) -> dict[str, Json]:
    """What `score` would return. Where that would take long, a sample of the rows tells it."""
    if problem.loss.is_squared:  # its blocks hold only what the offsets leave of y
        shares = map(r_squared, losses.tolist(), problem.constant_loss.tolist(), strict=True)
        name, value, share = "r2" + "_beyond_offset" * has_offset, sum(shares) / len(losses), 1.0
    else:
        is_slow = problem.source.n_values > _EXACT_VALUES or problem.source.block is None
        rows, share = problem.sample if is_slow and problem.sample else (problem, 1.0)
        if (name := score_name(problem.loss)) == "accuracy":
            (value,) = rows.mean_of(partial(_summed_hits, params))
        else:
            judged = rows if name == "d2" else rows.changed(loss=SQUARED)
            if share < 1 or judged is not rows:
                losses = judged.measure(params)[0]
            value = r_squared(losses[0], _least_constant_loss(judged, has_offset))
            share *= min(1, _MOST_TARGETS / rows.source.n_rows)
    return {"name": name, "value": float(value), "is_estimate": bool(share < 1)}


def _least_constant_loss(rows: Problem, has_offset: bool) -> float:
    n = rows.source.n_rows
    if rows.loss.has_link and n <= BASELINE_ROWS and not has_offset:
        return rows.baseline.loss if rows.baseline.loss > rows.rounding else 0.0
    _, (y,), weights, *_ = rows.reduce("sample", min(1.0, _MOST_TARGETS / n), False).joined()
    return constant_loss(rows.loss, y, np.ones(len(y)) if weights is None else weights)


def _summed_hits(params: np.ndarray, block: Block) -> np.ndarray:
    scores = block.scores_at(params, None, with_offset=True)
    return np.array([block.weighted_sum(hits(scores, block.target))])
