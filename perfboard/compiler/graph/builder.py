"""Builds graphs from Python, and spells out torch's implicit type promotion and broadcasting as ops."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import torch

from perfboard.compiler.errors import GraphError, ScheduleError, StaticSizeError
from perfboard.compiler.graph import layout_ops, pack_ops, reduce_ops
from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.graph.gather_ops import Gather
from perfboard.compiler.graph.graph import Graph, Node, Port, Value
from perfboard.compiler.graph.layout_ops import Pad
from perfboard.compiler.graph.ops import Cast, Constant, Iota, Narrow, Op, Pointwise, SizeValue, arity_message
from perfboard.compiler.graph.pack_ops import Pack
from perfboard.compiler.graph.promotion import Operand, broadcast_shape, common_shape, promote
from perfboard.compiler.graph.steps import Schedule, ScheduleStep
from perfboard.compiler.graph.types import (
    ALIGNMENT,
    Dims,
    DType,
    DTypeKind,
    Layout,
    Scalar,
    Shape,
    TensorType,
    as_tuple,
)
from perfboard.compiler.graph.user_code import calling_frames, lines_of, user_location
from perfboard.compiler.graph.verify import RESERVED, infer, verify, verify_input, verify_output
from perfboard.compiler.index.sizes import Size, Symbol, Symbolic, is_size
from perfboard.results.programs.locations import SourceLocation

AnyDType = DType | torch.dtype | str

_ON_BOOL = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_ROUNDINGS = {"floor", "ceil", "trunc", "round"}
_KEEP_SCALAR_PRECISE = {"add", "sub", "mul", "div", "pow"}


class Builder:
    """Builds a `Graph`: declare inputs, apply ops, declare outputs, then `finish`.

    Each op is checked at once, and raises `GraphError` where its operands and attributes do not fit. It returns a
    value, which stands for its result in later ops of the same builder. An element type is a torch dtype or a name
    such as "f32". A size is a whole number, or what `symbol` returns, or an expression in these.
    """

    def __init__(self) -> None:
        self._draft = GraphDraft()

    def symbol(self, name: str, multiple: int = 1) -> Size:
        """Declares a size that may differ from call to call, and is a multiple of `multiple`. Use it in an input."""
        symbol = Symbol(name, multiple)
        self._draft.claim(name)
        return symbol.size

    def input(
        self,
        name: str,
        dtype: AnyDType,
        shape: Sequence[Size],
        strides: Sequence[Size] | None = None,
        offset: int = 0,
        constant: bool = False,
    ) -> Value:
        """Declares the graph's next input, row-major by default. Of its storage `offset`, only the alignment matters.

        Strides and offset count elements. Mark a weight as `constant`: with the option `pack_weights`, it may then be
        packed once for all calls.
        """
        value = Value(name, TensorType(DType.of(dtype), as_tuple(shape, "shape")))
        strides = Layout.dense(value.type.shape).strides if strides is None else as_tuple(strides, "strides")
        verify_input(Port(value, Layout(strides, offset)))
        self._draft.claim(name)
        self._draft.inputs.append(Port(value, Layout(strides, offset % (ALIGNMENT // value.type.dtype.size)), constant))
        return value

    def output(self, value: Value, order: Sequence[int] | None = None, strides: Sequence[Size] | None = None) -> None:
        """Makes `value` the next output. `order` lists its dimensions in memory, outermost first; row-major by default.

        Along a dimension of stride 0, as in an expanded tensor, only the first element is stored.
        """
        require_values(value)
        if order is not None and strides is not None:
            raise GraphError("give an output an order or strides, not both")
        layout = Layout.dense(value.type.shape, order) if strides is None else Layout(as_tuple(strides, "strides"))
        port = Port(value, layout)
        verify_output(port)
        self._draft.outputs.append(port)

    def schedule(self, value: Value, schedule: Schedule) -> None:
        """Adds steps to the schedule of the op that makes `value`."""
        require_values(value)
        if not isinstance(schedule, Schedule):
            raise ScheduleError(f"a schedule must be a Schedule, not {type(schedule).__name__}")
        self._draft.add_steps(value, schedule._steps)

    def finish(self) -> Graph:
        """Returns the graph built so far, for `compile`, `interpret` or `to_text`. It must have an output."""
        return self._draft.finish()

    def constant(self, value: Scalar, dtype: AnyDType, shape: Sequence[Size] = ()) -> Value:
        """Makes a tensor with `value` in every element, rounded to the type."""
        return self._draft.add(Constant(value, DType.of(dtype), as_tuple(shape, "shape")))

    def iota(self, size: Size) -> Value:
        """Makes the i64 vector 0, 1, ..., size - 1."""
        return self._draft.add(Iota(size))

    def size(self, size: Size) -> Value:
        """Makes an i64 of rank 0 that holds a size."""
        return self._draft.add(SizeValue(size))

    def cast(self, x: Value, dtype: AnyDType) -> Value:
        """Converts to another element type. Unlike `narrow`, it always rounds at this point."""
        require_values(x)
        return x if x.type.dtype is DType.of(dtype) else self._draft.add(Cast(DType.of(dtype)), x)

    def narrow(self, x: Value, dtype: AnyDType) -> Value:
        """Converts f32 to f16 or bf16 at the end of a computation. Rounding may wait until the value is stored."""
        require_values(x)
        return x if x.type.dtype is DType.of(dtype) else self._draft.add(Narrow(DType.of(dtype)), x)

    def pointwise(self, function: str, *operands: Operand) -> Value:
        """Applies a primitive function such as "add" or "exp". Operands are promoted and broadcast as in torch."""
        if function not in FUNCTIONS:
            raise GraphError(f"unknown function {function}; the functions are {', '.join(FUNCTIONS)}")
        spec = FUNCTIONS[function]
        if len(operands) != spec.arity:
            raise GraphError(f"{function}: {arity_message(spec.arity, len(operands))}")
        shape = broadcast_shape(operands)
        if function == "where":
            return self._where(*operands, shape=shape)

        # torch compares i8 with u8 as int16, which graphs lack.
        mixed_bytes = {x.type.dtype for x in operands if _rank(x) and isinstance(x, Value)} == {DType.i8, DType.u8}
        dtype = DType.i32 if spec.compares and mixed_bytes else promote(*operands)
        if dtype.kind is not DTypeKind.FLOAT and function in _ROUNDINGS:
            return coerce(self, operands[0], dtype, shape)
        if dtype.kind is not DTypeKind.FLOAT and spec.kinds == {DTypeKind.FLOAT}:
            dtype = promote(1.0)
        if dtype is DType.bool:
            function = _ON_BOOL.get(function, function)
            dtype = DType.u8 if spec.compares else dtype
        # torch does not round a number to f16 or bf16 before arithmetic with it.
        precise = function in _KEEP_SCALAR_PRECISE and any(_rank(operand) == 0 for operand in operands)
        if precise and dtype.compute_type is not dtype:
            wide = []
            for x in operands:
                rounded = self.cast(x, dtype) if isinstance(x, Value) and _rank(x) else x
                wide.append(coerce(self, rounded, DType.f32, shape))
            return self.narrow(self._draft.add(Pointwise(function), *wide), dtype)
        return self._draft.add(Pointwise(function), *(coerce(self, operand, dtype, shape) for operand in operands))

    def _where(self, condition: Operand, *arms: Operand, shape: Shape) -> Value:
        dtype = promote(*arms)
        if promote(condition) is not DType.bool:
            raise GraphError(f"where: the condition must be bool, not {promote(condition)}")
        mask = coerce(self, condition, DType.bool, shape)
        return self._draft.add(Pointwise("where"), mask, *(coerce(self, arm, dtype, shape) for arm in arms))

    def slice(self, x: Value, dim: int, start: Size | None = None, stop: Size | None = None, step: int = 1) -> Value:
        """Slices one dimension as Python would. Where the size is symbolic, the bounds must lie inside it."""
        dim = _dim(dim, x)
        shape = x.type.shape
        first = _bound(start or 0, shape[dim])
        end = shape[dim] if stop is None else _bound(stop, shape[dim])
        starts: list[Size] = [0] * len(shape)
        stops, steps = list(shape), [1] * len(shape)
        starts[dim] = first
        stops[dim] = first if end < first else end
        steps[dim] = step
        return self._draft.add(layout_ops.Slice(tuple(starts), tuple(stops), tuple(steps)), x)

    def pad(self, x: Value, low: Sequence[Size], high: Sequence[Size], value: Scalar = 0) -> Value:
        """Adds `low` and `high` elements of `value` at the ends of each dimension. A negative width removes them."""
        return self._draft.add(layout_ops.Pad(as_tuple(low, "low"), as_tuple(high, "high"), value), x)

    def cat(self, parts: Sequence[Value], dim: int = 0) -> Value:
        """Joins values along a dimension, promoting their types."""
        parts = as_tuple(parts, "parts")
        if not parts:
            raise GraphError("cat: takes at least 1 operand")
        require_values(*parts)
        dtype = promote(*parts)
        return self._draft.add(layout_ops.Cat(_dim(dim, parts[0])), *(self.cast(part, dtype) for part in parts))

    def permute(self, x: Value, dims: Sequence[int]) -> Value:
        """Reorders dimensions: result dimension `j` is dimension `dims[j]` of `x`."""
        return self._draft.add(layout_ops.Permute(_dims(dims, x)), x)

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        """Gives `x` another shape, keeping its elements in row-major order. No size may be -1."""
        return self._draft.add(layout_ops.Reshape(as_tuple(shape, "shape")), x)

    def expand_shape(self, x: Value, groups: Sequence[Sequence[int]], shape: Sequence[Size]) -> Value:
        """Splits dimension `j` into the dimensions `groups[j]` of `shape`."""
        return self._draft.add(layout_ops.ExpandShape(_groups(groups), as_tuple(shape, "shape")), x)

    def collapse_shape(self, x: Value, groups: Sequence[Sequence[int]]) -> Value:
        """Joins the dimensions `groups[j]` into dimension `j`."""
        return self._draft.add(layout_ops.CollapseShape(_groups(groups)), x)

    def broadcast(self, x: Value, shape: Sequence[Size]) -> Value:
        """Repeats dimensions of size 1 and adds leading ones, as torch's `expand` does."""
        require_values(x)
        shape = as_tuple(shape, "shape")
        return x if x.type.shape == shape else self._draft.add(layout_ops.Broadcast(shape), x)

    def flip(self, x: Value, dims: Sequence[int]) -> Value:
        """Reverses the order along each of `dims`."""
        return self._draft.add(layout_ops.Flip(tuple(sorted(_dims(dims, x)))), x)

    def relayout(self, x: Value, order: Sequence[int]) -> Value:
        """Declares a memory order, outermost dimension first. It changes no value and limits nothing."""
        return self._draft.add(layout_ops.Relayout(as_tuple(order, "order")), x)

    def window(
        self,
        x: Value,
        dims: Sequence[int],
        sizes: Sequence[Size],
        strides: Sequence[int],
        dilations: Sequence[int] = (),
    ) -> Value:
        """Slides a window along each of `dims`, as torch's `unfold` does. The windows' own dimensions go last."""
        dims = _dims(dims, x)
        gaps = as_tuple(dilations, "dilations") or (1,) * len(dims)
        return self._draft.add(layout_ops.Window(dims, as_tuple(sizes, "sizes"), as_tuple(strides, "strides"), gaps), x)

    def reduce(self, function: str, x: Value, dims: Sequence[int]) -> Value:
        """Removes `dims` by "sum", "prod", "max" or "min". The result has the type of `x`."""
        require_values(x)
        return self._draft.add(reduce_ops.Reduce(function, tuple(sorted(_dims(dims, x)))), x)

    def matmul(self, left: Value, right: Value) -> Value:
        """Multiplies matrices, and broadcasts their leading dimensions."""
        require_values(left, right)
        batch = common_shape([left.type.shape[:-2], right.type.shape[:-2]])
        left, right = (self.broadcast(x, batch + x.type.shape[-2:]) for x in (left, right))
        return self._draft.add(reduce_ops.Matmul(), left, right)

    def conv(
        self,
        x: Value,
        weight: Value,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        padding: Sequence[int] = (),
        groups: int = 1,
    ) -> Value:
        """Convolves with channels last: `x` is [n, *places, c] and `weight` is [*window, c / groups, f]."""
        geometry = as_tuple(strides, "strides"), as_tuple(dilations, "dilations"), as_tuple(padding, "padding")
        return self._draft.add(reduce_ops.Conv(*geometry, groups), x, weight)

    def gather(self, x: Value, dims: Sequence[int], *indices: Value) -> Value:
        """Takes the elements of `x` that an index for each of `dims` names. One outside `x` raises IndexError.

        The indices have the rank of `x`, and are broadcast with each other and with its other dimensions.
        """
        require_values(x, *indices)
        dims = _dims(dims, x)
        others = tuple(1 if dim in dims else size for dim, size in enumerate(x.type.shape))
        shape = common_shape([others, *(index.type.shape for index in indices)])
        return self._draft.add(Gather(dims), x, *(coerce(self, index, DType.i64, shape) for index in indices))

    def pack(
        self,
        x: Value,
        inner_dims_pos: Sequence[int],
        inner_tiles: Sequence[int],
        outer_dims_perm: Sequence[int] | None = None,
        padding_value: Scalar | None = None,
    ) -> Value:
        """Cuts dimensions into tiles, as `perfboard.compiler.pack` does to a tensor."""
        op = pack_ops.Pack(*pack_ops.tiling_of(inner_dims_pos, inner_tiles, outer_dims_perm), padding_value)
        return self._draft.add(op, x)

    def unpack(
        self,
        x: Value,
        shape: Sequence[Size],
        inner_dims_pos: Sequence[int],
        inner_tiles: Sequence[int],
        outer_dims_perm: Sequence[int] | None = None,
    ) -> Value:
        """Undoes `pack`, and truncates the result to `shape`."""
        op = pack_ops.Unpack(
            *pack_ops.tiling_of(inner_dims_pos, inner_tiles, outer_dims_perm), as_tuple(shape, "shape")
        )
        return self._draft.add(op, x)


