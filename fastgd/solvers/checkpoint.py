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

_LEAST_SECONDS_APART = 1.0
_MOST_TIME_SAVING = 0.05


@dataclass
class Saved:
    """`job` is whatever a resumed run must share with this one."""

    job: dict[str, Json]
    passes: dict[str, Pass] = field(default_factory=dict)
    state: State | None = None


def _from_version_1(old: Json) -> Json:
    """It had a section for each opening pass and one for the state, and square covariances."""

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
    return {"job": old["job"], "passes": passes, "state": state}


FORMAT = storage.Format("checkpoint", Saved, [_from_version_1])


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], job: dict[str, object]) -> None:
        self._path, self._next_save = storage.writable(path), 0.0
        self._saved = Saved(json.loads(json.dumps(storage.to_json(job))))
        if self._path.exists():
            fresh, self._saved = self._saved, FORMAT.read(self._path)
            if self._saved.job != fresh.job:
                raise ValueError(
                    f"the checkpoint {path} is from other data or options: delete it to start again"
                )
        self._opening_passes = None if self._saved.state is None else set(self._saved.passes)
        self.journal = Journal(self._saved.passes, self._save)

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
        if is_urgent or time.monotonic() >= self._next_save:
            start = time.monotonic()
            FORMAT.write(self._path, self._saved)
            now = time.monotonic()
            self._next_save = now + max(_LEAST_SECONDS_APART, (now - start) / _MOST_TIME_SAVING)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
