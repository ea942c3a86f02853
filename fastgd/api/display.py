"""A table of terms as a short summary, in plain text or HTML."""

from collections.abc import Callable, Sequence
from html import escape

import numpy as np

from fastgd.solvers.state import StopReason
from fastgd.storage import Json

_SHOWN_COLUMNS = 12
_SHOWN_TARGETS = 4
MEASURES = {
    **{"rmse": "RMSE", "mae": "MAE", "r2": "R²", "r2_beyond_offset": "R² beyond the offset"},
    **{"log_loss": "log loss", "accuracy": "accuracy", "auc": "AUC"},
    **{"deviance": "deviance", "pinball_loss": "pinball loss", "d2": "D²"},
}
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


def headline(stop_reason: StopReason | None, n_epochs: int, metric: str, loss: float) -> str:
    epochs = f"{n_epochs} epoch{'s' * (n_epochs != 1)}"
    return f"Fit: {_ENDINGS[stop_reason]} after {epochs}, {metric} {loss:.6g}"


def score(training_score: dict[str, Json]) -> tuple[str, str]:
    """Its name and its value."""
    value = training_score["value"]
    text = f"about {value:.2f}" if training_score["is_estimate"] else f"{value:.6f}"
    return MEASURES[training_score["name"]], text


def penalty(l1: Json, l2: Json, standardize: bool) -> str:
    shown = [
        f"{name} by column" if np.ndim(strength) else f"{name}={strength:.6g}"
        for name, strength in (("l1", l1), ("l2", l2))
        if np.any(strength)
    ]
    return ", ".join(shown) + ", on standardised columns" * bool(shown and standardize)


def terms(
    coef: np.ndarray,
    intercept: float | np.ndarray,
    names: Sequence[str] | None,
    classes: np.ndarray | None,
) -> list[list[str]]:
    d, rows = len(coef), []
    if classes is not None:  # with two, the one column is for the second
        labels = [f" {printable(str(label))}" for label in classes[len(classes) == 2 :]]
        rows.append(["class", *labels[:_SHOWN_TARGETS], *["..."][: len(labels) > _SHOWN_TARGETS]])
    names = names or [f"x{j}" for j in range(min(d, _SHOWN_COLUMNS))]
    for name, values in [
        ("intercept", intercept),
        *zip(names, coef[:_SHOWN_COLUMNS], strict=False),
    ]:
        cells = [f"{value: .6g}" for value in np.atleast_1d(values)]
        rows.append(
            [printable(name), *cells[:_SHOWN_TARGETS], *["..."][: len(cells) > _SHOWN_TARGETS]]
        )
    return rows + [[f"({d - _SHOWN_COLUMNS} more)"]] * (d > _SHOWN_COLUMNS)


def facts(report: dict[str, Json]) -> dict[str, str]:
    """What became of a table's rows and columns. Those that are nothing special are left out."""

    def listed(notes: dict[str, Json], note: Callable[[Json], str] = str) -> str:
        shown = [f"{name} ({note(value)})" for name, value in notes.items()][:_SHOWN_COLUMNS]
        return ", ".join(shown) + f" and {len(notes) - len(shown)} more" * (len(notes) > len(shown))

    def alike(groups: list[list[str]]) -> str:
        return "; ".join(" / ".join(group) for group in groups)

    causes = {name: n for name, n in report["missing"].items() if name not in report["filled"]}
    found = {
        "rows": f"{report['rows']:,}",
        "rows held out": report["rows_held_out"] and f"{report['rows_held_out']:,}",
        "rows left out": report["rows_left_out"]
        and f"{report['rows_left_out']:,}, for missing values in {listed(causes, '{:,}'.format)}",
        "totals left out": report["totals_left_out"],
        "columns left out": listed(report["columns_left_out"]),
        "gaps filled": listed(report["filled"], "{:,}".format),
        "text": listed(report["one_hot"], lambda n: f"{n:,} level{'s' * (n > 1)}"),
        "differ by case": listed(report["differ_by_case"], alike),
        "days since 1970": ", ".join(report["dates"]),
    }
    return {label: printable(str(text)) for label, text in found.items() if text}


def as_text(title: str, notes: dict[str, str], rows: list[list[str]]) -> str:
    width = max(len(name) for name, *_ in rows)
    lines = (
        f"  {name:<{width}}  {''.join(f'{cell:<13} ' for cell in cells)}" for name, *cells in rows
    )
    return "\n".join([title, *map(str.rstrip, lines), *map(": ".join, notes.items())])


def as_html(title: str, notes: dict[str, str], rows: list[list[str]]) -> str:
    cells = (
        f"<th>{escape(name)}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in rest)}"
        for name, *rest in rows
    )
    table = f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"
    return f"<p>{title}</p>{table}" + "".join(
        f"<div>{k}: {escape(v)}</div>" for k, v in notes.items()
    )
