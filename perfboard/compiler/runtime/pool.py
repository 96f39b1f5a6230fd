"""Reuses the memory of large CPU results, once nothing refers to it any more.

The C library returns such blocks to the system when they are freed, and faulting their pages in again costs more than
most kernels do. So a pool keeps each block, and hands out a new tensor on its storage.

Whether a block is still in use is read from torch's private count of references to the storage. A wrong count would
overwrite a user's result, so no pool is made unless `use_counts_hold` has shown that the counts behave as expected.
"""

import functools
import itertools
import sys
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from perfboard.compiler.cpu.workspace import release_borrowed
from perfboard.compiler.torch_internals import reinterpret_tensor, storage_use_counter

BLOCKS = 3  # the most for one result, since the last call or another thread often still uses a block
USUAL_BYTES = 128 << 20  # the limit for all pools together, unless the blocks of one result need more
MAX_BYTES = 1 << 30

_clock = itertools.count()
_pools: dict[int, "weakref.ref[ResultPool]"] = {}


class _PooledBlock:
    """Holds a block of memory, and tells whether anything apart from the pool refers to it."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self._storage = tensor, tensor.untyped_storage()
        self._use_count = storage_use_counter(self._storage)
        self._references_when_free, self._original_memory = self._references(), self._memory()

    def _references(self) -> tuple[int, int, int]:
        """Counts the storage's users: tensors, views and arrays in torch, then strong and weak references in Python."""
        return self._use_count(), sys.getrefcount(self._storage), weakref.getweakrefcount(self._storage)

    def _memory(self) -> tuple[int, int, bool]:
        """Returns the storage's address and size, and whether it is resizable.

        Resizing, sharing among processes, a lazy copy and `numpy()` each change one of these.
        """
        return self._storage.data_ptr(), self._storage.nbytes(), self._storage.resizable()

    def is_free(self) -> bool:
        return self._references() == self._references_when_free and self._memory() == self._original_memory


class ResultPool:
    """Holds the blocks for one result of a program, and frees them when it is itself freed.

    `fresh` allocates a tensor of `size` bytes. Threads need no lock, because a block is off the list while it is
    tested.
    """

    def __init__(
        self, fresh: Callable[[], torch.Tensor], shape: tuple[int, ...], strides: tuple[int, ...], size: int
    ) -> None:
        self._fresh, self._shape, self._strides, self._size = fresh, shape, strides, size
        self._blocks: list[_PooledBlock] = []  # the most recently used, which may still be in the CPU's cache, is last
        self._last_used: int | None = None
        key = next(_clock)
        _pools[key] = weakref.ref(self, lambda _, pools=_pools: pools.pop(key))  # type: ignore[misc]

    def take(self) -> torch.Tensor:
        """Returns an uninitialised tensor, on the most recently used block that is free, or else on a new one."""
        is_first, self._last_used = self._last_used is None, next(_clock)
        if is_first:  # many shapes are used only once, so pooling starts with the second call
            return self._fresh()
        blocks, busy = self._blocks, []
        try:
            while not (block := blocks.pop()).is_free():
                busy.append(block)
        except IndexError:
            del busy[min(BLOCKS, MAX_BYTES // self._size) - 1 :]
            block = self._new_block(len(busy) + 1)
        result: torch.Tensor = reinterpret_tensor(block.tensor, self._shape, self._strides, 0)
        if busy:
            blocks += reversed(busy)
        blocks.append(block)
        return result

    def _new_block(self, count: int) -> _PooledBlock:
        """Allocates a block, after which this pool has `count` of them.

        It first empties the least recently used pools, as far as is needed to stay within the limit for all pools.
        """
        room = min(MAX_BYTES, max(USUAL_BYTES, BLOCKS * self._size)) - count * self._size
        for pool in sorted(_live_pools(), key=lambda pool: -(pool._last_used or 0)):
            if (room := room - pool._size * len(pool._blocks)) < 0:
                pool._blocks.clear()
        with torch.inference_mode(False):
            return _PooledBlock(self._fresh())


def pooled_bytes() -> int:
    """Returns the total size of all pools' blocks, whether in use or not."""
    return sum(pool._size * len(pool._blocks) for pool in _live_pools())


def release_kept_memory() -> None:
    """Gives up the pools' blocks and this thread's workspace, so that a profiler sees the next call allocate them."""
    release_borrowed()
    for pool in _live_pools():
        pool._blocks.clear()


def _live_pools() -> list[ResultPool]:
    return [pool for reference in _pools.copy().values() if (pool := reference()) is not None]


# The tested ways of keeping a result's memory in use. A block must be free again once its holder is gone.
_HOLDERS: dict[str, Callable[[torch.Tensor], object]] = {
    "a tensor": lambda result: result,
    "a view": lambda result: result[1:],
    "a detached tensor": torch.Tensor.detach,
    "a storage": torch.Tensor.untyped_storage,
    "a DLPack capsule": torch.Tensor.__dlpack__,
    "a tensor that autograd saved": lambda result: result * torch.ones_like(result, requires_grad=True),
}


@functools.cache
def use_counts_hold() -> bool:
    """Tests, once for each process, that torch counts the users of a storage as the pool expects. Warns if not."""
    try:
        # A new thread has none of the caller's modes and hooks, such as `no_grad` or those of checkpointing.
        with ThreadPoolExecutor(1) as thread:
            fault = thread.submit(_find_counting_fault).result()
    except Exception as error:  # whatever went wrong, reuse has not been shown to be safe
        fault = str(error)
    if fault:
        message = f"perfboard does not reuse the memory of results with torch {torch.__version__}: {fault}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return fault is None


def _find_counting_fault() -> str | None:
    """Holds a small result in each known way, and describes the first case in which its block is misjudged."""

    def hold(holder: Callable[[torch.Tensor], object]) -> tuple[_PooledBlock, object]:
        block = _PooledBlock(torch.zeros(4, dtype=torch.float32, device="cpu"))
        return block, holder(reinterpret_tensor(block.tensor, (4,), (1,), 0))

    for name, holder in _HOLDERS.items():
        block, held = hold(holder)
        if block.is_free():
            return f"{name} does not keep its memory in use"
        del held
        if not block.is_free():
            return f"{name} keeps its memory in use after it is gone"
    # `numpy()` makes a storage unresizable for good, so this block is not expected to become free again.
    block, _array = hold(torch.Tensor.numpy)
    return "a NumPy array does not keep its memory in use" if block.is_free() else None
