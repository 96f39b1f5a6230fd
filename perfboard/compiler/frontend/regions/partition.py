"""Splits a graph from torch.compile into regions that can be compiled, and the nodes that must run between them.

The result is a host graph, which runs in eager torch and calls the code of each region. For example, this compiler has
no complex numbers, so `y = (x + 1).t(); return rfft(y).abs() * 2 + y[:, :3]` becomes:

    a = region0(x)          # x + 1
    b = abs(rfft(a.t()))    # in eager torch
    return region1(b, a)    # b * 2 + a.t()[:, :3]

Views, such as `a.t()` here, and arithmetic on sizes belong to no one region: they are recomputed wherever they are
needed. So a region writes only tensors that own their storage, and results alias each other and the inputs just as they
do in eager torch.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import sympy
import torch
from torch import fx

from perfboard.compiler.frontend.fx_lowering import used_results
from perfboard.compiler.frontend.lowerings import as_strided
from perfboard.compiler.frontend.lowerings.fallback import reads_storage
from perfboard.compiler.frontend.lowerings.table import GRAPH_DTYPES, lowering_of
from perfboard.compiler.frontend.regions.eager_ops import EagerOp, allocated_by, tensors_in
from perfboard.compiler.frontend.symbolic.expressions import SYMBOLIC, evaluator, expression, free_symbols
from perfboard.compiler.frontend.tracing.tracer import mutates
from perfboard.compiler.torch_internals import OpOverload, is_zero_tensor, pytree

aten = torch.ops.aten

_GEOMETRY = (aten.sym_size, aten.sym_stride, aten.sym_numel, aten.sym_storage_offset)
_ARGUMENTS = (fx.Node, int, float, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)


@dataclass(frozen=True)
class Region:
    """Holds a part of `module` that is compiled as a whole.

    `graph` takes the value of each symbol in `variables`, and then a tensor for each of `inputs`, which are nodes of
    `module`.
    """

    module: fx.GraphModule
    graph: fx.Graph
    variables: tuple[sympy.Symbol, ...]
    inputs: tuple[fx.Node, ...]
    device: torch.device


def does_work(node: fx.Node) -> bool:
    """Tells whether a node computes on tensors, unlike a view, a check, or arithmetic on numbers."""
    if node.op != "call_function" or node.target is operator.getitem or as_strided.is_view(node):
        return False
    if getattr(node.target, "overloadpacket", None) in _GEOMETRY:
        return False
    return any(_tensors(other) for other in (node, *node.all_input_nodes))


def _work_inside(node: fx.Node, module: fx.GraphModule) -> Iterator[fx.Node]:
    """Yields each node that computes something in an operator's subgraphs, such as both branches of `torch.cond`."""
    for operand in (operand for operand in node.all_input_nodes if operand.op == "get_attr"):
        if isinstance(held := operator.attrgetter(str(operand.target))(module), fx.GraphModule):
            for inner in filter(does_work, held.graph.nodes):
                yield from (inner, *_work_inside(inner, held))


def _tensors(node: fx.Node) -> list[torch.Tensor]:
    return tensors_in(node.meta.get("val"))


def _is_number_on_cpu(x: torch.Tensor) -> bool:
    return x.is_cpu and not x.dim()


