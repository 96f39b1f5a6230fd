"""Writes loop nests for people to read."""

from collections.abc import Iterator

from perfboard.compiler.graph.printer import number_text
from perfboard.compiler.index.guard import ALWAYS, Guard
from perfboard.compiler.kernel.body import (
    Apply,
    Convert,
    Literal,
    Load,
    Lookup,
    Operand,
    Position,
    Reduction,
    Select,
    Statement,
)
from perfboard.compiler.kernel.nest import Loop, Nest, Part


def nest_text(part: Part) -> str:
    return "".join(f"{line}\n" for line in _lines(part))


def _lines(part: Part) -> Iterator[str]:
    headers = [_header(loop) for loop in part.loops]
    if part.domain != ALWAYS:
        headers.append(f"if {part.domain}:")
    if isinstance(part, Nest):
        inside = [f"v{position} = {_statement(statement)}" for position, statement in enumerate(part.body)]
        inside += [f"{store.buffer.name}[{store.index}] = v{store.value}" for store in part.stores]
    else:
        inside = [f"scratch {buffer.name}: {buffer.type}" for buffer in part.scratch]
        inside += [line for inner in part.parts for line in _lines(inner)]
    yield from ("  " * depth + header for depth, header in enumerate(headers))
    yield from ("  " * len(headers) + line for line in inside)


def _header(loop: Loop) -> str:
    text = f"{loop.kind.value} {loop.var} < {loop.var.extent}:"
    return f"reducing {text}" if loop.reduces else text


def _where(guard: Guard) -> str:
    return "" if guard == ALWAYS else f" if {guard}"


def _statement(statement: Statement) -> str:
    match statement:
        case Load(buffer, index, guard):
            return f"{buffer.name}[{index}]{_where(guard)}"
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
            return f"{var} := v{arg}, checked against {var.extent}{_where(guard)}"
        case Operand(number, (arg,)):
            return f"v{arg} as operand {number}"
        case Reduction(function, args):
            return f"reduce {function}({' * '.join(f'v{arg}' for arg in args)})"
