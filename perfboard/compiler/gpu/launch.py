"""Launches a compiled kernel, given the addresses of its buffers."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.gpu.emit.source import TritonSource
from perfboard.compiler.gpu.limits import MAX_PROGRAMS
from perfboard.compiler.index.sizes import Sizes, evaluate

ArgumentSlot = tuple[int, int]  # an index into a call's addresses, and an offset in bytes

_loading = threading.Lock()


@dataclass(frozen=True)
class LaunchSizes:
    """Holds a launch's grid size, temporary buffers and size arguments, for the actual sizes of one call."""

    programs: int  # Triton's word for the blocks of a grid
    workspaces: list[tuple[torch.dtype, int]]  # the type and the number of elements of each temporary buffer
    values: list[int]  # the kernel's size arguments

    @staticmethod
    def of(source: TritonSource, sizes: Sizes) -> LaunchSizes:
        if (programs := evaluate(source.programs, sizes)) > MAX_PROGRAMS:
            raise UnsupportedError(f"a kernel needs {programs} programs, but a GPU starts at most {MAX_PROGRAMS}")
        signature = source.signature
        workspaces = [(dtype.value, evaluate(count, sizes)) for dtype, count in signature.workspaces.values()]
        return LaunchSizes(programs, workspaces, [evaluate(size, sizes) for size in signature.sizes.values()])

    def allocate(self, device: torch.device) -> list[torch.Tensor]:
        """Returns new workspaces for one launch."""
        return [torch.empty(count, dtype=dtype, device=device) for dtype, count in self.workspaces]


def load(compiled: Any) -> Any:
    """Loads a compiled kernel onto the current device. Triton would do so on first use, which is not thread-safe."""
    from perfboard.compiler.gpu.triton_internals import load_onto_device

    with _loading:
        load_onto_device(compiled)
    return compiled


class KernelLaunch:
    """Calls Triton's launcher directly, skipping its binding of arguments, its checks of pointers and its hooks."""

    def __init__(self, loaded: Any, sizes: LaunchSizes, slots: Sequence[ArgumentSlot]) -> None:
        from perfboard.compiler.gpu.triton_internals import launcher_of

        self._loaded = loaded  # the kernel must outlive every use of its handle
        self.launcher, self.programs = launcher_of(loaded), sizes.programs
        self._slots, self._values = slots, sizes.values
        self._run, self._settings = self.launcher.run, self.launcher.settings

    def arguments(self, addresses: Sequence[int]) -> list[int]:
        """Returns the kernel's arguments for one call: its pointers, and then its sizes."""
        return [addresses[which] + offset for which, offset in self._slots] + self._values

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        self._run(self.programs, 1, 1, stream, *self._settings, *self.arguments(addresses))
