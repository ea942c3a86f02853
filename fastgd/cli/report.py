"""What a fit did, for a person or a script."""

from fastgd.api.display import printable
from fastgd.api.fit import Fit
from fastgd.losses.squared import r_squared
from fastgd.storage import Json

_SHOWN_COEFFICIENTS = 40


def as_dict(fit: Fit) -> dict[str, Json]:
    report = dict(fit.report or {})
    return {
        "loss": fit.loss,
        "r2": float(r_squared(fit.loss, report.pop("target_variance"))),
        "validation_loss": None
        if fit.validation_history is None
        else float(fit.validation_history.min()),
        "n_epochs": fit.n_epochs,
        "converged": fit.converged,
        "stop_reason": fit.stop_reason,
        **report,
        "intercept": fit.intercept,
        "coefficients": dict(zip(fit.feature_names or (), fit.coef.tolist(), strict=True)),
    }


def as_text(summary: dict[str, Json]) -> str:
    def listed(items: dict[str, Json]) -> str:
        return ", ".join(f"{name} ({note})" for name, note in items.items())

    facts = {
        "rows": f"{summary['rows']:,}",
        "rows held out": summary["rows_held_out"] and f"{summary['rows_held_out']:,}",
        "rows left out": summary["rows_left_out"]
        and f"{summary['rows_left_out']:,}, for missing values in {listed(summary['missing'])}",
        "columns left out": listed(summary["columns_left_out"]),
        "one-hot encoded": listed(
            {name: f"{n} level{'s' * (n > 1)}" for name, n in summary["one_hot"].items()}
        ),
        "days since 1970": ", ".join(summary["dates"]),
        "loss (MSE)": f"{summary['loss']:.6g}",
        "validation loss": summary["validation_loss"] and f"{summary['validation_loss']:.6g}",
        "R2": f"{summary['r2']:.6f}",
        "stopped": f"{summary['stop_reason']}, after epoch {summary['n_epochs']}",
    }
    terms = [("intercept", summary["intercept"]), *summary["coefficients"].items()]
    shown = terms[: _SHOWN_COEFFICIENTS + 1]
    width = max(len(name) for name, _ in shown)
    lines = [f"{label:<17} {value}" for label, value in facts.items() if value]
    lines += ["", *(f"{name:<{width}}  {value: .6g}" for name, value in shown)]
    if len(terms) > len(shown):
        lines.append(f"... and {len(terms) - len(shown)} more: --json lists them all")
    return "\n".join(map(printable, lines))
