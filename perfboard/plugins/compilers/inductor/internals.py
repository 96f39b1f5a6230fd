"""Gives Inductor's plugin the parts of Inductor, AOT autograd and Dynamo that have no public name.

They are looked up when this module is imported, and a missing one raises `UnknownTorchError`, which names the versions
of torch that are known to work. Any version that still has them all is accepted.
"""

import contextlib
import logging
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from traceback import FrameSummary
from typing import Any, NamedTuple
from unittest import mock

import torch

from perfboard.compiler.torch_internals import looking_up_names, require_names

# The names of the nodes in each launch, Triton's or not, in order and by keys such as `extern_kernels.mm:3`.
_PROVENANCE = "_inductor_triton_kernel_to_post_grad_node_info"

with looking_up_names():
    from torch._dynamo import convert_frame
    from torch._dynamo.symbolic_convert import InstructionTranslatorBase
    from torch._functorch import config as aot_config
    from torch._guards import TracingContext
    from torch._inductor import compile_fx, config, cpp_builder, debug, list_mode_options
    from torch._inductor.codecache import PyCodeCache
    from torch._inductor.exc import InvalidCxxCompiler
    from torch._inductor.graph import GraphLowering
    from torch._inductor.utils import fresh_cache

    require_names(convert_frame, "get_and_maybe_log_recompilation_reasons")
    require_names(InstructionTranslatorBase, "log_graph_break")
    require_names(TracingContext, "extract_stack")
    require_names(aot_config, "enable_autograd_cache", "enable_remote_autograd_cache")
    require_names(config, "fx_graph_cache", "fx_graph_remote_cache", "cpp_wrapper")
    require_names(config.cpp, "threads", "simdlen")
    require_names(config.triton, "cudagraphs")
    require_names(config.trace, "provenance_tracking_level")
    require_names(debug, _PROVENANCE)
    require_names(PyCodeCache, "modules")
    require_names(cpp_builder, "get_cpp_compiler")
    require_names(compile_fx, "fx_codegen_and_compile")
    require_names(GraphLowering, "codegen", "compile_to_module")


def options_of_mode(mode: str) -> dict[str, Any]:
    """Returns the options that one of torch.compile's modes stands for."""
    return dict(list_mode_options(mode))


def vector_width_options(bits: int) -> dict[str, Any]:
    """Returns the options that make Inductor's C++ use vectors of this width."""
    return {"cpp.simdlen": bits}


def survey_options(threads: int) -> dict[str, Any]:
    """Returns the options under which Inductor generates a Python wrapper afresh, for this many threads."""
    plain_wrapper = {"cpp_wrapper": False, "triton.cudagraphs": False}
    return {"cpp.threads": threads, **plain_wrapper, "fx_graph_cache": False, "fx_graph_remote_cache": False}


def loaded_graph_modules() -> dict[types.ModuleType, str]:
    """Returns each Python module that Inductor has generated for a graph and loaded, with its source."""
    paths = {module: Path(module.__file__ or "") for module in PyCodeCache.modules if hasattr(module, "extern_kernels")}
    return {module: path.read_text(encoding="utf-8") for module, path in paths.items() if path.is_file()}


def has_cxx_compiler() -> bool:
    try:
        cpp_builder.get_cpp_compiler()
    except InvalidCxxCompiler:
        return False
    return True


@contextlib.contextmanager
def empty_caches() -> Iterator[None]:
    """Gives Inductor empty caches inside the block, and no remote one."""
    with fresh_cache(), config.patch(fx_graph_remote_cache=False):
        yield


@contextlib.contextmanager
def without_autograd_cache() -> Iterator[None]:
    """Switches off the cache of AOT autograd, in which a hit would skip Inductor altogether."""
    with aot_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
        yield


@contextlib.contextmanager
def without_structured_trace() -> Iterator[None]:
    """Hides pytest's handlers from torch's trace logger, since torch writes out every stage if that has any handler."""
    logger = logging.getLogger("torch.__trace")
    own = [handler for handler in logger.handlers if not type(handler).__module__.startswith("_pytest")]
    with mock.patch.object(logger, "handlers", own):
        yield


class GeneratedCode(NamedTuple):
    """Holds what Inductor made of one graph."""

    optimized: torch.nn.Module  # the graph after Inductor's passes
    source: str  # the Python module that defines and launches the kernels
    provenance: list[tuple[str, list[torch.fx.Node]]]  # what each launch calls, with the nodes that it computes


# Takes the code, and returns the function to run in its place, whose one argument is the list of the graph's inputs.
Substitute = Callable[[GeneratedCode], Callable[[list[Any]], Any]]


@contextlib.contextmanager
def generating_only(on_graph: Callable[[torch.fx.GraphModule], Substitute]) -> Iterator[None]:
    """Makes Inductor generate each graph's code, but neither build nor run it.

    `on_graph` is called with each graph before Inductor's passes change it.
    """
    usual = compile_fx.fx_codegen_and_compile

    def codegen_and_compile(module: torch.fx.GraphModule, *arguments: Any, **keywords: Any) -> Any:
        substitute = on_graph(module)

        def compile_to_module(lowering: GraphLowering) -> Any:
            launches: dict[str, list[str]] = {}
            with config.patch({"trace.provenance_tracking_level": 1}), mock.patch.object(debug, _PROVENANCE, launches):
                wrapper_code = lowering.codegen()[0]
            with looking_up_names():
                graph: Any = lowering.module.graph
                nodes = {node.name: node for node in graph.nodes}
                provenance = [
                    (key.rpartition(":")[0], sorted(nodes[name] for name in names if name in nodes))
                    for key, names in launches.items()
                ]
                code = GeneratedCode(lowering.module, wrapper_code.value, provenance)
            return types.SimpleNamespace(call=substitute(code))

        with mock.patch.object(GraphLowering, "compile_to_module", compile_to_module):
            return usual(module, *arguments, **keywords)

    with mock.patch.object(compile_fx, "fx_codegen_and_compile", codegen_and_compile):
        yield


@contextlib.contextmanager
def observing_dynamo(
    on_break: Callable[[Sequence[FrameSummary], str], None],
    on_recompile: Callable[[types.CodeType, Sequence[str]], None],
) -> Iterator[None]:
    """Reports each graph break with its stack and reason, and each recompilation with its code and failed guards."""
    log_break = InstructionTranslatorBase.log_graph_break
    find_reasons = convert_frame.get_and_maybe_log_recompilation_reasons  # type: ignore[attr-defined]

    def log_graph_break(translator: Any, code_options: Any, reason: str, exc: Any) -> None:
        stack = getattr(exc, "real_stack", None) or TracingContext.extract_stack()
        with looking_up_names():
            is_new = bool(stack) and not exc.logged
        if is_new:
            on_break(stack, reason)
        log_break(translator, code_options, reason, exc)

    def get_reasons(entries: Any, frame: Any, *arguments: Any, **keywords: Any) -> list[str]:
        reasons = find_reasons(entries, frame, *arguments, **keywords)
        if not keywords.get("skip_logging"):
            on_recompile(frame.f_code, reasons)
        return reasons

    with (
        mock.patch.object(InstructionTranslatorBase, "log_graph_break", log_graph_break),
        mock.patch.object(convert_frame, "get_and_maybe_log_recompilation_reasons", get_reasons),
    ):
        yield
