"""How kernels are compiled and cached."""

import hashlib
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

from fastgd.kernels import threads

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would assume away the NaN that tells us the input is bad.
_ARITHMETIC = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}

# Numba only notices edits to a kernel's own file, not to the helpers that it calls.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def inlined(function: Function) -> Function:
    """Make a helper callable from kernels. It allocates nothing, so it counts no references."""
    return cast(Function, register_jitable(forceinline=True, _nrt=False, **_ARITHMETIC)(function))


class Kernel:
    """A function compiled on first use, once for each kind of arguments.

    Passing None for an argument removes its branches at compile time, and the length of a tuple
    is a compile-time constant.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._variants: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(self, *args: Any) -> Any:
        """Run on the calling thread."""
        return self._variant(args, parallel=False)(*args)

    def across(self, n_threads: int, *args: Any) -> Any:
        """Spread the kernel's `prange` over up to `n_threads` threads, when that is safe."""
        if n_threads == 1:
            return self(*args)
        with threads.pool(n_threads) as granted:
            return self._variant(args, parallel=granted)(*args)

    def _variant(self, args: tuple[Any, ...], parallel: bool) -> Callable[..., Any]:
        key = (parallel, *map(_kind, args))
        if key not in self._variants:
            self._variants[key] = self._compile(key, parallel)
        return self._variants[key]

    def _compile(self, key: tuple[Any, ...], parallel: bool) -> Callable[..., Any]:
        # Each variant has its own cache file: processes that share one can swap its entries.
        function = types.FunctionType(self._function.__code__, self._function.__globals__)
        digest = hashlib.sha256(_SOURCES + repr(key).encode()).hexdigest()[:16]
        function.__qualname__ = f"{function.__name__}_{digest}"
        jit: Any = numba.njit
        options = {"nogil": True, "parallel": parallel, "no_cfunc_wrapper": True, **_ARITHMETIC}
        try:
            return cast(Callable[..., Any], jit(cache=True, **options)(function))
        except RuntimeError:  # no writable cache directory
            return cast(Callable[..., Any], jit(**options)(function))


def _kind(argument: Any) -> Any:
    if type(argument) is np.ndarray:
        return argument.dtype.char, argument.ndim, argument.flags.writeable
    if type(argument) is tuple:
        return tuple(map(_kind, argument))
    return type(argument)
