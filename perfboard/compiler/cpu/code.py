"""Takes one kernel through the CPU back end, and launches it.

The kernel is scheduled at once. Its LLVM IR, assembly and object code are made only when they are asked for, and are
cached.
"""

import ctypes
import dataclasses
import struct
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from perfboard.compiler import cache
from perfboard.compiler.cpu import assembly, jit
from perfboard.compiler.cpu.assembly import usage_of
from perfboard.compiler.cpu.emit.module import ENTRY, emit_module, is_parallel
from perfboard.compiler.cpu.schedule.automatic import autoschedule, threads_for, work
from perfboard.compiler.cpu.schedule.pointwise import Notes
from perfboard.compiler.cpu.workspace import borrow, workspace_of
from perfboard.compiler.graph.types import Layout
from perfboard.compiler.index.sizes import NO_SIZES, Sizes, evaluate, total
from perfboard.compiler.kernel.code import Widths
from perfboard.compiler.kernel.nest import Kernel, Part, has_user_schedule, map_accesses, stored_names, tensors_of
from perfboard.compiler.kernel.printer import nest_text
from perfboard.compiler.options import Options
from perfboard.compiler.targets import CpuTarget
from perfboard.results.programs.decisions import Decision
from perfboard.results.programs.description import Usage


@dataclass
class ProgramCache:
    """Holds what has been compiled for one program, keyed by each kernel's text without its buffers' names.

    The kernels of a model's repeated layers differ only in those names, so they are scheduled and compiled once.
    """

    options: Options
    schedules: dict[str, tuple[Part, Notes]] = field(default_factory=dict)
    loaded: dict[str, jit.LoadedCode] = field(default_factory=dict)
    locks: dict[str, threading.Lock] = field(default_factory=dict)
    bitcodes: dict[str, bytes] = field(default_factory=dict)
    assemblies: dict[str, str] = field(default_factory=dict)


class _ScheduledPart:
    """Holds one of a kernel's independent parts (a loop nest or a scope of nests) after scheduling.

    Its buffers are named {0}, {1} and so on, so that `str.format` can put the real names back.
    """

    def __init__(self, part: Part, target: CpuTarget, program_cache: ProgramCache) -> None:
        self.names = [buffer.name for buffer in part.buffers]
        anonymous = {
            buffer: dataclasses.replace(buffer, name=f"{{{k}}}", layout=Layout(buffer.layout.strides))
            for k, buffer in enumerate(part.buffers)
        }
        tensors = [anonymous[buffer] for buffer in tensors_of(part)]
        part = map_accesses(part, lambda buffer, index: (anonymous[buffer], index))
        self.key = repr(part)
        if self.key not in program_cache.schedules:
            program_cache.schedules[self.key] = autoschedule(part, target)
        self.part, self.notes = program_cache.schedules[self.key]
        scheduled = {buffer.name: buffer for buffer in self.part.buffers}  # their storage may have changed
        self.tensors = [scheduled.get(buffer.name, buffer) for buffer in tensors]


