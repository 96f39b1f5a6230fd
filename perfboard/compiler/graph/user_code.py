"""Picks the line of a call stack that a user can act on, to be the location of the ops that the call makes."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType

import torch

from perfboard.results.programs.locations import SourceLocation
from perfboard.results.programs.source_lines import is_library_file

_PERFBOARD = Path(__file__).parents[2]
# No line in these says anything about a model. The last is code that FX has generated.
TOOL_PATHS = (
    *(f"{folder}{os.sep}" for folder in (Path(torch.__file__).parent, _PERFBOARD / "compiler", _PERFBOARD / "plugins")),
    contextlib.__file__,
    "<frozen ",
    "<eval_with_key>",
)


def user_location(innermost_first: Iterable[tuple[str, int]], module: str = "") -> SourceLocation | None:
    """Returns the location for a stack of files and lines, or None if neither a line nor a module is known.

    The line is the innermost one in the user's own code, so an op inside a library belongs to the line that calls the
    library. Where the user has no line, as when a library's model is compiled directly, it is the library's.
    """
    library = None
    for file, line in innermost_first:
        if not file.startswith(TOOL_PATHS):
            if not is_library_file(file):
                return SourceLocation(file, line, module)
            library = library or SourceLocation(file, line, module)
    return library or (SourceLocation(module=module) if module else None)


def calling_frames(is_boundary: Callable[[FrameType], bool]) -> list[FrameType]:
    """Returns the frames of the current stack, innermost first, up to the first boundary and without it."""
    frames, frame = [], inspect.currentframe()
    while frame and (frame := frame.f_back) and not is_boundary(frame):
        frames.append(frame)
    return frames


def lines_of(frames: Iterable[FrameType]) -> list[tuple[str, int]]:
    return [(frame.f_code.co_filename, frame.f_lineno) for frame in frames]
