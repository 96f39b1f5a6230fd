"""Measures IREE on a .mlir file or a jax function, for a CPU or a GPU. Only code for this machine's CPU is run."""

import functools
import os
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from iree import compiler as tools
from iree import runtime

from perfboard.compiler.cpu.assembly import without_directives
from perfboard.compiler.gpu import machine_code
from perfboard.compiler.kernel.code import Widths
from perfboard.compiler.targets import CpuTarget, Target
from perfboard.errors import PerfboardError
from perfboard.plugins.compilers import iree_mlir, jax_reference, llvm_widths, third_party
from perfboard.plugins.compilers.interface import Build, Job, UnavailableError
from perfboard.plugins.compilers.own import compile_time

MAX_DIAGNOSTIC = 2000  # characters

_TRIVIAL_MODULE = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.negf %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
_DUMPS = "dump-compilation-phases", "iree-hal-dump-executable-intermediates", "iree-hal-dump-executable-binaries"


class IreeProgram:
    """Runs a compiled module on arrays.

    It returns NumPy arrays. If the module came from a jax function, they are nested as that function's result is.
    """

    def __init__(self, binary: bytes, entry: str, structure: Any) -> None:
        self.binary, self._entry, self._structure = binary, entry, structure

    def __call__(self, *inputs: Any) -> Any:
        results = self.results(*inputs)
        if self._structure is not None:
            return self._structure.unflatten(results)
        return results[0] if len(results) == 1 else tuple(results)

    def results(self, *inputs: Any) -> list[Any]:
        """Runs the module, and returns its results as a flat list."""
        returned = self.on_device(*inputs)()
        if returned is None:
            return []
        listed = returned if isinstance(returned, tuple) else (returned,)
        return [np.array(result.to_host()) if hasattr(result, "to_host") else result for result in listed]

    def on_device(self, *inputs: Any) -> Callable[[], Any]:
        """Returns a call whose arguments are already in IREE's buffers, and which leaves its results there."""
        config, function = self._config_and_function
        if self._structure is not None:
            import jax

            inputs = tuple(np.asarray(jax.numpy.asarray(x)) for x in jax.tree.leaves(inputs))  # in jax's precision
        arguments = [runtime.asdevicearray(config.device, np.asarray(x)) if hasattr(x, "shape") else x for x in inputs]
        return functools.partial(function, *arguments)

    @functools.cached_property
    def _config_and_function(self) -> tuple[Any, Callable[..., Any]]:
        config = runtime.Config("local-task")
        module = runtime.VmModule.copy_buffer(config.vm_instance, self.binary)
        return config, runtime.load_vm_module(module, config)[self._entry]


def build(job: Job) -> Build:
    """Compiles a job with IREE, and reads its metrics from the files that IREE dumps."""
    is_file = isinstance(job.subject, str | os.PathLike)
    if not is_file:
        jax_reference.require_jax_function(
            "iree", job.subject, job.inputs, "the path of a .mlir file or a jax function"
        )
    third_party.require_settings("iree", job.settings, "flags", "entry", "reference")
    target, reference = third_party.find_target(job.target), job.settings.get("reference")
    flags = _flags(target, job.settings.get("flags", ()))
    if is_file:
        source, name = iree_mlir.read_source(Path(job.subject)), Path(job.subject).name
        inputs = [x.numpy(force=True) if isinstance(x, torch.Tensor) else x for x in job.inputs]
    else:
        import jax

        lowered = jax.jit(job.subject, keep_unused=True).lower(*job.inputs)
        source, name, inputs = lowered.as_text(), "the jax function's StableHLO", jax.tree.leaves(job.inputs)
        reference = reference or (lambda *given: jax_reference.run_unfused(job.subject, given))
    with tempfile.TemporaryDirectory() as folder:
        dumps = [f"--{flag}-to={folder}" for flag in _DUMPS]
        binary = _compile(source, name, target, [*flags, *dumps])
        phases = iree_mlir.phases(Path(folder))
        launches = iree_mlir.launches(phases["stream"], job.settings.get("entry"), name)
        code, widths = _read_code(Path(folder), target, {dispatch.name for dispatch in launches.dispatches})
    metrics = third_party.make_metrics(
        target, {"dispatches": len(launches.dispatches), "copies": launches.copies}, widths
    )
    listings = {
        f"graph/{phase}" if phase in iree_mlir.GRAPH_PHASES else f"{phase}.mlir": t for phase, t in phases.items()
    }
    program = IreeProgram(binary, launches.entry, None if is_file else jax.tree.structure(lowered.out_info))
    built = Build(
        program, target.name, metrics, third_party.make_artifacts(target, launches.dispatches, listings | code)
    )
    if job.times_compiling:  # IREE has no cache, but writing the dumps takes time
        began = time.perf_counter()
        _compile(source, name, target, flags)
        built.metrics = [*metrics, compile_time(time.perf_counter() - began)]
    if not (isinstance(target, CpuTarget) and target.runs_here):
        why_not_run = f"not checked or timed: IREE's code is run only on this machine's CPU, not on {target.name}"
    elif not is_file and jax_reference.are_abstract(inputs):
        why_not_run = jax_reference.ABSTRACT_INPUTS_NOTE
    elif launches.has_parameters and not inputs:
        why_not_run = "not checked or timed: no inputs were given"
    else:
        why_not_run = ""
    built.check = _make_check(program, job.inputs if not is_file else inputs, reference, why_not_run)
    if job.runs and not why_not_run:
        built.timed = (program.on_device(*inputs),)
    return built


