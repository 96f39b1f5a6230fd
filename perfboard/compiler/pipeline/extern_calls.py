"""Handles the dispatches that torch runs: decides which matmuls go to its library, and makes each call of torch."""

import dataclasses
from collections.abc import Sequence
from typing import cast

import torch

from perfboard.compiler.errors import GraphError
from perfboard.compiler.graph.call_ops import TorchCall, copy_with_strides
from perfboard.compiler.graph.graph import Graph, Node
from perfboard.compiler.graph.ops import static_shape
from perfboard.compiler.graph.reduce_ops import Matmul
from perfboard.compiler.graph.symbols import specialize
from perfboard.compiler.graph.types import ALIGNMENT, DType
from perfboard.compiler.index.sizes import NO_SIZES, Sizes, static
from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.kernel.code import Widths
from perfboard.compiler.kernel.plan import ExternCall
from perfboard.compiler.targets import CpuTarget, Target
from perfboard.compiler.torch_internals import disable_autocast
from perfboard.results.programs.decisions import Decision, DecisionKind

MIN_LIBRARY_SIDE = 2048  # a matmul is large if m, n and k are all at least this


def call_library(graph: Graph, target: Target, decisions: list[Decision]) -> Graph:
    """Marks the matmuls that torch should run. Stored listings are named after this function, so its name must stay."""
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, Matmul) and not node.schedule and (reason := _reason_for_library(node, target)):
            decisions.append(DecisionKind.LIBRARY_CALL.decision(reason, op=node.op.label, value=node.result.name))
            node = dataclasses.replace(node, op=dataclasses.replace(node.op, library=True))
        nodes.append(node)
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _reason_for_library(matmul: Node, target: Target) -> str | None:
    """Returns why torch should run a matmul, or None if a kernel should be generated.

    Once all three sides are large, fusing gains nothing, and torch's routine is tuned for each model of CPU.
    """
    left, right = (operand.type for operand in matmul.operands)
    is_large = bool(left.numel) and all(side >= MIN_LIBRARY_SIDE for side in (*left.shape[-2:], right.shape[-1]))
    if isinstance(target, CpuTarget) and target.has_fast_library_matmul and left.dtype is DType.f32 and is_large:
        return f"torch's own is as fast where m, n and k are all {MIN_LIBRARY_SIDE} or more"
    return None


class ExternCallCode:
    """Runs a library call or a fallback in torch, behind the same interface as a generated kernel's code."""

    def __init__(self, call: ExternCall) -> None:
        self._call = call
        self._slots = [call.buffers.index(view.buffer) for view in call.operands]  # among the tensors of a launch

    def prepare(self) -> None:
        """Does nothing, since torch's code is compiled already."""

    def launch(self, tensors: Sequence[torch.Tensor], sizes: Sizes = NO_SIZES) -> list[torch.Tensor]:
        """Calls torch on views of the call's buffers, and returns the results that the program uses."""
        call = specialize(self._call, sizes)
        operands = [
            x.detach().as_strided(
                static_shape(view.shape), static_shape(view.strides), x.storage_offset() + static(view.offset)
            )
            for view, x in zip(call.operands, (tensors[slot] for slot in self._slots), strict=True)
        ]
        # The trace has made autocast's casts explicit.
        with disable_autocast():
            returned = call.op.evaluate(*operands)
        results = cast(list[torch.Tensor], returned) if isinstance(call.op, TorchCall) else [returned]
        if missing := [position for position, _ in call.results if position >= len(results)]:
            raise GraphError(f"{call.name} has {len(results)} results, and so none at position {missing[0]}")
        taken = {x.untyped_storage().data_ptr() for x in operands}
        return [_conform_result(results[position], buffer, taken) for position, buffer in call.results]

    interpret = launch

    def listings(self) -> dict[str, str]:
        return {}

    def widths(self) -> Widths:
        return Widths([], [])

    def usage(self) -> None:
        """Returns None, since torch's code is not read."""


def _conform_result(result: torch.Tensor, buffer: Buffer, taken: set[int]) -> torch.Tensor:
    """Returns a result in the layout that the kernels were compiled for, and in memory of its own.

    It is copied if need be. `taken` has the addresses of the storages that are in use, and gains this result's.
    """
    shape, strides = static_shape(buffer.type.shape), static_shape(buffer.layout.strides)
    if (tuple(result.shape), result.dtype) != (shape, buffer.type.dtype.value):
        raise GraphError(f"torch returned {result.dtype} {list(result.shape)} where the graph declares {buffer.type}")
    memory = result.untyped_storage().data_ptr()
    if result.stride() != strides or result.data_ptr() % ALIGNMENT or memory in taken or result.is_neg():
        return copy_with_strides(result, strides)
    taken.add(memory)
    return result
