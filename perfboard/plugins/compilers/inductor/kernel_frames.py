"""Makes Inductor's C++ kernels and library calls visible to a profiler, each as a frame of its own.

Inductor's own switch for this, `cpp.enable_kernel_profile`, would compile everything again and change the code that is
measured. Its generated Python looks each kernel up by name on every call, so the names are bound anew instead.
"""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any
from unittest import mock

from perfboard.compiler.runtime.dispatch_frames import DispatchFrames, Launch, register
from perfboard.plugins.compilers.inductor import internals
from perfboard.plugins.compilers.inductor.wrapper import Wrapper, read_wrapper
from perfboard.results.programs.description import DescribedDispatch


class InductorProgram:
    """Calls a function that Inductor compiles. `wrappers` are its graphs, as the survey found them."""

    def __init__(self, function: Launch, wrappers: Sequence[Wrapper]) -> None:
        self._function, self._wrappers = function, wrappers
        self._sources: dict[ModuleType, str] | None = None
        register(self)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = self._function(*arguments, **keywords)
        if self._sources is None:  # the first call compiles, and may do so into a cache that is deleted after it
            self._sources = internals.loaded_graph_modules()
        return result

    @contextlib.contextmanager
    def using_frames(self, frames: DispatchFrames) -> Iterator[None]:
        """Wraps the launches of each loaded module that launches just what one of the surveyed graphs does."""
        with contextlib.ExitStack() as stack:
            for module, source in (self._sources or {}).items():
                launched = _names(read_wrapper(source, ()))
                alike = [wrapper for wrapper in self._wrappers if _names(wrapper) == launched]
                if len(alike) == 1:
                    stack.enter_context(mock.patch.dict(vars(module), _stand_ins(module, alike[0], frames)))
            yield


def _names(wrapper: Wrapper) -> list[str]:
    return [launch.name for launch in wrapper.launches]


def _stand_ins(module: ModuleType, wrapper: Wrapper, frames: DispatchFrames) -> dict[str, Any]:
    """Returns the module's kernels and its namespace of library calls, with each launch in a frame."""
    library = copy.copy(module.extern_kernels)
    names: dict[str, Any] = {"extern_kernels": library}
    for name in dict.fromkeys(_names(wrapper)):
        launches = [launch for launch in wrapper.launches if launch.name == name]
        if name in wrapper.kernels and wrapper.kernels[name].language == "cpp":
            names[name] = _in_turn(getattr(module, name), launches, frames)
        elif hasattr(library, name):
            setattr(library, name, _in_turn(getattr(library, name), launches, frames))
    return names


def _in_turn(function: Launch, launches: Sequence[DescribedDispatch], frames: DispatchFrames) -> Launch:
    """Returns a function that gives each call the frame of the next launch, since a graph may use one kernel often."""
    # A kernel's name ends in a number, which changes with every kernel before it.
    named = (dataclasses.replace(launch, name=", ".join(launch.ops) or "copy") for launch in launches)
    turns = itertools.cycle([frames.wrap(launch, function) for launch in named])
    return lambda *arguments, **keywords: next(turns)(*arguments, **keywords)
