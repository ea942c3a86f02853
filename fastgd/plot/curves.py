"""Loss curves, and fits over their points."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fastgd.arrays import Data, as_matrix, as_targets, select_columns
from fastgd.plot import style

_MAX_POINTS = 5000


def loss(fits: style.Results, *, ax: Axes | None = None) -> Axes:
    """The loss by epoch, and dashed, any validation loss. A wide range gets a log scale."""
    curves, ax = style.series(fits, "training"), style.axes(ax)
    for label, result, colour, marker in curves:
        epochs = np.arange(1, len(result.loss_history) + 1)
        look: dict[str, Any] = {
            "color": colour,
            "marker": marker,
            "markersize": 4,
            "markevery": 1 + len(epochs) // 20,
        }
        ax.plot(epochs, result.loss_history, label=label, **look)
        if (held_out := getattr(result, "validation_history", None)) is not None:
            name = "validation" if label == "training" else f"{label}, validation"
            ax.plot(epochs, held_out, "--", label=name, markerfacecolor="white", **look)
    low, high = ax.dataLim.intervaly
    if low > 0 and high > 20 * low:
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    is_fit = hasattr(curves[0].result, "coef")
    return style.finish(ax, *(("epoch", "mean squared error") if is_fit else ("step", "f(x)")))


def fit(fits: style.Results, X: Data, y: Data, *, ax: Axes | None = None) -> Axes:
    """The fitted line over the points or, with several columns, the target against its prediction.

    At most 5,000 evenly spaced rows are drawn.
    """
    lines, ax = style.series(fits, "fit"), style.axes(ax)
    first, y_label = lines[0].result, str(getattr(y, "name", None) or "y")
    if first.coef.ndim > 1:
        raise ValueError("only a fit of one target can be drawn")
    predictions = [line.result.predict(X) for line in lines]
    shown = slice(None, None, -(-len(predictions[0]) // _MAX_POINTS))
    y = as_targets(y, len(predictions[0]))[0][shown]
    if len(first.coef) == 1:
        x = as_matrix(select_columns(X, first.feature_names))[shown] @ np.ones(1)
        ax.scatter(x, y, s=12, color="0.55", alpha=0.6, linewidths=0, label="data")
        ends = np.array([x.min(), x.max()])
        for label, result, colour, marker in lines:
            ax.plot(
                ends,
                result.intercept + result.coef[0] * ends,
                color=colour,
                marker=marker,
                label=label,
            )
        return style.finish(ax, (first.feature_names or ["x"])[0], y_label)
    for (label, _, colour, marker), predicted in zip(lines, predictions, strict=True):
        ax.scatter(
            predicted[shown],
            y,
            s=10,
            color=colour,
            marker=marker,
            alpha=0.4,
            linewidths=0,
            label=label,
        )
    ax.axline((y.mean(), y.mean()), slope=1, color="black", linewidth=1, label="perfect prediction")
    return style.finish(ax, f"predicted {y_label}", y_label)
