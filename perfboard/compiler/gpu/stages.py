"""Runs the stages of Triton's compiler on a kernel, and keeps the texts and figures for metrics and listings.

`triton.compile` makes the same code, but is not used here. It writes every stage to disk, starts by hashing half a
gigabyte of Triton's library, and discards the assembler's report of registers and spills.
"""

import contextlib
import functools
import hashlib
import json
import threading
from pathlib import Path

import triton

from perfboard.compiler.gpu import triton_internals
from perfboard.compiler.gpu.limits import BlockResources
from perfboard.compiler.gpu.machine_code import KernelBuild, amdgcn_usage, cubin_usage
from perfboard.compiler.gpu.triton_internals import CompileRequest, StageOutputs, Stages
from perfboard.results.programs.description import Usage

_FORMAT = 2  # the version of the cache's entries; raise it when a figure is read in another way
_ENTRY_FILE = "built.json"
_lock = threading.Lock()  # Triton's settings and the standard output belong to the whole process


def build_kernel(request: CompileRequest, identity: str) -> KernelBuild:
    """Compiles a kernel, or finds it in Triton's cache, where sources with the same `identity` share an entry."""
    # The line tables tell which access an instruction serves.
    with _lock, triton_internals.keeping_line_tables():
        stages = Stages(request)
        parts = _FORMAT, _installation_digest(), identity, stages.settings_key()
        key = hashlib.sha256(repr(parts).encode()).hexdigest()
        with contextlib.suppress(OSError, ValueError, TypeError):  # a damaged entry is made again
            if entry := triton_internals.read_cached(key, _ENTRY_FILE):
                ir, assembly, usage, resources = json.loads(entry)
                return KernelBuild(ir, assembly, Usage(**usage), BlockResources(**resources))
        build = _read_outputs(stages.run(), request.target.backend)
        text = json.dumps([build.ir, build.assembly, vars(build.usage), vars(build.resources)])
        triton_internals.write_cached(key, _ENTRY_FILE, text)
        return build


def _read_outputs(outputs: StageOutputs, backend: str) -> KernelBuild:
    shared_memory = outputs.metadata.shared_memory
    if backend == "cuda":
        usage = cubin_usage(outputs.binary, outputs.ptxas_report, shared_memory)
    else:
        usage = amdgcn_usage(outputs.assembly, shared_memory)
    return KernelBuild(outputs.ir, outputs.assembly, usage, BlockResources.of(outputs.metadata, usage.registers))


@functools.cache
def _installation_digest() -> str:
    """Returns a hash of the sizes and dates of Triton's files, which is how Python, too, notices a changed source."""
    root = Path(triton.__file__).parent
    files = sorted(path for path in root.rglob("*") if path.suffix in (".py", ".so"))
    stamps = [(path.relative_to(root), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr((triton.__version__, stamps)).encode()).hexdigest()
