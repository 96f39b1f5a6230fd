"""Writes the scalar functions and conversions of the IR as Triton expressions."""

import math
from collections.abc import Sequence

from perfboard.compiler.graph.printer import number_text
from perfboard.compiler.graph.types import DType, DTypeKind, Scalar, truncation_type
from perfboard.compiler.kernel.body import Literal

TYPES = {
    DType.f64: "tl.float64",
    DType.f32: "tl.float32",
    DType.f16: "tl.float16",
    DType.bf16: "tl.bfloat16",
    DType.i64: "tl.int64",
    DType.i32: "tl.int32",
    DType.i8: "tl.int8",
    DType.u8: "tl.uint8",
    DType.bool: "tl.int1",
}

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

# libdevice is what eager torch calls on a GPU; Triton's own exp, sqrt and division are approximations.
_LIBDEVICE = (
    "floor",
    "ceil",
    "trunc",
    "rsqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "sin",
    "cos",
    "tanh",
    "erf",
)

_TEMPLATES = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _OPERATORS.items()},
    **{name: f"libdevice.{name}({{0}})" for name in _LIBDEVICE},
    "round": "libdevice.rint({0})",
    "pow": "libdevice.pow({0}, {1})",
    "sqrt": "tl.sqrt({0})",
    "sigmoid": "1 / (1 + libdevice.exp(-{0}))",
    "quot": "{0} // {1}",
    "fmod": "{0} % {1}",
    "min": "tl.minimum({0}, {1})",
    "max": "tl.maximum({0}, {1})",
    "neg": "-{0}",
    "abs": "tl.abs({0})",
    "not": "~{0}",
    "shl": "tl.where(({1} >= 0) & ({1} < {bits}), {0} << ({1} & {last_bit}), 0)",
    "shr": "tl.where(({1} >= 0) & ({1} < {bits}), {0} >> ({1} & {last_bit}), {0} >> {last_bit} >> 1)",
    "where": "tl.where({0}, {1}, {2})",
}
_ON_FLOATS = {
    "neg": "{0} * -1.0",  # Triton's minus is 0 - x, which loses the sign of zero
    "fmod": "libdevice.fmod({0}, {1})",
    "min": "tl.where(({0} < {1}) | ({0} != {0}), {0}, {1})",
    "max": "tl.where(({0} > {1}) | ({0} != {0}), {0}, {1})",
}
_ON_TYPE = {
    DType.f32: {"div": "tl.div_rn({0}, {1})", "sqrt": "tl.sqrt_rn({0})"},
    DType.u8: {"not": "{0} ^ 255"},  # Triton 3.6's interpreter cannot invert an unsigned number
}
# Approximations for 16-bit results, which take half the instructions and have an error under 1e-5. A kernel stays
# memory-bound only up to about 40 instructions for each 16-bit element.
_COARSE = {"exp": "tl.exp({0})", "sigmoid": "1 / (1 + tl.exp({0} * -1.0))"}


def apply(function: str, arguments: list[str], dtype: DType, coarse: bool = False) -> str:
    """Returns the text of one of the graph's scalar functions. `dtype` is that of the last argument.

    With `coarse`, everything that the result leads to is rounded to 16 bits, so a cheaper approximation will do.
    """
    on_floats = _ON_FLOATS if dtype.kind is DTypeKind.FLOAT else {}
    templates = _TEMPLATES | on_floats | _ON_TYPE.get(dtype.compute_type, {})
    templates |= _COARSE if coarse and dtype.compute_type is DType.f32 else {}
    return templates[function].format(*arguments, bits=8 * dtype.size, last_bit=8 * dtype.size - 1)


def multiply_add(a: str, b: str, total: str, dtype: DType) -> str:
    return f"tl.fma({a}, {b}, {total})" if dtype.kind is DTypeKind.FLOAT else f"{a} * {b} + {total}"


def exact_inverse(divisor: object) -> float | None:
    """Returns the reciprocal of a statement that is a constant power of two, and otherwise None.

    Multiplying by it gives the same f32 number as dividing, in one instruction and not fifteen.
    """
    if not (isinstance(divisor, Literal) and divisor.dtype.compute_type is DType.f32):
        return None
    fraction, exponent = math.frexp(divisor.value)
    return 1 / divisor.value if abs(fraction) == 0.5 and abs(exponent) < 126 else None


def combination(function: str, left: str, right: str, dtype: DType) -> str:
    """Returns the text of one step of a reduction.

    Unlike with `apply`, a minimum or maximum of 0.0 and -0.0 may be either of them.
    """
    if function in ("max", "min") and dtype is DType.f32:
        return f"tl.{function}imum({left}, {right}, tl.PropagateNan.ALL)"
    return apply(function, [left, right], dtype)


def literal(value: Scalar, dtype: DType, shape: Sequence[int] = ()) -> str:
    name = TYPES[dtype.compute_type]
    if repr(value) == "-0.0":  # `tl.full` turns it into 0.0
        return f"tl.full({list(shape)}, 0.0, {name}) * -1.0"
    text = repr(value) if isinstance(value, bool) else number_text(value, dtype.compute_type)
    return f"tl.full({list(shape)}, {text if math.isfinite(value) else f'float({text!r})'}, {name})"


def convert(value: str, source: DType, dtype: DType) -> str:
    """Returns the text of a conversion to `dtype`.

    As in torch, a conversion to f16 or bf16 goes through f32, and one from a float to 8 bits through a wider integer.
    """
    if dtype is DType.bool:
        return f"{value} != 0"
    steps: list[DType] = [dtype]
    if dtype is not dtype.compute_type:
        steps = [DType.f32, dtype, DType.f32]
    elif source.kind is DTypeKind.FLOAT and dtype.size == 1:
        steps = [truncation_type(source, dtype), dtype]
    if steps[0] is source.compute_type:
        steps = steps[1:]
    return value + "".join(f".to({TYPES[step]})" for step in steps)
