"""How kernels are compiled and cached."""

import hashlib
import inspect
import types
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import cast

from numba import config
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.cpu import CPUContext
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.core.types import Type
from numba.extending import overload

from fastgd.kernels import threads

# Full fastmath would assume away the NaN that tells us the input is bad.
_ARITHMETIC = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}
_KERNEL = {"nopython": True, "nogil": True, "no_cfunc_wrapper": True, **_ARITHMETIC}
_HELPER = {"forceinline": True, "_nrt": False, **_ARITHMETIC}  # helpers allocate nothing


def compiled_as[**P, R](
    choose: Callable[..., object],
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """In a kernel, a call of the function runs `choose(*its arguments' types)` instead."""

    def register(function: Callable[P, R]) -> Callable[P, R]:
        overload(function, jit_options=_HELPER, strict=False)(lambda *kinds: choose(*kinds))
        return function

    return register


def inlined[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make a helper callable from kernels. An argument that is None removes its branches."""
    return compiled_as(lambda *_: function)(function)


class Kernel[**P, R]:
    """A function compiled on first use, once for each kind of arguments."""

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run on the calling thread."""
        return self._serial(*args)

    @cached_property
    def _serial(self) -> Callable[..., R]:
        return cast(Callable[..., R], _dispatcher(self._function, False))

    def across(self, n_threads: int, *args: P.args, **kwargs: P.kwargs) -> R:
        """Spread the kernel's `prange` over up to `n_threads` threads, when that is safe."""
        if n_threads == 1:
            return self._serial(*args)
        with threads.pool(n_threads) as granted:
            return cast(R, _dispatcher(self._function, granted)(*args))


@cache
def _dispatcher(function: types.FunctionType, parallel: bool) -> CPUDispatcher:
    copy = types.FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ += "_parallel" * parallel
    dispatcher = _Dispatcher(copy, targetoptions={"parallel": parallel, **_KERNEL})
    with suppress(RuntimeError):  # there is no folder to write to
        dispatcher._cache = _Cache(copy)
    return dispatcher


class _Dispatcher(CPUDispatcher):
    """Compiles even under NUMBA_DISABLE_JIT, as the vector intrinsics have no Python form."""

    def compile(self, signature: Sequence[Type]) -> object:
        with global_compiler_lock:
            disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
            try:
                return super().compile(signature)
            finally:
                config.DISABLE_JIT = disabled


class _Cache(FunctionCache):
    """A file for each variant, as processes that share one can swap its entries.

    The cache only saves time, so no trouble with it may stop a fit.
    """

    def load_overload(self, signature: Sequence[Type], context: CPUContext) -> CompileResult:
        # Numba notices edits to a kernel's own file, but not to its helpers or its loss.
        losses = [_loss_source(kind) for kind in signature]
        identity = signature, losses, context.codegen().magic_tuple(), _kernel_sources()
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
        name = f"{self._impl.filename_base}-{digest}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, digest)
        # Numba's own method first imports all that it can compile, which cached code never needs.
        rtsys.initialize(context)
        with suppress(Exception):  # unpickling a damaged file can raise nearly anything
            return self._load_overload(signature, context)

    def save_overload(self, signature: Sequence[Type], compiled: CompileResult) -> None:
        with suppress(OSError):
            self.flush()  # the index may be the damaged file
            super().save_overload(signature, compiled)


@cache
def _kernel_sources() -> str:
    paths = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _loss_source(kind: Type) -> object:
    formula = getattr(getattr(kind, "instance_class", None), "formula", None)
    return formula and source_of(formula)


def source_of(formula: Callable[..., object]) -> object:
    """A loss that was typed at a prompt has no file, so its bytecode stands in."""
    code = formula.__code__
    path = Path(inspect.getfile(formula))
    return path.read_bytes() if path.is_file() else (code.co_code, code.co_consts, code.co_names)
