"""Recognises what a pull request has done to a benchmark's own source: moved it, or changed the size of its work."""

import ast
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from perfboard.runner.check.survey import Survey
from perfboard.runner.sides.usage import syntax_nodes


def moved(base: Survey, head: Survey) -> dict[str, str]:
    """The new name of each benchmark that is now in another module, by its old one. Both surveys are listings."""
    gone, come = (
        [result.benchmark for subject, result in one.results.items() if subject not in other.results]
        for one, other in ((base, head), (head, base))
    )
    found: dict[str, str] = {}
    # Where several modules have a test of one name, the module's own name may still tell them apart.
    for key in (lambda name: name.partition("::")[2]), _without_folders:
        old, new = Counter(map(key, gone)), {key(name): name for name in come}
        unique = {name for name, count in Counter(map(key, come)).items() if name and count == old[name] == 1}
        found |= {name: new[key(name)] for name in gone if key(name) in unique}
    return found


def _without_folders(name: str) -> str:
    file, _, inside = name.partition("::")
    return inside and f"{file.rpartition('/')[2]}::{inside}"


def is_resized(old_id: str, new_id: str) -> bool:
    """Whether a number has left a test, which then may do more or less work. The ids have absolute paths."""
    return bool(Counter(_numbers(old_id)) - Counter(_numbers(new_id)))


def _numbers(nodeid: str) -> Iterator[float]:
    """Those in a test function and in the constants that it names, except in what it expects."""
    file, _, inside = nodeid.partition("::")
    nodes, name = syntax_nodes(Path(file)), inside.partition("[")[0].rpartition("::")[2]
    constants = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign) and node.col_offset == 0 and isinstance(node.value, ast.Constant | ast.BinOp)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    waiting: list[ast.AST] = [line for function in functions if function.name == name for line in function.body]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            yield float(node.value)  # type: ignore[arg-type]
        elif isinstance(node, ast.Name) and node.id in constants:
            waiting.append(constants.pop(node.id))
        elif isinstance(node, ast.Assert):
            waiting += [call for call in ast.walk(node.test) if isinstance(call, ast.Call)][:1]
        elif not (isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "expect"):
            waiting += ast.iter_child_nodes(node)
