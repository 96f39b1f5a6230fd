"""Reads a Python file, to find the function at a line, its source, and the definitions that it uses by name."""

import ast
import functools
import importlib.util
import sys
import textwrap
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from perfboard.results.profile import SourceText

MODULE = "<module>"
_DEPTH = 4  # how many imports and constants are followed from a function
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Import = ast.Import | ast.ImportFrom


@dataclass(frozen=True, eq=False)
class CodeBlock:
    """Describes a function, a lambda, a class's body or a module.

    `name` is unique in its file: a property's setter is `Cart.total.setter`, and a second `_` is `_#2`.
    """

    name: str
    code_name: str  # as Python names its code, without the names around it
    node: ast.AST
    line: int  # of its `def`
    first: int  # with its decorators
    last: int
    owner: str  # the name of the class that `self` belongs to, or empty


class SourceFile:
    """Holds a parsed file. `name` is the one that profiles give it, and `load` returns another file by its path."""

    def __init__(self, path: Path, name: str, load: Callable[[str], "SourceFile | None"]) -> None:
        self.path, self.name, self._load = path, name, load
        text = importlib.util.decode_source(path.read_bytes())
        with warnings.catch_warnings(action="ignore"):  # a project may turn a SyntaxWarning into an error
            tree = ast.parse(text)
        self._lines = text.split("\n")
        self.blocks = [CodeBlock(MODULE, MODULE, tree, 1, 1, len(self._lines), "")]
        self._bindings = defaultdict[str, list[ast.stmt]](list)  # by names such as `LIMIT` and `Cart.limit`
        self._names = Counter[str]()
        self._index(tree, "", "", MODULE)
        self._by_name = {block.name: block for block in self.blocks}

    def _index(self, parent: ast.AST, prefix: str, owner: str, inside: str) -> None:
        """Lists the blocks and the bindings under a node. `inside` is the code name of the block that it is in."""
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, _Function | ast.Lambda | ast.ClassDef):
                block = self._add_block(node, prefix, owner)
                if isinstance(node, ast.ClassDef):
                    self._bindings[block.name].append(node)
                    self._index(node, f"{block.name}.", block.name, block.code_name)
                else:
                    self._index(node, f"{block.name}.<locals>.", owner, block.code_name)
                continue
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | _Import):
                for name in _bound_names(node):
                    if name.startswith("self.") and inside in ("__init__", "__post_init__"):
                        self._bindings[owner + name.removeprefix("self")].append(node)
                    elif not prefix.endswith("<locals>."):
                        self._bindings[prefix + name].append(node)
            if not isinstance(node, ast.Name | ast.Constant):
                self._index(node, prefix, owner, inside)

    def _add_block(self, node: _Function | ast.Lambda | ast.ClassDef, prefix: str, owner: str) -> CodeBlock:
        code_name, decorators = getattr(node, "name", "<lambda>"), getattr(node, "decorator_list", [])
        name, applied = prefix + code_name, [_dotted(decorator) for decorator in decorators]
        name += next((f".{role}" for role in ("setter", "deleter") if f"{code_name}.{role}" in applied), "")
        name += ".overload" if any(decorator.endswith("overload") for decorator in applied) else ""
        self._names[name] += 1
        name += f"#{self._names[name]}" if self._names[name] > 1 else ""
        first = min(part.lineno for part in (node, *decorators))
        self.blocks.append(CodeBlock(name, code_name, node, node.lineno, first, node.end_lineno or first, owner))
        return self.blocks[-1]

    def block_at(self, line: int, code_name: str = "") -> CodeBlock | None:
        """Returns the innermost block around a line, which must have this code name if one is given."""
        if code_name == MODULE:
            return self.blocks[0]
        around = (block for block in reversed(self.blocks) if block.first <= line <= block.last)
        return next((block for block in around if code_name in ("", block.code_name)), None)

    def source_of(self, block: CodeBlock) -> SourceText:
        return self.lines_of(block.first, block.last)

    def lines_of(self, first: int, last: int) -> SourceText:
        return SourceText(self.name, first, "".join(f"{line}\n" for line in self._lines[first - 1 : last]))

    def uses_of(self, block: CodeBlock) -> tuple[dict[str, SourceText], list[tuple["SourceFile", CodeBlock]]]:
        """Returns the definitions that a block uses by name, and the functions that it names."""
        definitions, functions = dict[str, SourceText](), []
        for name in _used_names([block.node] if block.name != MODULE else [], block.owner):
            for key, file, found in self._resolve(name, _DEPTH):
                if isinstance(found, CodeBlock):
                    functions.append((file, found))
                elif not (file is self and block.first <= found.line <= block.last):
                    definitions[key] = found
        return definitions, functions

    def _resolve(self, name: str, depth: int) -> Iterator[tuple[str, "SourceFile", SourceText | CodeBlock]]:
        """Yields what a dotted name stands for in this file, and what that is made from in turn."""
        parts = name.split(".")
        for length in range(1, len(parts) + 1):
            key, rest = ".".join(parts[:length]), parts[length:]
            if key in self._by_name and key not in self._bindings:
                yield key, self, self._by_name[key]
            for number, statement in enumerate(self._bindings.get(key, ()), 1):
                label = key if number == 1 else f"{key}#{number}"
                yield label, self, self._definition(key, statement)
                if depth and isinstance(statement, _Import):
                    yield from self._resolve_import(key, statement, rest, depth - 1)
                elif depth and not isinstance(statement, ast.ClassDef):
                    for used in _used_names([statement], key.rpartition(".")[0]):
                        if used != key:
                            yield from self._resolve(used, depth // 2)

    def _definition(self, name: str, statement: ast.stmt) -> SourceText:
        if isinstance(statement, ast.ClassDef):  # only its head, since its methods and attributes stand by themselves
            bases = [*statement.bases, *(keyword.value for keyword in statement.keywords)]
            head = statement.lineno, *(base.end_lineno or 0 for base in bases)
            return self.lines_of(self._by_name[name].first, max(head))
        if isinstance(statement, _Import):  # only this name, since the others in the statement are no part of it
            alone = type(statement)(**{field: getattr(statement, field) for field in statement._fields})
            alone.names = [_alias_of(name, statement)]
            text = textwrap.indent(ast.unparse(alone), " " * statement.col_offset)
            return SourceText(self.name, alone.names[0].lineno, text + "\n")
        return self.lines_of(statement.lineno, statement.end_lineno or statement.lineno)

    def _resolve_import(
        self, name: str, statement: _Import, rest: list[str], depth: int
    ) -> Iterator[tuple[str, "SourceFile", SourceText | CodeBlock]]:
        """Follows an imported name into the module that defines it, if this process has imported that."""
        alias = _alias_of(name, statement)
        if isinstance(statement, ast.ImportFrom):
            package = self._package.rsplit(".", statement.level - 1)[0] if statement.level else ""
            parts = [*".".join(filter(None, (package, statement.module))).split("."), alias.name, *rest]
        else:
            parts = [*(alias.name if alias.asname else name).split("."), *rest]
        for length in range(len(parts) - 1, 0, -1):
            if (path := _file_of(sys.modules.get(".".join(parts[:length])))) and (other := self._load(path)):
                for key, file, found in other._resolve(".".join(parts[length:]), depth):
                    yield (f"{parts[length - 1]}.{key}" if file is other else key), file, found
                return

    @functools.cached_property
    def _package(self) -> str:
        """Returns the package against which this file's relative imports are resolved."""
        for name, module in list(sys.modules.items()):
            if (file := _file_of(module)).endswith(self.path.name) and Path(file).resolve() == self.path:
                return name if self.path.stem == "__init__" else name.rpartition(".")[0]
        return ""


def _file_of(module: object) -> str:
    """Returns a module's file, or "". It avoids `getattr`, which would make a lazy module load."""
    return str(object.__getattribute__(module, "__dict__").get("__file__") or "") if type(module).__dictoffset__ else ""


def _alias_of(name: str, statement: _Import) -> ast.alias:
    bound = list(_bound_names(statement))
    return statement.names[bound.index(name.rpartition(".")[2])]


def _bound_names(statement: ast.Assign | ast.AnnAssign | ast.AugAssign | _Import) -> Iterator[str]:
    if isinstance(statement, _Import):
        yield from (alias.asname or alias.name.partition(".")[0] for alias in statement.names)
        return
    for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
        for element in target.elts if isinstance(target, ast.Tuple | ast.List) else [target]:
            if name := _dotted(element):
                yield name


def _dotted(node: ast.AST) -> str:
    """Returns the text of a name such as `a.b.c`, or "" for any other expression."""
    if isinstance(node, ast.Attribute):
        return (outer := _dotted(node.value)) and f"{outer}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _used_names(nodes: Iterable[ast.AST], owner: str) -> list[str]:
    """Returns the dotted names that code reads and does not bind itself. `self` and `cls` become `owner`."""
    read, local = set[str](), set[str]()
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        annotations = getattr(node, "annotation", None), getattr(node, "returns", None)  # a call does not run them
        waiting += (child for child in ast.iter_child_nodes(node) if child not in annotations)
        if isinstance(node, ast.arg):
            local.add(node.arg)
        elif isinstance(node, ast.Name | ast.Attribute):
            (read if isinstance(node.ctx, ast.Load) else local).add(_dotted(node))
    names = set[str]()
    for name in filter(None, read):
        first, _, rest = name.partition(".")
        if first in ("self", "cls") and owner and rest:
            names.add(f"{owner}.{rest}")
        elif first not in local:
            names.add(name)
    return sorted(names)
