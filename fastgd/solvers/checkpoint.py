"""Saving a long run as it goes, so that it can be resumed.

A checkpoint holds the state after the last epoch, the passes that led to the first epoch, and those
made since the last.
"""

import json
import os
import time
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np

from fastgd import storage
from fastgd.solvers.state import State
from fastgd.sources.journal import Journal, Pass
from fastgd.storage import Json
from fastgd.tables.columns import Missing

_LEAST_SECONDS_APART = 1.0
_MOST_TIME_SAVING = 0.05
_LONG_PAUSE = 4.0  # seconds


@dataclass
class Saved:
    """`job` is whatever a resumed run must share with this one."""

    job: dict[str, Json]
    passes: dict[str, Pass] = field(default_factory=dict)
    state: State | None = None
    kept: dict[str, Missing] = field(default_factory=dict)
    """Options of `scan` that the run began with, and keeps whatever is passed now."""


def _from_version_1(old: Json) -> Json:
    """It had a section for each opening pass and one for the state, and square covariances.

    It left out every row that had a gap.
    """

    def moments(saved: Json) -> Json:
        square = np.array(saved["covariance"])
        variance, covariance = np.maximum(square.diagonal(), 0), square[:, : saved["n_columns"]]
        return saved | {"variance": variance.tolist(), "covariance": covariance.tolist()}

    passes = dict(old["sections"])
    state = passes.pop("descent", None)
    for section in passes.values():
        census = section["census"] = section.pop("tally")
        section["n_rows"] = census["n_rows"]
        census |= {name: census[name] and moments(census[name]) for name in ("fitted", "held_out")}
    if state is not None:
        memory = state["memory"]
        memory |= {
            "last_losses": memory.get("losses"),
            "iterate": state["params"] if "point" in memory else None,
        }
    kept, reading = {"missing": "drop"}, old["job"]["reading"] | {"first_year": None, "sheet": None}
    job = old["job"] | kept | {"reading": reading}
    return {"job": job, "passes": passes, "state": state, "kept": kept}


FORMAT = storage.Format("checkpoint", Saved, [_from_version_1])


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], job: dict[str, object]) -> None:
        self._path, self._next_save, self._is_slow = storage.writable(path), 0.0, False
        self._saved = Saved(json.loads(json.dumps(storage.to_json(job))))
        if self._path.exists():
            fresh, self._saved = self._saved, FORMAT.read(self._path)
            if self._saved.job != fresh.job | self._saved.kept:
                raise ValueError(
                    f"the checkpoint {path} is from other data or options: delete it to start again"
                )
        self._opening_passes = None if self._saved.state is None else set(self._saved.passes)
        self.journal, self.kept = Journal(self._saved.passes, self._save), self._saved.kept

    def resume(self, start: State) -> State:
        """The state to go on from, once the source is open."""
        state = deepcopy(self._saved.state) or start
        memory = state.memory
        arrays = (
            each for each in (state.params, memory.iterate, memory.best_params) if each is not None
        )
        if not all(each.shape == start.params.shape and np.isfinite(each).all() for each in arrays):
            raise ValueError(
                f"the checkpoint {self._path} is damaged: its parameters do not fit the data"
            )
        return state

    def __call__(self, state: State) -> None:
        """As a watcher."""
        passes, is_first = self._saved.passes, self._opening_passes is None
        self._opening_passes = set(passes) if self._opening_passes is None else self._opening_passes
        for name in set(passes) - self._opening_passes:
            del passes[name]
        self._saved.state = deepcopy(state)
        self._save(is_first)

    def _save(self, is_urgent: bool) -> None:
        """Even an urgent save must wait if saves are slow, as they are with very many levels."""
        start = time.monotonic()
        if start >= self._next_save or (is_urgent and not self._is_slow):
            FORMAT.write(self._path, self._saved)
            now = time.monotonic()
            pause = (now - start) / _MOST_TIME_SAVING
            self._next_save, self._is_slow = (
                now + max(_LEAST_SECONDS_APART, pause),
                pause > _LONG_PAUSE,
            )

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
