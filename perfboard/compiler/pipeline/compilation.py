"""Takes a graph through every stage for one target: simplification, data tiling, fusion and a back end."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

from perfboard.compiler.cpu.code import CpuCode, ProgramCache
from perfboard.compiler.gc_pause import collector_paused
from perfboard.compiler.gpu.code import GpuCode
from perfboard.compiler.gpu.toolchain import Toolchain
from perfboard.compiler.graph.data_tiling import tile_data
from perfboard.compiler.graph.graph import Graph, Value
from perfboard.compiler.graph.reduce_ops import Contraction
from perfboard.compiler.graph.simplify import PASSES, prune
from perfboard.compiler.kernel.code import Code, Widths
from perfboard.compiler.kernel.fusion.fuse import fuse
from perfboard.compiler.kernel.lanes import standalone_nests
from perfboard.compiler.kernel.nest import Kernel, Nest
from perfboard.compiler.kernel.plan import Arena, ExternCall, Plan, plan_arena
from perfboard.compiler.kernel.vector_analysis import Access, analyse
from perfboard.compiler.options import Options
from perfboard.compiler.pipeline.extern_calls import ExternCallCode, call_library
from perfboard.compiler.targets import CpuTarget, Target
from perfboard.results.programs.decisions import Decision

COMPILING_THREADS = 3


@dataclass(frozen=True)
class Dispatch:
    """Holds one launch of a call, which is a generated kernel or an operator that torch runs, with its code."""

    kernel: Kernel | ExternCall
    code: Code
    target: Target

    @cached_property
    def nests(self) -> list[Nest]:
        parts = self.kernel.parts if isinstance(self.kernel, Kernel) else ()
        return [nest for part in parts for nest in standalone_nests(part)]

    @cached_property
    def accesses(self) -> list[list[Access]]:
        """Returns the loads and stores of each nest, with their vector factors."""
        return [analyse(nest, self.target.vector_bytes) for nest in self.nests]

    @cached_property
    def widths(self) -> Widths:
        return self.code.widths()


@dataclass(frozen=True)
class Compilation:
    """Holds what each stage made of one graph. Machine code is generated later, when something first needs it."""

    target: Target
    graphs: Mapping[str, Graph]  # as given, then after each pass
    plan: Plan
    dispatches: tuple[Dispatch, ...]
    decisions: tuple[Decision, ...]
    options: Options

    @property
    def graph(self) -> Graph:
        """Returns the graph after the last pass."""
        return list(self.graphs.values())[-1]

    @property
    def accesses(self) -> list[Access]:
        return [access for dispatch in self.dispatches for accesses in dispatch.accesses for access in accesses]

    @cached_property
    def arena(self) -> Arena:
        return plan_arena(self.plan)

    @collector_paused()
    def prepare(self) -> None:
        """Compiles every kernel. For a CPU this uses threads, so that LLVM works on one kernel while Python writes the
        next.
        """
        codes = [dispatch.code for dispatch in self.dispatches]
        if len(codes) > 2 and isinstance(self.target, CpuTarget):
            with ThreadPoolExecutor(COMPILING_THREADS) as pool:
                list(pool.map(lambda code: code.prepare(), codes))
        for code in codes:
            code.prepare()


@collector_paused()
def compile_graph(graph: Graph, target: Target, options: Options) -> Compilation:
    """Runs the graph passes and fusion, and hands each kernel to the target's back end."""
    graphs = {"input": graph}
    decisions: list[Decision] = []
    packed: set[Value] = set()  # the constants that are packed only once
    for run_pass in PASSES if options.simplify else (prune,):
        graph = graphs[run_pass.__name__] = run_pass(graph, decisions)
    if any(isinstance(node.op, Contraction) for node in graph.nodes):
        if options.library_calls:
            graph = graphs[call_library.__name__] = call_library(graph, target, decisions)
        if isinstance(target, CpuTarget) and options.fuse:
            graph, packed = tile_data(graph, target, decisions)
            graph = graphs[tile_data.__name__] = prune(graph, decisions)
    plan = fuse(graph, target, options, packed, decisions)
    program_cache = ProgramCache(options)
    toolchain = Toolchain(options.cache)

    def make_dispatch(kernel: Kernel | ExternCall) -> Dispatch:
        if isinstance(kernel, ExternCall):
            return Dispatch(kernel, ExternCallCode(kernel), target)
        if isinstance(target, CpuTarget):
            return Dispatch(kernel, CpuCode(kernel, target, decisions, program_cache), target)
        return Dispatch(kernel, GpuCode(kernel, target, decisions, toolchain), target)

    dispatches = tuple(map(make_dispatch, plan.kernels))
    return Compilation(target, graphs, plan, dispatches, tuple(decisions), options)
