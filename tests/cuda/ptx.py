"""Every kernel compiles for real GPUs, which the simulator does not show. Needs no GPU."""

from types import SimpleNamespace

import pytest
from numba import boolean, cuda, float32, float64, int64

from fastgd.kernels.cuda import gradient, tables

V, M, ORDER = float64[::1], float64[:, ::1], int64[::1]


def signatures(X, y):
    return {
        gradient.sum_parts: (X, y, y, ORDER, int64, int64, V, V, M),
        gradient.add_parts: (M, V),
        gradient.large_step: (V, float64, float64, M, boolean, V),
        gradient.small_steps: (X, y, y, float64, ORDER, int64, V, M, boolean, V, V, V),
        gradient.predict_rows: (X, V, ORDER, V, V, V, V),
        tables.gram_parts: (X, y, y, V, M),
        tables.inspect_rows: (X, int64, y, y, M),
        tables.copy_rows: (X, y, y, ORDER, M),
        tables.transform_rows: (X, ORDER, V, V, M, M),
        tables.gather_capped: (M, y, y, float64, ORDER, float64, V, V),
    }


def test_no_kernel_is_left_out():
    public = {
        value
        for module in (gradient, tables)
        for name, value in vars(module).items()
        if hasattr(value, "py_func") and not value.targetoptions["device"]
    }
    assert public == set(signatures(M, V))


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)])
@pytest.mark.parametrize(
    ("X", "y"), [(M, V), (float32[:, :], float32[:])], ids=["float64", "float32"]
)
def test_kernels_compile(capability, X, y, monkeypatch):
    device = SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    for kernel, signature in signatures(X, y).items():
        ptx, _ = cuda.compile_ptx(kernel.py_func, signature, cc=capability)
        assert f".target sm_{capability[0]}0" in ptx
        assert ".entry" in ptx
