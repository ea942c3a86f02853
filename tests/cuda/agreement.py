"""The GPU's answers against the CPU's: on a GPU, or with NUMBA_ENABLE_CUDASIM=1."""

import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import cuda

import fastgd
from fastgd.blocks.cuda import device
from fastgd.kernels.cuda import tiles
from fastgd.kernels.cuda.runtime import IS_SIMULATED
from fastgd.solvers import glances
from tests.problems import METHODS, assert_same_fit, raw, standard

# The simulator's threads wait for each other by polling, so each barrier takes a few of these.
sys.setswitchinterval(1e-5 if IS_SIMULATED else sys.getswitchinterval())


def shared_array(memory, shape, dtype, alignment=None):
    """The simulator's own looks and then stores, so two threads can end with different arrays."""
    caller = sys._getframe(1)
    return memory._allocations.setdefault((caller.f_code, caller.f_lineno), np.empty(shape, dtype))


if IS_SIMULATED:
    from numba.cuda.simulator.kernelapi import FakeCUDAShared

    FakeCUDAShared.array = shared_array

# Several tiles and blocks, of rows both narrower and wider than a block.
SHAPES = [(1, 1), (1500, 1), (300, 13), (250, 37)] + [(200_003, 3), (5001, 300), (300, 2048)] * (
    not IS_SIMULATED
)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "C"), ("f4", "F")])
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
    if large_steps:  # a batch then takes several tiles, and so several blocks
        monkeypatch.setattr(tiles, "TILE_BYTES", 80)
    options = {
        "batch_size": 7,
        "l2": 0.1,
        "l1": 0.5,
        "upper": [np.inf, 0.1, np.inf],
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


def targets(loss, score):
    rng = np.random.default_rng(1)
    if loss == "logistic":
        return np.where(score + rng.logistic(size=len(score)) > 0, "yes", "no")
    if loss in ("poisson", "tweedie:1.5"):
        return rng.poisson(np.exp(score)) * 1.0
    return rng.gamma(2, np.exp(score)) if loss == "gamma" else score + rng.standard_t(3, len(score))


LOSSES = ["squared", "logistic", "poisson", "gamma", "tweedie:1.5", "huber:1", "quantile:0.7"]


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_with_an_offset_and_bounds(loss):
    X, _ = standard(40, 2)
    y, offset = targets(loss, X @ [0.5, -0.5]), np.sin(np.arange(40))
    options = {
        "loss": loss,
        "offset": offset,
        "lower": -0.1,
        "tol": 1e-3 if "quantile" in loss else 1e-10,
    }
    fit, expected = assert_agrees(X * [1, 2] + 10, y, **options)
    assert fit.converged
    assert fit.training_score == pytest.approx(expected.training_score)
    steps = {"method": "minibatch", "batch_size": 20, "n_epochs": 1, "tol": None}
    assert_agrees(X, y, **options | steps, learning_rate=0.05)
    predicted = fit.predict(cuda.to_device(X), offset=offset)
    if loss == "logistic":
        assert predicted.tolist() == fit.predict(X, offset).tolist()
        predicted = fit.predict_proba(cuda.to_device(X), 0.5)
        np.testing.assert_allclose(predicted.copy_to_host(), fit.predict_proba(X, 0.5))
    else:
        np.testing.assert_allclose(predicted.copy_to_host(), fit.predict(X, offset))


def test_auto_steps_on_another_loss():
    X, _ = standard(32, 2)
    steps = {"method": "minibatch", "batch_size": 16, "n_epochs": 1, "tol": None}
    assert_agrees(X + 5, targets("poisson", X[:, 0]), loss="poisson", **steps)


@pytest.mark.parametrize("loss", ["logistic", "huber"])
def test_a_table_that_is_sampled(loss, monkeypatch):
    monkeypatch.setattr(glances, "_FEWEST_SAMPLED", 30)
    X, _ = standard(320, 1)
    y, options = targets(loss, X[:, 0]), {"sample_weight": np.arange(320) % 7, "tol": 1e-4}
    fit, expected = (fastgd.solve(X, y, loss=loss, device=d, **options) for d in ("cuda", "cpu"))
    assert (fit.converged, fit.loss) == (True, pytest.approx(expected.loss, rel=1e-4))


def test_separation_is_found():
    with pytest.warns(fastgd.SeparationWarning):
        fastgd.solve([0, 1, 2, 3], [0, 0, 1, 1], loss="logistic", tol=1e-3, device="cuda")


@pytest.mark.parametrize("labels", [[False, True], [0.0, 1.0], [-1, 1], [0.25, 0.75]], ids=str)
def test_labels_on_the_gpu(labels):
    X, _ = standard(30, 1)
    y = np.array(labels)[(targets("logistic", X[:, 0]) == "yes") * 1]
    options = {"loss": "logistic", "tol": 1e-4}
    fit, expected = (
        fastgd.solve(*map(cuda.to_device, (X, y)), **options),
        fastgd.solve(X, y, **options),
    )
    assert fit.classes.tolist() == expected.classes.tolist()
    assert fit.loss == pytest.approx(expected.loss, rel=1e-4)
    got = fastgd.gradient(*map(cuda.to_device, (X, y, fit.coef + 1)), loss="logistic")
    np.testing.assert_allclose(
        np.hstack(got), np.hstack(fastgd.gradient(X, y, fit.coef + 1, loss="logistic"))
    )


VIEWS = {
    "beside its target": lambda table: (table[:, :-1], table[:, -1:]),
    "from an odd address": lambda table: (table[1:, 1:], table[1:, 0]),
    "one column": lambda table: (table[:, 0], table[:, 1]),
    "reversed": lambda table: (table[::-1, :2], table[::-1, -1:]),
    "every other": lambda table: (table[::2, ::2], table[::2, 1]),
}


@pytest.mark.parametrize("cut", VIEWS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_views(cut, dtype):
    table = np.column_stack(standard(150, 4)).astype(dtype)
    (X, y), on_gpu = VIEWS[cut](table), VIEWS[cut](cuda.to_device(table))
    coef = np.arange(1.0, 1 + X[0].size)
    got = fastgd.gradient(*on_gpu, coef, sample_weight=2.0)
    np.testing.assert_allclose(np.hstack(got), np.hstack(fastgd.gradient(X.astype("f8"), y, coef)))


def test_score_takes_arrays_on_the_gpu():
    X, y = standard(30, 2)
    fit, weights = fastgd.solve(X, y), np.arange(30.0)
    assert fit.score(*map(cuda.to_device, (X, y, weights))) == pytest.approx(
        fit.score(X, y, weights)
    )


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_host_array_is_sent_without_a_whole_copy(order, monkeypatch):
    monkeypatch.setattr(device, "_COPIED_BYTES", 2**16)
    X = np.array(standard(20_000, 10)[0], order=order)
    X.flags.writeable = False
    gpu = device.Device.of(X)
    tracemalloc.start()
    sent = gpu.borrow(X, "X")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes * (IS_SIMULATED + 0.3)  # the simulator's own memory is the host's
    assert sent.strides == X.strides
    np.testing.assert_array_equal(sent.copy_to_host(), X)


def test_threads_do_not_share_scratch_arrays(monkeypatch):
    context = cuda.current_context()
    monkeypatch.setattr(cuda, "current_context", lambda: context)  # the simulator's is always new
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(device.Device.of, None).result()
    own = device.Device.of(None)
    first = own.put("params", np.arange(3.0))
    other.put("params", np.zeros(3))
    assert own.download(first).tolist() == [0, 1, 2]
    assert own.put("params", np.ones(3)) is first


def test_divergence():
    rates = []
    for where in ("cuda", "cpu"):
        with pytest.raises(fastgd.DivergenceError) as caught:
            fastgd.solve(*raw(20, 2), method="minibatch", learning_rate=1, device=where)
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
        ({"offset": bad[:, 1]}, "offset .* row 33"),
        ({"y": cuda.to_device(30.0 - np.arange(40)), "loss": "poisson"}, "-1.0 at row 31"),
        ({"y": cuda.to_device(np.arange(40) % 3), "loss": "logistic"}, "two classes, but it has 3"),
        ({"y": cuda.to_device(np.ones(40)), "loss": "logistic"}, "only one class"),
        ({"l1": "cv"}, "cannot be chosen on a GPU"),
        ({"inference": "robust"}, "does not run on a GPU"),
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
