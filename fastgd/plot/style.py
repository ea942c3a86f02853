"""What all the pictures share."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from fastgd.api.fit import Fit
from fastgd.api.minimize import Minimum
from fastgd.errors import DivergenceError

Results = Fit | Minimum | DivergenceError | Mapping[str, Fit | Minimum | DivergenceError]

# Okabe and Ito's palette, which colour-blind readers can tell apart. Markers differ too.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
_MARKERS = "os^DvP"


class Series(NamedTuple):
    label: str
    result: Any
    colour: str
    marker: str


def series(results: Results, default_label: str) -> list[Series]:
    labelled = results if isinstance(results, Mapping) else {default_label: results}
    labelled = {
        label: each.result if isinstance(each, DivergenceError) else each
        for label, each in labelled.items()
    }
    if not labelled or not all(hasattr(result, "loss_history") for result in labelled.values()):
        raise ValueError("pass a result of solve or minimize, or a dict of labelled results")
    return [Series(str(label), labelled[label], *look) for label, *look in looks(labelled)]


def looks(labels: Iterable[Any]) -> Iterator[tuple[Any, str, str]]:
    """Each with a colour and a marker."""
    return zip(labels, cycle(_COLOURS), cycle(_MARKERS), strict=False)


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    return ax


def finish(ax: Axes, x_label: str, y_label: str, **legend: Any) -> Axes:
    """Labels are the user's text, so a $ in one is not mathematics."""
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    for text in ax.legend(framealpha=0.9, **legend).get_texts():
        text.set_parse_math(False)
    return ax
