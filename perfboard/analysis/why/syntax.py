"""Reads the source in a profile as a syntax tree, so that comments, docstrings, annotations and formatting are no edit.

The source may come from a stranger, so it is only parsed, and never compiled or run.
"""

import ast
import functools
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from perfboard.results.profile import SourceText

MAX_PARSED = 300_000  # characters; a longer source is compared as text

Form = tuple[str, ...]  # a syntax tree in prefix order; two are equal only if the trees are
Renames = Mapping[str, str]  # the new name of each function that was renamed or moved

FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef
_LOOPS = ast.For, ast.AsyncFor, ast.While
_BLOCKS = "body", "handlers", "cases", "orelse", "finalbody"  # the fields of a statement that hold other statements
_IGNORED = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx", "simple"}
_MUTATORS = {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "remove", "update"}
_MUTATORS |= {"popitem", "popleft", "reverse", "setdefault", "sort"}


@dataclass(eq=False)
class Statement:
    """Describes a simple statement, or the header of a compound one."""

    key: tuple[int, Form]  # a hash of the kinds of block around it, and its own form
    lines: range  # in its file
    reads: set[str]  # the names of variables, and of attributes with a dot in front
    writes: set[str]
    assigned: set[str]  # the plain variables among those
    state: set[str]  # the attributes and the variables outside the function that it sets or changes
    calls: list[ast.Call]  # the outer ones first
    is_result: bool  # it returns or yields a value
    is_jump: bool  # it returns, or leaves a loop's iteration
    has_side_effect: bool  # it is a call whose result is dropped, so it may change anything
    body: range = range(0)  # the positions of the statements that are nested in it
    loop: "Statement | None" = None  # the outermost loop around it
    holds_jump: bool = False

    @property
    def call_forms(self) -> set[Form]:
        return {_form(_walk([call]), {}) for call in self.calls[:8]}  # the outer calls hold the others


@dataclass(frozen=True)
class Syntax:
    """Holds a function or a module, taken apart for comparing. The bodies of the functions inside it are left out."""

    statements: list[Statement]
    body: Form  # with its parameters, and with its local variables numbered, so that renaming one is no edit
    decorators: Form = ()
    defaults: dict[str, Form] = field(default_factory=dict)  # by parameter
    header_lines: dict[str, int] = field(default_factory=dict)  # of each default, and of the decorators under "@"
    variables: frozenset[str] = frozenset()  # the parameters and the local ones

    def calls_of(self, name: str) -> set[Form]:
        """Returns the forms of the calls that mention a function's name, with every local variable spelled alike."""
        forms = (form for s in self.statements for form in s.call_forms if f"${name}" in form or f".{name}" in form)
        return {tuple("$" if t[0] == "$" and t[1:] in self.variables else t for t in form) for form in forms}

    def ingredients(self) -> Counter[str]:
        """Counts the constants, operators and outside names that its values are made from, in whatever arrangement."""
        evaluated = (s for s in self.statements if s.key[1][0] not in ("Try", "ExceptHandler", "Raise"))
        tokens = (token for statement in evaluated for token in statement.key[1][1:])
        return Counter(t for t in tokens if t[0] != "[" and t[1:] not in self.variables and t not in ("UnaryOp", "Not"))

    @property
    def form(self) -> tuple[Form, Form, tuple[Form, ...]]:
        return self.body, self.decorators, tuple(self.defaults.values())


def _parse(text: str) -> list[ast.stmt] | None:
    """Returns the statements of a piece of a file, which may be indented, or None if it is not valid Python.

    The piece's first line gets the number 2.
    """
    if len(text) > MAX_PARSED:
        return None
    is_indented = text[:1] in (" ", "\t")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(f"if 1:\n{text}" if is_indented else f"\n{text}")
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two report too deep a nesting
        return None
    return tree.body[0].body if is_indented and isinstance(tree.body[0], ast.If) else tree.body


