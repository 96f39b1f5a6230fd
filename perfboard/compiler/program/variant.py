"""A variant: the code for one class of calls, and the runner that it needs on this machine."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from perfboard.compiler.errors import CompileError, TargetUnavailableError
from perfboard.compiler.frontend.places import any_broken
from perfboard.compiler.frontend.source import Trace
from perfboard.compiler.pipeline.compilation import Compilation
from perfboard.compiler.program.domain import Domain
from perfboard.compiler.program.guards import Matcher, signature
from perfboard.compiler.runtime.gpu import GpuRunner
from perfboard.compiler.runtime.native import NativeRunner, is_native
from perfboard.compiler.runtime.stepwise import StepwiseRunner
from perfboard.compiler.targets import CpuTarget, gpu_of


@dataclass(frozen=True, eq=False)
class Variant:
    """`captured_key` and `captured_matcher` recognise the captured tensors as they were when it was compiled."""

    trace: Trace
    domain: Domain
    compilation: Compilation
    device: torch.device
    captured_key: Hashable
    captured_matcher: Matcher

    def is_stale(self) -> bool:
        """Whether Python's state or a captured tensor has changed in a way that the code depends on."""
        return any_broken(self.trace.guards) or self.has_other_tensors()

    def has_other_tensors(self) -> bool:
        captured = self.trace.captured
        return not self.captured_matcher(captured) and signature(captured) != self.captured_key

    @property
    def obstacle(self) -> str | None:
        """Why the code cannot run here, if it cannot."""
        target, device = self.compilation.target, self.device
        if isinstance(target, CpuTarget):
            if not target.runs_here:
                return f"this machine cannot run code for {target.name}"
            return None if device.type == "cpu" else f"code for {target.name} runs on CPU tensors, not on {device}"
        if device.type != "cuda":
            return f"code for {target.name} runs on CUDA tensors, not on {device}; interpret() checks it on CPU tensors"
        if (found := gpu_of(device)) != target:
            return f"the code is for {target.name}, but {device} is {found.name}"
        return None

    @cached_property
    def runner(self) -> StepwiseRunner | NativeRunner | GpuRunner:
        if self.obstacle:
            raise TargetUnavailableError(self.obstacle)
        compilation = self.compilation
        compilation.prepare()
        codes: list[Any] = [dispatch.code for dispatch in compilation.dispatches]
        if not isinstance(compilation.target, CpuTarget):
            return GpuRunner(compilation.plan, compilation.arena, codes, self.device, compilation.options)
        if is_native(compilation):
            return NativeRunner(compilation)
        return StepwiseRunner(compilation, [code.launch for code in codes])

    @cached_property
    def interpreter(self) -> StepwiseRunner:
        if isinstance(self.compilation.target, CpuTarget) or self.device.type != "cpu":
            raise CompileError("interpret() is for a GPU target and CPU tensors")
        codes: list[Any] = [dispatch.code for dispatch in self.compilation.dispatches]
        return StepwiseRunner(self.compilation, [code.interpret for code in codes])
