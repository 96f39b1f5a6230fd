"""Measures XLA on a jax function, for this machine's CPU.

It compiles twice. The exact metrics come from code that is not split among threads, since XLA splits it by the number
of cores. The program that is checked and timed is compiled as a user's would be.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from perfboard.compiler.targets import CpuTarget
from perfboard.plugins.compilers import jax_reference, llvm_widths, third_party, xla_hlo
from perfboard.plugins.compilers.interface import Build, Job, UnavailableError
from perfboard.plugins.compilers.own import compile_time
from perfboard.results.programs.description import DispatchKind

# These options keep XLA from splitting the code by the number of cores.
_UNSPLIT: dict[str, Any] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_parallel_codegen_split_count": 1,
}


def build(job: Job) -> Build:
    """Compiles a job with XLA."""
    jax_reference.require_jax_function("xla", job.subject, job.inputs, "a jax function")
    third_party.require_settings("xla", job.settings, "compiler_options")
    target = third_party.find_target(job.target)
    if not (isinstance(target, CpuTarget) and target.runs_here):
        raise UnavailableError(f"XLA is measured only on this machine's CPU, which is no {target.name}")
    options: dict[str, Any] = {"xla_cpu_max_isa": target.extension, **job.settings.get("compiler_options", {})}
    cpu, is_abstract = jax.devices("cpu")[0], jax_reference.are_abstract(job.inputs)
    inputs = list(job.inputs) if is_abstract else jax.device_put(list(job.inputs), cpu)
    with _without_caches(), jax.default_device(cpu), tempfile.TemporaryDirectory() as folder:
        lowered = jax.jit(job.subject).lower(*jax.eval_shape(lambda given: given, list(job.inputs)))
        surveyed = lowered.compile(options | _UNSPLIT | {"xla_dump_to": folder})
        modules = [path.read_text("utf-8") for path in sorted(Path(folder).glob("*.ir-with-opt.ll"))]
    kernels = dict(sorted(item for module in modules for item in llvm_widths.functions(module).items()))
    optimised = xla_hlo.strip_metadata(surveyed.as_text() or "")
    launches = xla_hlo.dispatches(optimised)
    dispatches = [dispatch for dispatch, _ in launches]
    values = {
        "dispatches": sum(times for _, times in launches),
        "library_calls": sum(times for dispatch, times in launches if dispatch.kind is DispatchKind.LIBRARY),
    }
    if memory := surveyed.memory_analysis():
        values["temp_bytes"] = memory.temp_size_in_bytes
    generated = {dispatch.name for dispatch in dispatches if dispatch.kind is DispatchKind.KERNEL}
    widths = [llvm_widths.kernel_widths(kernels[name], target.vector_bytes) for name in generated & kernels.keys()]
    listings = {"graph/input": lowered.as_text(), "graph/optimized": optimised, "llvm": "\n".join(kernels.values())}
    metrics = third_party.make_metrics(target, values, widths)
    built = Build(surveyed, target.name, metrics, third_party.make_artifacts(target, dispatches, listings))
    if is_abstract or not job.runs:
        built.check = lambda rtol, atol: jax_reference.ABSTRACT_INPUTS_NOTE
        return built
    with _without_caches():
        began = time.perf_counter()
        program = built.program = jax.jit(job.subject).lower(*inputs).compile(options)
        if job.times_compiling:
            built.metrics = [*metrics, compile_time(time.perf_counter() - began)]

    def check(rtol: float | None, atol: float | None) -> str:
        __tracebackhide__ = True
        jax_reference.check_arrays(
            jax.tree.leaves(program(*inputs)), jax_reference.run_unfused(job.subject, inputs), rtol, atol
        )
        return ""

    def call(*arguments: Any) -> None:
        jax.block_until_ready(program(*arguments))

    built.check, built.timed = check, (call, *inputs)
    return built


@contextmanager
def _without_caches() -> Iterator[None]:
    """Clears jax's traces and executables from memory, and switches off its cache on disk inside the block."""
    was_enabled = jax.config.values["jax_enable_compilation_cache"]
    jax.clear_caches()
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()  # or it would not look at the setting again
    try:
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", was_enabled)
        compilation_cache.reset_cache()