class CpuCode:
    """Implements `Code` for a CPU. Building it adds the schedule's decisions to `decisions`."""

    def __init__(
        self, kernel: Kernel, target: CpuTarget, decisions: list[Decision], program_cache: ProgramCache
    ) -> None:
        self._target, self._cache = target, program_cache
        self._symbols, self._buffer_count = kernel.symbols, len(kernel.buffers)
        self.is_cached = program_cache.options.cache
        self._parts = [_ScheduledPart(part, target, program_cache) for part in kernel.parts]
        slots = {buffer: slot for slot, buffer in enumerate(kernel.buffers)}
        # For each part, the position of each of its tensors among the kernel's arguments.
        self._slots = [[slots[buffer] for buffer in tensors_of(part)] for part in kernel.parts]
        self._key = repr([[part.key for part in self._parts], self._slots])
        for part, scheduled in zip(kernel.parts, self._parts, strict=True):
            subject = stored_names(part)
            for note in dict.fromkeys(scheduled.notes):
                named = dataclasses.replace(note, reason=note.reason.format(*scheduled.names))
                decisions.append(named.decision(buffers=subject))

        parallel = [part for part, own in zip(kernel.parts, self._parts, strict=True) if is_parallel(own.part)]
        self._work = total(map(work, parallel)) if jit.openmp() else 0
        # A user who asks for parallel loops gets them, however little work there is.
        is_asked = jit.openmp() and any(has_user_schedule(part) for part in parallel)
        self._min_threads = 1 << 16 if is_asked else 1
        self._workspaces = {workspace_of(scheduled.part)[1] for scheduled in self._parts}
        # Packs the words that the entry function takes: see `emit.module`.
        self._pack = struct.Struct(f"{1 + self._buffer_count}Q{len(self._symbols)}q2Q").pack
        self._loaded: jit.LoadedCode | None = None
        self._needs = None if self._symbols else self._resources(NO_SIZES)

    def _resources(self, sizes: Sizes) -> tuple[int, int, list[int]]:
        threads = max(self._min_threads, threads_for(evaluate(self._work, sizes)))
        workspace_bytes = max(evaluate(size, sizes) for size in self._workspaces)
        return threads, workspace_bytes, [sizes[symbol] for symbol in self._symbols]

    def needs(self, sizes: Sizes) -> tuple[int, int, list[int]]:
        """Returns the threads that are worth waking, the bytes of each one's workspace, and the symbols' values."""
        return self._needs or self._resources(sizes)

    @property
    def entry(self) -> int:
        """Returns the address of the loaded code, for as long as this object lives."""
        return ctypes.cast((self._loaded or self._load()).call, ctypes.c_void_p).value or 0  # type: ignore[arg-type]

    def prepare(self) -> None:
        self._load()

    def _load(self) -> jit.LoadedCode:
        program_cache = self._cache
        with program_cache.locks.setdefault(self._key, threading.Lock()):
            if self._key not in program_cache.loaded:
                program_cache.loaded[self._key] = jit.load(self._fetch_cached("object", self._object_code), ENTRY)
        self._loaded = program_cache.loaded[self._key]
        return self._loaded

    def launch(self, tensors: Sequence[torch.Tensor], sizes: Sizes = NO_SIZES) -> None:
        """Runs the kernel on tensors that match its buffers."""
        threads, workspace_bytes, values = self.needs(sizes)
        threads = threads if threads == 1 else min(threads, torch.get_num_threads())
        workspace = borrow(threads * workspace_bytes) if workspace_bytes else None
        start = 0 if workspace is None else workspace.data_ptr()
        loaded = self._loaded or self._load()
        loaded.call(self._pack(threads, *[tensor.data_ptr() for tensor in tensors], *values, start, workspace_bytes))

    def listings(self) -> dict[str, str]:
        return {
            "schedule": "".join(nest_text(scheduled.part).format(*scheduled.names) for scheduled in self._parts),
            "assembly": assembly.without_directives(self._assembly),
        }

    def widths(self) -> Widths:
        return assembly.main_loop_widths(self._assembly, self._target.isa)

    def usage(self) -> Usage:
        return usage_of(self._assembly, self._target.isa)

    @property
    def llvm_ir(self) -> str:
        calls = [(own.part, own.tensors, slots) for own, slots in zip(self._parts, self._slots, strict=True)]
        return emit_module(calls, self._buffer_count, self._symbols, self._target)

    @property
    def _assembly(self) -> str:
        if self._key not in self._cache.assemblies:
            self._cache.assemblies[self._key] = self._fetch_cached("assembly", self._assembly_code).decode()
        return self._cache.assemblies[self._key]

    def _fetch_cached(self, kind: str, build: Callable[[], bytes]) -> bytes:
        options = self._cache.options
        parts = [kind, self._key, repr(self._symbols), repr(self._target), repr(options)]
        return cache.fetch(parts, build, options.cache)

    def _assembly_code(self) -> bytes:
        return jit.assembly(self._bitcode(), self._target).encode()

    def _object_code(self) -> bytes:
        return jit.object_code(self._bitcode(), self._target)

    def _bitcode(self) -> bytes:
        """Returns the optimised module, which is made once for both the listing and the object code."""
        if self._key not in self._cache.bitcodes:
            self._cache.bitcodes[self._key] = jit.optimise(self.llvm_ir, self._target)
        return self._cache.bitcodes[self._key]
