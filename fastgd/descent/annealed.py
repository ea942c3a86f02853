"""Mini-batch and stochastic "auto": textbook steps on well-conditioned rows.

Within each epoch the rate falls from a peak to zero, which averages the steps' noise away. An epoch
that raises the objective is undone and the peak is lowered, so the run cannot diverge.
"""

from functools import cache

import numpy as np

from fastgd.descent.coordinates import Coordinates, coordinates_for
from fastgd.descent.optimum import lowest_objective
from fastgd.descent.problem import Problem
from fastgd.descent.state import Epochs, Method, Plan, State
from fastgd.descent.stopping import allowed_excess
from fastgd.descent.textbook import cut_for_path
from fastgd.sources.base import Rule

_FIRST_EPOCH_REACH = 7  # with unit curvature, an epoch shrinks the error by e to this power


def annealed_descent(problem: Problem, plan: Plan, state: State) -> Method:
    source, frame, coordinates = problem.source, problem.frame, coordinates_for(problem)
    n, variance = source.n_rows, frame.target_spread.variance / problem.softness
    batch_size = min(plan.batch_size or n, n)
    rule = Rule(batch_size, coordinates.l2, coordinates.l1, problem.fit_intercept, problem.loss)
    # Rows have a mean squared length of one for each coordinate.
    noise = 1 if plan.sampler.sampling == "replacement" else 1 - batch_size / n
    safe_rate = 0.5 / (1 + noise * len(coordinates.l2) / batch_size)
    lowest = cache(lambda: lowest_objective(problem, plan.tol or "auto"))

    if "peak" not in state.memory:
        point = coordinates.point(state.params)
        if problem.fit_intercept:
            point[:, -1] = frame.target_spread.mean
        state.memory.update(point=point, peak=min(safe_rate, _FIRST_EPOCH_REACH * batch_size / n))
    point = np.array(state.memory["point"])
    mse = problem.mean_loss(coordinates.params(point))
    if not np.isfinite(mse).all():
        source.require_finite()
    objective = mse + problem.penalty(coordinates.params(point))
    while True:
        trial = _epoch(problem, plan, state, coordinates, rule, point)
        trial_mse = problem.mean_loss(params := coordinates.params(trial))
        trial_objective = trial_mse + problem.penalty(params)
        better = trial_objective <= objective
        gain = np.where(better, objective - trial_objective, 0)
        point, mse = np.where(better[:, None], trial, point), np.where(better, trial_mse, mse)
        objective = np.where(better, trial_objective, objective)

        allowed = allowed_excess(plan, objective, variance)
        # The yardstick costs a batch solve, unless the moments are at hand: wait for slow progress.
        judged = plan.tol is not None and (frame.exact or (gain <= 30 * allowed).all())
        excess = objective - lowest() if judged else np.inf
        close = excess <= allowed
        # On nearly noise-free data, carry on while each epoch removes most of the loss.
        plunging = (gain > excess) & (excess > np.maximum(objective / 2, 1e-14 * variance))
        done = close.all() and (state.n_epochs + 1 == plan.n_epochs or not plunging.any())
        peak = state.memory["peak"] * (1.15 if (better | close).all() else 0.5)
        state.memory.update(point=point, peak=min(peak, safe_rate))
        yield Epochs.single(coordinates.params(point), mse, done, exact=True)


def _epoch(
    problem: Problem,
    plan: Plan,
    state: State,
    coordinates: Coordinates,
    rule: Rule,
    point: np.ndarray,
) -> np.ndarray:
    size, step = rule.batch_size, 0
    n_steps = -(-problem.source.n_rows // size)
    # A low peak has little noise to lose, and a level rate favours no end of a sorted table.
    peak = state.memory["peak"]
    fall = min(1, peak * n_steps / 3)
    for table, stretch in problem.source.stretches(plan.sampler, state.n_epochs, size):
        block_rows = max(256, table.block_values // problem.source.n_columns)
        length = (
            len(stretch) if coordinates.transform.stays_sparse else -(-block_rows // size) * size
        )
        for rows in np.split(stretch, range(length, len(stretch), length)):
            count = -(-len(rows) // size)
            rates = peak * (1 - fall * np.arange(step, step + count) / n_steps)
            if len(rows) % size:  # a short last batch must not count for more than its rows
                rates[-1] *= len(rows) % size / size
            # No row may overshoot its own target. This cap, and its bias, fade with the rate.
            block = table.transformed(rows, coordinates.transform, size / (2 * rates[0]))
            rates *= problem.softness
            for piece, updates in cut_for_path(np.arange(len(rows)), size, state.path):
                (point,), _ = block.steps(point, piece[None], rates[piece[0] // size :], rule)
                if state.path is not None:
                    state.path.add(coordinates.params(point), updates)
            step += count
    return point
