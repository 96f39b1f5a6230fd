"""Runs a program of CPU kernels alone, in one native call."""

import functools
import struct
from collections.abc import Callable, Sequence
from types import CodeType
from typing import cast

import torch

from perfboard.compiler.cpu.code import CpuCode
from perfboard.compiler.cpu.workspace import THREADS_APART, borrow
from perfboard.compiler.graph.symbols import specialize
from perfboard.compiler.index.sizes import Sizes, evaluate, round_up
from perfboard.compiler.pipeline.compilation import Compilation
from perfboard.compiler.runtime import sequence
from perfboard.compiler.runtime.allocation import allocator
from perfboard.compiler.runtime.sequence import FIRST_ADDRESS, ZERO, Word
from perfboard.compiler.runtime.weights import PackedWeight

Run = Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]


def is_native(compilation: Compilation) -> bool:
    return {type(dispatch.code) for dispatch in compilation.dispatches} == {CpuCode}


class NativeRunner:
    """It trusts that its inputs are what the program was compiled for.

    Temporaries and workspaces lie in the calling thread's memory, so a call shares nothing that it writes to.
    """

    def __init__(self, compilation: Compilation) -> None:
        self._plan, self._arena = compilation.plan, compilation.arena
        self._codes = [cast(CpuCode, dispatch.code) for dispatch in compilation.dispatches]
        self._weights = [PackedWeight(packing) for packing in self._plan.packing]
        self._launcher = sequence.launcher(self._codes[0].is_cached)

    def sized(self, sizes: Sizes) -> Run:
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
            steps.append(sequence.Step(code.entry, threads, [*words, (scratch, arena), (ZERO, room)]))
            most_threads, most_room = max(most_threads, threads), max(most_room, room)
        table = sequence.table_of(steps)

        names = {
            "keep": (self, table),
            "launch": self._launcher.call,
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
        exec(_compiled(self._source(most_threads > 1, bool(arena or most_room))), names)
        return cast(Run, names.pop("run"))  # or it and its names would be a cycle, and outlive the program

    def _source(self, is_parallel: bool, has_scratch: bool) -> str:
        """Straight lines, because on small tensors a loop in Python costs more than the kernel."""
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
def _compiled(source: str) -> CodeType:
    return compile(source, "<perfboard call>", "exec")
