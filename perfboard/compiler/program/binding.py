"""Calls a variant: gathers its tensors, runs its code, and then repeats the function's side effects.

A variant is the code that was compiled for some class of calls. A call's signature is the shapes, strides, types and
alignments of its tensors, and the values of its other arguments.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.frontend.source import Trace, tensors_of
from perfboard.compiler.index.sizes import Sizes
from perfboard.compiler.pipeline.explain import outline
from perfboard.compiler.program.derivatives import with_failing_gradients
from perfboard.compiler.program.guards import holds_its_data, matcher, memory_of, torch_settings
from perfboard.compiler.program.variant import Variant
from perfboard.compiler.runtime.dispatch_frames import DispatchFrames, register
from perfboard.compiler.runtime.gpu import GpuRunner
from perfboard.compiler.runtime.native import NativeRunner, Run
from perfboard.compiler.runtime.stepwise import StepwiseRunner
from perfboard.compiler.torch_internals import base_of


class Binding:
    """Holds a variant that is set up for one signature.

    `run` takes the call's arguments and returns the flat results. It is put together from wrappers, so that a call pays
    only for the steps that its function needs.
    """

    def __init__(self, variant: Variant, sizes: Sizes, arguments: Sequence[Any]) -> None:
        self.variant = variant
        self.matches = matcher(arguments)
        self.settings = torch_settings()
        self.is_single = variant.trace.structure.is_leaf()
        self.guards, self.captured = variant.trace.guards, variant.trace.captured
        self._sizes = sizes
        self._positions = [k for k, x in enumerate(arguments) if isinstance(x, torch.Tensor)]
        self._only_tensors = len(self._positions) == len(arguments)
        tensors = [*tensors_of(arguments), *variant.trace.captured]
        self._type_without_data = next((type(x).__name__ for x in tensors if not holds_its_data(x)), None)
        # The positions of CPU tensors of rank 0 in a call on a GPU. Each call moves them there.
        self._cpu_scalars = [k for k, x in enumerate(tensors) if x.device != variant.device]
        if variant.device.type != "meta" and set(self._cpu_scalars) & set(variant.trace.written):
            raise UnsupportedError(f"code on {variant.device} cannot change a tensor on the CPU in place")
        self._frames: DispatchFrames | None = None
        register(self)

    @contextlib.contextmanager
    def using_frames(self, frames: DispatchFrames) -> Iterator[None]:
        """Sets the ordinary `run` aside inside the block, so that the next call builds one that uses `frames`.

        An ordinary call therefore never has to ask whether it is being profiled.
        """
        state, cached = vars(self), ("run", "run_tracked", "_code")
        ordinary = {name: state.pop(name) for name in (*cached, "_frames") if name in state}
        self._frames = frames
        try:
            yield
        finally:
            for name in cached:
                state.pop(name, None)
            state.update(ordinary)

    @cached_property
    def run(self) -> Run:
        return self._wrap(self._code, is_tracked=False)

    @cached_property
    def run_tracked(self) -> Run:
        """Returns the form of `run` for a call that autograd records. Backpropagating through it raises an error."""
        return self._wrap(self._code, is_tracked=True)

    def interpret(self, arguments: Sequence[Any], is_tracked: bool) -> Sequence[torch.Tensor]:
        return self._wrap(self._bind_sizes(self.variant.interpreter), is_tracked)(arguments)

    @cached_property
    def _code(self) -> Run:
        return self._bind_sizes(self.variant.runner)

    def _bind_sizes(self, runner: StepwiseRunner | NativeRunner | GpuRunner) -> Run:
        if self._type_without_data:
            raise UnsupportedError(
                f"inputs must be ordinary dense tensors, but a {self._type_without_data} has no data"
            )
        if (frames := self._frames) is None:
            return runner.bind_sizes(self._sizes)
        dispatches, on_gpu = outline(self.variant.compilation), isinstance(runner, GpuRunner)
        return runner.bind_sizes(self._sizes, lambda number, launch: frames.wrap(dispatches[number], launch, on_gpu))

    def _wrap(self, run: Run, is_tracked: bool) -> Run:
        """Wraps the code, which takes the graph's inputs, in the steps that make it a call of the function."""
        trace = self.variant.trace
        if is_tracked:
            run = functools.partial(_run_tracked, run)
        if trace.written:
            run = functools.partial(_run_and_write_back, run, trace)
        if trace.assignments:
            run = functools.partial(_run_and_assign, run, trace)
        captured, positions, cpu_scalars = trace.captured, self._positions, self._cpu_scalars
        if self._only_tensors and not captured and not cpu_scalars:
            return run

        def gather_and_run(arguments: Sequence[Any]) -> Sequence[torch.Tensor]:
            tensors = [*[arguments[k] for k in positions], *captured]
            for k in cpu_scalars:  # `torch.full` does not wait for the GPU, which a copy would
                x, device = tensors[k], self.variant.device
                tensors[k] = x.to(device) if is_tracked else torch.full((), x.item(), dtype=x.dtype, device=device)
            return run(tensors)

        return gather_and_run


def _run_tracked(run: Run, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    return with_failing_gradients(run(tensors), tensors)


def _run_and_assign(run: Run, trace: Trace, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """Runs the code, and stores in Python's state what the function would have stored."""
    outputs, count = run(tensors), trace.structure.num_leaves
    assigned = iter(outputs[count:])
    for assignment in trace.assignments:
        assignment.place.write(assignment.value_with(assigned))
    return outputs[:count]


def _run_and_write_back(run: Run, trace: Trace, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """Runs the code, and copies its last outputs into the inputs that the function changes in place."""
    memory = [memory_of(x) for x in tensors]
    for k in trace.written:
        for other, theirs in enumerate(memory):
            if other != k and max(theirs.start, memory[k].start) < min(theirs.stop, memory[k].stop):
                names = [trace.graph.inputs[position].value.name for position in (k, other)]
                raise UnsupportedError(f"{names[0]} is changed in place, so it cannot share memory with {names[1]}")
    outputs = run(tensors)
    for k, value in zip(trace.written, outputs[-len(trace.written) :], strict=True):
        # Eager torch changes a parameter in place only with gradients off, as an optimizer does.
        with torch.set_grad_enabled(value.requires_grad and not _is_parameter(tensors[k])):
            tensors[k].copy_(value)
    return outputs[: -len(trace.written)]


def _is_parameter(x: torch.Tensor) -> bool:
    """Tells whether a tensor is a leaf that requires a gradient, or a view of one."""
    return any(y is not None and y.is_leaf and y.requires_grad for y in (x, base_of(x)))
