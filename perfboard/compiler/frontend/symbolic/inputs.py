"""Makes fake tensors with symbolic sizes to trace a function on, and checks the guards that tracing leaves.

A guard here is a condition on the sizes, such as `n != 1`, that torch relied on while it traced.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from perfboard.compiler.frontend.symbolic.declarations import fits, layout_like
from perfboard.compiler.frontend.symbolic.expressions import SymbolicNumbers, evaluator
from perfboard.compiler.graph.graph import Port, Value
from perfboard.compiler.graph.inputs import read_sizes
from perfboard.compiler.index.sizes import Sizes, Symbol, ceil_div, evaluate, static
from perfboard.compiler.torch_internals import FakeTensorMode, symbol_source


class SymbolicInputs:
    """Holds the symbolic inputs of one trace.

    Trace on `examples` before using anything else, since the rest depends on the guards that torch records meanwhile.
    torch chooses its branches by the sizes of `tensors`. With `above_one`, a symbol is taken to be at least twice its
    multiple, so that the trace takes the general branch where the example has size 1.
    """

    def __init__(self, declared: Sequence[Value], tensors: Sequence[torch.Tensor], above_one: bool) -> None:
        self._ports = [Port(value, layout_like(value, x)) for value, x in zip(declared, tensors, strict=True)]
        self._devices = [x.device for x in tensors]
        hints = read_sizes(self._ports, tensors)
        self._environment = ShapeEnv(specialize_zero_one=False, duck_shape=False)
        self._variables: dict[Symbol, sympy.Symbol] = {}
        self._traced: dict[Symbol, Any] = {}
        for symbol, hint in hints.items():
            least = static(ceil_div(_least(symbol), symbol.multiple))
            count = max(hint // symbol.multiple, least, 2 if above_one else 1)
            source = symbol_source(symbol.name)
            variable = self._variables[symbol] = self._environment.create_symbol(count, source, DimDynamic.DYNAMIC)
            self._environment.constrain_symbol_range(variable, least, sympy.oo)
            self._traced[symbol] = self._environment.create_symintnode(variable, hint=count) * symbol.multiple

    def examples(self, device: torch.device | None) -> list[torch.Tensor]:
        """Returns the fake tensors, on `device` or else each on the device of its real tensor."""
        with FakeTensorMode(shape_env=self._environment, allow_non_fake_inputs=True, static_shapes=True):
            return [
                torch.empty_strided(
                    [evaluate(size, self._traced) for size in port.value.type.shape],
                    [evaluate(stride, self._traced) for stride in port.layout.strides],
                    dtype=port.value.type.dtype.value,
                    device=device or own,
                )
                for port, own in zip(self._ports, self._devices, strict=True)
            ]

    @cached_property
    def numbers(self) -> SymbolicNumbers:
        declared = {variable: symbol for symbol, variable in self._variables.items()}
        return SymbolicNumbers(self._environment, list(declared), declared)

    def bind(self, tensors: Sequence[torch.Tensor]) -> Sizes | None:
        """Returns the values of the graph's symbols for a call, or None if the trace is not valid for it."""
        if [x.dim() for x in tensors] != [port.value.type.rank for port in self._ports]:
            return None
        sizes = read_sizes(self._ports, tensors)
        if any(value < _least(symbol) or value % symbol.multiple for symbol, value in sizes.items()):
            return None
        if not all(fits(port, x, sizes) for port, x in zip(self._ports, tensors, strict=True)):
            return None
        counts = [sizes[symbol] // symbol.multiple for symbol in self._variables]
        # The guards run in order, since one may divide by what an earlier one has shown not to be zero.
        return self.numbers.sizes(counts) if all(guard(*counts) for guard in self._guards) else None

    @cached_property
    def fixed(self) -> dict[Symbol, int]:
        """Maps each symbol that the guards allow only one value to that value."""
        counts = {symbol: self._environment.replace(variable) for symbol, variable in self._variables.items()}
        return {symbol: int(count) * symbol.multiple for symbol, count in counts.items() if count.is_number}

    @cached_property
    def _guards(self) -> list[Callable[..., Any]]:
        equalities = (sympy.Eq(*pair, evaluate=False) for pair in self._environment.replacements.items())
        conditions = [*(guard.expr for guard in self._environment.guards), *equalities]
        return [evaluator(condition, tuple(self._variables.values())) for condition in conditions]


def _least(symbol: Symbol) -> int:
    return max(symbol.least or 1, 1)
