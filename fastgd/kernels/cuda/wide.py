"""Loads and stores of 16 bytes, the widest that a thread can make. Numba has none of its own.

Memory is counted in *chunks* of that size, from the last boundary at or before an array's start. A
chunk that holds any of the array can be read whole, as no page of memory ends within it.
"""

import ctypes
from typing import Any

from fastgd.kernels.cuda.runtime import IS_SIMULATED, DeviceArray

CHUNK_BYTES = 16


def bytes_before(array: DeviceArray) -> int:
    """In its first chunk."""
    return array.ctypes.data % CHUNK_BYTES


def load_chunk(array: DeviceArray, chunk: int) -> object:
    start = array.ctypes.data - bytes_before(array)
    return ctypes.string_at(start + CHUNK_BYTES * int(chunk), CHUNK_BYTES)


def store_chunk(array: DeviceArray, chunk: int, value: Any) -> None:
    """The array must start on a boundary."""
    assert 0 <= CHUNK_BYTES * int(chunk) < array.nbytes
    ctypes.memmove(array.ctypes.data + CHUNK_BYTES * int(chunk), value, CHUNK_BYTES)


if not IS_SIMULATED:  # the simulator runs the plain Python above
    from llvmlite import ir
    from numba.cuda import cgutils, types
    from numba.cuda.extending import intrinsic

    _WORD = ir.IntType(64)
    _CHUNK, _PAIR = ir.VectorType(_WORD, 2), types.UniTuple(types.uint64, 2)

    def _start(context: Any, builder: ir.IRBuilder, kind: Any, array: ir.Value) -> ir.Value:
        return builder.bitcast(
            context.make_array(kind)(context, builder, array).data, cgutils.voidptr_t
        )

    def _excess(builder: ir.IRBuilder, start: ir.Value) -> ir.Value:
        return builder.and_(builder.ptrtoint(start, _WORD), _WORD(CHUNK_BYTES - 1))

    def _chunk_at(builder: ir.IRBuilder, start: ir.Value, chunk: ir.Value) -> ir.Value:
        return builder.gep(builder.bitcast(start, _CHUNK.as_pointer()), [chunk])

    @intrinsic
    def bytes_before(_: object, array: Any) -> object:
        def emit(context: Any, builder: ir.IRBuilder, _: object, values: Any) -> ir.Value:
            return _excess(builder, _start(context, builder, array, values[0]))

        return types.int64(array), emit

    @intrinsic
    def load_chunk(_: object, array: Any, chunk: Any) -> object:
        def emit(context: Any, builder: ir.IRBuilder, _: object, values: Any) -> ir.Value:
            start = _start(context, builder, array, values[0])
            start = builder.gep(start, [builder.neg(_excess(builder, start))])
            loaded = builder.load(_chunk_at(builder, start, values[1]), align=CHUNK_BYTES)
            words = [builder.extract_element(loaded, _WORD(lane)) for lane in (0, 1)]
            return context.make_tuple(builder, _PAIR, words)

        return _PAIR(array, types.int64), emit

    @intrinsic
    def store_chunk(_: object, array: Any, chunk: Any, value: Any) -> object:
        def emit(context: Any, builder: ir.IRBuilder, _: object, values: Any) -> ir.Value:
            stored = ir.Constant(_CHUNK, None)
            for lane, word in enumerate(cgutils.unpack_tuple(builder, values[2])):
                stored = builder.insert_element(stored, word, _WORD(lane))
            place = _chunk_at(builder, _start(context, builder, array, values[0]), values[1])
            builder.store(stored, place, align=CHUNK_BYTES)
            return context.get_dummy_value()

        return types.void(array, types.int64, _PAIR), emit
