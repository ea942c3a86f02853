"""What a benchmark is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from benchmarks import contenders as run
from fastgd import reference

F8, F4 = "float64", "float32"


@dataclass(frozen=True)
class Case:
    """A job, on a table of `n` rows, and who does it."""

    group: str
    label: str
    n: int
    make: Callable
    contenders: dict[str, Callable]
    agreement: float = 1e-7
    """How far fastgd's objective may exceed the best peer's, relative to it."""
    penalty: dict[str, float] = field(default_factory=dict)
    loss: str = "squared"

    @property
    def name(self):
        return f"{self.group} {self.label}"

    @property
    def is_large(self):
        return self.n * self.make.keywords["d"] >= 2_000_000

    def data(self, folder, shrink=1):
        """Files are written to `folder`."""
        n = max(min(self.n, 2000), self.n // shrink)
        return self.make(n, folder=folder) if self.group.startswith("files") else self.make(n)


def new_case(
    group, make, n, d, contenders, *notes, agreement=1e-7, penalty=None, loss="squared", **layout
):
    rows = f"{n / 1e6:g}M" if n >= 1e6 else f"{n / 1e3:g}k" if n >= 1e4 else n
    notes = [*(value for value in layout.values() if value != F8), *notes]
    label = " ".join([f"{rows}x{d}", *notes])
    return Case(
        group, label, n, partial(make, d=d, **layout), contenders, agreement, penalty or {}, loss
    )


def from_sklearn(name, **options):
    return partial(run.estimator, path=f"sklearn.linear_model.{name}", **options)


def beside_reference(job, **options):
    return {
        "fastgd": partial(job, **options),
        "reference": partial(job, module=reference, **options),
    }
