"""Defines guards, the conditions under which an index is valid. They become a kernel's masks and loop bounds.

A guard is a conjunction of inequalities `expr >= 0`. For example, padding a vector of 4 elements by 2 at each end reads
element `i - 2` under `within(i - 2, 0, 4)`, which is `i >= 2 and i < 6`. Guards are kept in a normal form: conditions
that always hold are dropped, and a contradiction that can be detected gives `NEVER`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from perfboard.compiler.index.expr import Div, Expr, Var, common_factors, exact_quotient
from perfboard.compiler.index.sizes import Size, Symbol, constant_part, is_negative, product

Ranges = dict[Var, tuple[int, int]]


@dataclass(frozen=True, repr=False)
class Guard:
    """Represents the condition that every one of `conditions` is at least zero. Build one with `of` or `within`."""

    conditions: tuple[Expr, ...] = ()

    @staticmethod
    def of(conditions: Iterable[Expr]) -> Guard:
        """Returns the simplified conjunction of `condition >= 0` for all the conditions."""
        return _conjunction(frozenset(conditions))

    def __and__(self, other: Guard) -> Guard:
        return Guard.of(self.conditions + other.conditions) if other.conditions else self

    def substitute(self, values: Mapping[Var, Expr]) -> Guard:
        if self.vars.isdisjoint(values):
            return self
        return Guard.of(condition.substitute(values) for condition in self.conditions)

    def given(self, known: Guard) -> Guard:
        """Drops the conditions that one of `known`'s conditions implies."""
        kept = [c for c in self.conditions if not any(_is_implied(c, other) for other in known.conditions)]
        return self if len(kept) == len(self.conditions) else Guard.of(kept)

    def touching(self, variables: Iterable[Var]) -> Guard:
        """Keeps only the conditions that involve one of the variables."""
        wanted = set(variables)
        return Guard.of(c for c in self.conditions if not c.vars.isdisjoint(wanted))

    def without(self, variables: Iterable[Var]) -> Guard:
        """Keeps only the conditions that involve none of the variables."""
        unwanted = set(variables)
        return Guard.of(c for c in self.conditions if c.vars.isdisjoint(unwanted))

    def for_some(self, variables: Iterable[Var]) -> Guard:
        """Eliminates the variables existentially: the result holds wherever this guard does for any of their values.

        It may also hold elsewhere, since it is worked out from bounds.
        """
        return self._bounded(set(variables), lambda part: part.hi)

    def for_all(self, variables: Iterable[Var]) -> Guard:
        """Eliminates the variables universally: the result holds only where this guard does for all their values."""
        return self._bounded(set(variables), lambda part: part.lo)

    def _bounded(self, variables: set[Var], bound: Callable[[Expr], Size]) -> Guard:
        """Replaces the terms that involve the variables by their `bound`, in every condition."""
        parts = (Expr(tuple(t for t in c.terms if Expr((t,)).vars & variables)) for c in self.conditions)
        return Guard.of(c - part + bound(part) for c, part in zip(self.conditions, parts, strict=True))

    def refine(self, expr: Expr) -> Expr:
        """Returns a simpler expression that equals `expr` wherever the guard holds."""
        return _within_ranges(expr, self.ranges) if self.conditions and self != NEVER else expr

    @cached_property
    def ranges(self) -> Ranges:
        """Returns the first and last allowed value of each variable whose range the guard narrows."""
        return _ranges(self.conditions)

    @cached_property
    def vars(self) -> frozenset[Var]:
        return frozenset().union(*(condition.vars for condition in self.conditions))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset[Symbol]().union(*(condition.symbols for condition in self.conditions))

    def depends_only_on(self, var: Var) -> bool:
        """Says whether `var` alone decides the guard, so that its truth for each value is known when compiling."""
        return self.vars <= {var} and not self.symbols

    def points(self, variables: Iterable[Var]) -> Size:
        """Returns an upper bound on the combinations of these variables' values that the guard allows."""
        spans = (self.ranges.get(var, (0, var.extent - 1)) for var in variables)
        return product(last - first + 1 for first, last in spans)

    def comparisons(self) -> list[str]:
        """Returns each condition as Python source, such as `i < 6`."""
        return [_comparison(condition) for condition in self.conditions]

    def __str__(self) -> str:
        return "never" if self == NEVER else " and ".join(self.comparisons()) or "always"

    __repr__ = __str__


ALWAYS = Guard()
NEVER = Guard((Expr.of(-1),))


def within(expr: Expr, start: Size, stop: Size) -> Guard:
    """Returns the guard `start <= expr < stop`."""
    return Guard.of([expr - start, -expr + (stop - 1)])


