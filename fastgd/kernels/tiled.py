"""Large products and factors of float64 matrices, as tiles that threads share out.

Each tile is one call of SciPy's BLAS on one thread. Tiles depend only on the shapes, so the number
of threads changes no bit. BLAS's own threads would, and would also fight Numba's for the cores.
"""

import struct
from collections.abc import Sequence
from functools import cache

import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from fastgd.kernels.blas import serial_blas
from fastgd.kernels.compiling import Kernel
from fastgd.kernels.simd import Emitter, Intrinsic, emitting

_MOST_ARGUMENTS = 13  # dgemm's
_LEAST_SIDE, _MOST_SIDE = 160, 512  # BLAS repacks each tile, which costs small ones a third
_PANEL = 192  # columns of a factor that one thread finishes while the others wait
_WORTH_TILING = 2**24  # multiplications

Call = list[int]
"""A routine's address, a bit for each argument that is an array, and the arguments."""


@intrinsic
def _invoke(_: object, calls: types.Array, start: types.Integer) -> Intrinsic:
    """Fortran takes every argument by its address, and ignores any that it does not expect."""

    def body(e: Emitter) -> None:
        build, word, pointer = e.builder, ir.IntType(64), cgutils.voidptr_t
        first = build.bitcast(e.address(1)[0], word.as_pointer())
        routine, flags, *slots = (build.gep(first, [word(i)]) for i in range(2 + _MOST_ARGUMENTS))
        arguments = []
        for i, slot in enumerate(slots):
            is_array = build.trunc(build.lshr(build.load(flags), word(i)), ir.IntType(1))
            array = build.inttoptr(build.load(slot), pointer)
            arguments.append(build.select(is_array, array, build.bitcast(slot, pointer)))
        kind = ir.FunctionType(ir.VoidType(), [pointer] * _MOST_ARGUMENTS)
        build.call(build.inttoptr(build.load(routine), kind.as_pointer()), arguments)

    return emitting(types.void(calls, start), body)


@Kernel
def _run_calls(calls: np.ndarray, bounds: np.ndarray) -> None:
    for p in prange(len(bounds) - 1):
        for i in range(bounds[p], bounds[p + 1]):
            _invoke(calls, i * calls.shape[1])


@cache
def _address(routine: str) -> int:
    library = "blas" if routine in ("dgemm", "dsyrk", "dtrsm") else "lapack"
    return int(get_cython_function_address(f"scipy.linalg.cython_{library}", routine))


