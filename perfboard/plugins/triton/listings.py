"""Writes a user's Triton kernel as text: its source, how it was specialised, and the address of one access."""

import ast
import linecache
from collections.abc import Iterator
from typing import Any

from perfboard.compiler.gpu.triton_internals import JITFunction, source_and_scope
from perfboard.plugins.triton.accesses import IrAccess
from perfboard.plugins.triton.launches import Specialization

_OPTIONS = "num_warps", "num_stages", "num_ctas", "maxnreg", "waves_per_eu", "enable_fp_fusion", "debug"
_ATTRIBUTES = {"tt.divisibility": "a multiple of {}", "tt.pointer_range": "offsets of {} bits"}


def source_text(specialization: Specialization) -> str:
    """Returns the kernel's source, and then that of the user's functions that it calls or is given."""
    given = (value for value in specialization.source.constants.values() if isinstance(value, JITFunction))
    functions = list(dict.fromkeys([specialization.source.fn, *given]))
    for function in functions:  # the list grows meanwhile
        functions += [called for called in dict.fromkeys(_called_functions(function)) if called not in functions]
    return "\n\n".join(f"@triton.jit\n{source_and_scope(function)[0]}" for function in functions)


def _called_functions(function: Any) -> Iterator[Any]:
    """Yields the `triton.jit` functions that a function names, apart from Triton's own."""
    source, scope = source_and_scope(function)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Name):
            found = scope.get(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            found = getattr(scope.get(node.value.id), node.attr, None)
        else:
            continue
        if isinstance(found, JITFunction) and not found.fn.__module__.startswith("triton."):
            yield found


def launch_text(specialization: Specialization) -> str:
    """Returns what Triton knows of each argument, the options and the grid. Only constants show their values."""
    source, lines = specialization.source, []
    for name, kind, path in specialization.arguments():
        if path in source.constants:
            lines.append(f"{name} = {getattr(source.constants[path], '__name__', source.constants[path])}")
        else:
            known = (_ATTRIBUTES.get(key, key + " {}").format(value) for key, value in source.attrs.get(path, ()))
            lines.append(", ".join([f"{name}: {kind}", *known]))
    lines += [f"{name} = {value}" for name in _OPTIONS if (value := specialization.request.options.get(name))]
    return "".join(f"{line}\n" for line in (*lines, f"grid = {specialization.grid}"))


def address_text(access: IrAccess) -> str:
    """Returns the source of an access's address, which is the first argument of its call, or an empty string.

    Versions of Triton point to different columns inside that call, so any call around the position will do.
    """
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
