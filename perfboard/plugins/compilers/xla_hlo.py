"""Reads the dispatches from HLO, the text of a module that XLA has optimised and scheduled.

A *dispatch* is an instruction that launches a kernel or a library routine.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from perfboard.plugins.compilers.third_party import make_dispatch
from perfboard.results.programs.description import DescribedDispatch, DispatchKind

# The opcodes that launch nothing.
_FREE = "parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "after-all"
_CONTROL = "call", "while", "conditional"
_LIBRARY = "dot", "convolution", "custom-call", "fft"
_COMPUTATION = re.compile(r"^(ENTRY )?%([\w.-]+) .*?{$(.*?)^}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%([\w.-]+) = (.*?) ([a-z][\w-]*)\(([^)]*)\)(.*)$", re.MULTILINE)
_TABLES = re.compile(r"^(?:FileNames|FunctionNames|FileLocations|StackFrames)\n(?:\d+ .*\n)*\n*", re.MULTILINE)
_METADATA = re.compile(r', metadata={(?:[^"}]|"(?:[^"\\]|\\.)*")*}')
_STEPS = re.compile(r'"known_trip_count":{"n":"(\d+)"')
_REFERENCE = re.compile(r"%([\w.-]+)")


class _HloInstruction(NamedTuple):
    """Holds the parts of a line `%name = type opcode(operands), attributes`."""

    name: str
    type: str
    opcode: str
    operands: str
    attributes: str


def strip_metadata(module: str) -> str:
    """Returns a module without the names of the files and lines that each instruction comes from."""
    return _METADATA.sub("", _TABLES.sub("", module)).rstrip() + "\n"


def dispatches(module: str) -> list[tuple[DescribedDispatch, int]]:
    """Returns each dispatch with how often a call launches it.

    Each branch of a condition counts once, and so does a loop whose number of steps XLA does not know.
    """
    found = _COMPUTATION.findall(module)
    computations = {
        name: [_HloInstruction(*fields) for fields in _INSTRUCTION.findall(body)] for _, name, body in found
    }
    return [d for is_entry, name, _ in found if is_entry for d in _find_launches(computations[name], computations)]


def _find_launches(
    body: Sequence[_HloInstruction], computations: Mapping[str, Sequence[_HloInstruction]]
) -> Iterator[tuple[DescribedDispatch, int]]:
    """Yields the dispatches of one computation, and of those that it calls, each with how often it runs."""
    types = {instruction.name: re.sub(r"{[^}]*}", "", instruction.type) for instruction in body}
    sources: dict[str, list[str]] = {}  # for a value that only renames others, the values it stands for
    for name, _, opcode, operands, attributes in body:
        read = [source for operand in _REFERENCE.findall(operands) for source in sources.get(operand, [operand])]
        called = [computations[other] for other in _REFERENCE.findall(attributes) if other in computations]
        if opcode in _FREE:
            sources[name] = [name] if opcode == "parameter" else read
        elif opcode in _CONTROL and "xla_cpu_small_call" not in attributes:  # which is compiled as one kernel
            steps = int(known[1]) if (known := _STEPS.search(attributes)) else 1
            for inner in called:
                yield from ((dispatch, steps * times) for dispatch, times in _find_launches(inner, computations))
        else:
            ops = [op.opcode for op in called[0] if op.opcode not in _FREE] if opcode == "fusion" else [opcode]
            kind = DispatchKind.LIBRARY if opcode in _LIBRARY or "kind=kCustom" in attributes else DispatchKind.KERNEL
            yield make_dispatch(name, kind, ops, {source: types[source] for source in read}, {name: types[name]}), 1