def coerce(b: Builder, x: Operand, dtype: DType, shape: Shape) -> Value:
    """Converts a value, a number or a size to a value of this type and shape."""
    if isinstance(x, Symbolic):
        x = b.size(x)
    return b.broadcast(b.cast(x, dtype), shape) if isinstance(x, Value) else b.constant(x, dtype, shape)


def keep_dims(b: Builder, reduced: Value, dims: Sequence[int]) -> Value:
    """Puts the dimensions that a reduction removed back into its result, with size 1, like torch's `keepdim`."""
    rank = reduced.type.rank + len(dims)
    lost = {dim % rank for dim in dims}
    sizes = iter(reduced.type.shape)
    return b.reshape(reduced, [1 if dim in lost else next(sizes) for dim in range(rank)])


def _bound(at: Size, size: Size) -> Size:
    """Normalizes a slice's bound as Python does: a negative one counts from the end, and both ends clamp."""
    if not (at < 0 or is_size(at)):
        raise StaticSizeError(f"it is not known whether {at} counts from the start or from the end")
    at = at + size if at < 0 else at
    if at < 0:
        return 0
    return size if at >= size else at


def _rank(x: Operand) -> int:
    return x.type.rank if isinstance(x, Value) else 0


def _groups(groups: Sequence[Sequence[int]]) -> tuple[Dims, ...]:
    return tuple(as_tuple(group, "each of groups") for group in as_tuple(groups, "groups"))


