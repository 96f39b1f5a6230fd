"""Speeds up conversions between bf16 and f32, which otherwise take longer than most kernels' own arithmetic.

A bf16 number is the high half of an f32, which this module calls a word.
"""

from llvmlite import ir

from perfboard.compiler.cpu.emit.vectors import F32, I16, I32, Vec, concatenate
from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.expr import Var
from perfboard.compiler.kernel.body import Apply, Convert, Literal, Load, Lookup, Position, Reduction, Select
from perfboard.compiler.kernel.nest import Nest


def exact_values(nest: Nest) -> set[int]:
    """Returns the positions of the statements whose values are bf16 numbers already, and so need no rounding."""
    found = set[int]()
    for at, statement in enumerate(nest.body):
        match statement:
            case Load() | Convert() if statement.dtype is DType.bf16:
                found.add(at)
            case Literal(constant) if DType.bf16.convert(constant) == constant:
                found.add(at)
            case Select(_, args) | Apply("min" | "max" | "neg" | "abs", args) if found.issuperset(args):
                found.add(at)
    return found


def has_short_nans(nest: Nest) -> bool:
    """Tells whether every NaN in the nest has a zero low half, so that rounding cannot turn it into another number.

    That holds if all loads are bf16: arithmetic passes an operand's NaN on, or makes one whose low half is zero.
    """
    return all(load.dtype is DType.bf16 for load in nest.loads)


def may_pair(nest: Nest, lane: Var, vector_bytes: int) -> bool:
    """Tells whether the nest may use `widen_pairs`, which puts a vector's even lanes before its odd ones.

    The vector must fill a register with bf16, all stores must be bf16, and no statement may depend on the lanes' order.
    """
    if not lane.extent * 2 >= vector_bytes or any(store.buffer.type.dtype is not DType.bf16 for store in nest.stores):
        return False
    return not any(
        isinstance(statement, Position | Lookup | Reduction)
        or (isinstance(statement, Select) and lane in statement.guard.vars)
        or (isinstance(statement, Load) and statement.dtype is not DType.bf16 and lane in statement.index.vars)
        for statement in nest.body
    )


def widen_pairs(bits: Vec) -> Vec:
    """Widens bf16 bits to f32, with the even lanes first and then the odd ones.

    Two neighbours are the halves of a word, so a shift and a mask widen them, and no lane has to move.
    """
    words = _bitcast(bits, I32, bits.lanes // 2)
    return concatenate([words << 16, words & -(1 << 16)]).cast("bitcast", F32)


def narrow_pairs(rounded: Vec) -> Vec:
    """Undoes `widen_pairs`: packs the high halves of these words into bf16 bits, in their original order."""
    half = rounded.lanes // 2
    even, odd = (rounded.shuffle(range(k, k + half)) for k in (0, half))
    return _bitcast(even >> 16 | odd & -(1 << 16), I16, 2 * half)


def _bitcast(bits: Vec, element: ir.IntType, lanes: int) -> Vec:
    return Vec(bits.builder, bits.builder.bitcast(bits.value, ir.VectorType(element, lanes)), signed=False)
