"""fastgd inside other people's processes: threads, forks, signals and caches."""

import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fastgd
from fastgd.blocks.dense import Dense

DATA = """
import numpy as np, fastgd
rng = np.random.default_rng(0)
X = rng.standard_normal((40_000, 20))
y = X.sum(axis=1) + rng.standard_normal(len(X))
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@posix
@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_threads_and_forks_under_each_layer(python, layer):
    script = """
import multiprocessing, numba
from concurrent.futures import ThreadPoolExecutor
try:
    numba.get_num_threads()
except ValueError:
    print("absent")
    raise SystemExit
def fit(_):
    return fastgd.solve(X, y).coef.tobytes()
first = fit(0)
with multiprocessing.get_context("fork").Pool(2) as children:
    forked = children.map_async(fit, range(4)).get(timeout=120)
with ThreadPoolExecutor(4) as threads:
    print({first} == {*forked, *threads.map(fit, range(60))})
"""
    libraries = str(Path(sys.prefix, "lib"))  # where pip puts TBB
    output = python(
        DATA + script, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="2", LD_LIBRARY_PATH=libraries
    )
    if output == "absent":
        pytest.skip(f"{layer} is not installed")
    assert output == "True"


def test_a_fit_does_not_wait_for_another_threads(monkeypatch):
    moments, both_inside = Dense.moments, threading.Barrier(2, timeout=30)
    monkeypatch.setattr(Dense, "moments", lambda self: (both_inside.wait(), moments(self))[1])
    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(lambda _: fastgd.solve([0, 1, 2], [1, 3, 4]).converged, range(2)))


def test_the_same_bits_on_any_number_of_threads(python):
    script = """
import hashlib, scipy.sparse
wide = rng.standard_normal((len(X), 150))
fits = [
    fastgd.solve(X, y),
    fastgd.solve(wide, y),
    fastgd.solve(wide, y, l1=1e-3),
    fastgd.solve(wide, y, method="minibatch"),
    fastgd.solve(wide, y, method="minibatch", learning_rate=0.01, n_epochs=2, tol=None),
    fastgd.solve(scipy.sparse.csr_array(wide * (wide > 1)), y),
]
print([hashlib.sha256(np.append(fit.coef, fit.loss)).hexdigest() for fit in fits])
"""
    counts = [dict.fromkeys(["NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"], n) for n in "123"]
    assert len({python(DATA + script, **count) for count in counts}) == 1


def test_importing_starts_nothing_and_a_fit_leaves_settings_alone(python):
    script = """
import multiprocessing, sys, numba, scipy.linalg, threadpoolctl
assert multiprocessing.get_start_method(allow_none=True) is None
assert not numba.np.ufunc.parallel._is_initialized
assert not {"sklearn", "pandas", "matplotlib", "dask", "polars"} & set(sys.modules)
numba.set_num_threads(1)
before = threadpoolctl.threadpool_info()
fastgd.solve(np.tile(X, 4), y, n_threads=2)
print(numba.get_num_threads(), threadpoolctl.threadpool_info() == before)
"""
    assert python(DATA + script) == "1 True"


@posix
@pytest.mark.parametrize("method", ["batch", "minibatch", "stochastic"])
def test_ctrl_c_ends_a_run_that_would_never_end(python, method):
    script = f"""
import os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
options = dict(method="{method}", learning_rate=1e-6, tol=None)
fastgd.solve(X, y, n_epochs=20, **options)
threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    fastgd.solve(X, y, n_epochs=10**12, **options)
except KeyboardInterrupt:
    print(fastgd.solve(X, y).converged)
