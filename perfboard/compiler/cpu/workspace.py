"""Places the scratch that is too large for a thread's stack."""

from collections.abc import Iterator

from perfboard.compiler.graph.types import ALIGNMENT
from perfboard.compiler.index.sizes import Size, ceil_div
from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.kernel.nest import Part, Scope

MAX_ON_STACK = 4096


def workspace_of(part: Part) -> tuple[dict[Buffer, Size], Size]:
    """The offset of each such buffer in a thread's workspace, and the bytes that they take together."""
    offsets: dict[Buffer, Size] = {}
    end: Size = 0
    for buffer in dict.fromkeys(_scratch(part)):
        if not buffer.bytes <= MAX_ON_STACK:
            offsets[buffer] = end
            end += ceil_div(buffer.bytes, ALIGNMENT) * ALIGNMENT
    return offsets, end


def _scratch(part: Part) -> Iterator[Buffer]:
    if isinstance(part, Scope):
        yield from part.scratch
        for inner in part.parts:
            yield from _scratch(inner)
