"""IREE as the subject of a benchmark: a .mlir file or a jax function, for a CPU or a GPU."""

from __future__ import annotations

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

MAX_DIAGNOSTIC = 2000

_DUMPS = "dump-compilation-phases", "iree-hal-dump-executable-intermediates", "iree-hal-dump-executable-binaries"


def build(job: Job) -> Build:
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
        binary = _compiled(source, name, target, [*flags, *dumps])
        phases = iree_mlir.phases(Path(folder))
        launches = iree_mlir.launches(phases["stream"], job.settings.get("entry"), name)
        code, widths = _code(Path(folder), target, {dispatch.name for dispatch in launches.dispatches})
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
        _compiled(source, name, target, flags)
        built.metrics = [*metrics, compile_time(time.perf_counter() - began)]
    if not (isinstance(target, CpuTarget) and target.runs_here):
        obstacle = f"not checked or timed: IREE's code is run only on this machine's CPU, not on {target.name}"
    elif not is_file and jax_reference.are_abstract(inputs):
        obstacle = jax_reference.ABSTRACT
    elif launches.has_parameters and not inputs:
        obstacle = "not checked or timed: no inputs were given"
    else:
        obstacle = ""
    built.check = _checker(program, job.inputs if not is_file else inputs, reference, obstacle)
    if job.runs and not obstacle:
        built.timed = (program.on_device(*inputs),)
    return built


def _checker(
    program: IreeProgram, inputs: Sequence[Any], reference: Callable[..., Any] | None, obstacle: str
) -> Callable[[float | None, float | None], str]:
    def check(rtol: float | None, atol: float | None) -> str:
        __tracebackhide__ = True
        if obstacle:
            return obstacle
        got = program.results(*inputs)
        if reference is None:
            return "run, but not checked: a .mlir file has no reference unless it is given one"
        expected = reference(*inputs)
        jax_reference.check_arrays(got, expected if isinstance(expected, tuple | list) else [expected], rtol, atol)
        return ""

    return check


def _flags(target: Target, users: Sequence[str]) -> list[str]:
    """IREE refuses a flag that is given twice, so the user's replace these."""
    if isinstance(users, str):
        raise PerfboardError(f"flags must be a list, such as [{users!r}]")
    if isinstance(target, CpuTarget):
        chosen = {"hal-target-device": "local", "hal-local-target-device-backends": "llvm-cpu"}
        chosen |= {
            "llvmcpu-target-cpu": target.cpu,
            "llvmcpu-target-triple": f"{target.isa.name}-unknown-unknown-eabi-elf",
        }
    else:
        chosen = {"hal-target-device": target.vendor.backend, target.vendor.iree_target_flag: target.name}
    taken = {flag.partition("=")[0] for flag in users}
    return [*(f"--iree-{name}={value}" for name, value in chosen.items() if f"--iree-{name}" not in taken), *users]


def _compiled(source: str, name: str, target: Target, flags: Sequence[str]) -> bytes:
    try:
        binary: bytes = tools.compile_str(source, extra_args=list(flags))
    except tools.CompilerToolError as error:
        said = str(error).partition("Diagnostics:")[2].partition("Invoked with:")[0].strip() or str(error)
        if "missing GPU target" in said:
            raise UnavailableError(f"this version of IREE does not know {target.name}") from None
        said = said.replace("<stdin>", name)[:MAX_DIAGNOSTIC]
        raise PerfboardError(f"IREE cannot compile {name}: {said}") from None
    return binary


def _code(folder: Path, target: Target, kernels: set[str]) -> tuple[dict[str, str], list[Widths]]:
    """Of the kernels alone: each executable also holds a whole library of functions."""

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


class IreeProgram:
    """Call it with arrays. It returns NumPy's, in the structure of the jax function's result if there was one."""

    def __init__(self, binary: bytes, entry: str, structure: Any) -> None:
        self.binary, self._entry, self._structure = binary, entry, structure

    def __call__(self, *inputs: Any) -> Any:
        results = self.results(*inputs)
        if self._structure is not None:
            return self._structure.unflatten(results)
        return results[0] if len(results) == 1 else tuple(results)

    def results(self, *inputs: Any) -> list[Any]:
        returned = self.on_device(*inputs)()
        listed = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
        return [np.array(result.to_host()) if hasattr(result, "to_host") else result for result in listed]

    def on_device(self, *inputs: Any) -> Callable[[], Any]:
        """A call with its arguments already in IREE's buffers, where it also leaves its results."""
        config, function = self._loaded
        if self._structure is not None:
            import jax

            inputs = tuple(np.asarray(jax.numpy.asarray(x)) for x in jax.tree.leaves(inputs))  # in jax's precision
        arguments = [runtime.asdevicearray(config.device, np.asarray(x)) if hasattr(x, "shape") else x for x in inputs]
        return functools.partial(function, *arguments)

    @functools.cached_property
    def _loaded(self) -> tuple[Any, Callable[..., Any]]:
        config = runtime.Config("local-task")
        module = runtime.VmModule.copy_buffer(config.vm_instance, self.binary)
        return config, runtime.load_vm_module(module, config)[self._entry]
