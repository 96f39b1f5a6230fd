"""Reports which Python code runs while a function is traced, and reads the names that it uses from its bytecode.

Code is of two kinds. Model code is the user's, that of other packages, and torch's own layers; the state that it reads
is followed. Library code is Python itself and the packages that do the tracing; its own state is assumed not to change.
"""

import contextlib
import dis
import functools
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.frontend.tracing.tracer import DEPENDS_ON_VALUES
from perfboard.compiler.torch_internals import pytree

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_LIBRARIES = ("torch.", "numpy.", "sympy.", "mpmath.", "perfboard.compiler.")
_MODEL_CODE = ("torch.nn.modules.", "torch.nn.utils.", "torch.ao.", "torch.distributions.", "torch.backends")

_FROM_VALUES = (torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor)
_INDEXING = (torch.Tensor.__getitem__, torch.Tensor.__setitem__)

_BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}
_BY_ANY_NAME = {"vars", "globals", "eval", "__dict__", "__getattribute__", "attrgetter", "asdict", "astuple", "dumps"}
# The instructions and functions by which C code reads a whole object.
_OF_WHOLE_OBJECTS = re.compile(r"COMPARE_OP|CONTAINS_OP|FORMAT_|\b(str|repr|format|index|count)\b| %")
_ATTRIBUTE_STEPS = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "COPY")
# The instructions of a call such as `getattr(self.config, "scale", None)`, after the one that loads `getattr`.
_WITH_LITERAL_NAME = re.compile(r"LOAD_\w+ (LOAD_ATTR )*LOAD_CONST (LOAD_(?!METHOD|ATTR)\w+ )?(PRE)?CALL\b")


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Tells whether these globals belong to a module of Python itself, or of a package that does the tracing."""
    name = f"{namespace.get('__name__')}."
    if name.partition(".")[0] in sys.stdlib_module_names:
        return (namespace.get("__file__") or _STANDARD_LIBRARY).startswith(_STANDARD_LIBRARY)
    return name.startswith(_LIBRARIES)


def is_model_code(namespace: Mapping[str, Any]) -> bool:
    """Tells whether code with these globals is part of the model: outside the libraries, or a layer of torch."""
    name = str(namespace.get("__name__"))
    return not is_library(namespace) or (name.startswith(_MODEL_CODE) and name != "torch.nn.modules.module")


def is_installed(code: CodeType) -> bool:
    return f"{os.sep}site-packages{os.sep}" in code.co_filename


@dataclass(frozen=True)
class CodeNames:
    """Lists the names that a piece of code uses, by the way in which it uses them."""

    globals: frozenset[str]
    attributes: frozenset[str]  # this includes the variables of its closure
    loaded: frozenset[str]  # the globals and attributes that it may read, and does not only assign
    whole: frozenset[str]  # the names, local ones too, whose values it may compare or turn into text
    imports: frozenset[str]  # the modules that it binds to a name
    sources: frozenset[str]  # the modules that it imports from, with leading dots if relative
    computes_names: bool  # whether it may read an attribute that it does not name, as in `getattr(x, name)`


@functools.lru_cache(maxsize=1 << 10)
def names_in(code: CodeType) -> CodeNames:
    """Reads the names from the bytecode. Where it cannot be sure, it lists a name rather than miss one."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    named = [step for step in steps if step.opcode in dis.hasname or step.argval in code.co_freevars]
    # The code's own name counts, since `x + y` finds `__add__` without naming it. A string may be meant for `getattr`.
    texts = [text for text in code.co_consts if isinstance(text, str)]
    implied = {code.co_name, *filter(str.isidentifier, texts)}
    # A format string such as "{0.scale}" reads attributes too.
    implied.update(name for field in re.findall(r"{\w*\.([\w.]+)", " ".join(texts)) for name in field.split("."))
    loaded = implied | {step.argval for step in named if not step.opname.startswith("STORE")}
    if "getenv" in loaded:
        implied.add("environ")
    # `getattr` and its like compute a name, unless the name is a string literal.
    calls = (steps[k + 1 : k + 12] for k, step in enumerate(steps) if step.argval in _BY_NAME)
    computes_names = not all(_WITH_LITERAL_NAME.match(" ".join(step.opname for step in call)) for call in calls)
    # A value that is loaded without taking one of its attributes may be read whole, as by `==` or `str`.
    bare = (step.argrepr for step, then in itertools.pairwise(steps) if then.opname not in _ATTRIBUTE_STEPS)
    reads_whole = any(_OF_WHOLE_OBJECTS.search(f"{step.opname} {step.argrepr}") for step in steps)
    looks_up_modules = "import_module" in loaded or {"sys", "modules"} <= loaded
    imports, sources = set(texts if looks_up_modules else ()), set[str]()
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and members.argval:
            sources.add("." * level.argval + step.argval)
        elif step.opname == "IMPORT_NAME":
            imports |= {step.argval, step.argval.partition(".")[0]}
    return CodeNames(
        frozenset(step.argval for step in named if step.opname.endswith("GLOBAL")),
        frozenset(implied | {step.argval for step in named if not step.opname.endswith("GLOBAL")}),
        frozenset(loaded),
        frozenset(re.findall(r"\w+", " ".join(bare)) if reads_whole else ()),
        frozenset(imports),
        frozenset(sources),
        computes_names or bool(loaded & _BY_ANY_NAME) or any(step.opname == "MATCH_CLASS" for step in steps),
    )


class CodeWatcher(TorchFunctionMode):
    """Reports each frame before it runs, and each call of a built-in function, in this thread.

    It uses Python's profile hook. It reports nothing during imports, or inside torch's functions, where nearly all of a
    trace's time goes.
    """

    def __init__(self, on_frame: Callable[[FrameType], None], on_builtin: Callable[[FrameType, Any], None]) -> None:
        self.operands: set[int] = set()  # the ids of all arguments of torch's functions
        self._on_frame, self._on_builtin = on_frame, on_builtin
        self._importing: FrameType | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with self, profile_hook(self._event):
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with profile_hook(None):
            self.operands.update(map(id, pytree.arg_tree_leaves(*args, **(kwargs or {}))))
            values = (*args, *(kwargs or {}).values()) if func in _FROM_VALUES else ()
            if any(map(_lists_tensors, args[1] if func in _INDEXING and type(args[1]) is tuple else values)):
                raise UnsupportedError(f"tracing failed: {DEPENDS_ON_VALUES}; use torch.stack")
            return func(*args, **(kwargs or {}))

    def _event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._importing:
            if frame is self._importing and event == "return":
                self._importing = None
        elif event == "c_call":
            self._on_builtin(frame, argument)
        elif event == "call" and frame.f_code.co_name == "<module>" and frame.f_locals is frame.f_globals:
            self._importing = frame
        elif event == "call":
            self._on_frame(frame)


def _lists_tensors(argument: object) -> bool:
    """Tells whether an argument is a list or tuple with tensors in it, as in `torch.tensor([x[0]])`.

    torch reads such tensors without the trace seeing it, so the values of a captured one would be fixed in the code.
    """
    return isinstance(argument, list | tuple) and any(map(torch.is_tensor, pytree.tree_leaves(argument)))


@contextlib.contextmanager
def profile_hook(hook: Callable[[FrameType, str, Any], None] | None) -> Iterator[None]:
    """Installs a profile hook, or None, in this thread for the time of the block, in place of any profiler."""
    previous: Any = sys.getprofile()
    sys.setprofile(hook)
    try:
        yield
    finally:
        if previous is None or callable(previous):
            sys.setprofile(previous)
        else:  # cProfile's hook is not a function
            previous.enable()
