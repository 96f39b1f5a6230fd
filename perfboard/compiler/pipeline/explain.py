"""Describes what the compiler made of a program and why, as data and as text, and collects every stage's listing."""

import dataclasses
import textwrap
from collections import defaultdict
from collections.abc import Iterator

from perfboard.compiler.gpu.code import GpuCode
from perfboard.compiler.graph.graph import Node
from perfboard.compiler.graph.printer import attribute_texts, to_text
from perfboard.compiler.kernel.nest import Kernel, LoopScope
from perfboard.compiler.kernel.plan import ExternCall
from perfboard.compiler.kernel.printer import nest_text
from perfboard.compiler.pipeline.compilation import Compilation, Dispatch
from perfboard.compiler.pipeline.locations import ProgramLocations, main_op
from perfboard.results.programs.description import (
    DescribedAccess,
    DescribedDispatch,
    DescribedNest,
    DescribedNode,
    Description,
    DispatchKind,
)
from perfboard.results.programs.locations import SourceLocation, at

_LINE_WIDTH = 110
_MAX_COLUMN_WIDTH = 60  # a longer cell pushes only its own row out


def describe(compilation: Compilation) -> Description:
    """Returns a program's description. This compiles its kernels, since it reads widths and usage from their code."""
    locations = ProgramLocations(compilation)
    codes = (dispatch.code for dispatch in compilation.dispatches)
    cutbacks = filter(None, [code.cutback() for code in codes if isinstance(code, GpuCode)])
    dispatches = tuple(_describe_dispatch(dispatch, locations) for dispatch in compilation.dispatches)
    decisions = (dataclasses.replace(d, location=locations.of_decision(d)) for d in (*compilation.decisions, *cutbacks))
    return Description(compilation.target.name, dispatches, tuple(decisions))


def outline(compilation: Compilation) -> list[DescribedDispatch]:
    """Describes only the ops of each dispatch, and names it after the main one. This compiles nothing."""
    locations, dispatches = ProgramLocations(compilation), []
    for kernel in compilation.plan.kernels:
        name = main_op(ops)[0] if (ops := locations.nodes_of(kernel)) else "copy"
        dispatches.append(dataclasses.replace(_describe_ops(kernel, locations), name=name))
    return dispatches


def _describe_ops(kernel: Kernel | ExternCall, locations: ProgramLocations) -> DescribedDispatch:
    kind = DispatchKind.KERNEL
    if isinstance(kernel, ExternCall):
        kind = DispatchKind.LIBRARY if kernel.is_library else DispatchKind.FALLBACK
    nodes = tuple(_describe_node(label, node, locations) for label, node in locations.nodes_of(kernel))
    return DescribedDispatch(kernel.name, kind, nodes, location=locations.of_dispatch(kernel))


def _describe_dispatch(dispatch: Dispatch, locations: ProgramLocations) -> DescribedDispatch:
    kernel = dispatch.kernel
    if isinstance(kernel, ExternCall):
        reads, writes = kernel.buffers, kernel.written
    else:
        reads = [buffer for buffer in kernel.buffers if buffer not in kernel.written]
        writes = [buffer for buffer in kernel.buffers if buffer in kernel.written]
    described = _describe_ops(kernel, locations)
    return dataclasses.replace(
        described,
        reads={buffer.name: str(buffer.type) for buffer in reads},
        writes={buffer.name: str(buffer.type) for buffer in writes},
        nests=tuple(_describe_nests(dispatch, locations, described.location)),
        usage=dispatch.code.usage(),
    )


def _describe_node(label: str, node: Node, locations: ProgramLocations) -> DescribedNode:
    value, operands = node.result.name, tuple(operand.name for operand in node.operands)
    attributes = ", ".join(attribute_texts(node))
    return DescribedNode(label, value, str(node.result.type), operands, attributes, locations.of_value(value))


