"""The machines that code is generated for."""

import functools
import math
import platform
import re
from dataclasses import dataclass

import llvmlite.binding as llvm
import torch

from perfboard.compiler.errors import CompileError, TargetUnavailableError

_MAX_TILE_ROWS = 12


@dataclass(frozen=True)
class CpuTarget:
    name: str
    arch: str
    cpu: str  # LLVM's name for it
    vector_bytes: int
    masked_bytes: int  # the widest masked access that is one instruction
    needs: tuple[str, ...] = ()  # features without which a host cannot run the code
    masks_all: bool = False  # masked loads and stores are as fast as plain ones, for every element size
    masks_word_loads: bool = False  # masked loads are as fast as plain ones for 4- and 8-byte elements
    streams: bool = False  # stores can go past the caches; other CPUs notice whole lines being written by themselves
    registers: int = 16
    cache_bytes: int = 1 << 20  # the second-level cache of one core

    def register_tile(self, itemsize: int, columns: int) -> tuple[int, int]:
        """The rows and lanes of a contraction's accumulators, which leave a few registers for its operands."""
        width = self.vector_bytes // itemsize
        covering = 1 << (columns - 1).bit_length()
        widest = min(width * self.registers // 8, max(width, covering))  # a row takes at most an eighth of them

        def cost(lanes: int) -> float:
            """Idle lanes cost as much as busy ones, and a narrow tile loads more for each product."""
            return math.ceil(columns / lanes) * (lanes + width / 2)

        lanes = min((lanes for lanes in (widest, widest // 2, widest // 4) if lanes >= width), key=cost)
        accumulators = self.registers * 3 // 4
        return min(_MAX_TILE_ROWS, accumulators // (lanes // width)), lanes

    @property
    def runs_here(self) -> bool:
        return self.arch == _host_arch() and all(_host_features().get(feature) for feature in self.needs)


@dataclass(frozen=True)
class GpuLimits:
    """The most that one block of threads may ask of a GPU. A kernel that asks for more cannot be launched."""

    shared_memory: int  # bytes
    registers: int  # of 32 bits, for all of its threads together
    threads: int = 1024
    tensor_memory: int = 0  # columns


@dataclass(frozen=True)
class GpuTarget:
    name: str
    backend: str
    arch: int | str
    warp_size: int
    vector_bytes: int = 16

    @property
    def limits(self) -> GpuLimits:
        """The vendor's figures: from NVIDIA's cuda_occupancy.h and cuda::arch_traits, and AMD's GPU specifications."""
        if isinstance(self.arch, str):
            shared = 160 << 10 if self.arch == "gfx950" else 64 << 10
            # Only the Instinct GPUs all have register files of one size. AMD's compiler keeps within the others'.
            return GpuLimits(shared, 128 << 10 if self.arch.startswith("gfx9") else 256 * GpuLimits.threads)
        major = self.arch // 10
        # From sm_80 on, the driver keeps 1 KiB of a multiprocessor's shared memory for each block.
        kibibytes = 227 if major in (9, 10, 11) else {70: 96, 72: 96, 75: 64, 80: 163, 87: 163}.get(self.arch, 99)
        columns = 576 if self.arch == 107 else 512 if major in (10, 11) else 0
        return GpuLimits(kibibytes << 10, 64 << 10, tensor_memory=columns)


Target = CpuTarget | GpuTarget

_V3 = ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# CPUs are listed widest first: the host is the first one that runs here.
TARGETS: dict[str, Target] = {
    target.name: target
    for target in (
        CpuTarget("x86-64-v4", "x86_64", "x86-64-v4", 64, 64, _V4, masks_all=True, streams=True, registers=32),
        CpuTarget(
            "x86-64-v3", "x86_64", "x86-64-v3", 32, 32, _V3, masks_word_loads=True, streams=True, cache_bytes=512 << 10
        ),
        CpuTarget("neoverse-n1", "aarch64", "neoverse-n1", 16, 16, registers=32),
        GpuTarget("sm_80", "cuda", 80, 32),
        GpuTarget("sm_86", "cuda", 86, 32),
        GpuTarget("sm_89", "cuda", 89, 32),
        GpuTarget("sm_90", "cuda", 90, 32),
        GpuTarget("gfx942", "hip", "gfx942", 64),
    )
}


def resolve_target(target: str | Target, device: torch.device | None = None) -> Target:
    """The target that a name stands for. `host` is this machine: its GPU for tensors on one, else its CPU."""
    if isinstance(target, CpuTarget | GpuTarget):
        return target
    if target == "host":
        return gpu_of(device) if device is not None and device.type == "cuda" else _host_cpu()
    if isinstance(target, str) and target in TARGETS:
        return TARGETS[target]
    if isinstance(target, str) and (match := re.fullmatch(r"sm_([89][0-9]|1[0-9][0-9])", target)):
        return GpuTarget(target, "cuda", int(match[1]), 32)
    hint = "; host is whichever device the tensors are on" if str(target).startswith(("cpu", "cuda", "gpu")) else ""
    raise CompileError(f"unknown target {target!r}; the targets are host, {', '.join(TARGETS)}{hint}")


def gpu_of(device: torch.device) -> GpuTarget:
    properties = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        name = properties.gcnArchName.split(":")[0]
        return GpuTarget(name, "hip", name, properties.warp_size)
    capability = 10 * properties.major + properties.minor
    return GpuTarget(f"sm_{capability}", "cuda", capability, 32)


def device_for(target: Target, preferred: torch.device | None = None) -> torch.device | None:
    """Where this machine can run the target's code, if anywhere. Of several such GPUs, it is the `preferred` one."""
    if isinstance(target, CpuTarget):
        return torch.device("cpu") if target.runs_here else None
    gpus = (torch.device("cuda", number) for number in range(torch.cuda.device_count()))
    suitable = [gpu for gpu in gpus if gpu_of(gpu) == target]
    return preferred if preferred in suitable else next(iter(suitable), None)


def _host_cpu() -> CpuTarget:
    for target in TARGETS.values():
        if isinstance(target, CpuTarget) and target.runs_here:
            return target
    raise TargetUnavailableError(f"this CPU ({platform.machine()}) has neither AVX2 with FMA nor NEON")


def _host_arch() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


@functools.cache
def _host_features() -> dict[str, bool]:
    return dict(llvm.get_host_cpu_features())
