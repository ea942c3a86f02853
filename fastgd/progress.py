"""Progress on standard error: a bar for a person, or plain lines for a log."""

import math
import sys
import time
from typing import Any

_SECONDS_BETWEEN_LINES = 5


class Progress:
    """A context manager that counts up to `total`. If not `shown`, it does nothing."""

    def __init__(self, label: str, total: int, shown: bool = True) -> None:
        self.total = total
        self._label, self._shown, self._last_line = label, shown, -math.inf
        self._bar: Any = None

    def __enter__(self) -> "Progress":
        if self._shown and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from tqdm import tqdm

            layout = "{desc} {n}/{total} |{bar}| {elapsed}<{remaining}{postfix}"
            self._bar = tqdm(desc=self._label, total=self.total, bar_format=layout)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, done: int, note: str) -> None:
        if self._bar is not None:
            self._bar.total = self.total
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(done - self._bar.n)
        elif self._shown:
            now = time.monotonic()
            if done == self.total or now - self._last_line >= _SECONDS_BETWEEN_LINES:
                print(f"{self._label} {done}/{self.total}, {note}", file=sys.stderr, flush=True)
                self._last_line = now
