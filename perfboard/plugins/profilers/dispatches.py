"""Puts the dispatches of compiled programs into a time profile, each with its ops and the lines that they come from."""

import contextlib
import sys
from collections import Counter
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from perfboard.plugins.profilers.builder import ProfileBuilder, RawFrame
from perfboard.results.profile import FrameOrigin, ProfiledFunction
from perfboard.results.programs.description import DescribedDispatch, DescribedNode
from perfboard.results.programs.locations import SourceLocation

if TYPE_CHECKING:
    from perfboard.compiler.runtime.dispatch_frames import DispatchFrames

MAX_OPS = 4000  # in all dispatches together


def showing_dispatches() -> "contextlib.AbstractContextManager[DispatchFrames | None]":
    """Returns a context in which each dispatch runs in a frame of its own. It gives None if nothing was compiled."""
    module = sys.modules.get("perfboard.compiler.runtime.dispatch_frames")  # importing it would load torch
    return module.showing_dispatches() if module and module.has_runners() else contextlib.nullcontext()


def add_dispatches(
    builder: ProfileBuilder,
    frames: "DispatchFrames",
    counts: Mapping[tuple[RawFrame | None, RawFrame], int],
    calls: int,
) -> float:
    """Tells the builder which frames are dispatches. `counts` are the call counts of one of the `calls` sampled calls.

    A GPU works beside the host, so its time is added in stacks of its own. Returns its seconds in one call.
    """
    launches = Counter[str]()
    for (_, callee), count in counts.items():
        launches[callee.file] += count
    for file, function in _functions(frames.dispatches, launches).items():
        builder.add_function(file, function)
    on_gpu = {file: seconds * launches[file] for file, seconds in frames.gpu_seconds().items() if launches[file]}
    for file, seconds in on_gpu.items():
        builder.add_stack([RawFrame(file, "")], seconds * calls)
    return sum(on_gpu.values())


def _functions(dispatches: Mapping[str, DescribedDispatch], ran: Collection[str]) -> dict[str, ProfiledFunction]:
    """Returns a function for each dispatch that ran, by the file name of its frame.

    Its name, such as `tiled_matmul in layer.3.fc`, has nothing that the compiler numbers. Only a second dispatch of one
    name in one file gets a number.
    """
    running = {file: dispatch for file, dispatch in dispatches.items() if file in ran}
    all_ops = sum(len(dispatch.nodes) for dispatch in running.values())
    most_ops = max(MAX_OPS // len(running), 1) if all_ops > MAX_OPS else MAX_OPS
    functions, taken = {}, Counter[tuple[str, str]]()
    for file, dispatch in running.items():
        where = dispatch.location or SourceLocation()
        name = f"{dispatch.name} in {where.module_name}" if where.module else dispatch.name
        taken[where.file, name] += 1
        name += f" #{count}" if (count := taken[where.file, name]) > 1 else ""
        ops = tuple(DescribedNode(op.label, type=op.type, location=op.location) for op in dispatch.nodes)
        functions[file] = ProfiledFunction(name, where.file, where.line, FrameOrigin.DISPATCH, ops=ops[:most_ops])
    return functions
