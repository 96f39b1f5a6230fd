"""A hand-written kernel as text: its source, how it was specialised, and the address of one access."""

import ast
import linecache
from collections.abc import Iterator
from typing import Any

from triton.runtime.jit import JITFunction

from perfboard.plugins.triton.accesses import IrAccess
from perfboard.plugins.triton.launches import Specialization

_OPTIONS = "num_warps", "num_stages", "num_ctas", "maxnreg", "waves_per_eu", "enable_fp_fusion", "debug"
_ATTRIBUTES = {"tt.divisibility": "a multiple of {}", "tt.pointer_range": "offsets of {} bits"}


def source_text(specialised: Specialization) -> str:
    """The kernel, and then the user's functions that it calls or is given."""
    given = (value for value in specialised.source.constants.values() if isinstance(value, JITFunction))
    functions = list(dict.fromkeys([specialised.source.fn, *given]))
    for function in functions:  # which grows
        functions += [called for called in dict.fromkeys(_called(function)) if called not in functions]
    return "\n\n".join(f"@triton.jit\n{function.src}" for function in functions)


def _called(function: Any) -> Iterator[Any]:
    scope = function.get_capture_scope()
    for node in ast.walk(function.parse()):
        if isinstance(node, ast.Name):
            found = scope.get(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            found = getattr(scope.get(node.value.id), node.attr, None)
        else:
            continue
        if isinstance(found, JITFunction) and not found.fn.__module__.startswith("triton."):
            yield found


def launch_text(specialised: Specialization) -> str:
    """What Triton knows of each argument. The values of the others are no part of the code."""
    source, lines = specialised.source, []
    for name, kind, path in specialised.arguments():
        if path in source.constants:
            lines.append(f"{name} = {getattr(source.constants[path], '__name__', source.constants[path])}")
        else:
            known = (_ATTRIBUTES.get(key, key + " {}").format(value) for key, value in source.attrs.get(path, ()))
            lines.append(", ".join([f"{name}: {kind}", *known]))
    lines += [f"{name} = {value}" for name in _OPTIONS if (value := getattr(specialised.options, name, None))]
    return "".join(f"{line}\n" for line in (*lines, f"grid = {specialised.grid}"))


def address_text(access: IrAccess) -> str:
    """The first argument of its call. Versions of Triton point to different places inside that call."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(access.file))))
    except SyntaxError:  # the file has changed since it was imported
        return ""
    calls = [
        node
        for node in nodes
        if isinstance(node, ast.Call)
        and node.args
        and (node.lineno, node.col_offset) <= access.place[:2] < (node.end_lineno or 0, node.end_col_offset or 0)
        and ast.unparse(node.func).endswith(access.kind)
    ]
    return ast.unparse(calls[-1].args[0]) if calls else ""
