"""Runs a program that consists only of generated CPU kernels, in one native call.

On small tensors, Python's overhead is greater than the kernels' work. So the loop over the kernels is a small LLVM
function, the launcher, which reads a table of their arguments. The Python around it is generated without loops too. For
`x + y`, it is:

    def run(inputs):
        [x0, x1] = inputs
        threads = 1
        y0 = allocate0()
        launch(pack(table, threads, 0, x0.data_ptr(), x1.data_ptr(), y0.data_ptr(), 0))
        return [y0]
"""

import array
import functools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import cast

import torch

from perfboard.compiler import cache
from perfboard.compiler.cpu import jit
from perfboard.compiler.cpu.code import CpuCode
from perfboard.compiler.cpu.workspace import THREADS_APART, borrow
from perfboard.compiler.graph.symbols import specialize
from perfboard.compiler.index.sizes import Sizes, evaluate, round_up
from perfboard.compiler.pipeline.compilation import Compilation
from perfboard.compiler.runtime.allocation import allocator
from perfboard.compiler.runtime.dispatch_frames import WrapLaunch
from perfboard.compiler.runtime.weights import PackedWeight
from perfboard.compiler.targets import CpuTarget, resolve_target

Run = Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]


def is_native(compilation: Compilation) -> bool:
    """Tells whether there are dispatches, and all of them are generated CPU kernels."""
    return {type(dispatch.code) for dispatch in compilation.dispatches} == {CpuCode}


class NativeRunner:
    """Runs all kernels of a plan through the launcher.

    Temporaries and workspaces lie in memory that belongs to the calling thread, so calls share nothing that they write
    to.
    """

    def __init__(self, compilation: Compilation) -> None:
        self._plan, self._arena = compilation.plan, compilation.arena
        self._codes = [cast(CpuCode, dispatch.code) for dispatch in compilation.dispatches]
        self._weights = [PackedWeight(packing) for packing in self._plan.packing]
        self._launcher = load_launcher(self._codes[0].is_cached)

    def bind_sizes(self, sizes: Sizes, wrap: WrapLaunch | None = None) -> Run:
        """Returns the function that runs the plan, for these values of its symbols.

        With `wrap`, each kernel gets a native call of its own.
        """
        plan = self._plan
        tensors = [*plan.inputs, *plan.outputs, *(packing.buffer for packing in plan.packing)]
        tensors += [plan.status] if plan.status else []
        scratch = FIRST_ADDRESS + len(tensors)
        places: dict[object, Word] = {buffer: (at, 0) for at, buffer in enumerate(tensors, FIRST_ADDRESS)}
        places |= {buffer: (scratch, evaluate(offset, sizes)) for buffer, offset in self._arena.offsets.items()}
        arena = round_up(evaluate(self._arena.bytes, sizes), THREADS_APART)

        steps, most_threads, most_room = [], 1, 0
        for kernel, code in zip(plan.kernels, self._codes, strict=True):
            threads, room, values = code.needs(sizes)
            words = [places[buffer] for buffer in kernel.buffers] + [(ZERO, value) for value in values]
            steps.append(_TableRow(code.entry, threads, [*words, (scratch, arena), (ZERO, room)]))
            most_threads, most_room = max(most_threads, threads), max(most_room, room)
        table = _launch_table(steps)

        names = {
            "keep": (self, table),
            "launch": self._launch_singly(steps, wrap) if wrap else self._launcher.call,
            "pack": struct.Struct(f"{scratch + 1}Q").pack,
            "table": table.buffer_info()[0],
            "allowed": torch.get_num_threads,
            "borrow": borrow,
            "arena": arena,
            "room": most_room,
            "most": most_threads,
            "unset": functools.partial(torch.zeros, len(plan.checks), dtype=torch.int32, device="cpu"),
            "checks": plan.checks,
            **{f"allocate{k}": allocator(specialize(buffer, sizes)) for k, buffer in enumerate(plan.outputs)},
            **{f"weight{k}": weight.current for k, weight in enumerate(self._weights)},
        }
        exec(_compile_source(self._source(most_threads > 1, bool(arena or most_room))), names)
        return cast(Run, names.pop("run"))  # left in its globals, it would form a cycle and outlive the program

    def _launch_singly(self, steps: Sequence["_TableRow"], wrap: WrapLaunch) -> Callable[[bytes], None]:
        """Returns a stand-in for the launcher, which runs it once for each kernel on a table with only that row."""
        tables = [_launch_table([step]) for step in steps]
        launches = [wrap(number, self._launcher.call) for number in range(len(steps))]
        address = struct.Struct("Q")

        def launch(call: bytes) -> None:
            for table, launch_one in zip(tables, launches, strict=True):
                launch_one(address.pack(table.buffer_info()[0]) + call[address.size :])

        return launch

    def _source(self, is_parallel: bool, has_scratch: bool) -> str:
        """Writes the Python source of the function that allocates the outputs and calls the launcher."""
        plan = self._plan
        inputs = {buffer: f"x{k}" for k, buffer in enumerate(plan.inputs)}
        outputs = {f"y{k}": f"allocate{k}()" for k in range(len(plan.outputs))}
        others = {
            f"w{k}": f"weight{k}([{', '.join(inputs[source] for source in packing.sources)}])"
            for k, packing in enumerate(plan.packing)
        }
        others |= {"status": "unset()"} if plan.status else {}
        others |= {"scratch": "borrow(arena + min(threads, most) * room)"} if has_scratch else {}
        addresses = [f"{name}.data_ptr()" for name in (*inputs.values(), *outputs, *others)]
        if not has_scratch:
            addresses.append("0")
        lines = [
            f"[{', '.join(inputs.values())}] = inputs",
            f"threads = {'allowed()' if is_parallel else 1}",
            *(f"{name} = {value}" for name, value in (outputs | others).items()),
            f"launch(pack(table, threads, 0, {', '.join(addresses)}))",
        ]
        if plan.status:
            lines.append("if any(failed := status.tolist()): raise checks[failed.index(1)].error()")
        return "\n    ".join(["def run(inputs):", *lines, f"return [{', '.join(outputs)}]"])


