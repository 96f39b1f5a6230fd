"""Writes the scalar functions and conversions of the IR as LLVM vector instructions."""

import operator
from collections.abc import Callable

from llvmlite import ir

from perfboard.compiler.cpu.emit.maths import MATHS
from perfboard.compiler.cpu.emit.vectors import F16, F32, F64, I8, I16, I32, Vec, held_type, type_suffix
from perfboard.compiler.graph.types import DType, DTypeKind, truncation_type


def apply(function: str, arguments: list[Vec], inline: bool) -> Vec:
    """Writes one of the graph's scalar functions.

    One from `maths.py`, such as exp, is inlined only if `inline` is set, since a call compiles much faster.
    """
    if function not in MATHS:
        return _INLINE[function](*arguments)
    (x,) = arguments
    module, name = x.builder.module, f"{function}.{type_suffix(x.value.type)}"
    if name not in module.globals:
        definition = ir.Function(module, ir.FunctionType(x.value.type, [x.value.type]), name)
        definition.linkage = "internal"
        definition.attributes.add("nounwind")
        builder = ir.IRBuilder(definition.append_basic_block())
        builder.ret(MATHS[function](Vec(builder, definition.args[0])).value)
    return Vec(
        x.builder, x.builder.call(module.globals[name], [x.value], attrs=["alwaysinline" if inline else "noinline"])
    )


def multiply_add(a: Vec, b: Vec, total: Vec) -> Vec:
    return a.fma(b, total) if a.is_float else a * b + total


def across_lanes(function: str, x: Vec) -> Vec:
    """Combines the lanes by a tree reduction, and returns the result in every lane."""
    lanes = x.lanes
    while x.lanes > 1:
        x = _INLINE[function](x.shuffle(range(x.lanes // 2)), x.shuffle(range(x.lanes // 2, x.lanes)))
    return x.shuffle([0] * lanes)


def as_type(value: Vec, dtype: DType) -> Vec:
    """Returns the same bits, marked as signed or unsigned to suit the type."""
    return Vec(value.builder, value.value, signed=dtype not in (DType.u8, DType.bool))


def convert(x: Vec, dtype: DType) -> Vec:
    """Converts to `dtype`. As in torch, a conversion to f16 or bf16 rounds to f32 first."""
    element = held_type(dtype)
    if dtype is not dtype.compute_type:
        return from_memory(to_memory(convert(x, DType.f32), dtype), dtype)
    if dtype is DType.bool:
        return x.compare("!=", 0)
    if dtype.kind is DTypeKind.FLOAT:
        if x.is_float:
            return x if x.element == element else x.cast("fpext" if element == F64 else "fptrunc", element)
        return x.cast("sitofp" if x.signed else "uitofp", element)
    if x.is_float:
        x = x.cast("fptosi", held_type(truncation_type(DType.f64 if x.element == F64 else DType.f32, dtype)))
    resize = "trunc" if x.element.width > element.width else "sext" if x.signed else "zext"
    return as_type(x.cast(resize, element), dtype)


def from_memory(bits: Vec, dtype: DType) -> Vec:
    """Converts loaded elements from their `stored_type` to their `held_type`."""
    if dtype is DType.bool:
        return bits.compare("!=", 0)
    if dtype is DType.f16:
        return bits.cast("bitcast", F16).cast("fpext", F32)
    if dtype is DType.bf16:
        return (bits.cast("zext", I32) << 16).cast("bitcast", F32)
    return as_type(bits, dtype)


def to_memory(x: Vec, dtype: DType) -> Vec:
    """Converts values from their `held_type` to their `stored_type`."""
    if dtype is DType.bool:
        return x.cast("zext", I8)
    if dtype is DType.f16:
        return x.cast("fptrunc", F16).cast("bitcast", I16)
    if dtype is DType.bf16:
        return (round_to_bf16(x) >> 16).cast("trunc", I16)
    return x


def round_to_bf16(x: Vec, keeps_nans: bool = True) -> Vec:
    """Rounds to the nearest bf16, ties to even, and returns words with the result in their high halves.

    LLVM's own conversion calls a function that most hosts lack.
    """
    bits = x.cast("bitcast", I32, signed=False)
    rounded = bits + ((bits >> 16) & 1) + 0x7FFF
    return rounded.unless(x.compare("!=", x), 0x7FC00000) if keeps_nans else rounded


def _extreme(replaced_if: str) -> Callable[[Vec, Vec], Vec]:
    """Returns a minimum or maximum that passes a NaN on, as torch's do."""

    def pick(a: Vec, b: Vec) -> Vec:
        result = a.unless(a.compare(replaced_if, b), b)
        return result.unless(b.compare("!=", b), b) if a.is_float else result

    return pick


def _safe_divisor(b: Vec) -> Vec:
    """Replaces divisors of 0 and -1 by 1.

    Dividing by 0, or the least integer by -1, would crash the process, and masked lanes may hold any value.
    """
    return b.unless(b.compare("==", 0) | b.compare("==", -1 if b.signed else 0), 1)


def _quot(a: Vec, b: Vec) -> Vec:
    quotient = a / _safe_divisor(b)
    return quotient.unless(b.compare("==", -1), -a) if a.signed else quotient


def _shift_overflows(count: Vec) -> Vec:
    return Vec(count.builder, count.value, signed=False).compare(">=", count.element.width)


def _shr(a: Vec, count: Vec) -> Vec:
    shifted = a >> count.unless(_shift_overflows(count), count.element.width - 1)
    return shifted if a.signed else shifted.unless(_shift_overflows(count), 0)


def _intrinsic(name: str) -> Callable[..., Vec]:
    return lambda x, *others: x.intrinsic(name, *others)


def _comparison(symbol: str) -> Callable[[Vec, Vec], Vec]:
    return lambda a, b: a.compare(symbol, b)


_INLINE: dict[str, Callable[..., Vec]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "quot": _quot,
    "fmod": lambda a, b: a % (b if a.is_float else _safe_divisor(b)),
    "pow": _intrinsic("pow"),
    "min": _extreme(">"),
    "max": _extreme("<"),
    "neg": operator.neg,
    "abs": lambda x: x.intrinsic("fabs") if x.is_float else x.unless(x < 0, -x),
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "trunc": _intrinsic("trunc"),
    "round": _intrinsic("roundeven"),
    "sqrt": _intrinsic("sqrt"),
    "rsqrt": lambda x: x.like(1) / x.intrinsic("sqrt"),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shl": lambda a, count: (a << count).unless(_shift_overflows(count), 0),
    "shr": _shr,
    "eq": _comparison("=="),
    "ne": _comparison("!="),
    "lt": _comparison("<"),
    "le": _comparison("<="),
    "gt": _comparison(">"),
    "ge": _comparison(">="),
    "where": lambda condition, a, b: b.unless(condition, a),
}
