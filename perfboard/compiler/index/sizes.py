"""Defines symbolic sizes, which are known only when a program is called.

A `Symbolic` is a polynomial in symbols and floored quotients, and is always kept simplified. It can be used wherever an
`int` can in arithmetic, and a result that no longer depends on a symbol is a plain `int`.

A comparison is true only if it can be proved for every value of the symbols, so `not a < b` does not imply `a >= b`.
Likewise a `Symbolic` is truthy and unequal to any number. If `n` is a symbol that is a multiple of 4:

    n % 4   is 0
    n >= 4  is True
    n >= 8  and  n < 8  are both False
"""

from __future__ import annotations

import functools
import math
import types
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NoReturn, cast, overload

from perfboard.compiler.errors import GraphError, StaticSizeError

TYPICAL = 1024  # what heuristics take a symbol to be, so that code never depends on the example's size


@dataclass(frozen=True)
class Symbol:
    """Names a size that may differ from call to call, for the `dynamic` argument of `compile`.

    The size must be a multiple of `multiple`; a call with another size is an error. The code serves sizes from `least`
    on, and a smaller size is compiled separately. `least=None` promises no lower bound.
    """

    name: str
    multiple: int = 1
    least: int | None = 1

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier() and self.name.isascii()):
            raise GraphError(f"{self.name!r} cannot name a symbol")
        if type(self.multiple) is not int or self.multiple < 1:
            raise GraphError(f"symbol {self.name} cannot be a multiple of {self.multiple!r}")
        if self.least is not None and type(self.least) is not int:
            raise GraphError(f"the least value of symbol {self.name} must be a whole number, not {self.least!r}")

    @property
    def size(self) -> Size:
        """Returns the symbol as a size, for the shapes of a `Builder` and for arithmetic."""
        # Inside a polynomial a symbol counts its multiples, which shows its divisibility in the coefficients.
        return Symbolic((((self,), self.multiple),))


@dataclass(frozen=True)
class FloorDiv:
    """Represents `numerator // divisor` where the division is not exact. It is a factor in a polynomial."""

    numerator: Size
    divisor: Size


Factor = Symbol | FloorDiv
Monomial = tuple[Factor, ...]
Sizes = Mapping[Symbol, int]  # the value of each symbol in one call
NO_SIZES: Sizes = types.MappingProxyType({})


@dataclass(frozen=True, repr=False)
class Symbolic:
    """Represents a size that depends on symbols, as a sum of monomials with integer coefficients."""

    terms: tuple[tuple[Monomial, int], ...]  # highest degree first

    def __add__(self, other: Size) -> Size:
        return _collect(self.terms + _terms(other)) if isinstance(other, int | Symbolic) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Symbolic):
            return NotImplemented
        return _collect((_ordered(a + b), c * d) for a, c in self.terms for b, d in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __abs__(self) -> Size:
        return -self if is_negative(self) else self

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, divisor: Size) -> Size:
        return _floor(self, divisor)

    def __rfloordiv__(self, numerator: Size) -> Size:
        return _floor(numerator, self)

    def __mod__(self, divisor: Size) -> Size:
        return self - _floor(self, divisor) * divisor

    def __rmod__(self, numerator: Size) -> Size:
        return numerator - _floor(numerator, self) * self

    def __ge__(self, other: Size) -> bool:
        return _never_negative(self - other)

    def __gt__(self, other: Size) -> bool:
        return _never_negative(self - other - 1)

    def __le__(self, other: Size) -> bool:
        return _never_negative(other - self)

    def __lt__(self, other: Size) -> bool:
        return _never_negative(other - self - 1)

    def __index__(self) -> NoReturn:
        raise StaticSizeError(f"size {self} must be known when compiling")

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __hash__(self) -> int:
        return hash(self._text)

    @cached_property
    def _text(self) -> str:
        """Returns the size as Python source in the symbols' names."""
        text = ""
        for monomial, c in sorted(self.terms, key=lambda term: term[1] < 0):
            text += (" - " if c < 0 else " + ") + _term_text(monomial, abs(c))
        return text.removeprefix(" + ") if text.startswith(" + ") else f"0{text}"


Size = int | Symbolic


def product(sizes: Iterable[Size]) -> Size:
    return cast(Size, math.prod(cast(Iterable[int], sizes)))


def total(sizes: Iterable[Size]) -> Size:
    return sum(sizes)


