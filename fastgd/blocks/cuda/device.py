"""Getting arrays to the GPU, or borrowing those that are there, on their owner's stream."""

import sys
import threading
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastgd.arrays import Data, as_floats, is_cuda, is_sparse
from fastgd.kernels.cuda.runtime import IS_SIMULATED, THREADS, DeviceArray, compiled, cuda

_BLOCKS_A_PROCESSOR = 4  # which the gradient kernel's registers and shared memory allow
_KEPT = 16  # devices, and scratch arrays on each. Those have up to 36 MB.
_COPIED_BYTES = 2**26  # of a host array at a time, if it must be copied to be sent


def _library(array: Data) -> str:
    return type(array).__module__.partition(".")[0]


def view(array: DeviceArray, shape: tuple[int, ...], strides: tuple[int, ...]) -> DeviceArray:
    """From the same first element. Numba's own `reshape` and indexing are not NumPy's.

    It names no stream, so whoever is given one must be given finished work.
    """
    if IS_SIMULATED:
        return type(array)(np.lib.stride_tricks.as_strided(array._ary, shape, strides))
    return cuda.devicearray.DeviceNDArray(shape, strides, array.dtype, gpu_data=array.gpu_data)


class Device:
    """The current GPU, and a stream on it. Only one thread may use it."""

    def __init__(self, handle: int | None) -> None:
        self._context = cuda.current_context()  # kept, so that no other takes its id
        if IS_SIMULATED:
            self.stream = cuda.stream()
        else:
            self.stream = cuda.external_stream(handle) if handle else cuda.default_stream()
        self.scratch = lru_cache(_KEPT)(lambda name, *shape: self.empty(*shape))
        """The same array each time: making one takes longer than a pass over a small table."""
        self.n_processors = 2 if IS_SIMULATED else cuda.get_current_device().MULTIPROCESSOR_COUNT
        self.n_blocks = self.n_processors * (1 if IS_SIMULATED else _BLOCKS_A_PROCESSOR)
        self.nothing, self.no_order = self.empty(0), self.empty(0, dtype=np.intp)

    @staticmethod
    def of(X: Data) -> Device:
        """With the stream on which the work on X is queued."""
        if not cuda.is_available():
            raise RuntimeError(
                'device="cuda" needs an NVIDIA GPU and its driver, and none was found'
            )
        return _device(_stream_of(X), id(cuda.current_context()), threading.get_ident())

    def borrow(self, array: Data, name: str) -> DeviceArray:
        """A GPU array as it is, or a copy of one on the host."""
        if is_sparse(array):
            raise ValueError(f'device="cuda" takes dense data, but {name} is sparse')
        if not is_cuda(array):
            return self.upload(as_floats(array, name))
        if _library(array) in ("torch", "cupy"):
            index = array.device.index if _library(array) == "torch" else array.device.id
            if index != (current := cuda.get_current_device().id):
                raise ValueError(f"{name} is on GPU {index}, but GPU {current} is the current one")
        if hasattr(array, "__cuda_ndarray__"):
            return array
        return cuda.as_cuda_array(array.detach() if _library(array) == "torch" else array)

    def upload(self, array: np.ndarray) -> DeviceArray:
        """In its own order. One that is read-only or strided goes a piece at a time."""
        if array.ndim == 2 and array.flags.f_contiguous and not array.flags.c_contiguous:
            turned = self.upload(array.T)
            return view(turned, array.shape, turned.strides[::-1])
        if array.nbytes <= _COPIED_BYTES or (array.flags.c_contiguous and array.flags.writeable):
            return cuda.to_device(np.require(array, requirements=["C", "W"]), stream=self.stream)
        flat, width = self.empty(array.size, dtype=array.dtype), array[0].size
        length = max(1, _COPIED_BYTES // (width * array.itemsize))
        for start in range(0, len(array), length):
            piece = np.array(array[start : start + length], order="C").ravel()
            flat[start * width : start * width + len(piece)].copy_to_device(piece, self.stream)
            self.stream.synchronize()
        return view(flat, array.shape, (width * array.itemsize, array.itemsize)[: array.ndim])

    def put(self, name: str, vector: np.ndarray) -> DeviceArray:
        """Upload to the scratch array of that name."""
        vector, out = np.array(vector, np.float64), self.scratch(name, len(vector))
        if IS_SIMULATED:
            out.copy_to_device(vector)
        else:  # that method's checks take ten times as long as the copy
            cuda.cudadrv.driver.host_to_device(out, vector, vector.nbytes, self.stream)
        return out

    def empty(self, *shape: int, dtype: DTypeLike = np.float64) -> DeviceArray:
        return cuda.device_array(shape, dtype, stream=self.stream)

    def download(self, array: DeviceArray) -> np.ndarray:
        """It must be contiguous."""
        host = array.copy_to_host(stream=self.stream)
        self.stream.synchronize()
        return np.asarray(host)

    def launch(
        self, kernel: Callable[..., None], blocks: int | tuple[int, ...], *args: Any
    ) -> None:
        formula = next(
            (type(each).formula for each in args if hasattr(type(each), "formula")), None
        )
        with warnings.catch_warnings():  # small steps fill few blocks on purpose
            warnings.filterwarnings("ignore", ".*Grid size.*under-utilization")
            compiled(kernel, formula)[blocks, THREADS, self.stream](*args)

    def blocks_for(self, n_threads: int) -> int:
        return max(1, min(self.n_blocks, -(-n_threads // THREADS)))


@lru_cache(_KEPT)
def _device(stream: int | None, context: int, thread: int) -> Device:
    return Device(stream)


def _stream_of(X: Data) -> int | None:
    """PyTorch does not name its stream in the array interface, as CuPy does."""
    if IS_SIMULATED or not is_cuda(X):
        return None
    if _library(X) == "torch":
        return sys.modules["torch"].cuda.current_stream(X.device).cuda_stream
    return X.__cuda_array_interface__.get("stream")


def like(X: Data, result: DeviceArray) -> Data:
    """A finished GPU result in the library that X came from, with no copy.

    On the default stream Numba would export a stream of 0, which the array interface forbids.
    """
    result = view(result, result.shape, result.strides)
    if _library(X) == "torch":
        return sys.modules["torch"].as_tensor(result, device=X.device)
    return sys.modules["cupy"].asarray(result) if _library(X) == "cupy" else result
