"""Getting arrays to the GPU, or borrowing those that are there, on their owner's stream."""

import sys
import warnings
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import DTypeLike

from fastgd.arrays import Data, as_floats, is_cuda, is_sparse
from fastgd.kernels.cuda.runtime import IS_SIMULATED, THREADS, DeviceArray, cuda

_BLOCKS_A_PROCESSOR = 4


def _library(array: Data) -> str:
    return type(array).__module__.partition(".")[0]


class Device:
    """The current GPU, and the stream on which the work on X is queued."""

    def __init__(self, X: Data) -> None:
        if not cuda.is_available():
            raise RuntimeError(
                'device="cuda" needs an NVIDIA GPU and its driver, and none was found'
            )
        self.stream = _stream_of(X)
        self.n_blocks = (
            2
            if IS_SIMULATED
            else _BLOCKS_A_PROCESSOR * cuda.get_current_device().MULTIPROCESSOR_COUNT
        )

    def borrow(self, array: Data, name: str) -> DeviceArray:
        """A GPU array as it is, or a copy of one on the host."""
        if is_sparse(array):
            raise ValueError(f'device="cuda" takes dense data, but {name} is sparse')
        if not is_cuda(array):
            return self.upload(np.ascontiguousarray(as_floats(array, name)))
        if _library(array) in ("torch", "cupy"):
            index = array.device.index if _library(array) == "torch" else array.device.id
            if index != (current := cuda.get_current_device().id):
                raise ValueError(f"{name} is on GPU {index}, but GPU {current} is the current one")
        if not hasattr(array, "__cuda_ndarray__"):
            array = cuda.as_cuda_array(array.detach() if _library(array) == "torch" else array)
        if array.dtype not in (np.float32, np.float64):
            raise ValueError(f"on the GPU, {name} must be float32 or float64, not {array.dtype}")
        return array

    def upload(self, array: np.ndarray) -> DeviceArray:
        return cuda.to_device(np.require(array, requirements=["C", "W"]), stream=self.stream)

    def empty(self, *shape: int, dtype: DTypeLike = np.float64) -> DeviceArray:
        return cuda.device_array(shape, dtype, stream=self.stream)

    def download(self, array: DeviceArray) -> np.ndarray:
        host = array.copy_to_host(stream=self.stream)
        self.stream.synchronize()
        return np.asarray(host)

    def launch(
        self,
        kernel: Mapping[tuple, Callable[..., None]],
        blocks: int | tuple[int, ...],
        *args: object,
    ) -> None:
        with warnings.catch_warnings():  # sequential steps fill one block on purpose
            warnings.filterwarnings("ignore", ".*Grid size.*under-utilization")
            kernel[blocks, THREADS, self.stream](*args)

    def blocks_for(self, n_threads: int) -> int:
        return max(1, min(self.n_blocks, -(-n_threads // THREADS)))


def _stream_of(X: Data) -> "cuda.cudadrv.driver.Stream":
    """PyTorch does not name its stream in the array interface, as CuPy does."""
    if IS_SIMULATED:
        return cuda.stream()
    handle = None
    if is_cuda(X) and _library(X) == "torch":
        handle = sys.modules["torch"].cuda.current_stream(X.device).cuda_stream
    elif is_cuda(X):
        handle = X.__cuda_array_interface__.get("stream")
    return cuda.external_stream(handle) if handle else cuda.default_stream()


def like(X: Data, result: DeviceArray) -> Data:
    """A GPU result in the library that X came from, with no copy."""
    if _library(X) == "torch":
        return sys.modules["torch"].as_tensor(result, device=X.device)
    return sys.modules["cupy"].asarray(result) if _library(X) == "cupy" else result
