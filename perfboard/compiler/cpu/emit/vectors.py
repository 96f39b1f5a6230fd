"""Wraps LLVM vector values with Python's operators, so that formulas read as formulas."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from perfboard.compiler.graph.types import DType, Scalar

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()
POINTER = ir.PointerType()

_HELD = {DType.f64: F64, DType.f32: F32, DType.i64: I64, DType.i32: I32, DType.i8: I8, DType.u8: I8, DType.bool: I1}


def held_type(dtype: DType) -> ir.Type:
    """Returns the LLVM element type of a value inside a kernel."""
    return _HELD[dtype.compute_type]


def stored_type(dtype: DType) -> ir.Type:
    """Returns the LLVM element type in memory. f16, bf16 and bool are loaded and stored as integers."""
    return {DType.f16: I16, DType.bf16: I16, DType.bool: I8}.get(dtype) or held_type(dtype)


def declare(module: ir.Module, name: str, result: ir.Type, arguments: Iterable[ir.Type]) -> ir.Function:
    """Returns the module's declaration of an intrinsic or external function, after adding it if need be."""
    return module.globals.get(name) or ir.Function(module, ir.FunctionType(result, list(arguments)), name)


def type_suffix(vector: ir.VectorType) -> str:
    """Returns the part of an intrinsic's name that gives its type, such as v8f32."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


@functools.lru_cache(maxsize=1 << 10)
def _constant(element: ir.Type, lanes: tuple[int | str, ...]) -> ir.Constant:
    """Returns a constant vector, cached because llvmlite makes and formats an object for every lane.

    Floats are passed as hexadecimal text, because the cache would treat the numbers 0.0 and -0.0 as one key.
    """
    numbers = [float.fromhex(lane) if isinstance(lane, str) else lane for lane in lanes]
    return ir.Constant(ir.VectorType(element, len(lanes)), numbers)


@dataclass(frozen=True, eq=False)
class Vec:
    """Wraps an LLVM vector, so that each Python operator on it writes an instruction.

    `signed` decides how integers compare, divide, shift and widen. A Python number as an operand fills every lane.
    """

    builder: ir.IRBuilder
    value: ir.Value
    signed: bool = True

    @staticmethod
    def full(builder: ir.IRBuilder, element: ir.Type, lanes: int, number: Scalar) -> Vec:
        if isinstance(element, ir.IntType):
            return Vec.of(builder, element, [int(number)] * lanes)
        return Vec(builder, _constant(element, (float(number).hex(),) * lanes))

    @staticmethod
    def of(builder: ir.IRBuilder, element: ir.Type, numbers: Sequence[int]) -> Vec:
        return Vec(builder, _constant(element, tuple(map(int, numbers))))

    @staticmethod
    def splat(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> Vec:
        one = Vec(builder, builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0)))
        return one.shuffle([0] * lanes)

    @property
    def element(self) -> ir.Type:
        return self.value.type.element

    @property
    def lanes(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return not isinstance(self.element, ir.IntType)

    def like(self, other: Vec | Scalar) -> Vec:
        """Returns a number as a constant of this vector's type. A vector is returned as it is."""
        if isinstance(other, Vec):
            return other
        return self._new(Vec.full(self.builder, self.element, self.lanes, other).value)

    def _new(self, value: ir.Value) -> Vec:
        return Vec(self.builder, value, self.signed)

    def _binary(self, other: Vec | Scalar, on_floats: str, on_signed: str, on_unsigned: str | None = None) -> Vec:
        on_integers = on_signed if self.signed else on_unsigned or on_signed
        name = on_floats if self.is_float else on_integers
        return self._new(getattr(self.builder, name)(self.value, self.like(other).value))

    def __add__(self, other: Vec | Scalar) -> Vec:
        return self._binary(other, "fadd", "add")

    def __sub__(self, other: Vec | Scalar) -> Vec:
        return self._binary(other, "fsub", "sub")

    def __mul__(self, other: Vec | Scalar) -> Vec:
        return self._binary(other, "fmul", "mul")

    def __truediv__(self, other: Vec | Scalar) -> Vec:
        """Divides. A quotient of integers is rounded toward zero."""
        return self._binary(other, "fdiv", "sdiv", "udiv")

    def __mod__(self, other: Vec | Scalar) -> Vec:
        """Returns the remainder, which has the sign of the dividend, as in C."""
        return self._binary(other, "frem", "srem", "urem")

    def __and__(self, other: Vec | Scalar) -> Vec:
        return self._binary(other, "", "and_")

    def __or__(self, other: Vec | Scalar) -> Vec:
        return self._binary(other, "", "or_")

    def __xor__(self, other: Vec | Scalar) -> Vec:
        return self._binary(other, "", "xor")

    def __lshift__(self, other: Vec | Scalar) -> Vec:
        return self._binary(other, "", "shl")

    def __rshift__(self, other: Vec | Scalar) -> Vec:
        return self._binary(other, "", "ashr", "lshr")

    def __invert__(self) -> Vec:
        return self ^ -1

    def __neg__(self) -> Vec:
        return self._new(self.builder.fneg(self.value)) if self.is_float else self.like(0) - self

    def compare(self, operator: str, other: Vec | Scalar) -> Vec:
        """Compares lane by lane. NaN fails every comparison but `!=`."""
        builder = self.builder
        if self.is_float:
            compare = builder.fcmp_unordered if operator == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if self.signed else builder.icmp_unsigned
        return Vec(builder, compare(operator, self.value, self.like(other).value), signed=False)

    def __lt__(self, other: Vec | Scalar) -> Vec:
        return self.compare("<", other)

    def __gt__(self, other: Vec | Scalar) -> Vec:
        return self.compare(">", other)

    def unless(self, condition: Vec, other: Vec | Scalar) -> Vec:
        """Returns this value, but `other` in the lanes where `condition` holds."""
        return self._new(self.builder.select(condition.value, self.like(other).value, self.value))

    def cast(self, instruction: str, element: ir.Type, signed: bool = True) -> Vec:
        return Vec(
            self.builder, getattr(self.builder, instruction)(self.value, ir.VectorType(element, self.lanes)), signed
        )

    def intrinsic(self, name: str, *others: Vec | Scalar) -> Vec:
        arguments = [self.value, *(self.like(other).value for other in others)]
        return self.call(f"llvm.{name}.{type_suffix(self.value.type)}", *arguments)

    def call(self, name: str, *arguments: Any) -> Vec:
        function = declare(self.builder.module, name, self.value.type, (argument.type for argument in arguments))
        return self._new(self.builder.call(function, arguments))

    def fma(self, factor: Vec | Scalar, addend: Vec | Scalar) -> Vec:
        return self.intrinsic("fma", factor, addend)

    def any(self) -> ir.Value:
        name = f"llvm.vector.reduce.or.{type_suffix(self.value.type)}"
        return self.builder.call(declare(self.builder.module, name, I1, [self.value.type]), [self.value])

    def shuffle(self, picks: Iterable[int], other: Vec | None = None) -> Vec:
        """Returns a vector whose lane `k` is lane `picks[k]` of this value followed by `other`."""
        mask = Vec.of(self.builder, I32, list(picks))
        return self._new(self.builder.shuffle_vector(self.value, (other or self).value, mask.value))


