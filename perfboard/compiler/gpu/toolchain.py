"""Has Triton compile a kernel's source, for a GPU that need not be present."""

import contextlib
import hashlib
import linecache
import tempfile
import threading
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from perfboard.compiler.gpu.source import ENTRY, Source
from perfboard.compiler.graph.types import DType
from perfboard.compiler.targets import GpuTarget

_SIGNATURES = {DType.f64: "fp64", DType.f32: "fp32", DType.f16: "fp16", DType.bool: "u1"}  # the rest go by their names
_settings_lock = threading.Lock()


@dataclass
class Toolchain:
    """Compiles the kernels of one program, and equal ones only once. Triton keeps them on disk, if `caches` is set."""

    caches: bool
    _compiled: dict[object, Any] = field(default_factory=dict)

    def compiled(self, source: Source, target: GpuTarget, device: int | None = None) -> Any:
        """A compiled kernel is tied to the device that it is first launched on."""
        signature = source.signature
        dtypes = [buffer.type.dtype for buffer in signature.pointers] + [d for d, _ in signature.workspaces.values()]
        kinds = [f"*{_SIGNATURES.get(dtype, dtype.name)}" for dtype in dtypes] + ["i64"] * len(signature.sizes)
        offsets = [buffer.layout.offset * buffer.type.dtype.size for buffer in signature.pointers]
        aligned = [k for k, offset in enumerate(offsets + [0] * len(signature.workspaces)) if offset % 16 == 0]
        key = source.anonymous_text, tuple(kinds), tuple(aligned), source.warps, source.stages, target, device or 0
        if key not in self._compiled:
            with contextlib.nullcontext() if self.caches else _empty_cache():
                self._compiled[key] = _compile(source, kinds, aligned, target)
        return self._compiled[key]


def _compile(source: Source, kinds: list[str], aligned: list[int], target: GpuTarget) -> Any:
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, compile

    # Fused multiply-adds would round differently from eager torch and from the CPU back end.
    options = {"num_warps": source.warps, "enable_fp_fusion": False}
    if source.stages:
        options["num_stages"] = source.stages
    if target.backend == "cuda":
        options["enable_reflect_ftz"] = False  # or libdevice would take subnormal numbers for zero
    function = getattr(_load_module(source.text), ENTRY)
    signature = dict(zip(function.arg_names, kinds, strict=True))
    specialised = ASTSource(function, signature, {}, {(k,): [["tt.divisibility", 16]] for k in aligned})
    return compile(specialised, GPUTarget(target.backend, target.arch, target.warp_size), options)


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
