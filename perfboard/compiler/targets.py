"""Holds the table of targets: the CPUs and GPUs for which the compiler generates code.

Everything that differs between targets is a field here, of a target's row or of the instruction set or vendor that the
row names. Other code reads these fields and never tests a target's name, so a new target is one more row of `TARGETS`.
"""

import fnmatch
import functools
import math
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import llvmlite.binding as llvm
import torch

from perfboard.compiler.errors import CompileError, TargetUnavailableError

CACHE_LINE_BYTES = 64  # on every CPU in the table
_MAX_TILE_ROWS = 12


@dataclass(frozen=True)
class InstructionSet:
    """Describes what the CPUs of one architecture have in common."""

    name: str  # as it stands in an LLVM triple
    machines: tuple[str, ...]  # what `platform.machine()` calls it on the various systems, in lower case
    syntax: Literal["intel", "arm"]  # the syntax of its assembly listings
    vector_register: str  # a pattern for a vector register in the assembly, which captures the register's number
    spilled_register: str  # a pattern for the registers whose spills are counted
    has_several_widths: bool  # its CPUs differ in their vectors' width, so another compiler must be told which to use
    # The LLVM intrinsic that orders non-temporal stores. None if the CPUs need no such stores, because they notice by
    # themselves that whole cache lines are being written.
    store_fence: str | None


X86_64 = InstructionSet(
    "x86_64",
    machines=("x86_64", "amd64"),
    syntax="intel",
    vector_register=r"\b[xyz]mm(\d+)\b",
    spilled_register=r"\b[xyz]mm\d+\b",
    has_several_widths=True,
    store_fence="llvm.x86.sse.sfence",
)
AARCH64 = InstructionSet(
    "aarch64",
    machines=("aarch64", "arm64"),
    syntax="arm",
    vector_register=r"\b[vqdshb](\d+)\b",
    # A function also saves the low halves (d8 to d15) of its caller's registers, which LLVM calls spills too.
    spilled_register=r"\bq\d+\b",
    has_several_widths=False,
    store_fence=None,
)