class RegionPartitioner:
    """Splits a module into regions, in one greedy pass over its nodes.

    Nodes gather in a pending region, which ends when an eager node needs one of its results or has side effects.
    `compiled` turns each region into a function. Afterwards, `host` is a module that does the work of `module` by
    calling those functions, and `eager` lists the operators that it runs itself.
    """

    def __init__(self, module: fx.GraphModule, compiled: Callable[[Region], Callable[..., Any]]) -> None:
        self.eager: list[EagerOp] = []
        self.eager_nodes: dict[fx.Node, EagerOp] = {}  # those of `eager` that are nodes of `host`
        self._materialized: list[fx.Node] = []  # the results of eager operators and of regions
        self._module, self._compile_region = module, compiled
        nodes = list(module.graph.nodes)
        devices = (x.device for node in nodes for x in _tensors(node) if not x.is_cpu)
        self.device = next(devices, torch.device("cpu"))

        self._host = fx.Graph()
        self._on_host = {node: self._host.node_copy(node) for node in nodes if node.op == "placeholder"}
        self._variables: dict[sympy.Symbol, fx.Node] = {}
        for node, copy in self._on_host.items():
            self._read_variables(node.meta.get("val"), copy)

        self._eager_reasons = {node: self._why_eager(node) for node in nodes if node.op == "call_function"}
        # The views and numbers that are recomputed where needed, each with the stored tensors that it derives from.
        self._recomputed: dict[fx.Node, list[fx.Node]] = {}
        self._readers = defaultdict[fx.Node, list[fx.Node]](list)
        for node in nodes:
            if node.op == "get_attr" or self._is_computable(node):
                self._recomputed[node] = []
            elif self._is_plain_view(node):
                self._recomputed[node] = self._sources(node)
            else:
                for source in self._sources(node):
                    self._readers[source].append(node)

        self._pending: dict[fx.Node, None] = {}
        for node in nodes:
            if node not in self._recomputed and node not in self._on_host and node not in self._pending:
                self._place(node)
        self.host = fx.GraphModule(module, self._host)

    def passed_bytes(self) -> int:
        """Returns the bytes of the tensors that pass between regions and eager operators, and are not final results."""
        results = self._sources(self._module.graph.output_node())
        parts = [user for node in self._materialized for user in node.users if user.target is operator.getitem]
        return allocated_by(self._materialized) - allocated_by({*self._materialized, *parts}.intersection(results))

    def _read_variables(self, example: Any, node: fx.Node) -> None:
        """Notes how the host graph can read each symbol of an input: as the input itself, or as a size or a stride."""
        places: list[tuple[Any, Any, tuple[int, ...]]] = [(example, None, ())]
        if isinstance(example, torch.Tensor) and example.layout is torch.strided:
            places += [(size, aten.sym_size.int, (dim,)) for dim, size in enumerate(example.shape)]
            places += [(stride, aten.sym_stride.int, (dim,)) for dim, stride in enumerate(example.stride())]
        for number, read, where in places:
            expr = expression(number) if isinstance(number, torch.SymInt) else None
            if isinstance(expr, sympy.Symbol) and expr not in self._variables:
                self._variables[expr] = self._host.call_function(read, (node, *where)) if read else node

    def _is_computable(self, node: fx.Node) -> bool:
        """Tells whether the node is a number that can be computed from the inputs' symbols alone."""
        example = node.meta.get("val")
        return isinstance(example, SYMBOLIC) and self._variables.keys() >= free_symbols(example)

    def _is_plain_view(self, node: fx.Node) -> bool:
        if node.target is operator.getitem:
            return node.all_input_nodes[0] in self._recomputed
        return as_strided.is_view(node) and not self._eager_reasons[node]

    def _sources(self, node: fx.Node) -> list[fx.Node]:
        """Returns the nodes whose results this node reads, looking through those that are recomputed."""
        return [source for operand in node.all_input_nodes for source in self._recomputed.get(operand, [operand])]

    def _why_eager(self, node: fx.Node) -> str | None:
        """Returns the reason why no region can hold the node, or None if one can."""
        target = node.target
        if not _is_built_in(target):
            return "it is not one of torch's built-in operators"
        if target is as_strided.AS_STRIDED:
            is_lowered = as_strided.source_of(node) is not None
        else:
            is_lowered = bool(lowering_of(target))
        if mutates(target):
            return "it changes a tensor in place"
        if not is_lowered and (reads_storage(target) or target.is_view):
            return "it depends on how a tensor is stored"
        arguments = pytree.tree_leaves((node.args, node.kwargs))
        if node.kwargs.get("pin_memory") or not all(isinstance(argument, _ARGUMENTS) for argument in arguments):
            return "a graph cannot hold one of its arguments"
        results = pytree.tree_leaves(node.meta.get("val"))
        results = [results[position] for position in used_results(node)]
        if not any(isinstance(x, torch.Tensor) for x in results):
            return "it gives no tensor"
        operands = [operand.meta.get("val") for operand in node.all_input_nodes]
        if not all(isinstance(x, (torch.Tensor, *SYMBOLIC)) for x in operands):
            return "a graph cannot hold one of its arguments"
        takes_numbers = is_lowered or torch.Tag.pointwise in target.tags
        operand_reason = next(self._unsupported_reasons(operands, takes_numbers), None)
        return operand_reason or next(self._unsupported_reasons(results, False), None)

    def _unsupported_reasons(self, examples: Sequence[Any], cpu_numbers_allowed: bool) -> Iterator[str]:
        """Yields the reasons why a region could not hold these tensors and numbers."""
        for x in examples:
            if isinstance(x, torch.Tensor):
                if x.dtype not in GRAPH_DTYPES:
                    yield f"graphs have no element type {x.dtype}"
                if x.layout is not torch.strided or x.is_nested or x.is_neg() or is_zero_tensor(x):
                    yield "a tensor is not plain memory"
                if x.device != self.device and not (cpu_numbers_allowed and _is_number_on_cpu(x)):
                    yield f"a tensor is on {x.device}, not on {self.device}"
                if self.device.type not in ("cpu", "cuda"):
                    yield f"there is no target for {self.device}"
            if not self._variables.keys() >= free_symbols(x):
                yield "a size or a number depends on a tensor's values"

    def _place(self, node: fx.Node) -> None:
        """Adds the node to the pending region, or else to the host graph."""
        reason = self._eager_reasons.get(node)
        if node.op == "call_function" and reason is None:
            self._pending |= dict.fromkeys([node, *(user for user in node.users if user.target is operator.getitem)])
            return
        # If the order cannot matter, the node runs before the pending ones, so that it does not split their region.
        has_effects = does_work(node) and (node.is_impure() or not _is_built_in(node.target))
        if node.op == "output" or has_effects or any(source in self._pending for source in self._sources(node)):
            self._finish_region()
        self._on_host[node] = self._host.node_copy(node, self._host_value)
        if reason and does_work(node) and not self._is_host_arithmetic(node):
            self.eager.append(EagerOp.of(node, reason))
            self.eager_nodes[self._on_host[node]] = self.eager[-1]
            self._materialized.append(node)
            for inner in _work_inside(node, self._module):
                self.eager.append(EagerOp.of(inner, f"it is inside {node.name}"))
                self._materialized.append(inner)

    def _is_host_arithmetic(self, node: fx.Node) -> bool:
        """Tells whether the node works only on CPU tensors of rank 0, in a graph for another device.

        torch.compile passes a Python float as such a tensor. Work on it launches nothing on the device, and is not
        counted.
        """
        tensors = (x for other in (node, *node.all_input_nodes) for x in _tensors(other))
        return self.device.type != "cpu" and all(map(_is_number_on_cpu, tensors))

    def _host_value(self, node: fx.Node) -> fx.Node:
        if node not in self._on_host:
            self._on_host[node] = self._recompute(node, self._host, self._variables, self._host_value)
        return self._on_host[node]

    def _recompute(
        self,
        node: fx.Node,
        graph: fx.Graph,
        variables: dict[sympy.Symbol, fx.Node],
        value: Callable[[fx.Node], fx.Node],
    ) -> fx.Node:
        """Copies a node into a graph. `value` gives its operands there, and `variables` its symbols."""
        if not self._is_computable(node):
            return graph.node_copy(node, value)
        example = node.meta["val"]
        copy = graph.call_function(_number_function(example, tuple(variables)), tuple(variables.values()))
        copy.meta["val"] = example
        return copy

    def _symbols_used(self, nodes: Sequence[fx.Node]) -> set[sympy.Symbol]:
        """Returns the symbols in these nodes, and in the recomputed nodes that they read."""
        if not self._variables:
            return set()
        found, seen, waiting = set[sympy.Symbol](), set(nodes), list(nodes)
        while waiting:
            node = waiting.pop()
            found.update(*map(free_symbols, pytree.tree_leaves(node.meta.get("val"))))
            if not self._is_computable(node):
                operands = [x for x in node.all_input_nodes if x in self._recomputed and x not in seen]
                waiting += operands
                seen.update(operands)
        return found

    def _finish_region(self) -> None:
        """Makes a region of the pending nodes, and adds a call of it to the host graph."""
        body, self._pending = self._pending, {}
        if not body:
            return
        outputs = [node for node in body if any(reader not in body for reader in self._readers[node])]
        # A region needs an output, even if it is there only to draw its random numbers.
        outputs = outputs or [next(node for node in reversed(body) if torch.is_tensor(node.meta.get("val")))]
        inputs = list(dict.fromkeys(source for node in body for source in self._sources(node) if source not in body))
        self._materialized += outputs

        graph = fx.Graph()
        used = self._symbols_used([*inputs, *body])
        variables = {variable: graph.placeholder(variable.name) for variable in self._variables if variable in used}
        copies = {node: graph.placeholder(node.name) for node in inputs}
        for node, copy in copies.items():
            copy.meta["val"] = node.meta["val"]

        def value(node: fx.Node) -> fx.Node:
            if node not in copies:
                copies[node] = self._recompute(node, graph, variables, value)
            return copies[node]

        for node in body:
            value(node)
        graph.output([copies[node] for node in outputs])

        run = self._compile_region(Region(self._module, graph, tuple(variables), tuple(inputs), self.device))
        call = self._host.call_function(run, (*map(self._variables.get, variables), *map(self._host_value, inputs)))
        for position, node in enumerate(outputs):
            self._on_host[node] = self._host.call_function(operator.getitem, (call, position))


def _is_built_in(target: object) -> TypeGuard[OpOverload]:
    return isinstance(target, OpOverload) and target.namespace in ("aten", "prims")


def _number_function(number: Any, variables: tuple[sympy.Symbol, ...]) -> Callable[..., Any]:
    """Returns a function that computes a symbolic number from the values of `variables`."""
    kind, evaluate = number.node.pytype, evaluator(expression(number), variables)

    def calculate(*values: int) -> Any:
        return kind(evaluate(*values))

    return calculate
