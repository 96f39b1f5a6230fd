"""Runs a plan, the list of a program's buffers and kernels, on a GPU in the current stream of its device.

Each call takes all its memory anew from torch's allocator, which knows about streams and about a user's graph captures.
So calls share nothing, and the results belong to the caller.

A call keeps its tensors in a list, with a slot for each buffer of the plan. The last slot is the scratch tensor, which
holds the temporaries that kernels pass to each other, followed by the private workspaces of one kernel at a time.
"""

from __future__ import annotations

import functools
import itertools
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from perfboard.compiler.gpu.code import GpuCode
from perfboard.compiler.gpu.launch import ArgumentSlot, KernelLaunch, LaunchSizes
from perfboard.compiler.graph.ops import static_shape
from perfboard.compiler.graph.symbols import specialize
from perfboard.compiler.index.sizes import Sizes, evaluate, round_up
from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.kernel.code import Code
from perfboard.compiler.kernel.plan import Arena, ExternCall, Plan, RuntimeCheck, lifetimes
from perfboard.compiler.options import Options
from perfboard.compiler.runtime.cuda_graphs import CudaGraph, DriverError
from perfboard.compiler.runtime.dispatch_frames import WrapLaunch
from perfboard.compiler.torch_internals import assert_on_device, cuda_calls

MIN_GRAPH_LAUNCHES = 4  # fewer are started as quickly one by one
# Building a CUDA graph costs as much as many launches, so the first calls go without. They also make the CUDA context
# current in the thread, as building needs.
CALLS_BEFORE_A_GRAPH = 2
WORKSPACE_ALIGNMENT = 256

Step = Callable[[list[Any], int], None]  # takes a call's tensors, by slot, and its stream


