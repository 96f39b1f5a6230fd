"""Writes vectorized exp, log, trigonometric and error functions for f32 and f64, as LLVM IR.

Each reduces its argument to a small range, evaluates a polynomial from `coefficients` there, and undoes the reduction.
All are correct at zeros, infinities and NaN. In the formulas, `a.fma(b, c)` is `a * b + c`, and `a.unless(test, b)` is
`b` in the lanes where `test` holds, and `a` in the others.
"""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from llvmlite import ir

from perfboard.compiler.cpu.emit import coefficients
from perfboard.compiler.cpu.emit.vectors import F32, F64, Vec

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")


@dataclass(frozen=True)
class _FloatFormat:
    """Describes an IEEE 754 binary format."""

    bits: int
    mantissa: int
    bias: int
    max_angle: float  # above it, three parts of pi/2 no longer give an accurate remainder

    @property
    def integer(self) -> ir.IntType:
        return ir.IntType(self.bits)

    def rounded(self, number: float) -> float:
        return float(struct.unpack("f", struct.pack("f", number))[0]) if self.bits == 32 else number

    def parts(self, number: Fraction, count: int) -> list[float]:
        """Splits a constant into `count` numbers of this format, each holding what the earlier ones leave over."""
        parts: list[float] = []
        for _ in range(count):
            parts.append(self.rounded(float(number - sum(map(Fraction, parts)))))
        return parts


def _format(x: Vec) -> _FloatFormat:
    return _FloatFormat(32, 23, 127, 1e5) if x.element == F32 else _FloatFormat(64, 52, 1023, 1e9)


def _bits(x: Vec) -> Vec:
    return x.cast("bitcast", _format(x).integer)


def _polynomial(x: Vec, table: Mapping[int, Sequence[float]]) -> Vec:
    """Evaluates the table's polynomial for the type of x, by Horner's rule."""
    first, *rest = table[_format(x).bits]
    result = x.like(first)
    for coefficient in rest:
        result = result.fma(x, coefficient)
    return result


def _clamp(x: Vec, low: float, high: float) -> Vec:
    x = x.unless(x < low, low)
    return x.unless(x > high, high)


def _reduce_range(x: Vec, period: Fraction, parts: int, offset: int = 0) -> tuple[Vec, Vec]:
    """Performs Cody-Waite range reduction.

    With n the integer nearest to x / period, it returns a number whose low bits are n + offset, and x - n * period.

    The period is subtracted in several parts, by fused multiply-adds, so the remainder keeps the bits that one
    subtraction would cancel.
    """
    form = _format(x)
    # Adding this pushes the fraction out of the mantissa.
    shift = x.like(1.5 * 2.0**form.mantissa + offset)
    shifted = x.fma(float(1 / period), shift)
    n = shifted - shift
    for part in form.parts(period, parts):
        x = n.fma(-part, x)
    return _bits(shifted), x


def _exp_parts(x: Vec, offset: int) -> tuple[Vec, Vec]:
    """Writes exp(x) as 2^n (1 + m). Returns a number whose low bits are n + offset, and m."""
    n, r = _reduce_range(x, _LN2, 2, offset)
    return n, (r * r).fma(_polynomial(r, coefficients.EXP), r)


def _with_exponent(bits: Vec, like: Vec) -> Vec:
    """Returns the power of two whose exponent field is the low bits of `bits`."""
    return (bits << _format(like).mantissa).cast("bitcast", like.element)


def _small_exp(x: Vec, less: int = 0) -> Vec:
    """Returns exp(x) - less, for x whose exp(x) is neither subnormal nor near overflow."""
    n, m = _exp_parts(x, _format(x).bias)
    power = _with_exponent(n, x)
    return power.fma(m, power - less if less else power)


def _large_exp(x: Vec, plus: int) -> Vec:
    """Returns exp(x) + plus, with correct overflow. x is clamped at -60, where exp(x) no longer changes the sum."""
    form = _format(x)
    n, m = _exp_parts(_clamp(x, -60, (form.bias + 2) * math.log(2)), form.bias - 1)
    return m.fma(2, 2).fma(_with_exponent(n, x), plus)


def exp(x: Vec) -> Vec:
    """Returns exp(x). It applies 2^n as two factors, so that results overflow and turn subnormal correctly."""
    form = _format(x)
    # At the low end both factors are zero. Masked attention scores land there, and underflow is slow on some CPUs.
    low, high = -2 * form.bias, form.bias + 2
    n, m = _exp_parts(_clamp(x, low * math.log(2), high * math.log(2)), 2 * form.bias)
    first = _with_exponent(n >> 1, x)
    second = _bits(_with_exponent(n, x)) - _bits(first)
    return first.fma(m, first) * second.cast("bitcast", x.element)


def expm1(x: Vec) -> Vec:
    return _small_exp(_clamp(x, -40, 40), less=1).unless(x > 40, _large_exp(x, -1)).intrinsic("copysign", x)