@overload
def ceil_div(size: int, divisor: int) -> int: ...
@overload
def ceil_div(size: Size, divisor: Size) -> Size: ...
def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def static(size: Size) -> int:
    """Returns the size as an `int`, or raises StaticSizeError if it depends on a symbol."""
    return size if isinstance(size, int) else size.__index__()


def known_divisor(size: Size) -> int:
    """Returns the largest number that is known to divide the size."""
    return abs(size) if isinstance(size, int) else math.gcd(*(c for _, c in size.terms))


def constant_part(size: Size) -> int:
    return sum(c for monomial, c in _terms(size) if not monomial)


def is_negative(size: Size) -> bool:
    """Says whether a size, or a product or negation of sizes, is negative.

    Where that cannot be proved either way, the sign of the leading term decides.
    """
    if isinstance(size, int):
        return size < 0
    _, leading = size.terms[0]
    return not size >= 0 and (size <= 0 or leading < 0)


def is_size(size: Size) -> bool:
    """Says whether the value can be a dimension: it grows with its symbols, as `n - 8` does and `8 - n` does not."""
    return size >= 0 or (isinstance(size, Symbolic) and (size - constant_part(size)) >= 0)


def symbols_of(size: Size) -> frozenset[Symbol]:
    factors = (factor for monomial, _ in _terms(size) for factor in monomial)
    parts = ({f} if isinstance(f, Symbol) else symbols_of(f.numerator) | symbols_of(f.divisor) for f in factors)
    return frozenset[Symbol]().union(*parts)


def evaluate(size: Size, values: Sizes) -> int:
    """Returns the size's value, given the value of each symbol."""
    if isinstance(size, int):
        return size
    return sum(c * math.prod(_factor_value(factor, values) for factor in monomial) for monomial, c in size.terms)


def typical_value(size: Size) -> int:
    """Returns the size with each symbol taken as `TYPICAL`. Use it for heuristics, never for correctness."""
    return size if isinstance(size, int) else _typical(size)


def next_power_of_two(size: Size) -> int:
    """Returns the least power of two that is not below the size's typical value."""
    return 1 << (typical_value(size) - 1).bit_length()


def previous_power_of_two(size: int) -> int:
    """Returns the largest power of two that is not above the size, and at least 1."""
    return 1 << (max(size, 1).bit_length() - 1)


def parenthesize(size: Size) -> str:
    """Returns the size's text, in parentheses unless it is a single name, number or quotient."""
    text = str(size)
    is_floor = isinstance(size, Symbolic) and len(size.terms) == 1 and text == _factor_text(size.terms[0][0][0])
    return text if text.isidentifier() or text.isdigit() or is_floor else f"({text})"


