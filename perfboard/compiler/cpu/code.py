"""A kernel compiled for a CPU."""

import struct
from collections.abc import Sequence
from functools import cached_property

import torch

from perfboard.compiler.backend import Widths
from perfboard.compiler.cpu import assembly, jit
from perfboard.compiler.cpu.autoschedule import autoschedule, useful_threads
from perfboard.compiler.cpu.emit import ENTRY, emit_module
from perfboard.compiler.decisions import Decision
from perfboard.compiler.kernel.nest import Kernel
from perfboard.compiler.kernel.printer import nest_text
from perfboard.compiler.targets import CpuTarget


class CpuCode:
    def __init__(self, kernel: Kernel, target: CpuTarget, decisions: list[Decision]) -> None:
        self._kernel, self._target = kernel, target
        self._nests = []
        for nest in kernel.nests:
            scheduled, notes = autoschedule(nest, target.vector_bytes)
            self._nests.append(scheduled)
            subject = ", ".join(store.buffer.name for store in nest.stores)
            decisions += [Decision("schedule", subject, outcome, reason) for outcome, reason in notes]
        self._threads = max(map(useful_threads, kernel.nests)) if jit.openmp() else 1
        self._pack = struct.Struct(f"{1 + len(kernel.buffers)}Q").pack

    def prepare(self) -> None:
        self._loaded  # noqa: B018

    def launch(self, tensors: Sequence[torch.Tensor]) -> None:
        threads = self._threads if self._threads == 1 else min(self._threads, torch.get_num_threads())
        self._loaded.call(self._pack(threads, *[tensor.data_ptr() for tensor in tensors]))

    def listings(self) -> dict[str, str]:
        return {
            "schedule": "".join(map(nest_text, self._nests)),
            "assembly": assembly.without_directives(self._assembly),
        }

    def widths(self) -> Widths:
        return assembly.main_loop_widths(self._assembly, self._target.arch)

    @cached_property
    def llvm_ir(self) -> str:
        return str(emit_module(self._nests, self._kernel.buffers, self._target))

    @cached_property
    def _assembly(self) -> str:
        module, machine = jit.optimised(self.llvm_ir, self._target)
        return str(machine.emit_assembly(module))

    @cached_property
    def _loaded(self) -> jit.Loaded:
        module, machine = jit.optimised(self.llvm_ir, self._target)
        return jit.load(machine.emit_object(module), ENTRY)
