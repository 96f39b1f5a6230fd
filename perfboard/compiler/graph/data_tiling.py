"""Implements data tiling, as IREE calls it: a contraction's operands are packed to fit a CPU's register tile."""

import dataclasses
import itertools

from perfboard.compiler.graph.graph import Graph, Node, Value
from perfboard.compiler.graph.layout_ops import Broadcast, LayoutOp
from perfboard.compiler.graph.ops import Cast, Op
from perfboard.compiler.graph.pack_ops import Pack, Unpack
from perfboard.compiler.graph.reduce_ops import Conv, Matmul, TiledMatmul
from perfboard.compiler.graph.symbols import symbols_in
from perfboard.compiler.graph.types import Dims
from perfboard.compiler.graph.verify import infer
from perfboard.compiler.index.sizes import total, typical_value
from perfboard.compiler.targets import CpuTarget
from perfboard.results.programs.decisions import Decision, DecisionKind

MAX_GROWTH = 2  # a view of a weight counts as constant if it is at most this many times as large as the weight
MAX_KEPT_BYTES = 1 << 20  # the limit on packed weights; a whole model's would double its memory for a few percent


def constant_values(graph: Graph) -> set[Value]:
    """Returns the constant inputs, and their views and casts that are static and not much larger than the input."""
    sizes = {port.value: port.value.type.numel for port in graph.inputs if port.constant and not symbols_in(port)}
    for node in graph.nodes:
        if isinstance(node.op, LayoutOp | Cast) and not node.schedule and all(x in sizes for x in node.operands):
            stored = total(sizes[operand] for operand in node.operands)
            if not symbols_in((node.op, node.result)) and node.result.type.numel <= MAX_GROWTH * stored:
                sizes[node.result] = stored
    return set(sizes)


def tile_data(graph: Graph, target: CpuTarget, decisions: list[Decision]) -> tuple[Graph, set[Value]]:
    """Rewrites each matmul as pack, tiled matmul and unpack, with the target's register tile as the tile size.

    Fusion later folds the unpack into what follows, and a pack into the matmul's loads unless it is constant. The
    constant packs are returned beside the graph; they are computed once, provided that together they are small. In a
    convolution only a constant filter is packed.
    """
    tiler = _Tiler(graph, target, constant_values(graph))
    if (size := total(value.type.numel * value.type.dtype.size for value in tiler.packed.values())) > MAX_KEPT_BYTES:
        reason = f"packed copies would take {size} bytes, and at most {MAX_KEPT_BYTES} are kept"
        decisions.append(DecisionKind.UNPACKED_WEIGHTS.decision(reason))
        tiler = _Tiler(graph, target, set())
    decisions += tiler.decisions
    return dataclasses.replace(graph, nodes=tuple(tiler.nodes)), set(tiler.packed.values())


class _Tiler:
    """Copies a graph's nodes into `nodes`, rewriting the contractions. `packed` collects the packs of constants."""

    def __init__(self, graph: Graph, target: CpuTarget, constant: set[Value]) -> None:
        self.target, self.decisions, self.constant = target, list[Decision](), constant
        self.producers = {node.result: node for node in graph.nodes}
        self.nodes: list[Node] = []
        self.packed: dict[tuple[Value, Pack], Value] = {}
        taken = {value.name for value in (*self.producers, *(port.value for port in graph.inputs))}
        self.names = (name for number in itertools.count() if (name := f"t{number}") not in taken)
        for node in graph.nodes:
            self.visit(node)

    def add(self, op: Op, origin: Node, *operands: Value) -> Value:
        self.nodes.append(Node(Value(next(self.names), infer(op, *operands)), op, operands, origin.location))
        return self.nodes[-1].result

    def visit(self, node: Node) -> None:
        op = node.op
        is_automatic = isinstance(op, Matmul | Conv) and not op.library and not node.schedule
        if not is_automatic or not all(x.type.numel for x in node.operands):
            self.nodes.append(node)
            return
        left, right = node.operands
        rows, lanes = self.target.register_tile(left.type.dtype.compute_type.size, typical_value(right.type.shape[-1]))
        if isinstance(op, Conv):
            self.pack_filter(node, lanes)
        else:
            self.tile_matmul(node, rows, lanes)

    def pack_filter(self, conv: Node, lanes: int) -> None:
        """Replaces a constant filter by the unpack of its pack, so that the convolution reads the packed copy."""
        (x, weight), last = conv.operands, conv.result.type.rank - 1
        if weight in self.constant:
            order = (last, *range(last))
            packed = self.pack(weight, conv, _pack_op(weight, -1, lanes, order))
            weight = self.add(Unpack((last,), (lanes,), order, weight.type.shape), conv, packed)
        self.nodes.append(dataclasses.replace(conv, operands=(x, weight)))

    def tile_matmul(self, matmul: Node, rows: int, lanes: int) -> None:
        (left, right), rank = matmul.operands, matmul.result.type.rank
        left = self.add(_pack_op(left, -2, rows, ()), matmul, left)
        right = self.pack_columns(right, matmul, lanes)
        unpack = Unpack((rank - 2, rank - 1), (rows, lanes), (), matmul.result.type.shape)
        self.nodes.append(Node(matmul.result, unpack, (self.add(TiledMatmul(), matmul, left, right),), matmul.location))
        fields = {"op": "matmul", "value": matmul.result.name, "rows": rows, "lanes": lanes}
        self.decisions.append(DecisionKind.REGISTER_TILES.decision("one tile fills the registers", **fields))

    def pack_columns(self, x: Value, matmul: Node, lanes: int) -> Value:
        """Packs a matmul's right operand into panels of `lanes` columns."""
        rank = x.type.rank
        op = _pack_op(x, -1, lanes, (*range(rank - 2), rank - 1, rank - 2))
        # Weights that serve a whole batch are packed once, not once for each of its matrices.
        producer = self.producers.get(x)
        if producer and isinstance(producer.op, Broadcast):
            (source,) = producer.operands
            if source in self.constant and source.type.shape[-2:] == x.type.shape[-2:]:
                packed = self.pack_columns(source, matmul, lanes)
                return self.add(Broadcast(infer(op, x).shape), matmul, packed)
        return self.pack(x, matmul, op)

    def pack(self, x: Value, origin: Node, op: Pack) -> Value:
        """Adds a pack of `x`. A constant is packed only once in each way, however many contractions use it."""
        if x not in self.constant:
            return self.add(op, origin, x)
        if (x, op) not in self.packed:
            self.packed[x, op] = self.add(op, origin, x)
        return self.packed[x, op]


def _pack_op(x: Value, dim: int, tile: int, order: Dims) -> Pack:
    padding = x.type.dtype.convert(0) if x.type.shape[dim] % tile else None
    return Pack((dim % x.type.rank,), (tile,), order, padding)
