"""Every kernel compiles for real GPUs, and to what. The simulator shows neither. Needs no GPU."""

import inspect
import re
import subprocess
from ctypes import c_void_p
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda
from numba.cuda.typing.typeof import typeof

from fastgd import losses
from fastgd.blocks.cuda import device
from fastgd.kernels.cuda import gradient, tables
from fastgd.kernels.cuda.runtime import THREADS, compiled
from fastgd.kernels.cuda.tiles import Rows, Tiling

(PTXAS,) = (f.locate() for f in metadata.files("nvidia-cuda-nvcc-cu12") if f.stem == "ptxas")
LOSSES = [
    *(losses.Squared(), losses.Logistic(), losses.Poisson(), losses.Gamma(), losses.Tweedie(1.5)),
    *(losses.Huber(1), losses.Quantile(0.5), losses.Quantile(0.5).smoothed(1)),
]
# What one processor of an H100 has. It keeps a kilobyte of shared memory for each block.
REGISTERS, SHARED_BYTES = 2**16, 228 * 1024


def array(*shape, dtype="f8", strides=None, stream=0):
    """One of the driver's own class, at a made-up address."""
    memory = SimpleNamespace(device_ctypes_pointer=c_void_p(4096))
    strides = strides or np.empty(shape, dtype).strides
    return cuda.devicearray.DeviceNDArray(shape, strides, dtype, stream, memory)


V, M, ORDER = array(9), array(9, 3), array(9, dtype="i8")
TABLES = {
    "float64": Rows(M, V, V, V, ORDER),
    "float32": Rows(array(9, 3, dtype="f4"), array(9, dtype="f4"), V, V, ORDER),
    "views": Rows(array(9, 3, dtype="f4", strides=(16, 4)), *[array(9, strides=(-8,))] * 3, ORDER),
}
MODEL, TILING = gradient.Model(V, V), Tiling.of(M, False, 9)


def launches(rows, loss=LOSSES[1]):
    rule = gradient.Rule(2, 1.0, True, V, M)
    return {
        gradient.sum_parts: (rows, TILING, MODEL, loss.compiled, M),
        gradient.add_parts: (M, V),
        gradient.steps: (rows, TILING, MODEL, loss.compiled, rule, (0, 2), M),
        gradient.score_rows: (rows, TILING, MODEL, V, V),
        tables.gram_parts: (*rows[:3], V, M),
        tables.inspect_rows: (rows, 3, M),
        tables.squared_norms: (rows.X, V),
        tables.copy_rows: (rows, 1.0, TABLES["float64"]),
        tables.subtract: (array(9, dtype="?"), rows.y, V),
        tables.transform_rows: (rows.X, ORDER, V, V, M, M),
    }


@pytest.fixture
def build(monkeypatch, tmp_path):
    """A kernel's PTX, and what the assembler says of it."""

    def built(kernel, arguments, capability=(9, 0)):
        gpu = SimpleNamespace(compute_capability=capability)
        monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: gpu)
        ptx, _ = cuda.compile_ptx(kernel, tuple(map(typeof, arguments)), cc=capability)
        (tmp_path / "k.ptx").write_text(ptx.rstrip("\0"))
        flags = ["--compile-only"] * (kernel is gradient.steps)  # it links with the runtime
        command = [PTXAS, "-v", "-arch=sm_{}{}".format(*capability), *flags, "k.ptx"]
        report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return ptx, report.stderr

    return built


def figure(pattern, report):
    return max(map(int, re.findall(pattern, report)))


def test_no_kernel_is_left_out():
    public = {
        value
        for module in (gradient, tables)
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__
    }
    assert public == set(launches(TABLES["float64"]))


@pytest.mark.parametrize(
    ("capability", "table"), [((7, 5), "float64"), ((8, 0), "float32"), ((9, 0), "views")]
)
def test_kernels_compile_with_no_spills(build, capability, table):
    for kernel, arguments in launches(TABLES[table]).items():
        report = build(kernel, arguments, capability)[1]
        assert figure(r"(\d+) bytes spill", report) == 0, kernel
        assert figure(r"Used (\d+) registers", report) * THREADS <= REGISTERS


@pytest.mark.parametrize(
    ("loss", "table"),
    [
        *((loss, "float32") for loss in LOSSES),
        (LOSSES[0], "float64"),
        (LOSSES[1], "float64"),
        (LOSSES[1], "views"),
    ],
    ids=str,
)
def test_the_gradient_fills_a_processor(build, loss, table):
    ptx, report = build(gradient.sum_parts, launches(TABLES[table], loss)[gradient.sum_parts])
    n_blocks = device._BLOCKS_A_PROCESSOR
    assert figure(r"Used (\d+) registers", report) <= REGISTERS // (n_blocks * THREADS) == 64
    assert figure(r"(\d+) bytes (?:spill|stack)", report) == 0
    assert n_blocks * (figure(r"(\d+) bytes smem", report) + 1024) <= SHARED_BYTES
    wide = re.findall(r"(ld\.global|st\.shared)[.\w]*\.v2\.[ub]64", ptx)
    assert sorted(wide[:12]) == ["ld.global"] * 6 + ["st.shared"] * 6
    assert wide.index("st.shared") >= 5  # the assembler moves the last load ahead of the stores


def test_views_keep_their_memory_and_their_strides():
    reversed_column = array(9, 1, strides=(-8, 8))
    vector = device.view(reversed_column, (9,), (-8,))
    assert (typeof(vector).layout, vector.gpu_data) == ("A", reversed_column.gpu_data)
    assert typeof(device.view(V, (9, 1), (32, 8))).layout == "A"
    assert typeof(device.view(V, (9,), (0,))).layout == "A"


def test_a_result_exports_no_stream_of_zero():
    class DefaultStream:
        def __int__(self):
            return 0

    result = array(9, stream=DefaultStream())
    assert result.__cuda_array_interface__["stream"] == 0
    assert device.like(M, result).__cuda_array_interface__["stream"] is None


@pytest.mark.parametrize("kernel", [gradient.sum_parts, gradient.steps])
def test_a_kernel_links_takes_its_arguments_and_is_cached(kernel, monkeypatch, tmp_path):
    """All of a launch but the driver's part."""
    gpu = SimpleNamespace(compute_capability=(9, 0), id=0)
    for name, value in {
        "dispatcher.get_current_device": lambda: gpu,
        "cudadrv.devices.get_context": lambda *_: SimpleNamespace(device=gpu),
        "codegen.JITCUDACodegen.magic_tuple": lambda _: (9, 0),
        "dispatcher._Kernel.bind": lambda self: self._codelibrary.get_cubin((9, 0)),
        "core.config.CACHE_DIR": str(tmp_path),
    }.items():
        monkeypatch.setattr(f"numba.cuda.{name}", value)
    arguments, formula = launches(TABLES["views"])[kernel], type(LOSSES[1].compiled).formula
    for n_hits in (0, 1):
        dispatcher = compiled.__wrapped__(kernel, formula)  # as a new process would make it
        built = dispatcher.compile(tuple(map(dispatcher.typeof_pyval, arguments)))
        assert dispatcher.stats.cache_hits.total() == n_hits
    assert built.cooperative == (kernel is gradient.steps)
    flat = []
    for kind, value in zip(built.argument_types, arguments, strict=True):
        built._prepare_args(kind, value, 0, [], flat)
    ptx = built.inspect_asm((9, 0))
    assert len(flat) == ptx[ptx.index(".entry") :].partition(")")[0].count(".param")
