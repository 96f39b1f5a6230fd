"""Has Triton compile a kernel's source, for a GPU that need not be present."""

import contextlib
import hashlib
import importlib
import linecache
import tempfile
import threading
import types
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from perfboard.compiler.errors import TargetUnavailableError
from perfboard.compiler.gpu.emit.source import ENTRY, TritonSource
from perfboard.compiler.gpu.machine_code import KernelBuild
from perfboard.compiler.graph.types import DType
from perfboard.compiler.targets import GpuTarget

_SIGNATURES = {DType.f64: "fp64", DType.f32: "fp32", DType.f16: "fp16", DType.bool: "u1"}  # the rest go by their names
_settings_lock = threading.Lock()


@dataclass
class Toolchain:
    """Compiles the kernels of one program, and equal ones only once. Triton keeps them on disk, if `caches` is set."""

    caches: bool
    _compiled: dict[Hashable, dict[int, Any]] = field(default_factory=dict)  # by device
    _built: dict[Hashable, KernelBuild] = field(default_factory=dict)

    def compiled(self, source: TritonSource, target: GpuTarget, device: int | None = None) -> Any:
        """With its binary, such as `asm["cubin"]`. It is tied to the device that it is first launched on."""
        from triton.compiler import compile

        kernels = self._compiled.setdefault(_key(source, target), {})
        if (device or 0) not in kernels:
            with self._cache():
                kernels[device or 0] = compile(*_request(source, target))
        return kernels[device or 0]

    def built(self, source: TritonSource, target: GpuTarget) -> KernelBuild:
        """For metrics and listings, which need no kernel that can be launched."""
        from perfboard.compiler.gpu import stages

        key = _key(source, target)
        if key not in self._built:
            with self._cache():
                self._built[key] = stages.build(*_request(source, target), repr(key))
        return self._built[key]

    def _cache(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self.caches else _empty_cache()


def require_triton(target: GpuTarget) -> None:
    try:
        importlib.import_module("triton.compiler")
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and (error.name or "triton").startswith("triton")
        state = "is not installed (it is Linux only)" if is_absent else f"does not load: {error}"
        raise TargetUnavailableError(f"target {target.name} needs Triton, which {state}") from None


def _key(source: TritonSource, target: GpuTarget) -> Hashable:
    return (
        source.anonymous_text,
        _kinds(source),
        aligned_pointers(source),
        _near(source, target),
        source.warps,
        source.stages,
        target,
    )


def _kinds(source: TritonSource) -> tuple[str, ...]:
    signature = source.signature
    dtypes = [buffer.type.dtype for buffer in signature.pointers] + [d for d, _ in signature.workspaces.values()]
    return *(f"*{_SIGNATURES.get(dtype, dtype.name)}" for dtype in dtypes), *["i64"] * len(signature.sizes)


def aligned_pointers(source: TritonSource) -> tuple[int, ...]:
    """Returns the positions of the pointers that Triton is told are multiples of 16."""
    offsets = [buffer.layout.offset * buffer.type.dtype.size for buffer in source.signature.pointers]
    return tuple(k for k, offset in enumerate(offsets + [0] * len(source.signature.workspaces)) if offset % 16 == 0)


def _near(source: TritonSource, target: GpuTarget) -> tuple[int, ...]:
    """The tensors that AMD's buffer instructions can reach all of. These mask a lane without a branch.

    Triton goes by the alignment of their first element and not by hints, so a misaligned tensor is left out.
    """
    spans = (buffer.layout.span(buffer.type.shape) * buffer.type.dtype.size for buffer in source.signature.pointers)
    return tuple(
        k
        for k, span in enumerate(spans)
        if target.vendor.has_buffer_instructions and span < 1 << 31 and k in aligned_pointers(source)
    )


def _request(source: TritonSource, target: GpuTarget) -> tuple[Any, Any, dict[str, Any]]:
    """The kernel, the target and the options, as Triton takes them."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    options = {
        "num_warps": source.warps,
        "enable_fp_fusion": False,  # fused multiply-adds would round differently from eager torch and from a CPU
        "sanitize_overflow": False,  # or Triton writes a check for each integer operation, only to drop it again
    }
    if source.stages:
        options["num_stages"] = source.stages
    options |= target.vendor.triton_options
    function = getattr(_load_module(source.text), ENTRY)
    signature = dict(zip(function.arg_names, _kinds(source), strict=True))
    facts = {(k,): [["tt.divisibility", 16]] for k in aligned_pointers(source)}
    for k in _near(source, target):
        facts[k,].append(["tt.pointer_range", 32])
    return (
        ASTSource(function, signature, {}, facts),
        GPUTarget(target.vendor.backend, target.arch, target.warp_size),
        options,
    )


@contextlib.contextmanager
def _empty_cache() -> Iterator[None]:
    from triton import knobs

    with _settings_lock, tempfile.TemporaryDirectory() as folder, knobs.cache.scope():
        knobs.cache.dir = folder
        yield


def _load_module(text: str) -> Any:
    """Triton reads a function's source back through `inspect`, so the text is first put where that will look."""
    name = f"perfboard_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    filename = f"<{name}>.py"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    module = types.ModuleType(name)
    exec(compile(text, filename, "exec"), vars(module))
    return module
