"""One run of a solver on a problem: what its parts share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastgd.kernels.updates import Update
from fastgd.penalty import Penalty
from fastgd.solvers.batch import lower_bound
from fastgd.solvers.hessians import Hessians
from fastgd.solvers.problem import Problem
from fastgd.solvers.state import Path, Plan, State
from fastgd.solvers.stopping import StoppingRule


@dataclass
class Run:
    problem: Problem
    plan: Plan
    state: State
    path: Path | None = None

    def __post_init__(self) -> None:
        n, size = self.problem.source.n_rows, self.plan.batch_size
        self.hessians = Hessians(self.problem)
        self.rule = StoppingRule(self.plan.tol, self.problem, by_steps=size is not None)
        self.batch_size = min(size or n, n)
        self.n_steps = -(-n // self.batch_size)

    def update(self, penalty: Penalty, by_entry: bool = False) -> Update:
        l2, l1 = penalty.l2 if penalty.has_l2 else None, penalty.l1 if penalty.has_l1 else None
        update = Update(self.batch_size, self.problem.fit_intercept, l2, l1, by_entry=by_entry)
        if not penalty.has_bounds:
            return update
        d = self.problem.source.n_columns
        return update._replace(
            bounds=np.array([np.full(d, penalty.lower), np.full(d, penalty.upper)])
        )

    def lower_bound(self) -> np.ndarray:
        """For steps that cannot tell how far off they are, batch descent finds out once."""
        memory = self.state.memory
        if memory.lower_bound is None:
            memory.lower_bound = lower_bound(self.hessians, self.rule)
        return memory.lower_bound

    def pieces(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """The rows, cut where the path wants its next point, each with its number of updates."""
        while len(rows):
            length = self.path.updates_to_next_point * self.batch_size if self.path else len(rows)
            piece, rows = rows[:length], rows[length:]
            yield piece, -(-len(piece) // self.batch_size)
