"""Routes over a landscape."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from fastgd.api.fit import Fit
from fastgd.api.minimize import Minimum
from fastgd.api.solve import solve
from fastgd.arrays import Data, select_columns
from fastgd.plot import style
from fastgd.solvers.problem import Problem
from fastgd.sources.base import Access, Given
from fastgd.sources.memory import sample_of
from fastgd.sources.opening import open_source
from fastgd.tables.columns import Encoding
from fastgd.tables.scan import is_frame, scan
from fastgd.targets import Target

_GRID = 120
_CONTOUR_ROWS = 5000  # any loss but the squared error is worked out at each point of the grid


def paths(
    fits: style.Results,
    X: Data = None,
    y: Data = None,
    *,
    parameters: Sequence[int | str] | None = None,
    offset: Data = None,
    ax: Axes | None = None,
) -> Axes:
    """The routes of fits made with `record_path=True`, over the contours of their loss.

    `parameters` are the two to draw: column names or positions, or "intercept". The default is
    the first two columns, or the intercept and the only one. The others stay at the optimum.
    """
    routes = style.series(fits, "path")
    first = routes[0].result
    if isinstance(first, Minimum):
        return function(fits, ax=ax)
    if any(route.result.path is None or route.result.coef.ndim > 1 for route in routes):
        raise ValueError("paths needs fits of one target, made with record_path=True")
    if X is None or y is None:
        raise ValueError("paths needs the X and y that were fitted, to draw the loss")
    X, d = _fitted_columns(X, first), len(first.coef)
    if first.offset and offset is None:
        raise ValueError("paths needs the offset that was fitted, to draw the loss")
    loss = first.loss_function
    source = open_source(Given(X, y, None, offset), Access(1, target=Target(loss, first.classes)))
    if source.n_columns != d:
        raise ValueError(f"X has {source.n_columns} columns but the model has {d}")
    names = [*(first.feature_names or (f"x{j}" for j in range(d))), "intercept"]
    pair = _positions(parameters or ((0, 1) if d > 1 else ("intercept", 0)), names)

    has_intercept = any(route.result.path[:, -1].any() for route in routes)
    best = solve(X, y, loss=loss, offset=offset, fit_intercept=has_intercept)
    params, directions = np.append(best.coef, best.intercept)[None], np.zeros((2, d + 1))
    optimum, directions[[0, 1], pair] = params[0, pair], 1
    heights = _heights(Problem(source, loss), params, directions, best.loss)

    def mean_loss(points: np.ndarray) -> np.ndarray:
        return heights(points - optimum)

    ax = _draw_routes(
        style.axes(ax), routes, [route.result.path[:, pair] for route in routes], mean_loss, optimum
    )
    ax.plot(
        *optimum,
        "*",
        color="white",
        markeredgecolor="black",
        markersize=14,
        label="optimum",
        zorder=5,
    )
    return style.finish(ax, *(names[j] if j == d else f"coefficient of {names[j]}" for j in pair))


def _heights(
    problem: Problem, params: np.ndarray, directions: np.ndarray, least: float
) -> Callable[[np.ndarray], np.ndarray]:
    """The mean loss after moves from the optimum along two directions."""
    if problem.loss.is_squared:
        curvature = problem.hessian_product(directions, None) @ directions.T
        return lambda moves: least + np.einsum("...i,ij,...j", moves, curvature, moves)
    block = sample_of(problem.source, _CONTOUR_ROWS / problem.source.n_rows).block
    assert block is not None
    scores, along = (
        block.scores_at(params, None, with_offset=True),
        block.scores_at(directions, None),
    )

    def excess(moves: np.ndarray) -> np.ndarray:
        return problem.loss.value_and_derivative(scores + moves @ along, block.target)[0].mean(-1)

    return lambda moves: least - excess(np.zeros(2)) + np.array([excess(row) for row in moves])


def _positions(parameters: Sequence[int | str], names: list[str]) -> list[int]:
    known: dict[int | str, int] = {j: j for j in range(len(names) - 1)}
    known |= {name: j for j, name in enumerate(names)}
    pair = [known[each] for each in parameters if each in known]
    if len(parameters) != 2 or len(set(pair)) != 2:
        raise ValueError(
            f'parameters must be two different columns, or "intercept"; got {parameters!r}'
        )
    return pair


def function(results: style.Results, *, ax: Axes | None = None) -> Axes:
    """Results of `minimize` on their function's curve, or on its contours if x is a pair."""
    routes = style.series(results, "path")
    first = routes[0].result
    if not isinstance(first, Minimum) or np.size(first.x) > 2:
        raise ValueError("function draws results of minimize, in one or two variables")
    points = [route.result.path.reshape(-1, np.size(first.x)) for route in routes]
    ax = style.axes(ax)

    def heights(points: np.ndarray) -> np.ndarray:
        def height(point: np.ndarray) -> float:
            try:
                return float(np.squeeze(first.function(point.reshape(np.shape(first.x))[()])))
            except (
                ArithmeticError,
                ValueError,
            ):  # the margin may lie outside the function's domain
                return np.nan

        with np.errstate(all="ignore"):
            return np.apply_along_axis(height, -1, points)

    if np.size(first.x) == 2:
        return style.finish(
            _draw_routes(ax, routes, points, heights, points[0][-1]), "x[0]", "x[1]"
        )
    is_mirrored = len(routes) == 1 and first.stop_reason is not None  # to show the far wall too
    (xs,) = _grid_around(
        np.vstack([*points, 2 * first.x - points[0][:1]] if is_mirrored else points)
    )
    ax.plot(xs, heights(xs[:, None]), color="0.6", label="f")
    _draw_lines(ax, routes, [np.column_stack([route, heights(route)]) for route in points])
    return style.finish(ax, "x", "f(x)")


