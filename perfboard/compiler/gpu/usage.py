"""Reads what a compiled GPU kernel takes: instructions, registers, spills and shared memory."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from perfboard.compiler.errors import CompileError
from perfboard.compiler.gpu.limits import BlockResources
from perfboard.results.programs.description import Usage

_REGISTER_BYTES = 4
_SASS_OPCODE, _SASS_NOP = 0xFFF, 0x918  # the low bits of an instruction, which has 16 bytes on every target
_GCN_INSTRUCTION = re.compile(r"^\s+(?:[sv]|ds|global|buffer|flat|scratch)_\w+(?:\s|$)", re.MULTILINE)


@dataclass(frozen=True)
class KernelBuild:
    ir: str  # Triton's own, after its first stage
    assembly: str
    usage: Usage
    demands: BlockResources


def cubin_usage(cubin: bytes, report: str, shared_memory: int) -> Usage:
    """`report` is what ptxas said. Only that tells spills from a local array, such as the one that `sin` has."""
    registers = _figures(r"Used (\d+) registers", report, "ptxas")
    spilled = _figures(r"(\d+) bytes spill stores", report, "ptxas")
    # The disassembler takes half a second to start, which is several times as long as compiling.
    words = (word for code in _code_sections(cubin) for word, _ in struct.iter_unpack("<QQ", code))
    instructions = sum(word & _SASS_OPCODE != _SASS_NOP for word in words)
    return Usage(instructions, max(registers), sum(spilled) // _REGISTER_BYTES, shared_memory)


def amdgcn_usage(assembly: str, shared_memory: int) -> Usage:
    """Vector registers, accumulators included. A scalar register spills into one of those, and not to memory."""
    registers = _figures(r"\.vgpr_count:\s+(\d+)", assembly, "the assembly")
    spills = _figures(r"\.vgpr_spill_count:\s+(\d+)", assembly, "the assembly")
    instructions = sum("s_nop" not in found for found in _GCN_INSTRUCTION.findall(assembly))
    return Usage(instructions, max(registers), sum(spills), shared_memory)


def _figures(pattern: str, text: str, origin: str) -> list[int]:
    if found := re.findall(pattern, text):
        return [int(figure) for figure in found]
    raise CompileError(f"with this version of Triton, {origin} does not state a kernel's registers and spills")


def _code_sections(elf: bytes) -> Iterator[bytes]:
    """The executable sections of a 64-bit ELF file."""
    table, entry_bytes, count = struct.unpack_from("<Q10xHH", elf, 0x28)
    for number in range(count):
        flags, start, size = struct.unpack_from("<8xQ8xQQ", elf, table + number * entry_bytes)
        if flags & 4:
            yield elf[start : start + size]