@functools.lru_cache(maxsize=256)
def _compile_source(source: str) -> CodeType:
    return compile(source, "<perfboard call>", "exec")


# The launcher takes an array of 64-bit words, the call: the table's address, the number of threads allowed, a zero,
# and the addresses of this call's tensors. The table has a row for each kernel, and ends in a zero. A row holds the
# kernel's entry point, the threads that it wants, a count, and that many pairs (position, offset). Each pair gives one
# argument, `call[position] + offset`. So a constant is the position of the zero, with the constant as its offset.
_LAUNCHER_IR = """
define void @sequence(ptr %call) nounwind {
start:
  %table = load ptr, ptr %call
  %allowed.at = getelementptr i64, ptr %call, i64 1
  %allowed = load i64, ptr %allowed.at
  %stack = call ptr @llvm.stacksave.p0()
  br label %next
next:
  %row = phi ptr [%table, %start], [%after, %launch]
  %entry = load ptr, ptr %row
  %is.end = icmp eq ptr %entry, null
  br i1 %is.end, label %end, label %begin
begin:
  %wanted.at = getelementptr i64, ptr %row, i64 1
  %wanted = load i64, ptr %wanted.at
  %count.at = getelementptr i64, ptr %row, i64 2
  %count = load i64, ptr %count.at
  %pairs = getelementptr i64, ptr %row, i64 3
  %length = add i64 %count, 1
  %words = alloca i64, i64 %length
  %threads = call i64 @llvm.umin.i64(i64 %wanted, i64 %allowed)
  store i64 %threads, ptr %words
  br label %fill
fill:
  %k = phi i64 [1, %begin], [%k.next, %fill]
  %pair = phi ptr [%pairs, %begin], [%after, %fill]
  %position = load i64, ptr %pair
  %offset.at = getelementptr i64, ptr %pair, i64 1
  %offset = load i64, ptr %offset.at
  %base.at = getelementptr i64, ptr %call, i64 %position
  %base = load i64, ptr %base.at
  %word = add i64 %base, %offset
  %word.at = getelementptr i64, ptr %words, i64 %k
  store i64 %word, ptr %word.at
  %after = getelementptr i64, ptr %pair, i64 2
  %k.next = add i64 %k, 1
  %is.full = icmp eq i64 %k, %count
  br i1 %is.full, label %launch, label %fill
launch:
  call void %entry(ptr %words)
  call void @llvm.stackrestore.p0(ptr %stack)
  br label %next
end:
  ret void
}
"""

ZERO, FIRST_ADDRESS = 2, 3  # positions in a call

Word = tuple[int, int]  # a position in the call, and an offset


@dataclass(frozen=True)
class _TableRow:
    """Describes a row of the launcher's table.

    `words` are the kernel's arguments after the first. The launcher supplies the first, which is the number of threads.
    """

    entry: int
    threads: int
    words: Sequence[Word]


def _launch_table(steps: Sequence[_TableRow]) -> "array.array[int]":
    table = array.array("q")
    for step in steps:
        table.extend((step.entry, step.threads, len(step.words), *(n for word in step.words for n in word)))
    table.append(0)
    return table


@functools.cache
def load_launcher(is_cached: bool) -> jit.LoadedCode:
    """Compiles and loads the launcher. `is_cached` says whether the kernel cache may be used."""
    host = resolve_target("host")
    assert isinstance(host, CpuTarget)

    def build() -> bytes:
        return jit.object_code(jit.optimise(_LAUNCHER_IR, host), host)

    return jit.load(cache.fetch(["sequence", host.name], build, is_cached), "sequence")
