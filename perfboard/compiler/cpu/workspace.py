"""Lays out a kernel's scratch (its temporary buffers) in a workspace: memory that each thread gets for one launch.

Only accumulators that are meant for registers stay on the stack. Other scratch is accessed in pieces of several sizes,
and LLVM 22 aborts on some such stack memory.
"""

import threading
from collections.abc import Iterator

import torch

from perfboard.compiler.graph.types import ALIGNMENT
from perfboard.compiler.index.sizes import Size, ceil_div
from perfboard.compiler.kernel.body import Buffer, Storage
from perfboard.compiler.kernel.nest import LoopKind, LoopScope, Nest, Part

MAX_KEPT = 256 << 20  # bytes that a calling thread keeps from one call to the next
THREADS_APART = 4096  # bytes; within a page, the CPU would prefetch cache lines that the next thread is writing

_kept = threading.local()


def workspace_of(part: Part) -> tuple[dict[Buffer, Size], Size]:
    """Returns the offset of each scratch buffer in a thread's workspace, and the bytes that they take together."""
    offsets: dict[Buffer, Size] = {}
    end: Size = 0
    for buffer in dict.fromkeys(_scratch(part)):
        offsets[buffer] = end
        end += ceil_div(buffer.bytes, ALIGNMENT) * ALIGNMENT
    return offsets, ceil_div(end, THREADS_APART) * THREADS_APART


def borrow(size: int) -> torch.Tensor:
    """Returns at least `size` bytes, which the calling thread may use until it borrows again."""
    memory: torch.Tensor | None = getattr(_kept, "memory", None)
    if memory is None or memory.numel() < size:
        memory = torch.empty(size, dtype=torch.uint8, device="cpu")
        _kept.memory = memory if size <= MAX_KEPT else None
    return memory


def release_borrowed() -> None:
    """Frees the memory that the calling thread keeps from one call to the next."""
    _kept.memory = None


def _scratch(part: Part) -> Iterator[Buffer]:
    if isinstance(part, LoopScope):
        if not _holds_accumulators(part):
            yield from part.scratch
        for inner in part.parts:
            yield from _scratch(inner)


def _holds_accumulators(scope: LoopScope) -> bool:
    """Tells whether a scope's scratch is a register tile: its first nest sets all of it, and has only unrolled and
    vector loops.
    """
    start = scope.parts[0]
    if not isinstance(start, Nest) or any(buffer.storage is not Storage.TILE for buffer in scope.scratch):
        return False
    is_set = not start.loads and {store.buffer for store in start.stores} == set(scope.scratch)
    return is_set and all(loop.kind in (LoopKind.UNROLLED, LoopKind.VECTOR) for loop in start.loops)
