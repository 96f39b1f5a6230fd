"""Traces a torch function through FX, on tensors without data, and lowers the trace to a graph."""

from __future__ import annotations

import functools
import inspect
import operator
import os
import re
import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from perfboard.compiler.errors import CompileError, UnsupportedError
from perfboard.compiler.frontend import aten_layout, aten_pointwise  # noqa: F401 (they fill LOWERINGS)
from perfboard.compiler.frontend.lowerings import LOWERINGS, Call
from perfboard.compiler.frontend.packing import STAND_INS
from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.graph import Graph, Value
from perfboard.compiler.graph.types import DType, Layout, TensorType

_NOT_THE_USERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
_IN_PLACE = "the function changes one of its inputs in place, which is not supported"
_lock = threading.RLock()  # FX keeps the state of a trace in globals


@dataclass(frozen=True)
class Trace:
    """The graph's inputs are the tensor arguments, then `captured`: parameters, buffers and tensors from closures."""

    graph: Graph
    captured: tuple[torch.Tensor, ...]
    structure: pytree.TreeSpec


def trace(function: Callable[..., Any], arguments: Sequence[Any]) -> Trace:
    positions = [k for k, argument in enumerate(arguments) if isinstance(argument, torch.Tensor)]
    structures = []

    def flat(*tensors: torch.Tensor) -> list[torch.Tensor]:
        given = dict(zip(positions, tensors, strict=True))
        with _UserCode(), _KeepCapturedTensors():
            leaves, structure = pytree.tree_flatten(function(*(given.get(k, a) for k, a in enumerate(arguments))))
        if not leaves or not all(isinstance(leaf, torch.Tensor) for leaf in leaves):
            raise UnsupportedError("the function must return tensors, alone or in tuples, lists and dicts")
        structures.append(structure)
        return list(leaves)

    # Detached, a tensor that is passed twice stays two inputs.
    tensors = [arguments[k].detach() for k in positions]
    try:
        with _lock, torch.inference_mode(False), torch.no_grad(), fx.traceback.preserve_node_meta():
            module = _fx_trace(flat, tensors)
            if any(_mutates(node.target) for node in module.graph.nodes):
                module = _fx_trace(torch.func.functionalize(fx.Interpreter(module).run), tensors)
    except CompileError as error:
        raise error.at(_user_line(reversed(list(traceback.walk_tb(error.__traceback__))))) from None
    except Exception as error:
        where = _user_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        cause = str(error).strip().split("\n")[0]
        if "_local_scalar_dense" in cause or "DataDependent" in type(error).__name__:
            cause = "it depends on a tensor's values, which are not known when compiling"
        raise CompileError(f"tracing failed: {cause} ({type(error).__name__})", where) from error

    names = _argument_names(function, len(arguments))
    lowering = _Lowering(module, function)
    graph = lowering.run(dict(zip((names[k] for k in positions), tensors, strict=True)))
    return Trace(graph, tuple(lowering.captured), structures[-1])


def _fx_trace(function: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> fx.GraphModule:
    # The wrapper hides the signature, which FX would otherwise try to match.
    return make_fx(lambda *given: function(*given), _decompositions(), "fake", _allow_non_fake_inputs=True)(*tensors)


def _mutates(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable


class _KeepCapturedTensors(TorchDispatchMode):
    """Captured tensors are real, so tracing an in-place op on one would really change it."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        written = kwargs.get("out", args[0]) if _mutates(func) and (args or "out" in kwargs) else None
        if isinstance(written, torch.Tensor) and not isinstance(written, FakeTensor):
            raise UnsupportedError(_IN_PLACE)
        return func(*args, **kwargs)


class _UserCode(TorchFunctionMode):
    """Notes the user's line on each node, and keeps `pack` and `unpack` whole."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        fx.traceback.set_stack_trace([_user_line(traceback.walk_stack(inspect.currentframe())) or ""])
        return STAND_INS.get(func, func)(*args, **(kwargs or {}))


def _user_line(innermost_first: Iterable[tuple[FrameType, int]]) -> str | None:
    places = ((frame.f_code.co_filename, line) for frame, line in innermost_first)
    return next((f"{file}:{line}" for file, line in places if not file.startswith(_NOT_THE_USERS)), None)


@functools.cache
def _decompositions() -> dict[Any, Any]:
    """torch's own rewrites of operators into simpler ones, for the operators that have no lowering."""
    return {op: rewrite for op, rewrite in core_aten_decompositions().items() if _lowering_of(op) is None}


def _lowering_of(target: Any) -> Callable[..., Any] | None:
    if isinstance(target, torch._ops.OpOverload) and target.namespace in ("aten", "perfboard"):
        return LOWERINGS.get(target.overloadpacket.__name__)
    return None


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

    def run(self, inputs: dict[str, torch.Tensor]) -> Graph:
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
                    for result in node.args[0]:
                        self.output(result)
            except CompileError as error:
                raise error.at(self.b.origin) from None
        return self.b.finish()

    def input(self, name: str, tensor: torch.Tensor) -> Value:
        layout = Layout.of(tensor)
        return self.b.input(self.b.fresh_name(name), tensor.dtype, tensor.shape, layout.strides, layout.offset)

    def output(self, node: fx.Node) -> None:
        example = self.attribute(node) if node.op == "get_attr" else node.meta["val"]
        self.b.output(self.values[node], strides=example.stride())

    def attribute(self, node: fx.Node) -> Any:
        return operator.attrgetter(str(node.target))(self.module)

    def capture(self, node: fx.Node) -> Value:
        tensor = self.attribute(node)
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
        if _mutates(node.target):
            raise UnsupportedError(_IN_PLACE)
        if (lowering := _lowering_of(node.target)) is None:
            raise UnsupportedError(f"{node.target} is not supported; the compiler knows pointwise and layout operators")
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
        result = lowering(Call(self.b, types[0], Layout(tuple(examples[0].stride())).order), *args, **kwargs)
        if [value.type for value in pytree.tree_leaves(result)] != types:
            raise UnsupportedError(f"{node.target} is not supported with a result of type {types[0]}")
        return result
