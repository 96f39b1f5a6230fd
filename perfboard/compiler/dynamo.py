"""The back end that `torch.compile(model, backend="perfboard")` finds by its entry point."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.repro.after_dynamo import WrapBackendDebug
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition

from perfboard.compiler.errors import CompileError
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
    # AOT autograd gives graphs of aten operators: one for inference, or a forward and a backward one.
    compiler = functools.partial(_compile, chosen)
    trace_and_compile = aot_autograd(
        inference_compiler=functools.partial(compiler, "inference"),
        fw_compiler=functools.partial(compiler, "forward"),
        bw_compiler=functools.partial(compiler, "backward"),
        decompositions=decompositions() | FUSED_LAYERS,
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    with match_eager_kernels():
        compiled = trace_and_compile(module, example_inputs)

    def run(*arguments: Any) -> Any:
        # Kernels would drop the tangents, which eager torch carries through the captured graph.
        return module(*arguments) if in_forward_mode() else call_unwatched(compiled, *arguments)

    return run


def _context_of(wrapper: Any) -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Dynamo enters a back end's `backend_ctx_ctor` around each call, but torch.compile's wrappers hide it."""
    is_ours = getattr(wrapper.__wrapped__, "compiler_fn", None) is backend
    return watch_call if is_ours else vars(wrapper).get("backend_ctx_ctor", contextlib.nullcontext)


WrapBackendDebug.backend_ctx_ctor = property(_context_of)  # type: ignore[attr-defined]


def _compile(options: Options, kind: str, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
    context = torch._guards.TracingContext.try_get()
    metadata = context.fw_metadata if context else None
    if metadata and kind == "forward":
        metadata.bw_donated_idxs = []  # no saved tensor is overwritten, so torch need not forbid `retain_graph=True`
    constants = (
        _read_only_inputs(module.graph, metadata.static_input_indices) if metadata and kind == "inference" else set()
    )
    program = DynamoProgram(module, kind, _shape_environment(module.graph), constants, options)
    record(program)
    return make_boxed_func(program)


def _read_only_inputs(graph: fx.Graph, positions: Sequence[int]) -> set[fx.Node]:
    """Those of the inputs at these positions, which are the parameters and buffers, that the graph does not change."""
    inputs = graph.find_nodes(op="placeholder")
    return {inputs[k] for k in positions if not any(mutates(user.target) for user in inputs[k].users)}


def _shape_environment(graph: fx.Graph) -> Any:
    for example in (node.meta.get("val") for node in graph.find_nodes(op="placeholder")):
        if isinstance(example, SYMBOLIC):
            return example.node.shape_env
        if hasattr(example, "fake_mode"):
            return example.fake_mode.shape_env
    return None
