"""Mini-batch and stochastic "auto": textbook steps on well-conditioned rows.

Within each epoch the rate falls from a peak to zero, which averages the steps' noise away. An epoch
that raises the objective is undone and the peak is lowered, so the run cannot diverge.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from fastgd.solvers.coordinates import Coordinates, must_stay_sparse
from fastgd.solvers.hessians import hard_columns
from fastgd.solvers.run import Run
from fastgd.solvers.state import Estimate, by_target

_FIRST_EPOCH_DECAY = 7  # with unit curvature, an epoch shrinks the error by e to this power
_STAGE_EPOCHS, _LAST_STAGE = 25, 2
_SLOW_GAIN = 30  # tolerances; while an epoch gains more, a lower bound is not worth a solve
_EXACT_FIT = 1e-14  # of the constant model's loss
_PEAK_GROWTH, _PEAK_CUT = 1.15, 0.5


def annealed(run: Run) -> Iterator[Estimate]:
    """A run that is still going after a stage of epochs moves on to better coordinates."""
    problem, state = run.problem, run.state
    sparse = hard_columns(problem) if must_stay_sparse(problem.source) else None
    best = problem.estimate_at(state.params) if state.params.any() else None
    for stage in range(min(state.n_epochs // _STAGE_EPOCHS, _LAST_STAGE), _LAST_STAGE + 1):
        hessian, last = (sparse or run.hessians.nth(max(i, 0)) for i in (stage, stage - 1))
        is_new = hessian is not last or (stage == 1 and problem.penalty.has_l1)
        if is_new and state.n_epochs == stage * _STAGE_EPOCHS:
            state.memory.peak = None
        n_left = None if stage == _LAST_STAGE else (stage + 1) * _STAGE_EPOCHS - state.n_epochs
        for here in islice(_epochs(run, Coordinates(hessian, has_stalled=stage > 0)), n_left):
            best, gain = here if best is None else here.or_better(best), here.decrement
            is_slow = (gain <= _SLOW_GAIN * run.rule.allowed(best.objective)).all()
            gap = best.objective + np.inf
            if run.plan.tol is not None and (is_slow or hessian.share == 1):
                gap = best.objective - run.lower_bound()
            # On nearly noise-free data, carry on while each epoch removes most of the loss.
            most = np.maximum(best.objective / 2, _EXACT_FIT * problem.constant_loss)
            gap[(gain > gap) & (gap > most) & (state.n_epochs + 1 < run.plan.n_epochs)] = np.inf
            yield best._replace(gap=gap)


def _epochs(run: Run, coordinates: Coordinates) -> Iterator[Estimate]:
    """Each with what it gained as its decrement."""
    problem, memory, start = run.problem, run.state.memory, run.state.params
    share, penalty = run.batch_size / problem.source.n_rows, coordinates.stepped_penalty
    # Rows have a mean squared length of one for each coordinate.
    noise = 1 if run.plan.sampler.sampling == "replacement" else 1 - share
    safe_rate = 0.5 / (1 + noise * coordinates.n_used / run.batch_size)
    if memory.peak is None or memory.iterate is None:
        has_coef = start[:, :-1].any()
        start = problem.evaluate_start(start, None).point if has_coef else problem.constant_model()
        memory.iterate = coordinates.params(coordinates.point(start))
        memory.peak = min(safe_rate, _FIRST_EPOCH_DECAY * share)
    loss = problem.mean_loss(memory.iterate)
    problem.require_finite(loss)
    while True:
        trial = _epoch(run, coordinates, memory.iterate, memory.peak)
        trial_loss = problem.mean_loss(trial)
        gain = loss + penalty.value(memory.iterate) - (trial_loss + penalty.value(trial))
        memory.iterate, loss = by_target(gain >= 0, (trial, trial_loss), (memory.iterate, loss))
        params = coordinates.shrink(memory.iterate)
        here = problem.estimate_at(params, loss if params is memory.iterate else None)
        # A target that is already there must not slow the others down.
        bound = -np.inf if memory.lower_bound is None else memory.lower_bound
        is_fine = (gain >= 0) | (here.objective - bound <= run.rule.allowed(here.objective))
        memory.peak = min(memory.peak * (_PEAK_GROWTH if is_fine.all() else _PEAK_CUT), safe_rate)
        yield here._replace(decrement=np.fmax(gain, 0))


def _epoch(run: Run, coordinates: Coordinates, params: np.ndarray, peak: float) -> np.ndarray:
    problem, size, n_steps, step = run.problem, run.batch_size, run.n_steps, 0
    point, update = coordinates.point(params), run.update(coordinates.penalty)
    # A low peak has little noise to lose, and a level rate favours no end of a sorted table.
    fall = min(1, peak * n_steps / 3)
    for block, order in problem.source.epoch(run.plan.sampler, run.state.n_epochs, size):
        n_rows = max(256, block.transform_values // block.n_columns)
        length = len(order) if coordinates.transform.stays_sparse else -(-n_rows // size) * size
        for rows in np.split(order, range(length, len(order), length)):
            first, step = step, step + -(-len(rows) // size)
            rates = peak * (1 - fall * np.arange(first, step) / n_steps)
            if len(rows) % size:  # a short last batch must not count for more than its rows
                rates[-1] *= len(rows) % size / size
            # No row may overshoot its own target. This cap, and its bias, fade with the rate.
            white = block.transformed(rows, coordinates.transform, size / (2 * rates[0]))
            for piece, n_updates in run.pieces(np.arange(len(rows))):
                own_rates = rates[piece[0] // size :] / problem.curvature
                (point,), _ = white.steps(point, piece[None], own_rates, problem.loss, update)
                if run.path is not None:
                    run.path.add(coordinates.params(point), n_updates)
    return coordinates.params(point)
