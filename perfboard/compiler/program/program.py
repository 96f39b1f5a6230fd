"""Defines `compile`, and the `Program` that it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType
from typing import Any

import torch
from torch import is_grad_enabled

from perfboard.compiler.errors import CompileError
from perfboard.compiler.frontend.graph_source import GraphSource
from perfboard.compiler.frontend.source import ProgramSource, Trace
from perfboard.compiler.frontend.symbolic.declarations import Dynamic
from perfboard.compiler.gc_pause import collector_paused
from perfboard.compiler.graph.graph import Graph
from perfboard.compiler.options import Options, options_from
from perfboard.compiler.pipeline import explain, metrics
from perfboard.compiler.pipeline.compilation import Compilation
from perfboard.compiler.program.derivatives import refuse_tangents
from perfboard.compiler.program.directives import OutputOrder, Schedules, with_output_order, with_schedules
from perfboard.compiler.program.guards import refuse_fake_mode
from perfboard.compiler.program.variant import Variant
from perfboard.compiler.program.variant_cache import VariantCache, compile_traced
from perfboard.compiler.recorder import record
from perfboard.compiler.targets import GpuTarget, Target, resolve_target
from perfboard.compiler.torch_internals import any_requires_grad, count_dispatch_modes, forward_ad_level, pytree
from perfboard.results.programs.decisions import Decision


def compile(
    function: Callable[..., Any] | Graph,
    example_inputs: Sequence[Any] | torch.Tensor | None = None,
    target: str | Target = "host",
    *,
    options: Options | Mapping[str, bool] | None = None,
    output_order: OutputOrder | None = None,
    dynamic: Dynamic | None = None,
    schedule: Schedules | None = None,
    lazy: bool = False,
) -> Program:
    """Compiles a torch function, an `nn.Module` or a graph for inputs like the examples, which may be meta tensors.

    `target` is "host" or the name of a CPU or GPU, such as "sm_90"; compiling for one needs no such machine.

    Outputs take eager's strides. `output_order` lists an output's dimensions from outermost to innermost instead: one
    list for a single output, or else a list of them with None for the rest, or a dict keyed by `out0`, `out1`, ...

    `dynamic` declares sizes that may change without compiling again, as in `{"x": {0: Symbol("n", multiple=16)}}`.

    `schedule` is for the only reduction or contraction, or if there is none for the only output. A dict keyed by
    the names of values picks among several.

    `lazy` puts off making machine code until the first call, which saves time if only metrics and listings are read.
    """
    _require_compilable(function)
    if example_inputs is None and not isinstance(function, Graph):
        raise CompileError("a function needs example inputs, as in compile(function, [x])")
    if isinstance(target, torch.Tensor):
        raise CompileError("give all example inputs in one list, as in compile(function, [x, y])")
    if target != "host":  # "host" is resolved later, by the device of the tensors
        target = resolve_target(target)
    examples = _examples(example_inputs)
    request = _CompileRequest(function, target, options_from(options), output_order, dynamic, schedule)
    with collector_paused():
        variants = request.variants()
        first = variants.compile_declared() if examples is None else variants.binding(examples).variant
        if examples is not None and not lazy and first.why_unavailable is None:
            first.runner  # noqa: B018 (so that the first call is no slower than the rest)
    program = Program(request, variants, first)
    record(program)
    return program


def _require_compilable(function: object) -> None:
    if isinstance(function, type):
        raise CompileError(f"cannot compile the class {function.__name__}: give an instance of it")
    if not (callable(function) or isinstance(function, Graph)):
        raise CompileError(
            f"cannot compile a {type(function).__name__}: give a function, an nn.Module, "
            "or a graph from `parse` or `Builder.finish`"
        )


def _examples(given: Sequence[Any] | torch.Tensor | None) -> tuple[Any, ...] | None:
    if given is None:
        return None
    if isinstance(given, torch.Tensor):
        return (given,)
    if isinstance(given, str | Mapping) or hasattr(given, "__array__") or not isinstance(given, Iterable):
        raise CompileError(f"example_inputs must be a list of the arguments in order, not a {type(given).__name__}")
    return tuple(given)


@dataclass(frozen=True)
class _CompileRequest:
    """Holds the arguments of `compile` apart from the examples, so that a program can be copied or start afresh."""

    function: Callable[..., Any] | Graph
    target: str | Target
    options: Options
    output_order: OutputOrder | None
    dynamic: Dynamic | None
    schedule: Schedules | None

    def variants(self) -> VariantCache:
        return VariantCache(self._source(), self.target, self.options, self._apply_directives)

    def _apply_directives(self, trace: Trace) -> Graph:
        graph = with_output_order(trace.graph, self.output_order, trace.structure.num_leaves)
        return with_schedules(graph, self.schedule)

    def _source(self) -> ProgramSource:
        if isinstance(self.function, Graph):
            if self.dynamic is not None:
                raise CompileError("dynamic is for functions; a graph declares its own symbols")
            return GraphSource(self.function, self.options.pack_weights)
        # Tracing loads sympy and much of torch, which takes seconds that a graph need not wait for.
        from perfboard.compiler.frontend.function_source import FunctionSource

        return FunctionSource(
            self.function, self.dynamic, self.options.pack_weights, isinstance(self.target, GpuTarget)
        )


@dataclass(frozen=True)
class _ExampleTrace:
    """Holds the result of tracing the example inputs, from which a copy of the program makes its reports."""

    graph: Graph
    target: Target
    decisions: tuple[Decision, ...]
    written: tuple[int, ...]


class Program:
    """Runs the code that `compile` made. Call it like the function, with the arguments in order.

    It compiles again when it is called with inputs of a new shape, strides, type or alignment. `metrics`, `explain`,
    `describe` and `listings` describe the code for the example inputs.

    Copying or pickling a program does the same to its function. The copy compiles again when it is first called.
    """

    def __init__(self, request: _CompileRequest, variants: VariantCache, first: Variant) -> None:
        self._request = request
        self._start(variants)
        compilation, trace = first.compilation, first.trace
        self._example = _ExampleTrace(compilation.graphs["input"], compilation.target, trace.decisions, trace.written)
        self._first: Compilation | None = compilation

    def __getstate__(self) -> tuple[_CompileRequest, _ExampleTrace]:
        return self._request, self._example

    def __setstate__(self, state: tuple[_CompileRequest, _ExampleTrace]) -> None:
        self._request, self._example = state
        self._first = None
        self._start(self._request.variants())

    def _start(self, variants: VariantCache) -> None:
        """Takes a new cache of variants, and notes the function's code, which a notebook's autoreload may replace.

        Each call compares that code directly, because a guard would slow the smallest programs.
        """
        function = self._request.function
        # For a module or a graph, any function whose code never changes will do.
        self._function = function if isinstance(function, FunctionType) else compile
        self._variants, self._code = variants, self._function.__code__

    def __call__(self, *arguments: Any) -> Any:
        """Returns the function's results, as new tensors. Asking for a gradient through them raises an error."""
        if count_dispatch_modes():  # quicker than looking for a fake mode
            refuse_fake_mode()
        if self._function.__code__ is not self._code:
            self._start(self._request.variants())
        binding = self._variants.binding(arguments)
        if forward_ad_level() >= 0:  # `in_forward_mode` would cost a Python call
            refuse_tangents((*arguments, *binding.captured))
        if is_grad_enabled() and any_requires_grad(*arguments, *binding.captured):
            outputs = binding.run_tracked(arguments)
        else:
            outputs = binding.run(arguments)
        return outputs[0] if binding.is_single else pytree.tree_unflatten(outputs, binding.variant.trace.structure)

    def interpret(self, *arguments: Any) -> Any:
        """Runs a GPU program on CPU tensors, under Triton's interpreter. It is slow, and meant for checking values."""
        if self._function.__code__ is not self._code:
            self._start(self._request.variants())
        binding = self._variants.binding(arguments)
        refuse_tangents((*arguments, *binding.captured))
        is_tracked = is_grad_enabled() and any_requires_grad(*arguments, *binding.captured)
        outputs = binding.interpret(arguments, is_tracked)
        return pytree.tree_unflatten(outputs, binding.variant.trace.structure)

    @property
    def variants(self) -> int:
        """Counts the versions of the code that it holds. Each was compiled for a call that no other could serve."""
        return len(self._variants)

    @property
    def target(self) -> str:
        """Returns the name of the target, such as "x86-64-v3". For "host", it names the target that was chosen."""
        return self._compilation.target.name

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Returns the exact metrics by name, such as `dispatches` and `vector_factor`."""
        return metrics.measure(self._compilation, copied_back=len(self._example.written))

    def explain(self) -> str:
        """Returns a report of the kernels, of how widely each load and store is vectorized, and of the reasons why."""
        return explain.explain(explain.describe(self._compilation))

    def describe(self) -> dict[str, Any]:
        """Returns the content of `explain` as data that JSON can hold."""
        return explain.describe(self._compilation).to_dict()

    def listings(self) -> dict[str, str]:
        """Returns the graph after each pass, the loop nests and the generated code, by name and in that order."""
        return explain.listings(self._compilation)

    @property
    def _compilation(self) -> Compilation:
        if self._first is None:
            example = self._example
            self._first = compile_traced(example.graph, example.target, self._request.options, example.decisions)
        return self._first

    @property
    def _changes_inputs(self) -> bool:
        return bool(self._example.written)
