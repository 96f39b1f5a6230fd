"""Reads a compiled GPU kernel: the widths of its global accesses, and its instructions, registers and spills.

An access is a load or a store, and its width is the bytes that one instruction moves. The module reads NVIDIA's PTX
assembly and cubin binaries, and AMD's GCN assembly.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from perfboard.compiler.errors import CompileError
from perfboard.compiler.gpu.emit.script import Site
from perfboard.compiler.gpu.limits import BlockResources
from perfboard.compiler.kernel.code import Widths
from perfboard.results.programs.description import Usage

SourcePosition = tuple[int, ...]  # a line and a column, followed in inlined code by those of each call site
MergeKey = tuple[bool, Hashable]  # whether it is a store, and what accesses that LLVM may merge have in common

_LOCATION = re.compile(r"\s*\.loc\s+\d+\s+(\d+)\s+(\d+)")
_CALLER = re.compile(r"(?:inlined_at \d+ |@\[ .*?:)(\d+)[ :](\d+)")
_PTX = re.compile(r"\b(ld|st)\.global(?:\.[\w:]+)*?(?:\.v(\d))?\.[bfsu](\d+)\s")
_PREFETCH = re.compile(r"\bcp\.async\.c[ag]\.shared\.global\S*\s+\[.*?\],\s*\[.*?\],\s*(\w+)")
_GCN = re.compile(r"\b(?:global|buffer|flat)_(load|store)_[su]?(byte|short|dword)(?:x(\d))?")
_GCN_BYTES = {"byte": 1, "short": 2, "dword": 4}


class MemoryInstruction(NamedTuple):
    """Describes one load from, or store to, global memory."""

    place: SourcePosition
    is_store: bool
    bytes: int


def memory_instructions(assembly: str) -> Iterator[MemoryInstruction]:
    """Yields the global loads and stores, each with the source position that the last `.loc` directive gave it."""
    place: SourcePosition = (0, 0)
    inline = False
    latest: dict[SourcePosition, SourcePosition] = {}  # the last whole position for each line and column
    for text in assembly.splitlines():
        if text.endswith("inline asm"):
            inline = "begin" in text
        if location := _LOCATION.match(text):
            if not inline:  # inside inline assembly, the directives count the snippet's own lines
                callers = tuple(int(number) for caller in _CALLER.findall(text) for number in caller)
                own = int(location[1]), int(location[2])
                # `inlined_at` names only the nearest call, whose own callers came with an earlier directive.
                place = latest[own] = own + latest.get(callers, callers)
        elif match := _PTX.search(text):
            yield MemoryInstruction(place, match[1] == "st", int(match[2] or 1) * int(match[3]) // 8)
        elif match := _PREFETCH.search(text):
            yield MemoryInstruction(place, False, int(match[1], 0))
        elif match := _GCN.search(text):
            yield MemoryInstruction(place, match[1] == "store", int(match[3] or 1) * _GCN_BYTES[match[2]])


def access_widths(
    assembly: str, access_lines: Mapping[int, Sequence[Site]] | None, merge_keys: Mapping[Site, MergeKey] | None = None
) -> Widths:
    """Returns the bytes that each load and store moves, and the narrowest instruction of each access.

    `access_lines` has the accesses by their line in the source. Without it, every instruction counts. LLVM may merge
    accesses with the same key in `merge_keys`, and then gives the instruction the line of one of them, or line 0.
    """
    widths, lines, merge_keys = Widths([], []), access_lines or {}, merge_keys or {}
    # The sizes of the instructions that may serve several accesses: by merge key, or for line 0 by `is_store` alone.
    merged = defaultdict[MergeKey | bool, list[int]](list)
    for (line, *_), is_store, size in memory_instructions(assembly):
        if line and access_lines is not None and line not in lines:  # a table of the maths library, not a tensor
            continue
        (widths.stores if is_store else widths.loads).append(size)
        if line == 0:
            merged[is_store].append(size)
        for access in lines.get(line, ()):
            widths.by_access[access] = min(size, widths.by_access.get(access, size))
    for access in widths.by_access.keys() & merge_keys.keys():
        merged[merge_keys[access]].append(widths.by_access[access])
    # An access without an instruction of its own takes the width of those with which it may have been merged.
    in_source = {site for sites in lines.values() for site in sites if site in merge_keys}
    for access in in_source - widths.by_access.keys():
        is_store, _ = key = merge_keys[access]
        if sizes := merged[key] or merged[is_store]:
            widths.by_access[access] = min(sizes)
    return widths


def without_debug_info(assembly: str) -> str:
    """Returns assembly without line tables and file names, which would fill every diff and name local paths."""
    code = re.split(r"^\s*\.section\s+\.debug", assembly, maxsplit=1, flags=re.MULTILINE)[0]
    noise = re.compile(r"\s*(\.loc\b|\.file\b|\.cfi_|(\$L__|\.L)(tmp|func_)|// (begin|end) inline asm|$)")
    return "".join(f"{line}\n" for line in code.splitlines() if not noise.match(line))


_REGISTER_BYTES = 4
_SHF_EXECINSTR = 4  # the flag of an ELF section that holds code
_SASS_OPCODE, _SASS_NOP = 0xFFF, 0x918  # the low bits of an instruction, which has 16 bytes on every target
_GCN_INSTRUCTION = re.compile(r"^\s+(?:[sv]|ds|global|buffer|flat|scratch)_\w+(?:\s|$)", re.MULTILINE)


@dataclass(frozen=True)
class KernelBuild:
    """Holds the texts and figures of a compiled kernel, from which its metrics and listings are read."""

    ir: str  # Triton's own, after its first stage
    assembly: str
    usage: Usage
    resources: BlockResources


def cubin_usage(cubin: bytes, report: str, shared_memory: int) -> Usage:
    """Returns an NVIDIA kernel's usage.

    Spills are read from `report`, the output of the assembler ptxas. In the binary, they look the same as stores to a
    local array, which `sin` has, for example.
    """
    registers = _find_numbers(r"Used (\d+) registers", report, "ptxas")
    spilled = _find_numbers(r"(\d+) bytes spill stores", report, "ptxas")
    # The disassembler takes half a second to start, which is several times as long as compiling.
    words = (word for code in _code_sections(cubin) for word, _ in struct.iter_unpack("<QQ", code))
    instructions = sum(word & _SASS_OPCODE != _SASS_NOP for word in words)
    return Usage(instructions, max(registers), sum(spilled) // _REGISTER_BYTES, shared_memory)


def amdgcn_usage(assembly: str, shared_memory: int) -> Usage:
    """Returns an AMD kernel's usage.

    It counts vector registers, accumulators included. A scalar register spills into one of those, and not to memory.
    """
    registers = _find_numbers(r"\.vgpr_count:\s+(\d+)", assembly, "the assembly")
    spills = _find_numbers(r"\.vgpr_spill_count:\s+(\d+)", assembly, "the assembly")
    instructions = sum("s_nop" not in found for found in _GCN_INSTRUCTION.findall(assembly))
    return Usage(instructions, max(registers), sum(spills), shared_memory)


def _find_numbers(pattern: str, text: str, origin: str) -> list[int]:
    if found := re.findall(pattern, text):
        return [int(figure) for figure in found]
    raise CompileError(f"with this version of Triton, {origin} does not state a kernel's registers and spills")


def _code_sections(elf: bytes) -> Iterator[bytes]:
    """Yields the executable sections of a 64-bit ELF file."""
    table, entry_bytes, count = struct.unpack_from("<Q10xHH", elf, 0x28)
    for number in range(count):
        flags, start, size = struct.unpack_from("<8xQ8xQQ", elf, table + number * entry_bytes)
        if flags & _SHF_EXECINSTR:
            yield elf[start : start + size]
