"""Tells whether a GPU could launch a compiled kernel, without that GPU being present."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from perfboard.compiler.index.sizes import round_up, static
from perfboard.compiler.targets import GpuTarget

if TYPE_CHECKING:
    from perfboard.compiler.gpu.triton_internals import KernelMetadata

MAX_PROGRAMS = (1 << 31) - 1  # along the first axis of a grid
_REGISTER_GRANULE = 8  # a thread is given its registers in groups of this many


@dataclass(frozen=True)
class BlockResources:
    """Holds what one block of threads needs to run a kernel, in the units of `GpuLimits`."""

    shared_memory: int = 0
    registers: int = 0
    threads: int = 0
    tensor_memory: int = 0

    @staticmethod
    def of(metadata: KernelMetadata, registers_per_thread: int = 0) -> BlockResources:
        """Adds a block's registers, which only the assembler knows, to what Triton says that it needs."""
        registers = metadata.threads * static(round_up(registers_per_thread, _REGISTER_GRANULE))
        return BlockResources(metadata.shared_memory, registers, metadata.threads, metadata.tensor_memory)


_UNITS = {
    "threads": "threads",
    "shared_memory": "bytes of shared memory",
    "registers": "registers",
    "tensor_memory": "columns of tensor memory",
}


def exceeded_block_limit(resources: BlockResources, target: GpuTarget) -> str | None:
    """Says which of the target's limits a block exceeds, or returns None if it is within them all."""
    for name, unit in _UNITS.items():
        if (needed := getattr(resources, name)) > (limit := getattr(target.limits, name)):
            return f"a block needs {needed} {unit}, and {target.name} allows {limit}"
    return None


def exceeded_grid_limit(grid: Sequence[int], threads: int, target: GpuTarget) -> str | None:
    """Says along which axis a grid of blocks is too long, or returns None if the target can start it."""
    vendor = target.vendor
    limits = [most // threads if vendor.grid_counts_threads else most for most in vendor.max_grid]
    for axis, (programs, limit) in enumerate(zip(grid, limits, strict=False)):
        if programs > limit:
            return f"its grid has {programs} programs along axis {axis}, and {target.name} allows {limit}"
    return None
