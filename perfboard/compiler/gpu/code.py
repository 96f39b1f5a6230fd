"""A kernel compiled for a GPU, which need not be present."""

import hashlib
import importlib.util
import linecache
import types
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

from perfboard.compiler.backend import Widths
from perfboard.compiler.decisions import Decision
from perfboard.compiler.errors import TargetUnavailableError
from perfboard.compiler.gpu import interpreter, ptx
from perfboard.compiler.gpu.source import ENTRY, write_source
from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.sizes import NO_SIZES, Sizes
from perfboard.compiler.kernel.nest import Kernel
from perfboard.compiler.targets import GpuTarget

_SIGNATURES = {DType.f64: "fp64", DType.f32: "fp32", DType.f16: "fp16", DType.bool: "u1"}  # the rest go by their names


class GpuCode:
    def __init__(self, kernel: Kernel, target: GpuTarget, decisions: list[Decision]) -> None:
        if importlib.util.find_spec("triton") is None:
            raise TargetUnavailableError(
                f"target {target.name} needs Triton, which is not installed (it is Linux only)"
            )
        self._kernel, self._target = kernel, target
        self._source = write_source(kernel, target)
        # Fused multiply-adds would round differently from eager torch and from the CPU back end.
        self._options = {"num_warps": self._source.warps, "enable_fp_fusion": False}
        if target.backend == "cuda":
            self._options["enable_reflect_ftz"] = False  # or libdevice would take subnormal numbers for zero
        for nest, block in zip(kernel.nests, self._source.blocks, strict=True):
            subject = ", ".join(store.buffer.name for store in nest.stores)
            outcome = f"blocks of {' x '.join(map(str, block))}, warps: {self._source.warps}"
            reason = "a dimension for each lane order" if len(block) > 1 else "whole vectors for every thread"
            decisions.append(Decision("schedule", subject, outcome, reason))

    def prepare(self) -> None:
        self._function  # noqa: B018

    def launch(self, tensors: Sequence[torch.Tensor], sizes: Sizes = NO_SIZES) -> None:
        with torch.cuda.device(tensors[-1].device):
            self._function[(self._source.programs,)](*tensors, **self._options)

    def interpret(self, tensors: Sequence[torch.Tensor], sizes: Sizes = NO_SIZES) -> None:
        """Like `launch`, on CPU tensors."""
        stored = {store.buffer for nest in self._kernel.nests for store in nest.stores}
        written = [buffer in stored for buffer in self._kernel.buffers]
        interpreter.run(self._source.text, self._source.programs, tensors, written)

    def listings(self) -> dict[str, str]:
        return {"triton": self._source.text, self._assembly_name: ptx.without_debug_info(self._assembly)}

    def widths(self) -> Widths:
        return ptx.access_widths(self._assembly, self._source.access_lines)

    @property
    def _assembly_name(self) -> str:
        return "ptx" if self._target.backend == "cuda" else "amdgcn"

    @cached_property
    def _function(self) -> Any:
        return getattr(_load_module(self._source.text), ENTRY)

    @cached_property
    def _assembly(self) -> str:
        """Specialised as a launch would specialise it: Triton notes which pointers are multiples of 16."""
        from triton.backends.compiler import GPUTarget
        from triton.compiler import ASTSource, compile

        buffers, target = self._kernel.buffers, self._target
        pointers = (f"*{_SIGNATURES.get(buffer.type.dtype, buffer.type.dtype.name)}" for buffer in buffers)
        aligned = [k for k, buffer in enumerate(buffers) if buffer.layout.offset * buffer.type.dtype.size % 16 == 0]
        signature = dict(zip(self._function.arg_names, pointers, strict=True))
        source = ASTSource(self._function, signature, {}, {(k,): [["tt.divisibility", 16]] for k in aligned})
        compiled = compile(source, GPUTarget(target.backend, target.arch, target.warp_size), self._options)
        return str(compiled.asm[self._assembly_name])


def _load_module(text: str) -> Any:
    """Triton reads a function's source back through `inspect`, so the text is first put where that will look."""
    name = f"perfboard_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    filename = f"<{name}>.py"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    module = types.ModuleType(name)
    exec(compile(text, filename, "exec"), vars(module))
    return module
