"""Describes an operator that eager torch runs under torch.compile, and counts the bytes that it moves."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

from perfboard.compiler.frontend.lowerings.fallback import is_library_call
from perfboard.compiler.frontend.symbolic.expressions import expression
from perfboard.compiler.frontend.tracing.locations import location_of
from perfboard.compiler.frontend.tracing.tracer import mutates
from perfboard.compiler.index.sizes import TYPICAL
from perfboard.compiler.pipeline.traffic import distinct_elements
from perfboard.compiler.torch_internals import OpOverload, pytree
from perfboard.results.programs.description import DescribedDispatch, DescribedEagerOp, DescribedNode, DispatchKind
from perfboard.results.programs.locations import SourceLocation, at
from perfboard.results.programs.source_lines import portable

_COPY = torch.ops.aten.copy_.default


class EagerOp(DescribedEagerOp):
    """Describes an operator that runs in eager torch, with the reason. `of` makes one from an FX node."""

    def __str__(self) -> str:
        return f"{self.kind} {self.operator}{at(self.location)}: {self.reason}"

    @property
    def dispatch(self) -> DescribedDispatch:
        """Returns the operator as a dispatch of one op."""
        kind = DispatchKind.LIBRARY if self.kind == "library" else DispatchKind.FALLBACK
        node = DescribedNode(self.operator, location=self.location)
        return DescribedDispatch(self.operator, kind, (node,), location=self.location)

    @classmethod
    def located(cls, name: str, kind: str, reason: str, location: SourceLocation | None, moved: int) -> EagerOp:
        """Describes an operator that moves `moved` bytes. Its location is stored without this machine's paths."""
        location = portable(location) if location else None
        return cls(name, kind, reason, location.file_and_line if location else None, moved, location)

    @classmethod
    def of(cls, node: fx.Node, reason: str) -> EagerOp:
        kind = "library" if is_library_call(node.target) else "fallback"
        if node.target is _COPY:
            kind, reason = "copy", "the function changes an input"
        # Some of torch's wrappers take the operator that they run as an argument.
        named = [str(x) for x in (node.target, *node.args) if isinstance(x, OpOverload)]
        moved = traffic(node.target, [x.meta.get("val") for x in node.all_input_nodes], node.meta.get("val"))
        name = named[0] if named else getattr(node.target, "__name__", "")
        return cls.located(name, kind, reason, location_of(node), moved)


def traffic(target: object, operands: list[Any], results: object) -> int:
    """Returns the bytes that an operator moves if it reads each operand once and writes each result once.

    A copy does not read its destination.
    """
    read = {id(x): x for x in tensors_in(operands[1:] if target is _COPY else operands)}
    return sum(map(bytes_of, [*read.values(), *tensors_in(results)]))


def allocated_by(nodes: Iterable[fx.Node]) -> int:
    """Returns the total bytes of these nodes' results. An operator that works in place allocates none."""
    return sum(bytes_of(x) for node in nodes if not mutates(node.target) for x in tensors_in(node.meta.get("val")))


def tensors_in(things: object) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(things) if isinstance(x, torch.Tensor)]


def bytes_of(x: torch.Tensor) -> int:
    """Returns the bytes of a tensor's distinct elements. A sparse or nested tensor counts as if it were dense."""
    shape = [x.numel()] if x.is_nested else x.shape
    strides = x.stride() if x.layout is torch.strided and not x.is_nested else [1] * len(shape)
    return distinct_elements(map(_typical_size, shape), map(_typical_size, strides)) * x.itemsize


def _typical_size(size: Any) -> int:
    """Evaluates a size with each symbol at the value that the compiler's heuristics assume."""
    if isinstance(size, int):
        return size
    formula = expression(size)
    return max(0, int(formula.subs(dict.fromkeys(formula.free_symbols, TYPICAL))))
