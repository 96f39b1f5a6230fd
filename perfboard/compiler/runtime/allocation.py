"""Allocates the tensors of a call on a CPU."""

import ctypes
import functools
import mmap
from collections.abc import Callable

import torch

from perfboard.compiler.graph.ops import static_shape
from perfboard.compiler.index.sizes import static
from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.runtime import pool
from perfboard.compiler.torch_internals import empty_strided_cpu

POOLED_FROM = 128 << 10  # bytes; glibc reuses smaller blocks by itself
HUGE_PAGES_FROM = 4 << 20  # a smaller block may not contain a whole huge page

Allocate = Callable[[], torch.Tensor]


def allocator(buffer: Buffer) -> Allocate:
    """Returns a function that allocates a tensor for a buffer of static size. A large one comes from a pool."""
    shape, strides, size = static_shape(buffer.type.shape), static_shape(buffer.layout.strides), static(buffer.bytes)
    # Bypassing torch's dispatcher halves the time.
    fresh: Allocate = functools.partial(empty_strided_cpu, shape, strides, buffer.type.dtype.value)
    if size >= HUGE_PAGES_FROM and hasattr(mmap, "MADV_HUGEPAGE"):
        fresh = functools.partial(_with_huge_pages, fresh, size)
    if POOLED_FROM <= size <= pool.MAX_BYTES and pool.use_counts_hold():
        return pool.ResultPool(fresh, shape, strides, size).take
    return fresh


def _with_huge_pages(fresh: Allocate, size: int) -> torch.Tensor:
    tensor = fresh()
    skipped = -tensor.data_ptr() % mmap.PAGESIZE
    whole = (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    _madvise()(tensor.data_ptr() + skipped, whole, mmap.MADV_HUGEPAGE)  # only advice: a refusal is harmless
    return tensor


@functools.cache
def _madvise() -> Callable[[int, int, int], int]:
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return prototype(("madvise", ctypes.CDLL(None)))
