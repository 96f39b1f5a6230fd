"""Lowers an FX graph of aten operators to the compiler's own graph, one node after another.

A node whose operator has a lowering in `lowerings/` becomes graph ops. Any other becomes a call of eager torch. For
example, `(x.t() + 1).relu()` is traced to the nodes `t`, `add` and `relu`, which become:

    input x: f32[2, 3]
    v0: f32[3, 2] = permute(x, dims=[1, 0])
    v1: f32[3, 2] = constant(value=1.0, dtype=f32, shape=[3, 2])
    v2: f32[3, 2] = add(v0, v1)
    v3: f32[3, 2] = constant(value=0.0, dtype=f32, shape=[3, 2])
    v4: f32[3, 2] = max(v2, v3)
    output v4 order=[1, 0]

FX keeps a fake tensor like each node's result in `node.meta["val"]`. The front end calls it the node's example, and
takes all shapes, types and strides from it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from perfboard.compiler.errors import CompileError, GraphError, StaticSizeError, UnsupportedError, with_location
from perfboard.compiler.frontend.lowerings import as_strided
from perfboard.compiler.frontend.lowerings.fallback import TensorArgument, call_torch
from perfboard.compiler.frontend.lowerings.table import Call, has_number_out_of_range, lowering_of
from perfboard.compiler.frontend.symbolic.expressions import (
    SYMBOLIC,
    SymbolicNumbers,
    TraceNumbers,
    expression,
    free_symbols,
    real_value,
)
from perfboard.compiler.frontend.tracing.locations import location_of
from perfboard.compiler.frontend.tracing.tracer import CHANGES_CAPTURED_TENSOR, DEPENDS_ON_VALUES, mutates
from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.call_ops import CallResult
from perfboard.compiler.graph.graph import Graph, Value
from perfboard.compiler.graph.symbols import symbols_in
from perfboard.compiler.graph.types import DType, Layout, TensorType
from perfboard.compiler.torch_internals import OpOverload, pytree
from perfboard.results.programs.locations import SourceLocation

aten = torch.ops.aten

_ARITHMETIC = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)


class Lowerer:
    """Builds a graph from an FX graph. Add the inputs, call `lower_body`, add the outputs, and then call `finish`.

    Tensors that the FX graph reads from `module`, such as weights, become further inputs, which are listed in
    `captured` and take their names from `names`. No input is marked as constant unless `constants` is true.
    """

    def __init__(
        self,
        module: fx.GraphModule,
        numbers: TraceNumbers,
        constants: bool,
        names: Mapping[torch.Tensor, str] | None = None,
    ) -> None:
        self.captured: dict[torch.Tensor, Value] = {}
        self._module, self._numbers, self._constants, self._names = module, numbers, constants, names or {}
        self._b = Builder()
        self._values: dict[fx.Node, Any] = {}

    def add_input(self, node: fx.Node, name: str, layout: Layout, constant: bool = False) -> None:
        self._values[node] = self._input(name, node.meta["val"], layout, constant)

    def lower_body(self, graph: fx.Graph) -> None:
        """Lowers each operator of the graph. An error names the user's line that called the operator."""
        locations: dict[fx.Node, SourceLocation | None] = {}
        for node in graph.nodes:
            # A node that torch added by itself takes the location of its first operand that has one.
            inherited = (locations[operand] for operand in node.all_input_nodes)
            location = locations[node] = location_of(node) or next(filter(None, inherited), None)
            self._b._draft.set_location(location)
            try:
                if node.op == "get_attr":
                    self._values[node] = self._capture(node)
                elif node.op not in ("placeholder", "output"):
                    self._values[node] = self._call(node)
            except CompileError as error:
                raise with_location(error, location.file_and_line if location else None) from None

    def add_output(self, node: fx.Node, traced_strides: Sequence[Any]) -> None:
        """Makes the node's value an output, with the strides that eager torch would give it."""
        value, strides = self._values[node], self._numbers.shape(traced_strides)
        try:
            self._b.output(value, strides=strides)
        except GraphError:  # the view's elements overlap, so the output is dense, with the same order of dimensions
            self._b.output(value, order=Layout(strides).order)

    def finish(self) -> Graph:
        return self._b.finish()

    def _type(self, example: torch.Tensor) -> TensorType:
        if example.layout is not torch.strided:
            raise UnsupportedError(f"a tensor with layout {example.layout} is not supported")
        if not self._numbers.knows(example):
            raise UnsupportedError("the shape of a result depends on a tensor's values")
        return TensorType(DType.of(example.dtype), self._numbers.shape(example.shape))

    def _input(self, name: str, example: torch.Tensor, layout: Layout, constant: bool) -> Value:
        kind, name = self._type(example), self._b._draft.fresh_name(name)
        return self._b.input(name, kind.dtype, kind.shape, layout.strides, layout.offset, constant and self._constants)

    def _attribute(self, node: fx.Node) -> Any:
        return operator.attrgetter(str(node.target))(self._module)

    def _capture(self, node: fx.Node) -> Value:
        """Returns the value of a tensor that the FX module holds: a constant for a literal number, or else an input."""
        tensor = self._attribute(node)
        if not isinstance(tensor, torch.Tensor):
            raise UnsupportedError("control flow on a tensor's values is not supported")
        is_literal = all(user.target is aten.lift_fresh_copy.default for user in node.users)
        if is_literal and tensor.numel() == 1 and not tensor.is_meta:
            return self._b.constant(tensor.item(), tensor.dtype, tensor.shape)
        if tensor not in self.captured:
            name = self._names.get(tensor, f"captured{len(self.captured)}")
            self.captured[tensor] = self._input(name, tensor, Layout.of(tensor), not tensor.is_inference())
        return self.captured[tensor]

    def _argument(self, node: fx.Node) -> Any:
        return self._numbers.number(self._values[node])

    def _real_argument(self, dtype: torch.dtype, node: fx.Node) -> Any:
        """Lowers an operand of floating-point arithmetic, which may be computed from a symbolic size.

        The kernel computes a factor such as `n ** -0.5` itself, so that one kernel serves every size.
        """
        number = self._values[node]
        if isinstance(number, torch.SymFloat) and isinstance(self._numbers, SymbolicNumbers) and free_symbols(number):
            return self._b.cast(real_value(self._b, expression(number), self._numbers), DType.of(dtype).compute_type)
        return self._argument(node)

    def _call(self, node: fx.Node) -> Any:
        """Lowers one call, or leaves it to eager torch if it has no lowering or its lowering refuses it."""
        example = node.meta.get("val")
        if isinstance(example, (*SYMBOLIC, int, float)):
            if not self._numbers.knows(example):
                raise UnsupportedError(f"tracing failed: {DEPENDS_ON_VALUES}")
            return example
        args: Any
        is_arithmetic = node.target in _ARITHMETIC and node.meta["val"].is_floating_point()
        argument = functools.partial(self._real_argument, node.meta["val"].dtype) if is_arithmetic else self._argument
        args, kwargs = fx.node.map_arg(node.args, argument), fx.node.map_arg(node.kwargs, self._argument)
        if node.target is operator.getitem:
            return args[0][args[1]]
        if not isinstance(node.target, OpOverload):
            raise UnsupportedError(f"{node.target} is not supported")
        if mutates(node.target):
            raise UnsupportedError(CHANGES_CAPTURED_TENSOR)
        is_in_region = node.graph is not self._module.graph
        if node.target is as_strided.AS_STRIDED and (source := as_strided.source_of(node, offsets_hold=is_in_region)):
            return as_strided.lower(self._b, self._values[source], source.meta["val"], node.meta["val"], self._numbers)
        if (lowering := lowering_of(node.target)) is not None:
            try:
                return self._lower(node, lowering, args, kwargs)
            except StaticSizeError:
                raise
            except (UnsupportedError, GraphError) as error:
                # torch has accepted the call. With symbols, it may know more about them than the graph does.
                if isinstance(error, GraphError) and self._has_symbols((args, kwargs, example)):
                    raise StaticSizeError(f"{node.target}: {error.cause}") from None
        return self._fallback(node, node.target)

    def _has_symbols(self, things: Any) -> bool:
        if not isinstance(self._numbers, SymbolicNumbers):
            return False
        leaves = (self._numbers.shape(x.shape) if torch.is_tensor(x) else x for x in pytree.tree_leaves(things))
        return bool(symbols_in(tuple(leaves)))

    def _lower(self, node: fx.Node, lowering: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Runs a lowering, and checks that its results have the types that torch gives them."""
        examples = [x for x in pytree.tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]
        if not examples:
            return node.meta.get("val")
        if has_number_out_of_range(node.target, args, kwargs, examples[0].dtype):
            raise UnsupportedError(f"a number is out of range for {examples[0].dtype}")
        types = [self._type(example) for example in examples]
        order = Layout(self._numbers.shape(examples[0].stride())).order
        result = lowering(Call(self._b, tuple(types), order), *args, **kwargs)
        if (found := [value.type for value in pytree.tree_leaves(result) if value is not None]) != types:
            raise GraphError(f"it gives {', '.join(map(str, found))} where torch has {', '.join(map(str, types))}")
        return result

    def _fallback(self, node: fx.Node, target: OpOverload) -> Any:
        """Adds a call of eager torch, and returns its results in the structure that the operator gives them."""

        def operand(source: fx.Node) -> Any:
            value = self._argument(source)
            if not isinstance(value, Value):
                return value
            example = self._attribute(source) if source.op == "get_attr" else source.meta["val"]
            return TensorArgument(value, self._numbers.shape(example.stride()))

        args: Any
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), operand)
        call = call_torch(self._b, target, args, kwargs)
        examples, structure = pytree.tree_flatten(node.meta.get("val"))
        for position in used_results(node):
            if isinstance(example := examples[position], torch.Tensor):
                kind, strides = self._type(example), self._numbers.shape(example.stride())
                examples[position] = self._b._draft.add(CallResult(position, kind.dtype, kind.shape, strides), call)
        return pytree.tree_unflatten(examples, structure)


def used_results(node: fx.Node) -> list[int]:
    """Returns the positions of the node's flattened results that are used.

    The unused ones may have a type that a graph lacks, as a random seed often does.
    """
    example = node.meta.get("val")
    count = len(pytree.tree_leaves(example))
    is_flat = isinstance(example, tuple | list) and not any(isinstance(part, tuple | list) for part in example)
    if is_flat and all(user.target is operator.getitem for user in node.users):
        return sorted({operator.index(user.args[1]) % count for user in node.users if user.users})  # type: ignore[arg-type]
    return list(range(count))
