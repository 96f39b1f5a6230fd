"""Allocates the tensors of a call."""

import ctypes
import functools
import mmap
from collections.abc import Callable

import torch

from perfboard.compiler.graph.ops import concrete
from perfboard.compiler.index.sizes import static
from perfboard.compiler.kernel.body import Buffer

# glibc maps every block of this size afresh, and faulting it in by small pages costs more than most kernels do.
HUGE_PAGES_FROM = 32 << 20


def allocator(buffer: Buffer, device: torch.device) -> Callable[[], torch.Tensor]:
    """For a buffer whose sizes are all known."""
    shape, strides, size = concrete(buffer.type.shape), concrete(buffer.layout.strides), static(buffer.bytes)
    plain = functools.partial(torch.empty_strided, shape, strides, dtype=buffer.type.dtype.value, device=device)
    if device.type != "cpu" or size < HUGE_PAGES_FROM or not hasattr(mmap, "MADV_HUGEPAGE"):
        return plain

    def with_huge_pages() -> torch.Tensor:
        tensor = plain()
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        whole = (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
        _madvise()(tensor.data_ptr() + skipped, whole, mmap.MADV_HUGEPAGE)  # only advice: a refusal is harmless
        return tensor

    return with_huge_pages


@functools.cache
def _madvise() -> Callable[[int, int, int], int]:
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )
