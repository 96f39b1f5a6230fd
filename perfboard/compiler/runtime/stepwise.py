"""Runs a program on CPU tensors one step at a time, where torch or Triton's interpreter has to run some steps.

The program's plan lists its buffers and its steps, which are called dispatches.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from perfboard.compiler.cpu.workspace import MAX_KEPT
from perfboard.compiler.graph.ops import static_shape
from perfboard.compiler.graph.symbols import specialize
from perfboard.compiler.graph.types import DType, Layout, TensorType
from perfboard.compiler.index.sizes import NO_SIZES, Sizes, evaluate
from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.kernel.plan import ExternCall, lifetimes
from perfboard.compiler.pipeline.compilation import Compilation
from perfboard.compiler.runtime.allocation import allocator
from perfboard.compiler.runtime.dispatch_frames import WrapLaunch
from perfboard.compiler.runtime.native import Run
from perfboard.compiler.runtime.weights import PackedWeight

LaunchFunction = Callable[[Sequence[torch.Tensor], Sizes], Any]


class StepwiseRunner:
    """Runs a plan from Python, by calling one of `launches` for each dispatch.

    A call keeps its tensors in a list, with a slot for each buffer of the plan.
    """

    def __init__(self, compilation: Compilation, launches: Sequence[LaunchFunction]) -> None:
        plan, self._compilation = compilation.plan, compilation
        slots = {buffer: slot for slot, buffer in enumerate(plan.buffers)}
        self._outputs = slice(len(plan.inputs), len(plan.inputs) + len(plan.outputs))
        self._has_temporaries = bool(plan.temporaries)
        weights = map(PackedWeight, plan.packing)
        self._weights = [(weight, [slots[buffer] for buffer in weight.sources]) for weight in weights]
        self._checks = plan.checks

        # What torch returns lives until the last dispatch that reads it.
        spent: list[list[int]] = [[] for _ in plan.kernels]
        for buffer, (_, last) in lifetimes(plan).items():
            if buffer not in compilation.arena.offsets:
                spent[last].append(slots[buffer])
        self._steps = [
            (
                launch,
                [slots[buffer] for buffer in kernel.buffers],
                [slots[buffer] for buffer in kernel.written] if isinstance(kernel, ExternCall) else [],
                freed,
            )
            for kernel, launch, freed in zip(plan.kernels, launches, spent, strict=True)
        ]
        self._memory: _CallMemory | None = None

    def bind_sizes(self, sizes: Sizes, wrap: WrapLaunch | None = None) -> Run:
        """Returns the function that runs the plan, for these values of its symbols and with its launches wrapped."""
        if wrap:
            launches = [wrap(number, launch) for number, (launch, *_) in enumerate(self._steps)]
            return StepwiseRunner(self._compilation, launches).bind_sizes(sizes)
        return functools.partial(self, sizes=sizes) if sizes else self

    def __call__(self, inputs: Sequence[torch.Tensor], sizes: Sizes = NO_SIZES) -> list[torch.Tensor]:
        memory = self._memory
        if memory is None or (sizes and memory.sizes != sizes):
            memory = self._memory = _CallMemory(self._compilation, sizes)
        tensors: list[Any] = [*inputs, *[allocate() for allocate in memory.outputs]]
        if self._has_temporaries:
            tensors += (temporaries := memory.borrow())
        for weight, sources in self._weights:
            tensors.append(weight.current([tensors[slot] for slot in sources]))
        if self._checks:
            tensors.append(torch.zeros(len(self._checks), dtype=torch.int32, device="cpu"))

        for launch, used, returned, spent in self._steps:
            results = launch([tensors[slot] for slot in used], sizes)
            if returned:
                for slot, result in zip(returned, results, strict=True):
                    tensors[slot] = result
            for slot in spent:
                tensors[slot] = None

        if self._has_temporaries:
            memory.release(temporaries)
        if self._checks and any(failed := tensors[-1].tolist()):
            raise self._checks[failed.index(1)].error()
        return tensors[self._outputs]


class _CallMemory:
    """Allocates outputs and temporaries for one set of sizes.

    The temporaries are views of one arena, which serves one call at a time and is kept for the next.
    """

    def __init__(self, compilation: Compilation, sizes: Sizes) -> None:
        plan, arena = compilation.plan, compilation.arena
        self.sizes = dict(sizes)
        returned = plan.returned
        self.outputs: list[Callable[[], torch.Tensor | None]] = [
            type(None) if buffer in returned else allocator(specialize(buffer, sizes)) for buffer in plan.outputs
        ]
        size = evaluate(arena.bytes, sizes)
        self._allocate = allocator(Buffer("arena", TensorType(DType.u8, (size,)), Layout((1,))))
        self._places = [
            (specialize(buffer, sizes), evaluate(arena.offsets[buffer], sizes)) if buffer in arena.offsets else None
            for buffer in plan.temporaries
        ]
        self._keeps = size <= MAX_KEPT
        self._idle: list[list[torch.Tensor | None]] = []

    def borrow(self) -> list[torch.Tensor | None]:
        """Returns a tensor for each temporary, or None for one that torch will return. No other call is using them."""
        try:
            return self._idle.pop()
        except IndexError:
            with torch.inference_mode(False):
                arena = self._allocate()
                return [place and _view(arena, *place) for place in self._places]

    def release(self, temporaries: list[torch.Tensor | None]) -> None:
        if self._keeps and not self._idle:
            self._idle.append(temporaries)


def _view(arena: torch.Tensor, buffer: Buffer, offset: int) -> torch.Tensor:
    dtype, shape, strides = buffer.type.dtype, static_shape(buffer.type.shape), static_shape(buffer.layout.strides)
    return arena.view(dtype.value).as_strided(shape, strides, offset // dtype.size)
