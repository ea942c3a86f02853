"""Warnings about a run. They are gathered, and issued once it has ended."""

import warnings
from collections.abc import Sequence

from fastgd.api import display
from fastgd.errors import ConvergenceWarning, DataWarning, SeparationWarning
from fastgd.solvers.paths.search import Curve
from fastgd.solvers.state import Plan, State
from fastgd.sources.base import Source
from fastgd.storage import Json

_SHOWN_COLUMNS = 8


def issue(gathered: Sequence[Warning]) -> None:
    """They point at the caller of the public function."""
    for warning in gathered:
        warnings.warn(warning, stacklevel=3)


def unless_converged(state: State, plan: Plan, when_stuck: str) -> list[Warning]:
    if state.stop_reason == "plateau" and plan.batch_size is None:
        advice = when_stuck
    elif state.stop_reason == "plateau":
        advice = (
            "the noise of this constant rate keeps it from the optimum. Lower or decay the rate"
        )
    elif state.stop_reason == "max_epochs" and plan.tol is not None:
        advice = "it had not reached the optimum. Raise n_epochs"
    else:
        return []
    if plan.learning_rate != "auto":
        advice += ', or use learning_rate="auto"'
    elif plan.batch_size is not None:
        advice += ', or use method="batch"'
    message = f"the descent did not converge in {state.n_epochs} epochs: {advice}."
    return [ConvergenceWarning(message)]


def of_what_was_left_out(report: dict[str, Json] | None) -> list[Warning]:
    if not report or not (report["rows_left_out"] or report["columns_left_out"]):
        return []
    facts = display.facts(report)
    lost = (f"{k}: {facts[k]}" for k in ("rows left out", "columns left out") if k in facts)
    return [DataWarning("; ".join(lost))]


def of_separation(source: Source, positions: list[int] | None) -> list[Warning]:
    if positions is None:
        return []
    columns = tuple(source.names[j] if source.names else j for j in positions)
    shown = ", ".join(map(repr, columns[:_SHOWN_COLUMNS]))
    shown += f" and {len(columns) - _SHOWN_COLUMNS} more" * (len(columns) > _SHOWN_COLUMNS)
    cause = f"column{'s' * (len(columns) > 1)} {shown}" if columns else "the intercept"
    what = "zeros of y" if source.target.classes is None else "classes"
    message = (
        f"the {what} are separated, in all rows or some, by {cause}. The loss would fall for "
        "ever as coefficients grew, so their sizes mean nothing. Add some l2, or leave those "
        "columns out."
    )
    return [SeparationWarning(message, columns)]


def of_an_edge(term: str, curve: Curve) -> list[Warning]:
    if not curve.is_cut_short:
        return []
    edge, past = ("least", "weaker") if curve.best else ("greatest", "stronger")
    message = (
        f"the best {term}, {curve.values[curve.best]:.3g}, is the {edge} that was tried, so a "
        f"{past} one may be better."
    )
    return [UserWarning(message)]
