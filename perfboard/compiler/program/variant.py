"""Defines a variant, which is the code for one class of calls, and the test of which calls it can serve.

A trace is the graph that running the function gave, with guards that say for which calls it is valid. The captured
tensors are those that the function reads without being passed them, such as weights.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from perfboard.compiler.errors import CompileError, TargetUnavailableError
from perfboard.compiler.frontend.python_state.places import any_guard_fails, merge_guards
from perfboard.compiler.frontend.source import Trace, tensors_of
from perfboard.compiler.frontend.symbolic.declarations import fits
from perfboard.compiler.graph.symbols import symbols_in
from perfboard.compiler.index.sizes import Sizes, Symbol, Symbolic, evaluate
from perfboard.compiler.pipeline.compilation import Compilation
from perfboard.compiler.program.guards import Matcher, signature
from perfboard.compiler.runtime.gpu import GpuRunner
from perfboard.compiler.runtime.native import NativeRunner, is_native
from perfboard.compiler.runtime.stepwise import StepwiseRunner
from perfboard.compiler.targets import CpuTarget, gpu_of


class SymbolicDomain:
    """Decides which calls a graph with symbolic sizes can serve.

    Several traces, made under different guards, may have given the same graph. A call is in the domain if it passes the
    guards of any of them and fits the graph's inputs.
    """

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._binders = [trace.bind] if trace.bind else []

    def merge(self, trace: Trace) -> bool:
        """Adds the calls of another trace if it gave the same graph, and tells whether it did."""
        if trace.bind is None or not trace.has_same_ports(self._trace):
            return False
        ours, theirs = self._trace.graph, trace.graph
        if ours != theirs or repr(ours) != repr(theirs):  # only the text tells 0.0 from -0.0
            return False
        self._trace.guards[:] = merge_guards(self._trace.guards, trace.guards)  # another branch may read other state
        self._binders.append(trace.bind)
        return True

    def sizes(self, arguments: Sequence[Any]) -> Sizes | None:
        """Returns the symbols' values for a call, or None for one outside the domain, as with an empty tensor."""
        sizes = next((found for bind in self._binders if (found := bind(arguments)) is not None), None)
        if sizes is None or any(evaluate(size, sizes) < 1 for size in self._extents):
            return None
        if any(sizes[s] % s.multiple or (s.least is not None and sizes[s] < s.least) for s in self._symbols):
            return None
        given = zip(self._trace.graph.inputs, tensors_of(arguments), strict=False)
        return {s: sizes[s] for s in self._symbols} if all(fits(port, x, sizes) for port, x in given) else None

    @cached_property
    def _symbols(self) -> list[Symbol]:
        return symbols_in(self._trace.graph)

    @cached_property
    def _extents(self) -> set[Symbolic]:
        graph = self._trace.graph
        values = [*(port.value for port in graph.inputs), *(node.result for node in graph.nodes)]
        return {size for value in values for size in value.type.shape if isinstance(size, Symbolic)}


@dataclass(frozen=True, eq=False)
class Variant:
    """Holds a trace with its compiled code, and makes the runner for that code on first use.

    `captured_key` is the signature that the captured tensors had when it was compiled, and `captured_matcher` is the
    quick test for it.
    """

    trace: Trace
    domain: SymbolicDomain
    compilation: Compilation
    device: torch.device
    captured_key: Hashable
    captured_matcher: Matcher

    def is_stale(self) -> bool:
        """Tells whether Python's state or a captured tensor has changed in a way that the code depends on."""
        return any_guard_fails(self.trace.guards) or self.captured_changed()

    def captured_changed(self) -> bool:
        captured = self.trace.captured
        return not self.captured_matcher(captured) and signature(captured) != self.captured_key

    @property
    def why_unavailable(self) -> str | None:
        """Returns the reason why the code cannot run on this machine and device, or None if it can."""
        target, device = self.compilation.target, self.device
        if isinstance(target, CpuTarget):
            if not target.runs_here:
                return f"this machine cannot run code for {target.name}"
            return None if device.type == "cpu" else f"code for {target.name} runs on CPU tensors, not on {device}"
        if device.type != "cuda":
            return f"code for {target.name} runs on CUDA tensors, not on {device}; interpret() checks it on CPU tensors"
        if (found := gpu_of(device)) != target:
            return f"the code is for {target.name}, but {device} is {found.name}"
        return None

    @cached_property
    def runner(self) -> StepwiseRunner | NativeRunner | GpuRunner:
        """Loads the machine code, and returns the runner that suits it."""
        if self.why_unavailable:
            raise TargetUnavailableError(self.why_unavailable)
        compilation = self.compilation
        compilation.prepare()
        codes: list[Any] = [dispatch.code for dispatch in compilation.dispatches]
        if not isinstance(compilation.target, CpuTarget):
            return GpuRunner(compilation.plan, compilation.arena, codes, self.device, compilation.options)
        if is_native(compilation):
            return NativeRunner(compilation)
        return StepwiseRunner(compilation, [code.launch for code in codes])

    @cached_property
    def interpreter(self) -> StepwiseRunner:
        """Returns a runner that executes GPU kernels on CPU tensors, under Triton's interpreter."""
        if isinstance(self.compilation.target, CpuTarget) or self.device.type != "cpu":
            raise CompileError("interpret() is for a GPU target and CPU tensors")
        codes: list[Any] = [dispatch.code for dispatch in self.compilation.dispatches]
        return StepwiseRunner(self.compilation, [code.interpret for code in codes])
