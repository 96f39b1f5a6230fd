"""Reads the loop nests and the widths of accesses from Inductor's C++.

The source shows the true widths, because Inductor tells g++ not to vectorize its loops.

An access's *width* is the number of bytes that one instruction loads or stores. A loop's *tail* handles the last
elements, which do not fill a vector.
"""

import re
from collections.abc import Iterator

from perfboard.compiler.kernel.code import Widths
from perfboard.plugins.compilers.third_party import split_into_registers

_POINTER = r"(?:in|out|in_out)_ptr\d+"
_BYTES = {"double": 8, "int64_t": 8, "long": 8, "uint64_t": 8, "float": 4, "int32_t": 4, "uint32_t": 4, "int": 4}
_BYTES |= dict.fromkeys(("at::Half", "at::BFloat16", "half", "bfloat16", "int16_t", "uint16_t"), 2)  # the rest have 1
_CAST = re.compile(r"static_cast<int64_t>\((\d+)L*\)")
_LANE_LOOP = re.compile(r"for \(long (\w+_inner) = 0; \1 < (\d+)L*;")
_SCALAR = re.compile(rf"({_POINTER})\[")
_VECTOR = re.compile(rf"(loadu\w*(?:<[^()]*>)?|::from|\.store)\(({_POINTER}) \+ .*?(?:, (\d+)L*)?\);$")
_TRANSPOSE = re.compile(r"transpose_mxn<[\w:]+,(\d+),(\d+)[^(]*\((\w+).*?, (\w*(?:ptr|tmp|buf)\w*)")


def loop_nests(source: str) -> int:
    """Counts the loop nests. Inductor puts nests that it cannot fuse into one function, and starts each with `x0`."""
    return len(re.findall(r"for\(\w+ x0=", source))


def cpp_widths(source: str, register: int) -> Widths:
    """Returns the widths of the accesses outside the loops' tails. One in a loop over lanes counts for each lane."""
    sizes = {name: _BYTES.get(kind, 1) for kind, name in re.findall(rf"([\w:]+)\* ({_POINTER})\b", source)}
    sizes |= {name: sizes[same] for name, same in re.findall(rf"auto ({_POINTER}) = ({_POINTER});", source)}
    widths = Widths([], [])
    around: list[tuple[int, int]] = []  # for each open block, the indent of its head and how often its body counts
    for line in _CAST.sub(r"\1", source).splitlines():
        text, indent = line.strip(), len(line) - len(line.lstrip())
        if text in ("{", "}") or text.startswith("#"):
            continue
        around = [block for block in around if block[0] < indent]
        times = around[-1][1] if around else 1
        if text.startswith("if(C10_UNLIKELY("):
            around.append((indent, 0))  # a tail
        elif lanes := _LANE_LOOP.match(text):
            around.append((indent, times * int(lanes[2])))
        for is_store, size in _accesses(text, sizes, register):
            (widths.stores if is_store else widths.loads).extend(split_into_registers(size, register) * times)
    return widths


def _accesses(text: str, sizes: dict[str, int], register: int) -> Iterator[tuple[bool, int]]:
    """Yields, for each access on a line, whether it is a store and its bytes. `sizes` has the pointers' item sizes."""
    if tile := _TRANSPOSE.search(text):
        rows, columns, source, result = int(tile[1]), int(tile[2]), tile[3], tile[4]
        yield from [(False, columns * sizes[source])] * rows if source in sizes else ()
        yield from [(True, rows * sizes[result])] * columns if result in sizes else ()
    elif vector := _VECTOR.search(text):
        yield vector[1] == ".store", int(vector[3]) * sizes[vector[2]] if vector[3] else register
    for scalar in _SCALAR.finditer(text):
        yield scalar.start() == 0 or text.startswith("atomic_add("), sizes[scalar[1]]
