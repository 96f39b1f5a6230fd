"""Reads the widths of global memory accesses from PTX, or from AMD's GCN assembly."""

import re
from collections.abc import Mapping, Sequence

from perfboard.compiler.backend import Widths

_PTX = re.compile(r"\b(ld|st)\.global(?:\.[\w:]+)*?(?:\.v(\d))?\.[bfsu](\d+)\s")
_PREFETCH = re.compile(r"\bcp\.async\.c[ag]\.shared\.global\S*\s+\[.*?\],\s*\[.*?\],\s*(\w+)")
_GCN = re.compile(r"\b(?:global|buffer|flat)_(load|store)_[su]?(byte|short|dword)(?:x(\d))?")
_GCN_BYTES = {"byte": 1, "short": 2, "dword": 4}


def access_widths(assembly: str, access_lines: Mapping[int, Sequence[tuple[int, int]]]) -> Widths:
    """`.loc` directives tell which source line, and so which access, each instruction serves."""
    widths, line, inline = Widths([], []), 0, False
    for text in assembly.splitlines():
        if text.endswith("inline asm"):
            inline = "begin" in text
        # Inside inline assembly, the directives count the snippet's own lines.
        if not inline and (location := re.match(r"\s*\.loc\s+\d+\s+(\d+)", text)):
            line = int(location[1])
        if line and line not in access_lines:  # a table of the maths library, not a tensor
            continue
        if match := _PTX.search(text):
            is_store, size = match[1] == "st", int(match[2] or 1) * int(match[3]) // 8
        elif match := _PREFETCH.search(text):
            is_store, size = False, int(match[1], 0)
        elif match := _GCN.search(text):
            is_store, size = match[1] == "store", int(match[3] or 1) * _GCN_BYTES[match[2]]
        else:
            continue
        (widths.stores if is_store else widths.loads).append(size)
        for access in access_lines.get(line, ()):
            widths.by_access[access] = min(size, widths.by_access.get(access, size))
    return widths


def without_debug_info(assembly: str) -> str:
    """Line tables and file names would show up in every diff, and name paths on this machine."""
    code = re.split(r"^\s*\.section\s+\.debug", assembly, maxsplit=1, flags=re.MULTILINE)[0]
    noise = re.compile(r"\s*(\.loc\b|\.file\b|\.cfi_|(\$L__|\.L)(tmp|func_)|// (begin|end) inline asm|$)")
    return "".join(f"{line}\n" for line in code.splitlines() if not noise.match(line))
