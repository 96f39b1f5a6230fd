"""Provides the back end that `torch.compile(model, backend="perfboard")` finds through its entry point.

Dynamo captures a graph of torch calls, and AOT autograd turns it into graphs of aten operators: one for inference, or a
forward and a backward one. Each of those becomes a `DynamoProgram`.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from perfboard.compiler.errors import CompileError
from perfboard.compiler.frontend.packing import STAND_INS
from perfboard.compiler.frontend.symbolic.expressions import SYMBOLIC
from perfboard.compiler.frontend.tracing.decompositions import decompositions
from perfboard.compiler.frontend.tracing.dispatcher_overrides import match_eager_kernels
from perfboard.compiler.frontend.tracing.fused_layers import FUSED_LAYERS
from perfboard.compiler.frontend.tracing.tracer import mutates
from perfboard.compiler.options import Options, options_from
from perfboard.compiler.program.derivatives import in_forward_mode
from perfboard.compiler.program.dynamo_program import DynamoProgram
from perfboard.compiler.program.skipped_frames import call_unwatched, watch_call
from perfboard.compiler.recorder import record
from perfboard.compiler.torch_internals import AotGraph, compile_with_aot_autograd, set_call_context


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Options | Mapping[str, bool] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph that torch.compile has captured. `options` are those of `perfboard.compiler.compile`."""
    if mode is not None:
        raise CompileError(f"the perfboard back end has no mode {mode!r}; it takes options")
    chosen = options_from(options)
    if any(isinstance(x, torch.nn.Parameter) and x.is_inference() for x in example_inputs):
        chosen = dataclasses.replace(chosen, pack_weights=False)  # torch does not count changes to such weights
    _apply_stand_ins(module)
    rewrites = decompositions() | FUSED_LAYERS
    with match_eager_kernels():
        compiled = compile_with_aot_autograd(module, example_inputs, rewrites, functools.partial(_compile, chosen))

    def run(*arguments: Any) -> Any:
        # Kernels would drop the tangents, which eager torch carries through the captured graph.
        return module(*arguments) if in_forward_mode() else call_unwatched(compiled, *arguments)

    return run


set_call_context(backend, watch_call)


def _apply_stand_ins(module: fx.GraphModule) -> None:
    """Replaces the functions that `compile`'s own tracer replaces, before AOT autograd decomposes them."""
    if nodes := [node for node in module.graph.nodes if node.op == "call_function" and node.target in STAND_INS]:
        for node in nodes:
            node.target = STAND_INS[node.target]
        module.recompile()


def _compile(options: Options, graph: AotGraph) -> DynamoProgram:
    module = graph.module
    constants = _read_only_inputs(module.graph, graph.static_inputs)
    program = DynamoProgram(module, graph.kind, _shape_environment(module.graph), constants, options)
    record(program)
    return program


def _read_only_inputs(graph: fx.Graph, positions: Sequence[int]) -> set[fx.Node]:
    """Returns the inputs at these positions, which are the parameters and buffers, that the graph does not change."""
    inputs = graph.find_nodes(op="placeholder")
    return {inputs[k] for k in positions if not any(mutates(user.target) for user in inputs[k].users)}


def _shape_environment(graph: fx.Graph) -> Any:
    """Returns the `ShapeEnv` that holds what torch knows about the graph's symbolic sizes, or None."""
    for example in (node.meta.get("val") for node in graph.find_nodes(op="placeholder")):
        if isinstance(example, SYMBOLIC):
            return example.node.shape_env
        if hasattr(example, "fake_mode"):
            return example.fake_mode.shape_env
    return None
