"""`exp` and `log` as polynomials on vectors, right to a few units in the last place.

The C library's take one number at a time, which would cost more than reading a row. Every
instruction carries flags of its own, as Numba would otherwise allow reassociation, which cancels
the steps that recover rounding errors. Outside kernels they are NumPy's.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import type_callable

from fastgd.kernels.simd import FLAGS, Emitter, Values, lower


class _Format(NamedTuple):
    bits: int
    fraction_bits: int
    exp_range: float
    """Past this, either way, the result is not a normal number."""
    exp_terms: int
    log_terms: int
    """The first term that is left out is below the rounding."""


_DOUBLE, _SINGLE = _Format(64, 52, 708.0, 14, 10), _Format(32, 23, 87.0, 8, 5)
# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469057e-4
_SMALLEST = float(np.finfo(np.float64).tiny)


def exp(x: Values) -> Values:
    """In kernels, results near the ends of the float's range are 0 or infinity."""
    return np.exp(x)


def log(x: Values) -> Values:
    """Zero counts as the smallest normal number, so that 0·log(0) is 0."""
    return np.log(np.maximum(x, _SMALLEST, dtype=np.float64))


def log1p(x: Values) -> Values:
    """log(1 + x), for x of zero or more."""
    return np.log1p(x)


def sqrt(x: Values) -> Values:
    return np.sqrt(x)


class _Floats:
    """Instructions on one type, which is a float or a vector of them."""

    def __init__(self, e: Emitter) -> None:
        self.e, self.builder, self.x = e, e.builder, e.values[0]
        kind, count = self.x.type, getattr(self.x.type, "count", None)
        is_double = isinstance(kind.element if count else kind, ir.DoubleType)
        self.format = _DOUBLE if is_double else _SINGLE
        integer = ir.IntType(self.format.bits)
        self.integers = ir.VectorType(integer, count) if count else integer
        self._suffix = f"{f'v{count}' if count else ''}f{self.format.bits}"

    def value(self, a: ir.Value | float) -> ir.Value:
        return a if isinstance(a, ir.Value) else ir.Constant(self.x.type, float(a))

    def integer(self, a: int) -> ir.Value:
        return ir.Constant(self.integers, a)

    def op(self, name: str, a: ir.Value | float, b: ir.Value | float) -> ir.Value:
        return getattr(self.builder, name)(self.value(a), self.value(b), flags=FLAGS)

    def call(self, name: str, *args: ir.Value) -> ir.Value:
        call = self.e.call(f"llvm.{name}.{self._suffix}", self.x.type, *args)
        call.fastmath.add("nsz")
        return call

    def multiply_add(self, a: ir.Value, b: ir.Value | float, c: ir.Value | float) -> ir.Value:
        return self.call("fmuladd", a, self.value(b), self.value(c))

    def if_beyond(self, x: ir.Value, side: str, limit: float, then: float, a: ir.Value) -> ir.Value:
        is_beyond = self.builder.fcmp_ordered(side, x, self.value(limit))
        return self.builder.select(is_beyond, self.value(then), a)

    def polynomial(self, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
        """By Estrin's scheme, whose chain of dependent steps is far shorter than Horner's."""
        terms = [self.value(each) for each in coefficients]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            terms = [self.multiply_add(x, b, a) for a, b in pairs] + terms[len(terms) // 2 * 2 :]
            x = self.op("fmul", x, x)
        return terms[0]

    def exp(self) -> ir.Value:
        """2ⁿ·exp(r), with r within ln(2)/2 of zero."""
        x, builder, (bits, fraction_bits, limit, n_terms, _) = self.x, self.builder, self.format
        # Adding this rounds to a whole number, and leaves 2ⁿ's exponent field in the lowest bits.
        shifter = 1.5 * 2**fraction_bits + 2 ** (bits - fraction_bits - 2) - 1
        shifted = self.multiply_add(x, 1 / math.log(2), shifter)
        n = self.op("fsub", shifted, shifter)
        r = self.multiply_add(n, -_LN2_LOW, self.multiply_add(n, -_LN2_HIGH, x))
        series = self.polynomial(r, [1 / math.factorial(i) for i in range(1, n_terms)])
        power = builder.shl(builder.bitcast(shifted, self.integers), self.integer(fraction_bits))
        result = self.op("fmul", self.multiply_add(series, r, 1), builder.bitcast(power, x.type))
        return self.if_beyond(x, "<", -limit, 0, self.if_beyond(x, ">", limit, math.inf, result))

    def log(self, x: ir.Value, plus: float) -> ir.Value:
        """Of u = x + `plus`: n·ln 2 + 2·atanh((u − 2ⁿ) / (u + 2ⁿ)), with 2ⁿ within √2 of u."""
        builder, (bits, fraction_bits, _, _, n_terms) = self.builder, self.format
        raised = self.multiply_add(x, 2**0.5, plus * 2**0.5)
        field = builder.lshr(builder.bitcast(raised, self.integers), self.integer(fraction_bits))
        power = builder.bitcast(builder.shl(field, self.integer(fraction_bits)), x.type)
        bias = self.integer(2 ** (bits - fraction_bits - 2) - 1)
        n = builder.sitofp(builder.sub(field, bias), x.type)
        below, above = (self.op("fadd", x, self.op(op, plus, power)) for op in ("fsub", "fadd"))
        s = self.op("fdiv", below, above)
        series = self.polynomial(self.op("fmul", s, s), [2 / (2 * i + 1) for i in range(n_terms)])
        return self.multiply_add(n, math.log(2), self.op("fmul", series, s))

    def floored(self) -> ir.Value:
        smallest = float(np.finfo(f"float{self.format.bits}").tiny)
        return self.if_beyond(self.x, "<", smallest, smallest, self.x)


def _define(function: object, body: Callable[[_Floats], ir.Value]) -> None:
    type_callable(function)(lambda _: lambda x: x)
    lower(function, lambda e: body(_Floats(e)), types.Any)


_define(exp, _Floats.exp)
_define(log, lambda f: f.log(f.floored(), 0.0))
_define(log1p, lambda f: f.log(f.x, 1.0))
_define(sqrt, lambda f: f.call("sqrt", f.x))
