"""Compiles a kernel's source with Triton, for a GPU that need not be present."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import linecache
import tempfile
import threading
import types
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from perfboard.compiler.errors import TargetUnavailableError
from perfboard.compiler.gpu.emit.source import ENTRY, TritonSource
from perfboard.compiler.gpu.limits import BlockResources
from perfboard.compiler.gpu.machine_code import KernelBuild
from perfboard.compiler.graph.types import DType
from perfboard.compiler.targets import GpuTarget

if TYPE_CHECKING:
    from perfboard.compiler.gpu.triton_internals import CompileRequest

# Triton's names for types, where they are not the compiler's own.
_TYPE_NAMES = {DType.f64: "fp64", DType.f32: "fp32", DType.f16: "fp16", DType.bool: "u1"}
_settings_lock = threading.Lock()


@dataclass
class Toolchain:
    """Compiles the kernels of one program, and equal ones only once. Triton keeps them on disk, if `caches` is set."""

    caches: bool
    _compiled: dict[Hashable, dict[int, Any]] = field(default_factory=dict)  # by device
    _builds: dict[Hashable, KernelBuild] = field(default_factory=dict)

    def compile(self, source: TritonSource, target: GpuTarget, device: int | None = None) -> Any:
        """Returns the kernel from `triton.compile`, with its binary.

        Each device gets an object of its own, since Triton ties one to the first device that loads it.
        """
        import triton

        kernels = self._compiled.setdefault(_key(source, target), {})
        if (device or 0) not in kernels:
            with self._cache():
                kernels[device or 0] = triton.compile(*_request(source, target))
        return kernels[device or 0]

    def resources(self, source: TritonSource, target: GpuTarget) -> BlockResources:
        """Compiles a kernel for launching, and returns what a block needs, apart from its registers."""
        from perfboard.compiler.gpu.triton_internals import metadata_of

        return BlockResources.of(metadata_of(self.compile(source, target)))

    def build(self, source: TritonSource, target: GpuTarget) -> KernelBuild:
        """Returns a kernel's texts and figures, which is quicker than making a kernel that can be launched."""
        from perfboard.compiler.gpu import stages

        key = _key(source, target)
        if key not in self._builds:
            with self._cache():
                self._builds[key] = stages.build_kernel(_request(source, target), repr(key))
        return self._builds[key]

    def _cache(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self.caches else _empty_cache()


def require_triton(target: GpuTarget) -> None:
    """Raises TargetUnavailableError unless Triton can be imported."""
    try:
        importlib.import_module("triton.compiler")
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and (error.name or "triton").startswith("triton")
        state = "is not installed (it is Linux only)" if is_absent else f"does not load: {error}"
        raise TargetUnavailableError(f"target {target.name} needs Triton, which {state}") from None


def _key(source: TritonSource, target: GpuTarget) -> Hashable:
    """Returns all that a kernel's compiled code depends on. Kernels that differ only in their names share it."""
    return (
        source.anonymous_text,
        _parameter_types(source),
        aligned_pointers(source),
        _buffer_addressable(source, target),
        source.warps,
        source.stages,
        target,
    )


def _parameter_types(source: TritonSource) -> tuple[str, ...]:
    """Returns Triton's type for each parameter: the buffers, the workspaces and then the sizes."""
    signature = source.signature
    dtypes = [buffer.type.dtype for buffer in signature.pointers] + [d for d, _ in signature.workspaces.values()]
    return *(f"*{_TYPE_NAMES.get(dtype, dtype.name)}" for dtype in dtypes), *["i64"] * len(signature.sizes)


def aligned_pointers(source: TritonSource) -> tuple[int, ...]:
    """Returns the positions of the pointers that Triton is told are multiples of 16."""
    offsets = [buffer.layout.offset * buffer.type.dtype.size for buffer in source.signature.pointers]
    return tuple(k for k, offset in enumerate(offsets + [0] * len(source.signature.workspaces)) if offset % 16 == 0)


def _buffer_addressable(source: TritonSource, target: GpuTarget) -> tuple[int, ...]:
    """Returns the positions of the tensors that can be accessed with AMD's buffer instructions.

    Those instructions mask lanes without a branch, but reach only 2 GiB. A misaligned tensor is left out, because for
    these Triton takes the alignment from the first element and ignores hints.
    """
    spans = (buffer.layout.span(buffer.type.shape) * buffer.type.dtype.size for buffer in source.signature.pointers)
    return tuple(
        k
        for k, span in enumerate(spans)
        if target.vendor.has_buffer_instructions and span < 1 << 31 and k in aligned_pointers(source)
    )


def _request(source: TritonSource, target: GpuTarget) -> CompileRequest:
    """Returns the kernel, the target and the options, as Triton takes them."""
    from perfboard.compiler.gpu.triton_internals import make_request

    options = {
        "num_warps": source.warps,
        "enable_fp_fusion": False,  # fused multiply-adds would round differently from eager torch and from a CPU
        "sanitize_overflow": False,  # or Triton writes a check for each integer operation, only to drop it again
    }
    if source.stages:
        options["num_stages"] = source.stages
    options |= target.vendor.triton_options
    function = getattr(_load_module(source.text), ENTRY)
    aligned, within_2_gib = aligned_pointers(source), _buffer_addressable(source, target)
    return make_request(function, _parameter_types(source), aligned, within_2_gib, target, options)


@contextlib.contextmanager
def _empty_cache() -> Iterator[None]:
    """Gives Triton a temporary cache inside the block."""
    from perfboard.compiler.gpu.triton_internals import using_cache_folder

    with _settings_lock, tempfile.TemporaryDirectory() as folder, using_cache_folder(folder):
        yield


def _load_module(text: str) -> Any:
    """Runs source text as a module. It is first put into `linecache`, since Triton reads it back through `inspect`."""
    name = f"perfboard_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    filename = f"<{name}>.py"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    module = types.ModuleType(name)
    exec(compile(text, filename, "exec"), vars(module))
    return module
