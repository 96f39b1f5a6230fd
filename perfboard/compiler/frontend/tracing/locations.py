"""Finds the user's line and the module path of each node of an FX graph.

Under `compile`, a `LocationFinder` reads both from the call stack during the trace. Under torch.compile, Dynamo has
noted a traceback and a stack of modules on each node, and AOT autograd has copied them to the backward graph.
"""

import functools
import re
from collections.abc import Sequence
from types import FrameType

from torch import fx, nn

from perfboard.compiler.graph.user_code import TOOL_PATHS, lines_of, user_location
from perfboard.results.programs.locations import SourceLocation

ANNOTATION = "perfboard_location"  # the key under which our own tracer annotates a node

_MODULE_CALL = nn.Module.__call__.__code__
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_DYNAMO_SYNTAX = re.compile(r"^[LG](?=\[)|\._modules\b|\b__import_\w+|\bgetattr\(")
_UNNAMED_ROOTS = ("self", "fn")  # Dynamo calls a compiled layer of torch `fn`


def location_of(node: fx.Node) -> SourceLocation | None:
    """Returns the location of the code that made a node, or None if it is not known."""
    if annotated := (node.meta.get("custom") or {}).get(ANNOTATION):
        location: SourceLocation = annotated
        return location
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    innermost, _ = next(reversed(modules.values()), ("", None))
    return _dynamo_location(node.stack_trace or "", innermost)


def where(node: fx.Node) -> str | None:
    """Returns the `file:line` of a node, for an error."""
    location = location_of(node)
    return location.file_and_line if location else None


@functools.lru_cache(maxsize=1024)
def _dynamo_location(traceback: str, module: str) -> SourceLocation | None:
    """Reads a traceback, and Dynamo's expression for a module, such as `L['self'].layers[0]` for `layers.0`."""
    names = re.findall(r"[\w-]+", _DYNAMO_SYNTAX.sub("", module))
    path = ".".join(names[1:] if names and names[0] in _UNNAMED_ROOTS else names)
    return user_location([(file, int(line)) for file, line in reversed(_FRAME.findall(traceback))], path)


class LocationFinder:
    """Finds the location of a call stack during one trace.

    A module path starts at the module that is compiled. Where a function is compiled, it starts with the name of the
    variable through which that function reaches the module, as it does under torch.compile.
    """

    def __init__(self) -> None:
        # By id, each module and its submodules' names. Holding the module keeps Python from reusing its id.
        self._names: dict[int, tuple[nn.Module, dict[int, str]]] = {}

    def locate(self, innermost_first: Sequence[FrameType]) -> SourceLocation | None:
        return user_location(lines_of(innermost_first), self._module_path(innermost_first[::-1]))

    def _module_path(self, outermost_first: Sequence[FrameType]) -> str:
        running: list[tuple[nn.Module, str]] = []  # the modules that have been called, each with its path
        caller = None
        for frame in outermost_first:
            if frame.f_code is _MODULE_CALL:
                module = frame.f_locals["self"]
                owners = running[::-1] or (_modules_in_variables(caller) if caller else [])
                running.append((module, self._path_within(module, owners, running[-1][1] if running else "")))
            elif not frame.f_code.co_filename.startswith(TOOL_PATHS):
                caller = frame
        return running[-1][1] if running else ""

    def _path_within(self, module: nn.Module, owners: Sequence[tuple[nn.Module, str]], default: str) -> str:
        """Returns the module's path through the first of `owners` that holds it."""
        for owner, path in owners:
            if id(owner) not in self._names:
                self._names[id(owner)] = owner, {id(inner): name for name, inner in owner.named_modules()}
            if (name := self._names[id(owner)][1].get(id(module))) is not None:
                return f"{path}.{name}" if path and name else path or name
        return default


def _modules_in_variables(frame: FrameType) -> list[tuple[nn.Module, str]]:
    """Returns the modules that a frame's code can name, each with that name.

    A local variable comes last, since one such as `layer` in a loop says less than the path from the model.
    """
    code, local = frame.f_code, frame.f_locals
    variables = {name: local[name] for name in ("self", *code.co_freevars) if name in local}
    variables |= {name: frame.f_globals[name] for name in code.co_names if name in frame.f_globals}
    return [
        (value, "" if name == "self" else name)
        for name, value in (variables | dict(local)).items()
        if issubclass(type(value), nn.Module)  # `isinstance` would run a proxy's code
    ]
