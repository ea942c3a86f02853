"""A fit as a short summary, in plain text or HTML."""

from html import escape
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from fastgd.fit import Fit

_SHOWN_COLUMNS = 12
_SHOWN_TARGETS = 4
_ENDINGS = {
    "converged": "converged",
    "max_epochs": "reached the epoch limit",
    "plateau": "stopped on a plateau, not converged,",
    "validation": "stopped by the validation loss",
    "callback": "stopped by the callback",
    None: "still running",
}


def printable(text: str) -> str:
    """Escape what a terminal would act on: column names come from the user's files."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _headline(fit: "Fit") -> str:
    epochs = f"{fit.n_epochs} epoch{'s' * (fit.n_epochs != 1)}"
    return f"Fit: {_ENDINGS[fit.stop_reason]} after {epochs}, MSE {fit.loss:.6g}"


def _rows(fit: "Fit") -> list[list[str]]:
    d = len(fit.coef)
    names = fit.feature_names or [f"x{j}" for j in range(min(d, _SHOWN_COLUMNS))]
    terms = [("intercept", fit.intercept), *zip(names, fit.coef[:_SHOWN_COLUMNS], strict=False)]
    rows = []
    for name, values in terms:
        cells = [f"{value: .6g}" for value in np.atleast_1d(values)]
        rows.append(
            [printable(name), *cells[:_SHOWN_TARGETS], *["..."][: len(cells) > _SHOWN_TARGETS]]
        )
    return rows + [[f"({d - _SHOWN_COLUMNS} more)"]] * (d > _SHOWN_COLUMNS)


def as_text(fit: "Fit") -> str:
    rows = _rows(fit)
    width = max(len(name) for name, *_ in rows)
    lines = (
        f"  {name:<{width}}  {''.join(f'{cell:<14}' for cell in cells)}".rstrip()
        for name, *cells in rows
    )
    return "\n".join([_headline(fit), *lines])


def as_html(fit: "Fit") -> str:
    rows = "".join(
        f"<tr><th>{escape(name)}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
        for name, *cells in _rows(fit)
    )
    return f"<p>{_headline(fit)}</p><table>{rows}</table>"
