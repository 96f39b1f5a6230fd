"""Defines index expressions, which say which element of a tensor a loop iteration touches.

An expression is quasi-affine: a constant plus multiples of loop variables, and of quotients and remainders of other
expressions. It is simplified as it is built, with the help of the variables' ranges. If `i` is in range(8) and `j` in
range(4):

    (i * 4 + j) // 4  is  i
    (i * 4 + j) % 8   is  i % 2 * 4 + j
    e // 8 * 8 + e % 8  is  e

Two analyses come with every expression: interval bounds (`lo` and `hi`), and a (modulus, remainder) pair as in Halide's
alignment analysis (`congruence`).

Division rounds down. The operand of a `Div` or `Mod` is never negative, so a back end may use truncating or unsigned
division. Extents, coefficients and divisors may be symbolic, and then a comparison holds only where it can be proved:
see `sizes`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from perfboard.compiler.index import sizes
from perfboard.compiler.index.sizes import Size, Symbol, Symbolic, is_negative, known_divisor, total, typical_value


@dataclass(frozen=True)
class Var:
    """Represents a loop variable that runs over `range(extent)`."""

    name: str
    extent: Size

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Div:
    """Represents `operand // divisor`, where that cannot be simplified further."""

    operand: Expr
    divisor: Size

    def __str__(self) -> str:
        return f"{self.operand.parenthesize()} // {sizes.parenthesize(self.divisor)}"


@dataclass(frozen=True)
class Mod:
    """Represents `operand % divisor`, where that cannot be simplified further."""

    operand: Expr
    divisor: Size

    def __str__(self) -> str:
        return f"{self.operand.parenthesize()} % {sizes.parenthesize(self.divisor)}"


Atom = Var | Div | Mod
Term = tuple[Atom, Size]


@dataclass(frozen=True, repr=False)
class Expr:
    """Represents `const` plus the sum of `atom * coefficient` over `terms`.

    An atom is a variable, a quotient or a remainder. Build expressions with `Expr.of` and the arithmetic operators,
    which simplify; the constructor does not.
    """

    terms: tuple[Term, ...] = ()
    const: Size = 0

    @staticmethod
    def of(value: Expr | Atom | Size) -> Expr:
        """Converts a number, a size or an atom to an expression. A variable of extent 1 becomes 0."""
        if isinstance(value, Expr):
            return value
        if isinstance(value, int | Symbolic):
            return Expr((), value)
        return Expr() if isinstance(value, Var) and value.extent == 1 else Expr(((value, 1),))

    def __add__(self, other: Expr | Size) -> Expr:
        if not isinstance(other, Expr):
            return Expr(self.terms, self.const + other)
        return _recombine(collect_terms(self.terms + other.terms, self.const + other.const))

    def __mul__(self, factor: Size) -> Expr:
        return Expr(tuple((atom, c * factor) for atom, c in self.terms), self.const * factor) if factor else Expr()

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: Expr | Size) -> Expr:
        return self + -other

    def __floordiv__(self, divisor: Size) -> Expr:
        return _divide(self, divisor)[0]

    def __mod__(self, divisor: Size) -> Expr:
        return _divide(self, divisor)[1]

    @cached_property
    def lo(self) -> Size:
        """Returns a lower bound of the value, over the ranges of all variables."""
        return self.const + total(
            c * (_upper_bound(atom) if is_negative(c) else _lower_bound(atom)) for atom, c in self.terms
        )

    @cached_property
    def hi(self) -> Size:
        """Returns an inclusive upper bound of the value, over the ranges of all variables."""
        return self.const + total(
            c * (_lower_bound(atom) if is_negative(c) else _upper_bound(atom)) for atom, c in self.terms
        )

    @property
    def congruence(self) -> tuple[int, int]:
        """Returns (modulus, remainder) such that every value equals `remainder` modulo `modulus`.

        `i * 4 + 2` gives (4, 2). A constant has modulus 0.
        """
        fixed = sizes.constant_part(self.const)
        modulus = math.gcd(*(known_divisor(c) for _, c in self.terms), known_divisor(self.const - fixed))
        return modulus, fixed % modulus if modulus else fixed

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """Returns the symbols that the value or its range depends on."""
        found = sizes.symbols_of(self.const)
        for atom, c in self.terms:
            found |= sizes.symbols_of(c)
            if isinstance(atom, Var):
                found |= sizes.symbols_of(atom.extent)
            else:
                found |= sizes.symbols_of(atom.divisor) | atom.operand.symbols
        return found

    @cached_property
    def vars(self) -> frozenset[Var]:
        return frozenset().union(*({atom} if isinstance(atom, Var) else atom.operand.vars for atom, _ in self.terms))

    @cached_property
    def divisions(self) -> int:
        """Counts the quotients and remainders in the expression, nested ones included."""
        return sum(1 + atom.operand.divisions for atom, _ in self.terms if not isinstance(atom, Var))

    @cached_property
    def fits_32_bits(self) -> bool:
        """Says whether every step of the computation fits in a signed 32-bit integer."""
        largest = abs(self.const) + total(abs(c) * _upper_bound(atom) for atom, c in self.terms)
        return largest < 1 << 31 and all(isinstance(atom, Var) or atom.operand.fits_32_bits for atom, _ in self.terms)

    def nested(self) -> Iterator[Div | Mod]:
        """Yields every quotient and remainder, at any depth."""
        for atom, _ in self.terms:
            if not isinstance(atom, Var):
                yield atom
                yield from atom.operand.nested()

    def stride(self, var: Var) -> Size | None:
        """Returns how much the value grows when `var` grows by one, or None if that is not constant."""
        return None if var in self._divided_vars else self.usual_stride(var)

    def usual_stride(self, var: Var) -> Size:
        """Returns the stride along `var` on the steps where no quotient changes and no remainder wraps around."""
        return self._usual_strides.get(var, 0)

    @cached_property
    def _divided_vars(self) -> frozenset[Var]:
        return frozenset().union(*(atom.operand.vars for atom, _ in self.terms if not isinstance(atom, Var)))

    @cached_property
    def _usual_strides(self) -> dict[Atom, Size]:
        strides: dict[Atom, Size] = {}
        for atom, c in self.terms:
            for inner, stride in atom.operand._usual_strides.items() if isinstance(atom, Mod) else [(atom, 1)]:
                strides[inner] = strides.get(inner, 0) + c * stride
        return strides

    def substitute(self, values: Mapping[Var, Expr]) -> Expr:
        """Replaces variables by expressions, and simplifies the result."""
        changed = frozenset((var, values[var]) for var in self.vars if var in values)
        return _substituted(self, changed) if changed else self

    def parenthesize(self) -> str:
        """Returns the text, in parentheses unless it is a bare variable."""
        is_name = len(self.terms) == 1 and self.const == 0 and self.terms[0][1] == 1
        return str(self) if is_name and isinstance(self.terms[0][0], Var) else f"({self})"

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.terms, self.const))

    @cached_property
    def _text(self) -> str:
        """Returns the expression as Python source, which is also valid in Triton."""
        parts = [
            (_sort_weight(c), str(atom) if abs(c) == 1 else f"{atom} * {sizes.parenthesize(abs(c))}")
            for atom, c in self.terms
        ]
        parts.sort(key=lambda part: -abs(part[0]))
        if self.const or not parts:
            parts.append((_sort_weight(self.const), sizes.parenthesize(abs(self.const))))
        # Something positive goes first: `-a // b` would negate before it divides.
        first = next((part for part in parts if part[0] >= 0), None)
        if first is not None:
            parts.remove(first)
        return (first[1] if first else "0") + "".join(f" {'-' if c < 0 else '+'} {text}" for c, text in parts)


def _sort_weight(size: Size) -> int:
    """Returns a number with the sign and rough magnitude of a size, by which printed terms are ordered."""
    return size if isinstance(size, int) else (abs(typical_value(size)) + 1) * (-1 if is_negative(size) else 1)


def collect_terms(terms: Iterable[Term], const: Size = 0) -> Expr:
    """Builds an expression by adding up the coefficients of equal atoms, with no other simplification."""
    sums: dict[Atom, Size] = {}
    for atom, c in terms:
        sums[atom] = sums.get(atom, 0) + c
    return Expr(tuple(sorted(((atom, c) for atom, c in sums.items() if c), key=lambda term: str(term[0]))), const)


def weighted_sum(parts: Iterable[tuple[Expr, Size]]) -> Expr:
    """Returns the simplified sum of `expr * weight`, such as an address from indices and strides."""
    scaled = [expr * weight for expr, weight in parts]
    return _recombine(
        collect_terms((term for expr in scaled for term in expr.terms), total(expr.const for expr in scaled))
    )


def exact_quotient(expr: Expr, divisor: int) -> Expr | None:
    """Returns `expr // divisor` if it needs no new quotient, and None otherwise.

    That is the case when the terms that `divisor` does not divide are too small to carry into the result.
    """
    whole, rest = _split(expr, divisor)
    return whole if rest.hi < divisor else None


def common_factors(expr: Expr, of: int = 0) -> list[int]:
    """Returns the numbers above 1 that divide both `of` and some of the coefficients, largest first."""
    factors = {of}
    for _, c in expr.terms:
        factors |= {math.gcd(factor, known_divisor(c)) for factor in factors}
    return sorted(factors - {of, 1}, reverse=True)


def _lower_bound(atom: Atom) -> Size:
    return atom.operand.lo // atom.divisor if isinstance(atom, Div) else 0


def _upper_bound(atom: Atom) -> Size:
    if isinstance(atom, Var):
        return atom.extent - 1
    return atom.operand.hi // atom.divisor if isinstance(atom, Div) else atom.divisor - 1


@functools.lru_cache(maxsize=1 << 16)
def _substituted(expr: Expr, changed: frozenset[tuple[Var, Expr]]) -> Expr:
    values = dict(changed)
    return weighted_sum((_substitute(atom, values), c) for atom, c in expr.terms) + expr.const


def _substitute(atom: Atom, values: Mapping[Var, Expr]) -> Expr:
    if isinstance(atom, Var):
        return values[atom] if atom in values else Expr.of(atom)
    quotient, remainder = _divide(atom.operand.substitute(values), atom.divisor)
    return remainder if isinstance(atom, Mod) else quotient


def _split(expr: Expr, divisor: Size) -> tuple[Expr, Expr]:
    """Returns (whole, rest) such that `expr = whole * divisor + rest`.

    `whole` takes the terms that the divisor divides. `rest.lo` is at least 0, and below the divisor if that is static.
    """
    rest = Expr(tuple(term for term in expr.terms if term[1] % divisor), expr.const)
    carry = rest.lo // divisor
    if isinstance(carry, Symbolic) and rest.lo >= 0 and isinstance(rest.lo - carry * divisor, Symbolic):
        carry = 0  # it would only bring in a quotient of sizes
    whole = Expr(tuple((atom, c // divisor) for atom, c in expr.terms if c % divisor == 0), carry)
    return whole, rest - carry * divisor


@functools.lru_cache(maxsize=1 << 16)
def _divide(expr: Expr, divisor: Size) -> tuple[Expr, Expr]:
    """Returns the simplified quotient and remainder, from the first of the rules below that applies."""
    whole, rest = _split(expr, divisor)
    if rest.hi < divisor:
        return whole, rest
    quotient, remainder = _by_residues(rest, divisor) or _by_factor(rest, divisor) or _by_atoms(rest, divisor)
    return whole + quotient, remainder


def _by_residues(rest: Expr, divisor: Size) -> tuple[Expr, Expr] | None:
    """Divides by reducing the coefficients modulo the divisor: (7i + j) // 6 = i, if i + j stays under 6."""
    if not isinstance(divisor, int) or rest.symbols:
        return None
    for bias in 0, divisor // 2:
        residues = collect_terms(((atom, (c + bias) % divisor - bias) for atom, c in rest.terms), rest.const)
        remainder = _split(residues, divisor)[1]
        if remainder.hi < divisor:
            multiple = collect_terms(rest.terms + (-remainder).terms, rest.const - remainder.const)
            return _split(multiple, divisor)[0], remainder
    return None


