"""Writes the scheduled parts of a kernel as an LLVM module.

A part is a loop nest or a scope of nests, and becomes one function. `partition.py` turns it into a tree of loops, whose
leaves are straight-line vector code. A task is one iteration of the part's parallel loops, a symbol is a size that is
known only at run time, and a workspace holds a thread's temporary buffers.

The module's entry takes one pointer, to 64-bit words: the number of threads, the address of each buffer, the value of
each symbol, and the address and size of each thread's workspace.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence

from llvmlite import ir

from perfboard.compiler.cpu.emit.indices import Counters, Indices
from perfboard.compiler.cpu.emit.memory import Memory
from perfboard.compiler.cpu.emit.partition import IfNode, Leaf, LoopNode, SequenceNode, Tree, leaves, partition
from perfboard.compiler.cpu.emit.tiles import write_tile
from perfboard.compiler.cpu.emit.vectors import I8, I32, I64, POINTER, declare, stored_type
from perfboard.compiler.cpu.workspace import workspace_of
from perfboard.compiler.graph.types import ALIGNMENT, DType
from perfboard.compiler.index.expr import Expr
from perfboard.compiler.index.guard import ALWAYS
from perfboard.compiler.index.sizes import Symbol, static
from perfboard.compiler.kernel.body import Buffer, Convert, Storage
from perfboard.compiler.kernel.nest import LoopKind, Part
from perfboard.compiler.targets import CpuTarget

ENTRY = "kernel"
# Instructions carry one of two line numbers, by which the main loop is found again in the assembly.
MAIN_LINE, OTHER_LINE = 2, 1
HOT_SHARE = 16  # a leaf is hot unless another leaf of its nest runs more than this many times as often

_VOID = ir.VoidType()

# A scheduled part, its tensors, and the word that holds the address of each.
PartCall = tuple[Part, Sequence[Buffer], Sequence[int]]


def emit_module(calls: Sequence[PartCall], buffers: int, symbols: Sequence[Symbol], target: CpuTarget) -> str:
    """Returns the text of the module. `buffers` is the number of the kernel's tensors."""
    module = ir.Module(ENTRY)
    lines = _LineTable(module)

    # The function share(words, thread, threads) runs one thread's share of each part's tasks.
    share, builder = _define(module, "share", [POINTER, I64, I64])
    words, thread, threads = share.args

    def word(slot: int, type_: ir.Type = I64) -> ir.Value:
        return builder.load(builder.gep(words, [I64(1 + slot)], source_etype=I64), typ=type_)

    sizes = [builder.sdiv(word(buffers + k), I64(symbol.multiple)) for k, symbol in enumerate(symbols)]
    end = buffers + len(symbols)
    workspace = builder.gep(word(end, POINTER), [builder.mul(thread, word(end + 1))], source_etype=I8)
    functions: dict[int, ir.Function] = {}
    for part, tensors, slots in calls:
        if id(part) not in functions:
            name = f"nest{len(functions)}"
            functions[id(part)] = _PartWriter(module, name, part, tensors, symbols, target, lines).function
        builder.call(
            functions[id(part)], [*(word(slot, POINTER) for slot in slots), workspace, *sizes, thread, threads]
        )
    builder.ret_void()

    entry, builder = _define(module, ENTRY, [POINTER], internal=False)
    if any(is_parallel(part) for part, _, _ in calls):
        wanted = builder.load(entry.args[0], typ=I64)
        with builder.if_then(builder.icmp_unsigned(">", wanted, I64(1))):
            worker = _define_worker(module, share)
            fork = declare(module, "GOMP_parallel", _VOID, [worker.type, POINTER, I32, I32])
            builder.call(fork, [worker, entry.args[0], builder.trunc(wanted, I32), I32(0)])
            builder.ret_void()
    builder.call(share, [entry.args[0], I64(0), I64(1)])
    builder.ret_void()
    return _print_and_free(module)


def _print_and_free(module: ir.Module) -> str:
    """Returns the module's text, and empties the module so that it is freed at once.

    llvmlite's objects refer to each other in cycles, so a model's modules would otherwise pile up and bloat the heap.
    """
    text = str(module)
    for function in module.functions:
        for block in function.blocks:
            for instruction in block.instructions:
                vars(instruction).clear()
            vars(block).clear()
        vars(function).clear()
    vars(module).clear()
    return text


def is_parallel(part: Part) -> bool:
    return bool(part.loops) and part.loops[0].kind is LoopKind.PARALLEL


def _define_worker(module: ir.Module, share: ir.Function) -> ir.Function:
    """Defines the function that each OpenMP thread runs."""
    worker, builder = _define(module, "worker", [POINTER])
    # OpenMP may grant fewer threads than were asked for.
    team = (builder.call(declare(module, name, I32, []), []) for name in ("omp_get_thread_num", "omp_get_num_threads"))
    builder.call(share, [worker.args[0], *(builder.zext(number, I64) for number in team)])
    builder.ret_void()
    return worker


