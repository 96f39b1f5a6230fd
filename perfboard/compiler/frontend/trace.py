"""Traces a torch function, and lowers the trace to a graph."""

from __future__ import annotations

import inspect
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from perfboard.compiler.errors import CompileError, GraphError, UnsupportedError
from perfboard.compiler.frontend.fx_trace import IN_PLACE, fx_trace, mutates
from perfboard.compiler.frontend.lowerings import Call, lowering_of
from perfboard.compiler.frontend.state import Assumption, State
from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.graph import Graph, Value
from perfboard.compiler.graph.types import DType, Layout, TensorType


@dataclass(frozen=True)
class Trace:
    """The graph's inputs are the tensor arguments, then `captured`: parameters, buffers and tensors from closures."""

    graph: Graph
    captured: tuple[torch.Tensor, ...]
    structure: pytree.TreeSpec
    assumptions: tuple[Assumption, ...] = ()


def trace(function: Callable[..., Any], arguments: Sequence[Any]) -> Trace:
    positions = [k for k, argument in enumerate(arguments) if isinstance(argument, torch.Tensor)]
    state, structures = State(function), []

    def flat(*tensors: torch.Tensor) -> list[torch.Tensor]:
        given = dict(zip(positions, tensors, strict=True))
        with state.preserved():
            leaves, structure = pytree.tree_flatten(function(*(given.get(k, a) for k, a in enumerate(arguments))))
        if not leaves or not all(isinstance(leaf, torch.Tensor) for leaf in leaves):
            raise UnsupportedError("the function must return tensors, alone or in tuples, lists and dicts")
        structures.append(structure)
        return list(leaves)

    # Detached, a tensor that is passed twice stays two inputs.
    tensors = [arguments[k].detach() for k in positions]
    module, strides = fx_trace(flat, tensors)
    names = _argument_names(function, len(arguments))
    lowering = _Lowering(module, function)
    graph = lowering.run(dict(zip((names[k] for k in positions), tensors, strict=True)), strides)
    return Trace(graph, tuple(lowering.captured), structures[-1], tuple(state.assumptions))


def _argument_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        return [f"arg{k}" for k in range(count)]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "arg")
    return names[:count] + [f"{rest}{k}" for k in range(count - len(names))]


def _type_of(tensor: torch.Tensor) -> TensorType:
    if not all(isinstance(size, int) for size in tensor.shape):
        raise UnsupportedError("the shape of a result depends on a tensor's values")
    return TensorType(DType.of(tensor.dtype), tuple(tensor.shape))


class _Lowering:
    def __init__(self, module: fx.GraphModule, function: Callable[..., Any]) -> None:
        self.module, self.b = module, Builder()
        self.values: dict[fx.Node, Any] = {}
        self.captured: dict[torch.Tensor, Value] = {}
        owned = (
            [*function.named_parameters(), *function.named_buffers()] if isinstance(function, torch.nn.Module) else []
        )
        self.owned_names = {tensor: re.sub(r"\W|^(?=\d)", "_", name) for name, tensor in owned}

    def run(self, inputs: dict[str, torch.Tensor], strides: Sequence[Sequence[int]]) -> Graph:
        graph = self.module.graph
        graph.eliminate_dead_code()
        for node, (name, tensor) in zip(graph.find_nodes(op="placeholder"), inputs.items(), strict=True):
            self.values[node] = self.input(name, tensor)
        for node in graph.nodes:
            self.b.origin = node.stack_trace or None
            try:
                if node.op == "get_attr":
                    self.values[node] = self.capture(node)
                elif node.op == "call_function":
                    self.values[node] = self.call(node)
                elif node.op == "output":
                    for result, eager in zip(node.args[0], strides, strict=True):
                        self.output(self.values[result], eager)
            except CompileError as error:
                raise error.at(self.b.origin) from None
        return self.b.finish()

    def input(self, name: str, tensor: torch.Tensor) -> Value:
        layout = Layout.of(tensor)
        return self.b.input(self.b.fresh_name(name), tensor.dtype, tensor.shape, layout.strides, layout.offset)

    def output(self, value: Value, strides: Sequence[int]) -> None:
        try:
            self.b.output(value, strides=strides)
        except GraphError:  # a view whose elements overlap: its copy keeps only the order
            self.b.output(value, order=Layout(tuple(strides)).order)

    def capture(self, node: fx.Node) -> Value:
        tensor = operator.attrgetter(str(node.target))(self.module)
        if not isinstance(tensor, torch.Tensor):
            raise UnsupportedError("control flow on a tensor's values is not supported")
        is_literal = all(user.target is torch.ops.aten.lift_fresh_copy.default for user in node.users)
        if is_literal and tensor.numel() == 1:
            return self.b.constant(tensor.item(), tensor.dtype, tensor.shape)
        if tensor not in self.captured:
            self.captured[tensor] = self.input(self.owned_names.get(tensor, f"captured{len(self.captured)}"), tensor)
        return self.captured[tensor]

    def call(self, node: fx.Node) -> Any:
        args: Any
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self.values.__getitem__)
        if node.target is operator.getitem:
            return args[0][args[1]]
        if mutates(node.target):
            raise UnsupportedError(IN_PLACE)
        if (lowering := lowering_of(node.target)) is None:
            raise UnsupportedError(f"{node.target} is not supported")
        examples = pytree.tree_leaves(node.meta["val"])
        if not examples:
            return []
        sources = {
            source.meta["val"].device
            for source in node.all_input_nodes
            if "val" in source.meta and source.op != "get_attr"
        }
        if "device" in kwargs and node.target is torch.ops.aten._to_copy.default and sources - {examples[0].device}:
            raise UnsupportedError("moving a tensor to another device is not supported")
        types = [_type_of(example) for example in examples]
        result = lowering(Call(self.b, tuple(types), Layout(tuple(examples[0].stride())).order), *args, **kwargs)
        if [value.type for value in pytree.tree_leaves(result)] != types:
            raise UnsupportedError(f"{node.target} is not supported with a result of type {types[0]}")
        return result