def _describe_nests(
    dispatch: Dispatch, locations: ProgramLocations, default: SourceLocation | None
) -> Iterator[DescribedNest]:
    """Describes a dispatch's nests. An access of no op, such as one to a schedule's scratch, is at `default`."""
    for number, (nest, accesses) in enumerate(zip(dispatch.nests, dispatch.accesses, strict=True)):
        loops = {var.name: var.extent if isinstance(var.extent, int) else str(var.extent) for var in nest.vars}
        described = (
            DescribedAccess(
                "store" if access.is_store else "load",
                access.buffer.name,
                str(access.index),
                access.factor,
                dispatch.widths.by_access.get((number, position)),
                access.reason,
                locations.of_access(statement) or default,
            )
            for position, (access, statement) in enumerate(zip(accesses, nest.accesses, strict=True))
        )
        yield DescribedNest(loops, tuple(described))


def explain(description: Description) -> str:
    """Returns a description as text for people: each dispatch with a table of its accesses, then the decisions."""
    lines = [description.heading]
    for dispatch in description.dispatches:
        lines += ["", *_dispatch_lines(dispatch)]
    if description.decisions:
        lines += ["", "decisions", *_table([[decision.stage, str(decision)] for decision in description.decisions])]
    return "\n".join(lines) + "\n"


def _dispatch_lines(dispatch: DescribedDispatch) -> list[str]:
    ops = ", ".join(dispatch.ops)
    if dispatch.kind is not DispatchKind.KERNEL:
        return [f"{dispatch.kind}: {ops}{at(dispatch.location)}"]
    lines = textwrap.wrap(f"{dispatch.name}: {ops or 'a copy'}", _LINE_WIDTH, subsequent_indent="    ")
    by_location = defaultdict[SourceLocation, list[str]](list)
    for node in dispatch.nodes:
        if node.location:
            by_location[node.location].append(node.name)
    for location, names in by_location.items():
        listed = f": {', '.join(names)}" if len(names) < len(dispatch.nodes) else ""
        lines += textwrap.wrap(f"  from {location}{listed}", _LINE_WIDTH, subsequent_indent="      ")
    lines.append(f"  code: {dispatch.usage}")
    locations = {*by_location, *(access.location for access in dispatch.accesses)}
    for nest in dispatch.nests:
        loops = ", ".join(f"{name} < {extent}" for name, extent in nest.loops.items())
        lines.append(f"  loops: {loops or 'none'}")
        lines += _table([_access_row(access, len(locations) > 1) for access in nest.accesses])
    return lines


def _access_row(access: DescribedAccess, with_location: bool) -> list[str]:
    return [
        f"{access.kind} {access.tensor}[{access.index}]",
        f"factor {access.factor or '-'}",
        f"emitted {access.emitted_bytes} B" if access.emitted_bytes else "",
        access.reason,
        at(access.location).strip() if with_location else "",
    ]


def _table(rows: list[list[str]]) -> list[str]:
    """Returns indented lines with their cells in columns. A column that is empty in every row is left out."""
    widths = [min(_MAX_COLUMN_WIDTH, max(map(len, column))) for column in zip(*rows, strict=True)]
    padded = ([cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width] for row in rows)
    return ["  " + "  ".join(cells).rstrip() for cells in padded]


def listings(compilation: Compilation) -> dict[str, str]:
    """Returns the program's text after each stage, by name.

    They are in the order of the stages, so the first one to differ between two commits shows where a change began.
    """
    texts = {f"graph/{stage}": to_text(graph) for stage, graph in compilation.graphs.items()}
    by_kernel = defaultdict[str, list[str]](list)
    for dispatch in compilation.dispatches:
        parts = () if isinstance(dispatch.kernel, ExternCall) else dispatch.kernel.parts
        steps = [
            f"# after {step}\n{text}" for part in parts if isinstance(part, LoopScope) for step, text in part.steps
        ]
        own = {"steps": "".join(steps), "loops": "".join(map(nest_text, parts)), **dispatch.code.listings()}
        for name, text in own.items():
            if text:
                by_kernel[name].append(f"# {dispatch.kernel.name}\n{text}")
    return texts | {name: "\n".join(parts) for name, parts in by_kernel.items()}