"""
    assert python(DATA + script) == "True"


def test_kernels_are_cached_on_disk(python, tmp_path):
    script = DATA + "fastgd.gradient(X[:9], y[:9], X[0])"
    settings = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DEBUG_CACHE": "1"}
    assert "data saved" in python(script, **settings)
    again = python(script, **settings)
    assert "data loaded" in again
    assert "data saved" not in again


def test_no_writable_cache_directory(python, tmp_path):
    shutil.copytree(
        Path(fastgd.__file__).parent, tmp_path / "fastgd", ignore=lambda *_: ["__pycache__"]
    )
    (blocked := tmp_path / "fastgd" / "kernels" / "__pycache__").touch()  # a file stops root too
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "x"))
    script = DATA + "print(fastgd.gradient([1, 2], [2, 4], [1])[0], fastgd.__file__)"
    assert python(script, **nowhere) == f"2.5 {tmp_path / 'fastgd' / '__init__.py'}"


def test_a_cpu_without_avx512(python):
    script = """
assert fastgd.kernels.simd.VECTOR_BYTES == 32
fit = fastgd.solve(X[:99, :11], y[:99])
best = np.linalg.lstsq(np.column_stack([X[:99, :11], np.ones(99)]), y[:99])[0]
options = dict(method="stochastic", learning_rate=0.01, n_epochs=1, tol=None)
ours, theirs = (m.solve(X[:99, :11], y[:99], **options).coef for m in (fastgd, fastgd.reference))
print(np.allclose(fit.coef, best[:-1]), np.allclose(ours, theirs))
"""
    assert python(DATA + script, NUMBA_CPU_NAME="generic") == "True True"


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_damaged_cache_file_is_rebuilt(python, tmp_path, suffix, share):
    script = "import fastgd; print(fastgd.gradient([1, 2], [2, 4], [1])[0])"
    settings = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DEBUG_CACHE": "1"}
    python(script, **settings)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(path, int(share * path.stat().st_size))
    assert python(script, **settings).endswith("2.5")
    assert "data saved" not in python(script, **settings)


def test_a_full_disk_does_not_stop_a_fit(python, tmp_path):
    script = """
    import errno, os, fastgd
    def fail(*_):
        print("refused")
        raise OSError(errno.ENOSPC, "No space left on device")
    os.replace = fail
    print(fastgd.gradient([1, 2], [2, 4], [1])[0])
    """
    assert python(script, NUMBA_CACHE_DIR=str(tmp_path)).split() == ["refused", "2.5"]


def test_kernels_compile_although_the_jit_is_disabled(python, tmp_path):
    script = """
import numba
fit = fastgd.solve(X, y, method="minibatch")
print(fit.converged, type(numba.njit(lambda: 1)).__name__)
"""
    output = python(DATA + script, NUMBA_DISABLE_JIT="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert output == "True function"  # and other people's code is left as Python


def test_an_edited_loss_is_compiled_again(python, tmp_path):
    module = """
from dataclasses import dataclass
from fastgd.losses import Squared
@dataclass(frozen=True)
class Scaled(Squared):
    def value_and_derivative(self, score, y):
        return {} * (score - y) * (score - y), score
"""
    script = """
    import numpy as np, mine
    from fastgd.sources.memory import open_block
    print(open_block([0.0], [1.0], None, 1).gradient(mine.Scaled(), np.zeros((1, 2)), None)[0, -1])
    """
    for factor in (2.0, 30.0):
        (tmp_path / "mine.py").write_text(module.format(factor))
        assert python(script, NUMBA_CACHE_DIR=str(tmp_path / "cache")) == str(factor)


@posix
@pytest.mark.parametrize(
    ("in_parent", "expected"), [("fastgd.scan('t.csv')", "fitted"), ("fit()", '"spawn"')]
)
def test_a_forked_child_never_hangs_in_polars(python, in_parent, expected):
    script = f"""
import multiprocessing
open("t.csv", "w").write("x,y\\n1,2\\n2,4\\n")
def fit():
    try:
        return "fitted" * fastgd.solve(fastgd.scan("t.csv", "y")).converged
    except RuntimeError as error:
        return str(error)
{in_parent}
with multiprocessing.get_context("fork").Pool(1) as child:
    print(child.apply_async(fit).get(timeout=60))
"""
    assert expected in python(DATA + script)
