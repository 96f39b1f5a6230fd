"""Measures perfboard's own compiler: records a program's metrics and artifacts, and checks it against eager torch.

The *subject* is what the benchmark asks to compile: a function, a module or a graph.
"""

import copy
import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from perfboard import compiler
from perfboard.compiler.gc_pause import collector_paused
from perfboard.compiler.options import options_from
from perfboard.compiler.pipeline import explain
from perfboard.compiler.targets import GpuTarget, device_for, resolve_target
from perfboard.plugins import gpu_timing
from perfboard.plugins.compilers.interface import Build, Job, UnavailableError
from perfboard.plugins.compilers.torch_reference import check_against_eager
from perfboard.results import Better, Metric
from perfboard.results.programs.artifacts import program_artifacts
from perfboard.results.programs.metrics import exact_metrics

MAX_INTERPRETED_ELEMENTS = 1 << 22  # Triton's interpreter takes seconds for this many


def build(job: Job) -> Build:
    """Compiles a job with perfboard's compiler."""
    with collector_paused():
        try:
            compiled = CompiledSubject(job.subject, job.inputs, job.target, {"lazy": not job.runs, **job.settings})
        except compiler.TargetUnavailableError as error:
            raise UnavailableError(str(error)) from None
        metrics, artifacts, timed = compiled.metrics(), compiled.artifacts(), compiled.timed_call()
    if job.times_compiling and timed:
        metrics.append(compile_time(compiled.seconds_to_compile(job.settings)))
    return Build(compiled.program, compiled.target, metrics, artifacts, compiled.check, timed, compiled.threads)


def compile_time(seconds: float) -> Metric:
    """Returns the metric `compile_time`. By default it cannot fail a check: a process gives only one sample."""
    return Metric.sampled("compile_time", [seconds], "s", Better.LOWER, gates=False)


class CompiledSubject:
    """Holds a subject that is compiled for a target, with its inputs on the device that can run it, if there is one."""

    def __init__(self, subject: Any, inputs: Sequence[Any], target: str, settings: Mapping[str, Any]) -> None:
        inputs = [inputs] if isinstance(inputs, torch.Tensor) else list(inputs)
        tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
        resolved = resolve_target(target, gpu_timing.device_of(tensors))
        self._is_meta = any(tensor.is_meta for tensor in tensors)
        self._device = None if self._is_meta else device_for(resolved, gpu_timing.device_of([tensors, subject]))
        self._subject, self._inputs = move_module(subject, self._device), [move_tensor(x, self._device) for x in inputs]
        self.program = compiler.compile(self._subject, self._inputs, resolved, **settings)
        # torch traces some functions differently on a GPU, and exact metrics must not depend on there being one.
        is_moved = self._device is not None and any(x.device.type != self._device.type for x in tensors)
        self._described = compiler.compile(subject, inputs, resolved, **settings) if is_moved else self.program
        self.target = resolved.name
        self._is_for_gpu = isinstance(resolved, GpuTarget)
        self.threads = 0 if self._is_for_gpu else torch.get_num_threads()

    def metrics(self) -> list[Metric]:
        return exact_metrics(self._described.metrics, self._is_for_gpu)

    def artifacts(self) -> dict[str, str]:
        description = explain.describe(self._described._compilation)
        return program_artifacts(explain.explain(description), self._described.listings(), description)

    def seconds_to_compile(self, settings: Mapping[str, Any]) -> float:
        """Times a second compilation, without the kernel cache. What a process loads on first use is loaded by then."""
        options = dataclasses.replace(options_from(settings.get("options")), cache=False)
        uncached: dict[str, Any] = {**settings, "options": options, "lazy": False}
        began = time.perf_counter()
        compiler.compile(self._subject, self._inputs, self.program._compilation.target, **uncached)
        return time.perf_counter() - began

    def check(self, rtol: float | None, atol: float | None) -> str:
        """Raises AssertionError if the results are wrong. Returns what was left undone, and why."""
        __tracebackhide__ = True
        run: Callable[..., Any] = self.program
        note = ""
        if self._is_meta:
            return "not checked or timed: the inputs are meta tensors"
        if self._device is None:
            plan = self.program._compilation.plan
            if not self._is_for_gpu or any(x.is_cuda for x in self._tensors()):
                return f"not checked or timed: this machine cannot run {self.target}"
            if sum(buffer.type.numel for buffer in (*plan.outputs, *plan.temporaries)) > MAX_INTERPRETED_ELEMENTS:
                return f"not checked or timed: no {self.target} here, and too large for Triton's interpreter"
            run, note = self.program.interpret, f"checked under Triton's interpreter, not timed: no {self.target} here"
        check_against_eager(run, self._subject, self._inputs, self.program._changes_inputs, rtol, atol)
        return note

    def timed_call(self) -> tuple[Any, ...]:
        """Returns the program and its arguments, or nothing if the code cannot run here."""
        return () if self._device is None else (self.program, *self._inputs)

    def _tensors(self) -> list[torch.Tensor]:
        return [x for x in self._inputs if isinstance(x, torch.Tensor)]


def move_tensor(x: Any, device: torch.device | None) -> Any:
    """Returns a tensor on the device, with its strides and offset, which `to` would drop."""
    if not isinstance(x, torch.Tensor) or device is None or x.device == device:
        return x
    whole = x.detach().as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0)
    return whole.to(device).as_strided(x.shape, x.stride(), x.storage_offset())


def move_module(subject: Any, device: torch.device | None) -> Any:
    """Returns a copy of a module on the GPU, so that the user's own stays where it is. Anything else is left alone."""
    if device is not None and device.type == "cuda" and isinstance(subject, torch.nn.Module):
        return copy.deepcopy(subject).to(device)
    return subject
