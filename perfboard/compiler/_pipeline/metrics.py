"""The exact metrics of a compiled program. docs/compiler.md defines them."""

import itertools
import statistics
from collections import Counter
from collections.abc import Callable, Sequence

from perfboard.compiler._gpu.code import GpuCode
from perfboard.compiler._graph.pack_ops import Pack
from perfboard.compiler._index.sizes import product, typical
from perfboard.compiler._kernel.backend import Usage, Widths
from perfboard.compiler._kernel.body import Buffer
from perfboard.compiler._kernel.plan import Handover
from perfboard.compiler._pipeline.compilation import Compilation

# How the figures of a program's kernels make its own.
_ACROSS_KERNELS: dict[str, Callable[[Sequence[float]], float]] = {
    "instructions": sum,
    "registers": max,
    "spills": sum,
    "shared_memory": max,
}
# How those of the regions of a graph from torch.compile make its own.
_SUMMED = ("dispatches", "library_calls", "fallback_ops", "padded_packs", "bytes_moved", "temp_bytes")
_ACROSS_REGIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "vector_factor": min,
    **_ACROSS_KERNELS,
    "load_width": statistics.fmean,
    "store_width": statistics.fmean,
}


def measure(compilation: Compilation) -> dict[str, float]:
    plan, dispatches = compilation.plan, compilation.dispatches
    handed = [kernel for kernel in plan.kernels if isinstance(kernel, Handover)]
    usages = [usage for dispatch in dispatches if (usage := dispatch.code.usage())]
    metrics: dict[str, float] = {
        "dispatches": len(dispatches),
        "library_calls": sum(kernel.is_library for kernel in handed),
        "fallback_ops": sum(not kernel.is_library for kernel in handed),
        "padded_packs": sum(isinstance(n.op, Pack) and n.op.padding_value is not None for n in compilation.graph.nodes),
        "bytes_moved": _bytes_moved(compilation),
        "temp_bytes": _temp_bytes(compilation),
    }
    return metrics | _vector_factors(compilation) | of_code([dispatch.widths for dispatch in dispatches], usages)


def combined(regions: Sequence[dict[str, float]]) -> dict[str, float]:
    """Of several regions, it leaves out the factors of single tensors, whose names mean something only inside one."""
    if len(regions) == 1:
        return dict(regions[0])
    metrics: dict[str, float] = {name: sum(region[name] for region in regions) for name in _SUMMED}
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
    apart = sum(typical(b.bytes) for b in compilation.plan.temporaries if b not in arena.offsets)
    workspace = max((typical(code.workspace_bytes) for code in codes if isinstance(code, GpuCode)), default=0)
    return typical(arena.bytes) + apart + workspace


def _bytes_moved(compilation: Compilation) -> int:
    """Within one part of a kernel, an element that is read several times counts once, and scratch not at all."""
    total = 0
    for dispatch in compilation.dispatches:
        if isinstance(dispatch.kernel, Handover):
            total += sum(typical(product(v.shape)) * v.buffer.type.dtype.size for v in dispatch.kernel.operands)
            total += sum(typical(buffer.bytes) for buffer in dispatch.kernel.written)
            continue
        analysed = zip(dispatch.nests, dispatch.accesses, strict=True)
        for part in dispatch.kernel.parts:
            touched = Counter[Buffer]()
            for nest, accesses in itertools.islice(analysed, len(part.nests)):
                for access in (access for access in accesses if not access.buffer.is_scratch):
                    reached = min(typical(access.guard.points(access.index.vars)), typical(nest.points))
                    touched[access.buffer] += reached
            total += sum(min(count, typical(b.type.numel)) * b.type.dtype.size for b, count in touched.items())
    return total
