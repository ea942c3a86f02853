import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import fastgd
from tests.problems import METHODS, least_squares, standard


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_loss(ax):
    fit = fastgd.solve(*standard(), learning_rate=0.1, validation=0.2)
    assert fastgd.plot.loss({"a": fit}, ax=ax) is ax
    np.testing.assert_array_equal(lines(ax)["a"][:, 1], fit.loss_history)
    np.testing.assert_array_equal(lines(ax)["a, validation"][:, 1], fit.validation_history)
    assert (ax.get_xlabel(), ax.get_yscale()) == ("epoch", "log")


def test_paths(ax):
    X, y = standard(d=3)
    frame = pd.DataFrame(X, columns=["a", r"$\b$", "c"])
    fits = {
        m: fastgd.solve(frame, y, method=m, learning_rate=0.05, record_path=True) for m in METHODS
    }
    fastgd.plot.paths(fits, frame, y, parameters=(r"$\b$", "intercept"), ax=ax)
    coef, intercept, _ = least_squares(X, y)
    np.testing.assert_allclose(lines(ax)["optimum"], [[coef[1], intercept]])
    np.testing.assert_array_equal(lines(ax)["stochastic"], fits["stochastic"].path[:, [1, 3]])
    with pytest.raises(ValueError, match="parameters"):
        fastgd.plot.paths(fits, frame, y, parameters=("a", "z"))
    with pytest.raises(ValueError, match="record_path"):
        fastgd.plot.paths(fastgd.solve(X, y), X, y)


def test_a_function_of_a_number(ax):
    result = fastgd.minimize(lambda x: x**2, 2.0, learning_rate=0.25)
    fastgd.plot.function(result, ax=ax)
    np.testing.assert_allclose(lines(ax)["path"][:3], [[2, 4], [1, 1], [0.5, 0.25]])


def test_a_function_of_a_pair(ax):
    result = fastgd.minimize(lambda x: x[0] ** 2 + 5 * x[1] ** 2, [2, 1])
    np.testing.assert_array_equal(lines(fastgd.plot.paths(result, ax=ax))["path"], result.path)


def test_a_fit_over_its_points(ax):
    x = np.arange(11.0)
    fastgd.plot.fit(fastgd.solve(x, 2 * x + 1), x, 2 * x + 1, ax=ax)
    np.testing.assert_allclose(lines(ax)["fit"], [[0, 1], [10, 21]])


def test_a_fit_of_several_columns(ax):
    X, y = standard()
    fastgd.plot.fit(fit := fastgd.solve(X, y), X, y, ax=ax)
    np.testing.assert_array_equal(
        ax.collections[0].get_offsets(), np.column_stack([fit.predict(X), y])
    )


def test_a_fit_prints_briefly_and_escapes_names():
    X, y = standard(d=30)
    fit = fastgd.solve(pd.DataFrame(X).add_prefix("<b>\x1b"), y)
    assert repr(fit).startswith("Fit: converged after")
    assert repr(fit).endswith("(18 more)")
    assert "\x1b" not in repr(fit)
    assert "&lt;b&gt;" in fit._repr_html_()


def test_penalties(ax):
    path = fastgd.penalty_path(*standard(noise=3))
    assert fastgd.plot.penalties(path, ax=ax) is ax
    np.testing.assert_allclose(lines(ax)["x4"][:, 1], path.coefs[:, 4] * path.units[4])
    under = lines(ax.figure.axes[1])
    np.testing.assert_array_equal(under["mean of the folds"].T, [path.values, path.cv_loss])
    assert under[f"l1 = {path.best.l1:.3g}"][0, 0] == path.best.l1


def test_coefficients(ax):
    X, y = standard(d=2)
    frame = pd.DataFrame({"$a": X[:, 0], "b": X[:, 1], "twin": X[:, 1]})
    fit = fastgd.solve(frame, y, inference="classic")
    fastgd.plot.coefficients(fit, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$a", "b", "twin"]
    ends = ax.collections[0].get_segments()[0][:, 0]
    np.testing.assert_allclose(ends, [fit.summary().low[1], fit.summary().high[1]])
    assert [text.get_text() for text in ax.texts] == [" collinear"] * 2


@pytest.mark.parametrize("method", ["batch", "stochastic"])
def test_a_diverged_fit_can_be_drawn(method):
    x = np.linspace(0, 9, 400)
    options = {"method": method, "learning_rate": 0.5, "record_path": True}
    with pytest.raises(fastgd.DivergenceError) as caught:
        fastgd.solve(x, 2 * x + 1, **options)
    error = caught.value
    assert not error.result.converged
    assert np.isfinite(error.path).all()
    assert np.abs(error.path[-1]).max() > 100
    if method == "batch":
        assert len(error.path) == len(error.loss_history) + 1
        route = fastgd.plot.paths(error, x, 2 * x + 1).lines[0].get_xydata()
        np.testing.assert_array_equal(route, error.path[:, ::-1])


def test_a_diverged_minimum_can_be_drawn():
    with pytest.raises(fastgd.DivergenceError) as caught:
        fastgd.minimize(lambda x: x * x, 1.0, learning_rate=1.5)
    path = caught.value.path
    assert pickle.loads(pickle.dumps(caught.value)).suggested_rate == caught.value.suggested_rate
    np.testing.assert_allclose(path, (-2.0) ** np.arange(len(path)), rtol=1e-6)
    np.testing.assert_array_equal(fastgd.plot.function(caught.value).lines[1].get_xdata(), path)
