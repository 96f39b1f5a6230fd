"""Converts the symbolic numbers of a torch trace, which are sympy expressions, to the sizes of a graph.

Here a variable is one of torch's sympy symbols, and a `Symbol` is the compiler's own.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch

from perfboard.compiler.errors import StaticSizeError
from perfboard.compiler.graph.builder import Builder, coerce
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.types import DType, Shape
from perfboard.compiler.index.sizes import Size, Sizes, Symbol, product, total
from perfboard.compiler.torch_internals import python_source_of, sympy_functions

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

functions = sympy_functions()

_REAL_FUNCTIONS = {
    "Add": "add",
    "Mul": "mul",
    "IntTrueDiv": "div",
    "FloatTrueDiv": "div",
    "FloatPow": "pow",
    "OpaqueUnaryFn_sqrt": "sqrt",
}


def expression(number: Any) -> Any:
    """Returns the sympy expression of a symbolic or plain number."""
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def free_symbols(example: Any) -> set[sympy.Symbol]:
    """Returns the variables in a number, or in a tensor's sizes and strides."""
    is_dense = isinstance(example, torch.Tensor) and example.layout is torch.strided
    numbers = (*example.shape, *example.stride()) if is_dense else (example,)
    return {found for number in numbers if isinstance(number, SYMBOLIC) for found in number.node.expr.free_symbols}


@functools.lru_cache(maxsize=1 << 12)
def evaluator(expr: Any, variables: tuple[sympy.Symbol, ...]) -> Callable[..., Any]:
    """Compiles an expression to a Python function of the variables, which is far quicker than sympy's substitution."""
    source = f"lambda {', '.join(map(str, variables))}: {python_source_of(expr)}"
    return eval(source, {"math": math, "torch": torch})  # type: ignore[no-any-return]


class TraceNumbers(ABC):
    """Converts a trace's numbers for a graph. `variables` are those whose values each call supplies."""

    def __init__(self, variables: Iterable[sympy.Symbol]) -> None:
        self._variables = tuple(variables)

    @abstractmethod
    def number(self, number: Any) -> Any:
        """Converts a symbolic number, and returns anything else as it is."""

    def shape(self, numbers: Iterable[Any]) -> Shape:
        return tuple(map(self.number, numbers))

    def knows(self, example: Any) -> bool:
        """Tells whether a number or a tensor's sizes follow from the variables, and not from a tensor's values."""
        return free_symbols(example).issubset(self._variables)


class FixedNumbers(TraceNumbers):
    """Converts symbolic numbers to plain ones, for one given value of each variable."""

    def __init__(self, values: Mapping[sympy.Symbol, int]) -> None:
        super().__init__(values)
        self._values = tuple(values.values())

    def number(self, number: Any) -> Any:
        if not isinstance(number, SYMBOLIC):
            return number
        return number.node.pytype(evaluator(expression(number), self._variables)(*self._values))


class SymbolicNumbers(TraceNumbers):
    """Converts symbolic numbers to polynomials in `Symbol`s, with the bounds and divisors that the trace's guards give.

    `environment` is torch's `ShapeEnv`. A variable in `declared` stands for its symbol divided by the symbol's
    multiple. A size that is a multiple of 16 is thus traced as `16 * s`, which is how torch learns its divisor.
    """

    def __init__(
        self, environment: Any, variables: Sequence[sympy.Symbol], declared: Mapping[sympy.Symbol, Symbol] | None = None
    ) -> None:
        super().__init__(variables)
        self._environment = environment
        self._sizes: dict[Any, Size] = {}
        self._definitions: dict[Symbol, Any] = {}
        for variable in variables:
            given = (declared or {}).get(variable) or Symbol(variable.name)
            whole = variable * given.multiple
            symbol = Symbol(given.name, given.multiple * self._divisor(variable), self._least(whole))
            self._definitions[symbol], self._sizes[variable] = whole, symbol.size // given.multiple

    def number(self, number: Any) -> Any:
        if not isinstance(number, SYMBOLIC):
            return number
        expr = expression(number)
        if not expr.free_symbols:
            return FixedNumbers({}).number(number)
        if not isinstance(number, torch.SymInt):
            raise StaticSizeError(f"{expr} is computed from a size, but is not a whole number")
        return self.size(expr)

    def sizes(self, values: Sequence[int]) -> Sizes:
        """Returns the values of the graph's symbols, given the value of each variable."""
        return {symbol: int(evaluator(expr, self._variables)(*values)) for symbol, expr in self._definitions.items()}

    def size(self, expr: Any) -> Size:
        """Converts an integer expression to a size."""
        if expr.is_Integer:
            return int(expr)
        if expr not in self._sizes:
            found = self._convert(expr)
            self._sizes[expr] = self._new_symbol(expr) if found is None else found
        return self._sizes[expr]

    def _convert(self, expr: Any) -> Size | None:
        """Rebuilds an expression from its converted parts. Returns None if sizes have no such operation."""
        if not expr.args or not all(part.is_integer for part in expr.args):
            return None
        parts = [self.size(part) for part in expr.args]
        if expr.is_Add or expr.is_Mul:
            return total(parts) if expr.is_Add else product(parts)
        if isinstance(expr, sympy.Pow | functions.PowByNatural) and isinstance(parts[1], int) and parts[1] >= 0:
            return product([parts[0]] * parts[1])
        if isinstance(expr, functions.FloorDiv):
            return parts[0] // parts[1]
        if isinstance(expr, sympy.Mod | functions.Mod | functions.PythonMod):
            return parts[0] % parts[1]
        if isinstance(expr, sympy.Max | functions.Max):
            return next((part for part in parts if all(part >= other for other in parts)), None)
        if isinstance(expr, sympy.Min | functions.Min):
            return next((part for part in parts if all(part <= other for other in parts)), None)
        return None

    def _new_symbol(self, expr: Any) -> Size:
        """Makes a symbol for an expression that cannot be converted. Each call computes its value."""
        symbol = Symbol(f"size{len(self._definitions)}", least=self._least(expr))
        self._definitions[symbol] = expr
        return symbol.size

    def _least(self, expr: Any) -> int | None:
        lower = self._environment.bound_sympy(expr).lower
        return int(lower) if isinstance(lower, sympy.Integer) and lower >= 0 else None

    def _divisor(self, variable: sympy.Symbol) -> int:
        """Returns a number that divides the variable, according to guards such as `4 * n % 8 == 0`."""
        divisor = 1
        for remainder in self._environment.divisible:
            numerator, modulus = (part.xreplace(self._environment.replacements) for part in remainder.args)
            if modulus.is_Integer and (factor := numerator / variable).is_Integer:
                divisor = math.lcm(divisor, int(modulus) // math.gcd(int(modulus), int(factor)))
        return divisor


def real_value(b: Builder, expr: Any, numbers: SymbolicNumbers) -> Value:
    """Builds graph ops that compute a floating-point expression of sizes, as an f64 of rank 0."""
    if expr.is_number or expr.is_integer:
        return coerce(b, float(expr) if expr.is_number else numbers.size(expr), DType.f64, ())
    first, *rest = (real_value(b, part, numbers) for part in expr.args)
    if isinstance(expr, functions.ToFloat):
        return first
    if (function := _REAL_FUNCTIONS.get(type(expr).__name__)) is None:
        raise StaticSizeError(f"{expr} cannot be computed from a size in a kernel")
    if not rest:
        return b.pointwise(function, first)
    return functools.reduce(functools.partial(b.pointwise, function), rest, first)
