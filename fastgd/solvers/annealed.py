"""Mini-batch and stochastic "auto": textbook steps on well-conditioned rows.

Within each epoch the rate falls from a peak to zero, which averages the steps' noise away. An epoch
that raises the objective is undone and the peak is lowered, so the run cannot diverge.
"""

from collections.abc import Iterator

import numpy as np

from fastgd.solvers.annealed_epoch import one_epoch
from fastgd.solvers.certificate import gap_at
from fastgd.solvers.coordinates import Coordinates, must_stay_sparse
from fastgd.solvers.hessians import Hessians, hard_columns
from fastgd.solvers.local_hessian import can_factor_hessian
from fastgd.solvers.problem import Problem, moved
from fastgd.solvers.run import Run
from fastgd.solvers.smoothing import NARROWING, bias_of
from fastgd.solvers.state import Estimate, by_target

_FIRST_EPOCH_DECAY = 7  # with unit curvature, an epoch shrinks the error by e to this power
_QUIET_DECAY = 0.9  # likewise, when there is only noise to remove
_STAGE_EPOCHS, _LAST_STAGE = 25, 2
_SHARED_EPOCHS = 10  # in which all classes share one whitening
_SLOW_GAIN = 30  # tolerances; while an epoch gains more, the gap is not worth a look
_EXACT_FIT = 1e-14  # of the constant model's loss
_PEAK_GROWTH, _PEAK_CUT = 1.15, 0.5
_DAMPING = 0.3  # keeps whitening from stretching the directions of rows that are far off
_SETTLED = 0.3  # of a rounded corner's bias: an expected gain at which the rounding is narrowed


def annealed(run: Run) -> Iterator[Estimate]:
    problem, state = run.problem, run.state
    best = problem.estimate_at(state.params) if state.params.any() else None
    for here in _least_squares(run) if problem.loss.is_squared else _any_loss(run):
        best, gain = here if best is None else here.or_better(best), here.decrement
        bound = -np.inf if state.memory.lower_bound is None else state.memory.lower_bound
        gap = np.fmin(best.objective - bound, np.inf if problem.loss.is_squared else best.objective)
        # On nearly noise-free data, carry on while each epoch removes most of the loss.
        most = np.maximum(best.objective / 2, _EXACT_FIT * problem.constant_loss)
        if not problem.loss.can_separate:
            gap[(gain > gap) & (gap > most) & (state.n_epochs + 1 < run.plan.n_epochs)] = np.inf
        yield best._replace(gap=gap)


def _least_squares(run: Run) -> Iterator[Estimate]:
    """Its optimum costs about a pass to find, so that is the lower bound."""
    problem, memory, coordinates, loss = run.problem, run.state.memory, None, None
    while True:
        if coordinates is None or run.state.n_epochs in (_STAGE_EPOCHS, 2 * _STAGE_EPOCHS):
            coordinates = _coordinates(run, run.hessians)
        loss, gain = _advance(run, problem, coordinates, loss)
        assert memory.iterate is not None
        params = coordinates.shrink(memory.iterate)
        here = problem.estimate_at(params, loss if params is memory.iterate else None)
        allowed = run.rule.allowed(here.objective)
        # A target that is already there must not slow the others down.
        bound = -np.inf if memory.lower_bound is None else memory.lower_bound
        _adapt_peak(run, coordinates, ((gain >= 0) | (here.objective - bound <= allowed)).all())
        if coordinates.is_white and not problem.penalty.has_corners:
            _quieten(run, coordinates, loss, gain)
        if run.plan.tol is not None and (
            coordinates.is_exact or (gain <= _SLOW_GAIN * allowed).all()
        ):
            run.lower_bound()
        yield here._replace(decrement=np.fmax(gain, 0))


def _any_loss(run: Run) -> Iterator[Estimate]:
    """Each epoch whitens by the curvature that it starts from. Corners are rounded, ever less."""
    problem, memory, loss = run.problem, run.state.memory, None
    while True:
        width = memory.width = memory.width or problem.baseline.score_scale
        stage = problem.with_loss(problem.loss.smoothed(width))
        params = _start(run) if memory.iterate is None else memory.iterate
        coordinates = _coordinates(run, Hessians(_quadratic_at(stage, params)))
        n_past = run.state.n_epochs - _SHARED_EPOCHS
        if problem.loss.n_scores > 1 and n_past >= 0 and can_factor_hessian(problem):
            coordinates.stretch_by(problem, params, _DAMPING)
            memory.peak = memory.peak if n_past else 1 / run.n_steps / 2
        loss, gain = _advance(run, stage, coordinates, loss)
        _adapt_peak(run, coordinates, (gain >= 0).all())
        assert memory.iterate is not None
        is_rounded = stage.loss is not problem.loss
        here = problem.estimate_at(memory.iterate, None if is_rounded else loss)
        bias = float(bias_of(problem, width, here, loss)[0]) if is_rounded else 0.0
        allowed, times = float(run.rule.allowed(here.objective)[0]), 1 + is_rounded
        is_slow = gain[0] <= _SLOW_GAIN * max(allowed, bias * _SETTLED)
        if is_slow and (is_rounded or (run.plan.tol is not None and _is_due(run))):
            gap, guess = gap_at(stage, memory.iterate, (allowed - bias) / times)
            if (bound := here.objective - bias - times * gap) > -np.inf:
                memory.lower_bound = np.fmax(bound, memory.lower_bound or -np.inf)
            if bias > allowed / 2 and guess <= _SETTLED * bias:
                memory.width, loss = width / min(NARROWING, 3 * bias / allowed), None
        yield here._replace(decrement=np.fmax(gain, 0))


