"""Finds the variant that serves a call, and compiles one where there is none.

A call's signature is the shapes, strides, types and alignments of its tensors, and the values of its other arguments. A
variant is the code for one signature, or with symbolic sizes for many. A binding is a variant that is set up for one
signature.
"""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from perfboard.compiler.errors import CompileError, StaticSizeError
from perfboard.compiler.frontend.python_state.places import any_guard_fails
from perfboard.compiler.frontend.source import ProgramSource, Trace, tensors_of
from perfboard.compiler.graph.graph import Graph
from perfboard.compiler.options import Options
from perfboard.compiler.pipeline.compilation import Compilation, compile_graph
from perfboard.compiler.program.binding import Binding
from perfboard.compiler.program.guards import matcher, signature, torch_settings
from perfboard.compiler.program.variant import SymbolicDomain, Variant
from perfboard.compiler.targets import Target, resolve_target
from perfboard.results.programs.decisions import Decision, DecisionKind

MAX_VARIANTS = 128
MAX_SIGNATURES = 1024  # a variant with symbolic sizes has a signature for each shape that it is called with


class VariantCache:
    """Holds the variants of one source, and a binding for each signature that it has seen.

    `edit` changes each traced graph before it is compiled. `device` is where the code runs; by default, that is where
    the tensors are.
    """

    def __init__(
        self,
        source: ProgramSource,
        target: str | Target,
        options: Options,
        edit: Callable[[Trace], Graph] = lambda trace: trace.graph,
        device: torch.device | None = None,
    ) -> None:
        self._source = source
        self._target = target
        self._options = options
        self._edit = edit
        self._device = device
        self._bindings: dict[Hashable, Binding] = {}
        self._variants: dict[Variant, Hashable] = {}  # with the settings that each was traced under
        self._latest: Binding | None = None
        self._why_per_shape: str | None = None  # why symbolic sizes failed, after which each shape is compiled alone
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._variants)

    def binding(self, arguments: Sequence[Any]) -> Binding:
        """Returns the binding for a call, and compiles a variant if none serves it.

        It tries the quickest ways first: the last call's binding, one with the same signature, a variant whose symbols
        cover the call, a new symbolic variant, and last a new variant for exactly these sizes.
        """
        binding = self._latest
        if binding is None or not binding.matches(arguments) or binding.settings != torch_settings():
            binding = self._latest = self._bindings.get((signature(arguments), torch_settings()))
        # This is `Variant.is_stale`, written out so that a function without guards or weights pays for no call.
        if (
            binding is None
            or (binding.guards and any_guard_fails(binding.guards))
            or (binding.captured and binding.variant.captured_changed())
        ):
            if binding is not None:
                self._drop(binding.variant)  # it would keep the replaced tensors alive
            self._source.check(arguments)
            binding = (
                self._find_existing(arguments) or self._compile_symbolic(arguments) or self._compile_static(arguments)
            )
            with self._lock:
                if len(self._bindings) >= MAX_SIGNATURES:
                    del self._bindings[next(iter(self._bindings))]
                self._latest = self._bindings[signature(arguments), torch_settings()] = binding
        return binding

    def compile_declared(self) -> Variant:
        """Compiles a variant for the inputs as the source declares them, without a call."""
        trace = self._source.trace(None, self._source.has_symbols)
        return self._compile(trace, SymbolicDomain(trace), None)

    def _candidates(self, arguments: Sequence[Any]) -> list[Variant]:
        """Returns the variants that may serve other calls than the one they were compiled for, and drops stale ones."""
        with self._lock:
            found = [v for v, under in self._variants.items() if v.trace.bind and under == torch_settings()]
        stale = [v for v in found if v.is_stale()]
        for variant in stale:
            self._drop(variant)
        return [v for v in found if v not in stale and v.device == self._device_for(v.trace, arguments)]

    def _find_existing(self, arguments: Sequence[Any]) -> Binding | None:
        for variant in self._candidates(arguments):
            if (sizes := variant.domain.sizes(arguments)) is not None:
                return Binding(variant, sizes, arguments)
        return None

    def _compile_symbolic(self, arguments: Sequence[Any]) -> Binding | None:
        """Traces with symbolic sizes, and reuses a variant with the same graph or compiles one.

        It returns None if this call needs a variant for its own sizes.
        """
        if not self._source.has_symbols or self._why_per_shape or not all(x.numel() for x in tensors_of(arguments)):
            return None
        try:
            trace = self._source.trace(arguments, symbolic=True)
        except CompileError as error:
            return self._fall_back_to_static(arguments, error)
        domain = SymbolicDomain(trace)
        if (sizes := domain.sizes(arguments)) is None:
            return None
        for variant in self._candidates(arguments):
            if variant.domain.merge(trace):
                return Binding(variant, sizes, arguments)
        try:
            return Binding(self._compile(trace, domain, arguments), sizes, arguments)
        except StaticSizeError as error:
            return self._fall_back_to_static(arguments, error)

    def _fall_back_to_static(self, arguments: Sequence[Any], error: CompileError) -> Binding:
        """Compiles for this call's sizes after symbolic ones have failed, and has all later calls do the same."""
        binding = self._compile_static(arguments, str(error))  # this raises again if the symbols were not to blame
        self._why_per_shape = str(error)
        return binding

    def _compile_static(self, arguments: Sequence[Any], reason: str | None = None) -> Binding:
        trace = self._source.trace(arguments, symbolic=False)
        if self._source.has_symbols:
            why = reason or self._why_per_shape or "a tensor is empty, or a size is below what its symbol promises"
            decision = DecisionKind.COMPILE_PER_SHAPE.decision(why)
            trace = dataclasses.replace(trace, decisions=(*trace.decisions, decision))
        return Binding(self._compile(trace, SymbolicDomain(trace), arguments), {}, arguments)

    def _device_for(self, trace: Trace, arguments: Sequence[Any] | None) -> torch.device:
        return self._device or _common_device([*tensors_of(arguments), *trace.captured])

    def _compile(self, trace: Trace, domain: SymbolicDomain, arguments: Sequence[Any] | None) -> Variant:
        device = self._device_for(trace, arguments)
        compilation = compile_traced(
            self._edit(trace), resolve_target(self._target, device), self._options, trace.decisions
        )
        variant = Variant(trace, domain, compilation, device, signature(trace.captured), matcher(trace.captured))
        with self._lock:
            if len(self._variants) >= MAX_VARIANTS:
                self._drop(next(iter(self._variants)))
            self._variants[variant] = torch_settings()
        return variant

    def _drop(self, variant: Variant) -> None:
        with self._lock:
            self._variants.pop(variant, None)
            self._latest = None
            self._bindings = {key: kept for key, kept in self._bindings.items() if kept.variant is not variant}


def compile_traced(graph: Graph, target: Target, options: Options, decisions: Sequence[Decision]) -> Compilation:
    """Compiles a graph, and puts the `decisions` that tracing made before those of the pipeline."""
    compilation = compile_graph(graph, target, options)
    return dataclasses.replace(compilation, decisions=(*decisions, *compilation.decisions))


def _common_device(tensors: Sequence[torch.Tensor]) -> torch.device:
    """Returns the device of the tensors. As in torch, a CPU tensor of rank 0 may be used with those of any device."""
    devices = {x.device for x in tensors if x.dim() or not x.is_cpu}
    if torch.device("meta") in devices:
        return torch.device("meta")
    if len(devices) > 1:
        raise CompileError(f"the tensors are on different devices: {', '.join(sorted(map(str, devices)))}")
    return devices.pop() if devices else torch.device("cpu")