def concatenate(parts: Sequence[Vec]) -> Vec:
    if len(parts) == 1:
        return parts[0]
    halves = concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])
    most = max(half.lanes for half in halves)
    left, right = (half if half.lanes == most else half.shuffle(k % half.lanes for k in range(most)) for half in halves)
    return left.shuffle([*range(halves[0].lanes), *range(most, most + halves[1].lanes)], right)


def transpose(rows: Sequence[Vec]) -> list[Vec]:
    """Transposes each square block of the rows, whose number is a power of two.

    It swaps ever smaller quarters down to blocks of 16 bytes, and interleaves those: each step is one instruction.
    """
    rows, lanes, element = list(rows), rows[0].lanes, rows[0].element
    bits = element.width if isinstance(element, ir.IntType) else 32 if element == F32 else 64
    group = 128 // bits  # the lanes in 16 bytes
    group = group if group <= len(rows) else 1

    # Swap the off-diagonal quarters of ever smaller squares.
    distance = len(rows) // 2
    while distance >= group:
        for upper in (k for k in range(len(rows)) if not k & distance):
            a, b = rows[upper], rows[upper + distance]
            rows[upper] = a.shuffle((lanes + k - distance if k & distance else k for k in range(lanes)), b)
            rows[upper + distance] = a.shuffle((lanes + k if k & distance else k + distance for k in range(lanes)), b)
        distance //= 2

    # Within 16 bytes, interleave pairs of rows in ever longer pieces, as the unpack instructions do.
    pieces = [1 << power for power in range(group.bit_length() - 1)]
    for piece in pieces:
        starts = (block + start for block in range(0, lanes, group) for start in range(0, group // 2, piece))
        low = [start + source + k for start in starts for source in (0, lanes) for k in range(piece)]
        for upper in (k for k in range(len(rows)) if not k & piece):
            a, b = rows[upper], rows[upper + piece]
            rows[upper], rows[upper + piece] = (a.shuffle((k + start for k in low), b) for start in (0, group // 2))

    # That leaves the rows of each block in bit-reversed order.
    def reverse_bits(k: int) -> int:
        return sum(group // 2 // piece for piece in pieces if k & piece)

    return [rows[k - k % group + reverse_bits(k)] for k in range(len(rows))]
