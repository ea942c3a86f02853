"""From `init` to the parameters that a run starts at."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fastgd.api.fit import Fit
from fastgd.api.options import as_params
from fastgd.arrays import Data
from fastgd.sources.base import Source
from fastgd.tables.columns import Encoding

Start = Literal["zeros", "random"] | tuple[Data, Data] | Fit


def starting_params(init: Start, source: Source, fit_intercept: bool, seed: int) -> np.ndarray:
    n_rows = source.n_targets * source.target.loss.n_scores
    if isinstance(init, Fit):
        init = by_name(init, source.names, source.encoding, source.target.classes, fit_intercept)
    return first_params(init, source.n_columns, n_rows, fit_intercept, seed)


def by_name(
    fit: Fit,
    names: Sequence[str] | None,
    encoding: Encoding | None,
    classes: np.ndarray | None,
    fit_intercept: bool,
) -> tuple[np.ndarray, float | np.ndarray]:
    """An earlier fit's coefficients and intercept, for other columns, levels and classes.

    A new level starts at its column's average effect, and anything else that is new at zero. A
    column that has gone leaves its average effect in the intercept.
    """
    coef, intercept, old_names = fit.coef, fit.intercept, fit.feature_names
    if coef.ndim > 1 and fit.classes is not None and classes is not None and len(classes) > 2:
        is_same = fit.classes.astype(object)[:, None] == classes.astype(object)
        if is_same.any():
            coef, intercept = coef @ is_same, intercept @ is_same
    if not (names and old_names):
        return coef, intercept
    position = {name: j for j, name in enumerate(old_names)}
    places = np.array([position.get(name, -1) for name in names])
    old = Encoding.from_json(fit.encoding) if fit.encoding else Encoding([])
    averages = {
        column.name: np.array(column.shares) @ coef[span]
        if column.shares
        else (column.mean or 0) * coef[span.start]
        for column, span in old.spans
    }
    if (places < 0).all() and not (encoding and averages.keys() & set(encoding.names)):
        raise ValueError(f"init was fitted on other columns, such as {old_names[0]!r}")
    new = np.where(places >= 0, coef[places].T, 0).T
    for column, span in encoding.texts if encoding else ():
        new[span][places[span] < 0] = averages.get(column.name, 0)
    present = set(encoding.names if encoding else names)
    gone = sum(effect for name, effect in averages.items() if name not in present)
    return new, intercept + gone * fit_intercept


def first_params(
    init: Start, n_columns: int, n_targets: int, fit_intercept: bool, seed: int
) -> np.ndarray:
    """From any start but a `Fit`."""
    if isinstance(init, tuple | list) and len(init) == 2:
        try:
            params = as_params(init[0], init[1], n_columns, n_targets)
        except ValueError as error:
            raise ValueError(f"init: {error}") from None
        if not fit_intercept and params[:, -1].any():
            raise ValueError("init has an intercept that is not zero, but fit_intercept is False")
        return params
    if not isinstance(init, str) or init not in ("zeros", "random"):
        raise ValueError(
            f'init must be "zeros", "random", (coef, intercept) or a Fit; got {init!r}'
        )
    params = np.zeros((n_targets, n_columns + 1))
    if init == "random":
        params[:] = np.random.default_rng(seed).standard_normal(params.shape)
        params[:, -1] *= fit_intercept
    return params
