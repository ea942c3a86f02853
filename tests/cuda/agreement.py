"""The GPU's answers against the CPU's: on a GPU, or with NUMBA_ENABLE_CUDASIM=1."""

import numpy as np
import pytest
from numba import cuda

import fastgd
from fastgd.blocks.cuda import block
from fastgd.kernels.cuda.runtime import IS_SIMULATED
from tests.problems import METHODS, assert_same_fit, raw, standard

# Several tiles and blocks, of rows both narrower and wider than a block.
SHAPES = [(1, 1), (1500, 1), (300, 13), (250, 37)] + [(200_003, 3), (5001, 300), (300, 2048)] * (
    not IS_SIMULATED
)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "F")])
def test_gradient_and_predict(shape, dtype, order):
    X, y = (np.array(array, dtype, order=order) for array in standard(*shape))
    fit, on_gpu = fastgd.solve(X, y), cuda.to_device(X)
    expected = fastgd.gradient(X.astype("f8"), y, fit.coef + 1, 2.0)
    for got, wanted in zip(
        fastgd.gradient(on_gpu, cuda.to_device(y), fit.coef + 1, 2.0), expected, strict=True
    ):
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(fit.predict(on_gpu).copy_to_host(), fit.predict(X), atol=1e-8)


def assert_agrees(X, y, **options):
    options["sample_weight"] = 1000 * np.random.default_rng(0).random(len(y))
    fit, expected = (fastgd.solve(X, y, device=device, **options) for device in ("cuda", "cpu"))
    assert_same_fit(fit, expected, 1e-7)
    assert fit.loss == pytest.approx(expected.loss, rel=1e-7)
    return fit, expected


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("large_steps", [False, True])
def test_textbook_steps(method, large_steps, monkeypatch):
    if large_steps:
        monkeypatch.setattr(block, "SMALL_BATCH_VALUES", 0)
    options = {
        "batch_size": 7,
        "l2": 0.1,
        "l1": 0.5,
        "n_epochs": 2,
        "tol": None,
        "fit_intercept": large_steps,
    }
    fit, expected = assert_agrees(
        *standard(30, 3), method=method, learning_rate=lambda t: 0.02 / (1 + t), **options
    )
    np.testing.assert_allclose(fit.loss_history, expected.loss_history)


@pytest.mark.parametrize("penalty", [{}, {"l1": 0.1}, {"l2": 0.1}])
def test_auto(penalty):
    X, y = raw(140, 17)
    X[:, 0] = X[:, 1] + X[:, 2]
    assert assert_agrees(X, y, **penalty)[0].converged


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize("penalty", [{"l2": 0.1}, {"l1": 0.1}])
def test_auto_by_small_steps(method, penalty):
    assert_agrees(*raw(30, 3), method=method, batch_size=8, n_epochs=2, tol=None, **penalty)


def test_divergence():
    rates = []
    for device in ("cuda", "cpu"):
        with pytest.raises(fastgd.DivergenceError) as caught:
            fastgd.solve(*raw(20, 2), method="minibatch", learning_rate=1, device=device)
        rates.append(caught.value.suggested_rate)
    assert rates[0] == rates[1]


def test_refusals():
    from scipy.sparse import csr_array

    X, y = standard(40, 3)
    bad = X.copy()
    bad[33, 1] = np.nan
    for arguments, message in [
        ({"X": bad}, "NaN at row 33, column 1"),
        ({"sample_weight": 20.5 - np.arange(40)}, "negative at row 21"),
        ({"X": csr_array(X)}, "dense"),
        ({"y": X}, "one column"),
        ({"X": np.ones((40, 2049))}, "limit"),
        ({"validation": 0.2}, "not a fraction"),
    ]:
        with pytest.raises(ValueError, match=message):
            fastgd.solve(**{"X": X, "y": y, "device": "cuda"} | arguments)


@pytest.mark.skipif(IS_SIMULATED, reason="needs a real GPU")
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_other_libraries_arrays_are_used_on_their_stream(name):
    library, (X, y) = pytest.importorskip(name), standard(100_000)
    stream = (
        library.cuda.stream(library.cuda.Stream())
        if name == "torch"
        else library.cuda.Stream(non_blocking=True)
    )
    with stream:
        both = (
            library.asarray(
                np.column_stack([X, y]), **({"device": "cuda"} if name == "torch" else {})
            )
            * 2
        )
        fit = fastgd.solve(both[:, :-1], both[:, -1])
        predictions = fit.predict(both[:, :-1])
        assert type(predictions) is type(both)
        np.testing.assert_allclose(
            predictions.tolist(), fastgd.solve(2 * X, 2 * y).predict(2 * X), atol=1e-7
        )
