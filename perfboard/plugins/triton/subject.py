"""Compiles a user's Triton kernel for each of its configurations, and times them if its GPU is here."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from perfboard.compiler import CompileError
from perfboard.compiler.gpu.triton_internals import (
    CompileTimeAssertionFailure,
    OutOfResources,
    PTXASError,
    pretending_target,
)
from perfboard.compiler.targets import GpuTarget, device_for
from perfboard.compiler.torch_internals import pytree
from perfboard.plugins import gpu_timing
from perfboard.plugins.compilers.own import move_tensor
from perfboard.plugins.triton.kernels import OverLimitError, TritonKernel
from perfboard.plugins.triton.launches import KernelCall, expand_configurations
from perfboard.results import Better, Metric, Result, Status
from perfboard.results.programs.metrics import exact_metrics

CONFIGURATION_SAMPLES = 20


class TritonSubject:
    """Holds all that `perf.triton` records about one launch.

    `kernels` has a compiled kernel for each configuration that can run. Without an autotuner, the only one is named "".
    """

    def __init__(self, kernel: Any, grid: Any, args: Sequence[Any], kwargs: Mapping[str, Any], target: GpuTarget):
        self.target = target.name
        self.device, self.note = _find_device([args, kwargs], target)
        args, kwargs = pytree.tree_map(lambda x: move_tensor(x, self.device), (args, dict(kwargs)))
        self.launch = KernelCall(kernel, grid, args, dict(kwargs))
        self.kernels: dict[str, TritonKernel] = {}
        self._launches: dict[str, KernelCall] = {}
        self._skipped: dict[str, str] = {}  # the reason for each configuration that cannot run
        with pretending_target(target):
            for launch in expand_configurations(self.launch):
                name = launch.configuration
                try:
                    self.kernels[name], self._launches[name] = TritonKernel(launch, target), launch
                except (CompileTimeAssertionFailure, PTXASError, OverLimitError) as error:
                    # An autotuner skips a configuration for these errors, too.
                    if not name:
                        raise
                    cause = str(error).strip().splitlines()[-1]
                    self._skipped[name] = (
                        cause if isinstance(error, OverLimitError) else f"it does not compile: {cause}"
                    )
        if not self.kernels:
            name, cause = next(iter(self._skipped.items()))
            raise CompileError(f"no configuration of the kernel can run on {target.name}; with {name}, {cause}")

    @property
    def metrics(self) -> list[Metric]:
        """Returns the metrics of the test's own result.

        Those of an autotuned kernel's code belong to its configurations.
        """
        if "" in self.kernels:
            return exact_metrics(self.kernels[""].metrics, on_gpu=True)
        return exact_metrics({"dispatches": 1, "configurations": len(self.kernels)}, on_gpu=True)

    @property
    def artifacts(self) -> dict[str, str]:
        return self.kernels[""].artifacts() if "" in self.kernels else {}

    def configurations(self, is_timing: bool) -> list[Result]:
        """Returns a result for each of an autotuner's configurations. One that cannot run is skipped."""
        found = [self._result(name, is_timing) for name in self.kernels if name]
        return found + [Result(name, Status.SKIPPED, cause) for name, cause in self._skipped.items()]

    def _result(self, name: str, is_timing: bool) -> Result:
        kernel, launch = self.kernels[name], self._launches[name]
        metrics, notes = exact_metrics(kernel.metrics, on_gpu=True), [self.note, launch.note]
        if is_timing and self.device is not None:
            try:
                metrics.append(self._time(launch))
            except OutOfResources as error:
                return Result(name, Status.SKIPPED, f"it could not be launched: {error}")
        note = "; ".join(filter(None, notes))
        return Result(name, Status.OK, note, metrics=tuple(metrics), artifacts=kernel.artifacts())

    def _time(self, launch: KernelCall) -> Metric:
        """Times one configuration. It cannot fail a check, which compares only the time of the autotuner's choice."""
        with torch.cuda.device(self.device):
            launch()  # compiles
        timer = gpu_timing.GpuTimer(launch, self.device)
        timer.warm_up()
        for _ in range(CONFIGURATION_SAMPLES):
            timer.sample()
        return Metric.sampled("time", timer.kernel_times, "s", Better.LOWER, gates=False)

    def run(self, *tensors: Any) -> None:
        """Makes the launch as the user wrote it. The tensors only tell the timer the device and the bytes."""
        with torch.cuda.device(self.device):
            self.launch()

    @property
    def tensors(self) -> list[torch.Tensor]:
        return _tensors([self.launch.args, self.launch.kwargs])


def _tensors(values: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(values) if isinstance(x, torch.Tensor)]


def _find_device(values: Any, target: GpuTarget) -> tuple[torch.device | None, str]:
    """Returns the GPU on which the kernel can be launched, or None and a note that says why there is none."""
    tensors = _tensors(values)
    # A tensor descriptor or a reinterpreted tensor wraps one, and cannot be moved.
    wrapped = _tensors([getattr(x, "base", None) for x in pytree.tree_leaves(values)])
    if any(x.is_meta for x in tensors + wrapped):
        return None, "not timed: the inputs are meta tensors"
    if (device := device_for(target, gpu_timing.device_of(tensors + wrapped))) is None:
        return None, f"not timed: no {target.name} here"
    if not all(x.is_cuda for x in wrapped):
        return None, "not timed: an argument wraps a tensor on the CPU"
    return device, ""
