"""Holds one kernel's Triton source, resource usage and binary for a GPU, which need not be present."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.gpu import interpreter, machine_code
from perfboard.compiler.gpu.autotune import tune
from perfboard.compiler.gpu.emit.script import Site
from perfboard.compiler.gpu.emit.source import TritonSource, write_source
from perfboard.compiler.gpu.launch import LaunchSizes, load
from perfboard.compiler.gpu.limits import BlockResources, exceeded_block_limit
from perfboard.compiler.gpu.machine_code import KernelBuild
from perfboard.compiler.gpu.schedule.blocks import DEFAULT_TUNING, VECTOR_BYTES, Tuning
from perfboard.compiler.gpu.toolchain import Toolchain, aligned_pointers, require_triton
from perfboard.compiler.index.sizes import NO_SIZES, Size, Sizes, constant_part, total
from perfboard.compiler.kernel.body import Load
from perfboard.compiler.kernel.code import Widths
from perfboard.compiler.kernel.nest import Kernel, Store, stored_names
from perfboard.compiler.targets import GpuTarget
from perfboard.results.programs.decisions import Decision, DecisionKind
from perfboard.results.programs.description import Usage

MAX_HALVINGS = 4  # a block that is too large for the GPU is halved at most this often


class GpuCode:
    """Writes a kernel's Triton source by the default rules, and shrinks it if compiling shows that it is too large."""

    def __init__(self, kernel: Kernel, target: GpuTarget, decisions: list[Decision], toolchain: Toolchain) -> None:
        require_triton(target)
        self._kernel, self._target, self._toolchain = kernel, target, toolchain
        self._source = self._default_source = write_source(kernel, target)
        self._cutback: Decision | None = None
        self._tuned: dict[int, TritonSource] = {}  # by device
        for part, grid in zip(kernel.parts, self._source.grids, strict=True):
            subject = stored_names(part)
            decisions.append(grid.choice.decision(buffers=subject, warps=self._source.warps))

    def prepare(self) -> None:
        """Compiles the kernel, and shrinks it until the GPU can launch it. Raises UnsupportedError if nothing fits."""
        self._fit(lambda source: self._toolchain.resources(source, self._target))

    def _fit(self, resources_of: Callable[[TritonSource], BlockResources]) -> None:
        """Keeps the first of `_shrinking_sources` that the GPU can launch, or raises UnsupportedError.

        Only compiling tells how much shared memory a kernel takes, since Triton decides which loads to prefetch.
        """
        reason = None
        for source in self._shrinking_sources():
            if (excess := exceeded_block_limit(resources_of(source), self._target)) is None:
                if reason:
                    self._cutback = _cutback_decision(self._kernel, source, reason)
                self._source = source
                return
            reason = reason or f"by the rules {excess}"
        raise UnsupportedError(f"{self._kernel.name} ({', '.join(self._kernel.ops)}) could not be launched: {excess}")

    def _shrinking_sources(self) -> Iterator[TritonSource]:
        """Yields the default source, then the same with fewer pipeline stages, and then sources with smaller blocks."""
        source = self._default_source
        yield source
        for stages in reversed(range(1, source.stages or 1)):
            yield dataclasses.replace(source, stages=stages)
        for halvings in range(1, MAX_HALVINGS + 1):
            smaller = write_source(self._kernel, self._target, Tuning(block_doublings=-halvings))
            yield dataclasses.replace(smaller, stages=smaller.stages and 1)

    def load(self, device: int, source: TritonSource | None = None) -> Any:
        """Returns Triton's kernel, ready to be launched. The device must be the current one."""
        return load(self._toolchain.compile(source or self._source, self._target, device))

    def tuned(self, device: int, sizes: Sizes) -> TritonSource:
        """Returns the source that autotuning finds fastest on a device.

        Metrics and listings always use the untuned source. So does a kernel that is not yet tuned while a CUDA graph is
        being captured, since nothing can be timed then.
        """
        if device not in self._tuned and not torch.cuda.is_current_stream_capturing():

            @functools.cache
            def write(tuning: Tuning) -> TritonSource:
                if tuning == DEFAULT_TUNING:
                    return self._source
                return dataclasses.replace(write_source(self._kernel, self._target, tuning), stages=self._source.stages)

            tuning = tune(write, functools.partial(self.load, device), sizes, device, self._toolchain.caches)
            self._tuned[device] = write(tuning)
        return self._tuned.get(device, self._source)

    @property
    def source(self) -> TritonSource:
        return self._source

    def interpret(self, tensors: Sequence[torch.Tensor], sizes: Sizes = NO_SIZES) -> None:
        """Runs the kernel under Triton's interpreter, on CPU tensors that match its buffers."""
        source = self._source
        launch = LaunchSizes.of(source, sizes)
        workspaces = launch.allocate(torch.device("cpu"))
        written = [buffer in self._kernel.written for buffer in self._kernel.buffers] + [False] * len(workspaces)
        interpreter.run(
            source.text, launch.programs, [*tensors, *workspaces], written, launch.values, aligned_pointers(source)
        )

    def listings(self) -> dict[str, str]:
        assembly = machine_code.without_debug_info(self._build.assembly)
        return {"triton": self._source.text, self._target.vendor.assembly: assembly}

    def widths(self) -> Widths:
        assembly = self._build.assembly
        return machine_code.access_widths(assembly, self._source.access_lines, dict(_merge_keys(self._kernel)))

    def usage(self) -> Usage:
        return self._build.usage

    def cutback(self) -> Decision | None:
        """Returns the decision that shrank the kernel to fit the GPU's limits, or None if it fitted as it was."""
        self.usage()  # compiling is what shows whether it fits
        return self._cutback

    @property
    def workspace_bytes(self) -> Size:
        return total(count * dtype.size for dtype, count in self._source.signature.workspaces.values())

    @cached_property
    def _build(self) -> KernelBuild:
        self._fit(lambda source: self._toolchain.build(source, self._target).resources)
        return self._toolchain.build(self._source, self._target)


def _cutback_decision(kernel: Kernel, source: TritonSource, reason: str) -> Decision:
    shapes = " and ".join(value for grid in source.grids for name, value in grid.choice.fields if name == "shape")
    fields = {"kernel": kernel.name, "shapes": shapes, "warps": source.warps}
    if source.stages:
        return DecisionKind.CUT_STAGES.decision(reason, **fields, stages=source.stages)
    return DecisionKind.CUT_BACK.decision(reason, **fields)


def _merge_keys(kernel: Kernel) -> Iterator[tuple[Site, machine_code.MergeKey]]:
    """Yields each load and store as (nest number, access number), with a key that it shares with those LLVM may merge.

    Accesses have equal keys if they differ only in their tensor, or in an offset of a whole number of vectors.
    """
    for number, nest in enumerate(nest for part in kernel.parts for nest in part.nests):
        accesses: list[Load | Store] = [*nest.loads, *nest.stores]
        for position, access in enumerate(accesses):
            dtype, first = access.buffer.type.dtype, access.index.const + access.buffer.layout.offset
            misalignment = constant_part(first) * dtype.size % VECTOR_BYTES
            yield (number, position), (isinstance(access, Store), (dtype, access.index.terms, misalignment))
