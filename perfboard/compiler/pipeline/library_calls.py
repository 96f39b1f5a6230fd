"""The fixed rule by which a contraction is handed to torch."""

import dataclasses

from perfboard.compiler.graph.graph import Graph, Node
from perfboard.compiler.graph.reduce_ops import Matmul
from perfboard.compiler.graph.types import DType
from perfboard.compiler.targets import CpuTarget, Target
from perfboard.results.programs.decisions import Decision, DecisionKind

LEAST_CPU_SIDE = 2048


def call_library(graph: Graph, target: Target, decisions: list[Decision]) -> Graph:
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, Matmul) and not node.schedule and (reason := _why_torch_runs_it(node, target)):
            decisions.append(DecisionKind.LIBRARY_CALL.decision(reason, op=node.op.label, value=node.result.name))
            node = dataclasses.replace(node, op=dataclasses.replace(node.op, library=True))
        nodes.append(node)
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _why_torch_runs_it(matmul: Node, target: Target) -> str | None:
    """Once all three sides are large, fusing gains nothing, and torch's routine is tuned for each model of CPU.

    Not so with AVX-512, where it reaches half the speed of a generated kernel on AMD's CPUs.
    """
    left, right = (operand.type for operand in matmul.operands)
    is_large = bool(left.numel) and all(side >= LEAST_CPU_SIDE for side in (*left.shape[-2:], right.shape[-1]))
    if isinstance(target, CpuTarget) and target.vector_bytes < 64 and left.dtype is DType.f32 and is_large:
        return f"torch's own is as fast where m, n and k are all {LEAST_CPU_SIDE} or more"
    return None
