"""Opening the pickles of release 0.1.0, which name classes that have since moved or gone.

Public classes are found under their old names. Internal ones load as bare bags of their fields,
from which `learner_from_0_1` makes today's plain state.
"""

import sys
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fastgd.kernels.stream import COLUMN_HISTORY
from fastgd.kernels.updates import SCALARS

_PUBLIC = ("Fit", "Minimum", "SGDRegressor")
_INTERNAL = (
    "Learner",
    "Settings",
    "Stepper",
    "MomentStream",
    "StepStream",
    "ColumnBounds",
    "Loss",
    "OnlineRule",
)
_PARAMETERS = (
    *("loss", "penalty", "alpha", "l1_ratio", "fit_intercept", "epsilon", "learning_rate"),
    *("eta0", "power_t", "average", "method", "batch_size", "n_jobs"),
)
_MODULES = (
    *("fit", "minimizer", "kernels.losses", "kernels.online", "estimator"),
    *(f"estimator.{name}" for name in ("regressor", "learner", "settings", "scheduled", "streams")),
)


class _Bag(SimpleNamespace):
    def __new__(cls, *_: object) -> _Bag:  # named tuples pass their fields, which are not needed
        return super().__new__(cls)


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> type:
        if name not in _PUBLIC + _INTERNAL:
            raise AttributeError(name)
        return _Bag if name in _INTERNAL else getattr(import_module("fastgd"), name)


def register() -> None:
    sys.modules.update({f"fastgd.{name}": _OldModule(f"fastgd.{name}") for name in _MODULES})


def learner_from_0_1(old: SimpleNamespace) -> dict[str, Any]:
    fields = {name.lstrip("_"): value for name, value in vars(old._engine).items()}
    parameters = dict(zip(_PARAMETERS, old._key, strict=True)) | {"half_life": None}
    return {
        "parameters": parameters,
        "dtype": old._dtype.name,
        "totals": [old._start_size, old._n_rows, old._weight, old._energy],
        "class_counts": 0,
        "centre": None,
        **(_stepper(fields) if "running" in fields else _stream(fields, parameters)),
    }


def _stepper(old: dict[str, Any]) -> dict[str, Any]:
    scalars = np.zeros(1, SCALARS)
    scalars["intercept"], scalars["mean_intercept"], _, scalars["n_seen"] = old["running"][:4]
    engine = {name: old[name] for name in ("n_columns", "coef", "average")} | {"scalars": scalars}
    return {"kind": "schedule", "engines": [engine]}


def _stream(old: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A robust stream's weights were `steepness` times those of its rows' parabolas."""
    n, weight, error, loss = old["n_rows"], old["weight"], old["typical_error"], given["loss"]
    steepness = 1.0
    if loss in ("huber", "epsilon_insensitive") and error:
        steepness = max(1.0, error / 2 / (given["epsilon"] or error)) if loss == "huber" else error
    count = {
        "n_rows": n,
        "weight": weight,
        "plain_weight": weight,
        "least": weight / n if n else np.inf,
    }
    totals = np.array([weight / steepness, weight, error, 0.0])
    engine = {"params": old["params"], "totals": totals, "count": count}
    if "columns" in old:
        columns = np.asarray(old["columns"])[:, [0, 1, 2, 5]] / [steepness, 1, steepness, 1]
        engine["columns"] = np.ascontiguousarray(columns).view(COLUMN_HISTORY)[:, 0]
        return {"kind": "steps", "engines": [engine]}
    d = len(old["params"]) - 1
    engine |= {"mean": old["mean"], "covariance": np.ascontiguousarray(old["covariance"][:, :-1])}
    engine |= {"stored": np.full(d, weight), "n_reviewed": n, "solved_weight": weight}
    plain = {"kind": "moments", "engines": [engine]}
    if old["is_solved"]:
        return plain
    # Its model is that of its own penalty, under which narrow columns were stretched to 1.
    span = np.minimum(old["bounds"].high - old["bounds"].low, 1)
    span = np.where((span > 0) & (given["alpha"] is None), span, 1)
    ratio = given["l1_ratio"] if given["penalty"] == "elasticnet" else given["penalty"] == "l1"
    alpha = (1e-4 if given["alpha"] is None else given["alpha"]) * (given["penalty"] is not None)
    alpha *= steepness * (2 if loss in ("squared_error", "huber") else 1)
    l1 = alpha * ratio * span if alpha * ratio else 0.0
    return plain | {
        "unsolved": (0.0, l1, alpha * (1 - ratio) / 2 * span**2, 0.0, given["fit_intercept"])
    }
