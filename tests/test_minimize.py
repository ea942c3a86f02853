import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastgd import ConvergenceWarning, DivergenceError, minimize, schedules


def parabola(x):
    return 3 * x**2 - 2 * x + 5


def rosenbrock(x):
    return np.sum((1 - x[:-1]) ** 2 + 100 * (x[1:] - x[:-1] ** 2) ** 2)


@pytest.mark.parametrize("rate", ["auto", 0.1, schedules.InverseTime(0.2, 0.01)])
@pytest.mark.parametrize("grad", [None, lambda x: 6 * x - 2])
@pytest.mark.parametrize("x0", [0, 1e-12, 1 / 3, 0.33334, -40])
def test_parabola(rate, grad, x0):
    result = minimize(parabola, x0, grad=grad, learning_rate=rate)
    assert result.converged
    assert isinstance(result.x, float)
    assert (result.x, result.fun) == pytest.approx((1 / 3, 14 / 3), abs=1e-6)
    assert (result.path[0], result.path[-1]) == (x0, result.x)


def test_a_rate_makes_the_textbook_step():
    result = minimize(
        parabola, 2, grad=lambda x: 6 * x - 2, learning_rate=0.1, n_epochs=3, tol=None
    )
    assert result.path == pytest.approx([2, 1, 0.6, 0.44])


@pytest.mark.parametrize("options", [{}, {"tol": None}, {"n_epochs": 10}])
def test_too_large_a_rate_diverges(options):
    with pytest.raises(DivergenceError) as caught:
        minimize(parabola, 2, learning_rate=0.4, **options)
    assert (np.diff(caught.value.loss_history) > 0).all()
    assert minimize(parabola, 2, learning_rate=caught.value.suggested_rate).converged


@pytest.mark.parametrize("x0", [(-1.2, 1), [0.0] * 10])
def test_rosenbrock(x0):
    result = minimize(rosenbrock, x0)
    assert result.converged
    np.testing.assert_allclose(result.x, 1, atol=1e-6)


@given(st.floats(0.3, 4), st.sampled_from([-1, 1]))
def test_the_start_decides_between_two_wells(distance, side):
    result = minimize(lambda x: x**4 - 3 * x**2 + x, side * distance)
    assert result.x == pytest.approx({-1: -1.30084, 1: 1.13090}[side], abs=1e-4)


@pytest.mark.parametrize(
    ("fun", "x0", "best"),
    [
        (lambda x: math.cosh(x - 1), 50, 1),
        (lambda x: x - np.log(x), 30, 1),
        (lambda x: (x * 1e6 - 3) ** 2, 1e-6, 3e-6),
        (lambda x: 1e-20 * (x - 5e4) ** 2, 0, 5e4),
        (lambda x: abs(x - 2), 0, 2),
    ],
)
def test_awkward_functions(fun, x0, best):
    assert minimize(fun, x0).x == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("fun", [lambda x: -(x**2), lambda x: x])
def test_a_function_with_no_minimum(fun):
    with pytest.raises(DivergenceError, match="no minimum"):
        minimize(fun, 1.0)


def test_a_wrong_gradient_is_not_convergence():
    with pytest.warns(ConvergenceWarning, match="grad is right"):
        assert not minimize(parabola, 2, grad=lambda x: -x).converged


def test_callback_and_epoch_limit():
    assert (
        minimize(rosenbrock, (-1.2, 1), callback=lambda so_far: so_far.n_epochs == 4).stop_reason
        == "callback"
    )
    with pytest.warns(ConvergenceWarning):
        assert minimize(parabola, 2, learning_rate=1e-6).n_epochs == 1000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x0": np.nan}, "x0 contains NaN"),
        ({"x0": []}, "empty"),
        ({"x0": [1, 2]}, "one real number"),
        ({"fun": lambda x: np.inf}, "not finite at x0"),
        ({"grad": lambda x: [1, 2]}, "2 values"),
        ({"grad": 3}, "grad must be a function"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        minimize(**{"fun": parabola, "x0": 1.0} | arguments)


def line_fit(x):
    return lambda p: np.mean((p[0] * x + p[1] - 2 * x - 50) ** 2) + 1


@pytest.mark.parametrize(
    ("fun", "x0", "least"),
    [
        (line_fit(np.linspace(1e5, 1e6, 50)), [0, 0], 1),
        (line_fit(np.linspace(1990, 2025, 50)), [0, 0], 1),
        (line_fit(1.7e9 + np.linspace(0, 3e7, 50)), [0, 0], 1),
        (lambda v: (v - 1e12) ** 2 + 1e16, 0.0, 1e16),
        (lambda p: 1e12 * (p[0] - 1) ** 2 + 1e-6 * (p[1] - 1000) ** 2 + 1, [0, 0], 1),
        (lambda p: (p[0] + p[1] - 1) ** 2 + 1, [3, 4], 1),
        (lambda p: np.sum(10.0 ** np.linspace(-3, 6, 150) * (p - 1) ** 2) + 1, np.zeros(150), 1),
    ],
)
def test_badly_scaled_functions(fun, x0, least):
    result = minimize(fun, x0)
    assert result.converged
    assert result.fun == pytest.approx(least, rel=1e-7)
    assert (np.diff(result.loss_history) <= 1e-13 * result.loss_history[1:]).all()


def test_a_small_gradient_is_not_convergence():
    scales = np.array([1e12, 1e-2])
    with pytest.warns(ConvergenceWarning):
        result = minimize(lambda p: scales @ (p - 1) ** 2, [0, 0], learning_rate=4e-13)
    assert result.x == pytest.approx([1, 0], abs=1e-6)


def test_a_saddle_point_is_not_a_minimum():
    with pytest.warns(ConvergenceWarning, match="saddle"):
        assert not minimize(lambda p: p[0] ** 2 + (p[1] ** 2 - 1) ** 2, [1, 0]).converged
