"""Writes a kernel as Triton source.

Triton widens an access only as far as its own analysis can see, and that gives up at quotients and remainders. So
each address and mask states what the vector analysis proved, with `multiple_of`, `max_contiguous` and `max_constancy`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from perfboard.compiler.gpu import functions
from perfboard.compiler.gpu.blocks import BlockDim, choose_block, warps_for
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import Guard
from perfboard.compiler.kernel.body import Apply, Buffer, Convert, Literal, Load, Position, Select
from perfboard.compiler.kernel.nest import Kernel, Nest
from perfboard.compiler.kernel.vector import Access, analyse, uniform_lanes
from perfboard.compiler.targets import GpuTarget

ENTRY = "kernel"
_HEADER = ["import triton", "import triton.language as tl", "from triton.language.extra import libdevice"]


@dataclass(frozen=True)
class Source:
    text: str
    programs: int
    warps: int
    blocks: tuple[tuple[int, ...], ...]  # by nest
    access_lines: dict[int, tuple[int, int]]  # the (nest, access) on each line that has one


def write_source(kernel: Kernel, target: GpuTarget) -> Source:
    analyses = [analyse(nest, target.vector_bytes) for nest in kernel.nests]
    largest, accesses = max(zip(kernel.nests, analyses, strict=True), key=lambda pair: pair[0].points)
    warps = warps_for(choose_block(largest, accesses, target.warp_size), accesses, target.warp_size)
    names = {b: f"{b.name}_ptr" if b.name.isascii() else f"ptr{k}" for k, b in enumerate(kernel.buffers)}

    def parameters(buffers: Sequence[Buffer]) -> str:
        return ", ".join(names[buffer] for buffer in buffers)

    lines, access_lines, blocks = list(_HEADER), dict[int, tuple[int, int]](), []
    entry = ["", "", "@triton.jit", f"def {ENTRY}({parameters(kernel.buffers)}):", "    pid = tl.program_id(0)"]
    programs = 0
    for number, (nest, accesses) in enumerate(zip(kernel.nests, analyses, strict=True)):
        block = choose_block(nest, accesses, warps * target.warp_size)
        blocks.append(tuple(dim.size for dim in block))
        first, programs = programs, programs + math.prod(dim.count for dim in block)
        if len(kernel.nests) == 1:
            lines += entry
        else:
            lines += ["", "", "@triton.jit", f"def nest{number}(pid, {parameters(nest.buffers)}):"]
            entry += [f"    {'elif' if number else 'if'} pid < {programs}:"]
            entry += [f"        nest{number}(pid - {first}, {parameters(nest.buffers)})"]
        writer = _NestWriter(nest, accesses, block, names)
        access_lines |= {len(lines) + 1 + at: (number, access) for access, at in enumerate(writer.access_lines)}
        lines += [f"    {line}" for line in writer.lines]
    if len(kernel.nests) > 1:
        lines += entry
    return Source("\n".join(lines) + "\n", programs, warps, tuple(blocks), access_lines)


class _NestWriter:
    def __init__(self, nest: Nest, accesses: list[Access], block: list[BlockDim], names: dict[Buffer, str]) -> None:
        self.block, self.names = block, names
        self.lines: list[str] = []
        self.access_lines: list[int] = []
        self.masks: dict[str, str] = {}

        reach = max(dim.count * dim.size for dim in block)
        self.wide = reach >= 1 << 31 or not all(expr.fits_32_bits for expr in nest.expressions())
        if self.wide:
            self.lines.append("pid = pid.to(tl.int64)")
        self.counters = [self.write_counters(number, dim) for number, dim in enumerate(block)]

        pending = iter(accesses)
        for position, statement in enumerate(nest.body):
            match statement:
                case Load():
                    widened = statement.dtype is not statement.dtype.computed
                    text = f"tl.load({self.operands(next(pending))})" + ".to(tl.float32)" * widened
                case Literal(value, dtype):
                    text = functions.literal(value, dtype)
                case Position(index):
                    text = f"({index}).to(tl.int64)" if index.terms else functions.literal(index.const, statement.dtype)
                case Apply(function, args):
                    text = functions.apply(function, [f"v{arg}" for arg in args], nest.body[args[-1]].dtype)
                case Convert((arg,), dtype):
                    text = functions.convert(f"v{arg}", nest.body[arg].dtype, dtype)
                case Select(guard, (inside, outside)):
                    text = f"tl.where({self.mask(guard, guard.vars)}, v{inside}, v{outside})"
            self.lines.append(f"v{position} = {text}")
        for store, access in zip(nest.stores, pending, strict=True):
            dtype = store.buffer.type.dtype
            stored = f"v{store.value}" + f".to({functions.TYPES[dtype]})" * (dtype is not dtype.computed)
            self.lines.append(f"tl.store({self.operands(access, stored)})")

    def write_counters(self, number: int, dim: BlockDim) -> str:
        """Defines the loop variables of one block dimension, and returns the name of their flattened index."""
        later = math.prod(other.count for other in self.block[number + 1 :])
        tile = "pid" + f" // {later}" * (later > 1) + f" % {dim.count}" * (number > 0)
        name = dim.vars[0].name if len(dim.vars) == 1 else f"n{number}"
        axes = ", ".join(":" if other == number else "None" for other in range(len(self.block)))
        lanes = f"tl.arange(0, {dim.size})" + ".to(tl.int64)" * self.wide + f"[{axes}]" * (len(self.block) > 1)
        self.lines.append(f"{name} = " + f"{tile} * {dim.size} + " * (dim.count > 1) + lanes)
        for depth, var in enumerate(dim.vars if len(dim.vars) > 1 else ()):
            inner = math.prod(other.extent for other in dim.vars[depth + 1 :])
            self.lines.append(f"{var} = {name}" + f" // {inner}" * (inner > 1) + f" % {var.extent}" * (depth > 0))
        return name

    def spanned(self, variables: frozenset[Var]) -> list[bool]:
        """For each block dimension, whether something that depends on the variables varies along it."""
        return [not dim.vars or not variables.isdisjoint(dim.vars) for dim in self.block]

    def mask(self, guard: Guard, variables: frozenset[Var]) -> str | None:
        """The guard, and the ends of the block dimensions that the variables belong to."""
        tests, uniform = [], []
        for dim, name, varies in zip(self.block, self.counters, self.spanned(variables), strict=True):
            overruns = varies and dim.extent % dim.size > 0
            tests += [f"{name} < {dim.extent}"] * overruns
            in_mask = overruns or not guard.vars.isdisjoint(dim.vars)
            uniform.append(uniform_lanes(guard, dim.vars[-1], min(16, dim.size)) if in_mask and dim.vars else 1)
        tests += guard.comparisons()
        if not tests:
            return None
        text = " & ".join(f"({test})" for test in tests) if len(tests) > 1 else tests[0]
        if max(uniform) > 1:
            text = f"tl.max_constancy({text}, {uniform})"
        if text not in self.masks:
            self.masks[text] = f"m{len(self.masks)}"
            self.lines.append(f"{self.masks[text]} = {text}")
        return self.masks[text]

    def operands(self, access: Access, value: str | None = None) -> str:
        variables = access.index.vars | access.guard.vars
        mask = self.mask(access.guard, variables)
        offset = access.index.bracketed() if access.index.terms else str(access.index)
        # A pointer must span every dimension that its mask does. A vector access spans the whole block, because
        # Triton would share a smaller one out among the threads an element each.
        for dim, name, varies in zip(self.block, self.counters, self.spanned(variables), strict=True):
            if (varies or access.adjacent) and access.index.vars.isdisjoint(dim.vars):
                offset = f"({offset} + {name} * 0)"
        pointer = self.names[access.buffer] + (f" + {offset}" if offset != str(Expr()) else "")
        if access.adjacent and access.factor:
            lanes = [access.factor if access.axis in dim.vars else 1 for dim in self.block]
            aligned = [count * access.buffer.type.dtype.size for count in lanes]
            name = f"p{len(self.access_lines)}"
            self.lines.append(f"{name} = tl.max_contiguous(tl.multiple_of({pointer}, {aligned}), {lanes})")
            pointer = name
        self.access_lines.append(len(self.lines))
        return ", ".join(part for part in (pointer, value, mask) if part)