def _call(routine: str, *arguments: str | int | float | np.ndarray) -> Call:
    """A matrix stands for two of BLAS's arguments: its address, and the gap between its lines."""
    slots, flags = list[int](), 0
    for each in arguments:
        if isinstance(each, np.ndarray):
            flags |= 1 << len(slots)
            slots.append(each.ctypes.data)
            if each.ndim == 2:
                lines = each if _has_rows(each) else each.T
                slots.append(max(lines.strides[0] // each.itemsize, lines.shape[1]))
        elif isinstance(each, float):
            slots += struct.unpack("q", struct.pack("d", each))
        else:
            slots.append(ord(each) if isinstance(each, str) else each)
    return [_address(routine), flags, *slots, *[0] * (_MOST_ARGUMENTS - len(slots))]


def _has_rows(matrix: np.ndarray) -> bool:
    """BLAS reads a matrix that is stored by rows as its transpose."""
    return matrix.strides[1] == matrix.itemsize


def _gemm(out: np.ndarray, a: np.ndarray, b: np.ndarray, factor: float, kept: float) -> Call:
    """`out = factor·a @ b + kept·out`, where `out` is stored by rows."""
    turns = ("N" if _has_rows(each) else "T" for each in (b, a))
    return _call("dgemm", *turns, *out.shape[::-1], len(b), factor, b, a, kept, out)


def _run(tiles: Sequence[tuple[int, list[Call]]], n_threads: int) -> None:
    """Each tile has its cost, and calls to make in order. The dearest go out first."""
    n_threads = min(n_threads, len(tiles))
    shares, loads = [list[Call]() for _ in range(n_threads)], [0] * n_threads
    for cost, calls in sorted(tiles, key=lambda tile: -tile[0]):
        least = loads.index(min(loads))
        shares[least] += calls
        loads[least] += cost
    table = np.array([call for share in shares for call in share], np.int64)
    with serial_blas(_MOST_SIDE):
        _run_calls.across(n_threads, table, np.cumsum([0, *map(len, shares)]))


def call_lapack(routine: str, *arguments: str | int | np.ndarray) -> None:
    """Without the GIL, which SciPy's own wrappers hold."""
    _run([(1, [_call(routine, *arguments)])], 1)


def _cuts(length: int, side: int) -> list[slice]:
    """Nearly equal, and of whole vectors."""
    side = -(-length // (-(-length // side) * 8)) * 8
    return [slice(start, min(start + side, length)) for start in range(0, length, side)]


def is_worth_tiling(a: np.ndarray, b: np.ndarray) -> bool:
    """Also whether BLAS can read them where they lie."""
    return a.size * b.shape[1] >= _WORTH_TILING and all(
        each.dtype == np.float64 and min(each.strides) == each.itemsize for each in (a, b)
    )


def product(
    a: np.ndarray, b: np.ndarray, n_threads: int, start: np.ndarray | None = None
) -> np.ndarray:
    """`a @ b`, plus a `start` for each of its rows."""
    if not is_worth_tiling(a, b):
        with serial_blas(max(a.shape + b.shape)):
            return a @ b if start is None else a @ b + start[:, None]
    out, tiles = np.empty((len(a), b.shape[1])), []
    ones = np.ones((1, out.shape[1]))
    starts = None if start is None else np.array(start, np.float64).reshape(-1, 1)
    heights = _cuts(len(a), _MOST_SIDE if out.size > 2 * _MOST_SIDE**2 else _LEAST_SIDE)
    is_upper = len(b) == b.shape[1] and not b[-1, :-1].any()  # likely, as whitening is
    width = max(_MOST_SIDE, _WORTH_TILING // a[heights[0]].size)
    width = _LEAST_SIDE if is_upper else min(width, -(-b.shape[1] * len(heights) // 2))
    for j in _cuts(b.shape[1], width):
        k = slice(j.stop if is_upper and not b[j.stop :, j].any() else None)
        for i in heights:
            calls = [] if starts is None else [_gemm(out[i, j], starts[i], ones[:, j], 1.0, 0.0)]
            calls.append(_gemm(out[i, j], a[i, k], b[k, j], 1.0, float(len(calls))))
            tiles.append((out[i, j].size * len(b[k]), calls))
    _run(tiles, n_threads)
    return out


def add_gram(out: np.ndarray, a: np.ndarray, n_threads: int, factor: float = 1.0) -> None:
    """Add `factor·a @ a.T` to the lower triangle of `out`."""
    side = min(_MOST_SIDE, max(_LEAST_SIDE, len(a) // 6))
    cuts = _cuts(len(a), min(side, -(-len(a) // 2)) if len(a) * a.size >= _WORTH_TILING else side)
    turn, tiles = "T" if _has_rows(a) else "N", []
    for count, i in enumerate(cuts):
        corner = out[i, i]
        call = _call("dsyrk", "U", turn, len(corner), a.shape[1], factor, a[i], 1.0, corner)
        tiles.append((corner.size * 5 // 8, [call]))
        tiles += [
            (out[i, j].size, [_gemm(out[i, j], a[i], a[j].T, factor, 1.0)]) for j in cuts[:count]
        ]
    _run(tiles, n_threads)


def _solving(lower: np.ndarray, rows: np.ndarray) -> tuple[int, list[Call]]:
    """A tile that replaces `rows` by `rows @ inverse(lower).T`."""
    call = _call("dtrsm", "L", "U", "T", "N", *rows.shape[::-1], 1.0, lower, rows)
    return rows.size * len(lower), [call]


def cholesky(matrix: np.ndarray, n_threads: int) -> bool:
    """Replace the lower triangle by its factor. Returns whether it was positive definite."""
    from scipy.linalg import lapack

    with serial_blas(len(matrix)):
        for own in _cuts(len(matrix), _PANEL if len(matrix) > 2 * _PANEL else len(matrix)):
            upper, failed = lapack.dpotrf(matrix[own, own].T)
            matrix[own, own] = upper.T
            if failed:
                return False
            if len(below := matrix[own.stop :, own]):
                pieces = _cuts(len(below), _LEAST_SIDE)
                _run([_solving(matrix[own, own], below[i]) for i in pieces], n_threads)
                add_gram(matrix[own.stop :, own.stop :], below, n_threads, -1.0)
    return True


def inverse_root(matrix: np.ndarray, n_threads: int) -> np.ndarray | None:
    """The upper triangle B that makes `B.T @ matrix @ B` the identity, if there is one."""
    from scipy.linalg import lapack

    if len(matrix) <= 2 * _PANEL:
        upper, failed = lapack.dpotrf(matrix.T)
        return None if failed else lapack.dtrtri(upper, overwrite_c=1)[0]
    if not cholesky(lower := np.array(matrix, order="C"), n_threads):
        return None
    out, cuts = np.eye(len(lower)), _cuts(len(lower), _LEAST_SIDE)
    _run([_solving(lower[i.start :, i.start :], out[i, i.start :]) for i in cuts], n_threads)
    return out
