"""Reads the widths of global memory accesses from PTX, or from AMD's GCN assembly."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from perfboard.compiler.gpu.emit.script import Site
from perfboard.compiler.kernel.code import Widths

SourcePosition = tuple[int, ...]  # a line and a column; in a function that was inlined, then those of its calls
MergeKey = tuple[bool, Hashable]  # whether an access is a store, and what it shares with those like it

_LOCATION = re.compile(r"\s*\.loc\s+\d+\s+(\d+)\s+(\d+)")
_CALLER = re.compile(r"(?:inlined_at \d+ |@\[ .*?:)(\d+)[ :](\d+)")
_PTX = re.compile(r"\b(ld|st)\.global(?:\.[\w:]+)*?(?:\.v(\d))?\.[bfsu](\d+)\s")
_PREFETCH = re.compile(r"\bcp\.async\.c[ag]\.shared\.global\S*\s+\[.*?\],\s*\[.*?\],\s*(\w+)")
_GCN = re.compile(r"\b(?:global|buffer|flat)_(load|store)_[su]?(byte|short|dword)(?:x(\d))?")
_GCN_BYTES = {"byte": 1, "short": 2, "dword": 4}


class MemoryInstruction(NamedTuple):
    place: SourcePosition
    is_store: bool
    bytes: int


def memory_instructions(assembly: str) -> Iterator[MemoryInstruction]:
    """`.loc` directives tell which place in the source, and so which access, each serves."""
    place: SourcePosition = (0, 0)
    inline, latest = False, dict[SourcePosition, SourcePosition]()  # by line and column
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
    assembly: str, access_lines: Mapping[int, Sequence[Site]] | None, likenesses: Mapping[Site, MergeKey] | None = None
) -> Widths:
    """`access_lines` has the accesses by their line in the source. Without it, every instruction counts.

    LLVM merges accesses that are alike, and gives the instruction the line of one of them, or line 0.
    """
    widths, lines, likenesses = Widths([], []), access_lines or {}, likenesses or {}
    merged = defaultdict[MergeKey | bool, list[int]](list)
    for (line, *_), is_store, size in memory_instructions(assembly):
        if line and access_lines is not None and line not in lines:  # a table of the maths library, not a tensor
            continue
        (widths.stores if is_store else widths.loads).append(size)
        if line == 0:
            merged[is_store].append(size)
        for access in lines.get(line, ()):
            widths.by_access[access] = min(size, widths.by_access.get(access, size))
    for access in widths.by_access.keys() & likenesses.keys():
        merged[likenesses[access]].append(widths.by_access[access])
    for access in {site for sites in lines.values() for site in sites if site in likenesses} - widths.by_access.keys():
        if sizes := merged[likenesses[access]] or merged[likenesses[access][0]]:
            widths.by_access[access] = min(sizes)
    return widths


def without_debug_info(assembly: str) -> str:
    """Line tables and file names would show up in every diff, and name paths on this machine."""
    code = re.split(r"^\s*\.section\s+\.debug", assembly, maxsplit=1, flags=re.MULTILINE)[0]
    noise = re.compile(r"\s*(\.loc\b|\.file\b|\.cfi_|(\$L__|\.L)(tmp|func_)|// (begin|end) inline asm|$)")
    return "".join(f"{line}\n" for line in code.splitlines() if not noise.match(line))
