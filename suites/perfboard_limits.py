"""Checks that a GPU could launch each kernel of a program, from the figures in the kernel's compiled code."""

from collections.abc import Iterator
from typing import Any


def excesses(program: Any) -> Iterator[str]:
    target = program._compilation.target
    for dispatch in program._compilation.dispatches:
        if (usage := dispatch.code.usage()) is None:
            continue
        threads = dispatch.code.source.warps * target.warp_size
        for what, needed, limit in (
            ("bytes of shared memory", usage.shared_memory, target.limits.shared_memory),
            ("registers", usage.registers * threads, target.limits.registers),
            ("threads", threads, target.limits.threads),
        ):
            if needed > limit:
                yield f"{dispatch.kernel.name} needs {needed} {what}, and {target.name} allows {limit}"
