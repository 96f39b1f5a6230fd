"""`compile`, and the program that it returns."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.utils import _pytree as pytree

from perfboard.compiler import explain, metrics
from perfboard.compiler.errors import CompileError, GraphError, TargetUnavailableError, UnsupportedError
from perfboard.compiler.frontend.trace import Trace, trace
from perfboard.compiler.gpu.code import GpuCode
from perfboard.compiler.graph.graph import Graph, Port, output_name
from perfboard.compiler.graph.types import ALIGNMENT, DType, Layout, TensorType
from perfboard.compiler.graph.verify import verify
from perfboard.compiler.options import Options
from perfboard.compiler.pipeline import Compilation, compile_graph
from perfboard.compiler.runtime import Runner
from perfboard.compiler.targets import CpuTarget, Target, gpu_of, resolve_target

Subject = Callable[..., Any] | Graph
OutputOrder = Sequence[int] | Sequence[Sequence[int] | None] | Mapping[str, Sequence[int]]

MAX_VARIANTS = 128
_CPU, _META = torch.device("cpu"), torch.device("meta")
_PLAIN_ARGUMENTS = (bool, int, float, str, type(None), torch.dtype)


def compile(
    function: Subject,
    example_inputs: Sequence[Any] | torch.Tensor | None = None,
    target: str | Target = "host",
    *,
    options: Options | Mapping[str, bool] | None = None,
    output_order: OutputOrder | None = None,
) -> Program:
    """Compiles a torch function, an `nn.Module` or a graph for inputs like the examples, which may be meta tensors.

    Outputs take eager's strides. `output_order` lists an output's dimensions from outermost to innermost instead: one
    list for a single output, or else a list of them with None for the rest, or a dict keyed by `out0`, `out1`, ...
    """
    if not (callable(function) or isinstance(function, Graph)):
        raise CompileError(f"cannot compile a {type(function).__name__}: give a function, an nn.Module or a graph")
    if example_inputs is None and not isinstance(function, Graph):
        raise CompileError("a function needs example inputs")
    examples = (example_inputs,) if isinstance(example_inputs, torch.Tensor) else example_inputs
    return Program(function, examples, target, Options.of(options), output_order)


class Program:
    """Call it like the function. Inputs of a new shape, strides, type or alignment are compiled for when they come.

    `metrics`, `explain` and `listings` describe the code for the example inputs. Results carry no gradient.
    """

    def __init__(
        self,
        subject: Subject,
        examples: Sequence[Any] | None,
        target: str | Target,
        options: Options,
        output_order: OutputOrder | None,
    ) -> None:
        self._subject, self._target, self._options, self._output_order = subject, target, options, output_order
        self._variants: dict[Hashable, _Variant] = {}
        self._lock = threading.Lock()
        self._first = self._compile(None) if examples is None else self._variant(tuple(examples))
        if self._first.obstacle is None and examples is not None:
            self._first.runner  # noqa: B018 (so that the first call is no slower than the rest)

    def __call__(self, *arguments: Any) -> Any:
        variant = self._variant(arguments)
        return variant.run(variant.runner, arguments)

    def interpret(self, *arguments: Any) -> Any:
        """Runs a GPU program on CPU tensors, under Triton's interpreter. It is slow, and meant for checking values."""
        variant = self._variant(arguments)
        return variant.run(variant.interpreter, arguments)

    @property
    def target(self) -> Target:
        return self._first.compilation.target

    @property
    def compilation(self) -> Compilation:
        return self._first.compilation

    @cached_property
    def metrics(self) -> dict[str, float]:
        return metrics.measure(self.compilation)

    def explain(self) -> str:
        """The dispatches, each access's vector factor, and the reason for each limit and decision."""
        return explain.explain(self.compilation)

    def describe(self) -> dict[str, Any]:
        """What `explain` says, as data."""
        return explain.describe(self.compilation)

    def listings(self) -> dict[str, str]:
        """The graph after each pass, the loop nests and the generated code."""
        return explain.listings(self.compilation)

    def _variant(self, arguments: tuple[Any, ...]) -> _Variant:
        key = _signature(arguments), torch.get_default_dtype()
        variant = self._variants.get(key)
        if variant is None or (variant.reads_state and variant.is_stale()):
            variant = self._compile(arguments)
            with self._lock:
                if len(self._variants) >= MAX_VARIANTS:
                    del self._variants[next(iter(self._variants))]
                self._variants[key] = variant
        return variant

    def _compile(self, arguments: tuple[Any, ...] | None) -> _Variant:
        tensors = [argument for argument in arguments or () if isinstance(argument, torch.Tensor)]
        if isinstance(self._subject, Graph):
            traced = _bind(self._subject, arguments)
        else:
            traced = trace(self._subject, arguments or ())
        devices = {tensor.device for tensor in [*tensors, *traced.captured]}
        devices = {_META} if _META in devices else devices
        if len(devices) > 1:
            raise CompileError(f"the tensors are on different devices: {', '.join(sorted(map(str, devices)))}")
        device = devices.pop() if devices else _CPU
        graph = _with_output_order(traced.graph, self._output_order)
        compilation = compile_graph(graph, resolve_target(self._target, device), self._options)
        return _Variant(traced, compilation, device, _signature(traced.captured), len(tensors) == len(arguments or ()))


