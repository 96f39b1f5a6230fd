"""Makes graphs from a torch function or an `nn.Module`, by tracing it and lowering the trace.

`compile` imports this module only when it is given a function, because tracing loads sympy and much of torch.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from perfboard.compiler.errors import CompileError, UnsupportedError
from perfboard.compiler.frontend.fx_lowering import Lowerer
from perfboard.compiler.frontend.python_state.tracker import StateTracker
from perfboard.compiler.frontend.source import Trace, argument_key
from perfboard.compiler.frontend.symbolic.declarations import Dynamic, declared_types
from perfboard.compiler.frontend.symbolic.expressions import FixedNumbers, TraceNumbers
from perfboard.compiler.frontend.symbolic.inputs import SymbolicInputs
from perfboard.compiler.frontend.symbolic.size_one import allow_size_one, merge_traces
from perfboard.compiler.frontend.tracing.locations import location_of, where
from perfboard.compiler.frontend.tracing.tracer import fx_trace, remove_input_writes
from perfboard.compiler.gc_pause import collector_paused
from perfboard.compiler.graph.call_ops import TorchCall
from perfboard.compiler.graph.graph import Graph, Node, Value
from perfboard.compiler.graph.inputs import read_shapes
from perfboard.compiler.graph.symbols import symbols_in
from perfboard.compiler.graph.types import Layout
from perfboard.compiler.index.sizes import Sizes
from perfboard.compiler.torch_internals import FakeTensorMode, OpOverload, pytree, schema_of
from perfboard.results.programs.decisions import DecisionKind


class _NoResult:
    """Stands for None among the results. It is a pytree node without leaves, so the graph needs no output for it."""


pytree.register_pytree_node(_NoResult, lambda _: ([], None), lambda leaves, context: None)


@dataclass(frozen=True)
class FunctionSource:
    """Implements `ProgramSource` for a torch function.

    `dynamic` is the user's declaration of symbolic sizes. `constants` marks the tensors that the function reads without
    being passed them, such as weights, as constant, so that they may be rearranged once for faster kernels. `for_gpu`
    traces as for a GPU, wherever the examples are.
    """

    function: Callable[..., Any]
    dynamic: Dynamic | None
    constants: bool
    for_gpu: bool = False

    @property
    def has_symbols(self) -> bool:
        return bool(self.dynamic)

    def check(self, arguments: Sequence[Any]) -> None:
        if self.dynamic is not None:
            tensors = self._tensors(arguments)
            read_shapes(self._declared_values(tensors), list(tensors.values()))

    @collector_paused()
    def trace(self, arguments: Sequence[Any] | None, symbolic: bool) -> Trace:
        """Traces the function on the arguments, with the declared sizes as symbols if `symbolic`."""
        given = arguments or ()
        if not symbolic:
            return self._trace(given, None)
        tensors = self._tensors(given)
        stand_ins = functools.partial(SymbolicInputs, self._declared_values(tensors), list(tensors.values()))
        inputs = stand_ins(above_one=False)
        trace = self._trace(given, inputs)
        # torch may have fixed a symbol only because its example is 1. Then a trace for larger sizes may serve both.
        if any(value == symbol.multiple for symbol, value in inputs.fixed.items()):
            with contextlib.suppress(CompileError):  # the function may work for no other size
                general = self._trace(given, stand_ins(above_one=True))
                fixed = {symbol.name: value for symbol, value in inputs.fixed.items()}
                return merge_traces(general, trace, fixed) or trace
        return trace

    def _trace(self, given: Sequence[Any], inputs: SymbolicInputs | None) -> Trace:
        """Traces and lowers the function once. Sizes are symbolic only if `inputs` is given."""
        tensors = self._tensors(given)
        states, structures = list[StateTracker](), []

        def call_flat(*stand_ins: torch.Tensor) -> list[torch.Tensor]:
            state = StateTracker(self.function)
            states.append(state)
            result = state.call(_with_tensors(given, stand_ins))
            results, structure = _flatten_result(result)
            structures.append(structure)
            return [*results, *state.assigned]

        def call_twice(*stand_ins: torch.Tensor) -> list[torch.Tensor]:
            StateTracker(self.function).require_repeatable(_with_tensors(given, stand_ins))
            return []

        examples = functools.partial(_examples, list(tensors.values()))
        module, strides = fx_trace(call_flat, inputs.examples if inputs else examples, self.for_gpu)
        state = states[-1]
        if not state.is_repeatable:
            fx_trace(call_twice, examples, self.for_gpu)
        writes, end = remove_input_writes(module.graph), module.graph.output_node()
        outputs = [*pytree.tree_leaves(end.args), *writes.values()]
        if not outputs:
            raise UnsupportedError("the function must return tensors or change an input, and does neither")
        end.args = (outputs,)
        module.graph.eliminate_dead_code(_has_effects)
        if not any(x.is_meta for x in tensors.values()):
            _require_one_device(module.graph)
        numbers: TraceNumbers = inputs.numbers if inputs else FixedNumbers({})
        lowerer = Lowerer(module, numbers, self.constants, self._owned_names())
        for node, (name, tensor) in zip(module.graph.find_nodes(op="placeholder"), tensors.items(), strict=True):
            layout = Layout.of(tensor)
            lowerer.add_input(node, name, Layout(numbers.shape(node.meta["val"].stride()), layout.offset))
        lowerer.lower_body(module.graph)
        for node, eager in zip(outputs, [*strides, *(x.meta["val"].stride() for x in writes.values())], strict=True):
            lowerer.add_output(node, eager)
        names = list(tensors)
        decisions = [
            DecisionKind.COPY_BACK.decision("the function changes it in place", location_of(value), input=names[k])
            for k, value in writes.items()
        ]
        for symbol, value in inputs.fixed.items() if inputs else ():
            reason = "the trace holds only for this value"
            decisions.append(DecisionKind.FIXED_SYMBOL.decision(reason, symbol=symbol.name, size=value))
        graph = allow_size_one(lowerer.finish()) if inputs else lowerer.finish()
        if state.reseeds and any(map(_draws_random_numbers, graph.nodes)):
            raise UnsupportedError("the function seeds torch's random generator, which a program cannot; seed it first")
        return Trace(
            graph,
            tuple(lowerer.captured),
            structures[-1],
            state.guards(lowerer.captured),
            _make_bind(inputs, given, graph) if inputs else None,
            tuple(decisions),
            tuple(writes),
            tuple(state.assignments),
        )

    def _tensors(self, arguments: Sequence[Any]) -> dict[str, torch.Tensor]:
        """Returns the tensor arguments by the names of their parameters."""
        names = _argument_names(self.function, len(arguments))
        return {name: x for name, x in zip(names, arguments, strict=True) if isinstance(x, torch.Tensor)}

    def _declared_values(self, tensors: Mapping[str, torch.Tensor]) -> list[Value]:
        return [Value(*named) for named in declared_types(self.dynamic or {}, tensors).items()]

    def _owned_names(self) -> dict[torch.Tensor, str]:
        """Returns a name that is valid in a graph for each parameter and buffer of a module."""
        if not isinstance(self.function, torch.nn.Module):
            return {}
        owned = [*self.function.named_parameters(), *self.function.named_buffers()]
        return {tensor: re.sub(r"\W|^(?=\d)", "_", name) for name, tensor in owned}


def _with_tensors(arguments: Sequence[Any], tensors: Sequence[torch.Tensor]) -> list[Any]:
    """Returns the arguments with each tensor replaced by the next of `tensors`."""
    rest = iter(tensors)
    return [next(rest) if isinstance(x, torch.Tensor) else x for x in arguments]


def _draws_random_numbers(node: Node) -> bool:
    op = node.op
    return isinstance(op, TorchCall) and not op.library and torch.Tag.nondeterministic_seeded in op.target.tags


def _flatten_result(result: object) -> tuple[list[torch.Tensor], pytree.TreeSpec]:
    """Returns the tensors in the function's result, and the structure that holds them."""
    leaves, structure = pytree.tree_flatten(pytree.tree_map(lambda x: _NoResult() if x is None else x, result))
    for leaf in leaves:
        if not isinstance(leaf, torch.Tensor):
            raise UnsupportedError(
                f"the function must return tensors, alone or in tuples, lists and dicts, not {type(leaf).__name__}"
            )
    return leaves, structure


