"""Index expressions and guards as LLVM values, within one straight run of code."""

import functools
from collections.abc import Mapping

from llvmlite import ir

from perfboard.compiler.cpu.values import I1, I32, I64, Vec
from perfboard.compiler.index.expr import Atom, Div, Expr, Var
from perfboard.compiler.index.guard import ALWAYS, Guard


class Indices:
    def __init__(self, builder: ir.IRBuilder, counters: Mapping[Var, ir.Value]) -> None:
        self.builder = builder
        self._scalars: dict[Atom | Expr, ir.Value] = dict(counters.items())
        self._masks: dict[tuple[Guard, Var], Vec] = {}

    def scalar(self, expr: Expr) -> ir.Value:
        if expr.const and expr.terms:  # neighbouring accesses share all but the constant
            return self.builder.add(self.scalar(Expr(expr.terms)), I64(expr.const))
        if expr not in self._scalars:
            terms = [
                self._atom(atom) if c == 1 else self.builder.mul(self._atom(atom), I64(c)) for atom, c in expr.terms
            ]
            self._scalars[expr] = functools.reduce(self.builder.add, terms) if terms else I64(expr.const)
        return self._scalars[expr]

    def _atom(self, atom: Atom) -> ir.Value:
        if not isinstance(atom, Var) and atom not in self._scalars:
            divide = self.builder.udiv if isinstance(atom, Div) else self.builder.urem
            self._scalars[atom] = divide(self.scalar(atom.operand), I64(atom.divisor))
        return self._scalars[atom]

    def vector(self, expr: Expr, lane: Var, element: ir.IntType) -> Vec:
        def moves(atom: Atom) -> bool:
            return atom == lane if isinstance(atom, Var) else lane in atom.operand.vars

        still = self.scalar(Expr(tuple(term for term in expr.terms if not moves(term[0])), expr.const))
        result = Vec.splat(self.builder, self.builder.trunc(still, element), lane.extent)
        for atom, c in (term for term in expr.terms if moves(term[0])):
            if isinstance(atom, Var):
                result += Vec.of(self.builder, element, range(0, c * lane.extent, c))
            else:
                operand = Vec(self.builder, self.vector(atom.operand, lane, element).value, signed=False)
                result += (operand / atom.divisor if isinstance(atom, Div) else operand % atom.divisor) * c
        return result

    def mask(self, guard: Guard, lane: Var) -> Vec:
        if (guard, lane) not in self._masks:
            if guard.vars <= {lane}:
                holds = [guard.substitute({lane: Expr.of(k)}) == ALWAYS for k in range(lane.extent)]
                mask = Vec.of(self.builder, I1, holds)
            else:
                tests = (self.vector(c, lane, I32 if c.fits_32_bits else I64) > -1 for c in guard.conditions)
                mask = functools.reduce(Vec.__and__, tests)
            self._masks[guard, lane] = mask
        return self._masks[guard, lane]
