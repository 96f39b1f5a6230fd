"""Writes a kernel as Triton source: a function for each of its parts, and a run of programs for each function."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from perfboard.compiler.gpu.emit.dots import Dot, suits_dot
from perfboard.compiler.gpu.emit.pointwise import Pointwise
from perfboard.compiler.gpu.emit.rows import Rows
from perfboard.compiler.gpu.emit.scheduled import Scheduled
from perfboard.compiler.gpu.emit.script import Script, Signature, Site
from perfboard.compiler.gpu.schedule.blocks import BY_THE_RULES, Grid, Tuning, extent_of
from perfboard.compiler.index.sizes import Size, total, typical_value
from perfboard.compiler.kernel.body import Lookup
from perfboard.compiler.kernel.nest import Kernel, Part, Scope
from perfboard.compiler.targets import GpuTarget

ENTRY = "kernel"
_HEADER = ["import triton", "import triton.language as tl", "from triton.language.extra import libdevice"]
_LARGEST_NARROW_LOOP = (1 << 31) - (1 << 22)  # leaves room for a counter to run past its end

Writer = Pointwise | Rows | Dot | Scheduled


@dataclass(frozen=True)
class Source:
    text: str
    signature: Signature
    warps: int
    stages: int | None  # of the pipeline that feeds `tl.dot`
    grids: tuple[Grid, ...]  # by part
    access_lines: dict[int, list[Site]]

    @property
    def programs(self) -> Size:
        return total(grid.programs for grid in self.grids)

    @property
    def anonymous_text(self) -> str:
        """A model's layers have kernels that differ only in the names of their tensors."""
        places = {name: f"ptr{k}" for k, name in enumerate(self.signature.pointers.values())}
        return re.sub(r"\w+_ptr\b", lambda match: places.get(match[0], match[0]), self.text)


def write_source(kernel: Kernel, target: GpuTarget, tuning: Tuning = BY_THE_RULES) -> Source:
    pointers = {
        buffer: f"{buffer.name}_ptr" if buffer.name.isascii() and not buffer.name.endswith("_") else f"arg{k}__ptr"
        for k, buffer in enumerate(kernel.buffers)
    }
    signature = Signature(pointers, frozenset(symbol.name for symbol in kernel.symbols))
    writers = [_writer(part, target, tuning) for part in kernel.parts]
    # A pointwise nest can make do with any number of warps, so only the largest has a say.
    largest = max(zip(kernel.parts, writers, strict=True), key=lambda pair: _points(pair[0]))[1]
    warps = max(writer.warps for writer in writers if writer is largest or not isinstance(writer, Pointwise))
    stages = min((writer.stages for writer in writers if isinstance(writer, Dot)), default=None)

    scripts, grids, number = [], [], 0
    for part, writer in zip(kernel.parts, writers, strict=True):
        scripts.append(Script(signature, _is_wide(part), _is_coarse(part), warps * target.warp_size, tuning.realigns))
        grids.append(writer.write(scripts[-1], number, warps))
        number += len(part.nests)
    ends = [signature.spell(total(grid.programs for grid in grids[: at + 1])) for at in range(len(grids) - 1)]
    parameters = [*pointers.values(), *signature.workspaces, *signature.sizes]

    lines, access_lines = list(_HEADER), dict[int, list[Site]]()
    for name, result in signature.helpers.items():
        lines += [*_definition(name, "ab"), f"    return {result}"]
    entry = [*_definition(ENTRY, parameters), "    pid = tl.program_id(0)"]
    for at, script in enumerate(scripts):
        if len(scripts) == 1:
            lines += entry
        else:
            words = set(re.findall(r"\w+", "\n".join(script.lines)))
            used = [name for name in parameters if name in words]
            lines += _definition(f"part__{at}", ["pid", *used])
            own = "pid" + (f" - {ends[at - 1] if ends[at - 1].isdigit() else f'({ends[at - 1]})'}" if at else "")
            entry += ["    else:" if at == len(ends) else f"    {'elif' if at else 'if'} pid < {ends[at]}:"]
            entry += [f"        part__{at}({', '.join([own, *used])})"]
        access_lines |= {len(lines) + 1 + line: sites for line, sites in script.sites.items()}
        lines += script.lines or ["    pass"]
    if len(scripts) > 1:
        lines += entry
    return Source("\n".join(lines) + "\n", signature, warps, stages, tuple(grids), access_lines)


def _definition(name: str, parameters: Iterable[str]) -> list[str]:
    return ["", "", "@triton.jit", f"def {name}({', '.join(parameters)}):"]


def _writer(part: Part, target: GpuTarget, tuning: Tuning) -> Writer:
    if isinstance(part, Scope):
        return Scheduled(part, target) if part.steps else Rows(part, target, tuning)
    if not part.reductions:
        return Pointwise(part, target, tuning)
    return Dot(part, target, tuning) if suits_dot(part) else Rows(part, target, tuning)


def _points(part: Part) -> int:
    return sum(typical_value(nest.points) for nest in part.nests)


def _is_coarse(part: Part) -> bool:
    """Whether it stores nothing but f16 and bf16."""
    buffers = (store.buffer for nest in part.nests for store in nest.stores if not store.buffer.is_scratch)
    return all(buffer.type.dtype is not buffer.type.dtype.compute_type for buffer in buffers)


def _is_wide(part: Part) -> bool:
    """Whether its indices need 64 bits. A run of loops never mixes reducing ones with others."""
    for nest in part.nests:
        lookups = [statement.var.extent for statement in nest.body if isinstance(statement, Lookup)]
        extents = extent_of(nest.kept), extent_of(nest.reduced), *lookups
        if not all(extent <= _LARGEST_NARROW_LOOP for extent in extents):
            return True
        if not all(expr.fits_32_bits for expr in (*nest.expressions(), *nest.domain.conditions)):
            return True
    return False
