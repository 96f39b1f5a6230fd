"""Buffer planning: gives each temporary a place in one block of memory, reusing that of those which are spent."""

from collections.abc import Mapping
from dataclasses import dataclass

from perfboard.compiler.graph.types import ALIGNMENT
from perfboard.compiler.index.sizes import Size, ceil_div, total, typical_value
from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.kernel.plan import Plan


@dataclass(frozen=True)
class Arena:
    """One block for a call's temporaries, except those that torch allocates as its results."""

    offsets: Mapping[Buffer, Size]
    bytes: Size


def lifetimes(plan: Plan) -> dict[Buffer, tuple[int, int]]:
    """For each temporary, the first and the last dispatch that uses it."""
    spans: dict[Buffer, tuple[int, int]] = {}
    temporaries = set(plan.temporaries)
    for step, kernel in enumerate(plan.kernels):
        for buffer in *kernel.buffers, *kernel.written:
            if buffer in temporaries:
                first = spans[buffer][0] if buffer in spans else step
                spans[buffer] = first, step
    return spans


def plan_arena(plan: Plan) -> Arena:
    """Largest first, each temporary takes the first slot that is large enough and free for as long as it lives."""
    returned = plan.returned
    spans = {buffer: span for buffer, span in lifetimes(plan).items() if buffer not in returned}
    sizes: list[Size] = []
    busy: list[int] = []  # for each slot, a bit for each dispatch during which it is taken
    offsets: dict[Buffer, Size] = {}
    for buffer in sorted(spans, key=lambda buffer: (-typical_value(buffer.bytes), spans[buffer], buffer.name)):
        size = ceil_div(buffer.bytes, ALIGNMENT) * ALIGNMENT
        first, last = spans[buffer]
        during = (2 << last) - (1 << first)
        slot = next((k for k, room in enumerate(sizes) if not busy[k] & during and room >= size), len(sizes))
        if slot == len(sizes):
            sizes.append(size)
            busy.append(0)
        busy[slot] |= during
        offsets[buffer] = total(sizes[:slot])
    return Arena(offsets, total(sizes))
