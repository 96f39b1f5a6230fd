"""Runs a compilation: allocates its results and launches its kernels in order."""

import ctypes
import functools
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import torch

from perfboard.compiler.kernel.nest import Buffer
from perfboard.compiler.pipeline import Compilation

Launch = Callable[[Sequence[torch.Tensor]], None]

# glibc maps every block of this size afresh, and faulting it in by small pages costs more than most kernels do.
HUGE_PAGES_FROM = 32 << 20


class Runner:
    def __init__(self, compilation: Compilation, device: torch.device, launches: Sequence[Launch]) -> None:
        plan = compilation.plan
        buffers = [*plan.inputs, *plan.outputs, *plan.temporaries]
        slots = {buffer: slot for slot, buffer in enumerate(buffers)}
        self._outputs = slice(len(plan.inputs), len(plan.inputs) + len(plan.outputs))
        self._temporaries = [None] * len(plan.temporaries)
        self._allocators = [_allocator(buffer, device) for buffer in plan.outputs]

        # A temporary lives from the kernel that writes it to the last one that reads it.
        first, last = dict[Buffer, int](), dict[Buffer, int]()
        for step, kernel in enumerate(plan.kernels):
            for buffer in kernel.buffers:
                first.setdefault(buffer, step)
                last[buffer] = step
        temporaries = set(plan.temporaries)
        self._steps = [
            (
                [(slots[b], _allocator(b, device)) for b in kernel.buffers if b in temporaries and first[b] == step],
                launch,
                [slots[buffer] for buffer in kernel.buffers],
                [slots[b] for b in kernel.buffers if b in temporaries and last[b] == step],
            )
            for step, (kernel, launch) in enumerate(zip(plan.kernels, launches, strict=True))
        ]

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        tensors: list[Any] = [*inputs, *[allocate() for allocate in self._allocators], *self._temporaries]
        for fresh, launch, used, spent in self._steps:
            for slot, allocate in fresh:
                tensors[slot] = allocate()
            launch([tensors[slot] for slot in used])
            for slot in spent:
                tensors[slot] = None
        return tensors[self._outputs]


def _allocator(buffer: Buffer, device: torch.device) -> Callable[[], torch.Tensor]:
    shape, dtype = buffer.type.shape, buffer.type.dtype
    plain = functools.partial(torch.empty_strided, shape, buffer.layout.strides, dtype=dtype.value, device=device)
    size = buffer.layout.span(shape) * dtype.size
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
