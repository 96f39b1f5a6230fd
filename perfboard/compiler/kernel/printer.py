"""Prints loop nests for people to read, in listings and in the verifier's messages."""

from collections.abc import Iterator

from perfboard.compiler.graph.printer import number_text
from perfboard.compiler.index.guard import ALWAYS, Guard
from perfboard.compiler.kernel.body import (
    Apply,
    Contract,
    Convert,
    Literal,
    Load,
    Lookup,
    MultiplyAdd,
    Operand,
    Position,
    Reduction,
    Select,
    Statement,
)
from perfboard.compiler.kernel.nest import Loop, Nest, Part, Prefetch, Store


def nest_text(part: Part) -> str:
    return "".join(f"{line}\n" for line in _lines(part))


def statement_text(position: int, statement: Statement) -> str:
    return f"v{position} = {_value_text(statement)}"


def effect_text(effect: Store | Prefetch) -> str:
    element = f"{effect.buffer.name}[{effect.index}]"
    return f"{element} = v{effect.value}" if isinstance(effect, Store) else f"prefetch {element}"


def _lines(part: Part) -> Iterator[str]:
    headers = [loop_text(loop) for loop in part.loops]
    if part.domain != ALWAYS:
        headers.append(f"if {part.domain}:")
    if isinstance(part, Nest):
        inside = [effect_text(prefetch) for prefetch in part.prefetches]
        inside += [statement_text(position, statement) for position, statement in enumerate(part.body)]
        inside += [effect_text(store) for store in part.stores]
    else:
        inside = [f"scratch {buffer.name}: {buffer.type}" for buffer in part.scratch]
        inside += [line for inner in part.parts for line in _lines(inner)]
    yield from ("  " * depth + header for depth, header in enumerate(headers))
    yield from ("  " * len(headers) + line for line in inside)


def loop_text(loop: Loop) -> str:
    text = f"{loop.kind.value} {loop.var} < {loop.var.extent}:"
    return f"reducing {text}" if loop.reduces else text


def _guard_text(guard: Guard) -> str:
    return "" if guard == ALWAYS else f" if {guard}"


def _value_text(statement: Statement) -> str:
    match statement:
        case Load(buffer, index, guard):
            return f"{buffer.name}[{index}]{_guard_text(guard)}"
        case Literal(value, dtype):
            return number_text(value, dtype)
        case Position(index):
            return str(index)
        case Apply(function, args):
            return f"{function}({', '.join(f'v{arg}' for arg in args)})"
        case Convert((arg,), dtype):
            return f"{dtype}(v{arg})"
        case Select(guard, (inside, outside)):
            return f"v{inside} if {guard} else v{outside}"
        case Lookup(var, (arg,), guard):
            return f"{var} := v{arg}, checked against {var.extent}{_guard_text(guard)}"
        case Operand(number, (arg,)):
            return f"v{arg} as operand {number}"
        case Reduction(function, (arg,)):
            return f"reduce {function}(v{arg})"
        case Contract((left, right), input_type, accumulator_type):
            return f"contract(v{left}, v{right}): {input_type} into {accumulator_type}"
        case MultiplyAdd((left, right, total), input_type, dtype):
            return f"multiply_add(v{left}, v{right}, v{total}): {input_type} into {dtype}"