def _make_check(
    program: IreeProgram, inputs: Sequence[Any], reference: Callable[..., Any] | None, why_not_run: str
) -> Callable[[float | None, float | None], str]:
    """Returns the function for `Build.check`. If `why_not_run` is given, that function only returns it."""

    def check(rtol: float | None, atol: float | None) -> str:
        __tracebackhide__ = True
        if why_not_run:
            return why_not_run
        got = program.results(*inputs)
        if reference is None:
            return "run, but not checked: a .mlir file has no reference unless it is given one"
        expected = reference(*inputs)
        jax_reference.check_arrays(got, expected if isinstance(expected, tuple | list) else [expected], rtol, atol)
        return ""

    return check


def _flags(target: Target, user_flags: Sequence[str]) -> list[str]:
    """Returns the target's flags and the user's. The user's take priority, since IREE refuses a repeated flag."""
    if isinstance(user_flags, str):
        raise PerfboardError(f"flags must be a list, such as [{user_flags!r}]")
    if isinstance(target, CpuTarget):
        chosen = {"hal-target-device": "local", "hal-local-target-device-backends": "llvm-cpu"}
        chosen |= {
            "llvmcpu-target-cpu": target.cpu,
            "llvmcpu-target-triple": f"{target.isa.name}-unknown-unknown-eabi-elf",
        }
    else:
        chosen = {"hal-target-device": target.vendor.backend, target.vendor.iree_target_flag: target.name}
    taken = {flag.partition("=")[0] for flag in user_flags}
    return [*(f"--iree-{name}={value}" for name, value in chosen.items() if f"--iree-{name}" not in taken), *user_flags]


def _compile(source: str, name: str, target: Target, flags: Sequence[str]) -> bytes:
    """Returns IREE's binary for some MLIR. Its diagnostics become the message of an error, with `name` as the file."""
    try:
        binary: bytes = tools.compile_str(source, extra_args=list(flags))
    except tools.CompilerToolError as error:
        if not isinstance(target, CpuTarget) and not _knows_gpu(target):
            raise UnavailableError(f"this version of IREE does not know {target.name}") from None
        diagnostic = str(error).partition("Diagnostics:")[2].partition("Invoked with:")[0].strip() or str(error)
        diagnostic = diagnostic.replace("<stdin>", name)[:MAX_DIAGNOSTIC]
        raise PerfboardError(f"IREE cannot compile {name}: {diagnostic}") from None
    return binary


@functools.cache
def _knows_gpu(target: Target) -> bool:
    """Tells whether IREE can compile a trivial module for a GPU. It has no list of the targets that it knows."""
    try:
        tools.compile_str(_TRIVIAL_MODULE, extra_args=_flags(target, ()))
    except tools.CompilerToolError:
        return False
    return True


def _read_code(folder: Path, target: Target, kernels: set[str]) -> tuple[dict[str, str], list[Widths]]:
    """Returns the listings and the widths of the kernels, without the library that each executable holds."""

    def texts(*patterns: str) -> list[str]:
        return [path.read_text("utf-8") for pattern in patterns for path in sorted(folder.glob(pattern))]

    if not isinstance(target, CpuTarget):
        listed = texts("*.ptx", "*.rocmasm")
        code: dict[str, str] = {target.vendor.assembly: "\n".join(map(machine_code.without_debug_info, listed))}
        return code, [machine_code.access_widths(text, None) for text in listed]
    found = {name: text for module in texts("*.optimized.ll") for name, text in llvm_widths.functions(module).items()}
    own = [text for name, text in found.items() if name in kernels]
    bodies = re.finditer(r"^([\w$]+):\n.*?^\.Lfunc_end", "\n".join(texts("*.s")), re.MULTILINE | re.DOTALL)
    assembly = "\n".join(without_directives(body[0]) for body in bodies if body[1] in kernels)
    widths = [llvm_widths.kernel_widths(text, target.vector_bytes) for text in own]
    return {"llvm": "\n".join(own), "assembly": assembly}, widths
