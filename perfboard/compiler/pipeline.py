"""Takes a graph with fixed shapes through every stage, for one target."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from perfboard.compiler.backend import Code, Widths
from perfboard.compiler.cpu.code import CpuCode
from perfboard.compiler.decisions import Decision
from perfboard.compiler.gpu.code import GpuCode
from perfboard.compiler.graph.graph import Graph
from perfboard.compiler.graph.simplify import PASSES, prune
from perfboard.compiler.kernel.fuse import Plan, fuse
from perfboard.compiler.kernel.nest import Kernel
from perfboard.compiler.kernel.vector import Access, analyse
from perfboard.compiler.options import Options
from perfboard.compiler.targets import CpuTarget, Target


@dataclass(frozen=True)
class Dispatch:
    kernel: Kernel
    code: Code
    target: Target

    @cached_property
    def accesses(self) -> list[list[Access]]:
        """By nest."""
        return [analyse(nest, self.target.vector_bytes) for nest in self.kernel.nests]

    @cached_property
    def widths(self) -> Widths:
        return self.code.widths()


@dataclass(frozen=True)
class Compilation:
    target: Target
    graphs: Mapping[str, Graph]  # as given, then after each pass
    plan: Plan
    dispatches: tuple[Dispatch, ...]
    decisions: tuple[Decision, ...]

    @property
    def graph(self) -> Graph:
        return list(self.graphs.values())[-1]

    @property
    def accesses(self) -> list[Access]:
        return [access for dispatch in self.dispatches for accesses in dispatch.accesses for access in accesses]


def compile_graph(graph: Graph, target: Target, options: Options) -> Compilation:
    graphs, decisions = {"input": graph}, list[Decision]()
    for run in PASSES if options.simplify else (prune,):
        graph = graphs[run.__name__] = run(graph, decisions)
    plan = fuse(graph, options, decisions)
    dispatches = []
    for kernel in plan.kernels:
        code = (
            CpuCode(kernel, target, decisions) if isinstance(target, CpuTarget) else GpuCode(kernel, target, decisions)
        )
        dispatches.append(Dispatch(kernel, code, target))
    return Compilation(target, graphs, plan, tuple(dispatches), tuple(decisions))
