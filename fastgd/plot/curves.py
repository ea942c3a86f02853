"""Loss curves, and fits over their points."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fastgd.api.fit import Fit
from fastgd.arrays import Data, as_matrix, frame_library, select_columns
from fastgd.plot import style
from fastgd.sources.frames import targets_in
from fastgd.targets import Target

_MAX_POINTS = 5000
_CURVE_POINTS, _BINS = 200, 10
_RUG_GAP = 0.03  # between the rows of dots that show where each class lies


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
    if not hasattr(curves[0].result, "coef"):
        return style.finish(ax, "step", "f(x)")
    metrics = {curve.result.loss_function.metric for curve in curves}
    metric = metrics.pop() if len(metrics) == 1 else "loss"
    return style.finish(ax, "epoch", "mean squared error" if metric == "MSE" else metric)


def fit(
    fits: style.Results, X: Data, y: Data, *, offset: Data = None, ax: Axes | None = None
) -> Axes:
    """The fitted curve over the points or, with several columns, the target against its prediction.

    For classes, that is each probability against the share of rows that have the class. At most
    5,000 evenly spaced rows are drawn.
    """
    lines, ax = style.series(fits, "fit"), style.axes(ax)
    first, y_label = lines[0].result, str(getattr(y, "name", None) or "y")
    if first.coef.ndim > 1 and first.classes is None:
        raise ValueError("only a fit of one target can be drawn")
    means, rows = [_means(line.result, X, offset) for line in lines], None
    if frame_library(X):
        y_label = y if isinstance(y, str) else y_label
        y, _, rows = targets_in(X, y, None, first.classes is not None)
    used = slice(None) if rows is None else rows
    means = [each[used] for each in means]
    (Y,), _ = Target(first.loss_function, first.classes).read(y, None, len(means[0]))
    Y = Y[:, None] if first.coef.ndim == 1 else Y[:, None] == np.arange(len(first.classes))
    shown = slice(None, None, -(-len(Y) // _MAX_POINTS))
    if first.classes is not None:
        y_label = "share of the class" if first.coef.ndim > 1 else f"share of {first.classes[1]}"
    is_numbers = first.encoding is None or first.encoding["columns"][0]["kind"] == "number"
    if len(first.coef) == 1 and is_numbers and not first.offset:
        x = as_matrix(select_columns(X, first.feature_names))[used][shown] @ np.ones(1)
        _draw_curves(ax, lines, x, Y[shown])
        return style.finish(ax, (first.feature_names or ["x"])[0], y_label)
    for (label, _, colour, marker), predicted in zip(lines, means, strict=True):
        if first.classes is None:
            look: dict[str, Any] = {"s": 10, "alpha": 0.4, "linewidths": 0}
            ax.scatter(predicted[shown], Y[shown], color=colour, marker=marker, label=label, **look)
        else:
            ax.plot(*_calibration(predicted, Y), color=colour, marker=marker, label=label)
    ax.axline((Y.mean(), Y.mean()), slope=1, color="black", linewidth=1, label="perfect prediction")
    return style.finish(ax, f"predicted {y_label}", y_label)


def _means(result: Fit, X: Data, offset: Data) -> np.ndarray:
    """What it expects of y, or of each class that has coefficients, in columns."""
    if result.classes is None:
        return result.predict(X, offset)[:, None]
    return result.predict_proba(X, offset)[:, len(result.classes) == 2 :]


def _draw_curves(ax: Axes, lines: list[style.Series], x: np.ndarray, Y: np.ndarray) -> None:
    first = lines[0].result
    dots: dict[str, Any] = {"s": 12, "alpha": 0.6, "linewidths": 0}
    grid = np.linspace(x.min(), x.max(), _CURVE_POINTS if first.loss_function.has_link else 2)
    if Y.shape[1] == 1:
        ax.scatter(x, Y[:, 0], color="0.55", label="data", **dots)
    for label, result, colour, marker in lines:
        curves = _means(result, grid, None).T
        look: dict[str, Any] = {"marker": marker, "markevery": [0, -1]}
        if len(curves) == 1:
            ax.plot(grid, curves[0], color=colour, label=label, **look)
            continue
        for c, (name, own, _) in enumerate(style.looks(result.classes)):
            ax.plot(grid, curves[c], color=own, label=f"{label}, {name}", **look)
            ax.scatter(x[Y[:, c]], np.ones(Y[:, c].sum()) + _RUG_GAP * (c + 1), color=own, **dots)


def _calibration(probabilities: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Both, averaged over the rows whose probabilities fall in each tenth of their range."""
    p, hits = probabilities.ravel(), outcomes.ravel().astype(np.float64)
    counts, edges = np.histogram(p, _BINS)
    sums = np.array([np.histogram(p, edges, weights=each)[0] for each in (p, hits)])
    return sums[:, counts > 0] / counts[counts > 0]
