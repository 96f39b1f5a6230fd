"""Reads what a kernel takes from its x86-64 or AArch64 assembly: instructions, vector registers and their spills."""

import re

from perfboard.compiler.cpu.assembly import COMMENT
from perfboard.compiler.kernel.backend import Usage

_VECTOR = {"x86_64": r"\b[xyz]mm(\d+)\b", "aarch64": r"\b[vqdshb](\d+)\b"}
# On AArch64 a function saves halves of its caller's registers, which LLVM calls spills too.
_SPILLED = {"x86_64": r"\b[xyz]mm\d+\b", "aarch64": r"\bq\d+\b"}


def usage_of(assembly: str, arch: str) -> Usage:
    """The assembly must have LLVM's comments, which tell a spill from other stores to the stack."""
    instructions, registers, spills = 0, set[str](), 0
    for line in assembly.splitlines():
        code = COMMENT.sub("", line)
        if re.match(r"\s+[a-z]", code):
            instructions += 1
            registers.update(re.findall(_VECTOR[arch], code))
            spills += len(re.findall(_SPILLED[arch], code)) * line.endswith(" Spill")
    return Usage(instructions, len(registers), spills)