@dataclass(frozen=True)
class CpuTarget:
    """Describes a CPU."""

    name: str
    isa: InstructionSet
    cpu: str  # LLVM's name for it
    extension: str  # the usual name of its vector instructions, which is also the one that XLA takes
    vector_bytes: int
    masked_bytes: int  # the widest masked access that is one instruction
    registers: int  # the number of vector registers
    cache_bytes: int  # the second-level cache of one core
    features: tuple[str, ...] = ()  # LLVM's names for the features that a host needs to run the code
    masks_all: bool = False  # masked loads and stores are as fast as plain ones, for every element size
    masks_word_loads: bool = False  # masked loads are as fast as plain ones for 4- and 8-byte elements
    has_fast_library_matmul: bool = True  # torch's large f32 matmuls are as fast as generated ones

    def register_tile(self, itemsize: int, columns: int) -> tuple[int, int]:
        """Returns the most rows, and the lanes, of the accumulators of a matmul with this many columns.

        BLIS calls these `mr` and `nr`. They take three quarters of the registers, and leave the rest for the operands.
        """
        width = self.vector_bytes // itemsize
        covering = 1 << (columns - 1).bit_length()
        widest = min(width * self.registers // 8, max(width, covering))  # a row takes at most an eighth of them

        def cost(lanes: int) -> float:
            """Estimates a row's cost. Idle lanes cost as much as busy ones, and a narrow tile loads more for each
            product.
            """
            return math.ceil(columns / lanes) * (lanes + width / 2)

        lanes = min((lanes for lanes in (widest, widest // 2, widest // 4) if lanes >= width), key=cost)
        accumulators = self.registers * 3 // 4
        return min(_MAX_TILE_ROWS, accumulators // (lanes // width)), lanes

    @property
    def runs_here(self) -> bool:
        is_same_isa = platform.machine().lower() in self.isa.machines
        return is_same_isa and all(_host_features().get(feature) for feature in self.features)

    @property
    def triple(self) -> str:
        """Returns the LLVM triple: this process's own if the code can run here, and otherwise one for Linux."""
        return str(llvm.get_process_triple()) if self.runs_here else f"{self.isa.name}-unknown-linux-gnu"


@dataclass(frozen=True)
class GpuVendor:
    """Describes what the GPUs of one vendor have in common."""

    backend: Literal["cuda", "hip"]  # Triton's and IREE's name for it
    assembly: Literal["ptx", "amdgcn"]  # its assembly language, and the name of that listing
    iree_target_flag: str
    f32_dot_precision: str  # the `input_precision` of `tl.dot` that keeps nearly all the bits of f32 operands
    dot_stages: int  # the depth of the software pipeline that feeds `tl.dot`
    max_grid: tuple[int, int, int]  # along each axis of a launch
    grid_counts_threads: bool  # `max_grid` limits the threads along an axis, and not the blocks
    has_buffer_instructions: bool  # these mask a lane without a branch, but reach only 2 GiB
    aligns_vectors: bool  # a vector access must start at a multiple of its size
    triton_options: Mapping[str, bool] = field(default_factory=dict, hash=False)


NVIDIA = GpuVendor(
    "cuda",
    assembly="ptx",
    iree_target_flag="cuda-target",
    f32_dot_precision="tf32x3",  # three TF32 passes
    dot_stages=3,
    max_grid=((1 << 31) - 1, 65535, 65535),
    grid_counts_threads=False,
    has_buffer_instructions=False,
    aligns_vectors=True,
    triton_options={"enable_reflect_ftz": False},  # or libdevice would take subnormal numbers for zero
)
AMD = GpuVendor(
    "hip",
    assembly="amdgcn",
    iree_target_flag="rocm-target",
    f32_dot_precision="ieee",  # its matrix units multiply f32 as it is
    dot_stages=2,
    max_grid=((1 << 32) - 1, (1 << 32) - 1, (1 << 32) - 1),
    grid_counts_threads=True,
    has_buffer_instructions=True,
    aligns_vectors=False,
)


@dataclass(frozen=True)
class GpuLimits:
    """Holds the most that one block of threads may ask of a GPU. A kernel that asks for more cannot be launched.

    The figures are the vendors': from NVIDIA's cuda_occupancy.h and cuda::arch_traits, and AMD's GPU specifications.
    From sm_80 on, they leave out the 1 KiB of shared memory that the driver keeps for each block.
    """

    shared_memory: int  # bytes
    registers: int = 64 << 10  # 32-bit registers, for all of the block's threads together
    threads: int = 1024
    tensor_memory: int = 0  # columns


@dataclass(frozen=True)
class GpuTarget:
    """Describes a GPU."""

    vector_bytes: ClassVar[int] = 16  # the widest access of one thread, on every GPU

    name: str
    vendor: GpuVendor
    arch: int | str  # as Triton takes it: NVIDIA's compute capability, or AMD's name
    warp_size: int
    limits: GpuLimits
    # The rows and columns of a block that is larger than the usual ones, for deep 16-bit matmuls, if the GPU has room.
    large_dot_block: tuple[int, int] | None = None


Target = CpuTarget | GpuTarget

_V3 = ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# CPUs are listed widest first: the host is the first one that runs here.
TARGETS: dict[str, Target] = {
    target.name: target
    for target in (
        CpuTarget(
            "x86-64-v4",
            X86_64,
            cpu="x86-64-v4",
            extension="AVX512",
            vector_bytes=64,
            masked_bytes=64,
            registers=32,
            cache_bytes=1 << 20,
            features=_V4,
            masks_all=True,
            has_fast_library_matmul=False,  # on AMD's CPUs it reaches half the speed of a generated kernel
        ),
        CpuTarget(
            "x86-64-v3",
            X86_64,
            cpu="x86-64-v3",
            extension="AVX2",
            vector_bytes=32,
            masked_bytes=32,
            registers=16,
            cache_bytes=512 << 10,
            features=_V3,
            masks_word_loads=True,
        ),
        CpuTarget(
            "neoverse-n1",
            AARCH64,
            cpu="neoverse-n1",
            extension="NEON",
            vector_bytes=16,
            masked_bytes=16,
            registers=32,
            cache_bytes=1 << 20,
        ),
        GpuTarget("sm_80", NVIDIA, 80, 32, GpuLimits(163 << 10)),
        GpuTarget("sm_86", NVIDIA, 86, 32, GpuLimits(99 << 10)),
        GpuTarget("sm_89", NVIDIA, 89, 32, GpuLimits(99 << 10)),
        # The large block's operands take 144 KB of shared memory, and its sums half of the registers.
        GpuTarget("sm_90", NVIDIA, 90, 32, GpuLimits(227 << 10), large_dot_block=(128, 256)),
        GpuTarget("gfx942", AMD, "gfx942", 64, GpuLimits(64 << 10, registers=128 << 10)),
    )
}

# The limits of GPUs that have no row, by a pattern of their names. The first match counts.
_OTHER_GPUS = {
    "sm_7[02]": GpuLimits(96 << 10),
    "sm_75": GpuLimits(64 << 10),
    "sm_87": GpuLimits(163 << 10),
    "sm_9?": GpuLimits(227 << 10),
    "sm_107": GpuLimits(227 << 10, tensor_memory=576),
    "sm_1[01]?": GpuLimits(227 << 10, tensor_memory=512),
    "sm_*": GpuLimits(99 << 10),
    "gfx950": GpuLimits(160 << 10, registers=128 << 10),
    "gfx9*": GpuLimits(64 << 10, registers=128 << 10),
    # Only the Instinct GPUs all have register files of one size. AMD's compiler keeps within those of the others.
    "*": GpuLimits(64 << 10, registers=256 * GpuLimits.threads),
}


def resolve_target(target: str | Target, device: torch.device | None = None) -> Target:
    """Returns the target of this name. `host` is this machine: its GPU if `device` is one, and otherwise its CPU."""
    if isinstance(target, CpuTarget | GpuTarget):
        return target
    if target == "host":
        return gpu_of(device) if device is not None and device.type == "cuda" else _host_cpu()
    if isinstance(target, str) and target in TARGETS:
        return TARGETS[target]
    if isinstance(target, str) and (match := re.fullmatch(r"sm_([89][0-9]|1[0-9][0-9])", target)):
        return _gpu(target, NVIDIA, int(match[1]), 32)
    hint = "; host is whichever device the tensors are on" if str(target).startswith(("cpu", "cuda", "gpu")) else ""
    raise CompileError(f"unknown target {target!r}; the targets are host, {', '.join(TARGETS)}{hint}")


def gpu_of(device: torch.device) -> GpuTarget:
    """Returns the target of one of this machine's GPUs."""
    properties = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        name = properties.gcnArchName.split(":")[0]
        return _gpu(name, AMD, name, properties.warp_size)
    capability = 10 * properties.major + properties.minor
    return _gpu(f"sm_{capability}", NVIDIA, capability, 32)


def device_for(target: Target, preferred: torch.device | None = None) -> torch.device | None:
    """Returns a device of this machine that can run the target's code, or None. It is `preferred` if that one can."""
    if isinstance(target, CpuTarget):
        return torch.device("cpu") if target.runs_here else None
    gpus = (torch.device("cuda", number) for number in range(torch.cuda.device_count()))
    suitable = [gpu for gpu in gpus if gpu_of(gpu) == target]
    return preferred if preferred in suitable else next(iter(suitable), None)


def _gpu(name: str, vendor: GpuVendor, arch: int | str, warp_size: int) -> GpuTarget:
    """Returns the GPU's row, or makes one if the table has none."""
    if isinstance(listed := TARGETS.get(name), GpuTarget):
        return listed
    limits = next(limits for pattern, limits in _OTHER_GPUS.items() if fnmatch.fnmatchcase(name, pattern))
    return GpuTarget(name, vendor, arch, warp_size, limits)


def _host_cpu() -> CpuTarget:
    cpus = [target for target in TARGETS.values() if isinstance(target, CpuTarget)]
    for target in cpus:
        if target.runs_here:
            return target
    known = ", ".join(f"{target.name} ({target.extension})" for target in cpus)
    raise TargetUnavailableError(f"this CPU ({platform.machine()}) can run the code of none of these targets: {known}")


@functools.cache
def _host_features() -> dict[str, bool]:
    return dict(llvm.get_host_cpu_features())
