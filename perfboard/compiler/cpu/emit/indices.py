"""Writes index expressions and guards as LLVM values.

A guard is a list of conditions, each an index expression that must be at least zero. A lane is one element of a vector.
A looked-up variable is an index that was loaded from a tensor, as in a gather.
"""

import functools
from collections.abc import Mapping, Sequence

from llvmlite import ir

from perfboard.compiler.cpu.emit.vectors import I1, I32, I64, Vec
from perfboard.compiler.index.expr import Atom, Div, Expr, Var
from perfboard.compiler.index.guard import ALWAYS, Guard
from perfboard.compiler.index.sizes import Factor, Size, Symbol, Symbolic, static

Counters = Mapping[Var | Symbol, ir.Value]  # the value of each open loop, and of each symbol divided by its multiple


class Indices:
    """Writes and remembers the indices of one straight run of code, so that each is computed once."""

    def __init__(self, builder: ir.IRBuilder, counters: Counters) -> None:
        self.builder = builder
        self._scalars: dict[Atom | Expr | Factor, ir.Value] = dict(counters.items())
        self.varying: dict[Var, Vec] = {}  # looked-up variables with a value for each lane
        self._masks: dict[tuple[Guard, Var], Vec] = {}

    def bind(self, var: Var, value: Vec, is_uniform: bool) -> None:
        """Gives a looked-up variable its value, which is kept as a scalar if it is the same in every lane."""
        if is_uniform:
            self._scalars[var] = self.builder.extract_element(value.value, I32(0))
        else:
            self.varying[var] = value

    def size(self, size: Size) -> ir.Value:
        if not isinstance(size, Symbolic):
            return I64(size)
        terms = (functools.reduce(self.builder.mul, map(self._factor, factors), I64(c)) for factors, c in size.terms)
        return functools.reduce(self.builder.add, terms)

    def _factor(self, factor: Factor) -> ir.Value:
        if not isinstance(factor, Symbol) and factor not in self._scalars:
            builder, numerator, divisor = self.builder, self.size(factor.numerator), self.size(factor.divisor)
            # LLVM rounds a quotient toward zero, and sizes round it down.
            too_high = builder.icmp_signed("<", builder.srem(numerator, divisor), I64(0))
            self._scalars[factor] = builder.sub(builder.sdiv(numerator, divisor), builder.zext(too_high, I64))
        return self._scalars[factor]

    def holds(self, conditions: Sequence[Expr]) -> ir.Value:
        """Writes a test of whether all conditions are at least zero. None of them may vary along the lanes."""
        tests = (self.builder.icmp_signed(">=", self.scalar(condition), I64(0)) for condition in conditions)
        return functools.reduce(self.builder.and_, tests, I1(1))

    def scalar(self, expr: Expr) -> ir.Value:
        """Writes an index that is the same in every lane."""
        if expr.const and expr.terms:  # neighbouring accesses share all but the constant
            return self.builder.add(self.scalar(Expr(expr.terms)), self.size(expr.const))
        if expr not in self._scalars:
            terms = [
                self._atom(atom) if c == 1 else self.builder.mul(self._atom(atom), self.size(c))
                for atom, c in expr.terms
            ]
            self._scalars[expr] = functools.reduce(self.builder.add, terms) if terms else self.size(expr.const)
        return self._scalars[expr]

    def _atom(self, atom: Atom) -> ir.Value:
        if not isinstance(atom, Var) and atom not in self._scalars:
            divide = self.builder.udiv if isinstance(atom, Div) else self.builder.urem
            self._scalars[atom] = divide(self.scalar(atom.operand), self.size(atom.divisor))
        return self._scalars[atom]

    def vector(self, expr: Expr, lane: Var, element: ir.IntType) -> Vec:
        """Writes an index with a value for each lane."""

        def moves(atom: Atom) -> bool:
            return not Expr(((atom, 1),)).vars.isdisjoint([lane, *self.varying])

        def splat(size: Size) -> Vec | int:
            if isinstance(size, int):
                return size
            return Vec.splat(self.builder, self.builder.trunc(self.size(size), element), lanes)

        lanes = static(lane.extent)
        uniform = self.scalar(Expr(tuple(term for term in expr.terms if not moves(term[0])), expr.const))
        result = Vec.splat(self.builder, self.builder.trunc(uniform, element), lanes)
        for atom, c in (term for term in expr.terms if moves(term[0])):
            if atom == lane:
                result += Vec.of(self.builder, element, range(lanes)) * splat(c)
            elif isinstance(atom, Var):
                result += self.varying[atom].cast("trunc", element) * splat(c)
            else:
                operand = Vec(self.builder, self.vector(atom.operand, lane, element).value, signed=False)
                divided = operand / splat(atom.divisor) if isinstance(atom, Div) else operand % splat(atom.divisor)
                result += divided * splat(c)
        return result

    def mask(self, guard: Guard, lane: Var) -> Vec:
        """Writes a guard with a truth value for each lane. It is a constant if the guard depends on the lane alone."""
        if (guard, lane) not in self._masks:
            if guard.depends_only_on(lane):
                holds = [guard.substitute({lane: Expr.of(k)}) == ALWAYS for k in range(static(lane.extent))]
                mask = Vec.of(self.builder, I1, holds)
            elif guard.vars.isdisjoint([lane, *self.varying]):
                mask = Vec.splat(self.builder, self.holds(guard.conditions), static(lane.extent))
            else:
                tests = (self.vector(c, lane, I32 if c.fits_32_bits else I64) > -1 for c in guard.conditions)
                mask = functools.reduce(Vec.__and__, tests)
            self._masks[guard, lane] = mask
        return self._masks[guard, lane]
