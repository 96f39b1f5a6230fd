"""Writes a kernel as Triton source.

A kernel consists of independent parts, each a loop nest or a scope of nests. Each part becomes a function, and gets its
own range of the kernel's programs, which is Triton's word for groups of threads.

Each part is written by one of four writers. A writer's `warps` is the number of warps that it would like. Its
`write(script, number, warps)` adds the part to a script, for the number of warps that the kernel really has, and
returns the part's grid. `number` is the count of the nests in the kernel's earlier parts.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from perfboard.compiler.gpu.emit.dots import DotWriter, suits_dot
from perfboard.compiler.gpu.emit.frames import Frame
from perfboard.compiler.gpu.emit.rows import RowsWriter
from perfboard.compiler.gpu.emit.script import Script, Signature, Site
from perfboard.compiler.gpu.emit.statements import StatementWriter
from perfboard.compiler.gpu.emit.user_schedule import ScheduleWriter
from perfboard.compiler.gpu.schedule.blocks import DEFAULT_TUNING, PartGrid, Tuning, extent_of
from perfboard.compiler.gpu.schedule.pointwise import choose_pointwise_block
from perfboard.compiler.index.sizes import Size, product, total, typical_value
from perfboard.compiler.kernel.body import Lookup
from perfboard.compiler.kernel.nest import Kernel, LoopScope, Nest, Part, has_user_schedule
from perfboard.compiler.kernel.vector_analysis import analyse
from perfboard.compiler.targets import GpuTarget
from perfboard.results.programs.decisions import DecisionKind

ENTRY = "kernel"
_HEADER = ["import triton", "import triton.language as tl", "from triton.language.extra import libdevice"]
_LARGEST_NARROW_LOOP = (1 << 31) - (1 << 22)  # leaves room for a counter to run past its end


class PointwiseWriter:
    """Writes a nest without reductions, of which each program computes one block."""

    def __init__(self, nest: Nest, target: GpuTarget, tuning: Tuning) -> None:
        self._nest, self._warp_size, self._tuning = nest, target.warp_size, tuning
        self._accesses = analyse(nest, target.vector_bytes)
        self.warps = choose_pointwise_block(nest, self._accesses, target.warp_size, tuning).threads // target.warp_size

    def write(self, script: Script, number: int, warps: int) -> PartGrid:
        block = choose_pointwise_block(self._nest, self._accesses, warps * self._warp_size, self._tuning)
        frame = Frame(script, len(block.dims), domain=self._nest.domain)
        for slot, (dim, start) in enumerate(zip(block.dims, frame.starts(block.dims), strict=True)):
            frame = frame.with_dim(dim, slot, start)
        StatementWriter(frame, self._nest, number).write_stores()
        shape = " x ".join(str(dim.size) for dim in block.dims) or "1"
        choice = DecisionKind.GPU_BLOCKS.choice(block.reason, shape=shape)
        return PartGrid(product(dim.count for dim in block.dims), choice)


PartWriter = PointwiseWriter | RowsWriter | DotWriter | ScheduleWriter


@dataclass(frozen=True)
class TritonSource:
    """Holds a kernel's Triton source, with what is needed to compile and launch it."""

    text: str
    signature: Signature
    warps: int
    stages: int | None  # the number of stages in the pipeline that feeds `tl.dot`
    grids: tuple[PartGrid, ...]  # by part
    access_lines: dict[int, list[Site]]  # by line number, the accesses that the line serves

    @property
    def programs(self) -> Size:
        return total(grid.programs for grid in self.grids)

    @property
    def anonymous_text(self) -> str:
        """Returns the text without its tensors' names, so that the kernels of a model's repeated layers are equal."""
        places = {name: f"ptr{k}" for k, name in enumerate(self.signature.pointers.values())}
        return re.sub(r"\w+_ptr\b", lambda match: places.get(match[0], match[0]), self.text)


