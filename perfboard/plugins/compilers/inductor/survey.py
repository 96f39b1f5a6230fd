"""Surveys a function: has Inductor generate its code without building it, and reads the exact metrics from that code.

Each graph runs in eager torch instead, so that the Python code around it still gets its values.
"""

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

from perfboard.compiler.program.skipped_frames import OperatorWatcher
from perfboard.compiler.targets import CpuTarget, Target
from perfboard.plugins.compilers import third_party
from perfboard.plugins.compilers.inductor import internals
from perfboard.plugins.compilers.inductor.cpp import cpp_widths, loop_nests
from perfboard.plugins.compilers.inductor.dynamo_events import record_dynamo_events
from perfboard.plugins.compilers.inductor.wrapper import Wrapper, read_wrapper
from perfboard.results import Metric
from perfboard.results.programs.decisions import DecisionKind
from perfboard.results.programs.description import DescribedDispatch, DispatchKind

THREADS = 8  # Inductor shapes its loops, and chooses some fallbacks, by the number of threads


@dataclass(frozen=True, eq=False)
class _SurveyedGraph:
    """Holds the listings and the generated code of one graph."""

    given: str  # the text of the graph that Inductor was given
    optimised: str  # the text of that graph after Inductor's passes
    wrapper: Wrapper


def survey(
    compile_afresh: Callable[..., Callable[..., Any]], calls: Iterable[Sequence[Any]], target: Target
) -> tuple[list[Metric], dict[str, str], list[Wrapper]]:
    """Calls a function with each list of arguments, and returns the first call's metrics, artifacts and graphs.

    The later calls only count towards `recompiles`. `compile_afresh` takes Inductor's options as keywords, and returns
    the result of torch.compile.
    """
    function = compile_afresh(**internals.survey_options(THREADS))
    first, *others = calls
    launched, outside = list[_SurveyedGraph](), OperatorWatcher()
    with internals.without_autograd_cache(), record_dynamo_events() as events, _run_graphs_eagerly(launched, outside):
        with outside:
            function(*first)
        ran = launched[:]  # the graphs of the first call, each as often as it ran
        for arguments in others:
            function(*arguments)
    graphs = list(dict.fromkeys(ran))
    dispatches = list[DescribedDispatch]()
    for number, graph in enumerate(ran):
        dispatches += graph.wrapper.dispatches(f"g{number}." if number else "")
    dispatches += [op.dispatch for op in outside.ops]  # the operators that Dynamo has put in no graph
    values = {
        "dispatches": len(dispatches),
        "library_calls": sum(dispatch.kind is DispatchKind.LIBRARY for dispatch in dispatches),
        "fallback_ops": sum(dispatch.kind is DispatchKind.FALLBACK for dispatch in dispatches),
        "graphs": len(ran),
        "graph_breaks": len(events.breaks),
        "recompiles": len(events.recompiles),
    }
    if isinstance(target, CpuTarget) and ran:
        values["loop_nests"] = sum(loop_nests(graph.wrapper.listing("cpp")) for graph in ran)
    decisions = [*events.breaks.values(), *events.recompiles]
    if events.breaks and not ran:  # as after a break in a loop
        decisions.append(DecisionKind.ALL_EAGER.decision("no graph is left to compile"))

    def join_graphs(texts: Iterable[str]) -> str:
        if len(graphs) == 1:
            return "".join(texts)
        return "\n".join(f"# graph {n}\n{text}" for n, text in enumerate(texts) if text)

    listings = {
        "graph/input": join_graphs(graph.given for graph in graphs),
        "graph/post_grad": join_graphs(graph.optimised for graph in graphs),
        "python": join_graphs(graph.wrapper.calls for graph in graphs),
        "cpp": join_graphs(graph.wrapper.listing("cpp") for graph in graphs),
        "triton": join_graphs(graph.wrapper.listing("triton") for graph in graphs),
    }
    kernels = [kernel for graph in graphs for kernel in graph.wrapper.kernels.values() if kernel.language == "cpp"]
    widths = [cpp_widths(kernel.source, target.vector_bytes) for kernel in kernels]
    artifacts = third_party.make_artifacts(target, dispatches, listings, decisions)
    return third_party.make_metrics(target, values, widths), artifacts, [graph.wrapper for graph in graphs]


@contextmanager
def _run_graphs_eagerly(launched: list[_SurveyedGraph], outside: OperatorWatcher) -> Iterator[None]:
    """Runs Inductor's graphs in eager torch. Each run adds its graph to `launched`, and nothing to `outside`."""

    def on_graph(module: torch.fx.GraphModule) -> internals.Substitute:
        eager = torch.fx.GraphModule(module, copy.deepcopy(module.graph))  # Inductor's passes leave it unfit to run
        operators = {str(node.meta["original_aten"]) for node in module.graph.nodes if node.meta.get("original_aten")}

        def substitute(code: internals.GeneratedCode) -> Callable[[list[Any]], Any]:
            source = code.source.replace(f" num_threads({THREADS})", "")
            graph = _SurveyedGraph(
                _graph_listing(eager), _graph_listing(code.optimized), read_wrapper(source, operators, code.provenance)
            )

            def call(values: list[Any]) -> Any:
                launched.append(graph)
                with mock.patch.object(outside, "ops", []):
                    return torch.fx.Interpreter(eager).run(*values)

            return call

        return substitute

    with internals.generating_only(on_graph):
        yield


def _graph_listing(module: Any) -> str:
    """Returns an FX graph's text, without its comments, which name files, or the statements that free values."""
    text = module.print_readable(print_output=False)
    lines = (re.sub(r";  .* = None$", "", line) for line in text.splitlines()[1:])
    return "".join(f"{line.removeprefix('    ')}\n" for line in lines if line.strip()[:1] not in ("", "#"))
