"""Starts a compiled kernel, by the addresses of its buffers."""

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

ArgumentSlot = tuple[int, int]  # which of a call's addresses, and the bytes from there

_loading = threading.Lock()


@dataclass(frozen=True)
class LaunchSizes:
    """What follows from one call's sizes."""

    programs: int
    workspaces: list[tuple[torch.dtype, int]]
    values: list[int]

    @staticmethod
    def of(source: TritonSource, sizes: Sizes) -> LaunchSizes:
        if (programs := evaluate(source.programs, sizes)) > MAX_PROGRAMS:
            raise UnsupportedError(f"a kernel needs {programs} programs, but a GPU starts at most {MAX_PROGRAMS}")
        signature = source.signature
        workspaces = [(dtype.value, evaluate(count, sizes)) for dtype, count in signature.workspaces.values()]
        return LaunchSizes(programs, workspaces, [evaluate(size, sizes) for size in signature.sizes.values()])

    def allocate(self, device: torch.device) -> list[torch.Tensor]:
        return [torch.empty(count, dtype=dtype, device=device) for dtype, count in self.workspaces]


def load(compiled: Any) -> Any:
    """Onto the current device. Triton does so on first use, which is not safe from two threads."""
    with _loading:
        compiled[1, 1, 1]
    return compiled


class KernelLaunch:
    """Goes straight to Triton's launcher, past its binding of arguments, its checks of pointers and its hooks."""

    def __init__(self, loaded: Any, extents: LaunchSizes, places: Sequence[ArgumentSlot]) -> None:
        self.kernel, self.programs, self._places, self._values = loaded, extents.programs, places, extents.values
        self._run, self._settings = loaded.run, (loaded.function, loaded.packed_metadata, None, None, None)

    def arguments(self, addresses: Sequence[int]) -> list[int]:
        return [addresses[which] + offset for which, offset in self._places] + self._values

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        self._run(self.programs, 1, 1, stream, *self._settings, *self.arguments(addresses))