def write_source(kernel: Kernel, target: GpuTarget, tuning: Tuning = DEFAULT_TUNING) -> TritonSource:
    """Returns the kernel's Triton source. All parts run with one number of warps, the most that any of them needs."""
    pointers = {
        buffer: f"{buffer.name}_ptr" if buffer.name.isascii() and not buffer.name.endswith("_") else f"arg{k}__ptr"
        for k, buffer in enumerate(kernel.buffers)
    }
    signature = Signature(pointers, frozenset(symbol.name for symbol in kernel.symbols))
    writers = [_choose_writer(part, target, tuning) for part in kernel.parts]
    # A pointwise nest works with any number of warps, so its preference counts only if it is the largest part.
    largest = max(zip(kernel.parts, writers, strict=True), key=lambda pair: _points(pair[0]))[1]
    warps = max(writer.warps for writer in writers if writer is largest or not isinstance(writer, PointwiseWriter))
    stages = min((writer.stages for writer in writers if isinstance(writer, DotWriter)), default=None)

    scripts, grids, number = [], [], 0
    for part, writer in zip(kernel.parts, writers, strict=True):
        scripts.append(Script(signature, _is_wide(part), _is_coarse(part), warps * target.warp_size, tuning.realigns))
        grids.append(writer.write(scripts[-1], number, warps))
        number += len(part.nests)
    text, access_lines = _module_text(signature, scripts, grids)
    return TritonSource(text, signature, warps, stages, tuple(grids), access_lines)


def _module_text(
    signature: Signature, scripts: Sequence[Script], grids: Sequence[PartGrid]
) -> tuple[str, dict[int, list[Site]]]:
    """Returns the module's text, and the accesses on each of its lines.

    One script is the entry's own body. Several become functions, among which the entry chooses by the program's id.
    """
    # Where the programs of each part but the last end. Writing these can add parameters, so it comes first.
    ends = [signature.text_of(total(grid.programs for grid in grids[: at + 1])) for at in range(len(grids) - 1)]
    parameters = [*signature.pointers.values(), *signature.workspaces, *signature.sizes]

    lines = list(_HEADER)
    access_lines: dict[int, list[Site]] = {}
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
            entry += _call_of_part(at, ends, used)
        access_lines |= {len(lines) + 1 + line: sites for line, sites in script.sites.items()}
        lines += script.lines or ["    pass"]
    if len(scripts) > 1:
        lines += entry
    return "\n".join(lines) + "\n", access_lines


def _call_of_part(at: int, ends: Sequence[str], arguments: Sequence[str]) -> list[str]:
    """Returns the entry's branch that calls one part, with the program's id counted from the part's first."""
    if at == 0:
        test, pid = f"if pid < {ends[0]}", "pid"
    else:
        test = "else" if at == len(ends) else f"elif pid < {ends[at]}"
        pid = f"pid - {ends[at - 1]}" if ends[at - 1].isdigit() else f"pid - ({ends[at - 1]})"
    return [f"    {test}:", f"        part__{at}({', '.join([pid, *arguments])})"]


def _definition(name: str, parameters: Iterable[str]) -> list[str]:
    return ["", "", "@triton.jit", f"def {name}({', '.join(parameters)}):"]


def _choose_writer(part: Part, target: GpuTarget, tuning: Tuning) -> PartWriter:
    if isinstance(part, LoopScope):
        return ScheduleWriter(part) if has_user_schedule(part) else RowsWriter(part, target, tuning)
    if not part.reductions:
        return PointwiseWriter(part, target, tuning)
    return DotWriter(part, target, tuning) if suits_dot(part) else RowsWriter(part, target, tuning)


def _points(part: Part) -> int:
    return sum(typical_value(nest.points) for nest in part.nests)


def _is_coarse(part: Part) -> bool:
    """Tells whether the part stores nothing but f16 and bf16."""
    buffers = (store.buffer for nest in part.nests for store in nest.stores if not store.buffer.is_scratch)
    return all(buffer.type.dtype is not buffer.type.dtype.compute_type for buffer in buffers)


def _is_wide(part: Part) -> bool:
    """Tells whether the part's indices need 64 bits. A run of loops never mixes reducing ones with others."""
    for nest in part.nests:
        lookups = [statement.var.extent for statement in nest.body if isinstance(statement, Lookup)]
        extents = extent_of(nest.kept), extent_of(nest.reduced), *lookups
        if not all(extent <= _LARGEST_NARROW_LOOP for extent in extents):
            return True
        if not all(expr.fits_32_bits for expr in (*nest.expressions(), *nest.domain.conditions)):
            return True
    return False
