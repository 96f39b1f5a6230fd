"""Writes scheduled nests as an LLVM module.

The module's entry takes one pointer, to 64-bit words: the number of threads, then the address of each buffer.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from llvmlite import ir

from perfboard.compiler.cpu import functions
from perfboard.compiler.cpu.autoschedule import task_count
from perfboard.compiler.cpu.indices import Indices
from perfboard.compiler.cpu.memory import Memory, each
from perfboard.compiler.cpu.partition import Leaf, Tree, leaves, partition
from perfboard.compiler.cpu.values import I32, I64, POINTER, Vec, declare, held_type
from perfboard.compiler.index.expr import Var
from perfboard.compiler.kernel.nest import Apply, Buffer, Convert, Literal, Load, LoopKind, Nest, Position, Select
from perfboard.compiler.targets import CpuTarget

ENTRY = "kernel"
# Instructions carry one of two line numbers, by which the main loop is found again in the assembly.
MAIN_LINE, OTHER_LINE = 2, 1
HOT_SHARE = 16  # a leaf is hot if it runs at least this fraction as often as the main one

_VOID = ir.VoidType()


def emit_module(nests: Sequence[Nest], buffers: Sequence[Buffer], target: CpuTarget) -> ir.Module:
    module = ir.Module(ENTRY)
    lines = _LineTable(module)
    bodies = [_NestWriter(module, f"nest{k}", nest, target, lines).function for k, nest in enumerate(nests)]

    # share(words, thread, threads) gives a thread its run of each nest's tasks.
    share, builder = _define(module, "share", [POINTER, I64, I64])
    words, thread, threads = share.args
    slots = {buffer: slot for slot, buffer in enumerate(buffers, 1)}
    for nest, body in zip(nests, bodies, strict=True):
        pointers = [
            builder.load(builder.gep(words, [I64(slots[b])], source_etype=I64), typ=POINTER) for b in nest.buffers
        ]
        edges = (
            builder.udiv(builder.mul(t, I64(task_count(nest))), threads) for t in (thread, builder.add(thread, I64(1)))
        )
        builder.call(body, [*pointers, *edges])
    builder.ret_void()

    entry, builder = _define(module, ENTRY, [POINTER], internal=False)
    if any(task_count(nest) > 1 for nest in nests):
        wanted = builder.load(entry.args[0], typ=I64)
        with builder.if_then(builder.icmp_unsigned(">", wanted, I64(1))):
            worker = _worker(module, share)
            fork = declare(module, "GOMP_parallel", _VOID, [worker.type, POINTER, I32, I32])
            builder.call(fork, [worker, entry.args[0], builder.trunc(wanted, I32), I32(0)])
            builder.ret_void()
    builder.call(share, [entry.args[0], I64(0), I64(1)])
    builder.ret_void()
    return module


def _worker(module: ir.Module, share: ir.Function) -> ir.Function:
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
        signature = self.module.add_debug_info("DISubroutineType", {"types": self.module.add_metadata([])})
        fields = {"name": function.name, "file": self.file, "type": signature, "unit": self.unit}
        scope = self.module.add_debug_info("DISubprogram", fields, is_distinct=True)
        function.set_metadata("dbg", scope)
        return {
            n: self.module.add_debug_info("DILocation", {"line": n, "scope": scope}) for n in (MAIN_LINE, OTHER_LINE)
        }


class _NestWriter:
    """Writes `nest(buffers..., first task, end task)`."""

    def __init__(self, module: ir.Module, name: str, nest: Nest, target: CpuTarget, lines: _LineTable) -> None:
        self.function, self.builder = _define(module, name, [POINTER] * len(nest.buffers) + [I64, I64])
        self.function.attributes.add("noinline")
        self.target = target
        self.pointers = dict(zip(nest.buffers, self.function.args, strict=False))
        for buffer, pointer in self.pointers.items():
            pointer.name = buffer.name
            pointer.add_attribute("noalias")  # inputs may overlap, but nothing writes to them
        self.locations = lines.locations(self.function)
        self.builder.debug_metadata = self.locations[OTHER_LINE]

        tree = partition(nest)
        self.main = max(leaves(tree), key=lambda leaf: (leaf.trips, leaf.size))
        self.task_counters: dict[str, ir.Value] = {}
        with self.loop("task", *self.function.args[-2:]) as task:
            for loop in reversed(nest.loops):
                if loop.kind is LoopKind.PARALLEL:
                    self.task_counters[loop.var.name] = self.builder.urem(task, I64(loop.var.extent))
                    task = self.builder.udiv(task, I64(loop.var.extent))
            self.write(tree, {})
        self.builder.ret_void()

    @contextlib.contextmanager
    def loop(self, name: str, start: ir.Value, stop: ir.Value) -> Iterator[ir.Value]:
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

    def write(self, tree: Tree, counters: Mapping[Var, ir.Value]) -> None:
        if isinstance(tree, Leaf):
            self.builder.debug_metadata = self.locations[MAIN_LINE if tree is self.main else OTHER_LINE]
            memory = Memory(Indices(self.builder, counters), self.pointers, self.target)
            _write_body(tree.nest, memory, hot=tree.trips * HOT_SHARE >= self.main.trips)
            self.builder.debug_metadata = self.locations[OTHER_LINE]
            return
        for segment in tree.segments:
            if tree.loop.kind is LoopKind.PARALLEL:
                counter = self.builder.sub(self.task_counters[segment.var.name], I64(segment.start))
                with self.builder.if_then(self.builder.icmp_unsigned("<", counter, I64(segment.var.extent))):
                    self.write(segment.inside, {**counters, segment.var: counter})
            elif segment.var.extent == 1:
                self.write(segment.inside, counters)
            else:
                with self.loop(segment.var.name, I64(0), I64(segment.var.extent)) as counter:
                    self.write(segment.inside, {**counters, segment.var: counter})


def _write_body(nest: Nest, memory: Memory, hot: bool) -> None:
    """Every statement becomes one vector for each row of the tile."""
    kinds = {loop.kind: loop.var for loop in nest.loops}
    row, lane = kinds.get(LoopKind.UNROLLED, Var("row", 1)), kinds.get(LoopKind.VECTOR, Var("lane", 1))
    builder, indices = memory.builder, memory.indices
    tiles = {
        load: memory.load_tile(load.buffer, load.index, nest.domain & load.guard, row, lane) for load in nest.loads
    }
    rows: list[list[Vec]] = []
    for number, at in enumerate(each(row)):
        values: list[Vec] = []
        for statement in nest.body:
            match statement:
                case Load():
                    value = functions.from_memory(tiles[statement][number], statement.dtype)
                case Literal(constant, dtype):
                    value = functions.as_type(Vec.full(builder, held_type(dtype), lane.extent, constant), dtype)
                case Position(index):
                    value = indices.vector(index.substitute(at), lane, I64)
                case Apply(function, args):
                    value = functions.apply(function, [values[arg] for arg in args], inline=hot)
                case Convert((arg,), dtype):
                    value = functions.convert(values[arg], dtype)
                case Select(guard, (inside, outside)):
                    value = values[outside].unless(indices.mask(guard.substitute(at), lane), values[inside])
            values.append(value)
        rows.append(values)
    for store in nest.stores:
        stored = [functions.to_memory(values[store.value], store.buffer.type.dtype) for values in rows]
        memory.store_tile(store.buffer, store.index, nest.domain, row, lane, stored)