def read_syntax(source: SourceText, is_function: bool, renames: Renames) -> Syntax:
    """Takes a source apart. One that cannot be parsed has no statements, and its words are its form."""
    nodes, shift = _parse(source.text), source.line - 2
    if nodes is None:
        return Syntax([], tuple(source.text.split()))
    if not (is_function and len(nodes) == 1 and isinstance(function := nodes[0], FUNCTIONS)):
        statements = _statements(nodes, shift, renames)
        return Syntax(statements, _joined(statements))

    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    parameters = [a.arg for a in (*positional, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg) if a]
    given = [
        *zip(positional[len(positional) - len(arguments.defaults) :], arguments.defaults, strict=True),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    defaults = {parameter.arg: value for parameter, value in given if value}
    lines = {name: value.lineno + shift for name, value in defaults.items()}
    lines["@"] = shift + min(node.lineno for node in (function, *function.decorator_list))

    statements = _statements(function.body, shift, renames)
    outer = {token[1:] for s in statements if s.key[1][0] in ("Global", "Nonlocal") for token in s.key[1]}
    variables = set(parameters).union(*(statement.assigned for statement in statements)) - outer
    for statement in statements:
        statement.state -= variables
    numbers = {f"${name}": f"${k}" for k, name in enumerate(parameters)}
    body = (
        numbers.setdefault(token, f"${len(numbers)}") if token[0] == "$" and token[1:] in variables else token
        for token in _joined(statements)
    )
    return Syntax(
        statements,
        (type(function).__name__, str(len(parameters)), *body),
        _form(_walk(function.decorator_list), renames),
        {name: _form(_walk([value]), renames) for name, value in defaults.items()},
        lines,
        frozenset(variables),
    )


def _joined(statements: Iterable[Statement]) -> Form:
    return tuple(token for s in statements for token in (f"{s.key[0]}:{len(s.body)}", *s.key[1]))


def _statements(nodes: list[ast.stmt], shift: int, renames: Renames) -> list[Statement]:
    """Lists statements in the order of the source, each compound one before those that are nested in it."""
    found: list[Statement] = []
    parents: list[int | None] = []
    # A long chain of `elif` nests deeper than Python may recurse.
    waiting: list[tuple[Any, int | None, int]] = [(node, None, 0) for node in reversed(nodes)]
    loops: list[Statement | None] = []
    while waiting:
        node, parent, context = waiting.pop()
        if isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            continue
        if isinstance(node, ast.AnnAssign):
            if node.value is None:
                continue
            node = ast.copy_location(ast.Assign([node.target], node.value), node)
        statement = _describe(node, context, shift, renames)
        statement.loop = None if parent is None else loops[parent]
        loops.append(statement.loop or (statement if isinstance(node, _LOOPS) else None))
        for number, block in reversed([] if isinstance(node, FUNCTIONS) else list(enumerate(_BLOCKS))):
            inner = hash((context, isinstance(node, _LOOPS), number))
            waiting += [(child, len(found), inner) for child in reversed(getattr(node, block, []))]
        statement.body = range(len(found) + 1, len(found) + 1)
        found.append(statement)
        parents.append(parent)
    for statement, parent in reversed(list(zip(found, parents, strict=True))):
        if parent is not None:
            outer = found[parent]
            outer.body = range(outer.body.start, max(outer.body.stop, statement.body.stop))
            outer.holds_jump |= statement.is_jump or statement.holds_jump
    return found


def _describe(node: Any, context: int, shift: int, renames: Renames) -> Statement:
    items = _walk([node])
    parts: list[Any] = [item for item in items if isinstance(item, ast.AST)]
    reads, writes, state, calls = set[str](), set[str](), set[str](), []
    for part in parts:
        target: ast.expr | None = None
        if isinstance(part, ast.Name | ast.Attribute | ast.Subscript):
            if not isinstance(part.ctx, ast.Load):
                target = part
            if not isinstance(part, ast.Subscript) and (target is None or isinstance(node, ast.AugAssign)):
                reads.add(_name_of(part))
        elif isinstance(part, ast.Call):
            calls.append(part)
            if isinstance(part.func, ast.Attribute) and part.func.attr in _MUTATORS:
                target = part.func.value
        elif isinstance(part, ast.alias):
            writes.add((part.asname or part.name).partition(".")[0])
        elif isinstance(part, (*FUNCTIONS, ast.ClassDef)):
            writes.add(part.name)
        if target is not None:
            path = _path_of(target)
            writes.update(path)
            state.update(path[:1])

    placed = [part for part in parts if hasattr(part, "lineno")]
    has_block = any(hasattr(node, block) for block in _BLOCKS)
    last = max(part.lineno if part is node and has_block else part.end_lineno or 0 for part in placed)
    return Statement(
        key=(context, _form(items, renames)),
        lines=range(min(part.lineno for part in placed) + shift, last + shift + 1),
        reads=reads,
        writes=writes,
        assigned={part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)},
        state=state,
        calls=calls,
        is_result=any(isinstance(part, ast.Return | ast.Yield | ast.YieldFrom) and part.value for part in parts),
        is_jump=isinstance(node, ast.Return | ast.Break | ast.Continue),
        has_side_effect=isinstance(node, ast.Expr) and bool(calls),
    )


def _name_of(node: ast.Name | ast.Attribute) -> str:
    return node.id if isinstance(node, ast.Name) else f".{node.attr}"


def _path_of(target: ast.expr) -> list[str]:
    """Returns the names in the target of an assignment, from the last: `a.b[0].c` gives ".c", ".b" and "a"."""
    names = []
    while isinstance(target, ast.Attribute | ast.Subscript):
        if isinstance(target, ast.Attribute):
            names.append(_name_of(target))
        target = target.value
    return [*names, target.id] if isinstance(target, ast.Name) else names


@functools.cache
def _fields_backwards(kind: Any) -> list[str]:
    """Returns the fields that matter, last first. Those of a statement leave out the statements that it holds."""
    if kind in (ast.Name, ast.Constant):
        return []
    skipped = _IGNORED if issubclass(kind, ast.expr) else _IGNORED.union(_BLOCKS)
    return [name for name in reversed(kind._fields) if name not in skipped]


def _walk(roots: Iterable[ast.AST]) -> list[Any]:
    """Returns the nodes, lists and plain values of syntax trees in prefix order, without recursion."""
    found: list[Any] = []
    waiting: list[Any] = list(roots)[::-1]
    while waiting:
        found.append(item := waiting.pop())
        if isinstance(item, list):
            waiting += reversed(item)
        elif isinstance(item, ast.AST):
            kind: type = type(item)
            for name in _fields_backwards(kind):
                waiting.append(getattr(item, name, None))
    return found


def _form(items: Iterable[Any], renames: Renames) -> Form:
    def token(item: Any) -> str:
        if isinstance(item, ast.Name):
            return f"${renames.get(item.id, item.id)}"
        if isinstance(item, ast.Constant):  # Python refuses to write a very large integer in decimal
            return hex(item.value) if type(item.value) is int else repr(item.value)
        if isinstance(item, ast.AST):
            return type(item).__name__
        if isinstance(item, str):
            return f".{renames.get(item, item)}"
        return f"[{len(item)}" if isinstance(item, list) else repr(item)

    return tuple(map(token, items))