@dataclass(frozen=True)
class _Variant:
    """The program for one signature."""

    trace: Trace
    compilation: Compilation
    device: torch.device
    captured_key: Hashable
    only_tensors: bool

    def run(self, runner: Runner, arguments: tuple[Any, ...]) -> Any:
        if not self.only_tensors:
            arguments = tuple(argument for argument in arguments if isinstance(argument, torch.Tensor))
        outputs = runner(arguments + self.trace.captured)
        return outputs[0] if self.is_single else pytree.tree_unflatten(outputs, self.trace.structure)

    @cached_property
    def reads_state(self) -> bool:
        return bool(self.trace.captured or self.trace.assumptions)

    def is_stale(self) -> bool:
        replaced = any(read() is not found for read, found in self.trace.assumptions)
        return replaced or _signature(self.trace.captured) != self.captured_key

    @cached_property
    def is_single(self) -> bool:
        return self.trace.structure.is_leaf()

    @property
    def obstacle(self) -> str | None:
        target, device = self.compilation.target, self.device
        if isinstance(target, CpuTarget):
            if not target.runs_here:
                return f"this machine cannot run code for {target.name}"
            return None if device.type == "cpu" else f"code for {target.name} runs on CPU tensors, not on {device}"
        if device.type != "cuda":
            return f"code for {target.name} runs on CUDA tensors, not on {device}; interpret() checks it on CPU tensors"
        return (
            None
            if gpu_of(device) == target
            else f"the code is for {target.name}, but {device} is {gpu_of(device).name}"
        )

    @cached_property
    def runner(self) -> Runner:
        if self.obstacle:
            raise TargetUnavailableError(self.obstacle)
        codes = [dispatch.code for dispatch in self.compilation.dispatches]
        for code in codes:
            code.prepare()
        return Runner(self.compilation, self.device, [code.launch for code in codes])

    @cached_property
    def interpreter(self) -> Runner:
        if isinstance(self.compilation.target, CpuTarget) or self.device != _CPU:
            raise CompileError("interpret() is for a GPU target and CPU tensors")
        codes = (dispatch.code for dispatch in self.compilation.dispatches)
        return Runner(self.compilation, _CPU, [code.interpret for code in codes if isinstance(code, GpuCode)])


def _signature(arguments: Sequence[Any]) -> Hashable:
    """Everything that compiled code takes for granted about its arguments."""
    try:
        return tuple(
            [
                (x.shape, x.stride(), x.dtype, x.data_ptr() % ALIGNMENT, x.device, x.is_neg())
                if isinstance(x, torch.Tensor)
                else _plain(x)
                for x in arguments
            ]
        )
    except RuntimeError as error:
        raise UnsupportedError(f"inputs must be ordinary dense tensors: {error}") from None


def _plain(argument: Any) -> str:
    """As text, in which 1, 1.0 and True differ."""
    if not all(isinstance(leaf, _PLAIN_ARGUMENTS) for leaf in pytree.tree_leaves(argument)):
        raise UnsupportedError(
            f"an argument is a {type(argument).__name__}; pass each tensor on its own, beside plain values"
        )
    return repr(argument)


def _bind(graph: Graph, arguments: Sequence[Any] | None) -> Trace:
    """A graph's shapes are fixed, but its inputs may come with any strides and alignment."""
    verify(graph)
    if arguments is not None:
        if len(arguments) != len(graph.inputs):
            raise CompileError(f"the graph takes {len(graph.inputs)} inputs, not {len(arguments)}")
        for port, x in zip(graph.inputs, arguments, strict=True):
            given = TensorType(DType.of(x.dtype), tuple(x.shape)) if isinstance(x, torch.Tensor) else type(x).__name__
            if given != port.value.type:
                raise CompileError(f"input {port.value.name} must be {port.value.type}, not {given}")
        inputs = tuple(Port(port.value, Layout.of(x)) for port, x in zip(graph.inputs, arguments, strict=True))
        graph = dataclasses.replace(graph, inputs=inputs)
    count = len(graph.outputs)
    return Trace(graph, (), pytree.tree_structure(0 if count == 1 else (0,) * count))


def _with_output_order(graph: Graph, given: OutputOrder | None) -> Graph:
    if given is None:
        return graph
    names = [output_name(position) for position in range(len(graph.outputs))]
    orders: Mapping[str, Any]
    if isinstance(given, Mapping):
        orders = given
    else:
        listed = given if isinstance(given, Sequence) and not all(isinstance(dim, int) for dim in given) else [given]
        if len(listed) != len(names):
            raise GraphError(f"output_order gives {len(listed)} orders for {len(names)} outputs")
        orders = dict(zip(names, listed, strict=True))
    if unknown := [name for name in orders if name not in names]:
        raise GraphError(f"output_order names {unknown[0]}, but the outputs are {', '.join(names)}")
    outputs = (
        port if orders.get(name) is None else Port(port.value, Layout.dense(port.value.type.shape, orders[name]))
        for name, port in zip(names, graph.outputs, strict=True)
    )
    return dataclasses.replace(graph, outputs=tuple(outputs))
