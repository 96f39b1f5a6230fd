"""Reads figures from a kernel's x86-64 or AArch64 assembly.

The figures are the bytes that each load and store of the main loop moves, and the numbers of instructions, registers
and spills. The main loop is the one that runs most often, which `emit/module.py` marks with a line number.
"""

import re
from collections.abc import Iterator

from perfboard.compiler.cpu.emit.module import MAIN_LINE
from perfboard.compiler.kernel.code import Widths
from perfboard.compiler.targets import InstructionSet
from perfboard.results.programs.description import Usage

_COMMENT = re.compile(r"[ \t]*(?:#+ |//|;).*")
_X86_BYTES = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "xmmword": 16, "ymmword": 32, "zmmword": 64}
_ARM_BYTES = {"b": 1, "h": 2, "s": 4, "w": 4, "d": 8, "x": 8, "q": 16}


def main_loop_widths(assembly: str, isa: InstructionSet) -> Widths:
    """Returns the widths of the main loop's tensor accesses, whose instructions carry the line number `MAIN_LINE`."""
    widths, line = Widths([], []), 0
    for text in assembly.splitlines():
        mnemonic, _, operands = _COMMENT.sub("", text).strip().replace("\t", " ").partition(" ")
        if mnemonic == ".loc":
            line = int(operands.split()[1])
        elif line == MAIN_LINE and "[" in operands:
            for is_store, size in _ACCESS_READERS[isa.syntax](mnemonic, operands):
                (widths.stores if is_store else widths.loads).append(size)
    return widths


def without_directives(assembly: str) -> str:
    """Returns only the instructions, labels and data, which is what a person wants to see in a diff."""
    noise = re.compile(
        r"\s*(\.(loc|file|cfi_\w+|p2align|type|size|section|text|intel_syntax|att_syntax)\b|\.L(tmp|func_)|$)"
    )
    return "".join(f"{line}\n" for line in _COMMENT.sub("", assembly).splitlines() if not noise.match(line))


def _intel_accesses(mnemonic: str, operands: str) -> Iterator[tuple[bool, int]]:
    """Yields (is_store, bytes) if the instruction accesses a tensor.

    Constants are addressed from rip, and spills from rsp.
    """
    match = re.search(r"(\w+) ptr \[([^]]*)\]", operands)
    if match and not re.search(r"\b(rip|rsp)\b", match[2]) and not mnemonic.startswith("prefetch"):
        is_store = match.start() == 0 and not mnemonic.startswith(("cmp", "test"))  # the destination comes first
        yield is_store, _X86_BYTES[match[1]]


def _arm_accesses(mnemonic: str, operands: str) -> Iterator[tuple[bool, int]]:
    """Yields (is_store, bytes) for each register that the instruction loads from a tensor or stores to one."""
    if not mnemonic.startswith(("ld", "st")) or re.search(r"\[sp\b|:lo12:|@PAGEOFF", operands):
        return
    registers = operands[: operands.rindex("[")]
    if shapes := re.findall(r"v\d+\.(\d*)([bhsd])", registers):
        one_lane = mnemonic.endswith("r")
        sizes = [_ARM_BYTES[kind] * (1 if one_lane else int(count or 1)) for count, kind in shapes]
    elif narrow := re.fullmatch(r"(?:ld|st)u?rs?([bhw])", mnemonic):
        sizes = [_ARM_BYTES[narrow[1]]]
    else:
        sizes = [_ARM_BYTES[kind] for kind in re.findall(r"\b([bhswdxq])(?:\d+|zr)\b", registers)]
    for size in sizes:
        yield mnemonic.startswith("st"), size


_ACCESS_READERS = {"intel": _intel_accesses, "arm": _arm_accesses}


def usage_of(assembly: str, isa: InstructionSet) -> Usage:
    """Counts the instructions, vector registers and spills.

    The assembly must have LLVM's comments, which tell a spill from other stores to the stack.
    """
    instructions, registers, spills = 0, set[str](), 0
    for line in assembly.splitlines():
        code = _COMMENT.sub("", line)
        if re.match(r"\s+[a-z]", code):
            instructions += 1
            registers.update(re.findall(isa.vector_register, code))
            if line.endswith(" Spill"):
                spills += len(re.findall(isa.spilled_register, code))
    return Usage(instructions, len(registers), spills)