def solution_range(extent: int, coefficient: int, rest: int) -> tuple[int, int]:
    """Returns the first and last `i` in `range(extent)` with `coefficient * i + rest >= 0`; first > last if none."""
    if coefficient > 0:
        return max(0, -(rest // coefficient)), extent - 1
    return 0, min(extent - 1, rest // -coefficient)


@functools.lru_cache(maxsize=1 << 16)
def _conjunction(given: frozenset[Expr]) -> Guard:
    """Brings conditions into normal form.

    It simplifies each within the ranges that all of them imply, keeps the tightest of those that differ only by a
    constant, and repeats until the ranges no longer change.
    """
    conditions = [_reduce(condition) for condition in given]
    ranges = _ranges(conditions)
    if any(first > last for first, last in ranges.values()):
        return NEVER
    # The ranges become conditions of their own, so the others need only be right inside them.
    conditions = [_reduce(_within_ranges(condition, ranges, is_condition=True)) for condition in conditions]
    for var, (first, last) in ranges.items():
        conditions += [Expr.of(var) - first, -Expr.of(var) + last]

    tightest: dict[Expr, int] = {}
    for condition in conditions:
        if condition.hi < 0:
            return NEVER
        if not condition.lo >= 0:
            const = constant_part(condition.const)
            moving = condition - const
            tightest[moving] = min(const, tightest.get(moving, const))
    if any(const + tightest[-moving] < 0 for moving, const in tightest.items() if -moving in tightest):
        return NEVER
    kept = sorted((moving + const for moving, const in tightest.items()), key=_reading_order)
    return Guard(tuple(kept)) if _ranges(kept) == ranges else _conjunction(frozenset(kept))


def _comparison(condition: Expr) -> str:
    moving = condition - condition.const
    if all(is_negative(c) for _, c in condition.terms):
        return f"{-moving} < {condition.const + 1}"
    return f"{moving} >= {-condition.const}"


def _is_implied(condition: Expr, known: Expr) -> bool:
    """Says whether `known >= 0` implies `condition >= 0`, allowing for a common factor that only `known` has lost."""
    theirs = dict(known.terms)
    factors = {1} | {c // theirs[atom] for atom, c in condition.terms if atom in theirs and c % theirs[atom] == 0}
    return any(factor > 0 and (condition - known * factor).lo >= 0 for factor in factors)


def _reading_order(condition: Expr) -> tuple[list[str], int, str]:
    return [str(atom) for atom, _ in condition.terms], constant_part(condition.const), str(condition)


def _reduce(condition: Expr) -> Expr:
    """Returns an equivalent condition without outer quotients, common factors, or terms too small to matter."""
    while not (condition.lo >= 0 or condition.hi < 0):
        simpler = _without_quotient(condition) or _without_factor(condition)
        if simpler is None:
            return condition
        condition = simpler
    return Expr.of(0 if condition.lo >= 0 else -1)


def _without_quotient(condition: Expr) -> Expr | None:
    """Multiplies one quotient away: e // d + r >= 0 means e + d r >= 0, and r - e // d >= 0 means d r + d - 1 >= e."""
    for atom, c in condition.terms:
        if isinstance(atom, Div) and abs(c) == 1:
            rest = Expr(tuple(term for term in condition.terms if term[0] != atom), condition.const)
            return atom.operand * c + rest * atom.divisor + (atom.divisor - 1 if c < 0 else 0)
    return None


def _without_factor(condition: Expr) -> Expr | None:
    quotients = (exact_quotient(condition, factor) for factor in common_factors(condition))
    return next((quotient for quotient in quotients if quotient is not None), None)


def _ranges(conditions: Iterable[Expr]) -> Ranges:
    """Narrows each variable's range by every condition, with the condition's other terms at their largest."""
    ranges: Ranges = {}
    for condition in conditions:
        for var, c in condition.terms:
            most = condition.hi
            if isinstance(var, Var) and isinstance(var.extent, int) and isinstance(c, int) and isinstance(most, int):
                first, last = solution_range(var.extent, c, most - max(0, c * (var.extent - 1)))
                if (first, last) != (0, var.extent - 1):
                    known = ranges.get(var, (first, last))
                    ranges[var] = max(first, known[0]), min(last, known[1])
    return ranges


def _within_ranges(expr: Expr, ranges: Ranges, is_condition: bool = False) -> Expr:
    """Simplifies `expr` as if its variables had only these ranges."""
    narrow = {var: Var(f"{var.name}'", last - first + 1) for var, (first, last) in ranges.items() if var in expr.vars}
    if not narrow:
        return expr
    expr = expr.substitute({var: Expr.of(inner) + ranges[var][0] for var, inner in narrow.items()})
    if is_condition:
        expr = _reduce(expr)
    return expr.substitute({inner: Expr.of(var) - ranges[var][0] for var, inner in narrow.items()})