def _by_factor(rest: Expr, divisor: Size) -> tuple[Expr, Expr] | None:
    """Divides by a factor of the divisor first: (4i + j) // 8 = i // 2, if j stays under 4."""
    symbolic = [c for _, c in rest.terms if isinstance(c, Symbolic) and not is_negative(c) and divisor % c == 0]
    factors: list[Size] = [*symbolic, *common_factors(rest, known_divisor(divisor)), known_divisor(divisor)]
    for factor in factors:
        if factor in (1, divisor):
            continue
        high, low = _split(rest, factor)
        if low.hi < factor:
            quotient, remainder = _divide(high, divisor // factor)
            return quotient, collect_terms((remainder * factor).terms + low.terms, remainder.const * factor + low.const)
    return None


def _by_atoms(rest: Expr, divisor: Size) -> tuple[Expr, Expr]:
    """Makes a new `Div` and a new `Mod`, and merges each with one nested in `rest` where it can."""
    quotient, remainder = Expr.of(Div(rest, divisor)), Expr.of(Mod(rest, divisor))
    for atom, c in rest.terms:
        others = Expr(tuple(term for term in rest.terms if term[0] != atom), rest.const)
        if isinstance(atom, Div) and c == 1:
            # (e // a + r) // b = (e + a r) // (a b)
            merged = collect_terms(atom.operand.terms + (others * atom.divisor).terms, atom.operand.const)
            quotient = (merged + others.const * atom.divisor) // (atom.divisor * divisor)
        elif isinstance(atom, Mod) and c * atom.divisor % divisor == 0:
            # (e % 12 + r) % 4 = (e + r) % 4
            unwrapped = atom.operand * c
            remainder = collect_terms(unwrapped.terms + others.terms, unwrapped.const + others.const) % divisor
            if c == 1 and others == Expr():
                # e % 12 // 4 = e // 4 % 3
                quotient = atom.operand // divisor % (atom.divisor // divisor)
    return quotient, remainder


def _recombine(expr: Expr) -> Expr:
    """Joins quotients and remainders back together, for as long as that leaves fewer of them."""
    while expr.divisions > 1:
        simpler = next((other for other in _recombinations(expr) if other.divisions < expr.divisions), None)
        if simpler is None:
            break
        expr = simpler
    return expr


def _recombinations(expr: Expr) -> Iterator[Expr]:
    """Yields expressions equal to `expr` in which one remainder is joined with a matching higher digit."""

    def replace(old: list[Term], *new: Expr) -> Expr:
        kept = [term for term in expr.terms if term not in old]
        return collect_terms(
            [*kept, *(term for part in new for term in part.terms)], expr.const + total(p.const for p in new)
        )

    for low, c in expr.terms:
        if not isinstance(low, Mod):
            continue
        e, a = low.operand, low.divisor
        partners = [(atom, k) for atom, k in expr.terms if k == c * a and not isinstance(atom, Var)]
        if not partners:
            continue
        # e % a + a (e // a) = e
        yield replace([(low, c)], e * c, (e // a) * (-c * a))
        for high, k in partners:
            if isinstance(high, Mod):
                # e % a + a (q % b) = (e + a (q - e // a)) % (a b)
                parts = (e, high.operand * a, (e // a) * -a)
                joined = collect_terms(
                    (term for part in parts for term in part.terms), total(part.const for part in parts)
                )
                if joined.divisions < e.divisions + high.operand.divisions:
                    yield replace([(low, c), (high, k)], (joined % (a * high.divisor)) * c)