def _dims(dims: Sequence[int], x: Value) -> Dims:
    return tuple(_dim(dim, x) for dim in as_tuple(dims, "dims"))


def _dim(dim: int, x: Value) -> int:
    require_values(x)
    if not -x.type.rank <= dim < x.type.rank:
        raise GraphError(f"{x.type} has no dimension {dim}")
    return dim % x.type.rank


class GraphDraft:
    """Holds a graph while it is being built: its nodes so far, and the names in use.

    Each `Builder` has one. The parser and the tracer also use it directly, for what the builder has no public method
    for.
    """

    def __init__(self) -> None:
        self._locate: Callable[[], SourceLocation | None] = _callers_location
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self._nodes: list[Node] = []
        self._names: set[str] = set()
        self._numbers = itertools.count()

    def set_location(self, location: SourceLocation | None) -> None:
        """Gives the nodes that follow this location. Until then, a node has that of the builder's caller."""
        self._locate = lambda: location

    def add(self, op: Op, *operands: Value) -> Value:
        """Appends a node for any op, and returns its result. The op's constants are rounded to the element type."""
        require_values(*operands)
        if isinstance(op, Constant):
            op = dataclasses.replace(op, value=op.dtype.convert(op.value))
        elif isinstance(op, Pad) and operands:
            op = dataclasses.replace(op, value=operands[0].type.dtype.convert(op.value))
        elif isinstance(op, Pack) and operands and op.padding_value is not None:
            op = dataclasses.replace(op, padding_value=operands[0].type.dtype.convert(op.padding_value))
        result = Value(self.fresh_name(), infer(op, *operands))
        self.claim(result.name)
        self._nodes.append(Node(result, op, operands, self._locate()))
        return result

    def add_steps(self, value: Value, steps: tuple[ScheduleStep, ...]) -> None:
        """Appends steps to the schedule of the op that makes `value`."""
        at = next((at for at in reversed(range(len(self._nodes))) if self._nodes[at].result == value), None)
        if at is None:
            raise ScheduleError(f"{value.name} is an input, which has no loops to schedule")
        self._nodes[at] = dataclasses.replace(self._nodes[at], schedule=self._nodes[at].schedule + steps)

    def rename_last(self, value: Value, name: str) -> Value:
        """Renames `value` if it is the result of the newest node, and returns the value to use from now on."""
        if not self._nodes or self._nodes[-1].result != value or name == value.name:
            return value
        self.claim(name)
        self._nodes[-1] = dataclasses.replace(self._nodes[-1], result=Value(name, value.type))
        return self._nodes[-1].result

    def fresh_name(self, wanted: str | None = None) -> str:
        """Returns a name that is neither taken nor reserved, and prefers `wanted`."""
        stem = f"{wanted}_" if wanted else "v"
        name = wanted
        while not name or name in self._names or RESERVED.fullmatch(name):
            name = f"{stem}{next(self._numbers)}"
        return name

    def claim(self, name: str) -> None:
        """Marks a name as taken. Raises GraphError if it already is."""
        if name in self._names:
            raise GraphError(f"{name} is defined twice")
        self._names.add(name)

    def finish(self) -> Graph:
        graph = Graph(tuple(self.inputs), tuple(self._nodes), tuple(self.outputs))
        verify(graph)
        return graph


def _callers_location() -> SourceLocation | None:
    return user_location(lines_of(calling_frames(lambda frame: False)))


def require_values(*operands: object) -> None:
    for operand in operands:
        if not isinstance(operand, Value):
            raise GraphError(f"expected a value of the graph, found a {type(operand).__name__}")