class GpuRunner:
    """Loads a plan's kernels onto a GPU and launches them."""

    def __init__(self, plan: Plan, arena: Arena, codes: Sequence[Code], device: torch.device, options: Options) -> None:
        self._plan, self._arena, self._codes, self._options = plan, arena, codes, options
        self._device = torch.cuda.current_device() if device.index is None else device.index
        self._slots = {buffer: slot for slot, buffer in enumerate(plan.buffers)}
        with torch.cuda.device(self._device):
            for code in codes:
                if isinstance(code, GpuCode):
                    code.load(self._device)

    def bind_sizes(
        self, sizes: Sizes, wrap: WrapLaunch | None = None
    ) -> Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]:
        """Returns the function that runs the plan, for these values of its symbols.

        With `wrap`, each dispatch is launched by itself, and so without a CUDA graph.
        """
        plan, device, returned = self._plan, self._device, self._plan.returned
        with torch.cuda.device(device):
            steps, scratch_bytes = self._steps(sizes, wrap)
        current_device, current_stream, empty = cuda_calls()
        outputs = slice(len(plan.inputs), len(plan.inputs) + len(plan.outputs))
        # An output that a call of torch returns needs no allocation, and `type(None)()` is None.
        allocations = [type(None) if b in returned else _allocator(specialize(b, sizes)) for b in plan.outputs]
        vacant, checks = [None] * len(plan.temporaries), plan.checks

        def run_here(inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            tensors: list[Any] = [*inputs, *[allocate() for allocate in allocations], *vacant]
            if checks:
                tensors.append(status := empty((len(checks),), (1,), torch.int32).zero_())
            if scratch_bytes:
                tensors.append(empty((scratch_bytes,), (1,), torch.uint8))
            stream = current_stream(device)
            for step in steps:
                step(tensors, stream)
            if checks:
                _raise_failed_checks(status, checks)
            return tensors[outputs]

        def run(inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            if current_device() == device:
                return run_here(inputs)
            with torch.cuda.device(device):
                return run_here(inputs)

        return run

    def _steps(self, sizes: Sizes, wrap: WrapLaunch | None) -> tuple[list[Step], int]:
        """Returns the steps of a call, and the size of its scratch tensor in bytes."""
        plan, scratch = self._plan, len(self._slots)
        places = {buffer: (slot, 0) for buffer, slot in self._slots.items()}
        places |= {buffer: (scratch, evaluate(offset, sizes)) for buffer, offset in self._arena.offsets.items()}
        arena_bytes = scratch_bytes = _align(evaluate(self._arena.bytes, sizes) or bool(self._arena.offsets))
        last_uses = {b: last for b, (_, last) in lifetimes(plan).items() if b not in self._arena.offsets}
        steps: list[Step] = []
        for numbers in [[number] for number in range(len(self._codes))] if wrap else self._groups():
            launches, first_step = [], len(steps)
            for number in numbers:
                kernel, code = plan.kernels[number], self._codes[number]
                if isinstance(kernel, ExternCall):
                    steps.append(functools.partial(_run_extern_call, kernel, code, places, scratch, sizes))
                    continue
                assert isinstance(code, GpuCode)
                source = code.tuned(self._device, sizes) if self._options.autotune else code.source
                loaded, extents = code.load(self._device, source), LaunchSizes.of(source, sizes)
                room = (_align(count * dtype.itemsize) for dtype, count in extents.workspaces)
                *starts, end = itertools.accumulate(room, initial=arena_bytes)
                scratch_bytes = max(scratch_bytes, end)
                own = [places[buffer] for buffer in kernel.buffers] + [(scratch, start) for start in starts]
                if extents.programs:
                    launches.append((loaded, extents, own))
            if launches:
                steps.append(_KernelChain(launches, self._options.cuda_graphs and not torch.version.hip))
            if wrap:
                steps[first_step:] = [wrap(numbers[0], step) for step in steps[first_step:]]
            if spent := [self._slots[buffer] for buffer, last in last_uses.items() if last in numbers]:
                steps.append(functools.partial(_release, spent))
        return steps, scratch_bytes

    def _groups(self) -> list[list[int]]:
        """Groups the dispatches' numbers into runs of generated kernels, and single calls of torch.

        A tensor that torch returned is freed after the group that reads it last.
        """
        groups: list[list[int]] = []
        for is_generated, run in itertools.groupby(enumerate(self._codes), lambda item: isinstance(item[1], GpuCode)):
            numbers = [number for number, _ in run]
            groups += [numbers] if is_generated else [[number] for number in numbers]
        return groups


class _KernelChain:
    """Launches consecutive generated kernels, as one CUDA graph where that is quicker.

    Each thread has its own graph for each stream that it uses.
    """

    def __init__(self, launches: Sequence[tuple[Any, LaunchSizes, list[ArgumentSlot]]], uses_graphs: bool) -> None:
        self._slots = sorted({slot for _, _, places in launches for slot, _ in places})
        which = {slot: number for number, slot in enumerate(self._slots)}
        self._launches = [
            KernelLaunch(loaded, extents, [(which[slot], offset) for slot, offset in places])
            for loaded, extents, places in launches
        ]
        self._uses_graphs = uses_graphs and len(launches) >= MIN_GRAPH_LAUNCHES
        self._thread = threading.local()

    def __call__(self, tensors: list[Any], stream: int) -> None:
        addresses = [tensors[slot].data_ptr() for slot in self._slots]
        # A graph cannot be launched into the user's capture, which turns these launches into a graph anyway.
        if self._uses_graphs and not torch.cuda.is_current_stream_capturing():
            known: dict[Any, Any] = vars(self._thread)  # for each stream, its graph or the number of calls so far
            if isinstance(graph := known.get(stream, 0), int) and graph < CALLS_BEFORE_A_GRAPH:
                known[stream] = graph + 1
            elif self._try_graph(known, addresses, stream):
                return
        for launch in self._launches:
            launch(addresses, stream)

    def _try_graph(self, known: dict[Any, Any], addresses: list[int], stream: int) -> bool:
        """Launches the stream's graph, building it if needed.

        If the driver refuses, turns graphs off and returns False.
        """
        try:
            if isinstance(known[stream], int):
                known[stream] = CudaGraph(self._launches, addresses)
            known[stream](addresses, stream)
        except DriverError as error:
            self._uses_graphs = False
            warnings.warn(f"kernels are launched one by one, without a CUDA graph: {error}", stacklevel=1)
            return False
        return True


def _allocator(buffer: Buffer) -> Callable[[], torch.Tensor]:
    shape, strides = static_shape(buffer.type.shape), static_shape(buffer.layout.strides)
    return functools.partial(cuda_calls().empty_strided, shape, strides, buffer.type.dtype.value)


def _align(size: int) -> int:
    return round_up(size, WORKSPACE_ALIGNMENT)


def _run_extern_call(
    call: ExternCall,
    code: Any,
    places: Mapping[Buffer, ArgumentSlot],
    scratch: int,
    sizes: Sizes,
    tensors: list[Any],
    _: int,
) -> None:
    """Runs one dispatch in eager torch, and puts the tensors that it returns into their slots."""
    operands = []
    for buffer in call.buffers:
        slot, offset = places[buffer]
        operands.append(tensors[slot][offset:].view(buffer.type.dtype.value) if slot == scratch else tensors[slot])
    for buffer, result in zip(call.written, code.launch(operands, sizes), strict=True):
        tensors[places[buffer][0]] = result


def _release(slots: list[int], tensors: list[Any], _: int) -> None:
    for slot in slots:
        tensors[slot] = None


def _raise_failed_checks(status: torch.Tensor, checks: Sequence[RuntimeCheck]) -> None:
    """Raises the error of the first run-time check whose flag a kernel has set.

    Reading the flags waits for the GPU. A capture cannot wait, so there the GPU itself asserts, as in torch's own
    kernels.
    """
    if torch.cuda.is_current_stream_capturing():
        assert_on_device(status.amax() == 0, checks[0].message if len(checks) == 1 else "a value is out of range")
    elif any(failed := status.tolist()):
        raise checks[failed.index(1)].error()
