"""Holds each kernel of a program against what its GPU can launch.

The figures are stated here as well as in the compiler, so that a mistake in the compiler's own does not pass unseen.
"""

from collections.abc import Iterator
from typing import Any

# For one block: bytes of shared memory, and 32-bit registers. All of these GPUs allow 1,024 threads.
LIMITS = {
    "sm_80": (166_912, 65_536),
    "sm_86": (101_376, 65_536),
    "sm_89": (101_376, 65_536),
    "sm_90": (232_448, 65_536),
    "gfx942": (65_536, 131_072),
}
MAX_THREADS = 1024


def excesses(program: Any) -> Iterator[str]:
    target = program._compilation.target
    shared_memory, registers = LIMITS[target.name]
    for dispatch in program._compilation.dispatches:
        if (usage := dispatch.code.usage()) is None:
            continue
        threads = dispatch.code.source.warps * target.warp_size
        for what, needed, limit in (
            ("bytes of shared memory", usage.shared_memory, shared_memory),
            ("registers", usage.registers * threads, registers),
            ("threads", threads, MAX_THREADS),
        ):
            if needed > limit:
                yield f"{dispatch.kernel.name} needs {needed} {what}, and {target.name} allows {limit}"
