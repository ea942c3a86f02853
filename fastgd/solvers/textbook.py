"""The textbook update, at a rate that the user chose."""

import numpy as np

from fastgd.kernels.elementwise import soft_threshold
from fastgd.kernels.quadratic import moment_steps
from fastgd.kernels.updates import by_column
from fastgd.schedules import LearningRate, rates_for
from fastgd.solvers.hessians import can_factor
from fastgd.solvers.run import Run
from fastgd.solvers.state import Epochs, Solver
from fastgd.sources.sampling import Sampler

_CALL_VALUES = 2**16  # in a table this small, Python's share of an epoch would show
_PLATEAU_EPOCHS = 20
_MOMENTS_FLOOR = 1e-5  # of y's variance; below it, the moments' rounding would show in the loss


class Textbook:
    """The same updates, by whichever route is cheapest. The last is returned, not the best."""

    def __init__(self, run: Run, rate: LearningRate) -> None:
        self._run, self._problem, self._state, self._rate = run, run.problem, run.state, rate
        self._update, self._is_batch = run.update(run.problem.penalty), run.plan.batch_size is None

    def epochs(self) -> Solver:
        source, plan = self._problem.source, self._run.plan
        pays = plan.n_epochs > 4 + 2 * source.moments_cost and source.n_rows > 2 * source.n_columns
        if self._is_batch and pays and self._problem.loss.is_squared and can_factor(source):
            yield from self._on_moments()
        is_small = source.block is not None and source.n_values <= _CALL_VALUES
        if is_small and (self._is_batch or self._run.path is None):
            yield from self._many_a_call()
        yield from self._by_gradients() if self._is_batch else self._by_steps()

    def _next_epochs(self, values_per_epoch: int) -> range:
        """The epochs for one compiled call. A run that may stop must not go far past its end."""
        plan, done = self._run.plan, self._state.n_epochs
        count = 1 if plan.watched else max(1, _CALL_VALUES // values_per_epoch)
        if plan.tol is not None:
            count = min(count, 8 + 3 * done)
        return range(done, min(done + count, plan.n_epochs))

    def _on_moments(self) -> Solver:
        problem, state, moments = self._problem, self._state, self._problem.moments()
        d, arrays = moments.n_columns, (moments.mean, moments.variance, moments.covariance)
        penalty = by_column(self._update, d)
        while True:
            epochs = self._next_epochs(state.params.size * (1 + d // 64))
            rates = rates_for(self._rate, epochs.start, len(epochs))
            trail = np.empty((len(state.params), len(epochs), d + 2))
            for k, params in enumerate(state.params.copy()):
                moment_steps(arrays, d + k, rates, penalty, problem.fit_intercept, params, trail[k])
            trail = trail.swapaxes(0, 1)
            is_too_low = (trail[:, :, -1] < _MOMENTS_FLOOR * moments.variance[d:]).any(axis=1)
            count = is_too_low.argmax() if is_too_low.any() else len(trail)
            if count:
                yield Epochs(trail[:count, :, :-1], trail[:count, :, -1])
            if count < len(trail):
                return

    def _many_a_call(self) -> Solver:
        run, state, block = self._run, self._state, self._problem.source.block
        assert block is not None
        n, sampler = block.n_rows, Sampler("cyclic", 0) if self._is_batch else run.plan.sampler
        while True:
            epochs = self._next_epochs(n + state.params.size)
            rates = rates_for(self._rate, epochs.start * run.n_steps, len(epochs) * run.n_steps)
            order = sampler.rows(n, epochs, range(n))
            trail, losses = block.steps(state.params, order, rates, run.problem.loss, self._update)
            yield Epochs(trail, losses / n)

    def _by_gradients(self) -> Solver:
        problem, state = self._problem, self._state
        while True:
            loss, gradient = problem.loss_and_gradient(state.params)
            (rate,) = rates_for(self._rate, state.n_epochs, 1)
            params = state.params - rate * problem.with_l2(state.params, gradient, 2)
            if problem.penalty.has_l1:
                params[:, :-1] = soft_threshold(params[:, :-1], rate * problem.penalty.l1)
            yield Epochs(problem.penalty.within_bounds(params)[None], loss[None])

    def _by_steps(self) -> Solver:
        run, state, source, loss = self._run, self._state, self._problem.source, self._problem.loss
        while True:
            params, total = state.params, np.zeros(source.n_targets)
            step = state.n_epochs * run.n_steps
            for block, order in source.epoch(run.plan.sampler, state.n_epochs, run.batch_size):
                for rows, count in run.pieces(order):
                    rates = rates_for(self._rate, step, count)
                    (params,), (sums,) = block.steps(params, rows[None], rates, loss, self._update)
                    total, step = total + sums, step + count
                    if run.path is not None:
                        run.path.add(params, count)
                if not np.isfinite(total).all():
                    break
            yield Epochs(params[None], total[None] / source.n_rows)

    def with_gaps(self) -> Solver:
        """Slow progress is not convergence. It is only the cue to compare with the true minimum."""
        run, state, memory = self._run, self._state, self._state.memory
        penalty_of, is_noisy = (
            run.problem.penalty_of,
            not self._is_batch and not callable(self._rate),
        )
        for params, losses, _ in self.epochs():
            last = losses[0] + np.inf if memory.last_losses is None else memory.last_losses
            gains, memory.last_losses = np.vstack([last, losses[:-1]]) - losses, losses[-1]
            allowed = run.rule.allowed(losses + penalty_of(params))
            is_slow = ((gains <= allowed) & np.isfinite(losses)).all(axis=1)
            if is_slow.any() and self._is_batch:
                # A batch epoch's loss is exactly that of the parameters it started from.
                starts = np.concatenate([state.params[None], params[:-1]])
                is_slow &= (losses + penalty_of(starts) - run.lower_bound() <= allowed).all(1)
            for i in np.flatnonzero(is_slow).tolist():
                here, epoch = run.problem.estimate_at(params[i]), state.n_epochs + i
                here = here._replace(gap=here.objective - run.lower_bound())
                excess = float(np.max(here.gap / allowed[i]))
                if memory.least_excess is None or excess < memory.least_excess:
                    memory.least_excess, memory.least_epoch = excess, epoch
                is_plateau = is_noisy and epoch > 2 * memory.least_epoch + _PLATEAU_EPOCHS
                if run.rule.is_met(here) or is_plateau:
                    yield Epochs(params[: i + 1], losses[: i + 1], here)
                    return
            yield Epochs(params, losses)
