"""Saving a long run as it goes, so that it can be resumed.

A position counts chunks, so the sizes of chunks are part of the saved format.
"""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastgd import storage

_LEAST_SECONDS_APART = 1.0
_MOST_TIME_SAVING = 0.05


class Checkpoint:
    """Named sections of JSON, tied to one job. With no path, it remembers nothing."""

    def __init__(self, path: str | os.PathLike[str] | None, job: dict[str, Any]) -> None:
        self._path = None if path is None else Path(path).expanduser()
        self._job = self._path and json.loads(storage.to_json(job))
        self._sections: dict[str, Any] = {}
        self._next_save = 0.0
        if self._path is not None and self._path.exists():
            with storage.read(self._path, "checkpoint") as fields:
                saved_job, self._sections = fields["job"], dict(fields["sections"])
            if saved_job != self._job:
                raise ValueError(
                    f"the checkpoint {path} is from other data or options: delete it to start again"
                )

    def get(self, section: str) -> Any:
        return self._sections.get(section)

    def offer(self, section: str, content: Callable[[], Any]) -> None:
        """Save the section if it is new, or if it is time to."""
        if section not in self._sections or time.monotonic() >= self._next_save:
            self.save(section, content)

    def save(self, section: str, content: Callable[[], Any]) -> None:
        if self._path is not None:
            start = time.monotonic()
            self._sections[section] = content()
            storage.write(self._path, "checkpoint", {"job": self._job, "sections": self._sections})
            now = time.monotonic()
            self._next_save = now + max(_LEAST_SECONDS_APART, (now - start) / _MOST_TIME_SAVING)

    def remove(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)
