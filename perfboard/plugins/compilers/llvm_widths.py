"""Reads the widths of tensor accesses from the optimised LLVM IR of IREE's and XLA's CPU kernels.

An access's *width* is the number of bytes that one machine instruction loads or stores.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from perfboard.compiler.index.sizes import ceil_div
from perfboard.compiler.kernel.code import Widths
from perfboard.plugins.compilers.third_party import split_into_registers

_NAME = r'%(?:[\w.$-]+|"[^"]*")'
_TYPE = r"(?:<(?P<lanes>\d+) x )?(?P<element>i\d+|half|bfloat|float|double)>?"
_POINTER = rf"(?:ptr|<\d+ x ptr>)[^%@,]*(?P<pointer>{_NAME})"
_LOADS = rf"= load {_TYPE}, {_POINTER}", rf"{_TYPE} @llvm\.masked\.(?:load|expandload|gather)[\w.]*\({_POINTER}"
_STORES = rf"^\s*store {_TYPE} .*?, {_POINTER}", rf"@llvm\.masked\.(?:store|scatter)[\w.]*\({_TYPE} .*?, {_POINTER}"
# A small memcpy or memmove, which LLVM turns into loads and stores. The groups are its target, source and size.
_BLOCK = re.compile(rf"@llvm\.mem(?:cpy|move)[\w.]*\([^%]*({_NAME}), [^%]*({_NAME}), i\d+ (\d{{1,3}}),")
_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}
_FUNCTION = re.compile(r'^define [^@\n]*@"?([\w.$-]+).*?^}$', re.MULTILINE | re.DOTALL)
_LABEL = re.compile(r'([\w.$-]+|"[^"]*"):')


def functions(module: str) -> dict[str, str]:
    """Returns a module's functions by name, without their metadata, whose numbers run through the whole module."""
    bare = re.sub(r",? ![\w.]+ !\d+| #\d+| *; preds = .*|^\s*#dbg_.*\n", "", module, flags=re.MULTILINE)
    return {found[1]: f"{found[0]}\n" for found in _FUNCTION.finditer(bare)}


def kernel_widths(function: str, register_bytes: int) -> Widths:
    """Returns the width in bytes of each load in the loop that loads the most per iteration, and likewise for stores.

    That leaves out set-up code and the tails of loops. `function` is LLVM IR, and `register_bytes` is the size of the
    target's vector registers.
    """
    blocks, tensors = _split_blocks(function), _tensor_pointers(function)
    bodies = [[line for name in loop for line in blocks[name]] for loop in _find_loops(blocks, list(blocks))]

    def heaviest(patterns: Sequence[str]) -> list[int]:
        return max((list(_find_widths(body, patterns, tensors, register_bytes)) for body in bodies), key=sum)

    return Widths(heaviest(_LOADS), heaviest(_STORES))


def _find_widths(
    lines: Sequence[str], patterns: Sequence[str], tensors: set[str], register_bytes: int
) -> Iterator[int]:
    """Yields the width in bytes of each machine instruction that the tensor accesses matching `patterns` become.

    A gather or a scatter becomes one instruction for each lane.
    """
    for line in lines:
        if (block := _BLOCK.search(line)) and block[1 if patterns is _STORES else 2] in tensors:
            yield from split_into_registers(int(block[3]), register_bytes)
        access = next(filter(None, (re.search(pattern, line) for pattern in patterns)), None)
        if access and access["pointer"] in tensors:
            size = ceil_div(_BITS.get(access["element"]) or int(access["element"][1:]), 8)
            lanes = int(access["lanes"] or 1)
            is_gather = " x ptr>" in line
            yield from [size] * lanes if is_gather else split_into_registers(size * lanes, register_bytes)


def _split_blocks(function: str) -> dict[str, list[str]]:
    """Returns the lines of each basic block, by its label."""
    blocks, name = dict[str, list[str]](), ""
    for line in function.splitlines()[1:]:
        if label := _LABEL.match(line):
            name = f"%{label[1]}"
        blocks.setdefault(name, []).append(line)
    return blocks


def _find_loops(
    blocks: Mapping[str, Sequence[str]], names: Sequence[str], header: str | None = None
) -> Iterator[list[str]]:
    """Yields each loop's own blocks, inner loops first, and last the blocks that are in no loop.

    A loop is a strongly connected component of the control flow. Its inner loops are the components that remain once
    the jumps back to its `header` are dropped.
    """
    numbers = {name: number for number, name in enumerate(names)}
    jumps = np.zeros((len(names), len(names)), bool)
    for name in names:
        for successor in _successors(blocks[name]):
            if successor in numbers and successor != header:
                jumps[numbers[name], numbers[successor]] = True
    count, parts = connected_components(csr_array(jumps), connection="strong")
    own = []
    for part in range(count):
        inside = parts == part
        members = [name for name in names if inside[numbers[name]]]
        if jumps[inside][:, inside].any():
            entered = jumps[~inside].any(axis=0)
            yield from _find_loops(
                blocks, members, next((name for name in members if entered[numbers[name]]), members[0])
            )
        else:
            own += members
    yield own


def _successors(lines: Sequence[str]) -> list[str]:
    return re.findall(rf"label ({_NAME})", "\n".join(lines))


def _tensor_pointers(function: str) -> set[str]:
    """Returns the values that point into tensors.

    Both compilers pass a kernel a structure that points to a table of its tensors, so these are at least two loads away
    from an argument.
    """
    derived = r"load ptr|getelementptr|phi ptr|phi <\d+ x ptr>|select|freeze|insertelement|shufflevector|extractelement"
    steps = [
        (name, kind == "load ptr", re.findall(_NAME, rest))
        for name, kind, rest in re.findall(rf"^\s*({_NAME}) = ({derived})(.*)", function, re.MULTILINE)
    ]
    depths = dict.fromkeys(re.findall(rf"\bptr [^%]*({_NAME})", function.partition("\n")[0]), 0)
    known = -1
    while known < len(depths):  # a phi may come before its operands
        known = len(depths)
        for name, is_load, operands in steps:
            if found := [depths[operand] for operand in operands if operand in depths]:
                depths.setdefault(name, max(found) + is_load)
    return {name for name, depth in depths.items() if depth >= 2}
