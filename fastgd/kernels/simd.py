"""SIMD vectors as Numba values, so that kernels need not rely on the auto-vectoriser.

Vectors support `+`, `-`, `*` and `/`, with each other and with scalars, and `vector[lane]`. Loads
and stores take a contiguous array and a flat index, and check no bounds.
"""

import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

LINE_BYTES = 64
_FEATURES = (
    binding.get_host_cpu_features().flatten()
    if config.CPU_FEATURES is None
    else config.CPU_FEATURES
)
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32

FLAGS = ("contract", "nsz")
_I32 = ir.IntType(32)

Vector = np.ndarray
"""In annotations, a vector passes for the short array that it behaves like."""
Values = TypeVar("Values", float, np.ndarray)
Intrinsic = tuple[Signature, Callable[..., ir.Value]]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """Zeros that start on a cache line."""
    raw = np.zeros(math.prod(shape) + LINE_BYTES // 4, dtype)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))  # far quicker than raw.ctypes
    return np.ndarray(shape, dtype, raw, -address % LINE_BYTES)


def padded(length: int) -> int:
    """Round up to a whole number of vectors of either dtype."""
    return -(-length // 16) * 16


def padded_copy(rows: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Aligned, with zeros that fill each row's last vector."""
    out = aligned_zeros((*rows.shape[:-1], padded(length := rows.shape[-1])), dtype)
    out[..., :length] = rows
    return out


class VectorType(types.Type):
    """The Numba type of `count` floats held in registers."""

    def __init__(self, dtype: types.Float, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"Vector({dtype}, {count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, vector: VectorType) -> None:
        element = ir.DoubleType() if vector.dtype.bitwidth == 64 else ir.FloatType()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


class Emitter:
    """The few LLVM idioms that the intrinsics below are made of."""

    def __init__(
        self,
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        self.context, self.builder = context, builder
        self.types, self.values, self.result = signature.args, values, signature.return_type

    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        prototype = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, prototype, name)
        return self.builder.call(function, args)

    def shuffle(self, first: ir.Value, second: ir.Value, picks: Sequence[int]) -> ir.Value:
        mask = ir.Constant(ir.VectorType(_I32, len(picks)), list(picks))
        return self.builder.shuffle_vector(first, second, mask)

    def repeat(self, scalar: ir.Value, count: int) -> ir.Value:
        empty = ir.Constant(ir.VectorType(scalar.type, count), None)
        return self.shuffle(self.builder.insert_element(empty, scalar, _I32(0)), empty, [0] * count)

    def argument(self, position: int, as_type: types.Type) -> ir.Value:
        """An argument, converted, and broadcast if a scalar stands for a vector."""
        value, kind = self.values[position], self.types[position]
        if isinstance(kind, VectorType):
            return self.convert(value, kind.dtype, as_type.dtype)
        if isinstance(as_type, VectorType):
            return self.repeat(self.argument(position, as_type.dtype), as_type.count)
        return self.context.cast(self.builder, value, kind, as_type)

    def convert(self, vector: ir.Value, source: types.Float, target: types.Float) -> ir.Value:
        if source == target:
            return vector
        change = self.builder.fpext if target.bitwidth > source.bitwidth else self.builder.fptrunc
        return change(vector, ir.VectorType(self.context.get_value_type(target), vector.type.count))

    def address(self, count: int) -> tuple[ir.Value, ir.Type]:
        """A pointer to `count` elements at (array, index), the first two arguments; their type."""
        array = self.context.make_array(self.types[0])(self.context, self.builder, self.values[0])
        kind = ir.VectorType(self.context.get_data_type(self.types[0].dtype), count)
        pointer = self.builder.gep(array.data, [self.argument(1, types.intp)])
        return self.builder.bitcast(pointer, kind.as_pointer()), kind

    def first_lanes(self, position: int, count: int) -> ir.Value:
        limit = self.repeat(self.argument(position, types.int32), count)
        return self.builder.icmp_signed("<", ir.Constant(limit.type, list(range(count))), limit)

    def transpose(self, vectors: list[ir.Value]) -> list[ir.Value]:
        """Deal the elements of d consecutive vectors out to d columns."""
        d, count = len(vectors), vectors[0].type.count
        if d % 2 == 0:  # even and odd elements are two such problems of half the width
            pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
            halves = [
                self.transpose([self.shuffle(a, b, range(k, 2 * count, 2)) for a, b in pairs])
                for k in (0, 1)
            ]
            return [halves[j % 2][j // 2] for j in range(d)]
        columns = []
        for j in range(d):  # with d odd, a column's elements all lie in different lanes
            places = [row * d + j for row in range(count)]
            column = vectors[j // count]
            for k in sorted({place // count for place in places})[1:]:
                picks = [i + count * (k * count + i in places) for i in range(count)]
                column = self.shuffle(column, vectors[k], picks)
            columns.append(self.shuffle(column, column, [place % count for place in places]))
        return columns

    def fold(self, first: ir.Value, second: ir.Value, run: int) -> ir.Value:
        """Add neighbouring runs of lanes, and interleave the two vectors' sums."""
        count = first.type.count
        low = [i if i // run % 2 == 0 else count + i - run for i in range(count)]
        high = [i + run for i in low]
        return self.builder.fadd(
            self.shuffle(first, second, low), self.shuffle(first, second, high)
        )

    def narrow(self, vector: ir.Value, count: int) -> ir.Value:
        """Add the two halves of a vector until `count` lanes are left."""
        while (size := vector.type.count) > count:
            low = self.shuffle(vector, vector, range(size // 2))
            vector = self.builder.fadd(low, self.shuffle(vector, vector, range(size // 2, size)))
        return vector


def emitting(signature: Signature, body: Callable[[Emitter], ir.Value]) -> Intrinsic:
    return signature, lambda *codegen_args: body(Emitter(*codegen_args))


@intrinsic
def zeros_for(_: object, array: types.Array) -> Intrinsic:
    """A full register of zeros in the array's dtype."""
    vector = VectorType(array.dtype, VECTOR_BYTES * 8 // array.dtype.bitwidth)
    return emitting(vector(array), lambda e: ir.Constant(e.context.get_value_type(vector), None))


@intrinsic
def lanes(_: object, vector: VectorType) -> Intrinsic:
    """The number of lanes, as a constant."""
    return emitting(types.intp(vector), lambda e: e.context.get_constant(types.intp, vector.count))


@intrinsic
def pack(_: object, array: types.Array, scalars: types.BaseTuple) -> Intrinsic:
    """A tuple of scalars as a vector in the array's dtype."""
    vector = VectorType(array.dtype, len(scalars))

    def body(e: Emitter) -> ir.Value:
        packed = ir.Constant(e.context.get_value_type(vector), None)
        for lane, kind in enumerate(scalars):
            scalar = e.builder.extract_value(e.values[1], lane)
            scalar = e.context.cast(e.builder, scalar, kind, array.dtype)
            packed = e.builder.insert_element(packed, scalar, _I32(lane))
        return packed

    return emitting(vector(array, scalars), body)


@intrinsic
def item(_: object, array: types.Array, index: types.Integer) -> Intrinsic:
    """`array.flat[index]`, without the test for a negative index."""

    def body(e: Emitter) -> ir.Value:
        return e.builder.extract_element(e.builder.load(e.address(1)[0], align=1), _I32(0))

    return emitting(array.dtype(array, index), body)


@intrinsic
def load(_: object, array: types.Array, index: types.Integer, like: VectorType) -> Intrinsic:
    """The elements from `index` on, as a vector of the same type as `like`.

    A number in place of the array stands for each of its elements.
    """

    def body(e: Emitter) -> ir.Value:
        if isinstance(array, types.Number):
            return e.argument(0, like)
        return e.convert(e.builder.load(e.address(like.count)[0], align=1), array.dtype, like.dtype)

    return emitting(like(array, index, like), body)


@intrinsic
def load_first(
    _: object, array: types.Array, index: types.Integer, like: VectorType, count: types.Integer
) -> Intrinsic:
    """As `load`, but lanes from `count` on are zero and their memory is not touched."""

    def body(e: Emitter) -> ir.Value:
        pointer, kind = e.address(like.count)
        name = f"llvm.masked.load.v{like.count}f{array.dtype.bitwidth}.p0"
        operands = pointer, _I32(1), e.first_lanes(3, like.count), ir.Constant(kind, None)
        if VECTOR_BYTES == 64:
            return e.convert(e.call(name, kind, *operands), array.dtype, like.dtype)
        # Masks are slow before AVX-512 and on Arm, so only a partial vector pays for one.
        slot = cgutils.alloca_once(e.builder, kind)
        whole = e.builder.icmp_signed(">=", e.argument(3, types.int32), _I32(like.count))
        with e.builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                e.builder.store(e.builder.load(pointer, align=1), slot)
            with otherwise:
                e.builder.store(e.call(name, kind, *operands), slot)
        return e.convert(e.builder.load(slot), array.dtype, like.dtype)

    return emitting(like(array, index, like, count), body)


@intrinsic
def load_columns(
    _: object, array: types.Array, index: types.Integer, like: VectorType, width: types.BaseTuple
) -> Intrinsic:
    """Transpose one row per lane, from `index` on, into a tuple of `len(width)` column vectors."""
    d, count = len(width), like.count
    columns = types.UniTuple(like, d)

    def body(e: Emitter) -> ir.Value:
        pointer = e.address(count)[0]
        loaded = [e.builder.load(e.builder.gep(pointer, [_I32(j)]), align=1) for j in range(d)]
        vectors = [e.convert(v, array.dtype, like.dtype) for v in e.transpose(loaded)]
        return e.context.make_tuple(e.builder, columns, vectors)

    return emitting(columns(array, index, like, width), body)


@intrinsic
def turned(_: object, vectors: types.UniTuple) -> Intrinsic:
    """The transpose of as many vectors as they have lanes."""

    def body(e: Emitter) -> ir.Value:
        columns = e.transpose(cgutils.unpack_tuple(e.builder, e.values[0]))
        return e.context.make_tuple(e.builder, vectors, columns)

    return emitting(vectors(vectors), body)


@intrinsic
def load_runs(
    _: object,
    array: types.Array,
    index: types.Integer,
    like: VectorType,
    width: types.BaseTuple,
    gap: types.Integer,
) -> Intrinsic:
    """As `load_columns` for Fortran order: `len(width)` vectors, `gap` elements apart."""
    runs = types.UniTuple(like, len(width))

    def body(e: Emitter) -> ir.Value:
        (pointer, kind), vectors = e.address(like.count), []
        for _ in range(len(width)):
            vectors.append(e.convert(e.builder.load(pointer, align=1), array.dtype, like.dtype))
            element = e.builder.bitcast(pointer, kind.element.as_pointer())
            pointer = e.builder.bitcast(e.builder.gep(element, [e.values[4]]), pointer.type)
        return e.context.make_tuple(e.builder, runs, vectors)

    return emitting(runs(array, index, like, width, gap), body)


@intrinsic
def keep_first(_: object, vector: VectorType, count: types.Integer) -> Intrinsic:
    """Zero the lanes from `count` on."""

    def body(e: Emitter) -> ir.Value:
        zeros = ir.Constant(e.values[0].type, None)
        return e.builder.select(e.first_lanes(1, vector.count), e.values[0], zeros)

    return emitting(vector(vector, count), body)


@intrinsic
def store(_: object, array: types.Array, index: types.Integer, vector: VectorType) -> Intrinsic:
    """Write a vector from `index` on."""

    def body(e: Emitter) -> None:
        e.builder.store(e.argument(2, array), e.address(vector.count)[0], align=1)

    return emitting(types.void(array, index, vector), body)


@intrinsic
def prefetch(_: object, array: types.Array, index: types.Integer) -> Intrinsic:
    """Start fetching an element's cache line. Harmless out of bounds."""

    def body(e: Emitter) -> None:
        pointer = e.builder.bitcast(e.address(1)[0], cgutils.voidptr_t)
        call = e.call("llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(3), _I32(1))
        call.attributes.add("convergent")  # bars unrolling by a guess, which only spills registers

    return emitting(types.void(array, index), body)


@intrinsic
def total(_: object, vector: VectorType) -> Intrinsic:
    """The sum of the lanes."""

    def body(e: Emitter) -> ir.Value:
        return e.builder.extract_element(e.narrow(e.values[0], 1), _I32(0))

    return emitting(vector.dtype(vector), body)


@intrinsic
def largest(_: object, vector: VectorType) -> Intrinsic:
    """The greatest of the lanes."""

    def body(e: Emitter) -> ir.Value:
        lanes = e.values[0]
        while (size := lanes.type.count) > 1:
            low, high = (e.shuffle(lanes, lanes, range(i, i + size // 2)) for i in (0, size // 2))
            lanes = e.builder.select(e.builder.fcmp_ordered(">", low, high), low, high)
        return e.builder.extract_element(lanes, _I32(0))

    return emitting(vector.dtype(vector), body)


@intrinsic
def totals(_: object, vectors: types.BaseTuple) -> Intrinsic:
    """The sums of a tuple of vectors, as one vector. Far cheaper than a `total` of each."""
    count = len(vectors)

    def body(e: Emitter) -> ir.Value:
        sums, run = cgutils.unpack_tuple(e.builder, e.values[0]), 1
        while len(sums) > 1:
            sums = [e.fold(a, b, run) for a, b in zip(sums[::2], sums[1::2], strict=True)]
            run *= 2
        return e.narrow(sums[0], count)

    return emitting(VectorType(vectors.dtype.dtype, count)(vectors), body)


def clamp[Values: (float, np.ndarray)](
    value: Values, low: Values | float, high: Values | float
) -> Values:
    """Limit to [low, high]. NaN stays NaN."""
    return np.clip(value, low, high)


def sign[Values: (float, np.ndarray)](value: Values) -> Values:
    """1, 0 or −1."""
    return np.sign(value)


def nan_unless_zero[Values: (float, np.ndarray)](flag: Values, value: Values) -> Values:
    """Lets a sum show a bad input, with no pass to look for one."""
    return np.where(flag == 0, value, np.nan)[()]  # type: ignore[return-value]


def _emit_nan_unless_zero(e: Emitter) -> ir.Value:
    flag, value = e.values
    is_zero = e.builder.fcmp_ordered("==", flag, ir.Constant(flag.type, None))
    return e.builder.select(is_zero, value, ir.Constant(value.type, math.nan))


def _emit_clamp(e: Emitter) -> ir.Value:
    result = e.values[0]
    for beyond, limit in (("<", e.argument(1, e.result)), (">", e.argument(2, e.result))):
        result = e.builder.select(e.builder.fcmp_ordered(beyond, result, limit), limit, result)
    return result


def _emit_sign(e: Emitter) -> ir.Value:
    result = value = e.values[0]
    zero = ir.Constant(value.type, None)
    for side, unit in (("<", -1.0), (">", 1.0)):
        is_beyond = e.builder.fcmp_ordered(side, value, zero)
        result = e.builder.select(is_beyond, ir.Constant(value.type, unit), result)
    return result


def lower(function: object, body: Callable[[Emitter], ir.Value], *kinds: object) -> None:
    lower_builtin(function, *kinds)(lambda *codegen_args: body(Emitter(*codegen_args)))


def _define_arithmetic(instruction: str, *operators: object) -> None:
    def result_type(a: types.Type, b: types.Type) -> VectorType | None:
        return next((kind for kind in (a, b) if isinstance(kind, VectorType)), None)

    def body(e: Emitter) -> ir.Value:
        operands = e.argument(0, e.result), e.argument(1, e.result)
        return getattr(e.builder, instruction)(*operands, flags=FLAGS)

    for function in operators:
        type_callable(function)(lambda _: result_type)
        lower(function, body, VectorType, VectorType)
        lower(function, body, VectorType, types.Number)
        lower(function, body, types.Number, VectorType)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)
type_callable(clamp)(lambda _: lambda value, low, high: value)
lower(clamp, _emit_clamp, types.Any, types.Any, types.Any)
type_callable(nan_unless_zero)(lambda _: lambda flag, value: value)
lower(nan_unless_zero, _emit_nan_unless_zero, types.Any, types.Any)
type_callable(sign)(lambda _: lambda value: value)
lower(sign, _emit_sign, types.Any)
type_callable(operator.getitem)(
    lambda _: lambda vector, lane: vector.dtype if isinstance(vector, VectorType) else None
)
lower(operator.getitem, lambda e: e.builder.extract_element(*e.values), VectorType, types.Integer)
