"""Progress on standard error: a bar for a person, or plain lines for a log."""

import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 5
_LAYOUT = "{desc} {n}/{total} |{bar}| {elapsed}<{remaining}{postfix}"


class Progress:
    """A run's epochs, and the passes over the rows within them. If not `shown`, it is silent."""

    def __init__(self, shown: bool = False, unit: str = "epoch", n_epochs: int = 0) -> None:
        self.shown, self._unit, self._n_epochs = shown, unit, n_epochs
        self._epoch, self._note, self._n_passes = 0, "", 0
        self._label, self._last_line = "", time.monotonic()
        self._bar: tqdm | None = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def end_epoch(self, epoch: int, note: str, is_last: bool) -> None:
        self._epoch, self._note = epoch, note
        self._show(self._unit, epoch, epoch if is_last else self._n_epochs, note)

    def count(self, unit: str, done: int, total: int) -> None:
        """Work that comes before the epochs."""
        self._show(unit, done, total, f"pass {self._n_passes}")

    def begin_pass(self) -> None:
        if self.shown:
            self._n_passes += 1
            self._show_pass("")

    def read(self, done: int, total: int, n_rows: int) -> None:
        """Megabytes of a pass. Before the first epoch they are all there is to wait for."""
        if self._epoch:
            self._show_pass(f", {done}/{total} MB")
        else:
            self._show("reading MB", done, total, f"pass {self._n_passes}, {n_rows:,} rows")

    def _show_pass(self, detail: str) -> None:
        if self._epoch or self._label in ("", self._unit):
            note = f"{self._note}, pass {self._n_passes}{detail}".lstrip(", ")
            self._show(self._unit, self._epoch, self._n_epochs, note)

    def _show(self, label: str, done: int, total: int, note: str) -> None:
        if not self.shown:
            return
        is_new, self._label = label != self._label, label
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            from tqdm import tqdm

            if self._bar is None:
                self._bar = tqdm(desc=label, total=total, bar_format=_LAYOUT, miniters=0)
            elif is_new or done < self._bar.n:
                self._bar.set_description_str(label, refresh=False)
                self._bar.reset(total)
            self._bar.total = total
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(done - self._bar.n)
        elif done == total or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            print(f"{label} {done}/{total}, {note}", file=sys.stderr, flush=True)
            self._last_line = time.monotonic()
