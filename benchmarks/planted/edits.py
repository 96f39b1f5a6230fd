"""Plants slow-downs and harmless edits in the syntax trees of a library."""

import ast
import copy
import random
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from perfboard.results.profile import ProfiledFunction

KNOB = "PLANTED_KNOB"  # a built-in name that stands for the amount while it is calibrated


@dataclass(frozen=True)
class Slowdown:
    """Describes a kind of slow-down. In its code, AMOUNT is 0 at the base, and the calibrated amount at the head."""

    statement: str  # it goes into the host, a function of the library
    module: str = ""  # it goes at the top of the host's file
    is_at_base: bool = False  # the base has the code too
    culprit: str = ""  # the function that must be named, if it is not the host
    least_seconds: float = 3e-7  # that it adds to one call of the host


_SPIN = "def _spin(rounds):\n    total = 0\n    for k in range(rounds):\n        total += k % 7\n    return total\n"
_LOOP = "for _k in range({}):\n    _total = _k * _k % 7"
SLOWDOWNS = {
    "a loop": Slowdown(_LOOP.format("AMOUNT")),
    "time in C": Slowdown("_order = sorted(range(AMOUNT), reverse=True)", least_seconds=1e-6),
    "another library": Slowdown(
        "_copy = _deepcopy([*range(AMOUNT)])", "from copy import deepcopy as _deepcopy", least_seconds=5e-6
    ),
    "asleep": Slowdown("_sleep(AMOUNT / 1e6)", "from time import sleep as _sleep", least_seconds=1.5e-4),
    "a new helper": Slowdown("_total = _spin(AMOUNT)", _SPIN, least_seconds=6e-7),
    "a lost cache": Slowdown("_total = _spin(AMOUNT)", f"import functools\n@functools.cache\n{_SPIN}", True, "_spin"),
    "a constant": Slowdown(_LOOP.format("_ROUNDS"), "_ROUNDS = AMOUNT", True),
    "a default": Slowdown(_LOOP.format("_rounds"), "", True),
    "a doubled call": Slowdown(""),
    "far: arguments": Slowdown("_total = _spin(AMOUNT)", _SPIN, True),
    "far: a result": Slowdown("_total = _spin(_limit())", f"{_SPIN}def _limit():\n    return AMOUNT", True, "_limit"),
    "far: at import": Slowdown(
        _LOOP.format("len(_TABLE)"), "def _table():\n    return [0] * AMOUNT\n_TABLE = _table()", True, "_table"
    ),
}


class Tree:
    """Holds the edited files of one side."""

    def __init__(self, original: Path) -> None:
        self._original, self.modules = original, dict[str, ast.Module]()

    def function(self, function: ProfiledFunction) -> ast.FunctionDef | None:
        if function.file not in self.modules:
            self.modules[function.file] = ast.parse((self._original / function.file).read_bytes())
        name = function.name.rpartition(".")[2]
        nodes = (node for node in ast.walk(self.modules[function.file]) if isinstance(node, ast.FunctionDef))
        return next((node for node in nodes if (node.name, node.lineno) == (name, function.line)), None)

    def write(self, folder: Path) -> None:
        for name, module in self.modules.items():
            (folder / name).unlink()  # it is a hard link to the original
            (folder / name).write_text(ast.unparse(ast.fix_missing_locations(module)) + "\n", encoding="utf-8")


def plant(tree: Tree, host: ProfiledFunction, kind: str, amount: int | str, is_head: bool, place: float) -> None:
    """Puts one side's code for a slow-down into a tree. `place`, from 0 to 1, says how far down in the host."""
    slowdown, function = SLOWDOWNS[kind], tree.function(host)
    assert function
    if not (is_head or slowdown.is_at_base):
        return
    module = slowdown.module
    if kind == "a lost cache":
        module = module.replace("@functools.cache\n", "") if is_head else module
    elif not is_head:
        amount = 0
    statement = slowdown.statement
    if kind == "a default" and amount == KNOB:
        statement = statement.replace("_rounds", KNOB)  # a default is evaluated only once
    elif kind == "a default":
        function.args.kwonlyargs.append(ast.arg("_rounds"))
        function.args.kw_defaults.append(ast.Constant(amount))
    elif amount == KNOB:
        statement = statement.replace("_ROUNDS", KNOB).replace("len(_TABLE)", KNOB)
    if amount == KNOB and not slowdown.is_at_base:
        statement = f"if {KNOB}:\n{textwrap.indent(statement, '    ')}"  # even an amount of 0 would take time

    first = int(ast.get_docstring(function) is not None)
    exits = (k for k, s in enumerate(function.body) if any(isinstance(n, ast.Return | ast.Raise) for n in ast.walk(s)))
    position = first + int(place * (next(exits, len(function.body)) - first + 1))
    function.body[position:position] = ast.parse(statement.replace("AMOUNT", str(amount))).body
    body = tree.modules[host.file].body
    is_preamble = [isinstance(s, ast.Expr) or getattr(s, "module", "") == "__future__" for s in body]
    top = is_preamble.index(False)
    body[top:top] = ast.parse(module.replace("AMOUNT", str(amount))).body


