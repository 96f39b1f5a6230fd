"""Says what the compiler did with a program and why, and collects the text of every stage."""

import dataclasses
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from perfboard.compiler.gpu.code import GpuCode
from perfboard.compiler.graph.printer import to_text
from perfboard.compiler.kernel.nest import Scope
from perfboard.compiler.kernel.plan import ExternCall
from perfboard.compiler.kernel.printer import nest_text
from perfboard.compiler.pipeline.compilation import Compilation, Dispatch
from perfboard.results.programs.decisions import Decision
from perfboard.results.programs.description import Usage

_LINE_WIDTH = 110
_MAX_COLUMN_WIDTH = 60  # a longer cell pushes only its own row out


def describe(compilation: Compilation) -> dict[str, Any]:
    """The explanation as data that JSON can hold."""
    codes = (dispatch.code for dispatch in compilation.dispatches)
    cutbacks = [cutback for code in codes if isinstance(code, GpuCode) and (cutback := code.cutback())]
    return {
        "target": compilation.target.name,
        "dispatches": [_described(d) for d in compilation.dispatches],
        "decisions": [dataclasses.asdict(decision) for decision in (*compilation.decisions, *cutbacks)],
    }


def _described(dispatch: Dispatch) -> dict[str, Any]:
    kernel = dispatch.kernel
    described: dict[str, Any] = {
        "name": kernel.name,
        "kind": _kind(dispatch),
        "ops": list(kernel.ops),
        **_tensors(dispatch),
        "nests": list(_nests(dispatch)),
    }
    if usage := dispatch.code.usage():
        described["usage"] = usage.figures
    return described


def _kind(dispatch: Dispatch) -> str:
    if not isinstance(dispatch.kernel, ExternCall):
        return "kernel"
    return "library call" if dispatch.kernel.is_library else "fallback to eager torch"


def _tensors(dispatch: Dispatch) -> dict[str, dict[str, str]]:
    """The type of each tensor that it reads and writes, by name."""
    kernel = dispatch.kernel
    if isinstance(kernel, ExternCall):
        reads, writes = kernel.buffers, kernel.written
    else:
        reads = [buffer for buffer in kernel.buffers if buffer not in kernel.written]
        writes = [buffer for buffer in kernel.buffers if buffer in kernel.written]
    return {"reads": {b.name: str(b.type) for b in reads}, "writes": {b.name: str(b.type) for b in writes}}


def _nests(dispatch: Dispatch) -> Iterator[dict[str, Any]]:
    for number, (nest, accesses) in enumerate(zip(dispatch.nests, dispatch.accesses, strict=True)):
        yield {
            "loops": {var.name: var.extent if isinstance(var.extent, int) else str(var.extent) for var in nest.vars},
            "accesses": [
                {
                    "kind": "store" if access.is_store else "load",
                    "tensor": access.buffer.name,
                    "index": str(access.index),
                    "factor": access.factor,
                    "emitted_bytes": dispatch.widths.by_access.get((number, position)),
                    "reason": access.reason,
                }
                for position, access in enumerate(accesses)
            ],
        }


def explain(compilation: Compilation) -> str:
    return as_text(describe(compilation))


def as_text(description: dict[str, Any]) -> str:
    """From what `describe` gives, which hand-written kernels imitate."""
    count = len(description["dispatches"])
    lines = [f"{count} dispatch{'' if count == 1 else 'es'} on {description['target']}"]
    for dispatch in description["dispatches"]:
        lines += ["", *_dispatch_lines(dispatch)]
    if decisions := [Decision(**fields) for fields in description["decisions"]]:
        lines += ["", "decisions", *_table([[decision.stage, str(decision)] for decision in decisions])]
    return "\n".join(lines) + "\n"


def _dispatch_lines(dispatch: dict[str, Any]) -> list[str]:
    ops = ", ".join(dispatch["ops"])
    if dispatch["kind"] != "kernel":
        return [f"{dispatch['kind']}: {ops}"]
    lines = textwrap.wrap(f"{dispatch['name']}: {ops or 'a copy'}", _LINE_WIDTH, subsequent_indent="    ")
    lines.append(f"  code: {Usage(**dispatch['usage'])}")
    for nest in dispatch["nests"]:
        loops = ", ".join(f"{name} < {extent}" for name, extent in nest["loops"].items())
        lines.append(f"  loops: {loops or 'none'}")
        lines += _table([_row(access) for access in nest["accesses"]])
    return lines


def _row(access: dict[str, Any]) -> list[str]:
    return [
        f"{access['kind']} {access['tensor']}[{access['index']}]",
        f"factor {access['factor'] or '-'}",
        f"emitted {access['emitted_bytes']} B" if access["emitted_bytes"] else "",
        access["reason"],
    ]


def _table(rows: list[list[str]]) -> list[str]:
    widths = [min(_MAX_COLUMN_WIDTH, max(map(len, column))) for column in zip(*rows, strict=True)]
    padded = ([cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width] for row in rows)
    return ["  " + "  ".join(cells).rstrip() for cells in padded]


def listings(compilation: Compilation) -> dict[str, str]:
    """In the order of the pipeline, so that the first one to differ between two commits is where a change began."""
    texts = {f"graph/{stage}": to_text(graph) for stage, graph in compilation.graphs.items()}
    by_kernel = defaultdict[str, list[str]](list)
    for dispatch in compilation.dispatches:
        parts = () if isinstance(dispatch.kernel, ExternCall) else dispatch.kernel.parts
        steps = [f"# after {step}\n{text}" for part in parts if isinstance(part, Scope) for step, text in part.steps]
        own = {"steps": "".join(steps), "loops": "".join(map(nest_text, parts)), **dispatch.code.listings()}
        for name, text in own.items():
            if text:
                by_kernel[name].append(f"# {dispatch.kernel.name}\n{text}")
    return texts | {name: "\n".join(parts) for name, parts in by_kernel.items()}