def _grid_around(points: np.ndarray) -> list[np.ndarray]:
    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.15 * np.where(high > low, high - low, np.abs(high) + 1)
    return list(np.linspace(low - margin, high + margin, _GRID).T)


def _draw_routes(
    ax: Axes,
    routes: list[style.Series],
    points: list[np.ndarray],
    heights: Callable[[np.ndarray], np.ndarray],
    lowest: np.ndarray,
) -> Axes:
    xs, ys = _grid_around(np.vstack([*points, lowest]))
    surface = heights(np.stack(np.meshgrid(xs, ys), axis=-1))
    # Levels by area, so that contours are spread out however steep the walls are.
    levels = np.unique(np.nanquantile(surface, np.linspace(0.06, 0.98, 11) ** 2))
    contours = ax.contour(xs, ys, surface, levels, colors="0.75", linewidths=0.8)
    ax.clabel(contours, levels[1::3], fmt="%.3g", fontsize=8, colors="0.4")
    _draw_lines(ax, routes, points)
    return ax


def _draw_lines(ax: Axes, routes: list[style.Series], points: list[np.ndarray]) -> None:
    """Long routes are thin and lie underneath, so that they do not hide short ones."""
    longest = max(map(len, points))
    for (label, _, colour, marker), route in zip(routes, points, strict=True):
        is_short = len(route) <= 150
        ax.plot(
            *route.T, color=colour, label=label, linewidth=1.6 if is_short else 1, marker=marker,
            markersize=4, markevery=1 if is_short else [-1], zorder=4 - len(route) / longest,
        )  # fmt: skip
    x, y = np.array([route[0] for route in points]).T
    ax.scatter(x, y, s=50, color="white", edgecolors="black", label="start", zorder=5)


def _fitted_columns(X: Data, fit: Fit) -> Data:
    if fit.encoding is None or not is_frame(X):
        return select_columns(X, fit.feature_names)
    encoding = Encoding.from_json(fit.encoding)
    text = [column.name for column, _ in encoding.texts]
    return scan(X, features=encoding.names, text=text, missing=encoding.missing, na=encoding.na)