def _examples(tensors: Sequence[torch.Tensor], device: torch.device | None) -> list[torch.Tensor]:
    """Returns the tensors to trace on: the given ones, or fake ones like them on `device`."""
    if device is None:
        return [x.detach() for x in tensors]  # so a tensor that is passed twice stays two inputs
    with FakeTensorMode(allow_non_fake_inputs=True):
        return [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device) for x in tensors]


def _make_bind(inputs: SymbolicInputs, traced: Sequence[Any], graph: Graph) -> Callable[[Sequence[Any]], Sizes | None]:
    """Returns the `bind` of a symbolic trace, which also requires the same non-tensor arguments as were traced."""

    def plain_values(arguments: Sequence[Any]) -> list[object]:
        return [None if isinstance(x, torch.Tensor) else argument_key(x) for x in arguments]

    fixed, symbols = plain_values(traced), {symbol.name: symbol for symbol in symbols_in(graph)}

    def bind(arguments: Sequence[Any]) -> Sizes | None:
        if plain_values(arguments) != fixed:
            return None
        sizes = inputs.bind([x for x in arguments if isinstance(x, torch.Tensor)])
        return None if sizes is None else {symbols[s.name]: value for s, value in sizes.items() if s.name in symbols}

    return bind


def _has_effects(node: fx.Node) -> bool:
    """Tells whether a node must stay even if nothing uses it.

    An operator that returns nothing is an assertion, which some versions of torch would remove as dead code.
    """
    return node.is_impure() or (isinstance(node.target, OpOverload) and not schema_of(node.target).returns)


def _require_one_device(graph: fx.Graph) -> None:
    """Refuses a graph on several devices. As in torch, a CPU tensor of rank 0 may be used with those of any device."""
    devices = set[torch.device]()
    for node in (node for node in graph.nodes if node.users):
        if isinstance(x := node.meta.get("val"), torch.Tensor) and (x.dim() or not x.is_cpu):
            devices.add(x.device)
            if len(devices) > 1 and node.op == "call_function":
                names = " and ".join(sorted(map(str, devices)))
                raise UnsupportedError(f"using more than one device ({names}) is not supported", where(node))


def _argument_names(function: Callable[..., Any], count: int) -> list[str]:
    """Names the first `count` positional arguments after the function's parameters. Those in `*xs` are xs0, xs1, ..."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        return [f"arg{k}" for k in range(count)]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "arg")
    return names[:count] + [f"{rest}{k}" for k in range(count - len(names))]
