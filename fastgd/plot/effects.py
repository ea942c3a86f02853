"""Coefficients: along a path of penalties, and with their confidence intervals."""

from itertools import product

import numpy as np
from matplotlib.axes import Axes

from fastgd.api.fit import Fit
from fastgd.api.path import PenaltyPath
from fastgd.api.summary import Summary
from fastgd.plot import style

_NAMED_PATHS, _DRAWN_PATHS = 7, 300
_DRAWN_TERMS = 40
_SPACING = 0.6  # of the gap between two terms, that one term's intervals may take up
_CLEAR_OF_THE_PATHS = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "fontsize": "small"}


def penalties(path: PenaltyPath, *, ax: Axes | None = None) -> Axes:
    """The coefficients by the penalty's strength and, under them, the validation curve.

    That curve has a band of one standard error, and a line marks the choice. Coefficients are as
    they were penalised, and the seven largest are named. It returns the upper axes.
    """
    if not isinstance(path, PenaltyPath):
        raise ValueError("pass a result of penalty_path")
    ax = style.axes(ax)
    at = -1 if path.cv_loss is None else int(path.cv_loss.argmin())
    _draw_paths(ax, path, at)
    is_standardised = (path.units != 1).any()
    positive = path.values[path.values > 0]
    if len(positive) == len(path.values):
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=positive.min(initial=1))
    y_label = "coefficient per standard deviation" if is_standardised else "coefficient"
    if path.cv_loss is None or path.cv_error is None or path.best is None:
        return style.finish(ax, path.penalty, y_label, **_CLEAR_OF_THE_PATHS)
    under = _axes_under(ax)
    low, high = path.cv_loss - path.cv_error, path.cv_loss + path.cv_error
    under.fill_between(path.values, low, high, color="0.85", label="± one standard error")
    under.plot(path.values, path.cv_loss, color="black", label="mean of the folds")
    choice = f"{path.penalty} = {path.values[at]:.3g}"
    under.axvline(path.values[at], color="0.3", linestyle=":", label=choice)
    ax.axvline(path.values[at], color="0.3", linestyle=":")
    if low.min() > 0 and high.max() > 20 * low.min():
        under.set_yscale("log")
    style.finish(under, path.penalty, f"held-out {path.best.loss_function.metric}")
    return style.finish(ax, "", y_label, **_CLEAR_OF_THE_PATHS)


def _axes_under(ax: Axes) -> Axes:
    """They share the place that it had."""
    if (place := ax.get_subplotspec()) is None:
        return ax.inset_axes((0, -0.7, 1, 0.6), sharex=ax)
    grid = place.subgridspec(2, 1, height_ratios=[3, 2])
    ax.set_subplotspec(grid[0])
    ax.tick_params(labelbottom=False)
    return ax.figure.add_subplot(grid[1], sharex=ax)


def _draw_paths(ax: Axes, path: PenaltyPath, at: int) -> None:
    n_values, d = path.coefs.shape[:2]
    coefs = (path.coefs.reshape(n_values, d, -1) * path.units[:, None]).reshape(n_values, -1)
    k, sizes = coefs.shape[1] // d, np.abs(coefs)
    order = np.lexsort([-sizes.max(axis=0), -sizes[at]])[:_DRAWN_PATHS]
    classes = None if path.best is None else path.best.classes
    for j, colour, _ in style.looks(order[:_NAMED_PATHS]):
        name = path.feature_names[j // k] if path.feature_names else f"x{j // k}"
        name += f", {j % k if classes is None else classes[j % k]}" if k > 1 else ""
        ax.plot(path.values, coefs[:, j], color=colour, label=name)
    if len(others := order[_NAMED_PATHS:]):
        ax.plot(path.values, coefs[:, others], color="0.75", linewidth=0.6, zorder=1)


def coefficients(fits: style.Results | Summary, *, ax: Axes | None = None) -> Axes:
    """Each estimate with its 95% interval, for fits that were made with `inference`.

    The intercept is left out. Of more than 40 terms, the most significant are drawn.
    """
    if isinstance(fits, Summary):
        summaries = {"": fits}
    elif all(isinstance(line.result, Fit) for line in style.series(fits, "")):
        summaries = {line.label: line.result.summary() for line in style.series(fits, "")}
    else:
        raise ValueError("pass a result of solve, a dict of labelled results, or a summary")
    names, ax = _terms_to_draw(list(summaries.values())), style.axes(ax)
    columns = [
        pair for label, own in summaries.items() for pair in product([label], enumerate(own.labels))
    ]
    for i, ((label, (k, own_label)), colour, marker) in enumerate(style.looks(columns)):
        summary, shift = summaries[label], _SPACING * ((i + 0.5) / len(columns) - 0.5)
        terms = [j for j, name in enumerate(summary.names) if name in names]
        heights = np.array([names[summary.names[j]] for j in terms]) + shift
        estimate, low, marks = (
            each.reshape(len(summary.names), -1)[terms, k]
            for each in (summary.estimate, summary.low, summary.marks)
        )
        text = ", ".join(filter(None, [label, own_label])) or "estimate and 95% interval"
        ax.errorbar(estimate, heights, xerr=estimate - low, fmt=marker, color=colour, label=text)
        for height, mark in zip(heights[marks != ""], marks[marks != ""], strict=True):
            ax.text(0, height, f" {mark}", color=colour, style="italic", va="center")
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(range(len(names)), list(names), parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    return style.finish(ax, "coefficient", "")


def _terms_to_draw(summaries: list[Summary]) -> dict[str, int]:
    """Their places, from the top."""
    sizes: dict[str, float] = {}
    for summary in summaries:
        statistics = np.abs(np.nan_to_num(summary.statistic)).reshape(len(summary.names), -1)
        for name, size in zip(summary.names, statistics.max(axis=1), strict=True):
            sizes[name] = max(size, sizes.get(name, 0))
    sizes.pop("intercept", None)
    chosen = set(sorted(sizes, key=sizes.__getitem__, reverse=True)[:_DRAWN_TERMS])
    return {name: place for place, name in enumerate(name for name in sizes if name in chosen)}
