"""Warnings about a run. They point at the caller of the public function."""

import warnings

from fastgd.api import display
from fastgd.api.fit import Fit
from fastgd.errors import ConvergenceWarning, DataWarning, SeparationWarning
from fastgd.solvers.state import Plan, State

_SHOWN_COLUMNS = 8


def warn_unless_converged(state: State, plan: Plan, when_stuck: str) -> None:
    if state.stop_reason == "plateau" and plan.batch_size is None:
        advice = when_stuck
    elif state.stop_reason == "plateau":
        advice = (
            "the noise of this constant rate keeps it from the optimum. Lower or decay the rate"
        )
    elif state.stop_reason == "max_epochs" and plan.tol is not None:
        advice = "it had not reached the optimum. Raise n_epochs"
    else:
        return
    if plan.learning_rate != "auto":
        advice += ', or use learning_rate="auto"'
    elif plan.batch_size is not None:
        advice += ', or use method="batch"'
    message = f"the descent did not converge in {state.n_epochs} epochs: {advice}."
    warnings.warn(message, ConvergenceWarning, stacklevel=3)


def warn_of_what_was_left_out(fit: Fit) -> None:
    if fit.report and (fit.report["rows_left_out"] or fit.report["columns_left_out"]):
        facts = display.facts(fit.report)
        lost = (f"{k}: {facts[k]}" for k in ("rows left out", "columns left out") if k in facts)
        warnings.warn("; ".join(lost), DataWarning, stacklevel=3)


def warn_of_separation(fit: Fit, positions: list[int]) -> None:
    columns = tuple(fit.feature_names[j] if fit.feature_names else j for j in positions)
    shown = ", ".join(map(repr, columns[:_SHOWN_COLUMNS]))
    shown += f" and {len(columns) - _SHOWN_COLUMNS} more" * (len(columns) > _SHOWN_COLUMNS)
    cause = f"column{'s' * (len(columns) > 1)} {shown}" if columns else "the intercept"
    what = "zeros of y" if fit.classes is None else "classes"
    message = (
        f"the {what} are separated, in all rows or some, by {cause}. The loss would fall for "
        "ever as coefficients grew, so their sizes mean nothing. Add some l2, or leave those "
        "columns out."
    )
    warnings.warn(SeparationWarning(message, columns), stacklevel=3)
