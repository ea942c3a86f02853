"""What a fit did, for a person or a script."""

from dataclasses import fields

import numpy as np

from fastgd.api import display
from fastgd.api.fit import Fit
from fastgd.losses import Loss
from fastgd.storage import Json

_SHOWN_COEFFICIENTS = 40


def as_dict(fit: Fit) -> dict[str, Json]:
    report, loss = dict(fit.report or {}), fit.loss_function
    del report["target_variance"]
    score = fit.training_score or {}
    names = fit.feature_names or map(str, range(len(fit.coef)))
    return {
        "loss": fit.loss,
        "metric": loss.metric + "".join(f", {k} {v:.6g}" for k, v in _settings(loss).items()),
        "r2": None,
        score["name"]: score["value"],
        "score_is_estimate": score["is_estimate"],
        "l1": np.asarray(fit.l1).tolist(),
        "l2": np.asarray(fit.l2).tolist(),
        "standardize": fit.standardize,
        "classes": None if fit.classes is None else fit.classes.tolist(),
        "validation_loss": None
        if fit.validation_history is None
        else float(fit.validation_history.min()),
        "n_epochs": fit.n_epochs,
        "converged": fit.converged,
        "stop_reason": fit.stop_reason,
        **report,
        "intercept": np.asarray(fit.intercept).tolist(),
        "coefficients": dict(zip(names, fit.coef.tolist(), strict=True)),
        "summary": fit.summary().as_dict() if fit.inference else None,
    }


def _settings(loss: Loss) -> dict[str, float]:
    return {f.name: getattr(loss, f.name) for f in fields(loss) if f.repr and f.name != "n_classes"}


def measures_as_text(measures: dict[str, float]) -> str:
    counts = {"rows": measures["rows"], "rows left out": measures["rows_left_out"]}
    counts["unknown labels"] = measures.get("unknown_labels", 0)
    facts = {label: f"{count:,}" for label, count in counts.items() if count}
    facts |= {display.MEASURES[k]: f"{v:.6g}" for k, v in measures.items() if k in display.MEASURES}
    return "\n".join(_lines(facts))


def _lines(facts: dict[str, Json]) -> list[str]:
    """In ASCII, but for the user's own text."""
    return [f"{label.replace('²', '2'):<17} {value}" for label, value in facts.items() if value]


def as_text(fit: Fit, summary: dict[str, Json]) -> str:
    facts = {
        **display.facts(summary),
        "classes": ", ".join(map(str, summary["classes"] or ())),
        "loss": f"{summary['loss']:.6g} ({summary['metric']})",
        "validation loss": summary["validation_loss"] and f"{summary['validation_loss']:.6g}",
        **dict([display.score(fit.training_score or {})]),
        "penalty": display.penalty(fit.l1, fit.l2, fit.standardize),
        "stopped": f"{summary['stop_reason']}, after epoch {summary['n_epochs']}",
    }
    terms = [("intercept", summary["intercept"]), *summary["coefficients"].items()]
    shown = terms[: _SHOWN_COEFFICIENTS + 1]
    width = max(len(name) for name, _ in shown)
    lines = [*_lines(facts), ""]
    if fit.inference:
        return "\n".join([*map(display.printable, lines), repr(fit.summary())])
    if classes := summary["classes"]:  # with two, the one column is for the second
        labels = "".join(f" {label!s:<13}" for label in classes[len(classes) == 2 :])
        lines.append(f"{'class':<{width}}  {labels}".rstrip())
    for name, values in shown:
        cells = "".join(f"{value:< 14.6g}" for value in np.atleast_1d(values))
        lines.append(f"{name:<{width}}  {cells}".rstrip())
    if len(terms) > len(shown):
        lines.append(f"... and {len(terms) - len(shown)} more: --json lists them all")
    return "\n".join(map(display.printable, lines))