def tanh(x: Vec) -> Vec:
    size = x.intrinsic("fabs")
    t = _small_exp(size.unless(size > 20, 20) * 2, less=1)
    return (t / (t + 2)).intrinsic("copysign", x)


def sigmoid(x: Vec) -> Vec:
    return x.like(1) / _large_exp(-x, 1)


def _log_parts(x: Vec) -> tuple[Vec, Vec, Vec]:
    """Returns k, f and a small c such that log(x) = k log(2) + f + c, by the reduction that fdlibm uses."""
    form = _format(x)
    subnormal = x < 2.0 ** (1 - form.bias)
    normal = x.unless(subnormal, x * 2.0**form.mantissa)
    # x = 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)
    k = (_bits(normal) - _bits(x.like(math.sqrt(0.5)))) >> form.mantissa
    f = (_bits(normal) - (k << form.mantissa)).cast("bitcast", x.element) - 1
    exponent = k.unless(subnormal, k - form.mantissa).cast("trunc", ir.IntType(32)).cast("sitofp", x.element)
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f
    s = f / (f + 2)
    z = s * s
    return exponent, f, s * z.fma(_polynomial(z, coefficients.LOG), -f)


def _with_log_edges(x: Vec, result: Vec) -> Vec:
    """Corrects a logarithm where x is infinite, NaN, negative or zero."""
    return result.unless(~(x < math.inf), x).unless(x < 0, math.nan).unless(x.compare("==", 0), -math.inf)


def log(x: Vec) -> Vec:
    k, f, c = _log_parts(x)
    high, low = _format(x).parts(_LN2, 2)
    return _with_log_edges(x, k.fma(high, k.fma(low, c) + f))


def log2(x: Vec) -> Vec:
    """Returns log2(x). It is exact on powers of two, since programs often round the result down."""
    k, f, c = _log_parts(x)
    high, low = _format(x).parts(1 / _LN2, 2)
    return _with_log_edges(x, k + f.fma(high, f.fma(low, c * high)))


def log10(x: Vec) -> Vec:
    """Returns a logarithm that is exact on powers of ten, which takes more precision than the type has."""
    if x.element != F32:
        return x.intrinsic("log10")
    return (log(x.cast("fpext", F64)) * math.log10(math.e)).cast("fptrunc", F32)


def log1p(x: Vec) -> Vec:
    """Returns log(1 + x), corrected by the part of x that was lost in rounding the sum."""
    u = x + 1
    lost = (x - (u - 1)) / u
    return (log(u) + lost.unless(lost.compare("!=", lost), 0)).unless(x.compare("==", 0), x)


def _sine(x: Vec, quarter_turns: int, fallback: str) -> Vec:
    """Returns sin(x + quarter_turns * pi / 2). `fallback` names the C library's function for that."""
    n, r = _reduce_range(x, _HALF_PI, 3, quarter_turns)
    z = r * r
    sine = (r * z).fma(_polynomial(z, coefficients.SIN), r)
    result = sine.unless((n & 1).compare("!=", 0), z.fma(_polynomial(z, coefficients.COS), 1))
    result = result.unless((n & 2).compare("!=", 0), -result)

    # Huge angles are rare, and go to the C library lane by lane.
    builder, huge = x.builder, x.intrinsic("fabs") > _format(x).max_angle
    usual = builder.block
    with builder.if_then(huge.any(), likely=False):
        exact, rare = result.unless(huge, x.intrinsic(fallback)), builder.block
    joined = builder.phi(x.value.type)
    joined.add_incoming(result.value, usual)
    joined.add_incoming(exact.value, rare)
    return Vec(builder, joined)


def sin(x: Vec) -> Vec:
    return _sine(x, 0, "sin").unless(x.compare("==", 0), x)


def cos(x: Vec) -> Vec:
    return _sine(x, 1, "cos")


def erf(x: Vec) -> Vec:
    """Returns erf(x), as a polynomial where |x| is at most 1, and as 1 - erfc(|x|) with the sign of x elsewhere."""
    near = x.fma(_polynomial(x * x, coefficients.ERF), x)
    size = x.intrinsic("fabs")
    if x.element == F32:  # half the work, but f64 would need a very long polynomial
        root = _polynomial(size.unless(size > 4, 4) - 1, coefficients.ERFC_ROOT)
        far = (-(root * root)).fma(root * root, 1)
    else:
        clamped = _clamp(size, 1, 6)
        far = (-_small_exp(-(clamped * clamped))).fma(_polynomial(x.like(1) / clamped - 0.5, coefficients.ERFC), 1)
    return near.unless(size > 1, far.intrinsic("copysign", x))


MATHS: dict[str, Callable[[Vec], Vec]] = {
    f.__name__: f for f in (exp, expm1, tanh, sigmoid, log, log2, log10, log1p, sin, cos, erf)
}
