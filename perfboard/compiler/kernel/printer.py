"""Writes loop nests for people to read."""

from perfboard.compiler.graph.printer import number_text
from perfboard.compiler.index.guard import ALWAYS
from perfboard.compiler.kernel.nest import Apply, Convert, Literal, Load, Nest, Position, Select, Statement


def nest_text(nest: Nest) -> str:
    headers = [f"{loop.kind.value} {loop.var} < {loop.var.extent}:" for loop in nest.loops]
    if nest.domain != ALWAYS:
        headers.append(f"if {nest.domain}:")
    body = [f"v{position} = {_statement(statement)}" for position, statement in enumerate(nest.body)]
    body += [f"{store.buffer.name}[{store.index}] = v{store.value}" for store in nest.stores]
    lines = ["  " * depth + header for depth, header in enumerate(headers)]
    return "\n".join(lines + ["  " * len(headers) + line for line in body]) + "\n"


def _statement(statement: Statement) -> str:
    match statement:
        case Load(buffer, index, guard):
            return f"{buffer.name}[{index}]" + ("" if guard == ALWAYS else f" if {guard}")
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
