"""One epoch of annealed steps, on rows that are whitened a piece at a time."""

import numpy as np

from fastgd.blocks.base import Block
from fastgd.solvers.coordinates import Coordinates
from fastgd.solvers.problem import Problem
from fastgd.solvers.run import Run

# Under any loss but the squared error, caps and corners are brought up to date after each piece.
_PIECES, _FEWEST_ROWS = 32, 16
_ROWS_TO_SHARE = 1024  # fewer would not repay BLAS for packing the whitening basis


def one_epoch(
    run: Run, problem: Problem, coordinates: Coordinates, params: np.ndarray, peak: float
) -> np.ndarray:
    size, n_steps, step, point = run.batch_size, run.n_steps, 0, coordinates.point(params)
    update = run.update(coordinates.penalty, by_entry=coordinates.transform.stays_sparse)
    shrinks_as_it_goes = coordinates.leaves_corners and not problem.loss.is_squared
    # A low peak has little noise to lose, and a level rate favours no end of a sorted table.
    fall = min(1, peak * n_steps / 3)
    for block, order in problem.source.epoch(run.plan.sampler, run.state.n_epochs, size):
        length = -(-_piece_rows(problem, block, coordinates) // size) * size
        for rows in np.split(order, range(length, len(order), length)):
            first, step = step, step + -(-len(rows) // size)
            rates = peak * (1 - fall * np.arange(first, step) / n_steps)
            if len(rows) % size:  # a short last batch must not count for more than its rows
                rates[-1] *= len(rows) % size / size
            white = _whitened(problem, block, rows, coordinates, point, size / (2 * rates[0]))
            for piece, n_updates in run.pieces(np.arange(len(rows))):
                own = rates[piece[0] // size :][:n_updates]
                own_rates = own / coordinates.curvature
                (end,), _ = white.steps(point, piece[None], own_rates, problem.loss, update)
                point = coordinates.stretched(point, end)
                if shrinks_as_it_goes:
                    point = coordinates.point(
                        coordinates.shrink(coordinates.params(point), 2 * own.sum())
                    )
                if run.path is not None:
                    run.path.add(coordinates.params(point), n_updates)
    return coordinates.params(point)


def _piece_rows(problem: Problem, block: Block, coordinates: Coordinates) -> int:
    n_rows = max(_ROWS_TO_SHARE, block.transform_values // block.n_columns)
    if coordinates.transform.stays_sparse:
        n_rows = block.n_rows
    if problem.loss.is_squared:
        return n_rows
    return min(n_rows, max(_FEWEST_ROWS, problem.source.n_rows // _PIECES))


def _whitened(
    problem: Problem,
    block: Block,
    rows: np.ndarray,
    coordinates: Coordinates,
    point: np.ndarray,
    cap: float,
) -> Block:
    """No row may overshoot its own target. This cap, and its bias, fade with the rate."""
    if problem.loss.is_squared:
        return block.transformed(rows, coordinates.transform, cap)
    white = block.transformed(rows, coordinates.transform, np.inf)
    steepest = problem.expansion(point, None, damping=1.0).steepest(white)
    return white.capped(cap * coordinates.curvature / steepest)