def double_call(tree: Tree, host: ProfiledFunction, line: int, has_knob: bool) -> bool:
    """Makes the host evaluate the expression at a line twice. Returns False if that line has no call to repeat."""
    for block, position, statement in _statements(tree.function(host)):
        is_simple = isinstance(statement, ast.Assign | ast.Return | ast.Expr)
        value = statement.value if is_simple else statement.test if isinstance(statement, ast.If) else None
        if value and statement.lineno <= line <= value.end_lineno:
            nodes = list(ast.walk(value))
            if any(isinstance(n, ast.Call) for n in nodes) and not any(isinstance(n, ast.Yield) for n in nodes):
                again = ast.Expr(copy.deepcopy(value))
                block.insert(position, ast.If(ast.Name(KNOB), [again], []) if has_knob else again)
                return True
    return False


def edit_harmlessly(function: ast.FunctionDef, chance: random.Random) -> None:
    """Changes a function's syntax tree in a way that keeps its result, and all but keeps its speed."""
    edits: list[Callable[[ast.FunctionDef, random.Random], bool]]
    edits = [_name_a_result, _name_a_condition, _swap_branches, _add_a_guard, _add_a_handler, _add_a_variable]
    assert any(edit(function, chance) for edit in chance.sample(edits, len(edits)))


def _statements(node: ast.AST | None) -> Iterator[tuple[list[ast.stmt], int, ast.stmt]]:
    """Yields the statements of a function, each with its block and its position, but not those of inner functions."""
    for field in "body", "orelse", "finalbody":
        for position, statement in enumerate(block := getattr(node, field, [])):
            yield block, position, statement
            if not isinstance(statement, ast.FunctionDef | ast.ClassDef):
                yield from _statements(statement)


def _choose(function: ast.FunctionDef, chance: random.Random, fits: Callable[[ast.stmt], object]) -> tuple | None:
    return chance.choice([found for found in _statements(function) if fits(found[2])] or [None])


def _name_a_result(function: ast.FunctionDef, chance: random.Random) -> bool:
    if found := _choose(function, chance, lambda s: isinstance(s, ast.Return) and s.value):
        block, position, statement = found
        block.insert(position, ast.Assign([ast.Name("_result", ast.Store())], statement.value))
        statement.value = ast.Name("_result", ast.Load())
    return bool(found)


def _name_a_condition(function: ast.FunctionDef, chance: random.Random) -> bool:
    if found := _choose(function, chance, lambda s: isinstance(s, ast.If)):
        block, position, statement = found
        block.insert(position, ast.Assign([ast.Name("_holds", ast.Store())], statement.test))
        statement.test = ast.Name("_holds", ast.Load())
    return bool(found)


def _swap_branches(function: ast.FunctionDef, chance: random.Random) -> bool:
    if found := _choose(function, chance, lambda s: isinstance(s, ast.If) and s.orelse):
        statement = found[2]
        statement.test = ast.UnaryOp(ast.Not(), statement.test)
        statement.body, statement.orelse = statement.orelse, statement.body
    return bool(found)


def _add_a_guard(function: ast.FunctionDef, chance: random.Random) -> bool:
    if function.args.args:
        guard = f"if {chance.choice(function.args.args).arg} is ...:\n    raise TypeError('an argument is missing')"
        function.body.insert(int(ast.get_docstring(function) is not None), ast.parse(guard).body[0])
    return bool(function.args.args)


def _add_a_handler(function: ast.FunctionDef, chance: random.Random) -> bool:
    position = len(function.body) - 1
    wrapper = ast.parse("try:\n    pass\nexcept MemoryError:\n    raise").body[0]
    wrapper.body, function.body[position] = [function.body[position]], wrapper
    return True


def _add_a_variable(function: ast.FunctionDef, chance: random.Random) -> bool:
    function.body.insert(int(ast.get_docstring(function) is not None), ast.parse("_is_verbose = False").body[0])
    return True
