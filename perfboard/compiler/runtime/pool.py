"""Hands out the memory of large CPU results again, once torch has let go of it.

The C library gives such blocks back to the system, and faulting them in again costs more than most kernels do.
"""

import itertools
import sys
import weakref
from collections.abc import Callable

import torch

from perfboard.compiler.torch_internals import reinterpret_tensor, storage_use_counter

BLOCKS = 3  # for one result: the last call's is often still in use, and so may be another thread's
USUAL_BYTES = 128 << 20  # for all results together, unless the blocks of a single one need more
MAX_BYTES = 1 << 30

_clock = itertools.count()
_pools: dict[int, "weakref.ref[ResultPool]"] = {}


class _PooledBlock:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self._storage = tensor, tensor.untyped_storage()
        self._use_count = storage_use_counter(self._storage)
        self._unused, self._whole = self._users(), self._memory()

    def _users(self) -> tuple[int, int, int]:
        """torch counts tensors, views, NumPy arrays and what autograd saved; Python counts those of the storage."""
        return self._use_count(), sys.getrefcount(self._storage), weakref.getweakrefcount(self._storage)

    def _memory(self) -> tuple[int, int, bool]:
        """Resizing, sharing among processes, a lazy copy and `numpy()` each change one of these."""
        return self._storage.data_ptr(), self._storage.nbytes(), self._storage.resizable()

    def is_free(self) -> bool:
        return self._users() == self._unused and self._memory() == self._whole


class ResultPool:
    """The blocks of one result, which go when it goes. It needs no lock: a block is off the list while it is tested."""

    def __init__(
        self, fresh: Callable[[], torch.Tensor], shape: tuple[int, ...], strides: tuple[int, ...], size: int
    ) -> None:
        self._fresh, self._shape, self._strides, self._size = fresh, shape, strides, size
        self._blocks: list[_PooledBlock] = []  # the one that was used last, and so may still be in a cache, comes last
        self._used: int | None = None
        key = next(_clock)
        _pools[key] = weakref.ref(self, lambda _, pools=_pools: pools.pop(key))  # type: ignore[misc]

    def take(self) -> torch.Tensor:
        is_first, self._used = self._used is None, next(_clock)
        if is_first:  # many shapes come only once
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
        """The pools that were used longest ago make room for it."""
        room = min(MAX_BYTES, max(USUAL_BYTES, BLOCKS * self._size)) - count * self._size
        for pool in sorted(_live_pools(), key=lambda pool: -(pool._used or 0)):
            if (room := room - pool._size * len(pool._blocks)) < 0:
                pool._blocks.clear()
        with torch.inference_mode(False):
            return _PooledBlock(self._fresh())


def pooled_bytes() -> int:
    """What the pools hold on to, in use or not."""
    return sum(pool._size * len(pool._blocks) for pool in _live_pools())


def _live_pools() -> list[ResultPool]:
    return [pool for reference in _pools.copy().values() if (pool := reference()) is not None]
