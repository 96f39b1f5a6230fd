"""Implements `perf.triton`, which measures a user's own Triton kernel. Only this module loads without Triton."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from perfboard.compiler import TargetUnavailableError
from perfboard.compiler.gpu.toolchain import require_triton
from perfboard.compiler.targets import GpuTarget, resolve_target
from perfboard.plugins import gpu_timing
from perfboard.plugins.compilers.interface import UnavailableError

if TYPE_CHECKING:
    from perfboard.plugins.triton.subject import TritonSubject

DEFAULT_TARGET = "sm_90"  # for tensors that are on no GPU


def compile_launch(
    kernel: Any, grid: Any, args: Sequence[Any], kwargs: Mapping[str, Any], target: str | None
) -> TritonSubject:
    """Compiles the launch `kernel[grid](*args, **kwargs)`. Raises UnavailableError if this machine cannot do so."""
    __tracebackhide__ = True
    device = gpu_timing.device_of([args, kwargs])
    if target == "host" and (device := device or gpu_timing.current_device()) is None:
        raise UnavailableError("target host stands for this machine's GPU, and torch finds none")
    resolved = resolve_target(target or ("host" if device else DEFAULT_TARGET), device)
    if not isinstance(resolved, GpuTarget):
        raise ValueError(f"a Triton kernel needs a GPU as its target, such as {DEFAULT_TARGET}, and not {target}")
    try:
        require_triton(resolved)
        from perfboard.plugins.triton.subject import TritonSubject

        return TritonSubject(kernel, grid, args, kwargs, resolved)
    except TargetUnavailableError as error:
        raise UnavailableError(str(error)) from None
