"""Lists the primitive scalar functions that pointwise ops apply, with their types and their meaning in torch.

Every back end must implement each of them. A function that can be written in terms of these belongs in `composites`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from perfboard.compiler.graph.types import DTypeKind

_FLOATS = frozenset({DTypeKind.FLOAT})
_INTS = frozenset({DTypeKind.INT})
_NUMBERS = _FLOATS | _INTS
_BITS = _INTS | {DTypeKind.BOOL}


@dataclass(frozen=True)
class Function:
    """Describes a primitive: its number of operands, the kinds of type it takes, and the torch function it equals.

    One that `compares` gives bool; any other gives its operands' type.
    """

    arity: int
    kinds: frozenset[DTypeKind]
    reference: Callable[..., torch.Tensor]
    cost: int = 1  # roughly, in vector instructions
    compares: bool = False


FUNCTIONS: dict[str, Function] = {
    "add": Function(2, _NUMBERS, torch.add),
    "sub": Function(2, _NUMBERS, torch.sub),
    "mul": Function(2, _NUMBERS, torch.mul),
    "div": Function(2, _FLOATS, torch.div, cost=4),
    "quot": Function(2, _INTS, lambda a, b: torch.div(a, b, rounding_mode="trunc"), cost=20),
    "fmod": Function(2, _NUMBERS, torch.fmod, cost=40),
    "pow": Function(2, _FLOATS, torch.pow, cost=80),
    "min": Function(2, _NUMBERS, torch.minimum),
    "max": Function(2, _NUMBERS, torch.maximum),
    "neg": Function(1, _NUMBERS, torch.neg),
    "abs": Function(1, _NUMBERS, torch.abs),
    "floor": Function(1, _FLOATS, torch.floor),
    "ceil": Function(1, _FLOATS, torch.ceil),
    "trunc": Function(1, _FLOATS, torch.trunc),
    "round": Function(1, _FLOATS, torch.round),
    "sqrt": Function(1, _FLOATS, torch.sqrt, cost=5),
    "rsqrt": Function(1, _FLOATS, torch.rsqrt, cost=8),
    "exp": Function(1, _FLOATS, torch.exp, cost=16),
    "expm1": Function(1, _FLOATS, torch.expm1, cost=20),
    "log": Function(1, _FLOATS, torch.log, cost=24),
    "log1p": Function(1, _FLOATS, torch.log1p, cost=30),
    "log2": Function(1, _FLOATS, torch.log2, cost=24),
    "log10": Function(1, _FLOATS, torch.log10, cost=50),
    "sin": Function(1, _FLOATS, torch.sin, cost=24),
    "cos": Function(1, _FLOATS, torch.cos, cost=24),
    "tanh": Function(1, _FLOATS, torch.tanh, cost=24),
    "erf": Function(1, _FLOATS, torch.erf, cost=40),
    "sigmoid": Function(1, _FLOATS, torch.sigmoid, cost=20),
    "and": Function(2, _BITS, torch.bitwise_and),
    "or": Function(2, _BITS, torch.bitwise_or),
    "xor": Function(2, _BITS, torch.bitwise_xor),
    "not": Function(1, _BITS, torch.bitwise_not),
    "shl": Function(2, _INTS, torch.bitwise_left_shift),
    "shr": Function(2, _INTS, torch.bitwise_right_shift),
    "eq": Function(2, _NUMBERS, torch.eq, compares=True),
    "ne": Function(2, _NUMBERS, torch.ne, compares=True),
    "lt": Function(2, _NUMBERS, torch.lt, compares=True),
    "le": Function(2, _NUMBERS, torch.le, compares=True),
    "gt": Function(2, _NUMBERS, torch.gt, compares=True),
    "ge": Function(2, _NUMBERS, torch.ge, compares=True),
    "where": Function(3, frozenset(DTypeKind), torch.where),  # its first operand is bool
}
