"""Lets Inductor generate code for some calls without building it: each graph runs in eager torch instead."""

import copy
import re
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._functorch import config as aot_config
from torch._inductor import compile_fx
from torch._inductor.graph import GraphLowering

from perfboard.compiler.program.skipped_frames import OperatorWatcher
from perfboard.compiler.targets import CpuTarget, Target
from perfboard.plugins.compilers import third_party
from perfboard.plugins.compilers.inductor.cpp import cpp_widths, loop_nests
from perfboard.plugins.compilers.inductor.dynamo_events import watching_dynamo
from perfboard.plugins.compilers.inductor.wrapper import Wrapper, read_wrapper
from perfboard.results import Metric
from perfboard.results.programs.decisions import DecisionKind
from perfboard.results.programs.description import DescribedDispatch, DispatchKind

THREADS = 8  # Inductor shapes its loops, and chooses some fallbacks, by the number of threads
_OPTIONS = {"cpp.threads": THREADS, "cpp_wrapper": False, "triton.cudagraphs": False}
_NO_CACHES = {"fx_graph_cache": False, "fx_graph_remote_cache": False}


@dataclass(frozen=True, eq=False)
class _Graph:
    given: str
    optimised: str
    wrapper: Wrapper


def survey(
    compiled: Callable[..., Callable[..., Any]], calls: Iterable[Sequence[Any]], target: Target
) -> tuple[list[Metric], dict[str, str]]:
    """`compiled` takes Inductor's options. The code is that of the first call; the others may only recompile."""
    function, launched = compiled(**_OPTIONS, **_NO_CACHES), list[_Graph]()
    first, *others = calls
    outside = OperatorWatcher()
    uncached = aot_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False)
    with uncached, watching_dynamo() as watch, _generating_only(launched, outside):
        with outside:
            function(*first)
        ran = launched[:]
        for arguments in others:
            function(*arguments)
    graphs = list(dict.fromkeys(ran))
    dispatches = list[DescribedDispatch]()
    for number, graph in enumerate(ran):
        dispatches += graph.wrapper.dispatches(f"g{number}." if number else "")
    for op in outside.ops:  # the operators that Dynamo has put in no graph
        kind = DispatchKind.LIBRARY if op.kind == "library" else DispatchKind.FALLBACK
        dispatches.append(third_party.make_dispatch(op.operator, kind, [op.operator], {}, {}))
    values = {
        "dispatches": len(dispatches),
        "library_calls": sum(dispatch.kind is DispatchKind.LIBRARY for dispatch in dispatches),
        "fallback_ops": sum(dispatch.kind is DispatchKind.FALLBACK for dispatch in dispatches),
        "graphs": len(ran),
        "graph_breaks": len(watch.breaks),
        "recompiles": len(watch.recompiles),
    }
    if isinstance(target, CpuTarget) and ran:
        values["loop_nests"] = sum(loop_nests(graph.wrapper.listing("cpp")) for graph in ran)
    decisions = [*watch.breaks.values(), *watch.recompiles]
    if watch.breaks and not ran:  # as after a break in a loop
        decisions.append(DecisionKind.ALL_EAGER.decision("no graph is left to compile"))

    def joined(texts: Iterable[str]) -> str:
        if len(graphs) == 1:
            return "".join(texts)
        return "\n".join(f"# graph {n}\n{text}" for n, text in enumerate(texts) if text)

    listings = {
        "graph/input": joined(graph.given for graph in graphs),
        "graph/post_grad": joined(graph.optimised for graph in graphs),
        "python": joined(graph.wrapper.calls for graph in graphs),
        "cpp": joined(graph.wrapper.listing("cpp") for graph in graphs),
        "triton": joined(graph.wrapper.listing("triton") for graph in graphs),
    }
    kernels = [kernel for graph in graphs for kernel in graph.wrapper.kernels.values() if kernel.language == "cpp"]
    widths = [cpp_widths(kernel.source, target.vector_bytes) for kernel in kernels]
    return third_party.make_metrics(target, values, widths), third_party.make_artifacts(
        target, dispatches, listings, decisions
    )


@contextmanager
def _generating_only(launched: list[_Graph], outside: OperatorWatcher) -> Iterator[None]:
    """Each graph is added to `launched` whenever it runs, and its operators are kept out of those `outside`."""
    usual = compile_fx.fx_codegen_and_compile

    def generate(module: torch.fx.GraphModule, *arguments: Any, **keywords: Any) -> Any:
        eager = torch.fx.GraphModule(module, copy.deepcopy(module.graph))  # Inductor's passes leave it unfit to run
        operators = {str(node.meta["original_aten"]) for node in module.graph.nodes if node.meta.get("original_aten")}

        def to_module(lowering: GraphLowering) -> Any:
            source = lowering.codegen()[0].value.replace(f" num_threads({THREADS})", "")
            graph = _Graph(_listed(eager), _listed(lowering.module), read_wrapper(source, operators))

            def call(values: list[Any]) -> Any:
                launched.append(graph)
                with mock.patch.object(outside, "ops", []):
                    return torch.fx.Interpreter(eager).run(*values)

            return types.SimpleNamespace(call=call)

        with mock.patch.object(GraphLowering, "compile_to_module", to_module):
            return usual(module, *arguments, **keywords)

    with mock.patch.object(compile_fx, "fx_codegen_and_compile", generate):
        yield


def _listed(module: Any) -> str:
    """Without the comments, which name files and lines, and the statements that free values."""
    text = module.print_readable(print_output=False)
    lines = (re.sub(r";  .* = None$", "", line) for line in text.splitlines()[1:])
    return "".join(f"{line.removeprefix('    ')}\n" for line in lines if line.strip()[:1] not in ("", "#"))