def _quadratic_at(problem: Problem, params: np.ndarray) -> Problem:
    quadratic = problem.quadratic_at(params, _DAMPING)
    if must_stay_sparse(
        problem.source
    ):  # stored values carry the penalties, whatever their curvature
        quadratic.density = problem.density
    return quadratic


def _is_due(run: Run) -> bool:
    """A look at the gap costs a Hessian, so looks get rarer as a run goes on."""
    epoch = run.state.n_epochs
    return epoch % (1 << max(0, epoch.bit_length() - 4)) == 0 or epoch + 1 == run.plan.n_epochs


def _coordinates(run: Run, hessians: Hessians) -> Coordinates:
    """A run that is still going after a stage of epochs gets better ones, and starts afresh."""
    problem, n_epochs = run.problem, run.state.n_epochs
    stage, is_sparse = min(n_epochs // _STAGE_EPOCHS, _LAST_STAGE), must_stay_sparse(problem.source)
    hessian = hard_columns(hessians.problem) if is_sparse else hessians.nth(stage)
    if stage and n_epochs == stage * _STAGE_EPOCHS:
        is_new = not is_sparse and hessian is not hessians.nth(stage - 1)
        if is_new or (stage == 1 and problem.penalty.has_corners):
            run.state.memory.peak = None
    return Coordinates(hessian, has_stalled=stage > 0)


def _start(run: Run) -> np.ndarray:
    """The run's parameters, unless the constant model is better."""
    problem, given = run.problem, run.state.params
    if not given[:, :-1].any():
        return problem.constant_model()
    centre = problem.spread.mean if problem.fit_intercept else None
    return moved(problem.evaluate_start(moved(given, centre, 1), centre).point, centre, -1)


def _safe_rate(run: Run, coordinates: Coordinates) -> float:
    """Rows have a mean squared length of one for each coordinate."""
    share = run.batch_size / run.problem.source.n_rows
    noise = 1 if run.plan.sampler.sampling == "replacement" else 1 - share
    return 0.5 / (1 + noise * coordinates.n_used / run.batch_size)


def _adapt_peak(run: Run, coordinates: Coordinates, went_well: np.bool_) -> None:
    memory = run.state.memory
    assert memory.peak is not None
    memory.peak *= _PEAK_GROWTH if went_well else _PEAK_CUT
    memory.peak = min(memory.peak, _safe_rate(run, coordinates))


def _quieten(run: Run, coordinates: Coordinates, loss: np.ndarray, gain: np.ndarray) -> None:
    """Once all that is left is the steps' own noise, a low peak removes it far sooner."""
    memory, n_steps = run.state.memory, run.n_steps
    assert memory.peak is not None
    left = gain * np.exp(-memory.peak * n_steps)
    if (left < loss * coordinates.n_used / run.problem.source.n_rows).all():
        memory.peak = min(memory.peak, _QUIET_DECAY / n_steps)


def _advance(
    run: Run, problem: Problem, coordinates: Coordinates, loss: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Try an epoch from the iterate, whose `loss` may be known. Returns that, and the gain."""
    memory = run.state.memory
    if memory.peak is None or memory.iterate is None:
        memory.iterate, loss = coordinates.params(coordinates.point(_start(run))), None
        share = run.batch_size / problem.source.n_rows
        memory.peak = min(_safe_rate(run, coordinates), _FIRST_EPOCH_DECAY * share)
    if loss is None:
        problem.require_finite(loss := problem.mean_loss(memory.iterate))
    trial = one_epoch(run, problem, coordinates, memory.iterate, memory.peak)
    if problem.loss.is_squared or not problem.penalty.has_corners:
        trial_loss = problem.mean_loss(trial)
    else:
        trial, trial_loss = coordinates.snapped(problem, trial)
    penalty_of = (
        coordinates.stepped_penalty.value if problem.loss.is_squared else problem.penalty_of
    )
    gain = loss + penalty_of(memory.iterate) - (trial_loss + penalty_of(trial))
    memory.iterate, loss = by_target(gain >= 0, (trial, trial_loss), (memory.iterate, loss))
    return loss, gain