def _define(
    module: ir.Module, name: str, arguments: list[ir.Type], internal: bool = True
) -> tuple[ir.Function, ir.IRBuilder]:
    function = ir.Function(module, ir.FunctionType(_VOID, arguments), name)
    function.linkage = "internal" if internal else ""
    function.attributes.add("nounwind")
    return function, ir.IRBuilder(function.append_basic_block("entry"))


class _LineTable:
    """Adds the least debug information with which LLVM keeps line numbers in the assembly."""

    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self.file = module.add_debug_info("DIFile", {"filename": ENTRY, "directory": ""})
        fields = {
            "language": ir.DIToken("DW_LANG_C"),
            "file": self.file,
            "emissionKind": ir.DIToken("DebugDirectivesOnly"),
        }
        self.unit = module.add_debug_info("DICompileUnit", fields, is_distinct=True)
        module.add_named_metadata("llvm.dbg.cu", self.unit)
        module.add_named_metadata("llvm.module.flags", [I32(2), "Debug Info Version", I32(3)])

    def locations(self, function: ir.Function) -> dict[int, ir.DIValue]:
        """Returns a location in the function for each of the two line numbers."""
        signature = self.module.add_debug_info("DISubroutineType", {"types": self.module.add_metadata([])})
        fields = {"name": function.name, "file": self.file, "type": signature, "unit": self.unit}
        scope = self.module.add_debug_info("DISubprogram", fields, is_distinct=True)
        function.set_metadata("dbg", scope)
        return {
            n: self.module.add_debug_info("DILocation", {"line": n, "scope": scope}) for n in (MAIN_LINE, OTHER_LINE)
        }