@functools.lru_cache(maxsize=1 << 12)
def _typical(size: Symbolic) -> int:
    value = evaluate(size, {symbol: -(-TYPICAL // symbol.multiple) * symbol.multiple for symbol in symbols_of(size)})
    return value if is_negative(size) else max(value, 2)


def _factor_value(factor: Factor, values: Sizes) -> int:
    if isinstance(factor, Symbol):
        return values[factor] // factor.multiple
    return evaluate(factor.numerator, values) // (evaluate(factor.divisor, values) or 1)


def _terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(size, Symbolic):
        return size.terms
    return (((), size),) if size else ()


def _ordered(factors: Monomial) -> Monomial:
    return tuple(sorted(factors, key=_factor_text))


def _factor_text(factor: Factor) -> str:
    if isinstance(factor, FloorDiv):
        return f"({parenthesize(factor.numerator)} // {parenthesize(factor.divisor)})"
    return factor.name if factor.multiple == 1 else f"({factor.name} // {factor.multiple})"


def _term_text(monomial: Monomial, coefficient: int) -> str:
    """Returns a term's text. A symbol is printed by its bare name where the coefficient includes its multiple."""
    parts = []
    for factor in monomial:
        if isinstance(factor, Symbol) and coefficient % factor.multiple == 0:
            parts.append(factor.name)
            coefficient //= factor.multiple
        else:
            parts.append(_factor_text(factor))
    if coefficient != 1 or not parts:
        parts.append(str(coefficient))
    return " * ".join(parts)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    """Adds up the coefficients of equal monomials. Returns an `int` if only a constant is left."""
    sums = Counter[Monomial]()
    for monomial, c in terms:
        sums[monomial] += c
    kept = [(monomial, c) for monomial, c in sums.items() if c]
    kept.sort(key=lambda term: (-len(term[0]), list(map(_factor_text, term[0]))))
    return Symbolic(tuple(kept)) if kept and kept[0][0] else sums[()]


def _exact_quotient(numerator: Size, divisor: Size) -> Size | None:
    """Divides polynomials by long division, and returns None if there is a remainder."""
    leading, factor = _terms(divisor)[0]
    quotient: list[tuple[Monomial, int]] = []
    while numerator:
        monomial, c = _terms(numerator)[0]
        left = Counter(monomial)
        left.subtract(leading)
        if c % factor or min(left.values(), default=0) < 0:
            return None
        quotient.append((tuple(left.elements()), c // factor))
        numerator = numerator - _collect(quotient[-1:]) * divisor
    return _collect(quotient)


@functools.lru_cache(maxsize=1 << 14)
def _floor(numerator: Size, divisor: Size) -> Size:
    """Returns `numerator // divisor`, with as much as possible moved out of the `FloorDiv` that remains."""
    if divisor == 0:
        raise GraphError(f"size {numerator} is divided by 0")
    if (exact := _exact_quotient(numerator, divisor)) is not None:
        return exact
    if isinstance(divisor, int) and divisor < 0:
        return -numerator // -divisor
    if isinstance(divisor, int):
        whole = _collect((m, c // divisor) for m, c in _terms(numerator) if not m or c % divisor == 0)
    else:
        whole = total(_exact_quotient(_collect([term]), divisor) or 0 for term in _terms(numerator))
    rest = numerator - whole * divisor
    for carry in 0, -1:
        if 0 <= rest - carry * divisor < divisor:
            return whole + carry
    if is_negative(rest) and isinstance(rest, Symbolic) and isinstance(divisor, int):
        return whole - ceil_div(-rest, divisor)
    common = math.gcd(known_divisor(rest - constant_part(rest)), known_divisor(divisor))
    if common > 1:  # (4 n + 3) // 8 = n // 2
        return whole + _collect((m, c // common) for m, c in _terms(rest)) // (divisor // common)
    match _terms(rest - constant_part(rest)):
        case [((FloorDiv(inner, by),), 1)]:  # (e // a + r) // b = (e + a r) // (a b)
            return whole + (inner + by * constant_part(rest)) // (by * divisor)
    return whole + Symbolic((((FloorDiv(rest, divisor),), 1),))


def _lower_bound(factor: Factor) -> int | None:
    """Returns the least value that a factor can have, or None if it has no known bound."""
    if isinstance(factor, Symbol):
        return None if factor.least is None else ceil_div(factor.least, factor.multiple)
    if not (factor.numerator >= 0 and factor.divisor > 0):
        return None
    return int(factor.numerator >= factor.divisor)


@functools.lru_cache(maxsize=1 << 14)
def _never_negative(size: Size) -> bool:
    return _exceeds_minus_one({monomial: Fraction(c) for monomial, c in _terms(size)})


def _exceeds_minus_one(terms: Mapping[Monomial, Fraction]) -> bool:
    """Tries to prove that a polynomial is above -1, which for a whole number means that it is not negative.

    Each factor is written as its lower bound plus a non-negative unknown. The proof succeeds if, after multiplying out,
    no coefficient is negative. For `n - 1` with `n >= 1`, that gives `(1 + u) - 1 = u`.
    """
    shifted: dict[Monomial, Fraction] = {}
    for monomial, c in terms.items():
        parts = {tuple[Factor, ...](): c}
        for factor in monomial:
            if (least := _lower_bound(factor)) is None:
                return False
            raised = {(*m, factor): k for m, k in parts.items()}
            parts = raised | {m: k * least + raised.get(m, 0) for m, k in parts.items()}
        for m, k in parts.items():
            shifted[m] = shifted.get(m, Fraction()) + k
    if all(k >= 0 if m else k > -1 for m, k in shifted.items()):
        return True

    # Otherwise a quotient e // d is replaced by its bound on the safe side: e / d or (e - d + 1) / d.
    for monomial, c in sorted(terms.items(), key=lambda term: term[1]):
        for at, factor in enumerate(monomial):
            others = monomial[:at] + monomial[at + 1 :]
            if (
                isinstance(factor, FloorDiv)
                and isinstance(factor.divisor, int)
                and all((_lower_bound(f) or 0) >= 0 for f in others)
            ):
                relaxed = {m: k for m, k in terms.items() if m != monomial}
                for m, whole in _terms(factor.numerator - (factor.divisor - 1 if c > 0 else 0)):
                    joined = _ordered(others + m)
                    relaxed[joined] = relaxed.get(joined, Fraction()) + c * whole / factor.divisor
                return _exceeds_minus_one({m: k for m, k in relaxed.items() if k})
    return False
