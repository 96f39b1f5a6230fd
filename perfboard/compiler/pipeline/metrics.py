"""The exact metrics of a compiled program. docs/compiler.md defines them."""

import statistics
from collections.abc import Callable, Sequence

from perfboard.compiler.gpu.code import GpuCode
from perfboard.compiler.graph.pack_ops import Pack
from perfboard.compiler.index.sizes import typical_value
from perfboard.compiler.kernel.code import Widths
from perfboard.compiler.pipeline.compilation import Compilation
from perfboard.compiler.pipeline.traffic import Work, extra_copy, work_of
from perfboard.results.programs.description import Usage

# How the figures of a program's kernels make its own.
_ACROSS_KERNELS: dict[str, Callable[[Sequence[float]], float]] = {
    "instructions": sum,
    "registers": max,
    "spills": sum,
    "shared_memory": max,
}
# How those of the regions of a graph from torch.compile make its own.
_ACROSS_REGIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "vector_factor": min,
    **_ACROSS_KERNELS,
    "load_width": statistics.fmean,
    "store_width": statistics.fmean,
}
_NO_WORK = Work()


def measure(compilation: Compilation, copied_back: int = 0) -> dict[str, float]:
    """The last `copied_back` outputs are the new values of inputs, and torch copies them there after the call."""
    outputs, dispatches = compilation.plan.outputs, compilation.dispatches
    usages = [usage for dispatch in dispatches if (usage := dispatch.code.usage())]
    copies = (extra_copy(typical_value(buffer.bytes)) for buffer in outputs[len(outputs) - copied_back :])
    work = sum((*map(work_of, dispatches), *copies), Work(temp_bytes=_temp_bytes(compilation)))
    packs = sum(isinstance(node.op, Pack) and node.op.padding_value is not None for node in compilation.graph.nodes)
    code = of_code([dispatch.widths for dispatch in dispatches], usages)
    return vars(work) | {"padded_packs": packs} | _vector_factors(compilation) | code


def combined(regions: Sequence[dict[str, float]], between: Work = _NO_WORK) -> dict[str, float]:
    """Returns the metrics of several regions together, with the work that eager torch does `between` them.

    Of several regions, it leaves out the factors of single tensors, whose names mean something only inside one.
    """
    metrics = dict(regions[0]) if len(regions) == 1 else {}
    for name, own in (vars(between) | {"padded_packs": 0}).items():
        metrics[name] = own + sum(region[name] for region in regions)
    for name, rule in _ACROSS_REGIONS.items():
        if figures := [region[name] for region in regions if name in region]:
            metrics[name] = round(rule(figures), 3)
    return metrics


def of_code(widths: Sequence[Widths], usages: Sequence[Usage]) -> dict[str, float]:
    """Those that are read from the compiled code of some kernels."""
    metrics: dict[str, float] = {}
    for name, sizes in (
        ("load_width", [size for kernel in widths for size in kernel.loads]),
        ("store_width", [size for kernel in widths for size in kernel.stores]),
    ):
        if sizes:
            metrics[name] = round(statistics.fmean(sizes), 3)
    for name, rule in _ACROSS_KERNELS.items():
        if figures := [usage.figures[name] for usage in usages if name in usage.figures]:
            metrics[name] = rule(figures)
    return metrics


def _vector_factors(compilation: Compilation) -> dict[str, float]:
    named = {*compilation.plan.inputs, *compilation.plan.outputs}
    factors: dict[str, float] = {}
    for access in compilation.accesses:
        if access.factor is None or not access.counts:
            continue
        names = ["vector_factor"]
        if access.buffer in named:
            names.append(f"vector_factor[{access.buffer.name}]")
        for name in names:
            factors[name] = min(access.factor, factors.get(name, access.factor))
    return factors


def _temp_bytes(compilation: Compilation) -> int:
    """A GPU kernel's workspace lives for one launch. A CPU's grows with the threads, and so is not exact."""
    arena = compilation.arena
    codes = [dispatch.code for dispatch in compilation.dispatches]
    apart = sum(typical_value(b.bytes) for b in compilation.plan.temporaries if b not in arena.offsets)
    workspace = max((typical_value(code.workspace_bytes) for code in codes if isinstance(code, GpuCode)), default=0)
    return typical_value(arena.bytes) + apart + workspace