class _PartWriter:
    """Writes the function for one part: `nest(tensors..., workspace, symbols..., thread, threads)`."""

    def __init__(
        self,
        module: ir.Module,
        name: str,
        part: Part,
        tensors: Sequence[Buffer],
        symbols: Sequence[Symbol],
        target: CpuTarget,
        lines: _LineTable,
    ) -> None:
        self.function, self.builder = _define(module, name, [POINTER] * (len(tensors) + 1) + [I64] * (len(symbols) + 2))
        self.function.attributes.add("noinline")
        self.target, builder = target, self.builder
        *pointers, workspace = self.function.args[: len(tensors) + 1]
        *sizes, thread, threads = self.function.args[len(tensors) + 1 :]
        for pointer in *pointers, workspace:
            pointer.add_attribute("noalias")  # inputs may overlap, but nothing writes to them
        self.locations = lines.locations(self.function)
        builder.debug_metadata = self.locations[OTHER_LINE]

        counters: Counters = dict(zip(symbols, sizes, strict=True))
        indices, addresses = Indices(builder, counters), dict(zip(tensors, pointers, strict=True))
        for buffer, offset in workspace_of(part)[0].items():
            addresses[buffer] = builder.gep(workspace, [indices.size(offset)], source_etype=I8)
        self.entry = builder.block
        builder.branch(start := builder.append_basic_block("start"))
        builder.position_at_end(start)

        tree = partition(part)
        self.main = max(leaves(tree), key=_main_loop_rank, default=None)
        self.most_trips: dict[Buffer | None, int] = {}  # among the leaves of each nest
        for leaf in leaves(tree):
            self.most_trips[_nest_key(leaf)] = max(leaf.trips, self.most_trips.get(_nest_key(leaf), 0))

        self.ranges: dict[str, tuple[ir.Value, ir.Value]] = {}  # this thread's start and stop in each parallel loop
        with self.loop_over_tasks(part, indices, thread, threads):
            self.write(tree, counters, addresses)
        if target.isa.store_fence and any(buffer.storage is Storage.STREAMED for buffer in tensors):
            builder.call(declare(module, target.isa.store_fence, _VOID, []), [])  # nothing else orders such stores
        builder.ret_void()

    @contextlib.contextmanager
    def loop_over_tasks(self, part: Part, indices: Indices, thread: ir.Value, threads: ir.Value) -> Iterator[None]:
        """Opens a loop over this thread's share of the tasks, and sets `ranges` for each of its iterations.

        The tasks are the points of the parallel loops, and each thread takes a contiguous run of them, as in OpenMP's
        static schedule. One iteration covers a row: the part of the run that differs only in the innermost parallel
        loop. A serial loop may stand between the parallel ones, and then runs in full for each row. With loops of 3
        and 4, the second of two threads has tasks 6 to 11: first row 1 from 2 on, and then all of row 2.
        """
        builder = self.builder
        loops = (loop for nest in part.nests for loop in nest.loops)
        parallel = list(dict.fromkeys(loop.var for loop in loops if loop.kind is LoopKind.PARALLEL))
        extents = [indices.size(var.extent) for var in parallel] or [I64(1)]
        count, row_length = functools.reduce(builder.mul, extents), extents[-1]
        first, end = (builder.udiv(builder.mul(t, count), threads) for t in (thread, builder.add(thread, I64(1))))
        first_row = builder.udiv(first, row_length)
        end_row = builder.udiv(builder.add(end, builder.sub(row_length, I64(1))), row_length)
        with self.loop("task", first_row, end_row) if parallel else self.once(first_row, end_row) as row:
            before = builder.mul(row, row_length)
            if parallel:
                self.ranges[parallel[-1].name] = builder.sub(first, before), builder.sub(end, before)
            for var, extent in zip(reversed(parallel[:-1]), reversed(extents[:-1]), strict=True):
                digit, row = builder.urem(row, extent), builder.udiv(row, extent)
                self.ranges[var.name] = digit, builder.add(digit, I64(1))
            yield

    @contextlib.contextmanager
    def once(self, start: ir.Value, stop: ir.Value) -> Iterator[ir.Value]:
        """Opens a range of at most one iteration as an `if`.

        LLVM would hoist a small kernel out of a loop, and drop its line numbers.
        """
        with self.builder.if_then(self.builder.icmp_signed("<", start, stop)):
            yield start

    @contextlib.contextmanager
    def loop(self, name: str, start: ir.Value, stop: ir.Value) -> Iterator[ir.Value]:
        """Opens a loop from `start` up to `stop`, and yields its counter."""
        builder, before = self.builder, self.builder.block
        head, body, after = (builder.append_basic_block(f"{name}.{part}") for part in ("head", "body", "end"))
        builder.branch(head)
        builder.position_at_end(head)
        counter = builder.phi(I64, name)
        counter.add_incoming(start, before)
        builder.cbranch(builder.icmp_signed("<", counter, stop), body, after)
        builder.position_at_end(body)
        yield counter
        counter.add_incoming(builder.add(counter, I64(1), flags=["nuw", "nsw"]), builder.block)
        builder.branch(head)
        builder.position_at_end(after)

    def write(self, tree: Tree, counters: Counters, addresses: Mapping[Buffer, ir.Value]) -> None:
        builder, indices = self.builder, Indices(self.builder, counters)
        match tree:
            case Leaf():
                builder.debug_metadata = self.locations[MAIN_LINE if tree is self.main else OTHER_LINE]
                hot = tree.trips * HOT_SHARE >= self.most_trips[_nest_key(tree)]
                write_tile(tree.nest, Memory(indices, addresses, self.target), hot)
                builder.debug_metadata = self.locations[OTHER_LINE]
            case SequenceNode():
                local = {buffer: self.allocate_on_stack(buffer) for buffer in tree.scratch if buffer not in addresses}
                for part in tree.parts:
                    self.write(part, counters, {**addresses, **local})
            case IfNode():
                with builder.if_else(indices.holds(tree.guard.conditions), likely=True) as arms:
                    for arm, part in zip(arms, (tree.inside, tree.outside), strict=True):
                        with arm:
                            self.write(part, counters, addresses)
            case LoopNode():
                self.write_loop(tree, counters, addresses)

    def write_loop(self, node: LoopNode, counters: Counters, addresses: Mapping[Buffer, ir.Value]) -> None:
        """Writes a loop for each segment of the node. A parallel loop's segments are clipped to this thread's range."""
        builder = self.builder
        for segment in node.segments:
            indices, var = Indices(builder, counters), segment.var
            start, stop = I64(0), indices.size(var.extent)
            for condition in node.until.conditions:  # each falls by `step` an iteration, so solve for where it fails
                step = -static(condition.usual_stride(var))
                end = builder.sdiv(indices.scalar(condition + Expr.of(var) * step + step), I64(step))
                stop = builder.select(builder.icmp_signed("<", end, stop), end, stop)
            if node.loop.kind is LoopKind.PARALLEL:
                low, high = (builder.sub(edge, I64(segment.start)) for edge in self.ranges[segment.var.name])
                start = builder.select(builder.icmp_signed(">", low, start), low, start)
                stop = builder.select(builder.icmp_signed("<", high, stop), high, stop)
            elif var.extent == 1 and node.until == ALWAYS:
                self.write(segment.inside, counters, addresses)
                continue
            with self.loop(segment.var.name, start, stop) as counter:
                self.write(segment.inside, {**counters, segment.var: counter}, addresses)

    def allocate_on_stack(self, buffer: Buffer) -> ir.Value:
        """Allocates accumulators on the stack.

        Each copy of the code gets its own, so that LLVM can keep each in registers in its own way.
        """
        builder = ir.IRBuilder(self.entry)
        builder.position_at_start(self.entry)
        memory = builder.alloca(ir.ArrayType(stored_type(buffer.type.dtype), static(buffer.type.numel)))
        memory.align, memory.type = ALIGNMENT, POINTER
        return memory


def _main_loop_rank(leaf: Leaf) -> tuple[bool, float, int]:
    """Ranks the leaves: the main loop stores something, runs most often, and among equals is the largest.

    A nest that converts to f64, as a norm's mean does, takes two trips where the others take one, so its count halves.
    """
    widens = any(isinstance(statement, Convert) and statement.dtype is DType.f64 for statement in leaf.nest.body)
    return bool(leaf.nest.stores), leaf.trips / 2 if widens else leaf.trips, leaf.size


def _nest_key(leaf: Leaf) -> Buffer | None:
    """Identifies the nest that a leaf was cut from, by the buffer that it stores to.

    It is None for prefetches alone.
    """
    return leaf.nest.stores[0].buffer if leaf.nest.stores else None
