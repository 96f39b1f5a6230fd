"""Finds the loads and stores in a kernel's Triton IR, each with its position in the source and the arguments it uses.

One pass over the text tracks the parameters from which each value is computed, through loops and branches.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from perfboard.compiler.gpu.machine_code import SourcePosition

_VALUE = r"%[\w.$-]+(?:#\d+)?"
_PARAMETER = re.compile(rf'({_VALUE}): (\S+)( {{[^}}]*}})? loc\("([^"]+)"')
_RESULT = re.compile(rf"\s*({_VALUE})(?::(\d+))? = ")
_CARRIED = re.compile(rf"({_VALUE}) = ({_VALUE})")
_ACCESS = re.compile(r"\btt\.(load|store) .* : (?:tensor<([\dx]+)x)?!tt\.ptr<[a-z]+(\d+).* loc\((#loc\d*)\)$")


@dataclass(frozen=True)
class KernelParameter:
    """Describes a parameter of a kernel, as the IR declares it."""

    name: str
    is_pointer: bool
    is_divisible: bool  # whether Triton knows the address or integer to be a multiple of 16


@dataclass(frozen=True)
class IrAccess:
    """Describes one `tt.load` or `tt.store`."""

    kind: Literal["load", "store"]
    elements: int  # the number of elements in the block
    itemsize: int
    file: str
    place: SourcePosition
    depends_on: tuple[KernelParameter, ...]  # the parameters from which its address or its mask is computed
    stack: tuple[tuple[str, int], ...]  # its own file and line, and then those of the calls that led there

    @property
    def tensors(self) -> list[KernelParameter]:
        """Returns the pointer parameters that it accesses.

        There is usually one. There are several if a branch chooses among them, and none if the address is itself
        loaded.
        """
        return [parameter for parameter in self.depends_on if parameter.is_pointer]


def find_accesses(ir: str, names: Sequence[str]) -> list[IrAccess]:
    """Returns the accesses in order, the copies in an unrolled loop only once. `names` are the parameters' names."""
    return list(dict.fromkeys(_scan(ir, names)))


def _scan(ir: str, names: Sequence[str]) -> Iterator[IrAccess]:
    """Yields every access, copies included."""
    locations = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", ir, re.MULTILINE))
    origins: dict[str, tuple[KernelParameter, ...]] = {}  # the parameters from which each value is computed
    branches: dict[int, list[str]] = {}  # the results of each `if` that is open, by its indentation

    def origins_of(values: list[str]) -> tuple[KernelParameter, ...]:
        return tuple(dict.fromkeys(parameter for value in values for parameter in origins.get(value, ())))

    for line in ir.splitlines():
        if line.lstrip().startswith("tt.func "):
            # The IR calls a parameter by the last variable that held it, and may spread a descriptor over several.
            listed = _PARAMETER.findall(line)
            are_own = " public " in line and len(listed) == len(names)
            for number, (value, kind, attributes, name) in enumerate(listed):
                facts = "!tt.ptr" in kind, "tt.divisibility" in attributes
                origins[value] = (KernelParameter(names[number] if are_own else name, *facts),)
            continue
        result = _RESULT.match(line)
        rest = line[result.end() :] if result else line
        operands = re.findall(_VALUE, rest)
        if access := _ACCESS.search(rest):
            operation, shape, bits, location = access.groups()
            address_and_mask = operands[:2] if operation == "load" else operands[:1] + operands[2:]
            frames = _resolve_location(location, locations)
            (file, *place), *callers = frames
            place += [number for caller in callers for number in caller[1:]]
            elements = math.prod(map(int, (shape or "1").split("x")))
            yield IrAccess(
                "load" if operation == "load" else "store",
                elements,
                max(1, int(bits) // 8),
                file,
                tuple(map(int, place)),
                origins_of(address_and_mask),
                tuple((frame[0], int(frame[1])) for frame in frames if frame[0]),
            )
        depth = len(line) - len(line.lstrip())
        if rest.lstrip().startswith("scf.yield "):
            for name, value in zip(branches.get(depth - 2, ()), operands, strict=False):
                origins[name] = origins_of([name, value])
        elif result and rest.startswith("scf.if "):
            branches[depth] = [f"{result[1]}#{k}" for k in range(int(result[2]))] if result[2] else [result[1]]
            origins |= dict.fromkeys(branches[depth], ())
            continue
        elif not rest.lstrip().startswith("} else"):
            branches.pop(depth, None)
        # A loop's results, and the values that it carries, go on from those that it started with.
        carried = _CARRIED.findall(rest.partition("(")[2])
        for number, (inside, start) in enumerate(carried):
            origins[inside] = origins_of([start])
            if result:
                origins[f"{result[1]}#{number}" if result[2] else result[1]] = origins[inside]
        if result and not carried:
            is_data = re.search(r"\btt\.(load|atomic_\w+|descriptor_\w+) ", rest)
            origins[result[1]] = () if is_data else origins_of(operands)


def _resolve_location(alias: str, locations: Mapping[str, str]) -> list[tuple[str, ...]]:
    """Returns the file, line and column of a location such as `#loc7`, and then those of the calls that led there."""
    text = locations.get(alias, "")
    if plain := re.fullmatch(r'"(.*)":(\d+):(\d+)', text):
        return [plain.groups()]
    frames = [frame for inner in re.findall(r"#loc\d*", text) for frame in _resolve_location(inner, locations)]
    return frames or [("", "0", "0")]
