"""Takes a kernel through Triton's stages, and keeps what metrics and listings are read from.

Triton's own `compile` writes every stage to disk, first hashes half a gigabyte of its library, and drops the report
of the assembler.
"""

import contextlib
import functools
import hashlib
import io
import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars, ir
from triton.compiler.compiler import make_backend
from triton.runtime.cache import get_cache_manager

from perfboard.compiler.gpu import machine_code
from perfboard.compiler.gpu.limits import BlockResources
from perfboard.compiler.gpu.machine_code import KernelBuild
from perfboard.results.programs.description import Usage

_FORMAT = 2  # of an entry in the cache; raise it when a figure is read in another way
_lock = threading.Lock()  # Triton's settings and the standard output belong to the whole process


def build(source: Any, target: Any, settings: dict[str, Any], identity: str) -> KernelBuild:
    """The code that `triton.compile(source, target, settings)` makes.

    It is kept in Triton's cache, where sources of one `identity` share an entry.
    """
    with _lock, _with_line_tables():
        backend = make_backend(target)
        options, environment = backend.parse_options(dict(settings)), get_cache_invalidating_env_vars()
        key = _FORMAT, _installation(), identity, backend.hash(), options.hash(), sorted(environment.items())
        entry, name = get_cache_manager(hashlib.sha256(repr(key).encode()).hexdigest()), "built.json"
        if (path := entry.get_file(name)) and not triton.knobs.compilation.always_compile:
            with contextlib.suppress(OSError, ValueError, TypeError):  # a damaged entry is made again
                first, assembly, figures, demands = json.loads(Path(path).read_text(encoding="utf-8"))
                return KernelBuild(first, assembly, Usage(**figures), BlockResources(**demands))
        built = _run_stages(source, backend, options, {"target": target, **vars(options), **environment})
        entry.put(json.dumps([built.ir, built.assembly, vars(built.usage), vars(built.demands)]), name)
        return built


def _run_stages(source: Any, backend: Any, options: Any, metadata: dict[str, Any]) -> KernelBuild:
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, source.language)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    builtins = backend.get_codegen_implementation(options), backend.get_module_map()
    first, *middle, assemble = stages.values()
    code = first(source.make_ir(metadata["target"], options, *builtins, context), metadata)
    first_text = str(code)  # later stages change the module in place
    for stage in middle:
        code = stage(code, metadata)
    if metadata["target"].backend == "cuda":
        # Triton knows which ptxas to run and how, and has no other way to hand out what it says.
        with triton.knobs.nvidia.scope(), contextlib.redirect_stdout(io.StringIO()) as report:
            triton.knobs.nvidia.dump_ptxas_log = True
            cubin = assemble(code, metadata)
        used = machine_code.cubin_usage(cubin, report.getvalue(), metadata["shared"])
    else:
        assemble(code, metadata)
        used = machine_code.amdgcn_usage(code, metadata["shared"])
    return KernelBuild(first_text, code, used, BlockResources.of(metadata, used.registers))


@contextlib.contextmanager
def _with_line_tables() -> Iterator[None]:
    """They tell which access an instruction serves, so a user's setting must not take them away."""
    if not triton.knobs.compilation.disable_line_info:
        yield
        return
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.disable_line_info = False
        yield


@functools.cache
def _installation() -> str:
    """Knows Triton's files by size and date, as Python knows the source of its bytecode."""
    root = Path(triton.__file__).parent
    files = sorted(path for path in root.rglob("*") if path.suffix in (".py", ".so"))
    stamps = [(path.relative_to(root), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr((triton.__version__, stamps)).encode()).hexdigest()
