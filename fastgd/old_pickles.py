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
_MODULES = (
    *("fit", "minimizer", "kernels.losses", "kernels.online", "estimator"),
    *(f"estimator.{name}" for name in ("regressor", "learner", "settings", "scheduled", "streams")),
)


class _Bag(SimpleNamespace):
    def __new__(cls, *_: object) -> "_Bag":  # named tuples pass their fields, which are not needed
        return super().__new__(cls)


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> type:
        if name not in _PUBLIC + _INTERNAL:
            raise AttributeError(name)
        return _Bag if name in _INTERNAL else getattr(import_module("fastgd"), name)


def register() -> None:
    sys.modules.update({f"fastgd.{name}": _OldModule(f"fastgd.{name}") for name in _MODULES})


def learner_from_0_1(old: SimpleNamespace, parameter_names: tuple[str, ...]) -> dict[str, Any]:
    fields = {name.lstrip("_"): value for name, value in vars(old._engine).items()}
    if "running" in fields:
        kind, scalars = "schedule", np.zeros(1, SCALARS)
        scalars["intercept"], scalars["mean_intercept"], _, scalars["n_seen"] = fields["running"][
            :4
        ]
        engine = {name: fields[name] for name in ("n_columns", "coef", "average")} | {
            "scalars": scalars
        }
    else:
        engine = {name: fields[name] for name in ("params", "weight", "n_rows", "typical_error")}
        if "columns" in fields:
            kind = "steps"
            engine["columns"] = np.ascontiguousarray(fields["columns"]).view(COLUMN_HISTORY)[:, 0]
        else:
            kind, covariance = "moments", np.ascontiguousarray(fields["covariance"][:, :-1])
            engine |= {
                "mean": fields["mean"],
                "covariance": covariance,
                "is_solved": fields["is_solved"],
            }
            engine["ranges"] = vars(fields["bounds"])
    return {
        "parameters": dict(zip(parameter_names, old._key, strict=True)),
        "kind": kind,
        "engine": engine,
        "dtype": old._dtype.name,
        "totals": [old._start_size, old._n_rows, old._weight, old._energy],
    }
