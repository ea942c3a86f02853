"""What a fit did, for a person or a script."""

from dataclasses import fields

import numpy as np

from fastgd.api import display
from fastgd.api.fit import Fit
from fastgd.losses import Loss
from fastgd.losses.squared import r_squared
from fastgd.storage import Json

_SHOWN_COEFFICIENTS = 40


def as_dict(fit: Fit) -> dict[str, Json]:
    report, loss = dict(fit.report or {}), fit.loss_function
    variance, is_plain = report.pop("target_variance"), loss.is_squared and not fit.offset
    names = fit.feature_names or map(str, range(len(fit.coef)))
    return {
        "loss": fit.loss,
        "metric": loss.metric + "".join(f", {k} {v:.6g}" for k, v in _settings(loss).items()),
        "r2": float(r_squared(fit.loss, variance)) if is_plain else None,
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
    }


def _settings(loss: Loss) -> dict[str, float]:
    return {f.name: getattr(loss, f.name) for f in fields(loss) if f.repr and f.name != "n_classes"}


def as_text(summary: dict[str, Json]) -> str:
    facts = {
        **display.facts(summary),
        "classes": ", ".join(map(str, summary["classes"] or ())),
        "loss": f"{summary['loss']:.6g} ({summary['metric']})",
        "validation loss": summary["validation_loss"] and f"{summary['validation_loss']:.6g}",
        "R2": summary["r2"] is not None and f"{summary['r2']:.6f}",
        "stopped": f"{summary['stop_reason']}, after epoch {summary['n_epochs']}",
    }
    terms = [("intercept", summary["intercept"]), *summary["coefficients"].items()]
    shown = terms[: _SHOWN_COEFFICIENTS + 1]
    width = max(len(name) for name, _ in shown)
    lines = [f"{label:<17} {value}" for label, value in facts.items() if value]
    lines.append("")
    if classes := summary["classes"]:  # with two, the one column is for the second
        labels = "".join(f" {label!s:<13}" for label in classes[len(classes) == 2 :])
        lines.append(f"{'class':<{width}}  {labels}".rstrip())
    for name, values in shown:
        cells = "".join(f"{value:< 14.6g}" for value in np.atleast_1d(values))
        lines.append(f"{name:<{width}}  {cells}".rstrip())
    if len(terms) > len(shown):
        lines.append(f"... and {len(terms) - len(shown)} more: --json lists them all")
    return "\n".join(map(display.printable, lines))
